//! Layers a config from its defaults, a TOML file and `AGENTHUB__SECTION__KEY` variables.
//!
//! Any value may be a secret, so an error names the key and its source and never quotes the value.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use figment::error::{Kind, OneOf};
use figment::providers::Env;
use figment::value::{Dict, Map, Value};
use figment::{Figment, Metadata, Profile, Provider};
use serde::de::DeserializeOwned;

use crate::{files, serve};

const PREFIX: &str = "AGENTHUB__";
/// The daemon's file has no sections of its own, so its variables share this one.
const DAEMON_PREFIX: &str = "AGENTHUB__DAEMON__";

pub fn hub(file: Option<&Path>) -> Result<serve::Config> {
    let variables = variables(PREFIX).filter(|layer| !layer.source.starts_with(DAEMON_PREFIX));
    let mut config: serve::Config = load(file, variables)?;
    if let Some(file) = file {
        config.resolve_paths(&folder_of(file)?);
    }
    Ok(config)
}

pub fn daemon(file: &Path) -> Result<agenthub_daemon::Config> {
    let config = anchored(load(Some(file), variables(DAEMON_PREFIX))?, file)?;
    config.instances().with_context(|| file.display().to_string())?;
    Ok(config)
}

/// What `file` would say if it held `text`. It may still lack its instances.
pub fn daemon_from_text(file: &Path, text: &str) -> Result<agenthub_daemon::Config> {
    anchored(extract([Layer::from_text(file, text)?].into_iter(), Some(file))?, file)
}

fn anchored(mut config: agenthub_daemon::Config, file: &Path) -> Result<agenthub_daemon::Config> {
    config.file = Some(file.to_owned());
    config.resolve_paths(&folder_of(file)?);
    Ok(config)
}

/// Reads a TOML file by itself, for files that the environment does not override.
pub fn read<T: DeserializeOwned>(file: &Path) -> Result<T> {
    load(Some(file), std::iter::empty())
}

fn load<T: DeserializeOwned>(file: Option<&Path>, overrides: impl Iterator<Item = Layer>) -> Result<T> {
    let from_file = file.map(|file| Layer::from_text(file, &files::read(file)?)).transpose()?;
    extract(from_file.into_iter().chain(overrides), file)
}

fn extract<T: DeserializeOwned>(layers: impl Iterator<Item = Layer>, file: Option<&Path>) -> Result<T> {
    let figment = layers.fold(Figment::new(), Figment::merge);
    // Lossy, because variables stay strings until a field asks for a number.
    figment.extract_lossy().map_err(|error| {
        let source = error.metadata.as_ref().map(|metadata| metadata.name.to_string());
        let source = source.or(file.map(|file| file.display().to_string()));
        anyhow!("{}: {}", source.as_deref().unwrap_or("config"), describe(&error, &figment))
    })
}

fn describe(error: &figment::Error, figment: &Figment) -> String {
    let key = error.path.join(".");
    match &error.kind {
        Kind::UnknownField(_, known) => format!("unknown key `{key}`; expected {}", OneOf(known)),
        Kind::MissingField(field) if key.is_empty() => format!("the key `{field}` is missing"),
        Kind::MissingField(field) => format!("the key `{key}.{field}` is missing"),
        Kind::UnknownVariant(_, known) => format!("`{key}` must be {}", OneOf(known)),
        Kind::InvalidType(_, expected) | Kind::InvalidValue(_, expected) => {
            format!("`{key}` must be {}", in_plain_words(expected))
        }
        other => {
            let mut message = other.to_string();
            // A parser's own message may quote its input.
            if let Ok(Value::String(_, value)) = figment.find_value(&key) {
                message = message.replace(&format!("{value:?}"), "…").replace(&format!("`{value}`"), "…");
            }
            format!("`{key}` is invalid: {message}")
        }
    }
}

/// The error's own `Display` would quote the line, which may hold a token.
fn locate(error: &toml::de::Error, text: &str) -> String {
    let (before, after) =
        text.split_at_checked(error.span().map_or(0, |span| span.start)).unwrap_or_default();
    let cause = match after.chars().next() {
        // A pasted no-break space or curly quote looks like the right character.
        Some(c) if !c.is_ascii() => {
            format!("U+{:04X} (`{c}`) cannot stand here; retype it, or put it in quotes", u32::from(c))
        }
        _ if text.contains('\r') && !text.contains('\n') => "lines must end in LF or CRLF, not CR".to_owned(),
        _ => error.message().replace('\n', "; "),
    };
    format!("line {}: not valid TOML: {cause}", 1 + before.matches('\n').count())
}

fn in_plain_words(rust_type: &str) -> &str {
    match rust_type {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, not negative and not too large",
        positive if positive.starts_with("a nonzero u") => "a whole number, at least 1 and not too large",
        "a sequence" => "a list, such as [\"a\", \"b\"]",
        table if table.starts_with("struct ") => "a table of keys",
        other => other,
    }
}

fn folder_of(file: &Path) -> Result<PathBuf> {
    let mut path = std::path::absolute(file).context("cannot find the current folder")?;
    path.pop();
    Ok(path)
}

/// Values from one source: a file, or a single variable.
struct Layer {
    source: String,
    values: Dict,
}

impl Layer {
    fn from_text(file: &Path, text: &str) -> Result<Self> {
        let source = file.display().to_string();
        let values = toml::from_str(text).map_err(|error| anyhow!("{source}, {}", locate(&error, text)))?;
        Ok(Self { source, values })
    }
}

fn variables(prefix: &str) -> impl Iterator<Item = Layer> {
    let layer = |(key, text): (_, String)| {
        let key = format!("{key}");
        // Only lists are parsed here: a key or a folder made of digits must stay as it was typed.
        let value = match text.parse() {
            Ok(list @ Value::Array(..)) => list,
            _ => Value::from(text),
        };
        Layer {
            source: format!("{prefix}{}", key.replace('.', "__").to_uppercase()),
            values: figment::util::nest(&key, value).into_dict().unwrap_or_default(),
        }
    };
    Env::prefixed(prefix).split("__").iter().map(layer).collect::<Vec<_>>().into_iter()
}

impl Provider for Layer {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.source.clone())
    }

    fn data(&self) -> figment::Result<Map<Profile, Dict>> {
        Ok(Profile::Default.collect(self.values.clone()))
    }
}
