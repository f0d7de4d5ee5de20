//! A temporary home with a large repository, and the daemon's config.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Options, SETTLE};

const FILES_A_FOLDER: u32 = 100;
const LINES_A_FILE: usize = 40;

pub struct Machine(TempDir);

impl Machine {
    pub async fn new(files: u32) -> Result<Self> {
        let machine = Self(TempDir::new()?);
        for number in 0..files {
            let folder = machine.path("shop").join(format!("part{}", number / FILES_A_FOLDER));
            fs::create_dir_all(&folder)?;
            let content = format!("a line of file number {number}\n").repeat(LINES_A_FILE);
            fs::write(folder.join(format!("file{number}.txt")), content)?;
        }
        // Git reads a file again and again while it is as new as the index.
        tokio::time::sleep(SETTLE).await;
        let commit =
            "git -c gc.auto=0 -c maintenance.auto=false -c user.name=a -c user.email=a@b commit -qm one";
        machine.sh(&format!("git init -qb main; git add .; {commit}; git gc -q")).await?;
        Ok(machine)
    }

    /// The words of a process that only this benchmark starts.
    pub fn sleeper(&self) -> [String; 2] {
        ["sleep".to_owned(), format!("600.{}", std::process::id())]
    }

    pub fn start_daemon(&self, bin: &Path, url: &str, options: &Options) -> Result<Child> {
        let sleep = self.sleeper().join(" ");
        let sleepers = format!("{sleep} & setsid {sleep} & exec {sleep}");
        let flood = format!("yes 'a line of output' | head -c {}", options.output_mb * 1_000_000);
        let mut config = format!("url = '{url}'\ntoken = 'ahd_benchmark'\n");
        for (name, command) in [
            ("clock", json!(["date", "+%s%N"])),
            ("editor", json!(["sh", "-c", "echo work >new; echo Done."])),
            ("sleeper", json!(["sh", "-c", sleepers])),
            ("stubborn", json!(["sh", "-c", format!("trap '' TERM; {sleepers}")])),
            ("flood", json!(["sh", "-c", format!("{flood}; {flood} >&2")])),
        ] {
            config +=
                &format!("[agents.{name}]\ndriver = 'command'\nworkspace = 'shop'\ncommand = {command}\n");
        }
        fs::write(self.path("daemon.toml"), config)?;
        let mut daemon = self.command(bin);
        daemon
            .args(["daemon", "--config"])
            .arg(self.path("daemon.toml"))
            .stderr(File::create(self.path("log"))?);
        daemon
            .spawn()
            .with_context(|| format!("cannot start {}; build it, or name it with --bin", bin.display()))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// The baseline. Its folder stays, as a session's does: deleting one would slow the next sample.
    pub async fn add_worktree(&self, number: u32) -> Result<Duration> {
        self.flush().await?;
        let started = Instant::now();
        self.sh(&format!("exec git worktree add -qb bare{number} ../bare{number}")).await?;
        Ok(started.elapsed())
    }

    /// Keeps one sample's writes out of the next one's time.
    pub async fn flush(&self) -> Result<()> {
        self.sh("sync -f .").await
    }

    async fn sh(&self, script: &str) -> Result<()> {
        let status =
            self.command("sh".as_ref()).args(["-ec", script]).current_dir(self.path("shop")).status().await?;
        ensure!(status.success(), "`{script}` failed");
        Ok(())
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", self.0.path());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}
