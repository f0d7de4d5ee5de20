//! What people and bots write, and how the platform answers callbacks.

use agenthub_domain::command::Command;
use agenthub_protocol::Access;
use agenthub_protocol::callback::{CallbackAnswer, CallbackBody};
use agenthub_protocol::event::Author;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde_json::{Value, from_value, json};

use super::{AGENTS, Story, pick};
use crate::simulator::failure;

/// The most that the platform ever grants an author.
pub fn access_of(author: &str) -> Access {
    match author {
        "admin" | "member" | "listed-bot" => Access::Write,
        "reviewer" => Access::Read,
        _ => Access::None,
    }
}

pub fn is_approver(author: &Author) -> bool {
    matches!(author.id.as_str(), "admin" | "reviewer")
}

fn author(id: &str) -> Value {
    // A bot's role must count for nothing.
    let bot = id.ends_with("bot");
    json!({"id": id, "role": if bot { "admin" } else { id }, "bot": bot})
}

impl Story {
    /// Also in the middle of a story, under runs that wait.
    pub(super) fn set_up_platform(&mut self) {
        let history = pick(&mut self.rng, ["history", "status"]);
        self.hub.put_platform(json!({
            "agents": AGENTS,
            "actions": ["reply", "activity", "suggestion", history],
            "progress": pick(&mut self.rng, ["activities", "placeholder", "final"]),
            "roles": {"reviewer": "read", "member": pick(&mut self.rng, ["write", "write", "read"])},
            "users": {"listed-bot": "write"},
            "approvers": {"roles": ["admin", "reviewer"]},
        }));
    }

    fn anyone(&mut self) -> &'static str {
        pick(
            &mut self.rng,
            [
                "admin",
                "admin",
                "admin",
                "member",
                "member",
                "reviewer",
                "listed-bot",
                "listed-bot",
                "stranger",
                "bot",
            ],
        )
    }

    fn send(&mut self, event: Value) -> Command {
        let webhook_id = self.next_number();
        self.events.push((webhook_id, event.clone()));
        self.hub.event(webhook_id, event)
    }

    /// A new comment, in whose text `#` stands for its mark.
    fn write(&mut self, by: &str, thread: &str, text: &str) -> Value {
        let id = self.next_number();
        let text = text.replace('#', &self.witness.mark_of_person(id, by));
        json!({"type": "comment", "id": id, "thread": thread, "channel": "c", "author": author(by), "text": text})
    }

    fn say(&mut self, text: &str) -> Command {
        let (by, thread) = (self.anyone(), pick(&mut self.rng, ["t1", "t1", "t2", "t3"]));
        let comment = self.write(by, thread, text);
        self.send(comment)
    }

    pub(super) fn comment(&mut self) -> Command {
        let mentions = pick(
            &mut self.rng,
            ["@claude", "@claude", "@claude", "@codex", "@lint", "@claude @codex", "nobody"],
        );
        self.say(&format!("{mentions} #"))
    }

    pub(super) fn command(&mut self) -> Command {
        let commands = [
            "stop",
            "retry",
            "retry",
            "continue #",
            "new",
            "switch 1",
            "delete 1",
            "delete 2",
            "thread on",
            "thread off",
            "status",
            "history #",
            "model #",
            "ssh #",
            "shell #",
            "cron add * * * * * #",
        ];
        let (agent, command) =
            (pick(&mut self.rng, ["claude", "claude", "codex", "lint"]), pick(&mut self.rng, commands));
        self.say(&format!("@{agent} /{command}"))
    }

    /// Answers one of the latest requests for approval, whether or not it is still open.
    pub(super) fn approval(&mut self) -> Option<Command> {
        let (code, request) =
            self.witness.approval_requests.iter().rev().take(3).choose(&mut self.rng)?.clone();
        let (verb, more) =
            (pick(&mut self.rng, ["approve", "approve", "approve", "deny"]), pick(&mut self.rng, ["", "#"]));
        let by = self.anyone();
        let comment =
            self.write(by, request.thread.as_str(), &format!("@{} /{verb} {code} {more}", request.agent));
        self.witness.verdicts.insert(from_value(comment["id"].clone()).unwrap(), (code, verb == "approve"));
        Some(self.send(comment))
    }

    pub(super) fn verdict(&mut self) -> Option<Command> {
        let suggestion = self.witness.suggestions.choose(&mut self.rng)?.clone();
        let by = self.anyone();
        let mut verdict = self.write(by, suggestion.thread.as_str(), "#");
        (verdict["type"], verdict["suggestion"]) = (json!("verdict"), json!(suggestion.id));
        verdict["accepted"] = self.rng.random_bool(0.5).into();
        Some(self.send(verdict))
    }

    /// A recent comment is deleted, edited by its author, or edited by a stranger.
    pub(super) fn amendment(&mut self) -> Option<Command> {
        let recent = self.events.iter().rev().filter(|(_, event)| event["type"] == "comment").take(4);
        let mut event = recent.choose(&mut self.rng)?.1.clone();
        event["type"] = pick(&mut self.rng, ["comment_deleted", "comment_edited"]).into();
        if self.rng.random_bool(0.3) {
            let forged = self.write("stranger", "", "@claude #");
            (event["author"], event["text"]) = (forged["author"].clone(), forged["text"].clone());
        } else {
            event["text"] = format!("{} please", event["text"].as_str()?).into();
        }
        Some(self.send(event))
    }

    /// As when the platform never saw the 202.
    pub(super) fn repeated_event(&mut self) -> Option<Command> {
        let (webhook_id, event) = self.events.choose(&mut self.rng)?.clone();
        Some(self.hub.event(webhook_id, event))
    }

    /// With the chance of `trouble` each, a callback fails, and the report of one is lost.
    pub(super) fn receive_callbacks(&mut self, trouble: f64) -> Vec<Command> {
        let mut commands = Vec::new();
        for send in std::mem::take(&mut self.hub.sends) {
            if self.rng.random_bool(trouble) {
                commands.push(self.hub.delivered(&send, failure(false)));
                continue;
            }
            let is_new = self.witness.see_callback(&send.0);
            let mut answer =
                CallbackAnswer { id: send.0.id.as_str().parse().ok(), ..CallbackAnswer::default() };
            match &send.0.body {
                CallbackBody::History { .. } => {
                    let material = self.write("stranger", "", "@claude #");
                    answer.comments = Some(vec![from_value(material).unwrap()]);
                }
                // It reports some replies back as a member's comments, which must wake nobody.
                CallbackBody::Reply(reply) if is_new && self.rng.random_bool(trouble) => {
                    let mut echo = self.write("member", send.0.thread.as_str(), "");
                    echo["text"] = reply.text.clone().into();
                    self.witness.echoes.insert(from_value(echo["id"].clone()).unwrap());
                    commands.push(self.hub.event(self.counter, echo));
                }
                _ => {}
            }
            if !self.rng.random_bool(trouble) {
                commands.push(self.hub.answered(&send, Ok(answer)));
            }
        }
        commands
    }
}
