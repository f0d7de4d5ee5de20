//! An agent's process group, which ends when its run does, or when the daemon dies.
//!
//! Beside each agent runs a *guard*: a shell that waits for a pipe from the daemon to close, and then
//! ends the group. The kernel closes that pipe however the daemon dies, so no process id is stored
//! to be reused by a stranger later. The guard shares the session's lock, so the next attempt cannot
//! enter the worktree while the group lives. A parent-death signal would reach only the group's
//! leader, and only on Linux.

use std::io;
use std::path::Path;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::FutureExt;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::time::timeout;
use tracing::warn;

use crate::agent::Agent;
use crate::control::Control;
use crate::environment::Environment;
use crate::error::Halt;
use crate::relay::Relay;
use crate::state::{self, Session};

/// Reads the group's id, waits for the end of its input, and gives the group two seconds between
/// SIGTERM and SIGKILL. It ignores the signals that a service manager sends to every process.
const GUARD: &str = r#"
trap '' HUP INT TERM
read -r group || exit 0
read -r _
kill -s TERM -- "-$group" || exit 0
tries=0
while [ "$tries" -lt 40 ]; do
    sleep 0.05
    kill -s 0 -- "-$group" || exit 0
    tries=$((tries + 1))
done
kill -s KILL -- "-$group"
exit 0
"#;
const GUARD_PATIENCE: Duration = Duration::from_secs(10);
/// How long output may still arrive after the program exits, from a child that holds its stdout.
const LINGER: Duration = Duration::from_secs(1);
const STDERR_TAIL: usize = 16 << 10;

/// Starts the agent's program for one attempt.
pub struct Launcher<'a> {
    pub agent: &'a Agent,
    pub environment: &'a Environment,
    pub session: &'a Session,
    pub dir: &'a Path,
    pub relay: &'a Relay,
    /// Where the agent reaches `relay`.
    pub relay_url: &'a str,
    pub traceparent: Option<&'a str>,
    pub control: &'a Control,
}

/// What to do with the program once a driver has nothing more to read from it.
pub enum Then {
    AwaitExit,
    End,
}

pub struct Exit {
    /// `None` where the driver ended the program.
    pub status: Option<ExitStatus>,
    stderr: Vec<u8>,
}

impl Launcher<'_> {
    /// Runs the program while `talk` speaks to it. Its whole group has ended when this returns.
    pub async fn run<Talk: Future<Output = Then>>(
        &self,
        args: &[String],
        env: &[(&str, &str)],
        talk: impl FnOnce(ChildStdin, ChildStdout) -> Talk,
    ) -> Result<Exit, Halt> {
        let cannot_run = |error| Halt::local("spawn", "run the agent's program", &error);
        self.control.unless_stopped(async {}).await?;
        let (mut group, stdin, stdout, stderr) = self.spawn(args, env).await.map_err(cannot_run)?;
        let mut tail = Vec::new();
        let work = async {
            let mut talk = pin!(talk(stdin, stdout).fuse());
            let exit = async {
                tokio::select! {
                    status = group.exit(&mut talk) => Ok(status),
                    halt = self.relay.watchdog.expired() => Err(halt),
                }
            };
            let ending = self.control.unless_stopped(exit).await;
            // The pipes stay open, or a program that prints while it cleans up would die of SIGPIPE.
            beside(group.end(), talk).await;
            ending
        };
        let ending = beside(work, keep_tail(stderr, &mut tail)).await;
        match ending? {
            Ok(status) => Ok(Exit { status: status.map_err(cannot_run)?, stderr: tail }),
            Err(halt) => {
                self.keep_diagnostics(Exit { status: None, stderr: tail }, "").await;
                Err(halt)
            }
        }
    }

    /// Saves what a failed program said. It can hold comment text and secrets, so it goes neither
    /// to the thread nor to the log.
    pub async fn keep_diagnostics(&self, exit: Exit, reported: &str) {
        let path = self.session.dir.join("stderr.log");
        match state::write_durably(path.clone(), [&exit.stderr, reported.as_bytes()].concat()).await {
            Ok(()) => warn!("the agent's error output is in {}", path.display()),
            Err(error) => warn!(%error, "cannot save the agent's error output"),
        }
    }

    async fn spawn(
        &self,
        args: &[String],
        env: &[(&str, &str)],
    ) -> io::Result<(Group, ChildStdin, ChildStdout, ChildStderr)> {
        let mut guard = self
            .environment
            .command("/bin/sh")
            .args(["-c", GUARD])
            .stdin(Stdio::piped())
            .stdout(self.session.lock.share()?)
            .stderr(Stdio::null())
            .spawn()?;
        let mut leader = self
            .environment
            .command(&self.agent.program)
            .args(&self.agent.args)
            .args(args)
            .envs(env.iter().copied())
            .current_dir(self.dir)
            .env("PWD", self.dir)
            .env("AGENTHUB_WORKTREE", &self.session.worktree)
            .env("AGENTHUB_URL", self.relay_url)
            .envs(self.traceparent.filter(|value| is_traceparent(value)).map(|value| ("TRACEPARENT", value)))
            .env("AGENTHUB_RUN_TOKEN", self.relay.token().expose())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let id = leader.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("it was just spawned");
        let (Some(lifeline), Some(stdin), Some(stdout), Some(stderr)) =
            (&mut guard.stdin, leader.stdin.take(), leader.stdout.take(), leader.stderr.take())
        else {
            unreachable!("all four are piped")
        };
        lifeline.write_all(format!("{}\n", id.as_raw_nonzero()).as_bytes()).await?;
        Ok((Group { id, leader, guard }, stdin, stdout, stderr))
    }
}

/// The hub chooses this value, and must not be able to put anything else into an agent's environment.
fn is_traceparent(value: &str) -> bool {
    value.split('-').map(str::len).eq([2, 32, 16, 2])
        && value.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

struct Group {
    id: Pid,
    leader: Child,
    guard: Child,
}

impl Group {
    async fn exit(
        &mut self,
        talk: &mut (impl Future<Output = Then> + Unpin),
    ) -> io::Result<Option<ExitStatus>> {
        tokio::select! {
            then = &mut *talk => match then {
                Then::AwaitExit => self.leader.wait().await.map(Some),
                Then::End => Ok(None),
            },
            status = self.leader.wait() => {
                let _ = timeout(LINGER, talk).await;
                status.map(Some)
            }
        }
    }

    async fn end(mut self) {
        drop(self.guard.stdin.take());
        // The leader is reaped meanwhile, since a zombie would count as a member of the group.
        let guarded = beside(timeout(GUARD_PATIENCE, self.guard.wait()), self.leader.wait()).await;
        if !matches!(guarded, Ok(Ok(status)) if status.success()) {
            warn!("the agent's guard was killed or is stuck; killing the agent directly");
            let _ = self.guard.start_kill();
            let _ = kill_process_group(self.id, Signal::KILL);
        }
    }
}

/// Drives `side` for as long as `main` runs, and no longer.
pub async fn beside<T>(main: impl Future<Output = T>, side: impl Future) -> T {
    let side = async {
        side.await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = side => never,
        output = main => output,
    }
}

async fn keep_tail(mut stderr: ChildStderr, tail: &mut Vec<u8>) {
    let mut chunk = vec![0; STDERR_TAIL];
    while let Ok(read @ 1..) = stderr.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..read]);
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL));
    }
}
