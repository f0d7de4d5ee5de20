//! The daemon's own git calls. They run no hook and no file monitor, and never ask a question.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::time::timeout;

use crate::environment::Environment;
use crate::state::Lock;

const TIMEOUT: Duration = Duration::from_secs(600);
pub const LARGEST_OUTPUT: u64 = 64 << 20;
const LONGEST_COMPLAINT: u64 = 4 << 10;
const SETTINGS: [&str; 11] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "submodule.recurse=false",
    // Half of a split index would be written to the owner's git directory.
    "core.splitIndex=false",
    "core.safecrlf=false",
    "rerere.enabled=false",
    "credential.interactive=false",
    "i18n.commitEncoding=UTF-8",
    "checkout.workers=0",
    // The reply will name the branch, so its commit must outlast a power cut.
    "core.fsync=loose-object,reference",
    "core.fsyncMethod=batch",
];
const VARIABLES: [(&str, &str); 8] = [
    ("LC_ALL", "C"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_DEFAULT_REF_FORMAT", "files"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GCM_INTERACTIVE", "never"),
    // ssh puts every question to this program, which refuses, and none to the terminal.
    ("SSH_ASKPASS", "false"),
    ("SSH_ASKPASS_REQUIRE", "force"),
];

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("`git {verb}` failed ({status}): {stderr:?}")]
    Failed { verb: String, status: ExitStatus, stderr: String },
    #[error("git printed more than {} MiB", LARGEST_OUTPUT >> 20)]
    TooMuchOutput,
}

#[derive(Clone)]
pub struct Git<'a> {
    environment: &'a Environment,
    lock: &'a Lock,
    dir: PathBuf,
    options: Vec<OsString>,
    variables: Vec<(&'static str, OsString)>,
}

impl<'a> Git<'a> {
    /// Lets git find the repository around `dir`, which is safe only for the owner's own directories.
    pub fn around(dir: &Path, environment: &'a Environment, lock: &'a Lock) -> Self {
        Self { environment, lock, dir: dir.into(), options: Vec::new(), variables: Vec::new() }
    }

    pub fn naming(mut self, git_dir: &Path) -> Self {
        self.options.extend(["--git-dir".into(), git_dir.into(), "--work-tree=.".into()]);
        self
    }

    pub fn setting(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut setting = OsString::from(format!("{name}="));
        setting.push(value);
        self.options.extend(["-c".into(), setting]);
        self
    }

    pub fn variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    pub fn with_index(self, index: &Path) -> Self {
        self.variable("GIT_INDEX_FILE", index)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The same call from another directory.
    pub fn at(&self, dir: &Path) -> Self {
        Self { dir: dir.into(), ..self.clone() }
    }

    /// A call in another of the owner's repositories.
    pub fn elsewhere(&self, dir: &Path) -> Self {
        Self::around(dir, self.environment, self.lock)
    }

    /// Returns what the command printed, without its last newline.
    pub async fn run(&self, args: &[&str]) -> Result<String, GitError> {
        Ok(as_text(&self.bytes(args).await?))
    }

    /// Runs a command that asks a question, to which git says no with status 1.
    pub async fn ask(&self, args: &[&str]) -> Result<Option<String>, GitError> {
        match self.run(args).await {
            Err(GitError::Failed { status, .. }) if status.code() == Some(1) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub async fn resolve(&self, revision: &str) -> Result<Option<String>, GitError> {
        self.ask(&["rev-parse", "--quiet", "--verify", revision]).await
    }

    pub async fn tip(&self, branch: &str) -> Result<Option<String>, GitError> {
        self.resolve(&format!("refs/heads/{branch}")).await
    }

    pub async fn tree_of(&self, commit: &str) -> Result<String, GitError> {
        self.run(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")]).await
    }

    /// A commit that the repository lacks is nobody's ancestor.
    pub async fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        self.run(&["merge-base", "--is-ancestor", older, newer]).await.is_ok()
    }

    pub async fn bytes(&self, args: &[&str]) -> Result<Vec<u8>, GitError> {
        self.output(args, self.lock.share()?, &[]).await
    }

    pub async fn feed(&self, args: &[&str], input: impl AsRef<[u8]>) -> Result<Vec<u8>, GitError> {
        self.output(args, Stdio::piped(), input.as_ref()).await
    }

    /// `git update-index` for any number of paths, whatever their names.
    pub async fn update_index(&self, options: &[&str], paths: &[PathBuf]) -> Result<(), GitError> {
        if !paths.is_empty() {
            let input: Vec<_> =
                paths.iter().map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
            self.feed(&[&["update-index"], options, &["-z", "--stdin"]].concat(), input.concat()).await?;
        }
        Ok(())
    }

    async fn output(&self, args: &[&str], stdin: Stdio, input: &[u8]) -> Result<Vec<u8>, GitError> {
        let mut command = self.environment.command("git");
        command.arg("-C").arg(&self.dir).args(&self.options);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(args);
        command.envs(VARIABLES).envs(self.variables.iter().cloned());
        let mut child = Running(command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
        let (stdin, Some(stdout), Some(mut stderr)) =
            (child.0.stdin.take(), child.0.stdout.take(), child.0.stderr.take())
        else {
            unreachable!("both are piped")
        };
        let (mut printed, mut complaint) = (Vec::new(), Vec::new());
        let write = async {
            if let Some(mut stdin) = stdin {
                // If git stops reading, its status says why.
                let _ = stdin.write_all(input).await;
            }
            Ok(())
        };
        let read = async {
            let size = stdout.take(LARGEST_OUTPUT).read_to_end(&mut printed).await?;
            if (size as u64) < LARGEST_OUTPUT { Ok(()) } else { Err(GitError::TooMuchOutput) }
        };
        let listen = async {
            (&mut stderr).take(LONGEST_COMPLAINT).read_to_end(&mut complaint).await?;
            Ok(tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await?)
        };
        let exit = async {
            tokio::try_join!(write, read, listen)?;
            Ok::<_, GitError>(child.0.wait().await?)
        };
        let status = timeout(TIMEOUT, exit).await.map_err(io::Error::from)??;
        if !status.success() {
            return Err(GitError::Failed { verb: args[0].to_owned(), status, stderr: as_text(&complaint) });
        }
        Ok(printed)
    }
}

/// Ends a call that nobody waits for any more, with its helpers. On SIGTERM git removes its lock files.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(group, Signal::TERM);
        }
    }
}

pub fn as_text(output: &[u8]) -> String {
    String::from_utf8_lossy(output.strip_suffix(b"\n").unwrap_or(output)).into_owned()
}

pub fn as_path(name: &[u8]) -> PathBuf {
    OsStr::from_bytes(name).into()
}

/// The entries of an output made with `-z`.
pub fn entries(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|entry| !entry.is_empty())
}
