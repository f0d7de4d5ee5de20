//! The data folder, and the one instance that a self-hosted hub keeps in it.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agenthub_control::TokenKeeper;
use agenthub_domain::credential::{TokenHash, new_token};
use agenthub_protocol::credential::{Token, TokenKind};
use agenthub_protocol::tenancy::InstanceName;
use agenthub_store::{Location, Store};
use anyhow::{Context, Result, bail, ensure};
use etcetera::BaseStrategy;

use super::config::DatabaseConfig;
use super::master_key::Keys;
use crate::files;

pub const OWNER_TOKEN_FILE: &str = "owner-token";
pub const URL_FILE: &str = "url";

const DATABASE_FILE: &str = "hub.db";
const LOCK_FILE: &str = "lock";
const INSTANCE_NAME: &str = "default";

pub fn default_data_dir() -> Result<PathBuf> {
    let base = etcetera::choose_base_strategy().context("cannot find your home folder; pass --data")?;
    Ok(base.data_dir().join("agenthub/hub"))
}

pub(super) fn instance_name() -> InstanceName {
    INSTANCE_NAME.parse().expect("it is a valid name")
}

/// Whether a hub is serving from this folder now.
pub fn is_running(data: &Path) -> bool {
    File::open(data.join(LOCK_FILE))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Takes the folder until the returned file is dropped.
pub(super) async fn lock(data: &Path) -> Result<File> {
    files::create_private_dir(data)?;
    let lock = open_private(&data.join(LOCK_FILE))?;
    // `is_running`, or a hub that was just killed, can hold the lock for a moment.
    for _ in 0..20 {
        match lock.try_lock() {
            Ok(()) => {
                // It names a port that may be somebody else's by now.
                let _ = std::fs::remove_file(data.join(URL_FILE));
                return Ok(lock);
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
            Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the data folder"),
        }
    }
    bail!("another hub is already using {}; stop it, or pass another folder with --data", data.display())
}

/// Opens the database, and on the first start creates the instance.
pub(super) async fn open(data: &Path, config: &DatabaseConfig) -> Result<Store> {
    let location = match config.postgres()? {
        Some(postgres) => postgres,
        None => {
            // SQLite would make it readable by everyone, and gives its journal the same mode.
            open_private(&data.join(DATABASE_FILE))?;
            Location::Sqlite(data.join(DATABASE_FILE))
        }
    };
    let found = Keys::find(data, config)?;
    let (is_new, keys) = (found.is_none(), found.unwrap_or_else(|| Keys::generate(data, None)));
    let store = keys.open(&location).await?;

    if let Some(instance) = store.instance_named(INSTANCE_NAME).await? {
        store
            .keys(instance)
            .await
            .with_context(|| format!("put this database's own master key in {}", keys.source))?;
        return Ok(store);
    }
    // The files come first: after a crash in between, the next start simply does all this again.
    if is_new {
        keys.save(data)?;
    }
    let token = new_token(TokenKind::Owner, rand::random());
    save_owner_token(data, &token)?;
    store.create_instance(INSTANCE_NAME, TokenHash::of(&token)).await?;
    Ok(store)
}

pub fn save_owner_token(data: &Path, token: &Token) -> Result<()> {
    files::write_private(&data.join(OWNER_TOKEN_FILE), &format!("{}\n", token.expose()))
}

/// Keeps the folder's token current, unless its owner has removed it. In a container, `--data` is the only way in.
pub(super) fn token_keeper(data: &Path) -> TokenKeeper {
    let data = data.to_owned();
    Arc::new(move |token| {
        if data.join(OWNER_TOKEN_FILE).exists()
            && let Err(error) = save_owner_token(&data, token)
        {
            tracing::error!(error = format!("{error:#}"), "cannot save the new owner token");
        }
    })
}

pub(super) fn existing_sqlite(data: &Path) -> Result<Location> {
    let file = data.join(DATABASE_FILE);
    ensure!(file.exists(), "there is no database at {}; pass --data, or set `database.url`", file.display());
    Ok(Location::Sqlite(file))
}

fn open_private(path: &Path) -> Result<File> {
    File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
        .with_context(|| format!("cannot open {}", path.display()))
}
