//! Feishu and Lark: each agent is an app with encrypted webhooks. A thread is `CHAT/ROOT_MESSAGE`.

mod events;

use std::sync::LazyLock;
use std::time::Duration;

use agenthub_protocol::action::File;
use agenthub_protocol::callback::CallbackAnswer;
use agenthub_protocol::connector::{Checkup, ConnectorKind};
use agenthub_protocol::owner::RunState;
use async_trait::async_trait;
use regex::Regex;
use reqwest::multipart::Form;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::error::unless_refused;
use crate::hook::{Hook, Received, Verified};
use crate::http::{self, posted};
use crate::incoming::author;
use crate::platform::{At, Earlier, Identity, Manner, Platform};
use crate::site::{Bot, FACTS_LAST, Site};
use crate::text::{UNSEEN, pattern};
use crate::value::{list, nested, some_text, text};
use crate::{Error, Result};

static AT_TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)<(at[\s>])"));

/// Without it, a card is read back as a request to upgrade the client.
const CARDS_AS_SENT: (&str, &str) = ("card_msg_content_type", "user_card_content");

pub(crate) struct Feishu;

/// The `code` says what happened: bad credentials come with HTTP 200, and a rate limit can come with 400.
async fn json(request: RequestBuilder) -> Result<Value> {
    let answer = http::send(request).await?;
    let body = answer.json().unwrap_or_default();
    match body["code"].as_i64() {
        Some(0) => Ok(body),
        Some(code @ (11_020 | 11_021 | 230_020 | 99_991_400 | 99_991_402)) => {
            Err(Error::failed(format_args!("rate limited, code {code}")))
        }
        Some(code @ (10_003 | 10_014 | 10_015 | 99_991_661..=99_991_668)) => {
            Err(Error::Unauthorized(format!("code {code}")))
        }
        Some(code) if answer.status.is_success() => Err(Error::refused(format_args!("code {code}"))),
        _ => Err(answer.failure()),
    }
}

async fn call(site: &Site, bot: &Bot, method: Method, path: &[&str]) -> Result<RequestBuilder> {
    let grant = async {
        let request = site.request(Method::POST, &["auth", "v3", "tenant_access_token", "internal"])?;
        Ok(text(
            &json(request.json(&json!({"app_id": bot.id(), "app_secret": bot.token()}))).await?["tenant_access_token"],
        ))
    };
    // The one that it gives has at least half an hour left.
    let token: String = site.remember(format!("token {}", bot.agent), FACTS_LAST, grant).await?;
    Ok(site.request(method, path)?.bearer_auth(token))
}

async fn messages(at: At<'_>, method: Method, path: &[&str]) -> Result<RequestBuilder> {
    call(at.site, at.bot, method, &[&["im", "v1", "messages"], path].concat()).await
}

/// An `<at>` tag can notify everybody.
fn without_tags(markdown: &str) -> String {
    AT_TAG.replace_all(markdown, format!("<{UNSEEN}$1")).into_owned()
}

/// Only a card has Markdown, and can be edited more than 20 times.
fn card(markdown: &str) -> String {
    let elements = json!([{"tag": "markdown", "content": without_tags(markdown)}]);
    json!({"schema": "2.0", "config": {"update_multi": true}, "body": {"elements": elements}}).to_string()
}

/// Feishu takes each `uuid` once in an hour.
async fn send(at: At<'_>, kind: &str, content: String, marker: &str) -> Result<CallbackAnswer> {
    let mut message = json!({"msg_type": kind, "content": content, "uuid": marker});
    let request = if let Some((_, root)) = at.thread.split_once('/') {
        message["reply_in_thread"] = json!(true);
        messages(at, Method::POST, &[root, "reply"]).await?
    } else {
        message["receive_id"] = json!(at.thread);
        messages(at, Method::POST, &[]).await?.query(&[("receive_id_type", "chat_id")])
    };
    Ok(posted(&json(request.json(&message)).await?["data"]["message_id"], None))
}

#[async_trait]
impl Platform for Feishu {
    fn api_path(&self, _: ConnectorKind) -> &'static str {
        "/open-apis"
    }

    async fn identify(&self, site: &Site, bot: &Bot) -> Result<Identity> {
        let me = &json(call(site, bot, Method::GET, &["bot", "v3", "info"]).await?).await?["bot"];
        Ok(Identity { id: text(&me["open_id"]), name: text(&me["app_name"]), team: String::new() })
    }

    async fn check(&self, _: &Site, hook_url: &str, _: bool, checkup: &mut Checkup) -> Result<()> {
        checkup.notes.push(format!("In each app, set the request URL to {hook_url}, subscribe to im.message.receive_v1, and publish a version."));
        Ok(())
    }

    fn is_signed(&self, hook: &Hook<'_>, secret: &str) -> bool {
        events::is_signed(hook, secret)
    }

    async fn receive(&self, site: &Site, hook: Verified<'_>) -> Result<Received> {
        events::receive(site, hook).await
    }

    /// A card holds 30 KB, in which a line break or a quote takes several bytes.
    async fn manner(&self, _: At<'_>) -> Result<Manner> {
        Ok(Manner { most_bytes: 7000, edit_every: Duration::from_secs(5) })
    }

    async fn comments(&self, at: At<'_>) -> Result<Vec<Earlier>> {
        let Some((_, root)) = at.thread.split_once('/') else { return Ok(Vec::new()) };
        let request = messages(at, Method::GET, &[root]).await?.query(&[CARDS_AS_SENT]);
        let root = json(request).await?["data"]["items"][0].take();
        let mut found = Value::Null;
        if let Some(thread) = some_text(&root["thread_id"]) {
            let query = [
                ("container_id_type", "thread"),
                ("container_id", &thread),
                ("sort_type", "ByCreateTimeDesc"),
                ("page_size", "50"),
                CARDS_AS_SENT,
            ];
            found = json(messages(at, Method::GET, &[]).await?.query(&query)).await?;
        }
        let replies =
            list(&found["data"]["items"]).iter().rev().filter(|it| it["message_id"] != root["message_id"]);
        let earlier = |it: &Value| {
            let author =
                author(&text(&it["sender"]["id"]), "", None, it["sender"]["sender_type"] != "user").ok()?;
            let said = events::plain_text(&nested(&it["body"]["content"]), &it["mentions"], |mention| {
                text(&mention["name"])
            });
            (it["deleted"] != true && !said.is_empty()).then(|| Earlier {
                id: text(&it["message_id"]),
                author,
                text: said,
                marker: None,
            })
        };
        Ok([&root].into_iter().chain(replies).filter_map(earlier).collect())
    }

    async fn post(&self, at: At<'_>, text: &str, marker: &str) -> Result<CallbackAnswer> {
        match unless_refused(send(at, "interactive", card(text), marker).await)? {
            Some(done) => Ok(done),
            // A card is refused for some Markdown, such as an image that Feishu does not host.
            None => send(at, "text", json!({"text": without_tags(text)}).to_string(), marker).await,
        }
    }

    async fn edit(&self, at: At<'_>, comment: &str, text: &str, _: &str) -> Result<CallbackAnswer> {
        json(messages(at, Method::PATCH, &[comment]).await?.json(&json!({"content": card(text)}))).await?;
        Ok(posted(&json!(comment), None))
    }

    async fn attach(&self, at: At<'_>, file: &File, marker: &str) -> Result<CallbackAnswer> {
        let form = Form::new()
            .text("file_type", "stream")
            .text("file_name", file.name.clone())
            .part("file", http::part(file)?);
        let upload =
            json(call(at.site, at.bot, Method::POST, &["im", "v1", "files"]).await?.multipart(form)).await?;
        send(at, "file", json!({"file_key": upload["data"]["file_key"]}).to_string(), marker).await
    }

    /// Taking one off needs its id, so they add up.
    async fn show_state(&self, at: At<'_>, comment: &str, state: RunState) -> Result<()> {
        let emoji = match state {
            RunState::Queued | RunState::Running | RunState::Waiting => "OnIt",
            RunState::Completed => "DONE",
            RunState::Failed | RunState::Cancelled | RunState::Expired => "CrossMark",
        };
        let reaction = json!({"reaction_type": {"emoji_type": emoji}});
        json(messages(at, Method::POST, &[comment, "reactions"]).await?.json(&reaction)).await.map(drop)
    }
}
