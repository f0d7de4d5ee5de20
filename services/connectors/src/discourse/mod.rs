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
use crate::http::{self, list, posted, some_text, text};
use crate::listen::Listener;
use crate::platform::{At, Earlier, Identity, Manner, Platform};
use crate::site::{Bot, Site};
use crate::text::{link, marked, unmarked};
use crate::{Error, Result};

const WHISPERS: &str = "/whispers";
const LATEST_POSTS: usize = 50;

pub(crate) struct Discourse;

fn call(site: &Site, bot: &Bot, method: Method, path: &[&str]) -> Result<RequestBuilder> {
    Ok(site
        .request(method, path)?
        .header("api-key", bot.token())
        .header("api-username", bot.id())
        .header("accept", "application/json"))
}

/// It answers a bad key with 403, as it does a topic that the account may not see.
async fn json(request: RequestBuilder) -> Result<Value> {
    let answer = http::send(request).await?;
    if answer.status == 403
        && String::from_utf8_lossy(&answer.body).contains("API username or key is invalid")
    {
        return Err(Error::Unauthorized("http 403".to_owned()));
    }
    answer.succeeded()?.json()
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
        let me = &json(call(site, bot, Method::GET, &["session", "current.json"])?).await?["current_user"];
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
        let stream = json(call(site, bot, Method::GET, &["t", &format!("{topic}.json")])?).await?;
        let ids = list(&stream["post_stream"]["stream"]);
        let wanted =
            ids.iter().enumerate().filter(|(index, _)| *index == 0 || index + LATEST_POSTS >= ids.len());
        let query: Vec<_> = wanted
            .map(|(_, id)| ("post_ids[]", text(id)))
            .chain([("include_raw", "true".to_owned())])
            .collect();
        let found = json(call(site, bot, Method::GET, &["t", topic, "posts.json"])?.query(&query)).await?;
        let is_shown = |it: &&Value| {
            (it["post_type"] == REGULAR && it["hidden"] != true)
                || (it["post_type"] == WHISPER && is_whispered)
        };
        let earlier = |post: &Value| {
            let (text, marker) = unmarked(&text(&post["raw"]));
            Some(Earlier { id: http::text(&post["id"]), author: posts::author_of(post).ok()?, text, marker })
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
        // Some versions post in public for an account that may not whisper.
        if is_whispered {
            let me =
                &json(call(site, bot, Method::GET, &["session", "current.json"])?).await?["current_user"];
            if me["whisperer"] != true && !(me["whisperer"].is_null() && me["staff"] == true) {
                return Err(Error::refused("this account may not whisper"));
            }
        }
        // Or "Done." would be too short, and the same answer twice a duplicate.
        let post = json!({"topic_id": topic, "raw": marked(text, marker), "whisper": is_whispered.to_string(), "skip_validations": "true"});
        Ok(answer(site, &json(call(site, bot, Method::POST, &["posts.json"])?.json(&post)).await?))
    }

    async fn edit(
        &self,
        At { site, bot, .. }: At<'_>,
        comment: &str,
        text: &str,
        marker: &str,
    ) -> Result<CallbackAnswer> {
        let change = json!({"post": {"raw": marked(text, marker)}});
        Ok(answer(
            site,
            &json(call(site, bot, Method::PUT, &["posts", &format!("{comment}.json")])?.json(&change))
                .await?["post"],
        ))
    }

    async fn attach(&self, at: At<'_>, file: &File, marker: &str) -> Result<CallbackAnswer> {
        let form = Form::new()
            .text("type", "composer")
            .text("upload_type", "composer")
            .text("synchronous", "true")
            .part("file", http::part(file)?);
        let upload = json(call(at.site, at.bot, Method::POST, &["uploads.json"])?.multipart(form)).await?;
        self.post(at, &link(&format!("{}|attachment", file.name), &text(&upload["short_url"])), marker).await
    }
}
