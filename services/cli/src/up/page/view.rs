//! What the browser shows: the list of threads, and one of them in full.

use std::collections::BTreeMap;

use agenthub_protocol::callback::{Callback, CallbackBody};
use agenthub_protocol::event::WakeOutcome;
use agenthub_protocol::name::Name;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Page;
use super::board::Board;
use super::thread::{Content, Entry, Number, Thread};

/// No callback says that a run has ended, so progress after its reply is shown only this long.
const PROGRESS_LINGERS: SignedDuration = SignedDuration::from_secs(20);
/// Activities are not ordered with replies, so a run's last one can come just behind its answer.
const OVERTAKEN_WITHIN: SignedDuration = SignedDuration::from_secs(1);

pub fn render(page: &Page, board: &Board, open: Option<Number>) -> Value {
    let summary = |(&number, thread): (&Number, &Thread)| {
        json!({
            "number": number,
            "title": thread.title(),
            "status": status(thread),
            "progress": progress(board, number, thread),
        })
    };
    let entries =
        open.and_then(|number| board.threads.get(&number)).map_or(&[][..], |thread| &thread.entries);
    json!({
        "version": *board.version.borrow(),
        "repository": page.repository,
        "agents": page.agents,
        "threads": board.threads.iter().rev().map(summary).collect::<Vec<_>>(),
        "entries": entries.iter().map(|entry| render_entry(page, entry)).collect::<Vec<_>>(),
    })
}

fn render_entry(page: &Page, entry: &Entry) -> Value {
    let (kind, author, notification) = match &entry.content {
        Content::Comment { notification, .. } => {
            ("comment", page.author.name.as_deref().unwrap_or("You"), Some(notification))
        }
        Content::Callback(Callback { body, agent, .. }) => match body {
            CallbackBody::Reply(reply) if reply.notice.is_some() => ("notice", "AgentHub", None),
            CallbackBody::Reply(_) => ("reply", agent.as_str(), None),
            _ => ("status", agent.as_str(), None),
        },
    };
    json!({
        "id": entry.id(),
        "at": entry.at,
        "kind": kind,
        "author": author,
        "text": entry.text(),
        "html": entry.html(),
        "notification": notification,
    })
}

fn status(thread: &Thread) -> Option<&str> {
    thread.callbacks().rev().find_map(|callback| match &callback.body {
        CallbackBody::Status { value } => Some(value.as_str()),
        _ => None,
    })
}

/// The agents at work in a thread, each with its latest activity, if any.
fn progress<'a>(board: &'a Board, number: Number, thread: &'a Thread) -> BTreeMap<&'a Name, Option<&'a str>> {
    let unanswered = thread.wakes().filter(|wake| {
        wake.outcome != WakeOutcome::Command
            && wake.run.as_ref().is_some_and(|run| !thread.has_answer_to(run))
    });
    let mut working: BTreeMap<_, _> = unanswered.map(|wake| (&wake.agent, None)).collect();
    for ((_, agent), activity) in board.activities.iter().filter(|((thread, _), _)| *thread == number) {
        if working.contains_key(agent) || shows_further_work(activity, thread) {
            working.insert(agent, Some(activity.text()));
        }
    }
    working
}

fn shows_further_work(activity: &Entry, thread: &Thread) -> bool {
    Timestamp::now().duration_since(activity.at) < PROGRESS_LINGERS
        && thread.entries.iter().all(|entry| activity.at.duration_since(entry.at).abs() > OVERTAKEN_WITHIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(seconds_ago: i64) -> Entry {
        let at = Timestamp::now() - SignedDuration::from_secs(seconds_ago);
        let callback = json!({"type": "reply", "id": "dlv_1", "thread": "t", "agent": "echo", "text": "hi"});
        serde_json::from_value(json!({"at": at, "content": {"callback": callback}})).unwrap()
    }

    #[test]
    fn an_activity_after_a_reply_counts_unless_it_is_old_or_was_overtaken() {
        for (reply, activity, counts) in [(60, 0, true), (60, 30, false), (0, 0, false)] {
            let thread = Thread { entries: vec![entry(reply)] };
            assert_eq!(shows_further_work(&entry(activity), &thread), counts, "{reply}, {activity}");
        }
    }
}
