//! Discourse: webhooks, and a poll for those that were missed. A thread is `TOPIC`, and its whispers are
//! another, `TOPIC/whispers`, so that no history or answer crosses between them.

mod posts;

use std::time::Duration;

use agenthub_protocol::action::File;
use agenthub_protocol::callback::CallbackAnswer;
use agenthub_protocol::connector::Checkup;
use async_trait::async_trait;
use reqwest::multipart::Form;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use self::posts::{REGULAR, WHISPER};
use crate::hook::{Hook, Received, Verified, has_hmac};
use crate::http::{self, posted};
use crate::listen::Listener;
use crate::platform::{At, Earlier, Identity, Manner, Platform};
use crate::site::{Bot, Site};
use crate::text::{link, marked, unmarked};
use crate::value::{list, some_text, text};
use crate::{Error, Result};

const WHISPERS: &str = "/whispers";
const LATEST_POSTS: usize = 50;
/// Shows as nothing, and counts towards a post's least length, which an HTML comment does not.
const PADDING: &str = "<div data-agenthub-padding></div>\n\n";
const PADDED_BELOW_CHARS: usize = 100;

pub(crate) struct Discourse;

fn call(site: &Site, bot: &Bot, method: Method, path: &[&str]) -> Result<RequestBuilder> {
    Ok(site
        .request(method, path)?
        .header("api-key", bot.token())
        .header("api-username", bot.id())
        .header("accept", "application/json"))
}

async fn current_user(site: &Site, bot: &Bot) -> Result<Value> {
    let answer = http::send(call(site, bot, Method::GET, &["session", "current.json"])?).await?;
    if answer.status == 403 {
        return Err(Error::Unauthorized("http 403".to_owned()));
    }
    Ok(answer.succeeded()?.json()?["current_user"].clone())
}

/// A bad key gets 403, as a closed topic does. Only the words differ, and they are in the forum's language.
async fn json(site: &Site, bot: &Bot, request: RequestBuilder) -> Result<Value> {
    let answer = http::send(request).await?;
    if answer.status == 403 {
        current_user(site, bot).await?;
    }
    answer.succeeded()?.json()
}

async fn get(site: &Site, bot: &Bot, path: &[&str], query: &[(&str, String)]) -> Result<Value> {
    json(site, bot, call(site, bot, Method::GET, path)?.query(query)).await
}

/// An edit cannot skip validations, so "Done." would be too short to replace a placeholder.
fn raw(text: &str, marker: &str) -> String {
    let padding = if text.chars().count() < PADDED_BELOW_CHARS { PADDING } else { "" };
    marked(&format!("{padding}{text}"), marker)
}

fn topic_of(thread: &str) -> (&str, bool) {
    thread.strip_suffix(WHISPERS).map_or((thread, false), |topic| (topic, true))
}

fn answer(site: &Site, post: &Value) -> CallbackAnswer {
    posted(&post["id"], posts::permalink(site, post))
}

#[async_trait]
impl Platform for Discourse {
    async fn identify(&self, site: &Site, bot: &Bot) -> Result<Identity> {
        let me = current_user(site, bot).await?;
        let id = some_text(&me["id"]).ok_or_else(|| Error::refused("this is not a Discourse server"))?;
        Ok(Identity { id, name: text(&me["username"]), team: String::new() })
    }

    async fn check(&self, site: &Site, hook_url: &str, _: bool, checkup: &mut Checkup) -> Result<()> {
        checkup.needs_webhook = site.spec.webhook_secret.is_some();
        let advice = format!(
            "Under Admin, API, Webhooks, add {hook_url}, as JSON and with the secret, for post events."
        );
        checkup.notes.extend(checkup.needs_webhook.then_some(advice));
        Ok(())
    }

    fn is_signed(&self, hook: &Hook<'_>, secret: &str) -> bool {
        has_hmac(hook.header("x-discourse-event-signature"), "sha256=", secret, hook.body)
    }

    async fn receive(&self, site: &Site, Verified { hook, .. }: Verified<'_>) -> Result<Received> {
        posts::event_in(site, hook.header("x-discourse-event"), &hook.json()?["post"]).await.map(Received::of)
    }

    async fn listen(&self, listener: &Listener<'_>) {
        let every =
            listener.site.poll_every(if listener.site.spec.webhook_secret.is_some() { 300 } else { 30 });
        listener.repeat("poll", every, |cursors| posts::poll(listener, cursors)).await;
    }

    /// An API key has 60 calls a minute.
    async fn manner(&self, _: At<'_>) -> Result<Manner> {
        Ok(Manner { most_bytes: 32_000, edit_every: Duration::from_secs(30) })
    }

    async fn comments(&self, At { site, bot, thread, .. }: At<'_>) -> Result<Vec<Earlier>> {
        let (topic, is_whispered) = topic_of(thread);
        let stream = get(site, bot, &["t", &format!("{topic}.json")], &[]).await?;
        let ids = list(&stream["post_stream"]["stream"]);
        let wanted =
            ids.iter().enumerate().filter(|(index, _)| *index == 0 || index + LATEST_POSTS >= ids.len());
        let query: Vec<_> = wanted
            .map(|(_, id)| ("post_ids[]", text(id)))
            .chain([("include_raw", "true".to_owned())])
            .collect();
        let found = get(site, bot, &["t", topic, "posts.json"], &query).await?;
        let is_shown = |it: &&Value| {
            (it["post_type"] == REGULAR && it["hidden"] != true)
                || (it["post_type"] == WHISPER && is_whispered)
        };
        let earlier = |post: &Value| {
            let (text, marker) = unmarked(&text(&post["raw"]));
            let text = text.trim_start_matches(PADDING).to_owned();
            Some(Earlier {
                id: crate::value::text(&post["id"]),
                author: posts::author_of(post).ok()?,
                text,
                marker,
            })
        };
        Ok(list(&found["post_stream"]["posts"])
            .iter()
            .filter(is_shown)
            .filter(|it| it["deleted_at"].is_null())
            .filter_map(earlier)
            .collect())
    }

    async fn post(
        &self,
        At { site, bot, thread, .. }: At<'_>,
        text: &str,
        marker: &str,
    ) -> Result<CallbackAnswer> {
        let (topic, is_whispered) = topic_of(thread);
        // Some versions post in public for an account that may not whisper. And a post that is held for
        // approval, as any but staff's can be, is stored without its being a whisper.
        if is_whispered {
            let me = current_user(site, bot).await?;
            if me["staff"] != true || me["whisperer"] == false {
                return Err(Error::refused("this account is not staff, or may not whisper"));
            }
        }
        // Validations limit an account's links, mentions and replies in a row.
        let post = json!({"topic_id": topic, "raw": raw(text, marker), "whisper": is_whispered.to_string(), "skip_validations": "true"});
        Ok(answer(site, &json(site, bot, call(site, bot, Method::POST, &["posts.json"])?.json(&post)).await?))
    }

    async fn edit(
        &self,
        At { site, bot, .. }: At<'_>,
        comment: &str,
        text: &str,
        marker: &str,
    ) -> Result<CallbackAnswer> {
        let change = json!({"post": {"raw": raw(text, marker)}});
        let request = call(site, bot, Method::PUT, &["posts", &format!("{comment}.json")])?.json(&change);
        Ok(answer(site, &json(site, bot, request).await?["post"]))
    }

    async fn attach(&self, at: At<'_>, file: &File, marker: &str) -> Result<CallbackAnswer> {
        let form = Form::new()
            .text("type", "composer")
            .text("upload_type", "composer")
            .text("synchronous", "true")
            .part("file", http::part(file)?);
        let request = call(at.site, at.bot, Method::POST, &["uploads.json"])?.multipart(form);
        let upload = json(at.site, at.bot, request).await?;
        self.post(at, &link(&format!("{}|attachment", file.name), &text(&upload["short_url"])), marker).await
    }
}
