//! Bounds that random stories are too short or too small to reach.

use std::time::Duration;

use agenthub_domain::command::{Answer, Change, Command, DaemonReport};
use agenthub_protocol::action::Action;
use agenthub_protocol::callback::CallbackBody;
use agenthub_protocol::frame::{Assignment, Finish, Outcome};
use serde_json::{Value, from_value, json};

use crate::simulator::{Simulator, change};

fn comment(id: usize, author: &str, text: &str) -> Value {
    let author = json!({"id": author, "role": "member", "bot": author == "bot"});
    json!({"type": "comment", "id": id, "thread": 1, "author": author, "text": text})
}

/// Why each wake of a comment was refused.
fn refusals(hub: &mut Simulator, id: usize, author: &str, text: &str) -> Vec<String> {
    let Ok(Answer::Event { accepted, .. }) = hub.one(hub.event(id, comment(id, author, text))) else {
        panic!()
    };
    accepted.wakes.into_iter().filter_map(|wake| wake.reason).collect()
}

fn end(hub: &mut Simulator, offer: &Assignment, outcome: Outcome) {
    let finish = Finish::new(offer.run.clone(), offer.attempt, outcome);
    hub.one(hub.report(0, 1, DaemonReport::finish(finish))).unwrap();
}

fn connected() -> Simulator {
    let mut hub = Simulator::new(1);
    hub.one(hub.hello(0, 1, Vec::new())).unwrap();
    hub
}

#[test]
fn reminders_end_even_if_each_outlasts_the_receipts() {
    let mut hub = connected();
    hub.one(hub.mention(1, 1)).unwrap();
    let remind = |_: &u32| {
        let offer = hub.take_offers().remove(0);
        let reminder = Action::Reminder { in_secs: 8 * 86_400, text: "Again.".to_owned() };
        let is_set = hub.one(Command::act(offer.token.clone(), reminder, None)).is_ok();
        end(&mut hub, &offer, Outcome::Completed);
        hub.database.receipts.clear();
        hub.wait(Duration::from_hours(8 * 24));
        is_set
    };
    assert_eq!((0..60).take_while(remind).count(), 50);
}

#[test]
fn a_bot_that_retries_every_failure_meets_the_hop_limit() {
    let mut hub = connected();
    hub.put_platform(json!({"users": {"bot": "write"}}));
    hub.one(hub.mention(1, 1)).unwrap();
    let refused = [2, 3, 4, 5].map(|id| {
        let offer = hub.take_offers().remove(0);
        end(&mut hub, &offer, Outcome::Failed);
        refusals(&mut hub, id, "bot", "@claude /retry").concat()
    });
    assert_eq!(refused, ["", "", "", "hop_limit"]);
}

#[test]
fn a_person_who_joins_a_bots_request_begins_a_chain() {
    let mut hub = connected();
    hub.put_platform(json!({"users": {"bot": "write"}}));
    let hops = [(1, "bob"), (2, "bot"), (3, "bob")].map(|(id, author)| {
        refusals(&mut hub, id, author, "@claude");
        hub.database.runs.values().map(|run| run.chain.hop).sum::<u32>()
    });
    assert_eq!(hops, [0, 1, 0]);
}

#[test]
fn commands_past_the_limit_of_a_comment_are_refused_in_one_notice() {
    let mut hub = connected();
    assert_eq!(refusals(&mut hub, 1, "bob", &"@claude /status\n".repeat(40)), ["too_many_commands"]);
    assert_eq!(hub.database.callbacks.len(), 17);
}

#[test]
fn the_thread_is_told_when_a_command_uses_up_its_wakes() {
    let mut hub = connected();
    hub.one(change(Change::PatchSettings(from_value(json!({"thread_wakes_per_hour": 1})).unwrap()))).unwrap();
    for (id, text) in ["@claude /status", "@claude /status", "@claude"].into_iter().enumerate() {
        refusals(&mut hub, id, "bob", text);
    }
    let is_told = |body: &CallbackBody| matches!(body, CallbackBody::Reply(it) if it.notice.as_deref() == Some("wake_budget"));
    assert_eq!(hub.database.callbacks.values().filter(|it| is_told(&it.body)).count(), 1);
}

#[test]
fn an_edit_back_to_an_earlier_text_counts() {
    let mut hub = Simulator::new(1);
    refusals(&mut hub, 1, "bob", "@claude");
    for (webhook_id, text) in [(2, "@claude euros"), (3, "@claude pounds"), (4, "@claude euros")] {
        let mut edit = comment(1, "bob", text);
        edit["type"] = json!("comment_edited");
        hub.one(hub.event(webhook_id, edit)).unwrap();
    }
    assert_eq!(hub.database.inputs.values().next().unwrap().message.text, "@claude euros");
}

#[test]
fn a_platform_has_a_bounded_number_of_patterns() {
    let accepted = [32, 33].map(|count| {
        let schema =
            json!({"type": "object", "properties": {"a": {"anyOf": vec![json!({"pattern": "a"}); count]}}});
        let spec = json!({
            "callback": "http://example.test", "visibility": "private", "agents": ["claude"],
            "custom_actions": {"label": {"description": "", "schema": schema}},
        });
        let put = Change::PutPlatform("tracker".parse().unwrap(), Box::new(from_value(spec).unwrap()));
        Simulator::new(0).one(change(put)).is_ok()
    });
    assert_eq!(accepted, [true, false]);
}
