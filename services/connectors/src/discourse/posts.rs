//! Posts as events, whether a webhook brings them or the poll.

use std::sync::LazyLock;

use agenthub_protocol::event::{AnyEvent, Author, Event};
use regex::{Captures, Regex};
use reqwest::Method;
use serde_json::Value;

use super::{WHISPERS, call, json};
use crate::Result;
use crate::error::unless_refused;
use crate::http::{list, millis, some_text, text};
use crate::incoming::{Remote, amendment, attach_files, author, fitted, key, may_mention, share_of_room};
use crate::listen::{Cursors, Listener, resume_at};
use crate::site::Site;
use crate::text::pattern;

pub(super) const REGULAR: u8 = 1;
pub(super) const WHISPER: u8 = 4;
const MOST_PAGES: usize = 20;
const OVERLAP_MS: i64 = 60_000;

static BLOCK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\[(/?)(quote|code)(?:=[^\]]*)?\]"));
static UPLOAD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[([^\]|]*)[^\]]*\]\(upload://([\w.]+)\)"));

pub(super) fn author_of(post: &Value) -> Result<Author> {
    // Anyone can earn a trust level, so none is a member by default.
    let role = match () {
        () if post["admin"] == true => "admin".to_owned(),
        () if post["moderator"] == true => "member".to_owned(),
        () => format!("trust_level_{}", text(&post["trust_level"])),
    };
    author(&text(&post["user_id"]), &text(&post["username"]), Some(&role), post["user_id"].as_i64() < Some(0))
}

pub(super) fn permalink(site: &Site, post: &Value) -> Option<String> {
    Some(format!("{}/p/{}", site.url.as_str().trim_end_matches('/'), some_text(&post["id"])?))
}

/// With its quotes and code in tags that the hub knows.
fn markdown(post: &Value) -> String {
    let tag = |it: &Captures| {
        format!("<{}{}>", &it[1], if it[2].eq_ignore_ascii_case("quote") { "blockquote" } else { "pre" })
    };
    BLOCK.replace_all(&text(&post["raw"]), tag).into_owned()
}

pub(super) async fn event_in(site: &Site, kind: &str, post: &Value) -> Result<Option<AnyEvent>> {
    let (is_whisper, is_message) =
        (post["post_type"] == WHISPER, post["topic_archetype"] == "private_message");
    let is_heard =
        is_message || site.listens_to(&[&text(&post["category_id"]), &text(&post["category_slug"])]);
    if !(is_whisper || post["post_type"] == REGULAR)
        || !is_heard
        || site.is_ours(&text(&post["user_id"])).await?
    {
        return Ok(None);
    }
    let (thread, id) =
        (format!("{}{}", text(&post["topic_id"]), if is_whisper { WHISPERS } else { "" }), text(&post["id"]));
    let (body, mut author) = (markdown(post), author_of(post)?);
    let event = match kind {
        "post_created" if may_mention(&body) => {
            // Staff can edit a post, and anyone a wiki.
            if post["version"].as_u64() > Some(1) {
                (author.id, author.role) = (key(format!("edited:{}", author.id))?, None);
            }
            let is_private = is_whisper || is_message;
            let mut event = Event {
                channel: some_text(&post["category_id"]).filter(|_| !is_private).map(key).transpose()?,
                // A category may be closed to most, and a post does not say so.
                private: true,
                title: some_text(&post["topic_title"]).map(|it| fitted(&it, 1000)),
                url: permalink(site, post),
                ..site.comment(&thread, &id, author, &text(&post["username"]), &body).await?
            };
            let (bot, uploads) = (site.identities().await?[0].0, Vec::from_iter(UPLOAD.captures_iter(&body)));
            let files = uploads.iter().map(|it| Remote {
                name: it[1].to_owned(),
                media_type: None,
                bytes: share_of_room(uploads.len()),
                url: None,
                download: call(site, bot, Method::GET, &["uploads", "short-url", &it[2]]).ok(),
            });
            attach_files(&mut event, files.collect()).await;
            event
        }
        // An edit does not say who made it, so it changes no waiting run.
        "post_destroyed" => amendment(&thread, &id, author.id.as_str(), None)?,
        _ => return Ok(None),
    };
    Ok(Some(AnyEvent::InThread(event)))
}

/// The latest posts outside private messages, back to those that were seen.
pub(super) async fn poll(listener: &Listener<'_>, cursors: Cursors) -> Result<()> {
    let (site, seen) = (listener.site, resume_at(&cursors, "poll"));
    let (since, bot) = ((seen - OVERLAP_MS).max(resume_at(&cursors, "since")), site.identities().await?[0].0);
    let (mut missed, mut before, mut latest) = (Vec::new(), None, seen);
    for _ in 0..MOST_PAGES {
        let page = json(call(site, bot, Method::GET, &["posts.json"])?.query(&[("before", before)])).await?;
        let posts = list(&page["latest_posts"]);
        let new: Vec<_> = posts.iter().filter(|it| millis(&it["created_at"]) >= since).collect();
        latest = new.iter().map(|it| millis(&it["created_at"])).fold(latest, i64::max);
        missed.extend(new.iter().copied().filter(|it| may_mention(&text(&it["raw"]))).cloned());
        let oldest = posts.iter().filter_map(|it| it["id"].as_i64()).min();
        if new.len() < posts.len() || oldest.is_none() || oldest == before {
            break;
        }
        before = oldest;
    }
    missed.sort_by_key(|post| post["id"].as_i64());
    for post in &missed {
        listener
            .inbox
            .submit(Vec::from_iter(unless_refused(event_in(site, "post_created", post).await)?.flatten()))
            .await?;
    }
    if latest > seen { listener.save("poll", latest).await } else { Ok(()) }
}
