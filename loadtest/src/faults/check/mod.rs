//! The promises, as rules over one instance's history.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::ops::Range;

use serde::Serialize;

use super::history::{self, Entry, Offer, Post, Step, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Violation {
    NeverAccepted,
    NeverOffered,
    OfferedTwice,
    /// Offered in another run than its 202 named.
    WrongRun,
    OfferedOutOfOrder,
    /// A run was offered in a second attempt or to a second daemon, though no daemon lost it.
    Restarted,
    TwoLeases,
    /// A session's run did not get the handle of the one before, or went to another daemon.
    LostSession,
    NeverAnswered,
    AnsweredTwice,
    AnsweredOutOfOrder,
    /// An offer or a callback with words that nobody said in that thread.
    Invented,
    /// A refusal, a cancellation, a final close code, or any notice but `offline`.
    Rebuffed,
    /// No whole cycle between one fault and the next.
    Stalled,
    Misbilled,
    /// The hub still had runs or callbacks long after the traffic stopped.
    Unsettled,
    Panicked,
}

pub type Findings = Vec<(Violation, String)>;

/// What a provider charges for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Bill {
    pub events: i64,
    pub runs: i64,
    pub deliveries: i64,
}

impl Bill {
    /// The distinct events, runs and deliveries that the parties saw.
    pub fn owed(entries: &[Entry]) -> Self {
        let (mut events, mut runs, mut deliveries) = (HashSet::new(), HashSet::new(), HashSet::new());
        for entry in entries {
            match &entry.step {
                Step::Accepted { text, run, .. } => {
                    events.insert(text);
                    runs.insert(run);
                }
                Step::Called { id, .. } | Step::Notified { id, .. } => deliveries.extend([id]),
                _ => {}
            }
        }
        Self { events: events.len() as i64, runs: runs.len() as i64, deliveries: deliveries.len() as i64 }
    }
}

/// `calms` are the spans between one fault's end and the next one's start.
pub fn check(entries: &[Entry], calms: &[Range<Time>], billed: Bill) -> Findings {
    let mut checker = Checker { entries, findings: Vec::new() };
    let offers = checker.first_offers();
    checker.comments(&offers);
    checker.sessions();
    checker.callbacks();
    checker.rebuffs();
    for calm in calms {
        if history::first_whole_cycle(history::since(entries, calm.start)).is_none_or(|at| at > calm.end) {
            checker.found(Violation::Stalled, calm);
        }
    }
    let owed = Bill::owed(entries);
    if billed != owed {
        checker.found(Violation::Misbilled, format_args!("billed {billed:?}, owed {owed:?}"));
    }
    checker.findings
}

struct Checker<'a> {
    entries: &'a [Entry],
    findings: Findings,
}

impl<'a> Checker<'a> {
    fn steps(&self) -> impl Iterator<Item = &'a Step> + use<'a> {
        self.entries.iter().map(|entry| &entry.step)
    }

    fn found(&mut self, violation: Violation, evidence: impl Debug) {
        self.findings.push((violation, format!("{evidence:?}")));
    }

    /// Each run's first offer. Any other must be a repeat of it.
    fn first_offers(&mut self) -> Vec<&'a Offer> {
        let (mut by_run, mut in_order) = (HashMap::new(), Vec::new());
        for step in self.steps() {
            let Step::Offered(offer) = step else { continue };
            let first = *by_run.entry(&offer.attempt.run).or_insert_with(|| {
                in_order.push(offer);
                offer
            });
            if (&first.attempt, &first.daemon, &first.comments)
                != (&offer.attempt, &offer.daemon, &offer.comments)
            {
                self.found(Violation::Restarted, [first, offer]);
            }
        }
        in_order
    }

    /// Every comment is accepted and reaches the agent once, in the run that its 202 named, in order.
    fn comments(&mut self, offers: &[&'a Offer]) {
        let (mut order, mut accepted) = (Order::default(), HashMap::new());
        for step in self.steps() {
            match step {
                Step::Sent { thread, text } => order.leaves(thread, text),
                Step::Accepted { text, run, .. } => accepted.extend([(text, run)]),
                _ => {}
            }
        }
        for (offer, text) in
            offers.iter().flat_map(|offer| offer.comments.iter().map(move |text| (offer, text)))
        {
            match order.arrives(&offer.thread, text) {
                Arrival::Unknown => self.found(Violation::Invented, (text, offer)),
                Arrival::Again => self.found(Violation::OfferedTwice, (text, offer)),
                Arrival::Overtaken => self.found(Violation::OfferedOutOfOrder, (text, offer)),
                Arrival::InTurn if accepted.get(text).is_some_and(|run| **run != offer.attempt.run) => {
                    self.found(Violation::WrongRun, (text, accepted[text], offer));
                }
                Arrival::InTurn => {}
            }
        }
        for (text, has_arrived) in order.all() {
            match accepted.get(text) {
                None => self.found(Violation::NeverAccepted, text),
                Some(run) if !has_arrived => self.found(Violation::NeverOffered, (text, run)),
                Some(_) => {}
            }
        }
    }

    /// A session's next run comes only after the last one's `finish`, to the same daemon, with its handle.
    fn sessions(&mut self) {
        let (mut offered, mut live, mut latest) = (HashSet::new(), HashMap::new(), HashMap::new());
        for step in self.steps() {
            match step {
                Step::Offered(offer) if offered.insert(&offer.attempt.run) => {
                    let before: Option<&Offer> = latest.insert(&offer.session, offer);
                    let continues = |before: &Offer| {
                        before.daemon == offer.daemon
                            && offer.resume.as_deref() == Some(before.attempt.run.as_str())
                    };
                    if live.values().any(|session| *session == &offer.session) {
                        self.found(Violation::TwoLeases, (before, offer));
                    } else if !before.is_none_or(continues) {
                        self.found(Violation::LostSession, (before, offer));
                    }
                    live.insert(&offer.attempt.run, &offer.session);
                }
                Step::Finished(post) => live.retain(|run, _| **run != post.run),
                _ => {}
            }
        }
        for run in live.into_keys() {
            self.found(Violation::NeverAnswered, format_args!("{run} was never finished"));
        }
    }

    /// Every post arrives under one id. A platform drops an id that it has seen, so only first
    /// arrivals must be in order.
    fn callbacks(&mut self) {
        let (mut order, mut seen) = (Order::<Post>::default(), HashMap::new());
        for step in self.steps() {
            match step {
                Step::Acted(post) | Step::Finished(post) => order.leaves(&post.thread, post),
                Step::Called { id, post } => match seen.insert(id, post) {
                    Some(first) if first == post => {}
                    Some(first) => self.found(Violation::Invented, (id, first, post)),
                    None => match order.arrives(&post.thread, post) {
                        Arrival::Unknown => self.found(Violation::Invented, step),
                        Arrival::Again => self.found(Violation::AnsweredTwice, step),
                        Arrival::Overtaken => self.found(Violation::AnsweredOutOfOrder, step),
                        Arrival::InTurn => {}
                    },
                },
                _ => {}
            }
        }
        for (post, _) in order.all().filter(|(_, has_arrived)| !has_arrived) {
            self.found(Violation::NeverAnswered, post);
        }
    }

    fn rebuffs(&mut self) {
        for entry in self.entries {
            match &entry.step {
                Step::Notified { notice, .. } if notice == "offline" => {}
                Step::Notified { .. } | Step::Rebuffed { .. } => self.found(Violation::Rebuffed, entry),
                _ => {}
            }
        }
    }
}

/// Things that leave one end of a thread, and should reach the other once and in the same order.
struct Order<'a, T> {
    /// In the order they left, each with whether it has arrived.
    things: Vec<(&'a T, bool)>,
    places: HashMap<(&'a str, &'a T), usize>,
    furthest: HashMap<&'a str, usize>,
}

enum Arrival {
    InTurn,
    Overtaken,
    Again,
    Unknown,
}

impl<T> Default for Order<'_, T> {
    fn default() -> Self {
        Self { things: Vec::new(), places: HashMap::new(), furthest: HashMap::new() }
    }
}

impl<'a, T: Eq + std::hash::Hash> Order<'a, T> {
    fn leaves(&mut self, thread: &'a str, thing: &'a T) {
        self.places.insert((thread, thing), self.things.len());
        self.things.push((thing, false));
    }

    fn arrives(&mut self, thread: &'a str, thing: &'a T) -> Arrival {
        let Some(&place) = self.places.get(&(thread, thing)) else { return Arrival::Unknown };
        if std::mem::replace(&mut self.things[place].1, true) {
            return Arrival::Again;
        }
        let furthest = self.furthest.entry(thread).or_default();
        *furthest = place.max(*furthest);
        if place < *furthest { Arrival::Overtaken } else { Arrival::InTurn }
    }

    /// Everything that left, and whether it arrived.
    fn all(self) -> impl Iterator<Item = (&'a T, bool)> {
        self.things.into_iter()
    }
}
