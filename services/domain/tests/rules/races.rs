//! Orders of events that a running hub produces only by bad luck.

use std::time::Duration;

use agenthub_domain::command::{Change, Command, DaemonReport};
use agenthub_domain::effect::Push;
use agenthub_domain::retry::Failure;
use agenthub_protocol::action::Action;
use agenthub_protocol::frame::{Assignment, Finish, Outcome, close};
use agenthub_protocol::owner::AgentSpec;
use serde_json::{from_value, json};

use crate::simulator::{Simulator, change, failure};

fn finish(hub: &mut Simulator, offer: &Assignment, text: &str) {
    let (text, resume) = (Some(text.to_owned()), Some("history".to_owned()));
    let finish = Finish { text, resume, ..Finish::new(offer.run.clone(), offer.attempt, Outcome::Completed) };
    hub.one(hub.report(0, 1, DaemonReport::finish(finish))).unwrap();
}

fn with_an_offer(daemons: usize) -> (Simulator, Assignment) {
    let mut hub = Simulator::new(daemons);
    hub.commit(vec![hub.hello(0, 1, Vec::new()), hub.mention(1, 1)]);
    let offer = hub.take_offers().remove(0);
    (hub, offer)
}

#[test]
fn a_late_hello_does_not_replace_the_connection_that_followed_it() {
    let mut hub = Simulator::new(1);
    hub.commit(vec![hub.hello(0, 2, Vec::new()), hub.hello(0, 1, Vec::new())]);
    assert!(matches!(hub.pushes[..], [(2, Push::Frame(_)), (1, Push::Close { code: close::TRY_AGAIN, .. })]));
}

#[test]
fn a_mention_right_after_its_daemon_is_deleted_goes_to_another() {
    let (mut hub, offer) = with_an_offer(2);
    finish(&mut hub, &offer, "done");
    hub.commit(vec![
        hub.report(0, 1, DaemonReport::Disconnected(None)),
        hub.hello(1, 2, Vec::new()),
        hub.mention(1, 2),
    ]);
    hub.one(change(Change::DeleteDaemon("laptop-0".parse().unwrap()))).unwrap();
    hub.one(hub.mention(1, 3)).unwrap();
    hub.wait(Duration::ZERO);
    let offers = hub.take_offers();
    assert_eq!(offers.iter().map(|offer| offer.session.resume.clone()).collect::<Vec<_>>(), [None]);
}

#[test]
fn an_agent_that_is_deleted_and_made_again_has_no_run_and_no_history() {
    let (mut hub, offer) = with_an_offer(1);
    finish(&mut hub, &offer, "done");
    hub.one(hub.mention(1, 2)).unwrap();
    let token = hub.take_offers().remove(0).token;

    let platform = json!({"callback": "http://example.test", "visibility": "private", "agents": ["claude"]});
    hub.commit(vec![
        change(Change::DeleteAgent("claude".parse().unwrap())),
        change(Change::PutPlatform("tracker".parse().unwrap(), Box::new(from_value(platform).unwrap()))),
        change(Change::PutDaemon(
            "laptop-0".parse().unwrap(),
            from_value(json!({"agents": ["claude"]})).unwrap(),
        )),
        hub.mention(1, 3),
    ]);
    assert!(hub.one(Command::FetchRun { token }).is_err());
    assert_eq!(hub.take_offers().remove(0).session.resume, None);
}

#[test]
fn a_result_that_corrects_only_indentation_is_posted() {
    let (mut hub, offer) = with_an_offer(1);
    let action = Action::Reply { text: "if a:\n  b\n  c".to_owned() };
    hub.one(Command::act(offer.token.clone(), action, None)).unwrap();
    finish(&mut hub, &offer, "if a:\n  b\nc");
    assert_eq!(hub.database.callbacks.len(), 2);
}

#[test]
fn a_thread_that_waits_behind_another_is_told_that_the_daemon_is_offline() {
    let mut hub = Simulator::new(1);
    let spec: AgentSpec = from_value(json!({"scope": "user"})).unwrap();
    hub.one(change(Change::PutAgent("claude".parse().unwrap(), spec))).unwrap();
    hub.commit(vec![hub.hello(0, 1, Vec::new()), hub.mention(1, 1), hub.mention(2, 2)]);
    hub.one(hub.report(0, 1, DaemonReport::Disconnected(None))).unwrap();
    hub.wait(Duration::from_secs(30));
    let told: Vec<_> = hub.sends.iter().map(|(callback, _)| callback.thread.as_str()).collect();
    assert_eq!(told, ["1", "2"]);
}

#[test]
fn a_deleted_platform_takes_its_dead_letters_with_it() {
    let (mut hub, offer) = with_an_offer(1);
    finish(&mut hub, &offer, "done");
    for _ in 0..3 {
        let send = hub.sends.remove(0);
        hub.one(hub.delivered(&send, failure(true))).unwrap();
        hub.wait(Duration::from_secs(10));
    }
    hub.one(change(Change::DeletePlatform("tracker".parse().unwrap()))).unwrap();
    hub.wait(Duration::ZERO);
    assert!(hub.database.callbacks.is_empty());
}

#[test]
fn an_outage_is_not_billed_as_daemon_time() {
    let mut hub = Simulator::new(2);
    hub.commit(vec![hub.hello(0, 1, Vec::new()), hub.hello(1, 2, Vec::new())]);
    let start = hub.now;
    hub.wait(Duration::from_hours(6));
    hub.one(hub.report(0, 1, DaemonReport::Disconnected(Some(start.plus_secs(2))))).unwrap();
    assert_eq!(hub.daemon_ms, 2000);
    hub.gateway_last_seen = Some(start.plus_secs(5));
    hub.one(hub.hello(1, 3, Vec::new())).unwrap();
    assert_eq!(hub.daemon_ms, 7000);
}

#[test]
fn a_lost_courier_does_not_count_against_the_platform() {
    let (mut hub, offer) = with_an_offer(1);
    finish(&mut hub, &offer, "done");
    for _ in 0..20 {
        let send = hub.sends.remove(0);
        hub.one(hub.delivered(&send, failure(false).map(|it| Failure { is_ours: true, ..it }))).unwrap();
    }
    assert_eq!(hub.database.deliveries.values().map(|it| it.failures).collect::<Vec<_>>(), [0]);
}

fn command(hub: &Simulator, id: usize, text: &str) -> Command {
    let author = json!({"id": 1, "role": "member"});
    hub.event(id, json!({"type": "comment", "id": id, "thread": 1, "author": author, "text": text}))
}

#[test]
fn a_retry_does_not_bring_a_deleted_session_back() {
    let (mut hub, offer) = with_an_offer(1);
    let failed = Finish::new(offer.run.clone(), offer.attempt, Outcome::Failed);
    hub.commit(vec![
        hub.report(0, 1, DaemonReport::finish(failed)),
        command(&hub, 2, "@claude /delete 1"),
        change(Change::RetryRun(offer.run.clone())),
    ]);
    let again = hub.take_offers().remove(0);
    assert!(again.run == offer.run && again.session.id != offer.session.id, "{again:?}");
}

#[test]
fn a_waiting_run_follows_its_session_to_the_daemon_that_took_a_command() {
    let mut hub = Simulator::new(2);
    let abilities = json!({"claude": {"commands": ["model"]}});
    let full = json!({"protocol": 1, "agents": ["claude"], "slots": 0, "abilities": abilities});
    hub.commit(vec![hub.greet(0, 1, from_value(full).unwrap()), hub.mention(1, 1)]);
    hub.one(command(&hub, 2, "@claude /model large")).unwrap();
    assert_eq!(hub.take_offers().len(), 1);
    hub.one(hub.hello(1, 2, Vec::new())).unwrap();
    assert!(hub.take_offers().is_empty(), "the other daemon does not know the model");
}
