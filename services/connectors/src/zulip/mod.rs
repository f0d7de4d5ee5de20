//! Zulip: a long poll for each bot. A thread is `CHANNEL_ID/topic`, or `dm/ID,ID` with everyone in it.

mod listen;

use std::sync::LazyLock;
use std::time::Duration;

use agenthub_protocol::action::File;
use agenthub_protocol::callback::CallbackAnswer;
use agenthub_protocol::connector::{Checkup, ConnectorKind};
use agenthub_protocol::event::Author;
use agenthub_protocol::owner::RunState;
use async_trait::async_trait;
use futures_util::future::join_all;
use regex::Regex;
use reqwest::multipart::Form;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::deliver::Reactions;
use crate::error::unless_refused;
use crate::http::{self, posted};
use crate::incoming::author;
use crate::listen::Listener;
use crate::platform::{At, Earlier, Identity, Manner, Platform};
use crate::site::{Bot, ROLES_LAST, Site};
use crate::text::{UNSEEN, link, pattern};
use crate::value::{list, some_text, text};
use crate::{Error, Result};

const RESOLVED: &str = "✔ ";
const REACTIONS: Reactions = Reactions(["eyes", "time_ticking", "check", "cross_mark"]);

/// Zulip shows HTML as text, so the marker is a link with nothing to see.
static MARKER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\n+\[\x{200b}\]\(#agenthub-(\S+)\)$"));

/// Everybody, or a group.
static CROWD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"@(\*\*(?:all|everyone|stream|channel|topic)\*\*|\*[^*\n]+\*)"));

pub(crate) struct Zulip;

fn call(site: &Site, bot: &Bot, method: Method, path: &[&str]) -> Result<RequestBuilder> {
    Ok(site.request(method, path)?.basic_auth(bot.id(), Some(bot.token())))
}

async fn get(site: &Site, bot: &Bot, path: &[&str], query: &[(&str, &str)]) -> Result<Value> {
    http::json(call(site, bot, Method::GET, path)?.query(query).query(&[("apply_markdown", "false")])).await
}

fn marked(text: &str, marker: &str) -> String {
    // A spoiler is fenced like code, in which mentions were left alone, but Zulip acts on them.
    let has_spoiler = text.to_ascii_lowercase().contains("spoiler");
    let text = if has_spoiler { CROWD.replace_all(text, format!("@{UNSEEN}$1")) } else { text.into() };
    // In a paragraph of its own, or it would add a row to a table.
    format!("{}\n\n[{UNSEEN}](#agenthub-{marker})", text.trim_end())
}

/// The one that it was sent to. Read late under a new name, it would wake an agent a second time.
fn first_topic(message: &Value) -> String {
    // Newest first. A name from another channel means nothing in this one.
    let edits = list(&message["edit_history"]).iter().take_while(|it| it["prev_stream"].is_null());
    text(edits.filter_map(|it| it.get("prev_topic")).last().unwrap_or(&message["subject"]))
}

/// Topics ignore case, and keep their thread when they are resolved.
fn thread_of(message: &Value) -> String {
    if message["type"] == "stream" {
        return format!(
            "{}/{}",
            text(&message["stream_id"]),
            first_topic(message).trim_start_matches(RESOLVED).to_lowercase()
        );
    }
    let mut people: Vec<_> = list(&message["display_recipient"]).iter().map(|it| text(&it["id"])).collect();
    people.sort();
    format!("dm/{}", people.join(","))
}

enum Place {
    Topic {
        channel: String,
        topic: String,
    },
    /// A JSON list of ids.
    Direct(String),
}

impl Place {
    /// Its latest messages, oldest first.
    async fn messages(&self, site: &Site, bot: &Bot, most: &str) -> Result<Vec<Value>> {
        let parsed = |ids: &str| serde_json::from_str::<Value>(ids).unwrap_or_default();
        let narrow = match self {
            Self::Topic { channel, topic } => {
                json!([{"operator": "stream", "operand": parsed(channel)}, {"operator": "topic", "operand": topic}])
            }
            Self::Direct(people) => json!([{"operator": "dm", "operand": parsed(people)}]),
        };
        let query =
            [("anchor", "newest"), ("num_before", most), ("num_after", "0"), ("narrow", &narrow.to_string())];
        Ok(list(&get(site, bot, &["messages"], &query).await?["messages"]).to_vec())
    }
}

/// A topic may have been renamed since the comment. It is not followed to another channel, which more may read.
async fn place(At { site, bot, thread, in_reply_to }: At<'_>) -> Result<Place> {
    let (channel, topic) =
        thread.split_once('/').ok_or_else(|| Error::refused("a thread here is CHANNEL_ID/TOPIC"))?;
    if channel == "dm" {
        let me = site.identity(bot).await?.id;
        return Ok(Place::Direct(format!(
            "[{}]",
            Vec::from_iter(topic.split(',').filter(|id| *id != me)).join(",")
        )));
    }
    let named = |topic: String| Place::Topic { channel: channel.to_owned(), topic };
    if let Some(id) = in_reply_to
        && let Some(found) = unless_refused(get(site, bot, &["messages", id], &[]).await)?
        && text(&found["message"]["stream_id"]) == channel
    {
        return Ok(named(text(&found["message"]["subject"])));
    }
    // With no comment to follow, as for a file or history, it may still have been resolved.
    let mut latest = Vec::new();
    for name in [topic.to_owned(), format!("{RESOLVED}{topic}")] {
        latest.extend(unless_refused(named(name).messages(site, bot, "1").await)?.into_iter().flatten());
    }
    let latest = latest.iter().max_by_key(|it| it["id"].as_u64());
    Ok(named(latest.map_or_else(|| topic.to_owned(), |it| text(&it["subject"]))))
}

async fn author_of(site: &Site, bot: &Bot, message: &Value) -> Result<Author> {
    let id = text(&message["sender_id"]);
    let look_up = async {
        let found = unless_refused(get(site, bot, &["users", &id], &[]).await)?.unwrap_or_default();
        let role = match found["user"]["role"].as_u64() {
            Some(100) => Some("owner"),
            Some(200) => Some("admin"),
            Some(300 | 400) => Some("member"),
            Some(_) => Some("guest"),
            None => None,
        };
        author(&id, &text(&message["sender_full_name"]), role, found["user"]["is_bot"] == true)
    };
    site.remember(format!("user {id}"), ROLES_LAST, look_up).await
}

#[async_trait]
impl Platform for Zulip {
    fn api_path(&self, _: ConnectorKind) -> &'static str {
        "/api/v1"
    }

    async fn identify(&self, site: &Site, bot: &Bot) -> Result<Identity> {
        let me = http::json(call(site, bot, Method::GET, &["users", "me"])?).await?;
        let id = some_text(&me["user_id"]).ok_or_else(|| Error::refused("this is not a Zulip server"))?;
        Ok(Identity { id, name: text(&me["full_name"]), team: String::new() })
    }

    async fn check(&self, site: &Site, _: &str, _: bool, checkup: &mut Checkup) -> Result<()> {
        let names = site.identities().await?.into_iter().map(|(_, me)| me.name);
        checkup
            .notes
            .extend(names.map(|name| format!("Subscribe {name} to each channel in which it is to answer.")));
        Ok(())
    }

    async fn listen(&self, listener: &Listener<'_>) {
        join_all(listener.site.bots.iter().map(|bot| listen::as_account(listener, bot))).await;
    }

    async fn manner(&self, _: At<'_>) -> Result<Manner> {
        Ok(Manner { most_bytes: 10_000, edit_every: Duration::from_secs(10) })
    }

    async fn comments(&self, at: At<'_>) -> Result<Vec<Earlier>> {
        let mut comments = Vec::new();
        for message in &place(at).await?.messages(at.site, at.bot, "200").await? {
            let (content, author) = (text(&message["content"]), author_of(at.site, at.bot, message).await?);
            let marker = MARKER.captures(&content).map(|it| it[1].to_owned());
            comments.push(Earlier {
                id: text(&message["id"]),
                author,
                text: MARKER.replace(&content, "").into_owned(),
                marker,
            });
        }
        Ok(comments)
    }

    async fn post(&self, at: At<'_>, text: &str, marker: &str) -> Result<CallbackAnswer> {
        let (content, place) = (marked(text, marker), place(at).await?);
        let form = match &place {
            Place::Topic { channel, topic } => {
                vec![("type", "stream"), ("to", channel), ("topic", topic), ("content", &content)]
            }
            Place::Direct(people) => vec![("type", "private"), ("to", people), ("content", &content)],
        };
        Ok(posted(
            &http::json(call(at.site, at.bot, Method::POST, &["messages"])?.form(&form)).await?["id"],
            None,
        ))
    }

    async fn edit(&self, at: At<'_>, comment: &str, text: &str, marker: &str) -> Result<CallbackAnswer> {
        let request = call(at.site, at.bot, Method::PATCH, &["messages", comment])?
            .form(&[("content", marked(text, marker))]);
        http::json(request).await.map(|_| posted(&json!(comment), None))
    }

    async fn attach(&self, at: At<'_>, file: &File, marker: &str) -> Result<CallbackAnswer> {
        let upload = call(at.site, at.bot, Method::POST, &["user_uploads"])?
            .multipart(Form::new().part("file", http::part(file)?));
        let upload = http::json(upload).await?;
        self.post(
            at,
            &link(&file.name, &some_text(&upload["url"]).unwrap_or_else(|| text(&upload["uri"]))),
            marker,
        )
        .await
    }

    async fn show_state(&self, at: At<'_>, comment: &str, state: RunState) -> Result<()> {
        let (added, removed) = REACTIONS.for_state(state);
        for (method, name) in added
            .into_iter()
            .map(|it| (Method::POST, it))
            .chain(removed.into_iter().map(|it| (Method::DELETE, it)))
        {
            http::send(
                call(at.site, at.bot, method, &["messages", comment, "reactions"])?
                    .form(&[("emoji_name", name)]),
            )
            .await?;
        }
        Ok(())
    }
}
