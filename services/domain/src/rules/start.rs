//! Makes a run, whatever caused it, and finds its session.

use std::sync::Arc;

use agenthub_protocol::Access;
use agenthub_protocol::frame::Cause;
use agenthub_protocol::id::{RunId, SessionId};
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::{RunState, Scope};

use super::Pass;
use crate::catalog::Agent;
use crate::record::{Chain, Conversation, Input, InputKey, Place, Run, Session, SessionKey};

/// Past this a comment starts a run of its own, which bounds what a daemon has to fetch.
pub(super) const MAX_RUN_BYTES: usize = 2 << 20;

/// What a session's scope is chosen from.
pub(super) struct Whereabouts<'a> {
    pub place: &'a Place,
    pub channel: Option<&'a Key>,
    pub user: &'a Key,
    pub is_direct: bool,
}

pub(super) struct Start {
    pub place: Place,
    pub agent_id: i64,
    pub key: SessionKey,
    /// Without one, the session's current conversation.
    pub conversation: Option<SessionId>,
    pub channel: Option<Key>,
    pub cause: Option<Cause>,
    pub chain: Chain,
    pub trace: Option<Arc<str>>,
}

impl Pass<'_> {
    pub(super) fn session_key(&self, agent: &Agent, at: &Whereabouts, access: Access) -> SessionKey {
        let is_set_apart = || {
            let thread = self.rows.threads.get(&at.place.thread_key());
            thread.is_some_and(|thread| thread.own_sessions.contains(&(agent.id, access)))
        };
        let is_private = || self.rows.threads.get(&at.place.thread_key()).is_some_and(|it| it.is_private);
        let (kind, key) = match (agent.scope_on(&at.place.platform_name), at.channel) {
            (Scope::User, _) if !is_set_apart() && !is_private() => (Scope::User, at.user),
            (Scope::Channel, Some(channel)) if !is_set_apart() => (Scope::Channel, channel),
            _ => (Scope::Thread, &at.place.thread),
        };
        let scope = SessionKey::scope_of(agent, at.is_direct, kind, key);
        SessionKey { platform: at.place.platform, scope, agent: agent.name.clone(), access }
    }

    /// The session, with its first conversation if it had none.
    pub(super) fn open_session(&mut self, key: &SessionKey) -> &mut Session {
        let (id, now) = (self.new_id(), self.now);
        let session = self.rows.sessions.get_or_default(key);
        if session.conversations.is_empty() {
            session.begin(SessionId::from_suffix(id), None, now);
        }
        session
    }

    /// `wanted`, unless it was deleted.
    pub(super) fn surviving(&self, key: &SessionKey, wanted: &SessionId) -> Option<SessionId> {
        let conversations = &self.rows.sessions.get(key)?.conversations;
        conversations.iter().any(|it| it.id == *wanted).then(|| wanted.clone())
    }

    pub(super) fn conversation(&self, run: &Run) -> Option<&Conversation> {
        self.rows.sessions.get(&run.session_key())?.conversations.iter().find(|it| it.id == run.session)
    }

    pub(super) fn conversation_mut(&mut self, run: &Run) -> Option<&mut Conversation> {
        self.rows
            .sessions
            .get_mut(&run.session_key())?
            .conversations
            .iter_mut()
            .find(|it| it.id == run.session)
    }

    /// The caller gives it inputs and wakers, then calls `launch` and `save_run`.
    pub(super) fn new_run(&mut self, start: Start) -> Run {
        let Start { place, agent_id, key, conversation, channel, cause, chain, trace } = start;
        self.out.tally.on_day_of(self.now).runs += 1;
        let current = self.open_session(&key).current().map(|it| it.id.clone());
        let run = Run {
            id: RunId::from_suffix(self.new_id()),
            state: RunState::Queued,
            place,
            agent_id,
            scope: key.scope,
            access: key.access,
            ceiling: None,
            session: conversation.or(current).expect("an open session has a conversation"),
            channel,
            cause,
            chain,
            wakers: Vec::new(),
            in_reply_to: None,
            inputs: 0,
            input_bytes: 0,
            text_erased: false,
            queue: None,
            lease: None,
            lost: 0,
            actions: 0,
            replies: Vec::new(),
            questions: Vec::new(),
            parked: None,
            usage: None,
            history: None,
            history_refreshed: false,
            progress: None,
            placeholder: None,
            pull_request: None,
            posts: Vec::new(),
            links: Vec::new(),
            handed_to: Vec::new(),
            repeats_actions: false,
            was_approved: false,
            told_offline: false,
            reason: None,
            evidence: None,
            created_at: self.now,
            active_at: self.now,
            ended_at: None,
            due_at: None,
            trace,
        };
        self.rows.runs.note_new(&run.id);
        self.open_in_thread(&run);
        run
    }

    /// Launches and saves a new run whose cause says all that there is to say.
    pub(super) fn begin(&mut self, mut run: Run, input: Arc<Input>) -> RunId {
        let (id, bytes) = (run.id.clone(), input.bytes());
        self.add_inputs(&mut run, [input], bytes);
        self.launch(&mut run);
        self.save_run(run);
        id
    }

    pub(super) fn open_in_thread(&mut self, run: &Run) {
        if run.is_listed() {
            self.rows.threads.get_or_default(&run.place.thread_key()).run_opened(&run.id);
        }
    }

    /// Puts a run at the end of its session's line, or hands a command to its daemon.
    pub(super) fn launch(&mut self, run: &mut Run) {
        (run.state, run.active_at) = (RunState::Queued, self.now);
        if run.is_daemon_command() {
            self.open_session(&run.session_key()).last_command = Some(run.id.clone());
            return self.lease_command(run);
        }
        // Its conversation may have been deleted while it waited for an approval or a retry.
        let is_homeless = self.conversation(run).is_none();
        let session = self.open_session(&run.session_key());
        session.runs.push(run.id.clone());
        if is_homeless && let Some(current) = session.current() {
            run.session = current.id.clone();
        }
        self.announce(run);
        self.enqueue(run);
    }

    pub(super) fn add_inputs(
        &mut self,
        run: &mut Run,
        inputs: impl IntoIterator<Item = Arc<Input>>,
        bytes: usize,
    ) {
        for input in inputs {
            let key = InputKey { run: run.id.clone(), index: run.inputs };
            self.rows.inputs.note_new(&key);
            self.rows.inputs.put(key, input);
            run.inputs += 1;
        }
        run.input_bytes += bytes;
        self.out.tally.text_bytes += bytes as i64;
    }

    pub(super) fn inputs_of(&self, run: &Run) -> Vec<Arc<Input>> {
        run.input_keys().filter_map(|key| self.rows.inputs.get(&key)).cloned().collect()
    }

    pub(super) fn replace_inputs(&mut self, run: &mut Run, inputs: Vec<Arc<Input>>) {
        run.input_keys().for_each(|key| self.rows.inputs.delete(key));
        self.out.tally.text_bytes -= std::mem::take(&mut run.input_bytes) as i64;
        run.inputs = 0;
        let bytes = inputs.iter().map(|input| input.bytes()).sum();
        self.add_inputs(run, inputs, bytes);
    }
}
