//! Speaks to the user's service manager.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;

use super::definition::{Definition, LABEL};

const UNIT: &str = "agenthub.service";
/// Longer than a daemon is given to stop.
const UNLOAD_PATIENCE: Duration = Duration::from_secs(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Systemd,
    Launchd,
}

impl Manager {
    pub const HERE: Self = if cfg!(target_os = "macos") { Self::Launchd } else { Self::Systemd };

    pub fn file(self) -> Result<PathBuf> {
        let user = etcetera::choose_base_strategy()?;
        Ok(match self {
            Self::Systemd => user.config_dir().join("systemd/user").join(UNIT),
            Self::Launchd => user.home_dir().join(format!("Library/LaunchAgents/{LABEL}.plist")),
        })
    }

    pub fn text(self, definition: &Definition) -> Result<String> {
        match self {
            Self::Systemd => definition.unit(),
            Self::Launchd => definition.property_list(),
        }
    }

    pub fn ensure_present(self) -> Result<()> {
        match self {
            Self::Systemd => systemctl(&["daemon-reload"]).context(
                "no systemd runs for this user. Log in directly and not with `su`, \
                 or run `agenthub daemon` under a supervisor of your own",
            ),
            Self::Launchd => call("launchctl", &["print", &domain()])
                .context("this user has no desktop session, which a launchd agent needs. Log in at the Mac"),
        }
    }

    /// Starts the service of `file` in place of any that runs.
    pub fn start(self, file: &Path) -> Result<()> {
        match self {
            Self::Systemd => {
                systemctl(&["daemon-reload"])?;
                systemctl(&["enable", UNIT])?;
                systemctl(&["restart", UNIT])
            }
            Self::Launchd => {
                self.stop()?;
                call("launchctl", &["enable", &format!("{}/{LABEL}", domain())])?;
                call("launchctl", &["bootstrap", &domain(), &file.to_string_lossy()])
            }
        }
    }

    pub fn stop(self) -> Result<()> {
        if self == Self::Systemd {
            return systemctl(&["disable", "--now", UNIT]);
        }
        let service = format!("{}/{LABEL}", domain());
        // It fails where nothing is loaded, and can return while the daemon is still stopping.
        let _ = call("launchctl", &["bootout", &service]);
        let started = Instant::now();
        while call("launchctl", &["print", &service]).is_ok() {
            ensure!(started.elapsed() < UNLOAD_PATIENCE, "launchd did not unload {service}");
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    /// To be called once the file is gone.
    pub fn forget(self) -> Result<()> {
        if self == Self::Systemd { systemctl(&["daemon-reload"]) } else { Ok(()) }
    }
}

fn domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    call("systemctl", &[&["--user"], arguments].concat())
}

fn call(program: &str, arguments: &[&str]) -> Result<()> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run `{program}`"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", arguments.join(" "), said.trim());
    Ok(())
}
