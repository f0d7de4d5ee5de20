//! Where the master keys come from: the config, or a self-hosted hub's data folder.

use std::path::Path;

use agenthub_store::{MasterKey, Store};
use anyhow::{Context, Result, ensure};

use super::config::DatabaseConfig;
use super::{Config, data, default_data_dir};
use crate::files;

const FILE: &str = "master-key";
/// Only there while a rotation has not ended.
const OLD_FILE: &str = "old-master-key";

pub(super) struct Keys {
    pub newest: MasterKey,
    pub old: Option<MasterKey>,
    /// For messages.
    pub source: String,
}

impl Keys {
    pub(super) fn in_config(config: &DatabaseConfig) -> Result<Option<Self>> {
        let parse = |text: &Option<String>, key| {
            text.as_ref().map(|it| it.parse().with_context(|| format!("cannot use {key}"))).transpose()
        };
        let (source, old) =
            ("`database.master_key`", parse(&config.old_master_key, "`database.old_master_key`")?);
        let newest = parse(&config.master_key, source)?;
        ensure!(newest.is_some() || old.is_none(), "`database.old_master_key` needs the new one in {source}");
        Ok(newest.map(|newest| Self { newest, old, source: source.to_owned() }))
    }

    fn in_folder(data: &Path) -> Result<Option<Self>> {
        let read = |name| {
            let file = data.join(name);
            files::read_if_present(&file)?
                .map(|it| it.parse().with_context(|| format!("cannot use {}", file.display())))
                .transpose()
        };
        let (old, source) = (read(OLD_FILE)?, data.join(FILE).display().to_string());
        Ok(read(FILE)?.map(|newest| Self { newest, old, source }))
    }

    pub(super) fn find(data: &Path, config: &DatabaseConfig) -> Result<Option<Self>> {
        Self::in_config(config)?.map_or_else(|| Self::in_folder(data), |keys| Ok(Some(keys)))
    }

    pub(super) fn generate(data: &Path, old: Option<MasterKey>) -> Self {
        Self { newest: MasterKey::generate(), old, source: data.join(FILE).display().to_string() }
    }

    /// The old one first, so that a crash in between loses neither.
    pub(super) fn save(&self, data: &Path) -> Result<()> {
        let keys = self.old.iter().map(|old| (OLD_FILE, old)).chain([(FILE, &self.newest)]);
        keys.into_iter().try_for_each(|(name, key)| {
            files::write_private(&data.join(name), &format!("{}\n", key.expose()))
        })
    }

    pub(super) async fn open(&self, location: &agenthub_store::Location) -> Result<Store> {
        Store::open_rotating(location, &self.newest, self.old.as_ref())
            .await
            .context("cannot open the database")
    }
}

/// Counts the instances that were still under the old key.
pub async fn rotate(config: &Config) -> Result<usize> {
    let data = || config.server.data.clone().map_or_else(default_data_dir, Ok);
    if let Some(keys) = Keys::in_config(&config.database)? {
        ensure!(
            keys.old.is_some(),
            "put the new key in `database.master_key`, and the one in use in `database.old_master_key`"
        );
        let location = config.database.postgres()?.map_or_else(|| data::existing_sqlite(&data()?), Ok)?;
        return rewrap(keys.open(&location).await?).await;
    }
    let data = data()?;
    let found = || {
        Keys::in_folder(&data)?.with_context(|| {
            format!("there is no master key in {}; name the hub's folder with --data", data.display())
        })
    };
    found()?;
    let _lock = data::lock(&data).await.context("stop the hub first")?;
    let (mut keys, location) =
        (found()?, config.database.postgres()?.map_or_else(|| data::existing_sqlite(&data), Ok)?);
    // This ends a rotation that was interrupted, and shows that the key is the right one before it is replaced.
    rewrap(keys.open(&location).await?).await?;
    keys = Keys::generate(&data, Some(keys.newest));
    keys.save(&data)?;
    let count = rewrap(keys.open(&location).await?).await?;
    for entry in std::fs::read_dir(&data)?.flatten() {
        // Also the hidden drafts of either file, which a rotation that was killed has left.
        let name = entry.file_name().to_string_lossy().into_owned();
        if name == OLD_FILE || [FILE, OLD_FILE].iter().any(|it| name.starts_with(&format!(".{it}."))) {
            std::fs::remove_file(entry.path()).with_context(|| format!("cannot remove {name}"))?;
        }
    }
    Ok(count)
}

async fn rewrap(store: Store) -> Result<usize> {
    let count = store
        .rotate_master_key()
        .await
        .context("cannot rotate the master key, so keep every key that you have");
    store.close().await;
    count
}
