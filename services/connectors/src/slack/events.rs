//! Slack's events, from a webhook or a socket. A mention comes both as `message` and as `app_mention`, and
//! each makes the same event.

use std::sync::LazyLock;
use std::time::Duration;

use agenthub_protocol::event::{AnyEvent, Author, Event};
use regex::{Captures, Regex};
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use super::call;
use crate::error::unless_refused;
use crate::incoming::{Remote, amendment, author, key, may_mention};
use crate::listen::Listener;
use crate::site::{Bot, ROLES_LAST, Site};
use crate::socket::Socket;
use crate::text::pattern;
use crate::value::{list, some_text, text};
use crate::{Error, Result};

const PING_AFTER_SECS: u32 = 30;

/// `<target|label>`
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"<([^<>|]+)(?:\|([^<>]*))?>"));
/// A quote's last line and the next, which Markdown would read as part of the quote.
static AFTER_QUOTE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^(>.*\n)([^>\n])"));

pub(super) async fn in_socket_mode(listener: &Listener<'_>, bot: &Bot) {
    if let Some(token) = &bot.account.socket_token {
        let part = format!("socket of {}", bot.agent);
        listener.repeat(&part, Duration::ZERO, |_| read_socket(listener, bot, token.expose(), &part)).await;
    }
}

async fn read_socket(listener: &Listener<'_>, bot: &Bot, token: &str, part: &str) -> Result<()> {
    let site = listener.site;
    let address =
        text(&call(site, token, "apps.connections.open", &[]).await?["url"]).replacen("ws", "http", 1);
    let request =
        site.request_to(Method::GET, address.parse().map_err(|_| Error::failed("no socket URL"))?)?;
    let mut socket = Socket::open(request, site.poll_every(PING_AFTER_SECS)).await?;
    listener.works(part).await?;
    loop {
        let (frames, mut events) = (socket.receive().await?, Vec::new());
        for frame in frames.iter().filter(|frame| frame["type"] == "events_api") {
            events.extend(unless_refused(event_in(site, bot, &frame["payload"]).await)?.flatten());
        }
        listener.inbox.submit(events).await?;
        // Only now, so that Slack sends again what was not committed.
        for frame in frames.iter().filter(|frame| frame["envelope_id"].is_string()) {
            socket.send(&json!({"envelope_id": frame["envelope_id"]})).await?;
        }
        if frames.iter().any(|frame| frame["type"] == "disconnect") {
            return Ok(());
        }
    }
}

fn thread_of(channel: &str, message: &Value) -> String {
    format!("{channel}/{}", some_text(&message["thread_ts"]).unwrap_or_else(|| text(&message["ts"])))
}

pub(super) async fn event_in(site: &Site, bot: &Bot, payload: &Value) -> Result<Option<AnyEvent>> {
    let message = &payload["event"];
    let channel = text(&message["channel"]);
    let amended = async |it: &Value, is_edit: bool| {
        let user = text(&it["user"]);
        if user.is_empty() || site.is_ours(&user).await? {
            return Ok(None);
        }
        let edited = if is_edit { Some(markdown(site, it).await?) } else { None };
        amendment(&thread_of(&channel, it), &text(&it["ts"]), &user, edited.as_deref()).map(Some)
    };
    let event = match (&*text(&message["type"]), &*text(&message["subtype"])) {
        // An `app_mention` also comes for an edit that adds one.
        ("message" | "app_mention", "" | "file_share" | "thread_broadcast" | "bot_message")
            if message["edited"].is_null() =>
        {
            comment(site, bot, &channel, message).await?
        }
        ("message", "message_changed") if message["message"]["edited"].is_object() => {
            amended(&message["message"], true).await?
        }
        ("message", "message_deleted") => amended(&message["previous_message"], false).await?,
        _ => None,
    };
    Ok(event.map(AnyEvent::InThread))
}

async fn comment(site: &Site, bot: &Bot, channel: &str, message: &Value) -> Result<Option<Event>> {
    let is_direct = message["channel_type"] == "im" || channel.starts_with('D');
    if !(is_direct || may_mention(&text(&message["text"]))) || site.is_ours(&text(&message["user"])).await? {
        return Ok(None);
    }
    let look_up = async {
        let found =
            unless_refused(call(site, bot.token(), "conversations.info", &[("channel", channel)]).await)?
                .unwrap_or_default();
        Ok((text(&found["channel"]["name"]), found["channel"]["is_private"] != false))
    };
    let about = site.remember(format!("channel {channel}"), ROLES_LAST, look_up);
    let ((name, is_private), author) = tokio::try_join!(about, author_of(site, bot, message))?;
    if !is_direct && !site.listens_to(&[channel, &name]) {
        return Ok(None);
    }
    // Anyone can take any name here, so the list of users goes by ids.
    let (id, body) = (author.id.to_string(), markdown(site, message).await?);
    let mut event = Event {
        channel: Some(key(channel)?),
        direct: is_direct.then(|| bot.agent.to_string()),
        private: is_private && !is_direct,
        ..site.comment(&thread_of(channel, message), &text(&message["ts"]), author, &id, &body).await?
    };
    let is_slacks = |url: &Url| {
        url.origin() == site.url.origin()
            || (url.scheme() == "https" && url.domain() == Some("files.slack.com"))
    };
    let files = list(&message["files"]).iter().map(|file| Remote {
        name: text(&file["name"]),
        media_type: some_text(&file["mimetype"]),
        bytes: file["size"].as_u64().unwrap_or(0) as usize,
        url: some_text(&file["permalink"]),
        download: Url::parse(&text(&file["url_private"]))
            .ok()
            .filter(is_slacks)
            .and_then(|url| Some(site.request_to(Method::GET, url).ok()?.bearer_auth(bot.token()))),
    });
    site.attach_files(&mut event, files.collect()).await;
    Ok(Some(event))
}

pub(super) async fn author_of(site: &Site, bot: &Bot, message: &Value) -> Result<Author> {
    let Some(id) = some_text(&message["user"]) else {
        return author(&text(&message["bot_id"]), &text(&message["username"]), None, true);
    };
    let team = site.identity(bot).await?.team;
    let look_up = async {
        let found = unless_refused(call(site, bot.token(), "users.info", &[("user", &id)]).await)?
            .unwrap_or_default();
        let user = &found["user"];
        let role = match |flag: &str| user[flag] == true {
            // In a shared channel, the admin of another workspace is nobody here.
            is if user["team_id"] != team || is("is_stranger") => None,
            is if is("is_restricted") || is("is_ultra_restricted") => Some("guest"),
            is if is("is_owner") => Some("owner"),
            is if is("is_admin") => Some("admin"),
            _ => Some("member"),
        };
        author(&id, &text(&user["name"]), role, user["is_bot"] == true)
    };
    let author = site.remember(format!("user {id} in {team}"), ROLES_LAST, look_up).await?;
    Ok(Author { bot: author.bot || message["bot_id"].is_string(), ..author })
}

/// With `@agent` for a mention of its app, and without Slack's escapes.
pub(super) async fn markdown(site: &Site, message: &Value) -> Result<String> {
    let accounts = site.identities().await?;
    let plain = |it: &Captures| match (it[1].strip_prefix('@'), it.get(2).map(|label| label.as_str())) {
        (Some(user), _) => format!(
            "@{}",
            accounts.iter().find(|(_, me)| me.id == user).map_or(user, |(bot, _)| bot.agent.as_str())
        ),
        (None, Some(label)) if it[1].contains(':') => format!("[{label}]({})", &it[1]),
        (None, label) => label.unwrap_or(&it[1]).to_owned(),
    };
    let text = REFERENCE.replace_all(&text(&message["text"]), plain).into_owned();
    let text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
    // Prose and code take turns.
    let pieces = text.split("```").enumerate().map(|(number, piece)| match number % 2 {
        0 => AFTER_QUOTE.replace_all(piece, "$1\n$2"),
        _ => piece.into(),
    });
    // Its fences may share a line with their code, which Markdown would not see as a block.
    Ok(Vec::from_iter(pieces).join("\n```\n"))
}
