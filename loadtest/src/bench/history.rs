//! What was seen of each cycle, and the check that each arrived exactly once.
//!
//! The protocol lets a hub repeat an offer or a callback under the same id. A second id is a double.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use agenthub_protocol::frame::Attempt;
use agenthub_protocol::id::{DeliveryId, RunId};
use serde::Serialize;
use tokio::sync::oneshot;

/// Cycles are numbered from 0, and the number is the comment's id.
pub type Number = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    NotAccepted,
    NeverOffered,
    NeverAnswered,
    OfferedTwice,
    AnsweredTwice,
    /// Offered or answered under another run than the 202 named.
    WrongRun,
    /// An offer or reply for a cycle that was never sent, or was refused.
    Invented,
}

#[derive(Debug, Default, Serialize, PartialEq, Eq)]
pub struct Verdict {
    pub cycles: usize,
    /// Offers and callbacks that came again under the same id, which is allowed.
    pub repeats: usize,
    pub faults: BTreeMap<Fault, usize>,
}

impl Verdict {
    pub fn add(&mut self, other: Self) {
        self.cycles += other.cycles;
        self.repeats += other.repeats;
        for (fault, count) in other.faults {
            *self.faults.entry(fault).or_default() += count;
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cycles, repeats, faults } = self;
        if faults.is_empty() {
            return write!(
                f,
                "All {cycles} cycles arrived exactly once ({repeats} repeats under the same id)."
            );
        }
        let faults: Vec<_> = faults.iter().map(|(fault, count)| format!("{count} {fault}")).collect();
        write!(f, "FAILED, of {cycles} cycles: {}.", faults.join(", "))
    }
}

pub struct Cycle {
    /// When the event should have left, so that a sender that falls behind hides no delay.
    pub due: Instant,
    pub accepted: Option<(Instant, RunId)>,
    pub offered: Option<(Instant, Attempt)>,
    pub answered: Option<(Instant, (RunId, DeliveryId))>,
    refused: bool,
    waiter: Option<oneshot::Sender<()>>,
}

impl Cycle {
    fn fault(&self) -> Option<Fault> {
        match (&self.accepted, &self.offered, &self.answered) {
            (_, None, None) if self.refused => None,
            _ if self.refused => Some(Fault::Invented),
            (None, ..) => Some(Fault::NotAccepted),
            (_, None, _) => Some(Fault::NeverOffered),
            (.., None) => Some(Fault::NeverAnswered),
            (Some((_, run)), Some((_, offer)), Some((_, (answered_run, _)))) => {
                (offer.run != *run || answered_run != run).then_some(Fault::WrongRun)
            }
        }
    }
}

#[derive(Default)]
pub struct History {
    cycles: Vec<Cycle>,
    repeats: usize,
    faults: Vec<Fault>,
}

impl History {
    pub fn cycles(&self) -> &[Cycle] {
        &self.cycles
    }

    /// Starts a cycle. The receiver fires when its reply has arrived.
    pub fn begin(&mut self, due: Instant) -> (Number, oneshot::Receiver<()>) {
        let (waiter, answered) = oneshot::channel();
        self.cycles.push(Cycle {
            due,
            accepted: None,
            offered: None,
            answered: None,
            refused: false,
            waiter: Some(waiter),
        });
        (self.cycles.len() - 1, answered)
    }

    pub fn accepted(&mut self, number: Number, run: RunId) {
        self.cycles[number].accepted = Some((Instant::now(), run));
    }

    pub fn refused(&mut self, number: Number) {
        self.cycles[number].refused = true;
    }

    pub fn offered(&mut self, number: Number, attempt: Attempt) {
        self.record(number, |cycle| &mut cycle.offered, attempt, Fault::OfferedTwice);
    }

    pub fn answered(&mut self, number: Number, run: RunId, delivery: DeliveryId) {
        self.record(number, |cycle| &mut cycle.answered, (run, delivery), Fault::AnsweredTwice);
        if let Some(waiter) = self.cycles.get_mut(number).and_then(|cycle| cycle.waiter.take()) {
            let _ = waiter.send(());
        }
    }

    fn record<Id: PartialEq>(
        &mut self,
        number: Number,
        step: impl FnOnce(&mut Cycle) -> &mut Option<(Instant, Id)>,
        id: Id,
        double: Fault,
    ) {
        match self.cycles.get_mut(number).map(step) {
            None => self.faults.push(Fault::Invented),
            Some(Some((_, first))) if *first == id => self.repeats += 1,
            Some(Some(_)) => self.faults.push(double),
            Some(empty) => *empty = Some((Instant::now(), id)),
        }
    }

    pub fn verdict(&self) -> Verdict {
        let mut faults = BTreeMap::new();
        for fault in self.cycles.iter().filter_map(Cycle::fault).chain(self.faults.iter().copied()) {
            *faults.entry(fault).or_default() += 1;
        }
        let cycles = self.cycles.iter().filter(|cycle| !cycle.refused).count();
        Verdict { cycles, repeats: self.repeats, faults }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy)]
    enum Step {
        Accept,
        Refuse,
        Offer { run: u8, attempt: u32 },
        Answer { cycle: Number, delivery: u8 },
    }

    const ACCEPT: Step = Step::Accept;
    const OFFER: Step = Step::Offer { run: 1, attempt: 1 };
    const ANSWER: Step = Step::Answer { cycle: 0, delivery: 1 };

    fn verdict(steps: &[Step]) -> Verdict {
        let mut history = History::default();
        history.begin(Instant::now());
        for step in steps {
            match *step {
                Step::Accept => history.accepted(0, RunId::from_suffix(1)),
                Step::Refuse => history.refused(0),
                Step::Offer { run, attempt } => {
                    history.offered(0, Attempt { run: RunId::from_suffix(run), attempt });
                }
                Step::Answer { cycle, delivery } => {
                    history.answered(cycle, RunId::from_suffix(1), DeliveryId::from_suffix(delivery));
                }
            }
        }
        history.verdict()
    }

    #[test]
    fn a_whole_cycle_passes_in_any_order_and_with_repeats() {
        let passed = |repeats| Verdict { cycles: 1, repeats, faults: BTreeMap::new() };
        assert_eq!(verdict(&[ACCEPT, OFFER, ANSWER]), passed(0));
        assert_eq!(verdict(&[OFFER, OFFER, ANSWER, ACCEPT, ANSWER]), passed(2));
        assert_eq!(verdict(&[Step::Refuse]), Verdict::default());
    }

    #[test]
    fn every_loss_and_double_is_caught() {
        for (steps, fault) in [
            (&[][..], Fault::NotAccepted),
            (&[Step::Refuse, OFFER], Fault::Invented),
            (&[ACCEPT], Fault::NeverOffered),
            (&[ACCEPT, OFFER], Fault::NeverAnswered),
            (&[ACCEPT, OFFER, Step::Offer { run: 2, attempt: 1 }, ANSWER], Fault::OfferedTwice),
            (&[ACCEPT, OFFER, Step::Offer { run: 1, attempt: 2 }, ANSWER], Fault::OfferedTwice),
            (&[ACCEPT, OFFER, ANSWER, Step::Answer { cycle: 0, delivery: 2 }], Fault::AnsweredTwice),
            (&[ACCEPT, Step::Offer { run: 2, attempt: 1 }, ANSWER], Fault::WrongRun),
            (&[ACCEPT, OFFER, ANSWER, Step::Answer { cycle: 9, delivery: 2 }], Fault::Invented),
        ] {
            assert_eq!(verdict(steps).faults, [(fault, 1)].into());
        }
    }
}
