//! Moves a live instance. Both hubs keep how far it has got, so the same command goes on after an interruption.

use std::pin::pin;
use std::time::{Duration, Instant};

use agenthub_protocol::credential::Token;
use agenthub_protocol::problem::Code;
use agenthub_protocol::transfer::{
    Contents, Moved, Passing, Peer, SpoolSource, TransferCheck, TransferState, TransferStatus, TransferStep,
};
use agenthub_sdk::{Error, Owner, Pages};
use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::mpsc;
use url::Url;

use super::{ANOTHER_COPY_WAITS, Progress, Tolerance, clear, summary, warn_of_breaks};
use crate::options::{duration, seconds};
use crate::output::{Format, remark};
use crate::owner::listing::local_time;
use crate::owner::{Credentials, advise, follow_move};
use crate::signals;

/// A cut-over starts again if the source thaws before it is through.
const CUT_OVERS: usize = 3;
/// Longer than a callback's lease, and shorter than a hold.
const CALLBACKS_END_WITHIN: Duration = Duration::from_secs(45);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// The instance's URL now
    #[arg(long, value_name = "URL")]
    from: String,
    /// Its owner token. In the variable, other users of this machine cannot see it
    #[arg(long, value_name = "TOKEN", env = "AGENTHUB_FROM_TOKEN", hide_env_values = true)]
    from_token: String,
    /// The URL of an empty instance, or of one that it has moved away from
    #[arg(long, value_name = "URL")]
    to: String,
    /// That one's owner token
    #[arg(long, value_name = "TOKEN", env = "AGENTHUB_TO_TOKEN", hide_env_values = true)]
    to_token: String,
    /// How long the old URL goes on working, up to 90d
    #[arg(long, value_name = "DURATION", value_parser = seconds, default_value = "14d")]
    grace: u32,
    /// Say what would be moved and what stands in the way, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Undo an interrupted migration
    #[arg(long, conflicts_with = "dry_run")]
    abort: bool,
    #[command(flatten)]
    tolerance: Tolerance,
}

struct Side {
    owner: Owner,
    url: Url,
    status: TransferStatus,
}

impl Side {
    async fn reach(url: &str, token: &str, option: &str) -> Result<Self> {
        let owner = Credentials { url: url.to_owned(), token: Token::new(token) }
            .client()
            .with_context(|| option.to_owned())?;
        let status = owner.transfer_status().await.map_err(|error| match error {
            Error::Refused(problem) if problem.code == Code::Unauthorized => {
                anyhow!("{url} refused the token of `{option}-token`")
            }
            error => advise(error.into(), url, option),
        })?;
        Ok(Self { url: owner.hub().url().parse()?, owner, status })
    }

    fn as_peer(&self) -> Option<Peer> {
        Some(Peer { url: self.url.clone(), identity: self.status.identity.clone() })
    }
}

pub async fn run(args: Args, format: Format) -> Result<()> {
    let from = Side::reach(&args.from, &args.from_token, "--from").await?;
    let to = Side::reach(&args.to, &args.to_token, "--to").await?;
    ensure!(from.status.identity != to.status.identity, "`--from` and `--to` are the same instance");
    let arrival = to.status.arrival.as_ref();
    if let Some(moved) = from.status.moved.as_ref().filter(|_| from.status.state != TransferState::Live) {
        let is_halfway = arrival.is_some_and(|it| it.copy == moved.copy);
        let is_done = moved.lineage == to.status.lineage
            && moved.to == to.url
            && matches!(to.status.state, TransferState::Live | TransferState::Paused);
        if args.abort && !is_halfway && arrival.is_some_and(|it| it.source == from.status.identity) {
            clear(&to.owner, false).await?;
            return format.print(
                &json!({"moved": false}),
                format_args!("The target is empty again. The instance is at {}.", moved.to),
            );
        }
        ensure!(
            is_halfway || is_done || moved.to != to.url,
            "the instance moved to that URL, but is not there now. If that hub has lost its data, \
             `agenthub export --left-copy` at the source gives the instance as it was at the move"
        );
        ensure!(is_halfway || is_done, "the instance has moved to {}. Move it from there", moved.to);
        if args.dry_run && is_halfway {
            return format.print(
                &json!({"moved": false}),
                "The source has let go. Without `--dry-run`, the target would be started.",
            );
        } else if args.abort {
            remark(
                "It is too late to abort, since the source has let go. To go back, migrate the other way.",
            );
        }
        return finish(&from, &to, moved, None, format).await;
    }
    ensure!(
        arrival.is_none_or(|it| it.source == from.status.identity) || args.tolerance.may_replace(&to.status),
        ANOTHER_COPY_WAITS
    );
    if args.abort {
        return abort(&from, &to, format).await;
    }
    let contents = from.owner.contents().await?;
    let passing = check(&from, &to, &contents, &args).await?;
    if args.dry_run {
        let plan = format!(
            "Would move {}.\n{}\nNothing was changed.",
            summary(&contents),
            old_url(passing, args.grace)
        );
        return format.print(&json!({"moved": false, "contents": contents, "passing": passing}), plan);
    }

    let (copy, cursor, rows) = match arrival.filter(|it| Some(&it.copy) == from.status.copy.as_ref()) {
        Some(it) => {
            remark("Going on from where an earlier migration stopped.");
            from.owner.transfer_step(&TransferStep::Renew { copy: it.copy.clone() }).await?;
            (it.copy.clone(), Some(it.cursor.clone()), it.rows)
        }
        None => {
            // First, so that no earlier copy can be let go for once the target has erased it.
            let copy = from.owner.begin_copy().await?.copy;
            clear(&to.owner, args.tolerance.discard_history).await?;
            (copy, None, 0)
        }
    };
    let mut pump = Pump {
        pages: Pages::new(from.owner.clone(), copy.clone(), cursor),
        to: &to,
        progress: Progress::of(&contents),
    };
    pump.progress.add(rows);
    let outcome = signals::shutdown_token()?.run_until_cancelled(pump.move_over(passing, args.grace)).await;
    drop(pump);
    match outcome.unwrap_or_else(|| Err(anyhow!("interrupted"))) {
        Ok((moved, frozen_at)) => finish(&from, &to, &moved, Some((&contents, frozen_at)), format).await,
        Err(error) => {
            // It would thaw by itself, only later.
            let _ = tokio::time::timeout(
                Duration::from_secs(3),
                from.owner.transfer_step(&TransferStep::Renew { copy }),
            )
            .await;
            Err(error.context("the migration has not ended. Run the same command to go on, or add `--abort`"))
        }
    }
}

/// Decides how the old URL is to be served.
async fn check(from: &Side, to: &Side, contents: &Contents, args: &Args) -> Result<Passing> {
    let at_target = TransferCheck { peer: from.as_peer(), ..args.tolerance.check_of(contents) };
    let at_source = TransferCheck { peer: to.as_peer(), ..TransferCheck::default() };
    let (at_source, mut findings) =
        tokio::try_join!(from.owner.check_transfer(&at_source), to.owner.check_transfer(&at_target))?;
    if !at_source.reaches_peer && !findings.reaches_peer && args.grace > 0 {
        let why = "neither hub can reach the other at these URLs, so events at the old one would be lost. \
                   Give URLs that one of them can reach, or add `--grace 0` and change the URL everywhere at once";
        findings.obstacles.push(why.to_owned());
    }
    args.tolerance.accept(&findings)?;
    Ok(if at_source.reaches_peer || args.grace == 0 { Passing::Forward } else { Passing::Spool })
}

fn old_url(passing: Passing, grace: u32) -> String {
    match passing {
        _ if grace == 0 => "The old URL stops working at once.".to_owned(),
        Passing::Forward => format!(
            "For {}, the old hub passes platforms, daemons and agents on to the new one.",
            duration(grace)
        ),
        Passing::Spool => format!(
            "The old hub cannot reach the new one. For {}, it keeps events for the new one to pull. Daemons need the new URL at once.",
            duration(grace)
        ),
    }
}

struct Pump<'a> {
    pages: Pages,
    to: &'a Side,
    progress: Progress,
}

impl Pump<'_> {
    /// Ends with the source having let go. Also gives the moment from which writes were refused.
    async fn move_over(&mut self, passing: Passing, grace_secs: u32) -> Result<(Moved, Instant)> {
        let source = self.pages.source.clone();
        self.catch_up(false).await?;
        for _ in 0..CUT_OVERS {
            let frozen_at = self.freeze().await?;
            self.catch_up(true).await?;
            let cursor = self.pages.cursor.clone().unwrap_or_default();
            match source
                .transfer_step(&TransferStep::LetGo { cursor, to: self.to.url.clone(), grace_secs, passing })
                .await
            {
                Err(error) if is_conflict(&error) => {}
                status => return Ok((status?.moved.context("the source did not let go")?, frozen_at)),
            }
        }
        bail!("the cut-over took too long, {CUT_OVERS} times")
    }

    /// Waits for callbacks under way, so that the target does not send them again. Writes go on meanwhile.
    async fn freeze(&mut self) -> Result<Instant> {
        let (source, copy, held_at) = (self.pages.source.clone(), self.pages.copy.clone(), Instant::now());
        source.transfer_step(&TransferStep::Hold { copy: copy.clone() }).await?;
        loop {
            self.catch_up(false).await?;
            let frozen_at = Instant::now();
            match source.transfer_step(&TransferStep::Freeze { copy: copy.clone() }).await {
                Err(error) if is_conflict(&error) && held_at.elapsed() < CALLBACKS_END_WITHIN => {}
                frozen => return Ok(frozen.map(|_| frozen_at)?),
            }
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
        }
    }

    /// While one page is written, the target checks the next and the source reads a third.
    async fn catch_up(&mut self, finish: bool) -> Result<()> {
        let (Self { pages, to, progress }, (sender, mut receiver)) = (self, mpsc::channel(1));
        let read = async move {
            while let Ok(place) = sender.reserve().await {
                let (label, page) = pages.next(finish).await?;
                place.send((label.count, page));
                if if finish { label.end.is_some() } else { label.caught_up } {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let write = async {
            let send =
                async |(count, page): (i64, Bytes)| (count, page.clone(), to.owner.write_page(page).await);
            let mut sent = pin!(stream::poll_fn(|context| receiver.poll_recv(context)).map(send).buffered(2));
            while let Some((count, page, outcome)) = sent.next().await {
                // It may have overtaken the one before.
                let outcome = if outcome.as_ref().is_err_and(is_conflict) {
                    to.owner.write_page(page).await
                } else {
                    outcome
                };
                outcome.context("the target refused a page")?;
                progress.add(count);
            }
            Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }
}

fn is_conflict(error: &Error) -> bool {
    matches!(error, Error::Refused(problem) if problem.code == Code::Conflict)
}

async fn finish(
    from: &Side,
    to: &Side,
    moved: &Moved,
    done: Option<(&Contents, Instant)>,
    format: Format,
) -> Result<()> {
    let pull = SpoolSource { url: from.url.clone(), token: moved.token.clone(), until: moved.until };
    let activate = TransferStep::Activate {
        copy: moved.copy.clone(),
        pull: (moved.passing == Passing::Spool).then_some(pull),
    };
    let started = async {
        Ok::<_, Error>((to.owner.transfer_status().await?, to.owner.transfer_step(&activate).await?))
    };
    let (arrived, now) = started
        .await
        .context("the source has let go, but the target has not started. Run the same command again")?;
    let refused_secs = done.map(|(_, frozen_at)| frozen_at.elapsed().as_secs_f64());
    warn_of_breaks(&arrived);
    if let Err(error) = follow_move(from.owner.hub().url(), &to.owner) {
        remark(format_args!("warning: the saved login still has the old URL: {error:#}"));
    }

    let (url, left) =
        (to.owner.hub().url(), moved.until.duration_since(jiff::Timestamp::now()).as_secs_f64().max(0.0));
    let mut lines = vec![format!("The instance is now at {url}.")];
    if let Some(((contents, _), secs)) = done.zip(refused_secs) {
        lines.push(format!("Moved {}. Writes were refused for {secs:.2} s.", summary(contents)));
    }
    lines.push(old_url(moved.passing, (left / 60.0).ceil() as u32 * 60));
    lines.push(format!(
        "Give each platform and daemon the new URL by {}. Secrets and tokens stay the same.\n\
         For a daemon, change `url` in its config file and restart it while it is idle. Do not pair it again.",
        local_time(moved.until)
    ));
    lines.extend(
        (now.state == TransferState::Paused)
            .then(|| "It is paused, as it was. `agenthub resume` starts it.".to_owned()),
    );
    let result = json!({"moved": true, "url": url, "passing": moved.passing, "until": moved.until, "refused_secs": refused_secs});
    format.print(&result, lines.join("\n"))
}

async fn abort(from: &Side, to: &Side, format: Format) -> Result<()> {
    // The source first. Once it has ended the copy, it can no longer let go.
    if let Some(copy) = from.status.copy.clone() {
        let status = from.owner.transfer_step(&TransferStep::Stop { copy }).await?;
        ensure!(status.state != TransferState::Moved, "the source has just let go. Run the command again");
    }
    if matches!(to.status.state, TransferState::Arriving | TransferState::Arrived | TransferState::Clearing) {
        clear(&to.owner, false).await?;
    }
    let url = from.owner.hub().url();
    format.print(&json!({"moved": false, "url": url}), format_args!("The instance stays at {url}."))
}
