//! The agent CLIs that the daemon has a driver for, and which of them this machine has.

use std::path::Path;

use agenthub_daemon::{AgentConfig, Driver, Preset};

pub struct Cli {
    /// What its agent is called, and its preset if it has one.
    pub name: &'static str,
    pub product: &'static str,
    program: &'static str,
    driver: Driver,
    preset: Option<Preset>,
}

pub const KNOWN: [Cli; 5] = [
    Cli { name: "claude", product: "Claude Code", program: "claude", driver: Driver::Claude, preset: None },
    Cli { name: "codex", product: "Codex", program: "codex", driver: Driver::Codex, preset: None },
    Cli::acp("gemini", "Gemini CLI", "gemini", Preset::Gemini),
    Cli::acp("opencode", "OpenCode", "opencode", Preset::Opencode),
    Cli::acp("hermes", "Hermes", "hermes-acp", Preset::Hermes),
];

impl Cli {
    const fn acp(name: &'static str, product: &'static str, program: &'static str, preset: Preset) -> Self {
        Self { name, product, program, driver: Driver::Acp, preset: Some(preset) }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        KNOWN.iter().find(|cli| cli.name == name)
    }

    pub fn installed() -> impl Iterator<Item = &'static Self> {
        KNOWN.iter().filter(|cli| cli.is_installed())
    }

    pub fn is_installed(&self) -> bool {
        which::which(self.program).is_ok()
    }

    pub fn config(&self, workspace: &Path) -> AgentConfig {
        AgentConfig { preset: self.preset, ..AgentConfig::new(self.driver, workspace) }
    }
}

/// All of them, for a sentence that says what to install.
pub fn products() -> String {
    KNOWN.map(|cli| cli.product).join(", ")
}
