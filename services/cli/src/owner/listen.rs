//! `agenthub listen`: brings a platform's callbacks to a machine that the hub cannot call.

use std::time::Duration;

use agenthub_protocol::limits;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::NameQuery;
use agenthub_protocol::pull::{Pull, PullReport, PulledCallback};
use agenthub_sdk::Owner;
use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use url::Url;

use super::connection::Connection;
use super::listing::{is_missing, joined, local_time};
use crate::output::{Format, remark, table};
use crate::signals;

/// As long as a hub waits by default, and well within a pulled callback's lease.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const WAIT: Pull = Pull { wait_secs: 20, thread: None };
const AFTER_A_FAILURE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where to post each callback, signed as the hub would, such as http://localhost:3000/agenthub/callback
    #[arg(long, value_name = "URL")]
    forward: Url,
    /// Whose callbacks [default: the only platform with `--pull true`]
    #[arg(long, value_name = "NAME")]
    platform: Option<Name>,
}

pub async fn run(Args { forward, platform }: Args, hub: &Connection, format: Format) -> Result<()> {
    ensure!(
        matches!(forward.scheme(), "http" | "https"),
        "`--forward` is a URL such as http://localhost:3000/callback"
    );
    let (owner, stop) = (&hub.owner, signals::shutdown_token()?);
    let platform = choose(owner, platform).await?;
    let http = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(ANSWER_TIMEOUT)
        .build()?;
    remark(format_args!("Passing the callbacks of {platform} on to {forward}. Ctrl-C stops."));
    let mut is_failing = false;
    while let Some(pulled) = stop.run_until_cancelled(owner.pull(&platform, &WAIT)).await {
        let round = async {
            let pass_on = async |callback: PulledCallback| {
                let (report, outcome) = post(&http, &forward, &callback).await;
                let _ = show(&callback, &outcome, format);
                // It may have been erased meanwhile.
                owner
                    .report_pulled(&callback.id, &report)
                    .await
                    .or_else(|error| if is_missing(&error) { Ok(()) } else { Err(error) })
            };
            try_join_all(pulled?.items.into_iter().map(pass_on)).await
        };
        match round.await {
            Ok(_) => is_failing = false,
            Err(error) if error.is_transient() => {
                if !std::mem::replace(&mut is_failing, true) {
                    remark(format_args!("{error}. Trying again."));
                }
                tokio::time::sleep(AFTER_A_FAILURE).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Only one that asks for it, so that a slip cannot take a live platform's replies.
async fn choose(owner: &Owner, named: Option<Name>) -> Result<Name> {
    let all = match &named {
        Some(name) => vec![owner.platform(name).await?],
        None => owner.platforms(&NameQuery { limit: Some(limits::PAGE_ITEMS), cursor: None }).await?.items,
    };
    match &all.iter().filter(|it| it.spec.pull).map(|it| &it.name).collect::<Vec<_>>()[..] {
        [only] => Ok((*only).clone()),
        [] => {
            let name = if let [only] = &all[..] { only.name.as_str() } else { "NAME" };
            bail!("first have the hub keep the callbacks for you: `agenthub platform set {name} --pull true`")
        }
        several => bail!("choose one of {} with `--platform`", joined(several)),
    }
}

async fn post(http: &reqwest::Client, url: &Url, callback: &PulledCallback) -> (PullReport, String) {
    let request = callback
        .headers
        .iter()
        .fold(http.post(url.clone()), |request, (name, value)| request.header(name, value));
    let mut report = PullReport { attempt: callback.attempt, status: None, body: String::new() };
    let outcome = match request.body(callback.body.clone()).send().await {
        Ok(answer) => {
            let status = answer.status();
            (report.status, report.body) = (Some(status.as_u16()), answer.text().await.unwrap_or_default());
            // Any body that the hub has no use for may be left out.
            if agenthub_protocol::json::encode(&report).len() > limits::BODY || report.body.contains('\0') {
                report.body.clear();
            }
            status.to_string()
        }
        Err(error) => format!("{:#}", anyhow::Error::from(error.without_url()).root_cause()),
    };
    (report, outcome)
}

fn show(callback: &PulledCallback, outcome: &str, format: Format) -> Result<()> {
    let body: Value = serde_json::from_str(&callback.body)?;
    let [kind, thread] = ["type", "thread"].map(|field| joined(body[field].as_str()));
    let line = table([vec![
        local_time(jiff::Timestamp::now()),
        callback.id.to_string(),
        kind,
        thread,
        outcome.to_owned(),
    ]]);
    format.print(&json!({"callback": body, "outcome": outcome}), line)
}
