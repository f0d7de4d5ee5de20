//! A user with an empty home, who types commands.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Finished, Hub, agenthub, isolated, run};

pub struct Shell {
    home: TempDir,
    variables: Vec<(String, String)>,
}

impl Shell {
    pub fn new() -> Self {
        Self { home: TempDir::new().unwrap(), variables: Vec::new() }
    }

    /// A shell whose environment names `hub` and its owner token.
    pub fn owning(hub: &Hub) -> Self {
        Self::new().with("AGENTHUB_URL", hub.url()).with("AGENTHUB_TOKEN", hub.owner_token())
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// Puts a shell script in `~/bin`, which is the `PATH` of [`user`](super::up_session::user).
    pub fn install(&self, name: &str, script: &str) {
        std::fs::create_dir_all(self.home().join("bin")).unwrap();
        // Not written by this process, whose other threads' children could hold it open and so make it busy.
        let mut writer = isolated("sh", self.home());
        writer.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"bin/$0" && chmod +x "bin/$0""#, name, script]);
        assert!(writer.status().unwrap().success());
    }

    /// `agenthub`, with the words of `line` as its arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = agenthub(self.home());
        command.args(line.split_whitespace()).envs(self.variables.iter().cloned());
        command
    }

    pub async fn run(&self, line: &str) -> Finished {
        run(&mut self.command(line)).await
    }

    pub async fn json(&self, line: &str) -> Value {
        json_of(&mut self.command(line)).await
    }
}

pub async fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&run(command.arg("--json")).await.success()).unwrap()
}

/// A standard input that holds `bytes`.
pub fn input(bytes: impl AsRef<[u8]>) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file.rewind().unwrap();
    file
}

pub fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().permissions().mode() & 0o777
}

#[track_caller]
pub fn assert_says(output: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(output.contains(phrase), "expected {phrase:?} in:\n{output}");
    }
}
