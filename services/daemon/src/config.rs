//! The owner's settings. The hub sends only names; what they mean on this machine is decided here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agenthub_protocol::Access;
use agenthub_protocol::credential::Token;
use agenthub_protocol::name::Name;
use agenthub_protocol::question::Question;
use serde::{Deserialize, Serialize};

use crate::{InstanceConfig, Preset, SandboxConfig, WorkspaceConfig};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The first instance's URL. It, `token` and `agents` can be left out where `instances` has one.
    pub url: Option<String>,
    pub token: Option<Token>,
    /// Where results and worktrees are kept. The default is `agenthub` in the user's state directory.
    pub state_dir: Option<PathBuf>,
    /// How many runs work at once.
    #[serde(default = "default_slots")]
    pub slots: u32,
    /// Regular expressions for secrets, besides the built-in ones.
    #[serde(default)]
    pub redact: Vec<String>,
    #[serde(default)]
    pub cleanup: crate::Cleanup,
    /// Where this was read from, which a sandbox must not see.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    pub agents: Option<BTreeMap<Name, AgentConfig>>,
    #[serde(default)]
    pub instances: BTreeMap<Name, InstanceConfig>,
    /// Variables for the daemon's process, which the binary sets before it starts the daemon.
    #[serde(default)]
    pub env: BTreeMap<String, Token>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentConfig {
    pub driver: Driver,
    /// Which known agent the `acp` driver runs.
    pub preset: Option<Preset>,
    /// In the CLI's own spelling. The default is the CLI's.
    pub model: Option<String>,
    /// Other models, which a thread can choose with `/model`.
    #[serde(default)]
    pub models: Vec<String>,
    /// The program's own slash commands that a thread may give it.
    #[serde(default)]
    pub commands: Vec<Name>,
    /// The program and its first arguments. The default comes from the driver or the preset.
    pub command: Option<Vec<String>>,
    /// A git checkout, a directory in one, or a plain folder.
    pub workspace: PathBuf,
    /// Others, which a thread can choose with `/dir`.
    #[serde(default)]
    pub workspaces: BTreeMap<Name, WorkspaceConfig>,
    /// Ignored files and folders that a new worktree gets from the workspace, such as `.env`.
    #[serde(default)]
    pub copy: Vec<PathBuf>,
    /// A shell command that readies a new worktree, such as `npm ci`.
    pub setup: Option<String>,
    /// The remote to which the agent's commits are pushed.
    pub push: Option<String>,
    /// What `read` runs see.
    #[serde(default = "crate::workspace::default_read_ref")]
    pub read_ref: String,
    #[serde(default = "default_access")]
    pub max_access: Access,
    /// Whether `write` runs go in the sandbox too.
    #[serde(default)]
    pub confine: bool,
    #[serde(default)]
    pub sandbox: SandboxConfig,
    /// Claude Code permission rules that need no approval, such as `Bash(cargo test:*)`.
    #[serde(default)]
    pub allowed_tools: Vec<String>,
    /// Commands that need no approval, by their first words, such as `cargo test`.
    #[serde(default)]
    pub allowed_commands: Vec<String>,
    /// How long a question or a request for approval stays open.
    #[serde(default = "default_approval_secs")]
    pub approval_secs: u32,
    /// How long the agent may give no sign of life.
    #[serde(default = "default_silence_secs")]
    pub silence_secs: u32,
    /// How long the agent may work on one attempt of a run.
    #[serde(default = "default_timeout_secs")]
    pub timeout_secs: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "String")]
pub enum Driver {
    Claude,
    Codex,
    /// Any agent that speaks the Agent Client Protocol.
    Acp,
    /// Any program: the prompt on stdin, the reply on stdout.
    Command,
}

impl TryFrom<String> for Driver {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.as_str() {
            "claude" => Ok(Self::Claude),
            "command" => Ok(Self::Command),
            "codex" => Ok(Self::Codex),
            "acp" => Ok(Self::Acp),
            "gemini" | "opencode" | "hermes" => {
                Err(format!("use `driver = \"acp\"` and `preset = \"{name}\"`"))
            }
            _ => Err(format!("unknown driver `{name}`; use `claude`, `codex`, `acp` or `command`")),
        }
    }
}

fn default_slots() -> u32 {
    Config::DEFAULT_SLOTS
}

fn default_access() -> Access {
    Access::Write
}

fn default_approval_secs() -> u32 {
    Question::DEFAULT_TIMEOUT_SECS
}

fn default_silence_secs() -> u32 {
    900
}

fn default_timeout_secs() -> u32 {
    3600
}

impl Config {
    pub const DEFAULT_SLOTS: u32 = 4;

    /// Expands `~/` and anchors relative paths at the config file's directory, so that a program is
    /// never looked up in a worktree, which a run can write. A bare program name is left for `PATH`.
    pub fn resolve_paths(&mut self, config_dir: impl AsRef<Path>) {
        let resolve = |path: &Path| match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => config_dir.as_ref().join(path).components().collect(),
        };
        self.state_dir = self.state_dir.as_deref().map(resolve);
        let of_instances = self.instances.values_mut().map(|instance| &mut instance.agents);
        for agent in self.agents.iter_mut().chain(of_instances).flat_map(BTreeMap::values_mut) {
            agent.workspace = resolve(&agent.workspace);
            agent.workspaces.values_mut().for_each(|other| other.path = resolve(&other.path));
            agent.sandbox.resolve_paths(resolve);
            if let Some(program) = agent.command.iter_mut().flatten().next()
                && program.contains('/')
            {
                *program = resolve(Path::new(program)).to_string_lossy().into_owned();
            }
            for word in agent.command.iter_mut().flatten().filter(|word| word.starts_with("~/")) {
                if let Some(home) = std::env::home_dir() {
                    *word = format!("{}{}", home.display(), &word[1..]);
                }
            }
        }
    }
}

impl AgentConfig {
    pub(crate) fn all_workspaces(&self) -> impl Iterator<Item = PathBuf> {
        [&self.workspace].into_iter().chain(self.workspaces.values().map(|other| &other.path)).cloned()
    }

    pub fn new(driver: Driver, workspace: impl Into<PathBuf>) -> Self {
        Self {
            driver,
            preset: None,
            model: None,
            models: Vec::new(),
            commands: Vec::new(),
            workspaces: BTreeMap::new(),
            command: None,
            workspace: workspace.into(),
            copy: Vec::new(),
            setup: None,
            push: None,
            read_ref: crate::workspace::default_read_ref(),
            max_access: default_access(),
            confine: false,
            sandbox: SandboxConfig::default(),
            allowed_tools: Vec::new(),
            allowed_commands: Vec::new(),
            approval_secs: default_approval_secs(),
            silence_secs: default_silence_secs(),
            timeout_secs: default_timeout_secs(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(agents: Value) -> Result<Config, serde_json::Error> {
        serde_json::from_value(json!({"url": "u", "token": "t", "state_dir": "~/state", "agents": agents}))
    }

    #[test]
    fn paths_resolve_against_the_config_file_and_the_home() {
        let mut config = parse(json!({
            "lint": {"driver": "command", "command": ["./review.sh", "./arg"], "workspace": "shop"},
            "sh": {"driver": "command", "command": ["sh", "~/a.sh", "~", "a~/b"], "workspace": "/srv/shop"},
        }))
        .unwrap();
        config.resolve_paths("/etc/hub");
        assert_eq!(config.state_dir.unwrap(), std::env::home_dir().unwrap().join("state"));
        let agents = config.agents.unwrap();
        assert_eq!(agents["lint"].command.as_deref().unwrap(), ["/etc/hub/review.sh", "./arg"]);
        assert_eq!(agents["lint"].workspace, Path::new("/etc/hub/shop"));
        let script = std::env::home_dir().unwrap().join("a.sh");
        assert_eq!(agents["sh"].command.as_deref().unwrap(), ["sh", script.to_str().unwrap(), "~", "a~/b"]);
        assert_eq!(agents["sh"].workspace, Path::new("/srv/shop"));
    }

    #[test]
    fn a_refusal_names_the_cause() {
        for (agent, cause) in [
            (json!({"driver": "gemini", "workspace": "."}), "preset"),
            (json!({"driver": "clod", "workspace": "."}), "unknown driver `clod`"),
            (json!({"driver": "claude", "workspace": ".", "max_acess": "read"}), "max_acess"),
        ] {
            let error = parse(json!({"a": agent})).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
