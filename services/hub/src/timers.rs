//! Timers are rows. One sweep serves all instances, so an idle instance costs no task.

use std::time::Duration;

use agenthub_domain::command::{Command, Timer};
use agenthub_store::{Error, Store};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::committer::Commands;
use crate::now;

const INTERVAL: Duration = Duration::from_millis(250);
/// Half a batch, which leaves room for live traffic while a backlog of timers drains.
const PAGE: usize = 256;

pub(crate) async fn run(store: &Store, commands: &Commands) {
    loop {
        let more_are_due = sweep(store, commands).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot read the timers");
            false
        });
        if !more_are_due {
            sleep(INTERVAL).await;
        }
    }
}

async fn sweep(store: &Store, commands: &Commands) -> Result<bool, Error> {
    let due = store.due_timers(now(), PAGE).await?;
    // A platform at its cap stays due, so its timer is no reason to hurry.
    let page_was_full = due.iter().filter(|(_, timer)| !matches!(timer, Timer::SendDue(_))).count() >= PAGE;
    let answers =
        join_all(due.into_iter().map(|(instance, timer)| commands.call(instance, Command::Timer(timer))))
            .await;
    Ok(page_was_full && answers.iter().all(Result::is_ok))
}
