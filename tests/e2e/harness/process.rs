//! Child processes that see nothing of the developer's environment and never outlive their test.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};

use super::wait::{eventually, until};

/// A missing service is a failure, never a skipped test.
pub fn required_env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run the tests with tests/run"))
}

pub fn agenthub_bin() -> PathBuf {
    required_env("AGENTHUB_BIN").into()
}

/// A command that runs in `home`, with only `PATH` and `HOME` set and nothing on its standard input.
pub fn isolated(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", required_env("PATH")).env("HOME", home);
    command.current_dir(home).stdin(Stdio::null());
    command
}

/// The binary under test, [`isolated`].
pub fn agenthub(home: &Path) -> Command {
    isolated(agenthub_bin(), home)
}

/// Runs a command to its end.
pub async fn run(command: &mut Command) -> Finished {
    Process::spawn(command).finish().await
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout
    }

    /// The standard error of a command that must have failed, without panicking.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(!self.status.success() && !self.stderr.contains("panicked"), "{self:#?}");
        self.stderr
    }
}

/// A running process. Dropping it kills it, and prints its output if the test is failing.
pub struct Process {
    label: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let label = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {label}: {error}"));
        let stdout = Capture::start(child.stdout.take().unwrap());
        let stderr = Capture::start(child.stderr.take().unwrap());
        Self { label, child, stdout, stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for a whole line that contains `needle`, on either stream, and returns it.
    pub async fn line_with(&mut self, needle: &str) -> String {
        eventually(&format!("{needle:?} from {}", self.label), async || {
            let ended = self.is_drained();
            let found = [self.stdout(), self.stderr()].iter().find_map(|output| {
                let mut lines = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
                lines.find(|line| line.contains(needle)).map(str::to_owned)
            });
            assert!(found.is_some() || !ended, "{} ended without printing {needle:?}", self.label);
            found
        })
        .await
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been reaped, its id may belong to another process.
        if self.is_running() {
            kill_process(self.pid(), signal).unwrap();
        }
    }

    /// `kill -9`. The process is gone when this returns.
    pub fn kill(&mut self) {
        self.end_with(Signal::KILL);
    }

    pub fn end_with(&mut self, signal: Signal) {
        self.signal(signal);
        self.child.wait().unwrap();
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&mut self) -> Finished {
        self.signal(Signal::TERM);
        self.finish().await
    }

    /// Waits for the process to end by itself.
    pub async fn finish(&mut self) -> Finished {
        until(&format!("the end of {}", self.label), async || !self.is_running() && self.is_drained()).await;
        Finished { status: self.child.wait().unwrap(), stdout: self.stdout(), stderr: self.stderr() }
    }

    fn is_drained(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("──── {}\n{}{}", self.label, self.stdout(), self.stderr());
        }
    }
}

/// Drains a pipe on a thread of its own, so that the process never blocks on its output.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn start(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = std::thread::spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                sink.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}
