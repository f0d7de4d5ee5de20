//! A supervisor and everything below it, as the daemon sees them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::net::TcpListener;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use tracing::warn;

use super::lifeline::Lifeline;
use super::{keep_tail, own_binary, supervisor};
use crate::environment::Environment;
use crate::state::Lock;

/// The time between SIGTERM and SIGKILL. A cancelled run must be dead within a second.
const GRACE_MILLIS: i32 = 500;
const START_PATIENCE: Duration = Duration::from_secs(60);
const END_PATIENCE: Duration = Duration::from_secs(10);

/// A command line that starts a supervisor and ends in its program, to which arguments can be added.
pub struct Launch {
    pub command: Command,
    grace_millis: i32,
}

pub struct Tree {
    supervisor: Child,
    lifeline: Lifeline,
    /// The program's process group, unless its id belongs to another namespace.
    group: Option<Pid>,
    /// Accepts the connections that are made to the loopback of the tree's own network.
    pub door: Option<TcpListener>,
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

impl Launch {
    pub fn new(command: Command) -> Self {
        Self { command, grace_millis: GRACE_MILLIS }
    }

    pub fn unconfined(environment: &Environment, program: &Path, dir: &Path) -> Self {
        let mut command = environment.command(own_binary::path());
        command.arg0("agenthub").arg(supervisor::BESIDE).arg(program);
        command.current_dir(dir).env("PWD", dir).stdout(Stdio::null());
        Self::new(command)
    }

    /// Dropping the future, like dropping the tree, ends whatever has started.
    pub async fn start(self, lock: Option<&Lock>) -> io::Result<(Tree, Pipes)> {
        let Self { mut command, grace_millis } = self;
        let (ours, theirs) = UnixStream::pair()?;
        let lifeline = Lifeline::new(ours)?;
        let ((their_stdin, stdin), (stdout, their_stdout)) = (io::pipe()?, io::pipe()?);
        let files = [Some(their_stdin.as_fd()), Some(their_stdout.as_fd()), lock.map(Lock::as_fd)];
        lifeline.send(grace_millis, &files.into_iter().flatten().collect::<Vec<_>>())?;
        let mut supervisor = command.stdin(OwnedFd::from(theirs)).stderr(Stdio::piped()).spawn()?;
        // The command holds the supervisor's end of the lifeline, which would hide its death.
        drop(command);
        let stderr = supervisor.stderr.take().expect("it is piped");

        let Ok(Ok((id, mut files))) = timeout(START_PATIENCE, lifeline.receive()).await else {
            // The program has no prompt yet, so these words are the supervisor's or bubblewrap's.
            let mut said = Vec::new();
            let _ = supervisor.start_kill();
            let _ = timeout(END_PATIENCE, keep_tail(stderr, &mut said)).await;
            let said = String::from_utf8_lossy(&said);
            return Err(io::Error::other(format!("the supervisor did not start: {:?}", said.trim())));
        };
        if id < 0 {
            return Err(io::Error::from_raw_os_error(-id));
        }
        let door = files.pop().map(|listener| TcpListener::from_std(listener.into())).transpose()?;
        let pipes = Pipes {
            stdin: ChildStdin::from_std(OwnedFd::from(stdin).into())?,
            stdout: ChildStdout::from_std(OwnedFd::from(stdout).into())?,
            stderr,
        };
        let group = Pid::from_raw(id).filter(|_| door.is_none());
        Ok((Tree { supervisor, lifeline, group, door }, pipes))
    }
}

impl Tree {
    /// Waits for the program itself. Safe to cancel, but it answers only once.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        Ok(ExitStatus::from_raw(self.lifeline.receive().await?.0))
    }

    pub async fn end(self) {
        let Self { mut supervisor, lifeline, group, .. } = self;
        drop(lifeline);
        if !matches!(timeout(END_PATIENCE, supervisor.wait()).await, Ok(Ok(status)) if status.success()) {
            warn!("the program's supervisor was killed or is stuck; some of its processes may be left");
            let _ = supervisor.start_kill();
            let _ = group.map(|group| kill_process_group(group, Signal::KILL));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

    use super::*;

    fn launch(program: &str) -> Launch {
        let environment = Environment::only([("PATH".into(), "/usr/bin:/bin".into())]);
        Launch::unconfined(&environment, Path::new(program), Path::new("/"))
    }

    #[tokio::test]
    async fn a_detached_child_is_asked_to_end_before_it_is_killed() {
        let child = "trap 'echo warned; exit' TERM; echo ready; for _ in $(seq 600); do sleep 0.1; done";
        let mut launch = Launch { grace_millis: 60_000, ..launch("sh") };
        launch.command.args(["-c", r#"setsid sh -c "$0" & exit 7"#, child]);
        let (mut tree, pipes) = launch.start(None).await.unwrap();
        let (mut stdout, mut printed) = (BufReader::new(pipes.stdout), String::new());
        stdout.read_line(&mut printed).await.unwrap();
        assert_eq!(tree.wait().await.unwrap().code(), Some(7));
        tree.end().await;
        stdout.read_to_string(&mut printed).await.unwrap();
        assert_eq!(printed, "ready\nwarned\n");
    }

    #[tokio::test]
    async fn a_missing_program_is_an_error_with_its_cause() {
        let error = launch("/no/such/program").start(None).await.err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::NotFound);
    }
}
