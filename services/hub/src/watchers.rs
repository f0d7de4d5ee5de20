//! Whoever is watching a run through this hub.
//!
//! Nothing is kept for a run that nobody watches, and a watcher that falls behind skips ahead.

use std::collections::HashMap;
use std::sync::Arc;

use agenthub_domain::effect::Live;
use agenthub_domain::record::InstanceId;
use agenthub_protocol::id::RunId;
use agenthub_protocol::problem::{Code, Problem};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::broadcast;

const PER_RUN: usize = 32;
const PER_INSTANCE: usize = 512;
const BACKLOG: usize = 16;

type Channels = HashMap<InstanceId, HashMap<RunId, broadcast::Sender<Live>>>;

#[derive(Default)]
pub(crate) struct Watchers(Mutex<Channels>);

pub(crate) struct Watcher {
    pub news: broadcast::Receiver<Live>,
    watchers: Arc<Watchers>,
    of: (InstanceId, RunId),
}

impl Watchers {
    fn channels(&self) -> MutexGuard<'_, Channels> {
        self.0.lock()
    }

    pub(crate) fn watch(self: &Arc<Self>, instance: InstanceId, run: RunId) -> Result<Watcher, Problem> {
        let mut channels = self.channels();
        let runs = channels.entry(instance).or_default();
        if runs.get(&run).is_some_and(|channel| channel.receiver_count() >= PER_RUN)
            || runs.values().map(broadcast::Sender::receiver_count).sum::<usize>() >= PER_INSTANCE
        {
            let why = format!("a run may have {PER_RUN} watchers, and an instance {PER_INSTANCE}");
            return Err(Problem::new(Code::RateLimited, why));
        }
        let news = runs.entry(run.clone()).or_insert_with(|| broadcast::Sender::new(BACKLOG)).subscribe();
        Ok(Watcher { news, watchers: self.clone(), of: (instance, run) })
    }

    pub(crate) fn show(&self, instance: InstanceId, run: &RunId, live: Live) {
        if let Some(channel) = self.channels().get(&instance).and_then(|runs| runs.get(run)) {
            let _ = channel.send(live);
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let (mut channels, (instance, run)) = (self.watchers.channels(), &self.of);
        // Under the lock, so that of two watchers who leave together, the second sees that it is the last.
        self.news = broadcast::channel(1).1;
        let Some(runs) = channels.get_mut(instance) else { return };
        if runs.get(run).is_some_and(|channel| channel.receiver_count() == 0) {
            runs.remove(run);
        }
        if runs.is_empty() {
            channels.remove(instance);
        }
    }
}
