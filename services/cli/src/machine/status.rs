//! `agenthub daemon status`.

use agenthub_daemon::{Config, LinkState, Status};
use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::output::{self, Format, Reported};
use crate::owner::listing::local_time;

/// As `systemctl status` has it.
const NOT_RUNNING: u8 = 3;

#[derive(Serialize)]
struct Report {
    name: String,
    url: String,
    #[serde(flatten)]
    status: Status,
}

pub fn show(config: &Config, format: Format) -> Result<()> {
    let mut reports = Vec::new();
    for instance in config.instances()? {
        reports.push(Report {
            status: instance.status()?,
            url: instance.hub.url().into(),
            name: instance.name,
        });
    }
    let pid = reports.iter().find_map(|report| report.status.pid);
    let mut text = match pid {
        Some(pid) => format!("The daemon is running, as process {pid}.\n"),
        None => "The daemon is not running. Start it with `agenthub daemon` or `agenthub daemon install`.\n"
            .into(),
    };
    for report in &reports {
        text += &format!("\n{}\n", output::table(rows(report, pid.is_some())));
    }
    format.print(&json!({"running": pid.is_some(), "instances": reports}), text)?;
    if pid.is_some() { Ok(()) } else { Err(Reported(NOT_RUNNING).into()) }
}

fn rows(Report { name, url, status }: &Report, is_running: bool) -> Vec<Vec<String>> {
    let since = local_time(status.since);
    let link = match &status.link {
        LinkState::Stopped if is_running => {
            "none: give it an agent if it has none, and restart the daemon".into()
        }
        LinkState::Stopped => "none".into(),
        LinkState::Connecting => format!("connecting since {since}"),
        LinkState::Connected => format!("connected since {since}"),
        LinkState::Offline { reason } => format!("offline since {since}, and still trying: {reason}"),
        LinkState::Refused { reason } => format!("given up at {since}: {reason}"),
    };
    let runs = status.runs.iter().map(|it| {
        (
            "run",
            format!(
                "{} @{} in {} {}, since {}",
                it.run,
                it.agent,
                it.platform,
                it.thread,
                local_time(it.since)
            ),
        )
    });
    let undelivered = status.undelivered.iter().map(|result| ("undelivered", result.run.to_string()));
    let rows =
        [("instance", format!("{name} at {url}")), ("link", link)].into_iter().chain(runs).chain(undelivered);
    rows.map(|(label, value)| vec![label.to_owned(), value]).collect()
}
