//! `agenthub settings`.

use agenthub_protocol::owner::SettingsPatch;
use anyhow::Result;

use super::connection::Connection;
use crate::options::{duration, seconds};
use crate::output::{self, Format};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show the settings (the default)
    Show,
    /// Change the given settings, and keep the rest
    Set(Changes),
}

#[derive(clap::Args)]
#[group(required = true)]
struct Changes {
    /// How many times in a row agents and bots may wake one another
    #[arg(long, value_name = "N")]
    hop_limit: Option<u32>,
    /// How many such wakes may follow from one comment in all
    #[arg(long, value_name = "N")]
    handoff_limit: Option<u32>,
    /// How much of a thread's history one run gets
    #[arg(long, value_name = "BYTES")]
    history_bytes: Option<u32>,
    /// How often one thread may wake agents in an hour
    #[arg(long, value_name = "N")]
    thread_wakes_per_hour: Option<u32>,
    /// How long a run may wait and work before it expires
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    run_expiry: Option<u32>,
    /// How long a daemon may be away before the thread is told
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    offline_notice: Option<u32>,
    /// How long the text of comments and triggers is kept for replays, up to 90
    #[arg(long, value_name = "DAYS")]
    retain_text_days: Option<u32>,
}

pub async fn run(args: Args, hub: &Connection, format: Format) -> Result<()> {
    let settings = match args.verb {
        None | Some(Verb::Show) => hub.owner.settings().await?,
        Some(Verb::Set(changes)) => {
            let patch = SettingsPatch {
                hop_limit: changes.hop_limit,
                handoff_limit: changes.handoff_limit,
                history_bytes: changes.history_bytes,
                thread_wakes_per_hour: changes.thread_wakes_per_hour,
                run_expiry_secs: changes.run_expiry,
                offline_notice_secs: changes.offline_notice,
                retain_text_days: changes.retain_text_days,
            };
            hub.owner.patch_settings(&patch).await?
        }
    };
    let rows = [
        ("hop-limit", settings.hop_limit.to_string()),
        ("handoff-limit", settings.handoff_limit.to_string()),
        ("history-bytes", settings.history_bytes.to_string()),
        ("thread-wakes-per-hour", settings.thread_wakes_per_hour.to_string()),
        ("run-expiry", duration(settings.run_expiry_secs)),
        ("offline-notice", duration(settings.offline_notice_secs)),
        ("retain-text-days", settings.retain_text_days.to_string()),
    ];
    format.print(&settings, output::table(rows.map(|(name, value)| vec![name.to_owned(), value])))
}
