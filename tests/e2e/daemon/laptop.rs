//! An owner's machine with a repository and a daemon, and the hub and platform that it serves.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Backend, Hub, Platform, Process, agenthub, eventually, isolated, run, text, until};

/// Shell for agents: `reached NAME` leaves a mark with its process id, `await NAME` waits for one.
/// An agent gives up when the test's files are gone.
const STEPS: &str = r#"
reached() { echo "${2:-$$}" >"$HOME/$1.new"; mv "$HOME/$1.new" "$HOME/$1"; }
await() { until [ -e "$HOME/$1" ]; do [ -d "$HOME" ] || exit 1; sleep 0.02; done; }
"#;

pub struct Laptop {
    /// Every daemon that was started, the current one last. They go before their files.
    daemons: Vec<Process>,
    pub platform: Platform,
    pub hub: Hub,
    pub token: String,
    /// The body of `[agents.claude]`, less its workspace.
    pub agent: String,
    pub env: Vec<(&'static str, String)>,
    home: TempDir,
}

impl Laptop {
    /// The daemon is not started yet.
    pub async fn new(agent: String) -> Self {
        let hub = Hub::start(Backend::Sqlite).await;
        let spec = json!({"actions": ["reply", "status"], "roles": {"guest": "read"}});
        let platform = hub.platform("tracker", spec).await;
        let token = hub.daemon("laptop", &["claude"]).await.token;
        let home = TempDir::new().unwrap();
        let laptop = Self { daemons: Vec::new(), platform, hub, token, agent, env: Vec::new(), home };
        std::fs::create_dir(laptop.path("shop")).unwrap();
        laptop.commit("git init -qb main; echo 'refund = 10' >refund.txt").await;
        laptop
    }

    /// With a shell script as the agent.
    pub async fn with_script(script: &str) -> Self {
        let command = json!(["sh", "-c", format!("{STEPS}{script}")]);
        Self::new(format!("driver = 'command'\ncommand = {command}\n")).await
    }

    pub async fn running(script: &str) -> Self {
        let mut laptop = Self::with_script(script).await;
        laptop.start().await;
        laptop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn command(&self) -> Command {
        let (url, token, agent) = (self.hub.url(), &self.token, &self.agent);
        let config =
            format!("url = '{url}'\ntoken = '{token}'\n[agents.claude]\nworkspace = 'shop'\n{agent}");
        std::fs::write(self.path("daemon.toml"), config).unwrap();
        let mut command = agenthub(self.home.path());
        command.args(["daemon", "--config", "daemon.toml"]).envs(self.env.clone());
        command
    }

    /// Starts a daemon and waits until it is connected.
    pub async fn start(&mut self) {
        self.daemons.push(Process::spawn(&mut self.command()));
        self.daemon().line_with("connected to the hub").await;
    }

    pub fn daemon(&mut self) -> &mut Process {
        self.daemons.last_mut().unwrap()
    }

    pub fn logs(&self) -> String {
        self.daemons.iter().map(Process::stderr).collect()
    }

    /// Runs a script in the owner's checkout.
    pub async fn sh(&self, script: &str) -> String {
        let mut command = isolated("sh", self.home.path());
        run(command.args(["-ec", script]).current_dir(self.path("shop"))).await.success().trim_end().into()
    }

    /// Commits what a script leaves in the owner's checkout.
    pub async fn commit(&self, script: &str) {
        self.sh(&format!("{script}\ngit add .; git -c user.name=alice -c user.email=a@b commit -qm work"))
            .await;
    }

    /// A file on the branch that a run or a reply names as its evidence.
    pub async fn on_branch(&self, of: &Value, file: &str) -> String {
        self.sh(&format!("git show {}:{file}", text(&of["evidence"]["branch"]))).await
    }

    /// Waits for the agent's `reached NAME`.
    pub async fn reached(&self, name: &str) -> AgentProcess {
        let read = async || std::fs::read_to_string(self.path(name)).ok()?.trim().parse().ok();
        AgentProcess(eventually(&format!("the agent to reach {name}"), read).await)
    }

    /// Ends the agent's `await NAME`.
    pub fn release(&self, name: &str) {
        std::fs::write(self.path(name), "").unwrap();
    }

    /// Waits until this many results are on disk, in the default state directory.
    pub async fn stored_results(&self, count: usize) {
        until(&format!("{count} stored results"), async || {
            let list = |dir: &Path| dir.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
            let results =
                list(&self.path(".local/state/agenthub/daemons")).flat_map(|dir| list(&dir.join("results")));
            results.filter(|file| file.extension().is_some_and(|ext| ext == "json")).count() == count
        })
        .await;
    }

    /// Waits for a run to end in `state` and for its callbacks to arrive. Returns the run and its replies.
    pub async fn outcome(&self, id: &Value, state: &str) -> (Value, Vec<Value>) {
        let run = self.hub.run_in_state(id, state).await;
        self.hub.drained().await;
        (run, self.platform.callbacks(json!({"type": "reply", "run": id})))
    }

    /// Revokes the daemon's token. The next daemon gets the new one.
    pub async fn rotate_token(&mut self) {
        let rotated = self.hub.owner().post("/v1/daemons/laptop/rotate", json!({"overlap_secs": 0})).await;
        self.token = text(&rotated.expect(200)["token"]).into();
    }

    pub async fn cancel(&self, id: &Value) {
        self.hub.owner().post(&format!("/v1/runs/{}/cancel", text(id)), json!({})).await.expect(200);
    }

    /// Sends a comment, and returns the only reply of its run.
    pub async fn ask(&self, event: &Value, state: &str) -> Value {
        let (_, mut replies) = self.outcome(&self.platform.wake(event).await, state).await;
        assert_eq!(replies.len(), 1, "{replies:?}");
        replies.remove(0)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct AgentProcess(u32);

impl AgentProcess {
    /// A zombie is dead too: in a container, nobody may be there to reap an orphan.
    pub fn is_alive(self) -> bool {
        std::fs::read_to_string(format!("/proc/{}/stat", self.0)).is_ok_and(|stat| !stat.contains(") Z "))
    }

    pub async fn ended(self) {
        until(&format!("the end of {self:?}"), async || !self.is_alive()).await;
    }
}

/// The first line of each reply, which leaves out the footer that names the branch.
pub fn first_lines(replies: &[Value]) -> Vec<&str> {
    replies.iter().map(|reply| text(&reply["text"]).lines().next().unwrap()).collect()
}
