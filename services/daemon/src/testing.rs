//! Fixtures for the unit tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use agenthub_protocol::frame::Assignment;
use serde_json::{Value, json};

/// A `run` frame, with the fields of `change` in place of the usual ones.
pub fn run_frame(change: Value) -> Value {
    let mut run = json!({
        "type": "run", "run": "run_1", "attempt": 1, "token": "ahr_1", "agent": "bot", "platform": "tracker",
        "thread": "issue:7", "access": "write", "actions": ["reply"], "session": {"id": "ses_1"},
        "messages": [{"author": {"id": "u7"}, "text": "@bot hello"}], "material": [],
    });
    run.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
    run
}

pub fn assignment(change: Value) -> Assignment {
    serde_json::from_value(run_frame(change)).unwrap()
}

/// Runs a script that must succeed, with a git identity and none of the machine's git settings.
pub fn sh(dir: &Path, script: &str) -> String {
    let identity = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
    let output = Command::new("/bin/sh")
        .args(["-ec", script])
        .current_dir(dir)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .envs(identity.map(|name| (name, "owner")))
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// Makes a repository under `root`, with `README` and `app/main` committed on `main`.
pub fn repository(root: &Path) -> PathBuf {
    sh(
        root,
        "git init -qb main shop; cd shop; mkdir app; echo one | tee README >app/main; git add .; git commit -qm one",
    );
    root.join("shop")
}
