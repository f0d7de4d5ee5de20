//! Progress callbacks: tried once, in order within a thread, and never in a reply's way. Behind a
//! slow platform they are dropped, so they cannot grow memory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use agenthub_rpc::Parcel;
use tokio::task::JoinSet;

use crate::post::Poster;

const THREADS_PER_PLATFORM: usize = 64;

/// An instance and one of its platforms.
type Destination = (i64, i64);

pub(crate) struct Activities {
    poster: Arc<Poster>,
    /// Threads with an activity under way, each with the latest one that came meanwhile.
    busy: HashMap<Destination, HashMap<String, Option<Parcel>>>,
    sends: JoinSet<(Destination, String)>,
}

impl Activities {
    pub(crate) fn new(poster: Arc<Poster>) -> Self {
        Self { poster, busy: HashMap::new(), sends: JoinSet::new() }
    }

    pub(crate) fn add(&mut self, parcel: Parcel) {
        let Some(destination) = parcel.lease.as_ref().map(|lease| (lease.instance, lease.platform)) else {
            return;
        };
        let threads = self.busy.entry(destination).or_default();
        let has_room = threads.len() < THREADS_PER_PLATFORM;
        match threads.entry(parcel.thread.clone()) {
            Entry::Occupied(mut thread) => *thread.get_mut() = Some(parcel),
            Entry::Vacant(thread) if has_room => {
                thread.insert(None);
                let poster = self.poster.clone();
                self.sends.spawn(async move {
                    let _ = poster.post(&parcel).await;
                    (destination, parcel.thread)
                });
            }
            Entry::Vacant(_) => {}
        }
    }

    /// Waits for a send to end, and starts the one behind it. Safe to cancel.
    pub(crate) async fn make_progress(&mut self) {
        let Some(ended) = self.sends.join_next().await else { return std::future::pending().await };
        let Ok((destination, thread)) = ended else { return };
        let Some(threads) = self.busy.get_mut(&destination) else { return };
        match threads.remove(&thread).flatten() {
            Some(next) => self.add(next),
            None if threads.is_empty() => drop(self.busy.remove(&destination)),
            None => {}
        }
    }
}
