//! Progress callbacks: tried once, in order within a thread, and never in a reply's way. Behind a
//! slow platform each thread keeps only its latest, so they cannot grow memory.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use agenthub_rpc::Parcel;
use tokio::task::JoinSet;

use crate::post::Poster;

const SENDS_PER_PLATFORM: usize = 64;
/// Those with an activity under way or waiting. The activities of further threads are dropped.
const THREADS_PER_PLATFORM: usize = 256;

/// An instance and one of its platforms.
type Destination = (i64, i64);

pub(crate) struct Activities {
    poster: Arc<Poster>,
    lines: HashMap<Destination, Line>,
    sends: JoinSet<(Destination, String)>,
}

/// One platform's threads, which take turns.
#[derive(Default)]
struct Line {
    /// Each with its latest activity that is not under way.
    threads: HashMap<String, Option<Parcel>>,
    /// Those that have nothing under way.
    waiting: VecDeque<String>,
}

impl Line {
    fn add(&mut self, parcel: Parcel) {
        if !self.threads.contains_key(&parcel.thread) {
            if self.threads.len() >= THREADS_PER_PLATFORM {
                return;
            }
            self.waiting.push_back(parcel.thread.clone());
        }
        self.threads.insert(parcel.thread.clone(), Some(parcel));
    }

    fn next_to_send(&mut self) -> Option<Parcel> {
        (self.threads.len() - self.waiting.len() < SENDS_PER_PLATFORM).then_some(())?;
        self.threads.get_mut(&self.waiting.pop_front()?)?.take()
    }

    fn sent(&mut self, thread: &str) {
        if let Some(next) = self.threads.remove(thread).flatten() {
            self.add(next);
        }
    }
}

impl Activities {
    pub(crate) fn new(poster: Arc<Poster>) -> Self {
        Self { poster, lines: HashMap::new(), sends: JoinSet::new() }
    }

    pub(crate) fn add(&mut self, parcel: Parcel) {
        if let Some(destination) = parcel.lease.as_ref().map(|lease| (lease.instance, lease.platform)) {
            self.change(destination, |line| line.add(parcel));
        }
    }

    /// Waits for a send to end, and starts the one behind it. Safe to cancel.
    pub(crate) async fn make_progress(&mut self) {
        let Some(ended) = self.sends.join_next().await else { return std::future::pending().await };
        if let Ok((destination, thread)) = ended {
            self.change(destination, |line| line.sent(&thread));
        }
    }

    fn change(&mut self, destination: Destination, change: impl FnOnce(&mut Line)) {
        let line = self.lines.entry(destination).or_default();
        change(line);
        while let Some(parcel) = line.next_to_send() {
            let poster = self.poster.clone();
            self.sends.spawn(async move {
                let _ = poster.post(&parcel).await;
                (destination, parcel.thread)
            });
        }
        if line.threads.is_empty() {
            self.lines.remove(&destination);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behind_a_slow_platform_threads_take_turns_with_their_latest() {
        let mut line = Line::default();
        let report = |line: &mut Line, text: &'static str| {
            for thread in 0..2 * THREADS_PER_PLATFORM {
                line.add(Parcel { thread: thread.to_string(), json: text.into(), ..Parcel::default() });
            }
            std::iter::from_fn(|| line.next_to_send()).count()
        };
        assert_eq!(
            ["first", "second", "latest"].map(|text| report(&mut line, text)),
            [SENDS_PER_PLATFORM, 0, 0]
        );
        assert_eq!(line.threads.len(), THREADS_PER_PLATFORM);

        line.sent("0");
        let next = line.next_to_send().unwrap();
        assert_eq!((next.thread, &next.json[..]), (SENDS_PER_PLATFORM.to_string(), &b"latest"[..]));
    }
}
