//! Slack: each agent is an app, which is heard through the Events API or Socket Mode. A thread is `CHANNEL/TS`.

mod events;

use std::sync::LazyLock;
use std::time::Duration;

use agenthub_protocol::action::File;
use agenthub_protocol::callback::CallbackAnswer;
use agenthub_protocol::connector::{Checkup, ConnectorKind};
use agenthub_protocol::owner::RunState;
use async_trait::async_trait;
use futures_util::future::join_all;
use regex::Regex;
use reqwest::Method;
use serde_json::{Value, json};

use crate::deliver::{Reactions, file_marker};
use crate::error::unless_refused;
use crate::hook::{Hook, Received, Verified, has_hmac, is_within};
use crate::http::{self, is_code, posted};
use crate::listen::Listener;
use crate::platform::{At, Earlier, Identity, Manner, Platform};
use crate::site::{Bot, Site};
use crate::text::{UNSEEN, pattern};
use crate::value::{list, some_text, text};
use crate::{Error, Result};

const SCOPES: &str = "app_mentions:read channels:history channels:read chat:write files:read files:write groups:history \
    groups:read im:history im:read mpim:history mpim:read reactions:write users:read";
const EVENTS: [&str; 5] = ["app_mention", "message.channels", "message.groups", "message.im", "message.mpim"];
const MOST_PAGES: usize = 10;

/// Slack acts on these in code too.
static CROWD: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)<!(channel|here|everyone|group|subteam)"));

pub(crate) struct Slack;

/// What an agent's app is created from. Without a URL it uses Socket Mode.
pub fn manifest(agent: &str, hook_url: Option<&str>) -> Value {
    let mut events = json!({"bot_events": EVENTS});
    if let Some(url) = hook_url {
        events["request_url"] = url.into();
    }
    json!({
        "display_information": {"name": agent, "description": "A coding agent, through AgentHub"},
        "features": {
            "bot_user": {"display_name": agent, "always_online": true},
            "app_home": {"messages_tab_enabled": true, "messages_tab_read_only_enabled": false},
        },
        "oauth_config": {"scopes": {"bot": Vec::from_iter(SCOPES.split(' '))}},
        "settings": {"event_subscriptions": events, "socket_mode_enabled": hook_url.is_none(), "token_rotation_enabled": false},
    })
}

/// As a form, which every method takes.
async fn call(site: &Site, token: &str, method: &str, fields: &[(&str, &str)]) -> Result<Value> {
    let fields: Vec<_> = fields.iter().filter(|(_, value)| !value.is_empty()).collect();
    let answer = http::json(site.request(Method::POST, &[method])?.bearer_auth(token).form(&fields)).await?;
    let code = Some(text(&answer["error"])).filter(|it| is_code(it)).unwrap_or_default();
    match &*code {
        _ if answer["ok"] == true => Ok(answer),
        "invalid_auth" | "not_authed" | "token_revoked" | "token_expired" | "account_inactive" => {
            Err(Error::Unauthorized(code))
        }
        "" | "ratelimited" | "internal_error" | "fatal_error" | "service_unavailable" | "request_timeout" => {
            Err(Error::failed(format_args!("{method}: {code}")))
        }
        _ => Err(Error::refused(format_args!("{method}: {code}"))),
    }
}

async fn write(
    at: At<'_>,
    method: &str,
    target: (&str, &str),
    markdown: &str,
    marker: &str,
) -> Result<CallbackAnswer> {
    let markdown = CROWD.replace_all(markdown, format!("<{UNSEEN}!$1"));
    let metadata = json!({"event_type": "agenthub_reply", "event_payload": {"marker": marker}}).to_string();
    let fields =
        [("channel", at.channel_and_root().0), target, ("markdown_text", &markdown), ("metadata", &metadata)];
    // An unfurled link would have Slack fetch whatever the agent was made to write.
    let fields = [&fields[..], &[("unfurl_links", "false"), ("unfurl_media", "false")]].concat();
    Ok(posted(&call(at.site, at.bot.token(), method, &fields).await?["ts"], None))
}

#[async_trait]
impl Platform for Slack {
    fn api_path(&self, _: ConnectorKind) -> &'static str {
        "/api"
    }

    async fn identify(&self, site: &Site, bot: &Bot) -> Result<Identity> {
        let me = call(site, bot.token(), "auth.test", &[]).await?;
        Ok(Identity { id: text(&me["user_id"]), name: text(&me["user"]), team: text(&me["team_id"]) })
    }

    async fn check(&self, site: &Site, hook_url: &str, _: bool, checkup: &mut Checkup) -> Result<()> {
        for (bot, me) in site.identities().await? {
            match &bot.account.socket_token {
                Some(token) => _ = call(site, token.expose(), "apps.connections.open", &[]).await?,
                None => checkup.notes.push(format!(
                    "In the app of @{}, under Event Subscriptions, have Slack verify {hook_url}.",
                    me.name
                )),
            }
            checkup.notes.push(format!("Invite @{} to each channel in which it is to answer.", me.name));
        }
        Ok(())
    }

    fn is_signed(&self, hook: &Hook<'_>, secret: &str) -> bool {
        let time = hook.header("x-slack-request-timestamp");
        let signed = [format!("v0:{time}:").as_bytes(), hook.body].concat();
        time.parse().is_ok_and(|time| is_within(300, time))
            && has_hmac(hook.header("x-slack-signature"), "v0=", secret, &signed)
    }

    async fn receive(&self, site: &Site, Verified { hook, bot, .. }: Verified<'_>) -> Result<Received> {
        let payload = hook.json()?;
        if payload["type"] == "url_verification" {
            return Ok(Received::challenge(&payload["challenge"]));
        }
        events::event_in(site, bot, payload).await.map(Received::of)
    }

    async fn listen(&self, listener: &Listener<'_>) {
        join_all(listener.site.bots.iter().map(|bot| events::in_socket_mode(listener, bot))).await;
    }

    async fn manner(&self, _: At<'_>) -> Result<Manner> {
        Ok(Manner { most_bytes: 4000, edit_every: Duration::from_secs(5) })
    }

    async fn comments(&self, at @ At { site, bot, .. }: At<'_>) -> Result<Vec<Earlier>> {
        let ((channel, root), mut cursor, mut comments) = (at.channel_and_root(), String::new(), Vec::new());
        let method = if root.is_empty() { "conversations.history" } else { "conversations.replies" };
        for _ in 0..MOST_PAGES {
            let fields = [
                ("channel", channel),
                ("ts", root),
                ("cursor", &cursor),
                ("limit", "200"),
                ("include_all_metadata", "true"),
            ];
            let page = call(site, bot.token(), method, &fields).await?;
            for message in list(&page["messages"]) {
                let Some(author) = unless_refused(events::author_of(site, bot, message).await)? else {
                    continue;
                };
                let file = &message["files"][0];
                let of_file = || Some(file_marker(file["name"].as_str()?, file["size"].as_u64()? as usize));
                let marker = some_text(&message["metadata"]["event_payload"]["marker"]).or_else(of_file);
                comments.push(Earlier {
                    id: text(&message["ts"]),
                    author,
                    text: events::markdown(site, message).await?,
                    marker,
                });
            }
            cursor = text(&page["response_metadata"]["next_cursor"]);
            if cursor.is_empty() || root.is_empty() {
                break;
            }
        }
        comments.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(comments)
    }

    async fn post(&self, at: At<'_>, text: &str, marker: &str) -> Result<CallbackAnswer> {
        write(at, "chat.postMessage", ("thread_ts", at.channel_and_root().1), text, marker).await
    }

    async fn edit(&self, at: At<'_>, comment: &str, text: &str, marker: &str) -> Result<CallbackAnswer> {
        write(at, "chat.update", ("ts", comment), text, marker).await
    }

    async fn attach(
        &self,
        at @ At { site, bot, .. }: At<'_>,
        file: &File,
        _: &str,
    ) -> Result<CallbackAnswer> {
        let about = [("filename", &*file.name), ("length", &file.data.0.len().to_string())];
        let slot = call(site, bot.token(), "files.getUploadURLExternal", &about).await?;
        let url = text(&slot["upload_url"]).parse().map_err(|_| Error::failed("no upload URL"))?;
        http::send(site.request_to(Method::POST, url)?.body(file.data.0.clone())).await?.succeeded()?;
        let ((channel, root), files) = (at.channel_and_root(), json!([{"id": slot["file_id"]}]).to_string());
        let fields = [("files", &*files), ("channel_id", channel), ("thread_ts", root)];
        call(site, bot.token(), "files.completeUploadExternal", &fields)
            .await
            .map(|_| CallbackAnswer::default())
    }

    async fn show_state(
        &self,
        at @ At { site, bot, .. }: At<'_>,
        comment: &str,
        state: RunState,
    ) -> Result<()> {
        let (added, removed) = Reactions::USUAL.for_state(state);
        for (method, name) in added
            .into_iter()
            .map(|it| ("reactions.add", it))
            .chain(removed.into_iter().map(|it| ("reactions.remove", it)))
        {
            let fields = [("channel", at.channel_and_root().0), ("timestamp", comment), ("name", name)];
            unless_refused(call(site, bot.token(), method, &fields).await)?;
        }
        Ok(())
    }
}
