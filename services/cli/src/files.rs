//! Files that hold secrets or people's words, which no other user of the machine may read.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt as _};
use std::path::Path;

use agenthub_protocol::problem::Problem;
use anyhow::{Context, Error, Result, anyhow, bail};
use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;
use serde::de::DeserializeOwned;

/// Of config, rules, policies and secrets. A parser can take 80 times that.
const LARGEST_FILE: usize = 1 << 20;

/// Replaces `path` atomically and durably, with mode 0600.
pub fn write_private(path: &Path, contents: &str) -> Result<()> {
    let write = || {
        let mut file = create_private(path)?;
        file.write_all(contents.as_bytes())?;
        file.commit()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The same for what is written piece by piece. `path` is replaced by `commit`.
pub fn create_private(path: &Path) -> io::Result<AtomicWriteFile> {
    AtomicWriteFile::options().preserve_mode(false).mode(0o600).open(path)
}

/// Creates `path` and its missing parents, with mode 0700.
pub fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create the folder {}", path.display()))
}

pub fn read(path: &Path) -> Result<String> {
    read_if_present(path)?.with_context(|| format!("there is no file {}", path.display()))
}

/// A document that the owner wrote: JSON if the file's name says so, and otherwise TOML.
pub fn read_document<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read(path)?;
    let is_json = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
    let document = if is_json {
        serde_json::from_str(&text).map_err(Error::from)
    } else {
        // The parser's own message quotes the whole line, however long.
        toml::from_str(&text).map_err(|error| anyhow!("{:.2000}", error.to_string()))
    };
    document.with_context(|| format!("cannot use {}", path.display()))
}

/// Reads UTF-8 text, without the byte order mark that some editors put before it.
pub fn read_if_present(path: &Path) -> Result<Option<String>> {
    let read = |file| Ok(String::from_utf8(read_up_to(file, "file", LARGEST_FILE)?)?);
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => {
            let text = file
                .map_err(Error::from)
                .and_then(read)
                .with_context(|| format!("cannot read {}", path.display()))?;
            Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
        }
    }
}

pub fn read_up_to(source: impl Read, field: &str, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        bail!(Problem::too_large(field, limit));
    }
    Ok(bytes)
}
