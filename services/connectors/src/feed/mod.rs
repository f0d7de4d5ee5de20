//! RSS, Atom and JSON Feed. Each new item is a trigger, and nothing is ever posted.

use std::collections::HashSet;

use agenthub_protocol::action::is_link;
use agenthub_protocol::connector::Checkup;
use agenthub_protocol::event::AnyEvent;
use agenthub_protocol::trigger::Trigger;
use async_trait::async_trait;
use feed_rs::model::{self, Entry};
use reqwest::{Method, StatusCode};
use ring::digest::{SHA256, digest};
use serde_json::json;
use tokio::sync::Semaphore;
use url::Url;

use crate::http::{self, Answer, TIMEOUT};
use crate::incoming::{comment_text, fitted, key};
use crate::listen::{Cursors, Listener};
use crate::platform::Platform;
use crate::site::Site;
use crate::{Error, Result};

const POLL_EVERY_SECS: u32 = 15 * 60;
const MOST_BYTES: usize = 8 << 20;
const MOST_REDIRECTS: usize = 5;
const MOST_ITEMS: usize = 10_000;
const MOST_PARTS: usize = 200_000;
/// Of those that have left the feed, since some come back.
const MOST_REMEMBERED: usize = 1000;
/// The rest wait for the next poll.
const TRIGGERS_A_POLL: usize = 50;
/// Each cursor, with the header that sends it back.
const VALIDATORS: [(&str, &str); 2] = [("etag", "if-none-match"), ("last-modified", "if-modified-since")];

/// One at a time, which bounds their memory.
static PARSING: Semaphore = Semaphore::const_new(1);

pub(crate) struct Feed;

#[async_trait]
impl Platform for Feed {
    async fn check(&self, site: &Site, _: &str, _: bool, checkup: &mut Checkup) -> Result<()> {
        let (url, answer) = fetch(site, &Cursors::new()).await?;
        let count = parse(&url, answer).await?.entries.len();
        checkup.notes.push(format!("Items now: {count}. Each later one is a trigger of the kind `feed.item`, for `agenthub rules` to act on."));
        Ok(())
    }

    async fn listen(&self, listener: &Listener<'_>) {
        listener
            .repeat("feed", listener.site.poll_every(POLL_EVERY_SECS), |cursors| poll(listener, cursors))
            .await;
    }
}

/// Also gives the URL that answered. Each redirect passes the guard anew.
async fn fetch(site: &Site, cursors: &Cursors) -> Result<(Url, Answer)> {
    let mut url = site.url.clone();
    for _ in 0..=MOST_REDIRECTS {
        let known = VALIDATORS.iter().filter_map(|(cursor, header)| {
            Some((*header, cursors.get(*cursor).filter(|it| !it.is_empty())?))
        });
        let request = known.fold(site.request_to(Method::GET, url.clone())?, |request, (header, value)| {
            request.header(header, value)
        });
        let answer = http::exchange(request, TIMEOUT, MOST_BYTES).await?;
        match answer
            .header("location")
            .filter(|_| answer.status.is_redirection())
            .and_then(|to| url.join(to).ok())
        {
            Some(next) if matches!(next.scheme(), "http" | "https") => url = next,
            Some(_) => return Err(Error::refused("it redirects to something other than http or https")),
            None if answer.status == StatusCode::NOT_MODIFIED => return Ok((url, answer)),
            None => return Ok((url, answer.succeeded()?)),
        }
    }
    Err(Error::refused("too many redirects"))
}

/// The parser knows only the XML declaration, so the header's charset is written into that.
/// A byte-order mark counts for more, and so do the bytes: many servers name a default of their own.
fn with_charset_declared(answer: Answer) -> Vec<u8> {
    let media_type = answer.header("content-type").unwrap_or_default().to_ascii_lowercase();
    let charset = media_type.split(';').find_map(|it| it.trim().strip_prefix("charset="));
    let (charset, xml) = (charset.unwrap_or_default().trim_matches('"'), answer.body.trim_ascii_start());
    let end = xml.iter().position(|byte| *byte == b'>').filter(|_| xml.starts_with(b"<?xml "));
    let (declaration, rest) = xml.split_at(end.map_or(0, |at| at + 1));
    let is_declared = declaration.windows(8).any(|it| it == b"encoding");
    let is_believed = if str::from_utf8(xml).is_ok() { charset == "utf-8" } else { !is_declared };
    if is_believed && !charset.is_empty() && xml.starts_with(b"<") {
        [format!(r#"<?xml version="1.0" encoding="{charset}"?>"#).as_bytes(), rest].concat()
    } else {
        answer.body
    }
}

/// The parser takes up to a kilobyte for each element or object, so they are counted first.
fn has_too_many_parts(document: &[u8]) -> bool {
    let opens = |pair: &&[u8]| matches!(pair, [b'{', _] | [b'<', ..=b'.' | b'0'..]);
    document.windows(2).filter(opens).nth(MOST_PARTS).is_some()
}

async fn parse(url: &Url, answer: Answer) -> Result<model::Feed> {
    if has_too_many_parts(&answer.body) {
        return Err(Error::refused("the feed has over 200,000 elements"));
    }
    let turn = PARSING.acquire().await;
    // Without the password and the query, which a relative link would carry into a trigger.
    let base = url.origin().ascii_serialization() + url.path();
    // Left alone, the parser makes up a new id at each poll for an item that has none.
    let parse = move || {
        let _turn = turn;
        feed_rs::parser::Builder::new()
            .base_uri(Some(&base))
            .id_generator(|_, _, _| String::new())
            .build()
            .parse(&with_charset_declared(answer)[..])
            .ok()
    };
    let feed = tokio::task::spawn_blocking(parse)
        .await
        .ok()
        .flatten()
        .ok_or_else(|| Error::refused("the answer is not a feed, or is malformed"))?;
    if feed.entries.len() > MOST_ITEMS {
        Err(Error::refused("the feed has over 10,000 items"))
    } else {
        Ok(feed)
    }
}

async fn poll(listener: &Listener<'_>, cursors: Cursors) -> Result<()> {
    let (url, answer) = fetch(listener.site, &cursors).await?;
    if answer.status == StatusCode::NOT_MODIFIED {
        return Ok(());
    }
    let validators = VALIDATORS
        .map(|(cursor, _)| (cursor.to_owned(), fitted(answer.header(cursor).unwrap_or_default(), 500)));
    let feed = parse(&url, answer).await?;
    let before: Vec<_> = cursors.get("seen").iter().flat_map(|seen| seen.split_whitespace()).collect();
    let (mut seen, mut new): (HashSet<_>, Vec<_>) =
        (before.iter().map(|id| (*id).to_owned()).collect(), Vec::new());
    let ids: Vec<_> = feed.entries.iter().map(id_of).collect();
    // The first poll that works only sets the baseline.
    new.extend(
        ids.iter()
            .zip(&feed.entries)
            .rev()
            .filter(|(id, _)| cursors.contains_key("seen") && seen.insert((*id).clone())),
    );
    new.sort_by_key(|(_, entry)| entry.published.or(entry.updated));
    let postponed: HashSet<_> =
        new.drain(TRIGGERS_A_POLL.min(new.len())..).map(|(id, _)| id.as_str()).collect();
    listener
        .inbox
        .submit(new.iter().map(|(id, entry)| trigger(&feed, id, entry)).collect::<Result<_>>()?)
        .await?;

    let present: HashSet<_> = ids.iter().map(String::as_str).collect();
    let gone = before.iter().copied().filter(|id| !present.contains(id)).take(MOST_REMEMBERED);
    let seen =
        Vec::from_iter(ids.iter().map(String::as_str).filter(|id| !postponed.contains(id)).chain(gone))
            .join(" ");
    let validators =
        validators.map(|(cursor, value)| (cursor, if postponed.is_empty() { value } else { String::new() }));
    listener
        .inbox
        .report(validators.into_iter().chain([("seen".to_owned(), seen)]).collect(), Default::default())
        .await
        .map(drop)
}

fn page_of(entry: &Entry) -> Option<&str> {
    entry
        .links
        .iter()
        .find(|link| link.rel.as_deref().is_none_or(|rel| rel == "alternate"))
        .map(|link| &*link.href)
}

fn text_of(entry: &Entry) -> Option<&str> {
    entry.content.as_ref().and_then(|it| it.body.as_deref()).or(entry.summary.as_ref().map(|it| &*it.content))
}

fn id_of(entry: &Entry) -> String {
    let words = || {
        format!(
            "{} {}",
            entry.title.as_ref().map_or("", |it| &it.content),
            text_of(entry).unwrap_or_default()
        )
    };
    let identity =
        Some(&*entry.id).filter(|id| !id.is_empty()).or(page_of(entry)).map_or_else(words, str::to_owned);
    hex::encode(&digest(&SHA256, identity.as_bytes()).as_ref()[..8])
}

fn trigger(feed: &model::Feed, id: &str, entry: &Entry) -> Result<AnyEvent> {
    let short = |text: &str| fitted(text, 250);
    let data = json!({
        "feed": feed.title.as_ref().map(|it| short(&it.content)),
        "authors": Vec::from_iter(entry.authors.iter().take(10).filter_map(|it| it.name.as_deref()).map(short)),
        "categories": Vec::from_iter(entry.categories.iter().take(10).map(|it| short(&it.term))),
        "published": entry.published.or(entry.updated).map(|at| at.to_rfc3339()),
    });
    Ok(AnyEvent::Trigger(Trigger {
        id: Some(key(id)?),
        title: entry.title.as_ref().map(|it| fitted(&it.content, 1000)),
        text: text_of(entry).map(comment_text),
        url: page_of(entry).filter(|url| is_link(url)).map(str::to_owned),
        data: data.as_object().cloned().unwrap_or_default(),
        ..Trigger::new(key("feed.item")?)
    }))
}
