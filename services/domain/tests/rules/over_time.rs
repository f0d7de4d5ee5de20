use std::time::Duration;

use agenthub_domain::command::{Change, Command, DaemonReport};
use agenthub_domain::effect::Push;
use agenthub_protocol::frame::{Assignment, Attempt, HubFrame};
use agenthub_protocol::owner::RunState;
use agenthub_protocol::problem::Code;

use crate::simulator::{Simulator, change, failure};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_hours(24);

fn with_a_running_run() -> (Simulator, Assignment, Attempt) {
    let mut hub = Simulator::new(1);
    hub.commit(vec![hub.hello(0, 1, Vec::new()), hub.mention(1, 1)]);
    let offer = hub.take_offers().remove(0);
    let attempt = Attempt { run: offer.run.clone(), attempt: offer.attempt };
    (hub, offer, attempt)
}

#[test]
fn an_offer_is_repeated_until_the_gateway_confirms_it() {
    let (mut hub, _, attempt) = with_a_running_run();
    hub.wait(5 * SECOND);
    assert_eq!(hub.take_offers().iter().map(|offer| offer.attempt).collect::<Vec<_>>(), [1]);
    hub.one(hub.report(0, 1, DaemonReport::Confirmed(attempt))).unwrap();
    hub.wait(DAY);
    assert!(hub.take_offers().is_empty());
}

#[test]
fn a_laptop_that_slept_for_days_keeps_its_attempt_and_gets_a_new_token() {
    let (mut hub, offer, attempt) = with_a_running_run();
    hub.one(hub.report(0, 1, DaemonReport::Disconnected(None))).unwrap();
    hub.wait(3 * DAY);
    assert_eq!(hub.one(Command::FetchRun { token: offer.token }).unwrap_err().code, Code::Unauthorized);

    hub.one(hub.hello(0, 2, vec![attempt])).unwrap();
    let Some((2, Push::Frame(HubFrame::Token { attempt: 1, token, .. }))) = hub.pushes.pop() else {
        panic!()
    };
    assert!(hub.one(Command::FetchRun { token }).is_ok());
}

#[test]
fn a_run_waits_seven_days_and_its_text_is_kept_seven_more() {
    let mut hub = Simulator::new(1);
    hub.one(hub.mention(1, 1)).unwrap();
    let run = hub.database.runs.keys().next().unwrap().clone();
    hub.wait(7 * DAY - SECOND);
    assert_eq!(hub.database.runs[&run].state, RunState::Queued);
    hub.wait(SECOND);
    assert_eq!(hub.database.runs[&run].state, RunState::Expired);

    hub.wait(7 * DAY - SECOND);
    assert_eq!(hub.database.inputs.len(), 1);
    hub.wait(SECOND);
    assert_eq!((hub.database.inputs.len(), hub.database.runs[&run].due_at), (0, None));
    assert_eq!(hub.one(change(Change::RetryRun(run))).unwrap_err().code, Code::Conflict);
}

#[test]
fn a_dead_letter_is_kept_seven_days() {
    let (mut hub, offer, _) = with_a_running_run();
    hub.one(change(Change::CancelRun(offer.run))).unwrap();
    for _ in 0..3 {
        let send = hub.sends.remove(0);
        hub.one(hub.delivered(&send, failure(true))).unwrap();
        hub.wait(10 * SECOND);
    }
    hub.wait(7 * DAY - 11 * SECOND);
    assert_eq!((hub.sends.len(), hub.database.callbacks.len()), (0, 1));
    hub.wait(SECOND);
    assert_eq!((hub.database.deliveries.len(), hub.database.callbacks.len()), (0, 0));
}

#[test]
fn a_stopped_run_blocks_its_session_only_until_its_text_is_erased() {
    let (mut hub, offer, _) = with_a_running_run();
    hub.one(change(Change::CancelRun(offer.run))).unwrap();
    hub.wait(DAY);
    hub.one(hub.mention(1, 2)).unwrap();
    assert!(matches!(
        hub.pushes[..],
        [(_, Push::Frame(HubFrame::Cancel(_))), (_, Push::Frame(HubFrame::Cancel(_)))]
    ));
    hub.wait(6 * DAY);
    assert_eq!(hub.take_offers().len(), 1);
}
