//! A Postgres database for one test, on the server that `tests/run` started.

use std::process::Command;

use url::Url;

use super::process::{required_env, run};
use super::unique;

pub struct Database {
    name: String,
}

impl Database {
    pub async fn create() -> Self {
        let name = unique("e2e_");
        run(&mut psql(&format!("CREATE DATABASE {name}"))).await.success();
        Self { name }
    }

    pub fn url(&self) -> String {
        url_of(&self.name).into()
    }

    pub async fn dump(&self) -> String {
        run(&mut client("pg_dump", &self.name)).await.success()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // Only to save disk: the whole server is removed after the suite.
        let _ = psql(&format!("DROP DATABASE {} WITH (FORCE)", self.name)).output();
    }
}

fn url_of(database: &str) -> Url {
    let mut url = Url::parse(&required_env("AGENTHUB_TEST_POSTGRES")).unwrap();
    url.set_path(database);
    url
}

/// One of Postgres's own programs, with the password kept off its command line.
fn client(program: &str, database: &str) -> Command {
    let mut url = url_of(database);
    let mut command = Command::new(program);
    command.env("PGPASSWORD", url.password().unwrap_or_default());
    url.set_password(None).unwrap();
    command.args(["--dbname", url.as_str()]);
    command
}

fn psql(statement: &str) -> Command {
    let mut command = client("psql", "postgres");
    command.args(["--no-psqlrc", "--command", statement]);
    command
}
