//! The supervisor's own process. Its stdin is the lifeline, and its stderr is the program's.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions, wait};
use tokio::signal::unix::{SignalKind, signal};

use super::descendants::Descendants;
use super::lifeline::Lifeline;

/// `agenthub __supervise PROGRAM ARGS…`
pub const BESIDE: &str = "__supervise";
/// `agenthub __supervise-inside PORT PROGRAM ARGS…`, as process 1 of bubblewrap's namespaces.
pub const INSIDE: &str = "__supervise-inside";

const POLL: Duration = Duration::from_millis(5);
/// A process that runs as another user, or hangs in the kernel, outlasts SIGKILL.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

/// With a `port`, it listens there and hands the listener to the daemon. That is a sandbox's only way
/// out, and needs no forwarding.
pub fn run(port: Option<u16>, command_line: &[OsString]) -> io::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(supervise(port, command_line))
}

async fn supervise(port: Option<u16>, command_line: &[OsString]) -> io::Result<()> {
    // A service manager sends these to every process. A handler, unlike ignoring, is not inherited.
    for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::terminate()] {
        drop(signal(kind)?);
    }
    let mut child_ended = signal(SignalKind::child())?;
    let lifeline = Lifeline::new(io::stdin().as_fd().try_clone_to_owned()?)?;
    let (grace_millis, files) = lifeline.receive().await?;
    let mut files = files.into_iter();
    let (Some(stdin), Some(stdout), _lock, [program, args @ ..]) =
        (files.next(), files.next(), files.next(), command_line)
    else {
        return Err(io::Error::other("only the daemon starts a supervisor"));
    };
    let door = port.map(listen).transpose()?;

    let mut command = Command::new(program);
    // In a group of its own, a script's `kill 0` does not reach us.
    command.args(args).stdin(stdin).stdout(stdout).process_group(0);
    let (leader, mut descendants) = match Descendants::spawn(command) {
        Ok(spawned) => spawned,
        Err(error) => {
            return lifeline.send(-error.raw_os_error().unwrap_or(Errno::INVAL.raw_os_error()), &[]);
        }
    };
    // From here on, a daemon that is gone shows as the end of the lifeline.
    let _ = lifeline.send(leader.as_raw_pid(), &door.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    loop {
        tokio::select! {
            _ = lifeline.receive() => break,
            _ = child_ended.recv() => while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG) {
                if child == leader {
                    let _ = lifeline.send(status.as_raw(), &[]);
                }
            },
        }
    }
    end(&mut descendants, Duration::from_millis(grace_millis.unsigned_abs().into()))
}

fn listen(port: u16) -> io::Result<OwnedFd> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    listener.set_nonblocking(true)?;
    Ok(listener.into())
}

fn end(descendants: &mut Descendants, grace: Duration) -> io::Result<()> {
    let deadline = Instant::now() + grace;
    let mut warned = false;
    while descendants.remain() {
        match Instant::now().checked_duration_since(deadline) {
            _ if !warned => descendants.signal(Signal::TERM),
            None => {}
            // Again and again, since one may have forked after the last look.
            Some(overdue) if overdue < KILL_PATIENCE => descendants.signal(Signal::KILL),
            Some(_) => return Err(io::Error::other("some processes cannot be killed")),
        }
        warned = true;
        sleep(POLL);
    }
    Ok(())
}
