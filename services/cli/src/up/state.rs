//! What `up` keeps for one repository, in a private folder outside it.

use std::fs::{File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use etcetera::BaseStrategy;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::repository::Repository;
use crate::{config, files};

const LOCK_FILE: &str = "lock";
const LINK_FILE: &str = "link";
const PORTS_FILE: &str = "ports.toml";

pub struct State {
    pub folder: PathBuf,
}

/// The ports of the last start, which are used again while they are free.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ports {
    pub hub: u16,
    pub page: u16,
}

impl State {
    pub fn of(repository: &Repository) -> Result<Self> {
        let user = etcetera::choose_base_strategy()?;
        let base = user.state_dir().unwrap_or_else(|| user.data_dir());
        // The name is for people; the hash tells two checkouts of that name apart.
        let name: String = repository.name().chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        let hash = hex::encode(&digest(&SHA256, repository.root.as_os_str().as_bytes()).as_ref()[..8]);
        Ok(Self { folder: base.join("agenthub/up").join(format!("{name}-{hash}").trim_start_matches('-')) })
    }

    pub fn hub_folder(&self) -> PathBuf {
        self.folder.join("hub")
    }

    pub fn daemon_folder(&self) -> PathBuf {
        self.folder.join("daemon")
    }

    pub fn daemon_token_file(&self) -> PathBuf {
        self.folder.join("daemon-token")
    }

    pub fn threads_folder(&self) -> PathBuf {
        self.folder.join("threads")
    }

    /// Creates the folder, and keeps any other `up` out of it until the file is dropped.
    pub fn lock(&self) -> Result<File> {
        files::create_private_dir(&self.folder)?;
        let path = self.folder.join(LOCK_FILE);
        let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => {
                let link = files::read_if_present(&self.folder.join(LINK_FILE))?.unwrap_or_default();
                bail!(
                    "`agenthub up` is already running for this repository. Stop it, or open its page: {link}"
                )
            }
            Err(error) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn save_link(&self, link: &str) -> Result<()> {
        files::write_private(&self.folder.join(LINK_FILE), link)
    }

    pub fn ports(&self) -> Result<Option<Ports>> {
        let file = self.folder.join(PORTS_FILE);
        file.exists().then(|| config::read(&file)).transpose()
    }

    pub fn save_ports(&self, ports: Ports) -> Result<()> {
        files::write_private(&self.folder.join(PORTS_FILE), &toml::to_string(&ports)?)
    }
}
