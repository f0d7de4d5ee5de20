//! Each agent's program, login, API key, and what its settings name.

use std::collections::BTreeMap;

use agenthub_daemon::{AgentCheck, AgentConfig, Driver, SandboxCheck};
use agenthub_protocol::Access;
use agenthub_protocol::name::Name;
use futures_util::future::join_all;

use super::{Finding, Verdict};

pub fn is_always_confined(agent: &AgentConfig) -> bool {
    agent.confine || agent.max_access == Access::Read
}

pub async fn check(agents: &BTreeMap<Name, AgentConfig>, sandbox: &SandboxCheck) -> Vec<Finding> {
    if agents.is_empty() {
        return vec![Verdict::Warning.on("agents", "there are none. Pair again with `--workspace DIR`")];
    }
    let checks = agents.iter().map(|(name, agent)| async move {
        let mut findings = match agenthub_daemon::check_agent(agent).await {
            Ok(found) => of_program(agent, found),
            Err(problem) => vec![Verdict::Failed.on("program", problem)],
        };
        findings.extend(sandbox.keys.get(name).and_then(|key| of_key(agent, key)));
        findings.extend(of_settings(agent));
        findings.into_iter().map(|finding| Finding { agent: Some(name.to_string()), ..finding })
    });
    join_all(checks).await.into_iter().flatten().collect()
}

fn of_program(agent: &AgentConfig, AgentCheck { program, version, logged_in }: AgentCheck) -> Vec<Finding> {
    let program = program.display();
    let found = match version {
        Some(version) => Verdict::Ok.on("program", format!("{program}, {version}")),
        None if agent.driver == Driver::Command || agent.preset.is_none() && agent.driver == Driver::Acp => {
            Verdict::Ok.on("program", program.to_string())
        }
        None => Verdict::Warning.on("program", format!("{program} told no version. Check that it starts")),
    };
    // A confined run never uses the login.
    if agent.driver == Driver::Command || is_always_confined(agent) {
        return vec![found];
    }
    let login = match logged_in {
        Some(true) => Verdict::Ok.on("login", "logged in, or has an API key"),
        Some(false) => Verdict::Failed.on(
            "login",
            format!("not logged in. Run {program} and log in, or put its API key under `[env]`"),
        ),
        None => Verdict::Warning.on("login", format!("the CLI cannot tell. Run {program} once to see")),
    };
    vec![found, login]
}

fn of_settings(agent: &AgentConfig) -> impl Iterator<Item = Finding> {
    let of_workspaces = agenthub_daemon::check_workspaces(agent).into_iter().map(|fault| {
        // A run goes on without a file of `copy`.
        let verdict = if fault.setting == "copy" { Verdict::Warning } else { Verdict::Failed };
        verdict.on(fault.setting, fault.problem)
    });
    let missing = agent.sandbox.read_paths.iter().filter(|path| !path.exists());
    of_workspaces.chain(missing.map(|path| {
        Verdict::Failed
            .on("read_paths", format!("{} does not exist. Correct `sandbox.read_paths`", path.display()))
    }))
}

fn of_key(agent: &AgentConfig, key: &Result<(), String>) -> Option<Finding> {
    Some(match key {
        Ok(()) if agent.driver == Driver::Command && agent.sandbox.model_api.is_none() => return None,
        Ok(()) => Verdict::Ok.on("api_key", "present; it was not tried"),
        Err(problem) if is_always_confined(agent) => Verdict::Failed.on("api_key", problem),
        Err(problem) => {
            Verdict::Warning.on("api_key", format!("`read` runs will be refused, since {problem}"))
        }
    })
}
