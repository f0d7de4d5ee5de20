//! `@agent /name`: a comment that the hub answers itself, or passes to the daemon.
//!
//! A command has its sender's authority to wake, and no more. It names runs only by its thread, and
//! sessions only by the key that a mention from the same sender would have, so it has no way to ask
//! about anything that the sender could not reach by a mention.

mod approvals;
mod cron;
mod daemon;
mod runs;
mod sessions;

use std::fmt::Write;

use agenthub_protocol::Access;
use agenthub_protocol::event::{Wake, WakeOutcome};
use agenthub_protocol::id::RunId;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::question::QuestionState;

use super::Pass;
use super::accept::Incoming;
use super::notice::Notice;
use super::posting::Origin;
use super::wake::Sender;
use crate::addressed::MAX_COMMANDS;
use crate::catalog::Agent;
use crate::mention::Invocation;

const HELP: [(&str, &str); 13] = [
    ("/status", "what it is doing here"),
    ("/stop", "cancel its work and its reminders here"),
    ("/retry", "run its last request again, if that did not complete"),
    ("/continue [TEXT]", "have it go on where it left off"),
    ("/new [NAME]", "start a session with no history"),
    ("/list", "list the sessions"),
    ("/switch SESSION", "go back to one, by number or name"),
    ("/rename NAME", "name the current one"),
    ("/delete SESSION", "forget one"),
    ("/thread [on|off]", "show which comments share the session, or give this thread its own"),
    ("/cron [add|remove]", "list or change what it is asked by the clock"),
    ("/approve CODE, /deny CODE", "answer a request for approval"),
    ("/help", "this list"),
];
/// Those of them that a daemon says it answers.
const DAEMONS_HELP: [(&str, &str, &str); 4] = [
    ("history", "/history [COUNT]", "show the session's last exchanges"),
    ("search", "/search WORDS", "find words in them"),
    ("model", "/model [NAME]", "show or choose the model"),
    ("dir", "/dir [NAME]", "show or choose the workspace"),
];

/// What came of a command.
#[derive(Default)]
struct Done {
    /// For the thread, unless a run will answer.
    words: Option<String>,
    run: Option<RunId>,
    refusal: Option<&'static str>,
}

impl Done {
    fn refused(reason: &'static str, words: impl Into<String>) -> Self {
        Self { refusal: Some(reason), ..words.into().into() }
    }
}

impl From<String> for Done {
    fn from(words: String) -> Self {
        Self { words: Some(words), ..Self::default() }
    }
}

impl From<Problem> for Done {
    fn from(problem: Problem) -> Self {
        format!("That did not work: {}", code(&problem.detail)).into()
    }
}

impl Pass<'_> {
    pub(super) fn obey(&mut self, incoming: &Incoming, agent: &Agent, command: &Invocation) -> Wake {
        let sender = &self.sender(incoming, agent);
        let (name, abilities) = (command.name.as_str(), self.abilities(sender));
        let is_among = |names: &[Name]| names.contains(&command.name);
        let (first_line, has_more) = command.first_line();
        let (command, has_unused_words) = match name {
            "stop" => (command, !command.arguments.is_empty()),
            _ if is_among(&abilities.agent_commands) => (command, false),
            "approve" | "deny" | "continue" | "cron" => (command, false),
            "status" | "retry" | "list" | "help" => (command, !command.arguments.is_empty()),
            _ => (&first_line, has_more),
        };
        let arguments = command.arguments.as_str();
        // A word that is no command is the author's text, which the ledger must not keep.
        let mut recorded = name;
        let mut done = match name {
            _ if sender.key.access == Access::None => {
                Done { refusal: Some("not_allowed"), ..Done::default() }
            }
            "approve" => self.give_verdict(sender, QuestionState::Approved, arguments),
            "deny" => self.give_verdict(sender, QuestionState::Denied, arguments),
            "stop" => self.stop_command(sender),
            _ if is_among(&abilities.agent_commands) => self.pass_to_agent(sender, command),
            "status" => self.status(sender).into(),
            "retry" => self.retry_command(sender),
            "continue" => self.continue_command(sender, arguments),
            "new" => self.new_session(sender, arguments),
            "list" => self.list_sessions(sender).into(),
            "switch" => self.switch_session(sender, arguments),
            "rename" => self.rename_session(sender, arguments),
            "delete" => self.delete_session(sender, command),
            "thread" => self.thread_command(sender, arguments).into(),
            "cron" => self.cron_command(sender, arguments).unwrap_or_else(Done::from),
            _ if is_among(&abilities.commands) => self.pass_to_daemon(sender, command, None),
            _ => {
                let mut help = String::new();
                if name != "help" {
                    recorded = "unknown";
                    help = format!("{} has no command {} here. ", agent.name, code(&format!("/{name}")));
                }
                let _ = writeln!(help, "Write these after `@{}`:", agent.name);
                let daemons = DAEMONS_HELP
                    .iter()
                    .filter(|(name, ..)| abilities.commands.iter().any(|it| it.as_str() == *name));
                for (usage, meaning) in
                    HELP.into_iter().chain(daemons.map(|&(_, usage, meaning)| (usage, meaning)))
                {
                    let _ = write!(help, "\n- `{usage}`: {meaning}");
                }
                for own in &abilities.agent_commands {
                    let _ = write!(help, "\n- `/{own}`: a command of the agent's own");
                }
                help.into()
            }
        };
        if has_unused_words {
            let unused = format!(
                "The rest of that comment did not reach {}. Begin a line with its mention to ask it something.",
                agent.name
            );
            done.words = Some(done.words.into_iter().chain([unused]).collect::<Vec<_>>().join("\n\n"));
        }
        self.answer_command(sender, done, recorded)
    }

    pub(super) fn refuse_excess(&mut self, incoming: &Incoming, agent: &Agent) -> Wake {
        let words = format!("Only the first {MAX_COMMANDS} commands of that comment were followed.");
        self.answer_command(&self.sender(incoming, agent), Done::refused("too_many_commands", words), "")
    }

    fn answer_command(&mut self, sender: &Sender, Done { words, run, refusal }: Done, name: &str) -> Wake {
        // A command takes effect whatever the budget, which is only there to end a loop of comments.
        if let Some(words) = words
            && sender.key.access != Access::None
            && self.spend_wake(sender.origin()).is_ok()
        {
            self.post_notice(Origin { run: run.as_ref(), ..sender.origin() }, &Notice::Command(&words), None);
        }
        let outcome = if refusal.is_some() { WakeOutcome::Refused } else { WakeOutcome::Command };
        self.record_wake(sender, outcome, run, refusal.or(Some(name)))
    }
}

/// People's words inside the hub's own, as one short line of code, so that they stay text.
fn code(text: &str) -> String {
    format!("`{}`", format!("{text:.200}").replace(|c: char| c == '`' || c.is_control(), " ").trim())
}
