//! Each rule must catch a fault planted in a sound history, and nothing else may.

use std::collections::BTreeSet;

use agenthub_protocol::frame::Attempt;
use agenthub_protocol::id::{DeliveryId, RunId, SessionId};

use super::Violation::*;
use super::*;

const THREAD: &str = "issue:1";

fn sent(text: &str) -> Step {
    Step::Sent { thread: THREAD.into(), text: text.into() }
}

fn accepted(text: &str, run: u8) -> Step {
    Step::Accepted { text: text.into(), run: RunId::from_suffix(run), duplicate: false }
}

fn offer(run: u8, comments: &[&str]) -> Offer {
    Offer {
        daemon: "laptop".into(),
        attempt: Attempt { run: RunId::from_suffix(run), attempt: 1 },
        session: SessionId::from_suffix(1),
        resume: (run > 1).then(|| RunId::from_suffix(run - 1).to_string()),
        thread: THREAD.into(),
        comments: comments.iter().map(ToString::to_string).collect(),
    }
}

fn first_run() -> Offer {
    offer(1, &["a"])
}

fn second_run() -> Offer {
    offer(2, &["b", "c"])
}

fn post(run: u8, text: &str) -> Post {
    Post { thread: THREAD.into(), run: RunId::from_suffix(run), text: text.into() }
}

fn called(id: u8, run: u8, text: &str) -> Step {
    Step::Called { id: DeliveryId::from_suffix(id), post: post(run, text) }
}

fn notified(notice: &str) -> Step {
    Step::Notified { id: DeliveryId::from_suffix(9), notice: notice.into() }
}

/// One comment makes a run, and two more merge into the next. The steps are a second apart.
struct Story(Vec<Step>);

impl Story {
    fn sound() -> Self {
        Self(vec![
            sent("a"),
            Step::Offered(first_run()),
            accepted("a", 1),
            sent("b"),
            accepted("b", 2),
            sent("c"),
            accepted("c", 2),
            Step::Acted(post(1, "working")),
            Step::Finished(post(1, "done")),
            Step::Offered(second_run()),
            called(1, 1, "working"),
            called(2, 1, "done"),
            Step::Finished(post(2, "done")),
            called(3, 2, "done"),
        ])
    }

    fn place(&self, step: &Step) -> usize {
        self.0.iter().position(|it| it == step).unwrap()
    }

    fn then(mut self, step: Step) -> Self {
        self.0.push(step);
        self
    }

    fn without(mut self, step: &Step) -> Self {
        self.0.remove(self.place(step));
        self
    }

    fn swapping(mut self, one: &Step, other: &Step) -> Self {
        let (one, other) = (self.place(one), self.place(other));
        self.0.swap(one, other);
        self
    }

    fn with_second_run(mut self, offer: Offer) -> Self {
        let place = self.place(&Step::Offered(second_run()));
        self.0[place] = Step::Offered(offer);
        self
    }

    fn entries(self) -> Vec<Entry> {
        (0..).zip(self.0).map(|(at, step)| Entry { at: f64::from(at), step }).collect()
    }

    #[track_caller]
    fn violates(self, expected: &[Violation]) {
        let entries = self.entries();
        assert_finds(&check(&entries, &[], Bill::owed(&entries)), expected);
    }
}

#[track_caller]
fn assert_finds(findings: &Findings, expected: &[Violation]) {
    let found: BTreeSet<_> = findings.iter().map(|(violation, _)| violation).collect();
    assert_eq!(found, expected.iter().collect(), "{findings:#?}");
}

#[test]
fn a_sound_history_passes_with_late_repeats_and_an_offline_notice() {
    Story::sound().violates(&[]);
    Story::sound()
        .then(Step::Offered(first_run()))
        .then(called(1, 1, "working"))
        .then(notified("offline"))
        .violates(&[]);
}

#[test]
fn a_comment_must_reach_its_agent_once_in_its_run() {
    Story::sound().then(sent("d")).violates(&[NeverAccepted]);
    Story::sound().with_second_run(offer(2, &["b"])).violates(&[NeverOffered]);
    Story::sound().with_second_run(offer(2, &["a", "b", "c"])).violates(&[OfferedTwice]);
    Story::sound().without(&accepted("c", 2)).then(accepted("c", 3)).violates(&[WrongRun]);
    Story::sound().with_second_run(offer(2, &["b", "c", "z"])).violates(&[Invented]);
}

#[test]
fn a_post_must_arrive_under_one_id() {
    Story::sound().without(&called(1, 1, "working")).violates(&[NeverAnswered]);
    Story::sound().without(&called(3, 2, "done")).violates(&[NeverAnswered]);
    let unfinished = Story::sound().without(&Step::Finished(post(2, "done")));
    unfinished.without(&called(3, 2, "done")).violates(&[NeverAnswered]);
    Story::sound().then(called(4, 2, "done")).violates(&[AnsweredTwice]);
    Story::sound().then(called(4, 2, "never said")).violates(&[Invented]);
    Story::sound().then(called(1, 2, "done")).violates(&[Invented]);
    let elsewhere = Post { thread: "issue:2".into(), ..post(2, "done") };
    Story::sound()
        .then(Step::Called { id: DeliveryId::from_suffix(4), post: elsewhere })
        .violates(&[Invented]);
}

#[test]
fn order_must_hold_both_ways() {
    Story::sound().with_second_run(offer(2, &["c", "b"])).violates(&[OfferedOutOfOrder]);
    Story::sound().swapping(&called(1, 1, "working"), &called(2, 1, "done")).violates(&[AnsweredOutOfOrder]);
}

#[test]
fn a_session_has_one_lease_and_one_history() {
    Story::sound()
        .swapping(&Step::Finished(post(1, "done")), &Step::Offered(second_run()))
        .violates(&[TwoLeases]);
    let attempt = Attempt { attempt: 2, ..first_run().attempt };
    Story::sound().then(Step::Offered(Offer { attempt, ..first_run() })).violates(&[Restarted]);
    Story::sound()
        .then(Step::Offered(Offer { daemon: "desktop".into(), ..first_run() }))
        .violates(&[Restarted]);
    Story::sound().with_second_run(Offer { resume: None, ..second_run() }).violates(&[LostSession]);
    Story::sound()
        .with_second_run(Offer { daemon: "desktop".into(), ..second_run() })
        .violates(&[LostSession]);
}

#[test]
fn nobody_may_be_rebuffed() {
    Story::sound().then(Step::Rebuffed { how: "cancel".into() }).violates(&[Rebuffed]);
    Story::sound().then(notified("failed")).violates(&[Rebuffed]);
}

#[test]
fn a_whole_cycle_must_fit_between_faults() {
    let entries = Story::sound().entries();
    let in_calm = |calm| check(&entries, &[calm], Bill::owed(&entries));
    assert_finds(&in_calm(0.0..11.0), &[]);
    assert_finds(&in_calm(3.0..13.0), &[]);
    // Only an action arrived; only an older comment was answered; nothing new was sent.
    for calm in [0.0..10.0, 3.0..12.0, 6.0..20.0] {
        assert_finds(&in_calm(calm), &[Stalled]);
    }
}

#[test]
fn each_distinct_thing_is_billed_once() {
    let entries = Story::sound().then(called(3, 2, "done")).then(notified("offline")).entries();
    let right = Bill { events: 3, runs: 2, deliveries: 4 };
    assert_finds(&check(&entries, &[], right), &[]);
    for wrong in [Bill { events: 4, ..right }, Bill { runs: 1, ..right }, Bill { deliveries: 5, ..right }] {
        assert_finds(&check(&entries, &[], wrong), &[Misbilled]);
    }
}
