//! One bot's event queue. Each time it is registered, what was missed is read first.

use std::sync::LazyLock;
use std::time::Duration;

use agenthub_protocol::event::{AnyEvent, Event};
use regex::{Captures, Regex};
use reqwest::Method;
use serde_json::Value;

use super::{author_of, call, get, thread_of};
use crate::error::unless_refused;
use crate::incoming::{Remote, key, may_mention, share_of_room};
use crate::listen::{Cursors, Listener, resume_at};
use crate::site::{Bot, Site};
use crate::text::pattern;
use crate::value::{list, some_text, text};
use crate::{Result, http};

/// The server sends a heartbeat at least each minute.
const SILENT_AFTER_SECS: u32 = 45;

/// `@**Name**` or `@**Name|ID**`. A silent one, `@_**Name**`, is what quoting writes.
static MENTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"@_?\*\*([^*|\n]*)(?:\|(\d+))?\*\*"));
static UPLOAD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[([^\]]*)\]\(/(user_uploads/[^)\s]+)\)"));

pub(super) async fn as_account(listener: &Listener<'_>, bot: &Bot) {
    let part = format!("queue of {}", bot.agent);
    listener.repeat(&part, Duration::ZERO, |cursors| read_queue(listener, bot, &part, cursors)).await;
}

async fn read_queue(listener: &Listener<'_>, bot: &Bot, part: &str, cursors: Cursors) -> Result<()> {
    let (site, form) = (listener.site, [("event_types", r#"["message"]"#), ("apply_markdown", "false")]);
    let queue = http::json(call(site, bot, Method::POST, &["register"])?.form(&form)).await?;
    catch_up(listener, bot, part, &cursors).await?;
    listener.works(part).await?;
    let mut last = text(&queue["last_event_id"]);
    loop {
        let request = call(site, bot, Method::GET, &["events"])?
            .query(&[("queue_id", &text(&queue["queue_id"])), ("last_event_id", &last)]);
        let answer =
            http::exchange(request, 2 * site.poll_every(SILENT_AFTER_SECS), http::MOST_BYTES).await?;
        if answer.json().is_ok_and(|it| it["code"] == "BAD_EVENT_QUEUE_ID") {
            return Ok(());
        }
        let found = answer.succeeded()?.json()?;
        let events = list(&found["events"]);
        take(
            listener,
            bot,
            part,
            events.iter().map(|it| &it["message"]).filter(|it| it.is_object()).collect(),
        )
        .await?;
        last = events.last().map_or(last, |it| text(&it["id"]));
    }
}

/// The cursor is a message's id.
async fn catch_up(listener: &Listener<'_>, bot: &Bot, part: &str, cursors: &Cursors) -> Result<()> {
    let (mut anchor, since) = (cursors.get(part).cloned(), resume_at(cursors, "since") / 1000);
    loop {
        let (before, after) = if anchor.is_some() { ("0", "500") } else { ("100", "0") };
        let query =
            [("anchor", anchor.as_deref().unwrap_or("newest")), ("num_before", before), ("num_after", after)];
        let page = get(listener.site, bot, &["messages"], &query).await?;
        let messages = list(&page["messages"]).iter().filter(|it| some_text(&it["id"]) != anchor);
        take(listener, bot, part, messages.filter(|it| it["timestamp"].as_i64() >= Some(since)).collect())
            .await?;
        let newest = list(&page["messages"]).last().map(|it| text(&it["id"]));
        // Even if nothing was new, or a long gap before the first message would be read only in part.
        if anchor.is_none() {
            return listener.save(part, newest.as_deref().unwrap_or("oldest")).await;
        }
        if page["found_newest"] != false || newest.is_none() || newest == anchor {
            return Ok(());
        }
        anchor = newest;
    }
}

async fn take(listener: &Listener<'_>, bot: &Bot, part: &str, messages: Vec<&Value>) -> Result<()> {
    let mut events = Vec::new();
    for message in &messages {
        events.extend(
            unless_refused(comment(listener.site, bot, message).await)?.flatten().map(AnyEvent::InThread),
        );
    }
    listener.inbox.submit(events).await?;
    match messages.last() {
        Some(last) => listener.save(part, text(&last["id"])).await,
        None => Ok(()),
    }
}

async fn comment(site: &Site, bot: &Bot, message: &Value) -> Result<Option<Event>> {
    let (content, in_channel) = (text(&message["content"]), message["type"] == "stream");
    let is_direct = !in_channel && list(&message["display_recipient"]).len() == 2;
    let is_listed =
        !in_channel || site.listens_to(&[&text(&message["stream_id"]), &text(&message["display_recipient"])]);
    if !(is_direct || may_mention(&content))
        || !is_listed
        || site.is_ours(&text(&message["sender_id"])).await?
    {
        return Ok(None);
    }
    let accounts = site.identities().await?;
    let as_agent = |it: &Captures| {
        let account = accounts.iter().find(|(_, me)| {
            it.get(2).map_or(me.name.eq_ignore_ascii_case(&it[1]), |id| id.as_str() == me.id)
        });
        // Any other loses its sign, or the hub would read `@**Claude Martin**` as `@claude`.
        match account {
            Some((bot, _)) if !it[0].starts_with("@_") => format!("@{}", bot.agent),
            _ => it[0].trim_start_matches(['@', '_']).to_owned(),
        }
    };
    let (body, author) = (MENTION.replace_all(&content, as_agent), author_of(site, bot, message).await?);
    let mut event = Event {
        channel: some_text(&message["stream_id"]).map(key).transpose()?,
        direct: is_direct.then(|| bot.agent.to_string()),
        // A message does not say whether its channel is.
        private: !is_direct,
        title: some_text(&message["subject"]),
        ..site
            .comment(
                &thread_of(message),
                &text(&message["id"]),
                author,
                &text(&message["sender_email"]),
                &body,
            )
            .await?
    };
    let uploads = Vec::from_iter(UPLOAD.captures_iter(&content));
    let files = uploads.iter().map(|it| Remote {
        name: it[1].to_owned(),
        media_type: None,
        bytes: share_of_room(uploads.len()),
        url: None,
        // The text chose the path, so it must not lead out of the uploads.
        download: site
            .url
            .join(&format!("/{}", &it[2]))
            .ok()
            .filter(|url| url.path().starts_with("/user_uploads/"))
            .and_then(|url| {
                Some(site.request_to(Method::GET, url).ok()?.basic_auth(bot.id(), Some(bot.token())))
            }),
    });
    site.attach_files(&mut event, files.collect()).await;
    Ok(Some(event))
}
