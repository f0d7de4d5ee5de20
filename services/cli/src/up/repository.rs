//! The git repository around the current directory.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

pub struct Repository {
    pub root: PathBuf,
}

impl Repository {
    pub fn here() -> Result<Self> {
        let Output { status, mut stdout, stderr } = git(&["rev-parse", "--show-toplevel"])?;
        ensure!(
            status.success(),
            "`agenthub up` works in a git repository. Change to one, or create one with `git init`.\ngit said: {}",
            String::from_utf8_lossy(&stderr).trim()
        );
        stdout.pop_if(|byte| *byte == b'\n');
        Ok(Self { root: OsString::from_vec(stdout).into() })
    }

    pub fn name(&self) -> String {
        self.root.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The name that the owner commits under.
    pub fn user_name(&self) -> Option<String> {
        let name = String::from_utf8(git(&["config", "user.name"]).ok()?.stdout).ok()?;
        Some(name.trim().to_owned()).filter(|name| !name.is_empty())
    }
}

fn git(args: &[&str]) -> Result<Output> {
    Command::new("git").args(args).output().context("cannot run `git`. Install it, or add it to PATH")
}
