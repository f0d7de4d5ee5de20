//! The self-hosted hub: every role in one process, on SQLite or Postgres.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use tempfile::TempDir;

use super::database::{Database, sql};
use super::environment::Environment;
use super::http::Client;
use super::instance::Instance;
use super::port::Port;
use super::process::{Finished, Process, agenthub_bin, isolated, run};

pub struct Single {
    pub environment: Environment,
    /// Every process that has served, the current one last. The dead are kept for their logs.
    lives: Vec<Process>,
    port: Port,
    database: Option<Database>,
    home: TempDir,
}

impl Single {
    pub async fn start(mut environment: Environment, database: Option<Database>) -> Self {
        if let Some(database) = &database {
            environment.configure("database.url", &database.url());
        }
        let (port, home) = (Port::reserve(), TempDir::new().unwrap());
        let mut single = Self { environment, lives: Vec::new(), port, database, home };
        single.start_again().await;
        single
    }

    pub fn instance(&self) -> Instance {
        let token = fs::read_to_string(self.data_dir().join("owner-token")).unwrap();
        Instance::new(Client::new(&format!("http://{}", self.port.address()), []), token.trim())
    }

    fn command(&self) -> Command {
        // With SIGXFSZ ignored, a write past the file size limit fails as it does on a full disk.
        let mut command = isolated("sh", self.home.path());
        command.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]).arg(agenthub_bin());
        command.args(["serve", "--listen", &self.port.address().to_string(), "--data"]).arg(self.data_dir());
        command.envs(self.environment.variables());
        command
    }

    pub async fn start_again(&mut self) {
        self.lives.push(Process::spawn(&mut self.command()));
        self.process().line_with("AgentHub is listening on").await;
    }

    pub async fn run_with_master_key(&self, key: Option<&str>) -> Finished {
        let file = self.data_dir().join("master-key");
        let own_key = fs::read(&file).unwrap();
        key.map_or_else(|| fs::remove_file(&file), |key| fs::write(&file, key)).unwrap();
        let finished = run(&mut self.command()).await;
        fs::write(&file, own_key).unwrap();
        finished
    }

    pub async fn set_disk_full(&mut self, full: bool) {
        if let Some(database) = &self.database {
            return database.set_read_only(full).await;
        }
        let normal = getrlimit(Resource::Fsize);
        let limit = if full { Rlimit { current: Some(0), ..normal } } else { normal };
        prlimit(Some(self.process().pid()), Resource::Fsize, limit).unwrap();
    }

    pub async fn sql(&self, statement: &str) -> String {
        if let Some(database) = &self.database {
            return sql(&database.url(), statement).await;
        }
        let mut sqlite = isolated("sqlite3", self.home.path());
        sqlite.args(["-cmd", ".timeout 60000"]).arg(self.data_dir().join("hub.db")).arg(statement);
        run(&mut sqlite).await.success().trim().to_owned()
    }

    pub fn process(&mut self) -> &mut Process {
        self.lives.last_mut().unwrap()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn logs(&self) -> String {
        self.lives.iter().map(|process| process.stdout() + &process.stderr()).collect()
    }

    /// Less the file in which it hands over the first owner token.
    pub async fn stored(&self) -> BTreeMap<String, Vec<u8>> {
        let mut places = BTreeMap::new();
        for file in fs::read_dir(self.data_dir()).unwrap().map(Result::unwrap) {
            places.insert(file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap());
        }
        places.remove("owner-token").unwrap();
        if let Some(database) = &self.database {
            places.insert("the Postgres dump".to_owned(), database.dump().await);
        }
        places
    }
}

impl Drop for Single {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || !self.logs().contains("panicked at"), "the hub panicked");
    }
}
