//! A run's programs, which end with all their descendants when the run does, or when the daemon dies.
//!
//! Each program is the child of a *supervisor*: this binary again, which waits for a socket from the
//! daemon to close and then ends everything below it. The kernel closes that socket however the daemon
//! dies, so no process id is stored to be reused by a stranger later. The supervisor shares the
//! session's lock, so the next attempt cannot enter the worktree while anything of this one lives.
//!
//! ```text
//! tree         the daemon's side: starting a supervisor, and ending it
//! supervisor   the other side
//! lifeline     the socket between the two
//! descendants  finding what is left, on each system
//! own_binary   running this binary after an upgrade has replaced it
//! ```

mod descendants;
mod lifeline;
pub mod own_binary;
pub mod supervisor;
pub mod tree;

use std::io;
use std::path::Path;
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::timeout;
use tracing::warn;

use self::tree::{Launch, Pipes, Tree};
use crate::agent::Agent;
use crate::control::Control;
use crate::environment::Environment;
use crate::error::Halt;
use crate::relay::Relay;
use crate::sandbox::{Confinement, ModelRoute};
use crate::state::{self, Session};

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
    pub confinement: Option<&'a Confinement>,
}

/// What to do with the program once a driver has nothing more to read from it.
pub enum Then {
    AwaitExit,
    End,
}

pub struct Exit {
    /// `None` where the daemon ended the program.
    pub status: Option<ExitStatus>,
    stderr: Vec<u8>,
}

impl Exit {
    /// Saves what a failed program said. It can hold comment text and secrets, so it goes neither
    /// to the thread nor to the log.
    pub async fn keep(self, session: &Session, reported: &str) {
        let path = session.dir.join("stderr.log");
        match state::write_durably(path.clone(), [&self.stderr, reported.as_bytes()].concat()).await {
            Ok(()) => warn!("the program's error output is in {}", path.display()),
            Err(error) => warn!(%error, "cannot save the program's error output"),
        }
    }
}

impl Launcher<'_> {
    pub fn is_confined(&self) -> bool {
        self.confinement.is_some()
    }

    /// Where a confined agent reaches its model.
    pub fn model_route(&self) -> Option<ModelRoute> {
        self.confinement?.model_route()
    }

    /// Runs the program while `talk` speaks to it. All its descendants have ended when this returns.
    pub async fn run<Talk: Future<Output = Then>>(
        &self,
        args: &[String],
        env: &[(&str, &str)],
        talk: impl FnOnce(ChildStdin, ChildStdout) -> Talk,
    ) -> Result<Exit, Halt> {
        let cannot_run = |error| Halt::local("spawn", "run the agent's program", &error);
        let launch = self.launch(args, env).map_err(cannot_run)?;
        let (mut tree, Pipes { stdin, stdout, stderr }) =
            start(launch, self.session, self.control).await?.map_err(cannot_run)?;
        let door = tree.door.take().zip(self.confinement);
        let serve = OptionFuture::from(door.map(|(listener, confinement)| confinement.serve(listener)));
        let mut tail = Vec::new();
        let work = async {
            let mut talk = pin!(talk(stdin, stdout).fuse());
            let exit = async {
                tokio::select! {
                    status = exit(&mut tree, &mut talk) => Ok(status),
                    halt = self.relay.watchdog.expired() => Err(halt),
                }
            };
            let ending = self.control.unless_stopped(beside(exit, serve)).await;
            // The pipes stay open, or a program that prints while it cleans up would die of SIGPIPE.
            beside(tree.end(), talk).await;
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

    pub async fn keep_diagnostics(&self, exit: Exit, reported: &str) {
        exit.keep(self.session, reported).await;
    }

    fn launch(&self, args: &[String], env: &[(&str, &str)]) -> io::Result<Launch> {
        let program = &self.agent.program;
        let mut launch = match self.confinement {
            Some(confinement) => confinement.launch(program, self.dir)?,
            None => Launch::unconfined(self.environment, program, self.dir),
        };
        launch
            .command
            .args(&self.agent.args)
            .args(args)
            .envs(env.iter().copied())
            .env("AGENTHUB_WORKTREE", &self.session.worktree)
            .env("AGENTHUB_URL", self.relay_url)
            .envs(self.traceparent.filter(|value| is_traceparent(value)).map(|value| ("TRACEPARENT", value)))
            .env("AGENTHUB_RUN_TOKEN", self.relay.token().expose());
        Ok(launch)
    }
}

/// Runs one of the owner's own commands for a run, never confined.
pub struct Chore<'a> {
    pub environment: &'a Environment,
    pub session: &'a Session,
    pub control: &'a Control,
    pub dir: &'a Path,
}

impl Chore<'_> {
    /// The program gets no input. All its descendants have ended when this returns.
    pub async fn run(&self, command: &[String], limit: Duration) -> Result<Exit, Halt> {
        let cannot_run = |error| Halt::local("spawn", "run a command of its config", &error);
        let (program, args) =
            command.split_first().ok_or_else(|| cannot_run(io::Error::other("it is empty")))?;
        let mut launch = Launch::unconfined(self.environment, Path::new(program), self.dir);
        launch.command.args(args);
        let (mut tree, Pipes { stdin, stdout, stderr }) =
            start(launch, self.session, self.control).await?.map_err(cannot_run)?;
        drop(stdin);
        let (mut printed, mut errors) = (Vec::new(), Vec::new());
        let work = async {
            let ending = self.control.unless_stopped(timeout(limit, tree.wait())).await;
            tree.end().await;
            ending
        };
        let read = async { tokio::join!(keep_tail(stdout, &mut printed), keep_tail(stderr, &mut errors)) };
        let status = beside(work, read).await?.ok().transpose().map_err(cannot_run)?;
        Ok(Exit { status, stderr: [printed, errors].concat() })
    }
}

/// A start that has begun is not cut short: the program may be running already, and only its tree
/// can wait for its end.
async fn start(
    launch: Launch,
    session: &Session,
    control: &Control,
) -> Result<io::Result<(Tree, Pipes)>, Halt> {
    control.unless_stopped(async {}).await?;
    Ok(launch.start(Some(&session.lock)).await)
}

/// The hub chooses this value, and must not be able to put anything else into an agent's environment.
fn is_traceparent(value: &str) -> bool {
    value.split('-').map(str::len).eq([2, 32, 16, 2])
        && value.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

async fn exit(
    tree: &mut Tree,
    talk: &mut (impl Future<Output = Then> + Unpin),
) -> io::Result<Option<ExitStatus>> {
    tokio::select! {
        then = &mut *talk => match then {
            Then::AwaitExit => tree.wait().await.map(Some),
            Then::End => Ok(None),
        },
        status = tree.wait() => {
            let _ = timeout(LINGER, talk).await;
            status.map(Some)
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

async fn keep_tail(mut output: impl AsyncRead + Unpin, tail: &mut Vec<u8>) {
    let mut chunk = vec![0; STDERR_TAIL];
    while let Ok(read @ 1..) = output.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..read]);
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL));
    }
}
