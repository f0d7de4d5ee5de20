//! The hidden subcommands through which the daemon runs its own binary.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use crate::process::supervisor;
use crate::{environment, sandbox};

/// A binary that calls [`run`](crate::run) must call this first, and exit with the code if there is one.
pub fn run_helper() -> Option<ExitCode> {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let (name, args) = args.split_first()?;
    let result = match name.to_str()? {
        supervisor::BESIDE => supervisor::run(None, args),
        supervisor::INSIDE => supervise_inside(args),
        sandbox::probe::SUBCOMMAND => sandbox::probe::attempt_all(args),
        _ => return None,
    };
    Some(result.map_or_else(
        |error| {
            eprintln!("agenthub: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn supervise_inside(args: &[OsString]) -> io::Result<()> {
    let port = args.first().and_then(|port| port.to_str()?.parse().ok());
    let port = port.ok_or_else(|| io::Error::other("a port must come first"))?;
    // The supervisor holds files from outside, and runs as the same user as the agent.
    environment::hide_own_process()?;
    #[cfg(target_os = "linux")]
    sandbox::kernel::restrict()?;
    supervisor::run(Some(port), &args[1..])
}
