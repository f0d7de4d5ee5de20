//! One sandbox, described without regard to the system that enforces it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::view::{Entry, View};
use super::{bubblewrap, seatbelt};
use crate::environment::Environment;
use crate::process::tree::Launch;

const ON_MACOS: bool = cfg!(target_os = "macos");

pub struct Cell {
    pub view: View,
    pub environment: Environment,
    /// The one loopback port that can be reached.
    pub port: u16,
    /// Holds the home and the sandbox's own files, and is not seen from inside.
    pub dir: PathBuf,
}

impl Cell {
    /// Adds a home under `dir`, which is empty the first time, and an environment made from nothing.
    pub fn new(mut view: View, dir: PathBuf, search_path: &OsStr, port: u16) -> io::Result<Self> {
        let home = dir.join("home");
        // macOS cannot give a process a `/tmp` of its own.
        let scratch = if ON_MACOS { dir.join("tmp") } else { "/tmp".into() };
        for writable in std::iter::once(&home).chain(ON_MACOS.then_some(&scratch)) {
            fs::create_dir_all(writable)?;
            fs::set_permissions(writable, Permissions::from_mode(0o700))?;
            view.set(writable, Entry::Writable);
        }
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        let variables: [(_, OsString); 7] = [
            ("HOME", home.into()),
            ("PATH", search_path.into()),
            ("TMPDIR", scratch.clone().into()),
            // Claude Code ignores TMPDIR.
            ("CLAUDE_CODE_TMPDIR", scratch.into()),
            ("USER", "agent".into()),
            ("SHELL", shell.into()),
            ("LANG", if ON_MACOS { "en_US.UTF-8" } else { "C.UTF-8" }.into()),
        ];
        let environment = Environment::only(variables.map(|(name, value)| (name.into(), value)));
        Ok(Self { view, environment, port, dir })
    }

    pub fn launch(&self, program: &Path, dir: &Path) -> io::Result<Launch> {
        if ON_MACOS {
            Ok(seatbelt::launch(self, program, dir))
        } else {
            bubblewrap::launch(self, program, dir)
        }
    }
}
