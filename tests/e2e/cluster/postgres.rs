//! A Postgres server that belongs to one test. It speaks TLS, as `localhost`, and nothing else.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::harness::{Port, Process, isolated, run, sql, unique};

/// Postgres refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Option<Process>,
    password: String,
    port: Port,
    home: TempDir,
}

impl Postgres {
    pub async fn primary() -> Self {
        let postgres = Self::prepare(unique("p"));
        postgres.write("password", &postgres.password);
        let options =
            ["--pgdata=data", "--username=postgres", "--pwfile=password", "--encoding=UTF8", "--no-sync"];
        run(postgres.command("initdb").args(options)).await.success();
        let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        postgres.write("data/server.crt", &issued.cert.pem());
        postgres.write("data/server.key", &issued.signing_key.serialize_pem());
        let rule = |database| format!("hostssl {database} all 127.0.0.1/32 scram-sha-256\n");
        postgres.write("data/pg_hba.conf", &(rule("all") + &rule("replication")));
        postgres.start("ready to accept connections").await
    }

    /// A standby that every commit waits for.
    pub async fn standby(&self) -> Self {
        let standby = Self::prepare(self.password.clone());
        let options =
            ["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--dbname"];
        run(standby.command("pg_basebackup").args(options).arg(self.url())).await.success();
        let standby = standby.start("ready to accept read-only connections").await;
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
        self.sql("SELECT pg_reload_conf()").await;
        standby
    }

    fn prepare(password: String) -> Self {
        let postgres = Self { server: None, password, port: Port::reserve(), home: TempDir::new().unwrap() };
        chown(postgres.home.path(), user(), user()).unwrap();
        postgres
    }

    async fn start(mut self, when: &str) -> Self {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-F", "-c", "ssl=on", "-p"]);
        let server = Process::spawn(command.arg(self.address().port().to_string()));
        self.server.insert(server).line_with(when).await;
        self
    }

    fn command(&self, program: &str) -> Command {
        let mut command = isolated(program, self.home.path());
        if let Some(user) = user() {
            command.uid(user).gid(user);
        }
        command
    }

    fn write(&self, name: &str, content: &str) {
        let path = self.home.path().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, user(), user()).unwrap();
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn certificate(&self) -> PathBuf {
        self.home.path().join("data/server.crt")
    }

    pub fn url(&self) -> String {
        self.url_at(&self.address().to_string())
    }

    pub fn url_at(&self, authority: &str) -> String {
        format!("postgres://postgres:{}@{authority}/postgres", self.password)
    }

    pub async fn sql(&self, statement: &str) -> String {
        sql(&self.url(), statement).await
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // SIGKILL would leave its shared memory behind.
        if let Some(server) = &mut self.server {
            server.end_with(Signal::QUIT);
        }
    }
}

fn user() -> Option<u32> {
    geteuid().is_root().then_some(NOBODY)
}
