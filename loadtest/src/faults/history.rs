//! All that one instance's platform and daemons saw and did, in order.
//!
//! Every comment and every post has a text of its own, which is its identity here.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use agenthub_protocol::frame::Attempt;
use agenthub_protocol::id::{DeliveryId, RunId, SessionId};
use serde::Serialize;

/// Seconds since the test began.
pub type Time = f64;

#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    pub at: Time,
    #[serde(flatten)]
    pub step: Step,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// The platform is about to send a comment for the first time.
    Sent {
        thread: String,
        text: String,
    },
    Accepted {
        text: String,
        run: RunId,
        duplicate: bool,
    },
    /// A `run` frame, repeats included.
    Offered(Offer),
    /// The agent is about to post an action.
    Acted(Post),
    /// The daemon is about to send `finish` for the first time. Until then its lease is live.
    Finished(Post),
    /// A callback with an agent's words, repeats included.
    Called {
        id: DeliveryId,
        post: Post,
    },
    Notified {
        id: DeliveryId,
        notice: String,
    },
    Connected {
        daemon: String,
        holding: Vec<Attempt>,
    },
    Disconnected {
        daemon: String,
        why: String,
    },
    /// The hub said no to a party that kept to the protocol.
    Rebuffed {
        how: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Offer {
    pub daemon: String,
    #[serde(flatten)]
    pub attempt: Attempt,
    pub session: SessionId,
    /// Daemons give the run's id as its handle.
    pub resume: Option<String>,
    pub thread: String,
    pub comments: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Post {
    pub thread: String,
    pub run: RunId,
    pub text: String,
}

#[derive(Clone)]
pub struct History {
    began: Instant,
    entries: Arc<Mutex<Vec<Entry>>>,
}

impl History {
    pub fn new(began: Instant) -> Self {
        Self { began, entries: Arc::default() }
    }

    pub fn record(&self, step: Step) {
        self.entries().push(Entry { at: self.began.elapsed().as_secs_f64(), step });
    }

    pub fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn since(entries: &[Entry], time: Time) -> &[Entry] {
    &entries[entries.partition_point(|entry| entry.at < time)..]
}

/// The longest time without a callback within `span`.
pub fn longest_silence(entries: &[Entry], span: &Range<Time>) -> Time {
    let callbacks =
        since(entries, span.start).iter().filter(|entry| matches!(entry.step, Step::Called { .. }));
    let ends = callbacks.map(|entry| entry.at).take_while(|at| *at < span.end).chain([span.end]);
    ends.fold((span.start, 0.0), |(last, longest), at| (at, Time::max(longest, at - last))).1
}

/// When the first cycle that lies wholly within `entries` ended.
pub fn first_whole_cycle(entries: &[Entry]) -> Option<Time> {
    let (mut sent, mut runs, mut results) = (HashSet::new(), HashSet::new(), HashSet::new());
    for entry in entries {
        match &entry.step {
            Step::Sent { text, .. } => sent.extend([text]),
            Step::Offered(offer) if offer.comments.iter().any(|text| sent.contains(text)) => {
                runs.insert(&offer.attempt.run);
            }
            Step::Finished(post) if runs.contains(&post.run) => results.extend([post]),
            Step::Called { post, .. } if results.contains(post) => return Some(entry.at),
            _ => {}
        }
    }
    None
}
