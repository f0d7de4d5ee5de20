//! Daemons, and what their agents do.

use std::collections::BTreeMap;

use agenthub_domain::command::{Command, DaemonReport};
use agenthub_domain::effect::Push;
use agenthub_protocol::Access;
use agenthub_protocol::action::ActivityKind;
use agenthub_protocol::frame::{Activity, Assignment, Attempt, Finish, HubFrame, Outcome, RunError};
use agenthub_protocol::id::RunId;
use rand::RngExt;
use rand::seq::IteratorRandom;
use serde_json::{from_value, json};

use super::{AGENTS, Story, pick};

#[derive(Default)]
pub struct Laptop {
    socket: Option<u64>,
    /// Each with its attempt, and its offer unless only the order to cancel it came.
    holds: BTreeMap<RunId, (u32, Option<Assignment>)>,
}

/// The second laptop's owner allows one agent only to read.
fn most_access(laptop: usize, agent: &str) -> Access {
    if (laptop, agent) == (1, "claude") { Access::Read } else { Access::Write }
}

impl Story {
    pub(super) fn connect(&mut self, laptop: usize) -> Command {
        let socket = self.next_number() as u64;
        self.laptops[laptop].socket = Some(socket);
        let running = self.laptops[laptop].holds.iter();
        let running: Vec<_> =
            running.map(|(run, (attempt, _))| Attempt { run: run.clone(), attempt: *attempt }).collect();
        let abilities = BTreeMap::from(AGENTS.map(|agent| {
            let (most, commands) = (most_access(laptop, agent), ["history", "model", "delete"]);
            (agent, json!({"max_access": most, "commands": commands, "agent_commands": ["ssh"]}))
        }));
        let hello =
            json!({"protocol": 1, "agents": AGENTS, "slots": 2, "running": running, "abilities": abilities});
        self.hub.greet(laptop, socket, from_value(hello).unwrap())
    }

    pub(super) fn crash(&mut self, laptop: usize) -> Command {
        self.laptops[laptop].holds.clear();
        self.connect(laptop)
    }

    pub(super) fn disconnect(&mut self, laptop: usize) -> Option<Command> {
        let socket = self.laptops[laptop].socket.take()?;
        Some(self.hub.report(laptop, socket, DaemonReport::Disconnected(None)))
    }

    fn frame(&self, laptop: usize, report: DaemonReport) -> Option<Command> {
        Some(self.hub.report(laptop, self.laptops[laptop].socket?, report))
    }

    /// Words of an agent, which end in a mark.
    fn words(&mut self, laptop: usize, offer: &Assignment, text: &str) -> String {
        let (number, granted) =
            (self.next_number(), offer.access.min(most_access(laptop, offer.agent.as_str())));
        format!("{text} {}", self.witness.mark_of_agent(number, &offer.run, granted))
    }

    fn mentions(&mut self) -> &'static str {
        pick(&mut self.rng, ["", "", "@claude", "@codex", "@claude @codex", "@claude @codex @lint"])
    }

    pub(super) fn agents_action(&mut self, laptop: usize) -> Option<Command> {
        let offers = self.laptops[laptop].holds.values().filter_map(|(_, offer)| offer.as_ref());
        let offer = offers.choose(&mut self.rng)?.clone();
        let (token, mentions) = (offer.token.clone(), self.mentions());
        let text = self.words(laptop, &offer, mentions);
        let action = match self.rng.random_range(0..12) {
            0 => json!({"type": "reply", "text": text}),
            1 => json!({"type": "handoff", "to": pick(&mut self.rng, AGENTS), "summary": text}),
            2 => json!({"type": "reminder", "in_secs": pick(&mut self.rng, [1, 20, 3600]), "text": text}),
            3 => json!({"type": "suggestion", "text": text}),
            4..6 => {
                let activity =
                    Activity { run: offer.run, attempt: offer.attempt, kind: ActivityKind::Action, text };
                return self.frame(laptop, DaemonReport::Activity(activity));
            }
            // Under one key for each kind, so that most calls look for the answer to an earlier one.
            _ => {
                let kind = pick(&mut self.rng, ["approval", "question", "question"]);
                let question = json!({"kind": kind, "text": "Well?", "timeout_secs": pick(&mut self.rng, [5, 900, 900])});
                return Some(Command::Ask {
                    token,
                    key: kind.parse().unwrap(),
                    question: from_value(question).unwrap(),
                });
            }
        };
        Some(Command::act(token, from_value(action).unwrap(), None))
    }

    pub(super) fn troubled_result(&mut self, laptop: usize) -> Option<Command> {
        let (run, (attempt, offer)) = self.laptops[laptop].holds.iter().choose(&mut self.rng)?;
        let (mut finish, offer) = (Finish::new(run.clone(), *attempt, Outcome::Failed), offer.clone());
        match (offer, self.rng.random_range(0..10)) {
            (None, _) => finish.outcome = Outcome::Cancelled,
            (_, 0) => {}
            (_, 1) => {
                let retry_after_secs = Some(pick(&mut self.rng, [1, 30]));
                finish.error =
                    Some(RunError { code: "busy".into(), message: String::new(), retry_after_secs });
            }
            (_, 2) => finish.outcome = Outcome::Completed,
            (Some(offer), _) => {
                let text = format!("done {}", self.mentions());
                (finish.outcome, finish.text) = (Outcome::Completed, Some(self.words(laptop, &offer, &text)));
            }
        }
        // A run that has replied by a tool may end without another word, which the witness cannot count.
        if finish.outcome == Outcome::Completed && self.hub.database.runs[&finish.run].is_daemon_command() {
            finish.text.get_or_insert_with(|| "done".to_owned());
        } else if finish.outcome == Outcome::Completed && finish.text.is_none() {
            self.witness.may_end_silently.insert(finish.run.clone());
        }
        self.frame(laptop, DaemonReport::finish(finish))
    }

    pub(super) fn calm_results(&self, laptop: usize) -> Vec<Command> {
        let finish = |(run, (attempt, _)): (&RunId, &(u32, _))| {
            let text = Some(format!("done {run} {attempt}"));
            let finish = Finish { text, ..Finish::new(run.clone(), *attempt, Outcome::Completed) };
            self.frame(laptop, DaemonReport::finish(finish))
        };
        self.laptops[laptop].holds.iter().filter_map(finish).collect()
    }

    /// Gives the gateway's confirmations.
    pub(super) fn receive_frames(&mut self, loss: f64) -> Vec<Command> {
        let mut confirmations = Vec::new();
        for (socket, push) in std::mem::take(&mut self.frames) {
            let Some(laptop) = self.laptops.iter().position(|it| it.socket == Some(socket)) else { continue };
            let holds = &mut self.laptops[laptop].holds;
            match push {
                _ if self.rng.random_bool(loss) => {}
                Push::Offer { assignment, confirm } => {
                    let attempt = Attempt { run: assignment.run.clone(), attempt: assignment.attempt };
                    holds.insert(attempt.run.clone(), (attempt.attempt, Some(*assignment)));
                    confirmations
                        .extend(self.frame(laptop, DaemonReport::Confirmed(attempt)).filter(|_| confirm));
                }
                // A laptop that never saw the offer has nothing to stop, and says so like any other.
                Push::Frame(HubFrame::Cancel(Attempt { run, attempt })) => {
                    _ = holds.entry(run).or_insert((attempt, None))
                }
                Push::Frame(HubFrame::Finished { run, attempt, .. }) => {
                    holds.retain(|held, (of, _)| (held, *of) != (&run, attempt));
                }
                _ => {}
            }
        }
        confirmations
    }
}
