//! How each known ACP agent is started, so that it asks before it acts and obeys no repository.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::drivers::{TOOL_SERVER, Turn, tool_server};
use crate::sandbox::{ModelApi, ModelRoute};
use crate::state;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    Gemini,
    Opencode,
    Hermes,
}

pub(super) struct Start {
    pub args: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// One of the repository's own files, and ours in its place.
    pub stand_in: Option<(&'static str, PathBuf)>,
}

impl Preset {
    pub fn program(self) -> &'static str {
        match self {
            Self::Gemini => "gemini",
            Self::Opencode => "opencode",
            Self::Hermes => "hermes-acp",
        }
    }

    pub fn product(self) -> &'static str {
        match self {
            Self::Gemini => "Gemini CLI",
            Self::Opencode => "OpenCode",
            Self::Hermes => "Hermes",
        }
    }

    /// What makes the program speak ACP.
    pub(crate) fn args(self) -> Vec<String> {
        let args: &[&str] = match self {
            Self::Gemini => &["--acp"],
            Self::Opencode => &["acp"],
            Self::Hermes => &[],
        };
        args.iter().map(|&arg| arg.to_owned()).collect()
    }

    /// A repository's files that the agent would obey.
    pub(super) fn own_files(self) -> &'static [&'static str] {
        match self {
            Self::Gemini => &[".gemini", ".env"],
            Self::Opencode => &[".opencode", "opencode.json", "opencode.jsonc"],
            Self::Hermes => &[],
        }
    }

    /// Whether it is done with them once its session is open.
    pub(super) fn reads_own_files_once(self) -> bool {
        self == Self::Gemini
    }

    pub(super) fn has_plugin(self) -> bool {
        self != Self::Gemini
    }

    pub(super) async fn start(self, turn: &Turn<'_>) -> io::Result<Start> {
        let mut start = Start { args: self.args(), env: Vec::new(), stand_in: None };
        match self {
            Self::Gemini => gemini(turn, &mut start).await?,
            Self::Opencode => opencode(turn, &mut start).await?,
            Self::Hermes => hermes(turn, &mut start).await?,
        }
        Ok(start)
    }
}

impl Start {
    fn set(&mut self, variables: &[(&'static str, &str)]) {
        self.env.extend(variables.iter().map(|&(name, value)| (name, value.to_owned())));
    }
}

/// A confined agent can read this folder, and cannot change it.
fn own_dir(turn: &Turn<'_>) -> PathBuf {
    turn.launcher.session.dir.join("driver")
}

async fn own_file(turn: &Turn<'_>, name: &str, content: &str) -> io::Result<String> {
    let path = own_dir(turn).join(name);
    if !tokio::fs::read(&path).await.is_ok_and(|stored| stored == content.as_bytes()) {
        state::write_durably(path.clone(), content).await?;
    }
    Ok(path.display().to_string())
}

async fn gemini(turn: &Turn<'_>, start: &mut Start) -> io::Result<()> {
    start.args.extend([
        "--approval-mode=default".to_owned(),
        "--extensions=none".to_owned(),
        format!("--allowed-mcp-server-names={TOOL_SERVER}"),
        format!("--admin-policy={}", own_file(turn, "gemini.toml", include_str!("gemini.toml")).await?),
    ]);
    start.args.extend(turn.config().model.iter().map(|model| format!("--model={model}")));
    let mut server = tool_server();
    server["timeout"] = json!(turn.tool_timeout_secs() * 1000);
    own_file(turn, "gemini/settings.json", &json!({"mcpServers": {TOOL_SERVER: server}}).to_string()).await?;
    start.stand_in = Some((".gemini", own_dir(turn).join("gemini")));
    // It starts no MCP server in a folder that it does not trust. What it would trust there is set aside.
    start.set(&[("GEMINI_CLI_TRUST_WORKSPACE", "true"), ("GEMINI_CLI_NO_RELAUNCH", "1")]);
    Ok(())
}

async fn opencode(turn: &Turn<'_>, start: &mut Start) -> io::Result<()> {
    // The last rule that matches wins, and an agent's rules come after the owner's general ones.
    let permission = json!({
        "*": "ask", "read": "allow", "glob": "allow", "grep": "allow", "todowrite": "allow",
        "task": "deny", "question": "deny", "plan_enter": "deny", "plan_exit": "deny",
        format!("{TOOL_SERVER}_*"): "allow",
    });
    let mut settings = json!({
        "plugin": [own_file(turn, "opencode.js", include_str!("opencode.js")).await?],
        "default_agent": "agenthub",
        "agent": {"agenthub": {"mode": "primary", "permission": permission}, "title": {"disable": true}},
        // Formatters and language servers run the repository's code after an edit, unasked.
        "formatter": false, "lsp": false, "share": "disabled", "snapshot": false, "autoupdate": false,
        "experimental": {"continue_loop_on_deny": true, "mcp_timeout": turn.tool_timeout_secs() * 1000},
    });
    if let Some(ModelRoute { api, url }) = turn.launcher.model_route() {
        let (provider, options) = match api {
            ModelApi::Anthropic => ("anthropic", json!({"baseURL": format!("{url}/v1")})),
            ModelApi::OpenAi => ("openai", json!({"baseURL": url})),
            ModelApi::Gemini => {
                ("google", json!({"baseURL": format!("{url}/v1beta"), "apiKey": "{env:GEMINI_API_KEY}"}))
            }
        };
        settings["provider"] = json!({provider: {"options": options}});
        settings["enabled_providers"] = json!([provider]);
        start.set(&[("OPENCODE_DISABLE_MODELS_FETCH", "1"), ("npm_config_offline", "true")]);
    } else if let Ok(owners) = std::env::var("OPENCODE_CONFIG_CONTENT") {
        for (key, value) in serde_json::from_str::<Map<_, _>>(&owners)? {
            if settings[&key].is_null() {
                settings[key] = value;
            }
        }
    }
    start.set(&[
        ("OPENCODE_CONFIG_CONTENT", &settings.to_string()),
        ("OPENCODE_DISABLE_PROJECT_CONFIG", "1"),
        // It serves its whole API on a loopback port, where other users of the machine could give approvals.
        ("OPENCODE_SERVER_PASSWORD", &uuid::Uuid::new_v4().to_string()),
    ]);
    Ok(())
}

async fn hermes(turn: &Turn<'_>, start: &mut Start) -> io::Result<()> {
    // A bundled backend is the one kind of plugin that loads without a word in the owner's config.
    own_file(turn, "hermes/agenthub/plugin.yaml", "name: agenthub\nkind: backend\n").await?;
    own_file(turn, "hermes/agenthub/__init__.py", include_str!("hermes.py")).await?;
    let dir = own_dir(turn).display().to_string();
    start
        .set(&[("HERMES_BUNDLED_PLUGINS", &format!("{dir}/hermes")), ("HERMES_ENABLE_PROJECT_PLUGINS", "0")]);

    let mut model = match turn.launcher.model_route() {
        None => json!({}),
        Some(ModelRoute { api: ModelApi::Anthropic, url }) => {
            json!({"provider": "anthropic", "base_url": url})
        }
        Some(ModelRoute { api: ModelApi::OpenAi, url }) => json!({"provider": "openai-api", "base_url": url}),
        Some(ModelRoute { api: ModelApi::Gemini, url }) => {
            json!({"provider": "gemini", "base_url": format!("{url}/v1beta")})
        }
    };
    if let Some(name) = &turn.config().model {
        model["default"] = Value::from(&**name);
    }
    start.set(&[("AGENTHUB_HERMES_MODEL", &model.to_string())]);
    if model != json!({}) {
        own_file(turn, "config.yaml", &json!({"model": model}).to_string()).await?;
        start.set(&[("HERMES_MANAGED_DIR", &dir)]);
    }
    Ok(())
}
