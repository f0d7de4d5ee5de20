//! The agent CLIs that the daemon has a driver for, and which of them this machine has.

use std::path::Path;

use agenthub_daemon::{AgentConfig, Driver, Preset};

pub struct Cli {
    /// What its agent is called.
    pub name: &'static str,
    driver: Driver,
    preset: Option<Preset>,
}

pub const KNOWN: [Cli; 5] = [
    Cli { name: "claude", driver: Driver::Claude, preset: None },
    Cli { name: "codex", driver: Driver::Codex, preset: None },
    Cli { name: "gemini", driver: Driver::Acp, preset: Some(Preset::Gemini) },
    Cli { name: "opencode", driver: Driver::Acp, preset: Some(Preset::Opencode) },
    Cli { name: "hermes", driver: Driver::Acp, preset: Some(Preset::Hermes) },
];

impl Cli {
    pub fn named(name: &str) -> Option<&'static Self> {
        KNOWN.iter().find(|cli| cli.name == name)
    }

    pub fn installed() -> impl Iterator<Item = &'static Self> {
        KNOWN.iter().filter(|cli| cli.is_installed())
    }

    pub fn is_installed(&self) -> bool {
        which::which(self.preset.map_or(self.name, Preset::program)).is_ok()
    }

    pub fn product(&self) -> &'static str {
        match (self.preset, self.driver) {
            (Some(preset), _) => preset.product(),
            (None, Driver::Codex) => "Codex",
            (None, _) => "Claude Code",
        }
    }

    pub fn config(&self, workspace: &Path) -> AgentConfig {
        AgentConfig { preset: self.preset, ..AgentConfig::new(self.driver, workspace) }
    }
}

/// All of them, for a sentence that says what to install.
pub fn products() -> String {
    KNOWN.map(|cli| cli.product()).join(", ")
}
