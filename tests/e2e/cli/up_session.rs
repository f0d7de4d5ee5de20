//! A repository, `agenthub up` running in it, and the calls that its page makes.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::shell::Shell;
use crate::harness::{Client, Process, eventually, isolated, run, text};

/// A user whose `PATH` has git and no agent CLI.
pub async fn user() -> Shell {
    let shell = Shell::new();
    let bin = shell.home().join("bin");
    std::fs::create_dir(&bin).unwrap();
    let git = run(isolated("sh", shell.home()).args(["-c", "command -v git"])).await.success();
    std::os::unix::fs::symlink(git.trim(), bin.join("git")).unwrap();
    shell.with("PATH", bin.to_str().unwrap())
}

pub async fn git(folder: &Path, line: &str) -> String {
    let identity = ["-c", "user.name=Alice", "-c", "user.email=alice@example.com"];
    run(isolated("git", folder).args(identity).args(line.split(' '))).await.success()
}

/// A repository with one commit, and a folder `src`.
pub async fn repository(shell: &Shell, name: &str) -> PathBuf {
    shell.write(&format!("{name}/src/refund.txt"), "10");
    let folder = shell.home().join(name);
    for line in ["init", "add .", "commit -m First"] {
        git(&folder, line).await;
    }
    folder
}

pub fn command_in(shell: &Shell, folder: &Path, line: &str) -> Command {
    let mut command = shell.command(line);
    command.current_dir(folder);
    command
}

pub struct Up {
    pub process: Process,
    /// What `--json` printed.
    pub started: Value,
    /// A browser without the key.
    pub stranger: Client,
    pub key: String,
}

impl Up {
    pub async fn start(shell: &Shell, folder: &Path) -> Self {
        let mut process = Process::spawn(&mut command_in(shell, folder, "up --json"));
        let started: Value = serde_json::from_str(&process.line_with("#key=").await).unwrap();
        let (origin, key) = text(&started["page"]).split_once("/#key=").unwrap();
        Self { stranger: Client::new(origin, []), key: key.to_owned(), process, started }
    }

    pub fn page(&self) -> Client {
        self.stranger.bearer(&self.key)
    }

    /// Posts in a thread, or starts one, and returns its number.
    pub async fn post(&self, thread: Option<u64>, text: &str) -> u64 {
        let posted = self.page().post("/api/comments", json!({"thread": thread, "text": text})).await;
        posted.expect(201)["thread"].as_u64().unwrap()
    }

    pub async fn view(&self, thread: u64) -> Value {
        self.page().get(&format!("/api/view?thread={thread}")).await.expect(200)
    }

    /// Waits until a thread's entries match `patterns`, one for one.
    pub async fn entries(&self, thread: u64, patterns: Value) -> Value {
        eventually(&format!("the entries {patterns}"), async || {
            Some(self.view(thread).await["entries"].take())
                .filter(|entries| crate::harness::has(entries, &patterns))
        })
        .await
    }

    pub async fn press_ctrl_c(&mut self) {
        self.process.signal(Signal::INT);
        self.process.finish().await.success();
    }
}
