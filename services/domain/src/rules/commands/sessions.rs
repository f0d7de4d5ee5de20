//! `/new`, `/list`, `/switch`, `/rename`, `/delete` and `/thread`. Runs that exist keep their session.

use agenthub_protocol::id::SessionId;
use agenthub_protocol::name::fold;
use agenthub_protocol::owner::Scope;
use jiff::Timestamp;

use super::{Done, code};
use crate::mention::Invocation;
use crate::record::{Conversation, Label, Session, SessionKey};
use crate::rules::Pass;
use crate::rules::wake::Sender;

const MAX_CONVERSATIONS: usize = 20;
const NAME_CHARS: usize = 60;

pub(super) fn label(sender: &Sender, conversation: &Conversation) -> String {
    let name = conversation.name_in(&sender.place.thread).map(|name| format!(" {}", code(name)));
    format!("{}{}", conversation.number, name.unwrap_or_default())
}

fn unquoted(arguments: &str) -> &str {
    arguments.trim_matches(|c: char| c.is_whitespace() || "`\"“”".contains(c))
}

impl Pass<'_> {
    pub(super) fn new_session(&mut self, sender: &Sender, arguments: &str) -> Done {
        let name = match self.free_name(sender, arguments) {
            Ok(name) => name,
            Err(done) => return done,
        };
        let in_use = self.conversations_in_use(sender);
        let (id, now) = (SessionId::from_suffix(self.new_id()), self.now);
        let session = self.rows.sessions.get_or_default(&sender.key);
        if session.conversations.len() >= MAX_CONVERSATIONS {
            let is_spare = |it: &Conversation| it.name.is_none() && !in_use.contains(&it.id);
            let Some(spare) = session.conversations.iter().position(is_spare) else {
                return format!("There are {MAX_CONVERSATIONS} sessions in use here. `/delete` one first.")
                    .into();
            };
            session.conversations.remove(spare);
        }
        session.begin(id, name, now);
        self.now_in(sender, "It remembers nothing of the others.")
    }

    pub(super) fn list_sessions(&self, sender: &Sender) -> String {
        let agent = &sender.agent.name;
        let Some(session) = self.rows.sessions.get(&sender.key) else {
            return format!("{agent} has no session here yet.");
        };
        let mut conversations: Vec<_> = session.conversations.iter().collect();
        conversations.sort_by_key(|it| it.number);
        let line = |it: &Conversation| {
            let is_current = session.current().is_some_and(|current| current.id == it.id);
            let day = Timestamp::from(it.begun_at).strftime("%Y-%m-%d");
            format!(
                "\n- Session {}, begun {day}{}",
                label(sender, it),
                if is_current { " (current)" } else { "" }
            )
        };
        format!("{agent}'s sessions here:\n{}", conversations.into_iter().map(line).collect::<String>())
    }

    pub(super) fn switch_session(&mut self, sender: &Sender, arguments: &str) -> Done {
        let Some(index) = self.find_conversation(sender, arguments) else { return no_such_session() };
        self.open_session(&sender.key).conversations[index..].rotate_left(1);
        self.now_in(sender, "")
    }

    pub(super) fn rename_session(&mut self, sender: &Sender, arguments: &str) -> Done {
        match self.free_name(sender, arguments) {
            Ok(None) => "Give the session a name, as in `/rename refunds`.".to_owned().into(),
            Ok(name) => {
                self.open_session(&sender.key)
                    .conversations
                    .last_mut()
                    .into_iter()
                    .for_each(|it| it.name.clone_from(&name));
                self.now_in(sender, "")
            }
            Err(done) => done,
        }
    }

    pub(super) fn delete_session(&mut self, sender: &Sender, command: &Invocation) -> Done {
        let Some(index) = self.find_conversation(sender, &command.arguments) else {
            return no_such_session();
        };
        if SessionKey::kind_of(&sender.key.scope) == Some(Scope::Channel) && !sender.may_approve() {
            return Done::refused(
                "not_approver",
                "The whole channel shares these sessions, so only an approver can delete one.",
            );
        }
        let doomed = self.open_session(&sender.key).conversations[index].clone();
        if self.conversations_in_use(sender).contains(&doomed.id) {
            return format!(
                "Session {} has a request under way. `/stop` it first, or wait.",
                label(sender, &doomed)
            )
            .into();
        }
        // Its daemon has the content, and answers once it has erased that.
        let erasing = doomed
            .daemon
            .is_some()
            .then(|| self.pass_to_daemon(sender, command, Some(&doomed)))
            .and_then(|done| done.run);
        let (id, now) = (SessionId::from_suffix(self.new_id()), self.now);
        let session = self.open_session(&sender.key);
        session.conversations.remove(index);
        if index == session.conversations.len() {
            session.begin(id, None, now);
        }
        let left = if doomed.daemon.is_some() {
            " Its files stay on the agent's machine until they are cleaned up."
        } else {
            ""
        };
        let words =
            erasing.is_none().then(|| format!("Session {} is deleted.{left}", label(sender, &doomed)));
        Done { words, run: erasing, refusal: None }
    }

    pub(super) fn thread_command(&mut self, sender: &Sender, arguments: &str) -> String {
        let (agent, mark) = (sender.agent, (sender.agent.id, sender.key.access));
        let choice = fold(unquoted(arguments));
        if !matches!(choice.as_str(), "" | "on" | "off") {
            return "Write `/thread`, `/thread on` or `/thread off`.".to_owned();
        }
        let configured = agent.scope_on(&sender.place.platform_name);
        if !choice.is_empty() {
            let marks = &mut self.rows.threads.get_or_default(&sender.place.thread_key()).own_sessions;
            marks.retain(|it| *it != mark);
            marks.extend((choice == "on").then_some(mark));
        }
        let shared_by = match SessionKey::kind_of(&self.sender(sender.incoming, agent).key.scope) {
            Some(Scope::Channel) => "every thread of this channel. `/thread on` gives this thread its own",
            Some(Scope::User) => {
                "all your own mentions, in any thread. `/thread on` gives this thread its own"
            }
            _ if configured == Scope::Thread => "this thread alone",
            _ => "this thread alone. `/thread off` goes back to the shared one",
        };
        format!(
            "This is the thread {}. {}'s session here is for {shared_by}.",
            code(sender.place.thread.as_str()),
            agent.name
        )
    }

    fn now_in(&self, sender: &Sender, more: &str) -> Done {
        let current = self
            .rows
            .sessions
            .get(&sender.key)
            .and_then(Session::current)
            .map(|it| label(sender, it))
            .unwrap_or_default();
        format!("Mentions of {} here now go to session {current}. {more}", sender.agent.name)
            .trim_end()
            .to_owned()
            .into()
    }

    fn find_conversation(&self, sender: &Sender, arguments: &str) -> Option<usize> {
        let wanted = fold(unquoted(arguments).trim_start_matches('#'));
        let is_wanted = |it: &Conversation| {
            it.number.to_string() == wanted
                || it.name_in(&sender.place.thread).is_some_and(|name| fold(name) == wanted)
        };
        self.rows.sessions.get(&sender.key)?.conversations.iter().position(is_wanted)
    }

    fn free_name(&self, sender: &Sender, arguments: &str) -> Result<Option<Label>, Done> {
        let name = unquoted(arguments);
        let problem = if name.is_empty() {
            return Ok(None);
        } else if name.chars().nth(NAME_CHARS).is_some() || name.contains(char::is_control) {
            format!(
                "A session's name is one line of up to {NAME_CHARS} characters. Put a request in a mention of its own."
            )
        } else if name.trim_start_matches('#').parse::<u32>().is_ok()
            || self.find_conversation(sender, name).is_some()
        {
            format!("{} is a number, or a session's name already.", code(name))
        } else {
            return Ok(Some(Label { text: name.to_owned(), thread: sender.place.thread.clone() }));
        };
        Err(problem.into())
    }

    fn conversations_in_use(&self, sender: &Sender) -> Vec<SessionId> {
        let runs = self.rows.sessions.get(&sender.key).into_iter().flat_map(|session| &session.runs);
        runs.filter_map(|id| self.rows.runs.get(id)).map(|run| run.session.clone()).collect()
    }
}

fn no_such_session() -> Done {
    "There is no such session here. Name one that `/list` shows, by its number or its name.".to_owned().into()
}
