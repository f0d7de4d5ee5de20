//! One account's socket. Each time it opens, what was missed is read over REST.

use std::time::Duration;

use agenthub_protocol::event::{AnyEvent, Event};
use reqwest::Method;
use serde_json::Value;
use tokio::time::Instant;

use super::{author_of, call, get, is_written, permalink, written};
use crate::error::unless_refused;
use crate::http::is_too_much;
use crate::incoming::{Remote, amendment, key, may_mention};
use crate::listen::{Cursors, Listener, resume_at};
use crate::site::{Bot, Site};
use crate::socket::Socket;
use crate::value::{list, millis, nested, some_text, text};
use crate::{Error, Result};

const PING_AFTER_SECS: u32 = 30;
const SAVE_EVERY: Duration = Duration::from_secs(10);
/// Posts are not announced in the exact order of their times.
const OVERLAP_MS: i64 = 10_000;
const PAGE: usize = 200;
const MOST_PAGES: usize = 100;

struct Channel {
    name: String,
    /// `O`pen, `P`rivate, `D`irect or `G`roup.
    kind: String,
}

pub(super) async fn as_account(listener: &Listener<'_>, bot: &Bot) {
    let part = format!("socket of {}", bot.agent);
    listener.repeat(&part, Duration::ZERO, |cursors| read_socket(listener, bot, &part, cursors)).await;
}

async fn read_socket(listener: &Listener<'_>, bot: &Bot, part: &str, cursors: Cursors) -> Result<()> {
    let site = listener.site;
    let mut socket = Box::pin(Socket::open(
        call(site, bot, Method::GET, &["websocket"])?,
        site.poll_every(PING_AFTER_SECS),
    ))
    .await?;
    // Only with its `hello` has the server begun to queue events for us.
    let mut frames = socket.receive().await?;
    let mut latest = Box::pin(catch_up(listener, bot, part, &cursors)).await?;
    listener.works(part).await?;
    let (mut saved, mut next_seq) = ((0, Instant::now() - SAVE_EVERY), None);
    loop {
        let mut events = Vec::new();
        for frame in frames.iter().filter(|frame| frame["event"].is_string()) {
            let seq = frame["seq"].as_i64();
            if std::mem::replace(&mut next_seq, seq.map(|it| it + 1)).is_some_and(|it| Some(it) != seq) {
                return Err(Error::failed("the server dropped events"));
            }
            let post = nested(&frame["data"]["post"]);
            latest = latest.max(if frame["event"] == "posted" { millis(&post["create_at"]) } else { 0 });
            events.extend(
                unless_refused(Box::pin(event_in(site, bot, frame, &post)).await)?
                    .flatten()
                    .map(AnyEvent::InThread),
            );
        }
        listener.inbox.submit(events).await?;
        if latest > saved.0 && saved.1.elapsed() >= SAVE_EVERY {
            listener.save(part, latest).await?;
            saved = (latest, Instant::now());
        }
        drop(frames);
        frames = socket.receive().await?;
    }
}

/// Gives the cursor that it began with.
async fn catch_up(listener: &Listener<'_>, bot: &Bot, part: &str, cursors: &Cursors) -> Result<i64> {
    let (site, seen) = (listener.site, resume_at(cursors, part));
    let since = (seen - OVERLAP_MS).max(resume_at(cursors, "since"));
    let channels = get(site, bot, &["users", "me", "channels"], &[]).await?;
    for channel in list(&channels).iter().filter(|it| millis(&it["last_post_at"]) >= since) {
        let (id, about) =
            (text(&channel["id"]), Channel { name: text(&channel["name"]), kind: text(&channel["type"]) });
        let (mut missed, mut bytes) = (Vec::new(), 0);
        // Newest first, so a post that comes meanwhile repeats another and hides none.
        for page in 0..MOST_PAGES {
            let query = [("page", &*page.to_string()), ("per_page", &*PAGE.to_string())];
            let posts = unless_refused(get(site, bot, &["channels", &id, "posts"], &query).await)?
                .unwrap_or_default();
            // An edit must not wake, so one that has been seen before is left alone.
            let is_missed = |post: &&Value| {
                millis(&post["create_at"]) >= if millis(&post["edit_at"]) > 0 { seen + 1 } else { since }
            };
            let is_wanted = |post: &&Value| about.kind == "D" || may_mention(&text(&post["message"]));
            let before = missed.len();
            missed.extend(written(&posts).into_iter().filter(is_missed).filter(is_wanted).cloned());
            let oldest =
                list(&posts["order"]).get(PAGE - 1).map(|id| millis(&posts["posts"][text(id)]["create_at"]));
            if oldest.is_none_or(|at| at < since) || is_too_much(&mut bytes, &missed[before..]) {
                break;
            }
        }
        missed.sort_by_key(|post| millis(&post["create_at"]));
        for post in &missed {
            let event = unless_refused(comment(site, bot, post, &about).await)?.flatten();
            listener.inbox.submit(Vec::from_iter(event.map(AnyEvent::InThread))).await?;
        }
    }
    // Not the channels' own latest: what was posted while they were read is still to come on the socket.
    Ok(seen)
}

fn thread_of(post: &Value) -> String {
    format!(
        "{}/{}",
        text(&post["channel_id"]),
        some_text(&post["root_id"]).unwrap_or_else(|| text(&post["id"]))
    )
}

async fn event_in(site: &Site, bot: &Bot, frame: &Value, post: &Value) -> Result<Option<Event>> {
    let (data, user) = (&frame["data"], text(&post["user_id"]));
    let amended = async |message: Option<&str>| {
        let is_wanted = is_written(post) && !site.is_ours(&user).await?;
        is_wanted.then(|| amendment(&thread_of(post), &text(&post["id"]), &user, message)).transpose()
    };
    match frame["event"].as_str() {
        Some("posted") => {
            comment(
                site,
                bot,
                post,
                &Channel { name: text(&data["channel_name"]), kind: text(&data["channel_type"]) },
            )
            .await
        }
        // It also comes when a post is pinned, or its link gets a preview.
        Some("post_edited") if millis(&post["edit_at"]) > 0 => amended(Some(&text(&post["message"]))).await,
        Some("post_deleted") => amended(None).await,
        _ => Ok(None),
    }
}

async fn comment(site: &Site, bot: &Bot, post: &Value, channel: &Channel) -> Result<Option<Event>> {
    let (channel_id, message, is_direct) =
        (text(&post["channel_id"]), text(&post["message"]), channel.kind == "D");
    let is_heard = is_direct || (may_mention(&message) && site.listens_to(&[&channel_id, &channel.name]));
    if !is_heard || !is_written(post) || site.is_ours(&text(&post["user_id"])).await? {
        return Ok(None);
    }
    let author = author_of(site, bot, post).await?;
    let login = author.name.clone().unwrap_or_default();
    let mut event = Event {
        channel: Some(key(&channel_id)?),
        direct: is_direct.then(|| bot.agent.to_string()),
        private: !is_direct && channel.kind != "O",
        url: permalink(site, post),
        ..site.comment(&thread_of(post), &text(&post["id"]), author, &login, &message).await?
    };
    let files = list(&post["metadata"]["files"]).iter().map(|file| Remote {
        name: text(&file["name"]),
        media_type: some_text(&file["mime_type"]),
        bytes: file["size"].as_u64().unwrap_or(0) as usize,
        url: None,
        download: call(site, bot, Method::GET, &["files", &text(&file["id"])]).ok(),
    });
    site.attach_files(&mut event, files.collect()).await;
    Ok(Some(event))
}
