//! Checks an agent's driver settings, and asks its CLI how it is. No login is ever read.

use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::Preset;
use super::codex::settings as codex;
use super::trouble::Fault;
use super::wire::Lines;
use crate::agent::{self, Agent};
use crate::{AgentConfig, Driver};

const PATIENCE: Duration = Duration::from_secs(90);

pub struct AgentCheck {
    pub program: PathBuf,
    pub version: Option<String>,
    /// Whether it has a login or a key, valid or not. `None` where the CLI does not tell.
    pub logged_in: Option<bool>,
}

pub fn default_program(config: &AgentConfig) -> Option<&'static str> {
    match config.driver {
        Driver::Claude => Some("claude"),
        Driver::Codex => Some("codex"),
        Driver::Acp | Driver::Command => config.preset.map(Preset::program),
    }
}

pub fn check_settings(config: &AgentConfig) -> Result<(), &'static str> {
    match config.driver {
        driver if driver != Driver::Claude && !config.allowed_tools.is_empty() => {
            Err("only the `claude` driver enforces `allowed_tools`: use `allowed_commands`")
        }
        driver if driver != Driver::Acp && config.preset.is_some() => {
            Err("`preset` needs `driver = \"acp\"`")
        }
        Driver::Command if config.model.is_some() => {
            Err("the `command` driver has no `model`: pass it in `command`")
        }
        Driver::Acp if config.preset.is_none() && config.command.is_none() => {
            Err("set `preset` to `gemini`, `opencode` or `hermes`, or name an ACP agent in `command`")
        }
        _ => Ok(()),
    }
}

/// The error says what is wrong with the config.
pub async fn check_agent(config: &AgentConfig) -> Result<AgentCheck, String> {
    let agent = agent::check(config.clone())?;
    let (version, logged_in) = match (config.driver, config.preset) {
        // An unknown program may take any argument for a task.
        (Driver::Command, _) | (Driver::Acp, None) => (None, None),
        _ => {
            let (version, login) =
                tokio::join!(timeout(PATIENCE, version(&agent)), timeout(PATIENCE, login(&agent)));
            (version.ok().flatten(), login.ok().flatten())
        }
    };
    Ok(AgentCheck { program: agent.program, version, logged_in })
}

fn command(agent: &Agent) -> Command {
    let mut command = Command::new(&agent.program);
    // Away from any repository, whose settings it would obey.
    command.args(&agent.args).current_dir("/").env("GEMINI_CLI_NO_RELAUNCH", "1").kill_on_drop(true);
    command.env("OPENCODE_SERVER_PASSWORD", uuid::Uuid::new_v4().to_string());
    command.stdin(Stdio::null()).stderr(Stdio::null());
    command
}

async fn output(agent: &Agent, args: &[&str]) -> Option<Output> {
    command(agent).args(args).output().await.ok()
}

async fn version(agent: &Agent) -> Option<String> {
    let printed = output(agent, &["--version"]).await?.stdout;
    let is_version = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.');
    String::from_utf8_lossy(&printed).split_whitespace().find(is_version).map(str::to_owned)
}

async fn login(agent: &Agent) -> Option<bool> {
    if let Some(preset) = agent.config.preset {
        let session = ("session/new", json!({"cwd": "/", "mcpServers": []}));
        let answer = exchange(agent, preset.args(), json!({"protocolVersion": 1}), session).await?;
        let error = &answer["error"];
        let is_refused = error["code"] == -32000 || Fault::of(None, &error.to_string()) == Fault::LoggedOut;
        // OpenCode opens a session with or without one.
        return if is_refused {
            Some(false)
        } else {
            (error.is_null() && preset != Preset::Opencode).then_some(true)
        };
    }
    if agent.config.driver == Driver::Codex {
        let answer = exchange(agent, codex::args(), codex::greeting(), ("account/read", json!({}))).await?;
        return Some(!codex::is_logged_out(answer.get("result")?) || codex::keyed_url().is_some());
    }
    let status = output(agent, &["auth", "status", "--json"]).await?.stdout;
    serde_json::from_slice::<Value>(&status).ok()?["loggedIn"].as_bool()
}

/// The answer to one JSON-RPC request.
async fn exchange(
    agent: &Agent,
    args: Vec<String>,
    greeting: Value,
    request: (&str, Value),
) -> Option<Value> {
    let mut child = command(agent).args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
    let (mut stdin, mut lines) = (child.stdin.take()?, Lines::new(child.stdout.take()?));
    let mut answer = Value::Null;
    for (method, params) in [("initialize", greeting), request] {
        let call = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
        stdin.write_all(format!("{call}\n").as_bytes()).await.ok()?;
        while answer["id"] != method {
            answer = lines.next().await.ok()?;
        }
    }
    Some(answer)
}
