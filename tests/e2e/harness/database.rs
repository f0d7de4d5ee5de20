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
        let mut url = Url::parse(&required_env("AGENTHUB_TEST_POSTGRES")).unwrap();
        url.set_path(&self.name);
        url.into()
    }

    /// Makes every write fail, or work again. Open connections are cut, so that it holds for them too.
    pub async fn set_read_only(&self, read_only: bool) {
        let name = &self.name;
        for statement in [
            format!("ALTER DATABASE {name} SET default_transaction_read_only = {read_only}"),
            format!("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '{name}'"),
        ] {
            run(&mut psql(&statement)).await.success();
        }
    }

    pub async fn dump(&self) -> Vec<u8> {
        run(Command::new("pg_dump").arg(&self.name)).await.success().into_bytes()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // Only to save disk: the whole server is removed after the suite.
        let _ = psql(&format!("DROP DATABASE {} WITH (FORCE)", self.name)).output();
    }
}

/// Runs SQL in the database at `url`, and returns its rows, one a line.
pub async fn sql(url: &str, statement: &str) -> String {
    run(psql(statement).args(["--quiet", "--tuples-only", "--no-align", url]))
        .await
        .success()
        .trim()
        .to_owned()
}

/// Postgres's own programs find the server through `PGHOST` and the rest.
fn psql(statement: &str) -> Command {
    required_env("PGPORT");
    let mut command = Command::new("psql");
    command.args(["--no-psqlrc", "--command", statement]);
    command
}
