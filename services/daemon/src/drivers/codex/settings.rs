//! How Codex is started, and how its thread is set up.

use serde_json::{Map, Value, json};

use crate::drivers::{TOOL_SERVER, TOOL_SERVER_VARIABLES, Turn};

/// Each of these acts without asking, or carries things from one thread to another. With a terminal, one
/// approved shell would take any later input.
const FEATURES_OFF: [&str; 12] = [
    "apps",
    "browser_use",
    "computer_use",
    "goals",
    "image_generation",
    "memories",
    "multi_agent",
    "plugins",
    "shell_snapshot",
    "skill_mcp_dependency_install",
    "unified_exec_tty",
    "view_image",
];

pub fn args() -> Vec<String> {
    let features = FEATURES_OFF.iter().map(|feature| format!("--config=features.{feature}=false"));
    ["app-server", "--config=agents.enabled=false"].map(str::to_owned).into_iter().chain(features).collect()
}

pub fn greeting() -> Value {
    let client = json!({"name": "agenthub", "version": env!("CARGO_PKG_VERSION")});
    json!({"clientInfo": client, "capabilities": {"experimentalApi": true}})
}

/// Where the daemon's own API key is good, if it has one. Codex itself ignores a key in its environment.
pub fn keyed_url() -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    variable("OPENAI_API_KEY")?;
    Some(variable("OPENAI_BASE_URL").unwrap_or_else(|| "https://api.openai.com/v1".to_owned()))
}

/// By the result of `account/read`.
pub fn is_logged_out(account: &Value) -> bool {
    account["requiresOpenaiAuth"] == true && account["account"].is_null()
}

/// With a `url`, it reaches its model there, with the key in its environment.
pub fn of_thread(turn: &Turn<'_>, url: Option<String>) -> Value {
    let (dir, worktree) = (turn.launcher.dir, &turn.launcher.session.worktree);
    // Otherwise Codex starts the repository's own servers, and records it as trusted in the owner's config.
    let projects: Map<_, _> = (dir.ancestors().take_while(|it| it.starts_with(worktree)))
        .map(|it| (it.display().to_string(), json!({"trust_level": "untrusted"})))
        .collect();
    let mut config = json!({"projects": projects, "web_search": "disabled"});
    config[format!("mcp_servers.{TOOL_SERVER}")] = json!({
        "command": TOOL_SERVER, "args": ["mcp"], "env_vars": TOOL_SERVER_VARIABLES, "required": true,
        "default_tools_approval_mode": "approve", "startup_timeout_sec": 60,
        "tool_timeout_sec": turn.tool_timeout_secs(),
    });
    if let Some(url) = &url {
        config["model_providers.agenthub"] = json!({
            "name": "agenthub", "base_url": url, "env_key": "OPENAI_API_KEY", "wire_api": "responses",
        });
    }
    json!({
        "cwd": dir.to_string_lossy(), "model": turn.config().model, "modelProvider": url.map(|_| "agenthub"),
        "config": config, "sandbox": "danger-full-access", "approvalPolicy": "untrusted",
        "approvalsReviewer": "user",
    })
}
