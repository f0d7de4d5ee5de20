//! Posts as events, whether a webhook brings them or the poll.

use std::sync::LazyLock;

use agenthub_protocol::event::{AnyEvent, Author, Event};
use regex::{Captures, Regex};
use reqwest::Method;
use serde_json::Value;

use super::{WHISPERS, call, get};
use crate::Result;
use crate::error::unless_refused;
use crate::http::is_too_much;
use crate::incoming::{Remote, amendment, author, fitted, key, may_mention, share_of_room};
use crate::listen::{Cursors, Listener, resume_at};
use crate::site::{FACTS_LAST, Site};
use crate::text::pattern;
use crate::value::{list, millis, some_text, text};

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
    let raw = text(&post["raw"]);
    let lowered = raw.to_ascii_lowercase();
    // Without an end it is no tag, as in `errors[code]`.
    let (has_quote, has_code) = (lowered.contains("[/quote]"), lowered.contains("[/code]"));
    let tag = |it: &Captures| match it[2].to_ascii_lowercase().as_str() {
        "quote" if has_quote => format!("<{}blockquote>", &it[1]),
        "code" if has_code => format!("<{}pre>", &it[1]),
        _ => it[0].to_owned(),
    };
    BLOCK.replace_all(&raw, tag).into_owned()
}

async fn is_in_listed_category(site: &Site, post: &Value) -> Result<bool> {
    let (id, slug) = (text(&post["category_id"]), text(&post["category_slug"]));
    let is_listed = site.listens_to(&[&id, &slug]);
    if is_listed || id.is_empty() || !slug.is_empty() {
        return Ok(is_listed);
    }
    // Only a webhook's post has the slug.
    let look_up = async {
        let found = get(site, site.identities().await?[0].0, &["c", &id, "show.json"], &[]).await?;
        Ok(text(&found["category"]["slug"]))
    };
    let slug: String = site.remember(format!("category {id}"), FACTS_LAST, look_up).await?;
    Ok(site.listens_to(&[&slug]))
}

pub(super) async fn event_in(site: &Site, kind: &str, post: &Value) -> Result<Option<AnyEvent>> {
    let (is_whisper, is_message) =
        (post["post_type"] == WHISPER, post["topic_archetype"] == "private_message");
    if !(is_whisper || post["post_type"] == REGULAR)
        || !(is_message || is_in_listed_category(site, post).await?)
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
            site.attach_files(&mut event, files.collect()).await;
            event
        }
        // An edit does not say who made it, so it changes no waiting run.
        "post_destroyed" => amendment(&thread, &id, author.id.as_str(), None)?,
        _ => return Ok(None),
    };
    Ok(Some(AnyEvent::InThread(event)))
}

/// The latest posts apart from whispers and private messages, back to those that were seen.
pub(super) async fn poll(listener: &Listener<'_>, cursors: Cursors) -> Result<()> {
    let (site, seen) = (listener.site, resume_at(&cursors, "poll"));
    let (since, bot) = ((seen - OVERLAP_MS).max(resume_at(&cursors, "since")), site.identities().await?[0].0);
    let (mut missed, mut bytes, mut before, mut latest) = (Vec::new(), 0, None, seen);
    for _ in 0..MOST_PAGES {
        let query = Vec::from_iter(before.map(|id: i64| ("before", id.to_string())));
        let page = get(site, bot, &["posts.json"], &query).await?;
        let posts = list(&page["latest_posts"]);
        let new: Vec<_> = posts.iter().filter(|it| millis(&it["created_at"]) >= since).collect();
        latest = new.iter().map(|it| millis(&it["created_at"])).fold(latest, i64::max);
        let earlier = missed.len();
        missed.extend(new.iter().copied().filter(|it| may_mention(&text(&it["raw"]))).cloned());
        let oldest = posts.iter().filter_map(|it| it["id"].as_i64()).min();
        if new.len() < posts.len()
            || oldest.is_none()
            || oldest == before
            || is_too_much(&mut bytes, &missed[earlier..])
        {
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
