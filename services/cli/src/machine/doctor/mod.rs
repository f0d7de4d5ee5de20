//! `agenthub doctor`: checks what a daemon needs, without disturbing one that runs.

mod agents;
mod link;

use std::process::Command;

use agenthub_daemon::Config;
use anyhow::Result;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::config_file::ConfigFile;
use super::run::take_on_variables;
use super::service;
use crate::output::{self, Format, Reported};

const PUBLIC_NEEDS_A_KEY: &str = "A public platform needs an API key for the model: its runs are `read` runs, \
    which are sandboxed and never use a subscription login.";
const OLDEST_GIT: [u32; 2] = [2, 32];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Verdict {
    Ok,
    /// Something will not work, which this machine may not need.
    Warning,
    #[strum(serialize = "FAILED")]
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    instance: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    verdict: Verdict,
    /// What was found and, unless all is well, what to do.
    detail: String,
}

impl Verdict {
    fn on(self, check: &'static str, detail: impl Into<String>) -> Finding {
        Finding { check, instance: None, agent: None, verdict: self, detail: detail.into() }
    }

    /// This verdict for an error, and `Ok` otherwise.
    fn unless(self, check: &'static str, outcome: Result<String, String>) -> Finding {
        outcome.map_or_else(|problem| self.on(check, problem), |found| Self::Ok.on(check, found))
    }
}

pub async fn run(file: &ConfigFile, format: Format) -> Result<()> {
    let mut findings = Vec::new();
    match file.load().and_then(|config| take_on_variables(&config).map(|()| config)) {
        Ok(config) => {
            findings.push(Verdict::Failed.unless("config", check_config(file, &config)?));
            findings.push(Verdict::Failed.unless("git", check_git()));
            findings.extend(check_instances(&config).await?);
            findings.extend(service::is_installed().then(|| check_service(file, &config)));
        }
        Err(error) => {
            findings.push(Verdict::Failed.on("config", format!("{error:#}")));
            findings.push(Verdict::Failed.unless("git", check_git()));
        }
    }
    let is_well = findings.iter().all(|finding| finding.verdict != Verdict::Failed);
    format.print(
        &json!({"ok": is_well, "note": PUBLIC_NEEDS_A_KEY, "checks": findings}),
        format_args!("{PUBLIC_NEEDS_A_KEY}\n\n{}", output::table(findings.iter().map(row))),
    )?;
    if is_well { Ok(()) } else { Err(Reported(1).into()) }
}

fn row(finding: &Finding) -> Vec<String> {
    let instance =
        finding.instance.iter().filter(|name| *name != agenthub_daemon::Instance::DEFAULT).cloned();
    let subject: Vec<_> = instance.chain(finding.agent.iter().map(|name| format!("@{name}"))).collect();
    let check = format!("{} {}", subject.join(" "), finding.check).trim().to_owned();
    vec![finding.verdict.to_string(), check, finding.detail.clone()]
}

fn check_config(file: &ConfigFile, config: &Config) -> Result<Result<String, String>> {
    let mistake =
        agenthub_daemon::check_config(config).err().map(|it| format!("{:#}", anyhow::Error::from(it)));
    let problems: Vec<_> = file.exposure()?.into_iter().chain(mistake).collect();
    let path = file.path()?;
    Ok(if problems.is_empty() {
        Ok(format!("{}, private", path.display()))
    } else {
        Err(problems.join("; "))
    })
}

fn check_git() -> Result<String, String> {
    let printed =
        Command::new("git").arg("--version").output().map(|output| output.stdout).unwrap_or_default();
    let printed = String::from_utf8_lossy(&printed);
    let version = printed.split_whitespace().nth(2).unwrap_or("none");
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    if numbers[..] >= OLDEST_GIT[..] {
        return Ok(version.to_owned());
    }
    Err(format!("found {version}. Install git {}.{} or later", OLDEST_GIT[0], OLDEST_GIT[1]))
}

async fn check_instances(config: &Config) -> Result<Vec<Finding>> {
    let instances = config.instances()?;
    // Together, so that one hub that is away costs one wait.
    let links = join_all(instances.iter().map(link::check)).await;
    let mut findings = Vec::new();
    let mut sandbox = None;
    for (instance, link) in instances.iter().zip(links) {
        let checked = agenthub_daemon::check_sandbox(&instance.agents).await;
        let of_agents = agents::check(&instance.agents, &checked).await;
        let of_instance = |finding| Finding { instance: Some(instance.name.clone()), ..finding };
        findings.extend(link.into_iter().chain(of_agents).map(of_instance));
        sandbox = Some(checked.holds);
    }
    let is_needed = instances.iter().flat_map(|it| it.agents.values()).any(agents::is_always_confined);
    let verdict = if is_needed { Verdict::Failed } else { Verdict::Warning };
    findings.extend(sandbox.map(|holds| verdict.unless("sandbox", holds.map(|()| "holds".to_owned()))));
    Ok(findings)
}

fn check_service(file: &ConfigFile, config: &Config) -> Finding {
    let unsaved = service::unsaved_variables(config).join(", ");
    if unsaved.is_empty() {
        return Verdict::Ok.on("service", "installed");
    }
    let advice = format!("Run `agenthub daemon install{}` again", file.option());
    Verdict::Warning
        .on("service", format!("these checks used this shell's {unsaved}, which it lacks. {advice}"))
}
