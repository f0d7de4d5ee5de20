//! `agenthub schedule`.

use agenthub_protocol::Access;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::NameQuery;
use agenthub_protocol::schedule::{Schedule, ScheduleSpec};
use anyhow::Result;
use jiff::tz::TimeZone;

use super::connection::Connection;
use super::listing::{Paging, Record, joined, local_time, or_list, removed, show};
use crate::options::{ACCESS_LEVELS, one_of};
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Create or replace a schedule that asks an agent something in a thread
    #[command(visible_alias = "add")]
    Set {
        name: Name,
        /// What the agent is asked each time
        text: String,
        /// Five fields, such as '0 9 * * MON-FRI'
        #[arg(long, value_name = "FIELDS")]
        cron: String,
        /// An IANA name such as Europe/Berlin [default: this machine's]
        #[arg(long, value_name = "ZONE")]
        time_zone: Option<String>,
        /// The agent to ask
        #[arg(long, value_name = "NAME")]
        agent: Name,
        /// The platform that gets the answer
        #[arg(long, value_name = "NAME")]
        platform: Name,
        /// The thread that gets the answer
        #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
        thread: Key,
        /// The thread's channel, for an agent whose scope is `channel`
        #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
        channel: Option<Key>,
        /// Less access than the platform gives the role `owner`
        #[arg(long, value_name = "ACCESS", value_parser = one_of::<Access>(ACCESS_LEVELS))]
        max_access: Option<Access>,
    },
    /// List the schedules, and agents' reminders
    List(Paging),
    /// Show one
    Show { name: Name },
    /// Delete one
    Remove { name: Name },
}

pub async fn run(verb: Verb, hub: &Connection, format: Format) -> Result<()> {
    let owner = &hub.owner;
    match verb {
        Verb::Set { name, text, cron, time_zone, agent, platform, thread, channel, max_access } => {
            let time_zone = time_zone.or_else(|| TimeZone::system().iana_name().map(str::to_owned));
            let spec = ScheduleSpec { platform, thread, channel, agent, cron, time_zone, text, max_access };
            show(&owner.put_schedule(&name, &spec).await?, format)
        }
        Verb::List(paging) => {
            paging
                .list(format, async |cursor, limit| owner.schedules(&NameQuery { cursor, limit }).await)
                .await
        }
        Verb::Show { name } => show(&owner.schedule(&name).await.map_err(or_list::<Schedule>)?, format),
        Verb::Remove { name } => {
            owner.delete_schedule(&name).await.map_err(or_list::<Schedule>)?;
            removed(name, format)
        }
    }
}

impl Record for Schedule {
    const NOUN: &str = "schedule";
    const LIST_COMMAND: &str = "schedule list";
    const COLUMNS: &[&str] = &["name", "next", "agent", "platform", "thread", "cron", "time-zone"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("name", self.name.to_string()),
            ("next", local_time(self.next_at)),
            ("agent", self.agent.to_string()),
            ("platform", self.platform.to_string()),
            ("thread", self.thread.to_string()),
            ("access", self.access.to_string()),
            ("cron", joined(&self.cron)),
            ("time-zone", joined(&self.time_zone)),
            ("text", self.text.clone()),
        ]
    }
}
