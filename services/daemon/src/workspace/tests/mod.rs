//! Every test here runs real git, with shell scripts as the owner and the agent.

mod baseline;
mod branches;
mod cleanup;
mod detours;
mod export;
mod extras;
mod push;
mod untrusted;

use std::sync::atomic::{AtomicU32, Ordering};

use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::RunError;
use agenthub_sdk::Hub;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::Driver;
use crate::state::State;
use crate::testing::{assignment, repository, sh};

/// Every name, mode, time and byte in the owner's checkout, but for the objects and the sessions' branches.
const SNAPSHOT: &str = r"find . \( -path ./.git/objects -o -name agenthub \) -prune -o ! -type d \
    -printf '%p %m %T@ %l\n' -type f -exec cksum {} \; | LC_ALL=C sort | cat -v";

impl Checkout {
    pub fn example() -> Self {
        let content = Content::Branch { name: "agenthub/bot/t".into(), restarted: false };
        Self {
            dir: "/w".into(),
            content,
            instructions: Vec::new(),
            secrets: Vec::new(),
            object_dirs: Vec::new(),
        }
    }
}

struct Fixture {
    root: TempDir,
    repo: PathBuf,
    config: AgentConfig,
    state: State,
    environment: Environment,
    control: Control,
    runs: AtomicU32,
}

/// A run whose agent may start.
struct Run {
    session: Session,
    assignment: Assignment,
    checkout: Checkout,
}

impl Fixture {
    /// The owner has `README` and `app/main` committed, and then runs `script`.
    async fn new(script: &str) -> Self {
        let root = TempDir::new().unwrap();
        let repo = repository(root.path());
        sh(&repo, script);
        let token = Token::new("ahd_1");
        let state = State::open(root.path().join("state"), &token).await.unwrap();
        // No home, and so no git identity.
        let path = std::env::vars_os().filter(|(name, _)| name == "PATH");
        let environment = Environment::inherit(path, &token, root.path()).unwrap();
        let control = Control {
            hub: Hub::new("http://127.0.0.1").unwrap(),
            cancel: CancellationToken::new(),
            shutdown: CancellationToken::new(),
            token: watch::channel(token).1,
            activities: mpsc::channel(1).0,
        };
        let config = AgentConfig::new(Driver::Command, &repo);
        Self { root, repo, config, state, environment, control, runs: AtomicU32::new(0) }
    }

    fn owner(&self, script: &str) -> String {
        sh(&self.repo, script)
    }

    async fn start_as(&self, session: &str, access: Access) -> Result<Run, Halt> {
        let run = format!("run_{}", self.runs.fetch_add(1, Ordering::Relaxed));
        let assignment = assignment(json!({"run": run, "session": {"id": format!("ses_{session}")}}));
        let session = self.state.lock_session(&assignment.session.id, access).await.unwrap();
        let workspace = Workspace::new(&session, &self.environment);
        let checkout = workspace.check_out(&self.config, &assignment, &self.control).await?;
        Ok(Run { session, assignment, checkout })
    }

    async fn start(&self) -> Run {
        self.start_as("1", Access::Write).await.unwrap()
    }

    async fn refusal(&self, access: Access) -> RunError {
        let Err(Halt::Failed(error)) = self.start_as("1", access).await else { panic!("it was not refused") };
        assert!(!error.message.contains('/'), "{}", error.message);
        error
    }

    /// Runs `script` as the agent, and returns the evidence.
    async fn finish(&self, run: Run, script: &str) -> Value {
        sh(&run.checkout.dir, script);
        let redactor = Redactor::default().and_secrets(run.checkout.secrets);
        let push = self.config.push.as_deref().map(|remote| Push {
            remote,
            redactor: &redactor,
            control: &self.control,
        });
        json!(Workspace::new(&run.session, &self.environment).check_in(&run.assignment, push).await.unwrap())
    }

    async fn run_in(&self, session: &str, script: &str) -> Value {
        self.finish(self.start_as(session, Access::Write).await.unwrap(), script).await
    }

    async fn run(&self, script: &str) -> Value {
        self.run_in("1", script).await
    }

    fn files(&self, evidence: &Value) -> String {
        self.owner(&format!("git ls-tree -r --name-only {} | xargs", branch(evidence)))
    }

    /// The command that the manual gives.
    fn take(&self, evidence: &Value) {
        self.owner(&format!(
            "git diff-tree -p --binary {} | git apply",
            evidence["commits"].as_str().unwrap()
        ));
    }
}

fn branch(evidence: &Value) -> &str {
    evidence["branch"].as_str().unwrap_or_else(|| panic!("no branch in {evidence}"))
}
