//! One instance, served by the real binary. Scenarios reach it only through this fixture, so that
//! they do not depend on how it is deployed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::daemon::Daemon;
use super::database::Database;
use super::http::{Answer, Client};
use super::pattern::{has, text};
use super::platform::Platform;
use super::port::Port;
use super::process::{Finished, Process, agenthub_bin, isolated, run};
use super::wait::{eventually, until};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
    Postgres,
}

pub struct HubBuilder {
    backend: Backend,
    env: BTreeMap<String, String>,
}

impl HubBuilder {
    /// Sets a config key, such as `courier.timeout_secs`.
    pub fn config(self, key: &str, value: &str) -> Self {
        self.env(&config_variable(key), value)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    pub async fn start(mut self) -> Hub {
        let database = match self.backend {
            Backend::Sqlite => None,
            Backend::Postgres => Some(Database::create().await),
        };
        if let Some(database) = &database {
            self = self.config("database.url", &database.url());
        }
        let port = Port::reserve();
        let mut hub = Hub {
            lives: Vec::new(),
            anonymous: Client::new(&format!("http://{}", port.address()), []),
            owner_token: String::new(),
            env: self.env,
            port,
            database,
            home: TempDir::new().unwrap(),
        };
        hub.start_again().await;
        hub.owner_token = std::fs::read_to_string(hub.data_dir().join("owner-token")).unwrap().trim().into();
        hub
    }
}

pub struct Hub {
    /// Every process that has served, the current one last. The dead are kept for their logs.
    lives: Vec<Process>,
    anonymous: Client,
    owner_token: String,
    env: BTreeMap<String, String>,
    port: Port,
    database: Option<Database>,
    home: TempDir,
}

/// Starting and stopping.
impl Hub {
    pub fn builder(backend: Backend) -> HubBuilder {
        HubBuilder { backend, env: BTreeMap::new() }
    }

    pub async fn start(backend: Backend) -> Self {
        Self::builder(backend).start().await
    }

    /// The command that serves this instance.
    pub fn command(&self) -> Command {
        // With SIGXFSZ ignored, a write past the file size limit fails as it does on a full disk.
        let mut command = isolated("sh", self.home.path());
        command.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]).arg(agenthub_bin()).envs(&self.env);
        command.args(["serve", "--listen", &self.port.address().to_string(), "--data"]).arg(self.data_dir());
        command
    }

    /// Starts a stopped hub, with the same data and URL.
    pub async fn start_again(&mut self) {
        self.lives.push(Process::spawn(&mut self.command()));
        self.process().line_with("AgentHub is listening on").await;
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process().kill();
    }

    /// `kill -9`, then start again.
    pub async fn crash_and_restart(&mut self) {
        self.kill();
        self.start_again().await;
    }

    /// `kill -9`, then start again with the clock this far ahead of the real one.
    pub async fn restart_later(&mut self, ahead: Duration) {
        // Only its library: the program would stand between us and the hub's process.
        let library = run(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])).await;
        self.env.extend([
            ("LD_PRELOAD".to_owned(), library.success().trim().to_owned()),
            ("FAKETIME".to_owned(), format!("+{}", ahead.as_secs())),
            ("FAKETIME_DONT_FAKE_MONOTONIC".to_owned(), "1".to_owned()),
        ]);
        self.crash_and_restart().await;
    }

    /// SIGTERM.
    pub async fn stop(&mut self) -> Finished {
        self.process().terminate().await
    }

    /// Makes its database fail every write, or work again.
    pub async fn set_disk_full(&mut self, full: bool) {
        if let Some(database) = &self.database {
            return database.set_read_only(full).await;
        }
        let normal = getrlimit(Resource::Fsize);
        let limit = if full { Rlimit { current: Some(0), ..normal } } else { normal };
        prlimit(Some(self.process().pid()), Resource::Fsize, limit).unwrap();
    }

    /// Sets a config key for the next start.
    pub fn configure(&mut self, key: &str, value: &str) {
        self.env.insert(config_variable(key), value.to_owned());
    }

    pub fn process(&mut self) -> &mut Process {
        self.lives.last_mut().unwrap()
    }
}

/// What it keeps.
impl Hub {
    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn logs(&self) -> String {
        self.lives.iter().map(|process| process.stdout() + &process.stderr()).collect()
    }

    /// Everything that it has stored, by the name of the place.
    pub async fn stored(&self) -> BTreeMap<String, Vec<u8>> {
        let mut places = BTreeMap::new();
        for file in std::fs::read_dir(self.data_dir()).unwrap().map(Result::unwrap) {
            places.insert(file.file_name().into_string().unwrap(), std::fs::read(file.path()).unwrap());
        }
        if let Some(database) = &self.database {
            places.insert("the Postgres dump".to_owned(), database.dump().await.into_bytes());
        }
        places
    }
}

/// Talking to it.
impl Hub {
    pub fn url(&self) -> &str {
        self.anonymous.url()
    }

    pub fn owner_token(&self) -> &str {
        &self.owner_token
    }

    pub fn anonymous(&self) -> &Client {
        &self.anonymous
    }

    pub fn owner(&self) -> Client {
        self.anonymous.bearer(&self.owner_token)
    }

    /// The client of the agent that was given the `run` frame.
    pub fn agent(&self, run: &Value) -> Client {
        self.anonymous.bearer(text(&run["token"]))
    }

    /// Takes an action as that agent.
    pub async fn act(&self, run: &Value, action: Value) -> Answer {
        self.agent(run).post("/v1/run/actions", action).await
    }

    /// Connects a private platform that reaches `claude`, unless `changes` to its spec say otherwise.
    pub async fn platform(&self, name: &str, changes: Value) -> Platform {
        Platform::connect(self, name, changes).await
    }

    /// Registers a daemon, which is not connected yet.
    pub async fn daemon(&self, name: &str, agents: &[&str]) -> Daemon {
        let created = self.owner().put(&format!("/v1/daemons/{name}"), json!({"agents": agents})).await;
        Daemon::new(self.url(), text(&created.expect(201)["token"]), agents)
    }

    pub async fn settings(&self, patch: Value) {
        self.owner().patch("/v1/settings", patch).await.expect(200);
    }

    pub async fn run(&self, id: &Value) -> Value {
        self.owner().get(&format!("/v1/runs/{}", text(id))).await.expect(200)
    }

    /// Waits for a run to be in `state`.
    pub async fn run_in_state(&self, id: &Value, state: &str) -> Value {
        eventually(&format!("{id} to be {state}"), async || {
            Some(self.run(id).await).filter(|run| run["state"] == state)
        })
        .await
    }

    /// The ledger's entries that match `pattern`, as far as they are sealed.
    pub async fn ledger(&self, pattern: Value) -> Vec<Value> {
        let mut entries = self.owner().list("/v1/ledger?limit=1000").await;
        entries.retain(|entry| has(entry, &pattern));
        entries
    }

    /// Waits for a ledger entry that matches `pattern`.
    pub async fn ledger_entry(&self, pattern: Value) -> Value {
        eventually(&format!("the ledger entry {pattern}"), async || self.ledger(pattern.clone()).await.pop())
            .await
    }

    /// Waits until the hub has noticed that a daemon came or went.
    pub async fn daemon_online(&self, name: &str, online: bool) {
        until(&format!("{name} to have online: {online}"), async || {
            self.owner().get(&format!("/v1/daemons/{name}")).await.expect(200)["online"] == online
        })
        .await;
    }

    /// Waits for the outbox to empty. After this, a callback that has not arrived was never committed.
    pub async fn drained(&self) {
        until("an empty outbox", async || self.owner().list("/v1/deliveries?state=pending").await.is_empty())
            .await;
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || !self.logs().contains("panicked at"), "the hub panicked");
    }
}

fn config_variable(key: &str) -> String {
    format!("AGENTHUB__{}", key.replace('.', "__").to_uppercase())
}
