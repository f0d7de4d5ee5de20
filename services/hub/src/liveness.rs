//! Notices gateways that have died, and disconnects their daemons for them. Also notices when this hub
//! has lost the database, so that the others can take its work.

use std::collections::HashMap;
use std::time::Duration;

use agenthub_domain::command::{Command, DaemonReport};
use agenthub_domain::record::{InstanceId, Socket};
use agenthub_store::{Error, Store};
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::committer::Commands;
use crate::now;
use crate::peers::Peers;

const INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// Counted in our own rounds, so that time in which we or the database were away does not count.
const MISSED_BEATS: u32 = 8;

/// For each gateway: its last beat, and for how many rounds it has stood still.
type Watched = HashMap<String, (i64, u32)>;

pub(crate) async fn watch_database(store: &Store, wants_work: &watch::Sender<bool>) {
    let mut failed_before = false;
    loop {
        sleep(INTERVAL).await;
        let failed = !matches!(timeout(PING_TIMEOUT, store.ping()).await, Ok(Ok(())));
        let is_there = !(failed && failed_before);
        failed_before = failed;
        wants_work.send_if_modified(|wants| std::mem::replace(wants, is_there) != is_there);
    }
}

pub(crate) async fn watch_gateways(store: &Store, commands: &Commands, peers: &Peers) {
    let mut watched = Watched::new();
    loop {
        sleep(INTERVAL).await;
        let before = std::mem::take(&mut watched);
        match round(store, commands, peers, before).await {
            Ok(after) => watched = after,
            Err(error) => tracing::warn!(%error, "cannot check on the gateways"),
        }
    }
}

async fn round(store: &Store, commands: &Commands, peers: &Peers, before: Watched) -> Result<Watched, Error> {
    let linked = peers.world().gateways;
    let mut watched = Watched::new();
    let pulses = store.beat_for_gateways(&linked.iter().map(|id| &**id).collect::<Vec<_>>(), now()).await?;
    peers.note_pulses(&pulses);
    for gateway in pulses {
        let missed = before
            .get(&gateway.id)
            .filter(|(beat, _)| *beat == gateway.beat)
            .map_or(0, |(_, missed)| missed + 1);
        if gateway.given_up {
            // It learns why when it tries to link again.
            peers.drop_gateway(&gateway.id);
            let sockets = store.open_sockets(Some(&gateway.id)).await?.into_iter().map(disconnection);
            join_all(sockets.map(|(instance, command)| commands.call(instance, command))).await;
        } else if missed >= MISSED_BEATS {
            tracing::info!(gateway = gateway.id, "no hub has a link to this gateway; giving it up");
            store.give_up_gateway(&gateway, now()).await?;
        } else {
            watched.insert(gateway.id, (gateway.beat, missed));
        }
    }
    Ok(watched)
}

pub(crate) fn disconnection((instance, socket): (InstanceId, Socket)) -> (InstanceId, Command) {
    (instance, Command::Daemon { socket, report: DaemonReport::Disconnected(None) })
}
