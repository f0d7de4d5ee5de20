//! Why a run gets no files, and what its thread is told.

use std::io;
use std::path::PathBuf;

use tracing::warn;

use super::changes::{MOST_BYTES, MOST_FILES};
use super::extras::MOST_COPIED_BYTES;
use super::git::GitError;
use crate::error::Halt;

pub enum Error {
    Git(GitError),
    /// With the file or folder that is most to blame.
    TooMuchUncommitted(PathBuf),
    Copy(io::Error),
    /// With what happened to it.
    Setup(String),
    NoReadRef,
    ReadRefIsASessions,
    Halt(Halt),
}

impl From<GitError> for Error {
    fn from(error: GitError) -> Self {
        Self::Git(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Git(error.into())
    }
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        let (code, message) = match error {
            Error::Halt(halt) => return halt,
            Error::Git(error) => return Self::local("workspace", "prepare the agent's working copy", &error),
            Error::TooMuchUncommitted(path) => {
                warn!(?path, "too much is uncommitted here: ignore, commit or move it");
                let message = format!(
                    "The agent's workspace has more than {} MiB or {MOST_FILES} files that are neither committed \
                     nor ignored. Its owner must ignore, commit or move some; the daemon's log names the largest.",
                    MOST_BYTES >> 20
                );
                ("workspace_too_large", message)
            }
            Error::Copy(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                let most = MOST_COPIED_BYTES >> 30;
                let message = format!(
                    "The agent's `copy` setting names more than {most} GiB. Its owner must name less."
                );
                ("workspace_too_large", message)
            }
            Error::Copy(error) => return Self::local("setup", "apply the agent's `copy` setting", &error),
            Error::Setup(what) => {
                let message = format!(
                    "The agent's `setup` command {what}, so nothing was run. The daemon's log says where its \
                     output is. The next mention tries it again."
                );
                ("setup", message)
            }
            Error::NoReadRef => {
                let message =
                    "The agent's `read_ref` names no commit in its workspace. Its owner must fix that.";
                ("read_ref", message.to_owned())
            }
            Error::ReadRefIsASessions => {
                let message = "The agent's `read_ref` is on an agent's branch just now, which a `read` run may not \
                     see. Its owner must switch branches, or set `read_ref` to a branch such as `main`.";
                ("read_ref", message.to_owned())
            }
        };
        Self::failed(code, message)
    }
}
