//! Tries the sandbox out, on files and ports made for the purpose.
//!
//! Each thing that must fail has a twin that must succeed, so that a sandbox in which nothing works
//! does not pass.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::cell::Cell;
use super::view::{Entry, View};

/// `agenthub __probe DIR OPEN_PORT OTHER_PORT`
pub const SUBCOMMAND: &str = "__probe";
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_REPORT: u64 = 4096;
const HOLDS: &str = "it holds";
const ADVICE: &str = if cfg!(target_os = "macos") {
    "It needs /usr/bin/sandbox-exec, and a daemon that is not in a sandbox itself"
} else {
    "It needs bubblewrap 0.8 or later, and permission to make user namespaces"
};

/// `binary` is this program. An error says what is wrong and what to do.
pub async fn check(binary: &Path) -> Result<(), String> {
    let report = timeout(PATIENCE, report(binary)).await.unwrap_or_else(|late| Err(late.into()));
    match report {
        Ok(report) if report == HOLDS => Ok(()),
        Ok(report) if !report.is_empty() => Err(format!("the sandbox does not hold: {report}. {ADVICE}")),
        Ok(_) => Err(format!("the sandbox runs no program. {ADVICE}")),
        Err(error) => Err(format!("the sandbox cannot start: {error}. {ADVICE}")),
    }
}

async fn report(binary: &Path) -> io::Result<String> {
    let temporary = tempfile::tempdir()?;
    let dir = temporary.path().canonicalize()?;
    let shown = dir.join("shown");
    fs::create_dir(&shown)?;
    fs::write(shown.join("file"), "")?;
    fs::write(dir.join("file"), "")?;
    let (open, other) =
        (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    let ports = [open.local_addr()?.port(), other.local_addr()?.port()];

    let mut view = View::of_system(std::slice::from_ref(&dir));
    view.show(binary);
    view.set(&shown, Entry::ReadOnly);
    let mut launch = Cell::new(view, dir.clone(), "/usr/bin".as_ref(), ports[0])?.launch(binary, &shown)?;
    launch.command.arg(SUBCOMMAND).arg(&dir).args(ports.map(|port| port.to_string()));
    let (tree, pipes) = launch.start(None).await?;
    let mut report = String::new();
    pipes.stdout.take(LONGEST_REPORT).read_to_string(&mut report).await?;
    tree.end().await;
    Ok(report)
}

/// Runs inside, and prints what went otherwise than it should.
pub fn attempt_all(args: &[OsString]) -> io::Result<()> {
    let [dir, open, other] = args else { return Err(io::Error::other("only the daemon starts a probe")) };
    let dir = Path::new(dir);
    let connects = |port: &OsString| {
        let port = port.to_string_lossy().parse();
        port.is_ok_and(|port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())
    };
    let faults = [
        (fs::write(dir.join("shown/file"), "x").is_ok(), "a read-only file can be written"),
        (fs::write(dir.join("home/file"), "x").is_err(), "its home cannot be written"),
        (fs::read(dir.join("file")).is_ok(), "a file outside can be read"),
        (fs::read(dir.join("shown/file")).is_err(), "a file inside cannot be read"),
        (connects(other), "another port can be reached"),
        (!connects(open), "the daemon cannot be reached"),
    ];
    let faults: Vec<_> = faults.into_iter().filter_map(|(found, fault)| found.then_some(fault)).collect();
    write!(io::stdout(), "{}", if faults.is_empty() { HOLDS.to_owned() } else { faults.join(", ") })?;
    io::stdout().flush()
}
