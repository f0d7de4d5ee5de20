//! The daemon's config file: where it is, and changing it without losing what its owner wrote.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use agenthub_daemon::Config;
use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use crate::{config, files};

#[derive(clap::Args)]
pub struct ConfigFile {
    /// The daemon's config file [default: ~/.config/agenthub/daemon.toml]
    #[arg(long, global = true, value_name = "FILE", display_order = 98)]
    config: Option<PathBuf>,
}

impl ConfigFile {
    pub fn is_given(&self) -> bool {
        self.config.is_some()
    }

    pub fn path(&self) -> Result<PathBuf> {
        match &self.config {
            Some(path) => Ok(std::path::absolute(path)?),
            None => Ok(etcetera::choose_base_strategy()?.config_dir().join("agenthub/daemon.toml")),
        }
    }

    /// What a command that is suggested to the user needs in order to find this file.
    pub fn option(&self) -> String {
        let path = self.config.as_ref().and_then(|path| std::path::absolute(path).ok());
        path.map_or_else(String::new, |path| {
            format!(" --config {}", crate::output::quoted(&path.to_string_lossy()))
        })
    }

    /// With the `AGENTHUB__DAEMON__…` variables over it.
    pub fn load(&self) -> Result<Config> {
        config::daemon(&self.existing_path()?)
    }

    pub fn existing_path(&self) -> Result<PathBuf> {
        let path = self.path()?;
        ensure!(
            path.exists(),
            "there is no file {}. Get a line from `agenthub daemon pair NAME` on the hub, and run it here",
            path.display()
        );
        Ok(path)
    }

    /// What to say if other users can read or change the file.
    pub fn exposure(&self) -> Result<Option<String>> {
        let path = self.path()?;
        let mode = path.metadata()?.permissions().mode() & 0o777;
        let path = crate::output::quoted(&path.to_string_lossy());
        Ok((mode & 0o066 != 0)
            .then(|| format!("the config holds a token but has mode {mode:04o}. Run `chmod 600 {path}`")))
    }
}

/// A config that is being changed. A missing file counts as an empty one.
#[derive(Clone)]
pub struct Draft {
    path: PathBuf,
    pub document: DocumentMut,
}

impl Draft {
    pub fn open(path: PathBuf) -> Result<Self> {
        let text = files::read_if_present(&path)?.unwrap_or_default();
        // First, since toml_edit's error would quote the line, which may hold a token.
        config::daemon_from_text(&path, &text)?;
        Ok(Self { document: text.parse()?, path })
    }

    /// As a service would read it, without this shell's variables.
    pub fn config(&self) -> Result<Config> {
        config::daemon_from_text(&self.path, &self.document.to_string())
    }

    pub fn ensure_writable(&self) -> Result<()> {
        let target = self.target();
        let folder = target.parent().unwrap_or(Path::new("/"));
        files::create_private_dir(folder)?;
        tempfile::tempfile_in(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        files::write_private(&self.target(), &self.document.to_string())
    }

    /// A link into a repository of dotfiles stays a link.
    fn target(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }
}

/// The table under `key`, which is added if need be.
pub fn table<'a>(parent: &'a mut dyn TableLike, key: &str) -> Result<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut new = Table::new();
        new.set_implicit(true);
        parent.insert(key, Item::Table(new));
    }
    parent.get_mut(key).and_then(Item::as_table_like_mut).with_context(|| format!("`{key}` must be a table"))
}

/// Sets a value, and keeps the comments around an old one.
pub fn set(table: &mut dyn TableLike, key: &str, value: impl Into<toml_edit::Value>) {
    let mut value = value.into();
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, Item::Value(value))),
    }
}
