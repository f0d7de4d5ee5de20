//! Private Postgres servers with default settings: one for the baseline, one for the hub.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The script that the tests use too. It is embedded, so that this program can be copied alone.
const WITH_POSTGRES: &str = include_str!("../../../tests/with-postgres");

const BASELINE: &str = "pgbench -i -q -s 10 && pgbench -N -M prepared -c 16 -j 2 -T 10";

fn with_postgres(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", WITH_POSTGRES, "with-postgres", "sh", "-c", script]);
    command
}

/// pgbench's transactions a second.
pub async fn baseline() -> Result<f64> {
    let output = tokio::process::Command::from(with_postgres(BASELINE)).output().await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the baseline failed (--no-baseline skips it): {complaint}");
    let report = String::from_utf8(output.stdout)?;
    let tps = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
    tps.with_context(|| format!("pgbench reported no rate: {report}"))
}

/// A server that lasts until the script's input closes, so it ends even if this program is killed.
pub struct Postgres {
    pub url: String,
    pub pid: i32,
    script: Child,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let mut command = with_postgres(r#"echo "$AGENTHUB_TEST_POSTGRES_PID $AGENTHUB_TEST_POSTGRES"; cat"#);
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut line = String::new();
        BufReader::new(script.stdout.take().context("no pipe")?).read_line(&mut line)?;
        let (pid, url) = line.trim().split_once(' ').context("Postgres did not start")?;
        Ok(Self { url: url.to_owned(), pid: pid.parse()?, script })
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes the input first.
        let _ = self.script.wait();
    }
}
