//! One attempt of one run, from its assignment to a result on disk.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::frame::{Assignment, Cause, Finish, Outcome};
use agenthub_protocol::id::SessionId;
use agenthub_protocol::name::Name;
use agenthub_protocol::{Access, limits};
use agenthub_sdk::Hub;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;
use tracing::{error, info, warn};

use crate::agent::Agent;
use crate::approvals::Approvals;
use crate::commands::{self, Notes};
use crate::control::{Control, within_grace};
use crate::drivers::{self, Turn};
use crate::environment::Environment;
use crate::error::{Halt, chain};
use crate::journal::{Entry, Journal};
use crate::process::{Launcher, beside};
use crate::prompt::Prompt;
use crate::redact::Redactor;
use crate::relay::Relay;
use crate::sandbox::{self, Permit, Sandbox};
use crate::state::State;
use crate::text;
use crate::workspace::{Push, Workspace};

const FETCH_PAUSE: Duration = Duration::from_secs(1);
const UNCOMMITTED: &str =
    "(The daemon could not commit this run's changes. Its log says why, and where the files are.)";

pub struct Runner {
    pub hub: Hub,
    pub agents: BTreeMap<Name, Agent>,
    pub state: State,
    pub environment: Environment,
    pub sandbox: Sandbox,
    pub redactor: Redactor,
    pub journal: Journal,
    /// The hub counts slots too, but the machine's owner has the last word.
    pub slots: Arc<Semaphore>,
    pub any_run_ended: Arc<Notify>,
}

impl Runner {
    /// An attempt that a shutdown cuts short has no result: the next `hello` omits it, and the hub
    /// starts another.
    pub async fn run(&self, assignment: Assignment, control: Control) -> Option<Entry> {
        info!("received");
        let mut finish = Finish::new(assignment.run.clone(), assignment.attempt, Outcome::Completed);
        let ending = self.work(assignment, &control, &mut finish).await;
        self.state.run_ended.notify_one();
        self.any_run_ended.notify_one();
        match ending {
            Ok(answer) => {
                info!("completed");
                finish.text = answer;
            }
            // A service manager signals the agent along with the daemon, which is not the run's fault.
            Err(Halt::Failed(error)) if !control.shutdown.is_cancelled() => {
                warn!(code = error.code, "failed: {}", error.message);
                finish.outcome = Outcome::Failed;
                finish.error = Some(error);
            }
            Err(_) if control.cancel.is_cancelled() => {
                info!("cancelled");
                finish.outcome = Outcome::Cancelled;
            }
            Err(_) => {
                info!("interrupted; it starts again when the daemon is back");
                return None;
            }
        }
        Some(self.journal.record(finish).await)
    }

    /// Returns the answer. The resume handle and the evidence go into `finish` however it ends.
    async fn work(
        &self,
        assignment: Assignment,
        control: &Control,
        finish: &mut Finish,
    ) -> Result<Option<String>, Halt> {
        let (agent, assignment) = self.admit(assignment)?;
        let mut assignment = control.unless_stopped(with_text(assignment, control)).await??;
        if let Some(Cause::Command { name }) = &assignment.cause {
            let answer = commands::answer(name, &assignment, agent, &self.state, &self.environment).await?;
            return Ok(text::fit(&self.redactor.text(&answer), limits::REPLY_TEXT));
        }
        let notes = Notes::of(&assignment, &self.state)?;
        let (agent, session) = notes.apply(agent, &assignment)?;
        // The hub's handle may be of another workspace, and then is no sign that a history was lost.
        assignment.session.resume.take_if(|_| notes.has_choices());
        notes.remember_request(&assignment);
        let assignment = Arc::new(assignment);
        let answer = self.run_agent(&agent, &session, assignment.clone(), control, finish).await?;
        notes.remember_answer(&assignment, answer.as_deref());
        Ok(answer)
    }

    async fn run_agent(
        &self,
        agent: &Agent,
        session: &SessionId,
        assignment: Arc<Assignment>,
        control: &Control,
        finish: &mut Finish,
    ) -> Result<Option<String>, Halt> {
        let access = assignment.access;
        drivers::check_command(&agent.config, &assignment)?;
        let permit = control.unless_stopped(self.sandbox.admit(agent, access)).await??;
        let _slot = control.unless_stopped(self.slots.acquire()).await?;
        let session = control
            .unless_stopped(self.state.lock_session(session, access))
            .await?
            .map_err(|error| Halt::local("workspace", "lock the session's worktree", &error))?;
        info!("started");
        drivers::put_back(&session)?;
        let workspace = Workspace::new(&session, &self.environment);
        let checkout = workspace.check_out(&agent.config, &assignment, control).await?;

        let relay = Relay::new(
            assignment.clone(),
            control.clone(),
            &agent.config,
            self.redactor
                .and_secrets(sandbox::api_keys(self.agents.values()).chain(checkout.secrets.clone())),
        );
        let cannot_listen = |error| Halt::local("spawn", "listen on a loopback port", &error);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let relay_url = format!("http://{address}");
        let confine =
            |permit: Permit| permit.confine(&session, &checkout.git_dirs(), relay.router(), address.port());
        let confinement = permit.map(confine).transpose()?;
        let approvals = Approvals {
            access,
            allowed_commands: &agent.config.allowed_commands,
            worktree: &session.worktree,
            dir: &checkout.dir,
            relay: &relay,
        };
        let launcher = Launcher {
            agent,
            environment: &self.environment,
            session: &session,
            dir: &checkout.dir,
            relay: &relay,
            relay_url: &relay_url,
            traceparent: assignment.traceparent.as_deref(),
            control,
            confinement: confinement.as_ref(),
        };
        let prompt = Prompt::new(&assignment, &checkout);
        let turn = Turn { assignment: &assignment, prompt, approvals, launcher };
        let drive = drivers::drive(&turn, finish);
        let answer = match &confinement {
            Some(sandbox) => {
                beside(drive, sandbox.serve(listener)).await.map_err(|halt| sandbox.explain(halt))
            }
            None => beside(drive, axum::serve(listener, relay.router()).into_future()).await,
        };

        let remote = agent.config.push.as_deref().filter(|_| answer.is_ok());
        let push = remote.map(|remote| Push { remote, redactor: &relay.redactor, control });
        let answer = match within_grace(&control.shutdown, workspace.check_in(&assignment, push)).await? {
            Ok(evidence) => {
                finish.evidence = evidence;
                answer
            }
            Err(error) => {
                error!(error = chain(&error), worktree = ?session.worktree, "cannot commit the run's work");
                // The answer is worth having, but may speak of changes that are on no branch yet.
                answer.map(|answer| format!("{UNCOMMITTED}\n\n{answer}"))
            }
        };
        Ok(relay.outgoing(&answer?, limits::REPLY_TEXT))
    }

    /// Returns the agent, and the assignment within its `max_access`.
    fn admit(&self, mut assignment: Assignment) -> Result<(&Agent, Assignment), Halt> {
        let name = &assignment.agent;
        let Some(agent) = self.agents.get(name) else {
            return Err(Halt::failed("unknown_agent", format!("The daemon's config has no agent `{name}`.")));
        };
        assignment.access = assignment.access.min(agent.config.max_access);
        if assignment.access == Access::None {
            let message = format!("`{name}` may not run: its access on this machine is `none`.");
            return Err(Halt::failed("no_access", message));
        }
        Ok((agent, assignment))
    }
}

/// Fetches the text that did not fit in the frame, for as long as the hub is away.
async fn with_text(assignment: Assignment, control: &Control) -> Result<Assignment, Halt> {
    if !assignment.more {
        return Ok(assignment);
    }
    loop {
        let token = control.token.borrow().clone();
        match control.client().fetch().await {
            // The rest stays as it was admitted.
            Ok(Assignment { messages, material, title, url, custom_actions, handoff_to, .. }) => {
                return Ok(Assignment {
                    messages,
                    material,
                    title,
                    url,
                    custom_actions,
                    handoff_to,
                    more: false,
                    ..assignment
                });
            }
            Err(error) => {
                // The pause also lets a `cancel` or a newer token arrive, which explains a refusal.
                sleep(FETCH_PAUSE).await;
                if !error.is_transient() && token == *control.token.borrow() {
                    return Err(Halt::local("fetch", "fetch the comments from the hub", &error));
                }
            }
        }
    }
}
