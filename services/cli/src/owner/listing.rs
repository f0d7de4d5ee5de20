//! How the owner's commands fetch and show what a hub holds.

use std::collections::BTreeMap;
use std::fmt::Display;

use agenthub_protocol::limits::PAGE_ITEMS;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::Page;
use agenthub_protocol::problem::Code;
use agenthub_sdk::Error;
use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::json;

use crate::output::{self, Format, remark};

/// Something that can be shown alone, or as a row of a list.
pub trait Record: Serialize {
    /// What one is called.
    const NOUN: &str;
    /// The command that lists them.
    const LIST_COMMAND: &str;
    /// The labels of the fields that a list shows.
    const COLUMNS: &[&str];

    /// Every field, by label. An absent one is empty.
    fn fields(&self) -> Vec<(&'static str, String)>;
}

pub fn show(record: &impl Record, format: Format) -> Result<()> {
    let present = record.fields().into_iter().filter(|(_, value)| !value.is_empty());
    format.print(record, output::table(present.map(|(label, value)| vec![label.to_owned(), value])))
}

pub fn removed(id: impl Display, format: Format) -> Result<()> {
    format.print(&json!({"removed": id.to_string()}), format_args!("Removed {id}."))
}

pub fn is_missing(error: &Error) -> bool {
    matches!(error, Error::Refused(problem) if problem.code == Code::NotFound)
}

/// Points to the list when the hub has no such `R`.
pub fn or_list<R: Record>(error: Error) -> anyhow::Error {
    if is_missing(&error) { anyhow!("{error}. See `agenthub {}`", R::LIST_COMMAND) } else { error.into() }
}

/// The API's `PUT` also replaces, which `add` must not.
pub fn ensure_new<R: Record>(name: &Name, lookup: Result<R, Error>) -> Result<()> {
    let noun = R::NOUN;
    match lookup {
        Ok(_) => bail!("the {noun} `{name}` already exists. Change it with `agenthub {noun} set {name}`"),
        Err(error) if is_missing(&error) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The arguments of a noun that lists when it is given no verb.
#[derive(clap::Args)]
pub struct ListByDefault<Verb: clap::Subcommand, Filter: clap::Args> {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    filter: Filter,
}

impl<Verb: clap::Subcommand, Filter: clap::Args + Default + PartialEq> ListByDefault<Verb, Filter> {
    pub fn verb_or(self, list: fn(Filter) -> Verb) -> Result<Verb> {
        // clap's own check would also refuse `--data` and `--json` before the verb.
        ensure!(self.verb.is_none() || self.filter == Filter::default(), "a list's options go after `list`");
        Ok(self.verb.unwrap_or_else(|| list(self.filter)))
    }
}

const DEFAULT_LIMIT: u32 = 50;

#[derive(clap::Args, Default, PartialEq)]
pub struct Paging {
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(help = format!("Show at most this many [default: {DEFAULT_LIMIT}]"))]
    limit: Option<u32>,
    /// Show all of them
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Go on from where an earlier list stopped
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<Key>,
}

impl Paging {
    pub async fn list<R: Record>(
        self,
        format: Format,
        fetch: impl AsyncFn(Option<Key>, Option<u32>) -> Result<Page<R>, Error>,
    ) -> Result<()> {
        print_page(&self.fetch(fetch).await?, format)
    }

    /// Calls `fetch` with a cursor and a page size until there is enough to print.
    pub async fn fetch<T>(
        self,
        fetch: impl AsyncFn(Option<Key>, Option<u32>) -> Result<Page<T>, Error>,
    ) -> Result<Page<T>> {
        let mut wanted = if self.all { u32::MAX } else { self.limit.unwrap_or(DEFAULT_LIMIT) };
        let mut cursor = self.cursor;
        let mut items = Vec::new();
        loop {
            let page = fetch(cursor, Some(wanted.min(PAGE_ITEMS))).await?;
            wanted = wanted.saturating_sub(page.items.len().try_into()?);
            items.extend(page.items);
            match page.next {
                Some(next) if wanted > 0 => cursor = Some(next.parse()?),
                next => return Ok(Page { items, next }),
            }
        }
    }
}

fn print_page<R: Record>(page: &Page<R>, format: Format) -> Result<()> {
    if format == Format::Json {
        return format.print(page, "");
    }
    if page.items.is_empty() {
        remark(format_args!("No {} to show.", R::NOUN));
        return Ok(());
    }
    let header = R::COLUMNS.iter().map(|label| label.to_uppercase()).collect();
    output::print(output::table([header].into_iter().chain(page.items.iter().map(row))))?;
    point_to_more(page);
    Ok(())
}

pub fn point_to_more<T>(page: &Page<T>) {
    if let Some(next) = &page.next {
        remark(format_args!("There are more. Add `--all`, or go on with `--cursor {next}`."));
    }
}

fn row<R: Record>(record: &R) -> Vec<String> {
    let mut fields: BTreeMap<_, _> = record.fields().into_iter().collect();
    let cell = |label| fields.remove(label).filter(|value| !value.is_empty()).unwrap_or_else(|| "-".into());
    R::COLUMNS.iter().map(cell).collect()
}

/// A list, or an `Option`, as one cell.
pub fn joined(values: impl IntoIterator<Item: Display>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

pub fn rules(rules: &BTreeMap<impl Display, impl Display>) -> String {
    joined(rules.iter().map(|(subject, access)| format!("{subject}={access}")))
}

pub fn local_time(at: impl Into<Option<Timestamp>>) -> String {
    joined(at.into().map(|at| at.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S")))
}
