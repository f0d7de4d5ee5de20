//! A whole cluster, run by `deploy/local-cluster`, on a fresh database.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::database::{Database, sql};
use super::environment::Environment;
use super::http::Client;
use super::instance::Instance;
use super::member::Member;
use super::pattern::text;
use super::port::Port;
use super::process::{Finished, Process, agenthub_bin, isolated, run};
use super::wait::{PATIENCE, eventually, until};

const LOCAL_CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/local-cluster");

pub struct ClusterBuilder {
    environment: Environment,
    arguments: Vec<String>,
    shared_postgres: bool,
}

impl ClusterBuilder {
    pub(super) fn new(environment: Environment) -> Self {
        Self { environment, arguments: Vec::new(), shared_postgres: true }.replicas(1)
    }

    /// Sets a config key for every role, such as `provider.default_plan`.
    pub fn config(mut self, key: &str, value: &str) -> Self {
        self.environment.configure(key, value);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.set(name, value);
        self
    }

    /// How many processes each role has. The default is one.
    pub fn replicas(self, count: usize) -> Self {
        ["ingress", "gateway", "hub", "courier", "control"]
            .iter()
            .fold(self, |this, role| this.count(role, count))
    }

    pub fn count(self, role: &str, count: usize) -> Self {
        self.argument(&format!("--count={role}={count}"))
    }

    /// As many of each role as the script runs when it is not told.
    pub fn default_counts(self) -> Self {
        Self { arguments: Vec::new(), ..self }
    }

    pub fn argument(mut self, argument: &str) -> Self {
        self.arguments.push(argument.to_owned());
        self
    }

    /// With a Postgres server of its own, the member `postgres`, unless `database.url` names another.
    pub fn own_postgres(self) -> Self {
        Self { shared_postgres: false, ..self }
    }

    pub async fn start(self) -> Cluster {
        let Self { mut environment, arguments, shared_postgres } = self;
        let database = if shared_postgres { Some(Database::create().await) } else { None };
        if let Some(database) = &database {
            environment.configure("database.url", &database.url());
        }
        // The script prefers the URL of its last start. This port stays reserved while it is down.
        let (port, dir) = (Port::reserve(), TempDir::new().unwrap());
        fs::write(dir.path().join("addresses.json"), json!({"proxy": port.address()}).to_string()).unwrap();
        let root = Client::new(&format!("http://{}", port.address()), []);
        let mut cluster = Cluster { script: None, root, environment, arguments, _port: port, database, dir };
        cluster.start_again().await;
        cluster
    }
}

pub struct Cluster {
    script: Option<Process>,
    root: Client,
    environment: Environment,
    arguments: Vec<String>,
    _port: Port,
    database: Option<Database>,
    dir: TempDir,
}

/// Starting and stopping all of it.
impl Cluster {
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::new(Environment::default())
    }

    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// `deploy/local-cluster`, with no option but its folder.
    pub fn script_in(dir: &Path) -> Command {
        let mut command = isolated(LOCAL_CLUSTER, dir);
        command.env("AGENTHUB_BIN", agenthub_bin()).arg("--dir").arg(dir);
        command
    }

    fn command(&self, environment: &Environment) -> Command {
        let mut command = Self::script_in(self.dir());
        command.args(&self.arguments);
        command.args(environment.variables().iter().map(|(name, value)| format!("--env={name}={value}")));
        command
    }

    /// Starts a stopped cluster, with the same data and URL.
    pub async fn start_again(&mut self) {
        let script = Process::spawn(&mut self.command(&self.environment));
        let greeting = self.script.insert(script).line_with("The cluster is serving on").await;
        assert!(greeting.ends_with(self.url()), "{greeting}");
    }

    /// Starts a stopped cluster with a config key changed, and waits for it to give up.
    pub async fn run_with(&self, key: &str, value: &str) -> Finished {
        let mut environment = self.environment.clone();
        environment.configure(key, value);
        run(&mut self.command(&environment)).await
    }

    /// Sets a config key for the next start.
    pub fn configure(&mut self, key: &str, value: &str) {
        self.environment.configure(key, value);
    }

    /// `kill -9` of the script, which takes every member along. All are gone when this returns.
    pub fn kill(&mut self) {
        let Some(mut script) = self.script.take() else { return };
        let members = self.members();
        // Or it might outlive an edge long enough to answer 502.
        for proxy in members.iter().filter(|member| member.detail("role") == "proxy" && member.is_running()) {
            proxy.signal(Signal::STOP);
        }
        script.kill();
        let deadline = Instant::now() + PATIENCE;
        while let Some(member) = members.iter().find(|member| member.is_running()) {
            assert!(Instant::now() < deadline, "{member:?} outlived the script");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// `kill -9`, then start again with the roles' clocks this far ahead of the real one.
    pub async fn restart_later(&mut self, ahead: Duration) {
        self.environment.set_clock(ahead);
        self.kill();
        self.start_again().await;
    }

    /// SIGTERM.
    pub async fn stop(&mut self) -> Finished {
        self.script.take().unwrap().terminate().await
    }
}

/// Its processes, which have names such as `hub-1`, `nats-1`, `redis` and `proxy`.
impl Cluster {
    fn manifest(&self) -> Value {
        let manifest = fs::read(self.dir().join("cluster.json"));
        manifest.map_or(Value::Null, |manifest| serde_json::from_slice(&manifest).unwrap())
    }

    pub fn members(&self) -> Vec<Member> {
        self.manifest()["processes"].as_array().into_iter().flatten().cloned().map(Member).collect()
    }

    pub fn members_in(&self, role: &str) -> Vec<Member> {
        self.members().into_iter().filter(|member| member.detail("role") == role).collect()
    }

    fn find(&self, name: &str) -> Option<Member> {
        self.members().into_iter().find(|member| member.detail("name") == name)
    }

    pub fn member(&self, name: &str) -> Member {
        self.find(name).unwrap_or_else(|| panic!("{name} is not running"))
    }

    /// Ends a process with `signal`, and keeps it down.
    pub async fn take_down(&self, name: &str, signal: Signal) -> Member {
        fs::write(self.hold(name), "").unwrap();
        let member = self.member(name);
        member.signal(signal);
        until(&format!("the end of {name}"), async || self.find(name).is_none()).await;
        member
    }

    /// Lets it start again, and waits until it is ready.
    pub async fn bring_up(&self, name: &str) -> Member {
        fs::remove_file(self.hold(name)).unwrap();
        self.ready(name).await
    }

    /// Restarts one process with its config file edited.
    pub async fn reconfigure(&self, name: &str, edit: impl FnOnce(&str) -> String) -> Member {
        let member = self.take_down(name, Signal::KILL).await;
        let before = fs::read_to_string(member.detail("config")).unwrap();
        let after = edit(&before);
        assert_ne!(before, after);
        fs::write(member.detail("config"), after).unwrap();
        self.bring_up(name).await
    }

    /// Waits for a process to run and be ready.
    pub async fn ready(&self, name: &str) -> Member {
        eventually(&format!("{name} to be ready"), async || {
            let member = self.find(name).filter(Member::is_running)?;
            member.is_ready().await.then_some(member)
        })
        .await
    }

    fn hold(&self, name: &str) -> PathBuf {
        self.dir().join("hold").join(name)
    }
}

/// Talking to it.
impl Cluster {
    pub fn url(&self) -> &str {
        self.root.url()
    }

    /// A client of the cluster's root, without a credential.
    pub fn anonymous(&self) -> &Client {
        &self.root
    }

    pub fn provider_token(&self) -> String {
        text(&self.manifest()["provider_token"]).to_owned()
    }

    pub fn provider(&self) -> Client {
        self.root.bearer(&self.provider_token())
    }

    /// Creates an instance on the default plan.
    pub async fn instance(&self, name: &str) -> Instance {
        self.instance_from(json!({"name": name})).await
    }

    /// Creates an instance from a body for the provider API.
    pub async fn instance_from(&self, body: Value) -> Instance {
        let created = self.provider().post("/provider/v1/instances", body).await.expect(201);
        let url = format!("{}/t/{}", self.url(), text(&created["name"]));
        Instance::new(Client::new(&url, []), text(&created["owner_token"]))
    }
}

/// What it keeps.
impl Cluster {
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(super) fn database(&self) -> &Database {
        self.database.as_ref().unwrap()
    }

    pub fn database_url(&self) -> String {
        text(&self.manifest()["postgres_url"]).to_owned()
    }

    /// Runs SQL in its database, and returns the rows, one a line.
    pub async fn sql(&self, statement: &str) -> String {
        sql(&self.database_url(), statement).await
    }

    /// Runs a command in its Redis.
    pub async fn redis(&self, command: &[&str]) -> String {
        let secrets: Value =
            serde_json::from_slice(&fs::read(self.dir().join("secrets.json")).unwrap()).unwrap();
        let mut client = Command::new("redis-cli");
        client.env("REDISCLI_AUTH", text(&secrets["redis"]));
        client.args(["-e", "-u", &format!("redis://{}", self.member("redis").detail("address"))]);
        run(client.args(command)).await.success().trim().to_owned()
    }

    /// What every process has printed, in every life.
    pub fn logs(&self) -> String {
        let logs = files_under(&self.dir().join("logs"));
        logs.iter()
            .map(|(name, log)| format!("──── {name}\n{}", String::from_utf8_lossy(log)))
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// Everything in Postgres, NATS and Redis, by the name of the place.
    pub async fn stored(&self) -> BTreeMap<String, Vec<u8>> {
        self.redis(&["CONFIG", "SET", "rdbcompression", "no"]).await;
        self.redis(&["SAVE"]).await;
        let mut places = files_under(&self.dir().join("data"));
        fs::remove_file(self.dir().join("data/redis/dump.rdb")).unwrap();
        places.insert("the Postgres dump".to_owned(), self.database().dump().await);
        places
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("{}", self.logs());
        } else {
            assert!(!self.logs().contains("panicked at"), "a role panicked:\n{}", self.logs());
        }
    }
}

/// A file that vanishes while we look is left out.
fn files_under(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        files.extend(files_under(&path));
        files.extend(fs::read(&path).map(|content| (path.display().to_string(), content)));
    }
    files
}
