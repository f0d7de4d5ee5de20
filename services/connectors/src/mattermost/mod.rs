//! Mattermost: a socket for each bot account, and REST for the rest. A thread is `CHANNEL/ROOT_POST`.

mod listen;

use std::time::Duration;

use agenthub_protocol::action::File;
use agenthub_protocol::callback::CallbackAnswer;
use agenthub_protocol::connector::{Checkup, ConnectorKind};
use agenthub_protocol::event::Author;
use agenthub_protocol::owner::RunState;
use async_trait::async_trait;
use futures_util::future::join_all;
use reqwest::multipart::Form;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::deliver::Reactions;
use crate::error::unless_refused;
use crate::http::{self, posted};
use crate::incoming::author;
use crate::listen::Listener;
use crate::platform::{At, Earlier, Identity, Manner, Platform};
use crate::site::{Bot, FACTS_LAST, ROLES_LAST, Site};
use crate::value::{list, millis, some_text, text};
use crate::{Error, Result};

/// The limit of a server with an old database schema.
const SAFE_POST_SIZE: usize = 4000;

pub(crate) struct Mattermost;

fn call(site: &Site, bot: &Bot, method: Method, path: &[&str]) -> Result<RequestBuilder> {
    Ok(site.request(method, path)?.bearer_auth(bot.token()))
}

async fn get(site: &Site, bot: &Bot, path: &[&str], query: &[(&str, &str)]) -> Result<Value> {
    http::json(call(site, bot, Method::GET, path)?.query(query)).await
}

/// The posts of a list that people or bots wrote, oldest first.
fn written(posts: &Value) -> Vec<&Value> {
    let posts = posts["posts"].as_object().into_iter().flat_map(|by_id| by_id.values());
    let mut posts: Vec<_> =
        posts.filter(|post| is_written(post) && millis(&post["delete_at"]) == 0).collect();
    posts.sort_by_key(|post| millis(&post["create_at"]));
    posts
}

fn is_written(post: &Value) -> bool {
    !text(&post["type"]).starts_with("system_")
}

async fn author_of(site: &Site, bot: &Bot, post: &Value) -> Result<Author> {
    let (id, is_set) =
        (text(&post["user_id"]), |prop: &str| post["props"][prop] == "true" || post["props"][prop] == true);
    if is_set("from_webhook") {
        // It has the id of whoever made the webhook, and must not have their authority.
        return author(&format!("webhook:{id}"), "", None, true);
    }
    let look_up = async {
        let user = unless_refused(get(site, bot, &["users", &id], &[]).await)?.unwrap_or_default();
        let roles = text(&user["roles"]);
        let ranks = [("system_guest", "guest"), ("system_admin", "admin"), ("system_user", "member")];
        let role = ranks
            .into_iter()
            .find(|(theirs, _)| roles.split(' ').any(|it| it == *theirs))
            .map(|(_, ours)| ours);
        author(&id, &text(&user["username"]), role, user["is_bot"] == true)
    };
    let author = site.remember(format!("user {id}"), ROLES_LAST, look_up).await?;
    Ok(Author { bot: author.bot || is_set("from_bot"), ..author })
}

async fn create(at: At<'_>, message: &str, file_ids: &[Value], marker: &str) -> Result<CallbackAnswer> {
    let (channel, root) = at.channel_and_root();
    let post = json!({
        "channel_id": channel, "root_id": root, "message": message, "file_ids": file_ids,
        "props": {"agenthub": marker}, "pending_post_id": marker,
    });
    let post = http::json(call(at.site, at.bot, Method::POST, &["posts"])?.json(&post)).await?;
    Ok(posted(&post["id"], permalink(at.site, &post)))
}

fn permalink(site: &Site, post: &Value) -> Option<String> {
    let server = site.url.as_str().trim_end_matches('/').trim_end_matches("/api/v4");
    Some(format!("{server}/_redirect/pl/{}", some_text(&post["id"])?))
}

#[async_trait]
impl Platform for Mattermost {
    fn api_path(&self, _: ConnectorKind) -> &'static str {
        "/api/v4"
    }

    async fn identify(&self, site: &Site, bot: &Bot) -> Result<Identity> {
        let me = get(site, bot, &["users", "me"], &[]).await?;
        let id = some_text(&me["id"]).ok_or_else(|| Error::refused("this is not a Mattermost server"))?;
        Ok(Identity { id, name: text(&me["username"]), team: String::new() })
    }

    async fn check(&self, site: &Site, _: &str, _: bool, checkup: &mut Checkup) -> Result<()> {
        for (bot, me) in site.identities().await? {
            if list(&get(site, bot, &["users", "me", "channels"], &[]).await?).is_empty() {
                checkup.notes.push(format!(
                    "Add @{} to a team, and to each channel in which it is to answer.",
                    me.name
                ));
            }
        }
        Ok(())
    }

    async fn listen(&self, listener: &Listener<'_>) {
        join_all(listener.site.bots.iter().map(|bot| listen::as_account(listener, bot))).await;
    }

    async fn manner(&self, At { site, bot, .. }: At<'_>) -> Result<Manner> {
        let look_up = async {
            let config = unless_refused(get(site, bot, &["config", "client"], &[("format", "old")]).await)?;
            Ok(config.and_then(|it| text(&it["MaxPostSize"]).parse().ok()).unwrap_or(0).max(SAFE_POST_SIZE))
        };
        Ok(Manner {
            most_bytes: site.remember("post size".to_owned(), FACTS_LAST, look_up).await?,
            edit_every: Duration::from_secs(3),
        })
    }

    async fn comments(&self, at @ At { site, bot, .. }: At<'_>) -> Result<Vec<Earlier>> {
        let posts = match at.channel_and_root() {
            (channel, "") => get(site, bot, &["channels", channel, "posts"], &[("per_page", "100")]).await?,
            (_, root) => {
                get(site, bot, &["posts", root, "thread"], &[("perPage", "200"), ("direction", "up")]).await?
            }
        };
        let mut comments = Vec::new();
        for post in written(&posts) {
            let (author, marker) = (author_of(site, bot, post).await?, some_text(&post["props"]["agenthub"]));
            comments.push(Earlier { id: text(&post["id"]), author, text: text(&post["message"]), marker });
        }
        Ok(comments)
    }

    async fn post(&self, at: At<'_>, text: &str, marker: &str) -> Result<CallbackAnswer> {
        create(at, text, &[], marker).await
    }

    async fn edit(&self, at: At<'_>, comment: &str, text: &str, _: &str) -> Result<CallbackAnswer> {
        let patch =
            call(at.site, at.bot, Method::PUT, &["posts", comment, "patch"])?.json(&json!({"message": text}));
        http::json(patch).await.map(|post| posted(&post["id"], permalink(at.site, &post)))
    }

    async fn attach(&self, at: At<'_>, file: &File, marker: &str) -> Result<CallbackAnswer> {
        let form = Form::new()
            .text("channel_id", at.channel_and_root().0.to_owned())
            .part("files", http::part(file)?);
        let uploaded = http::json(call(at.site, at.bot, Method::POST, &["files"])?.multipart(form)).await?;
        create(at, "", &[uploaded["file_infos"][0]["id"].clone()], marker).await
    }

    async fn show_state(&self, At { site, bot, .. }: At<'_>, post: &str, state: RunState) -> Result<()> {
        let (me, (added, removed)) = (site.identity(bot).await?.id, Reactions::USUAL.for_state(state));
        for emoji in added {
            let reaction = json!({"user_id": me, "post_id": post, "emoji_name": emoji});
            http::send(call(site, bot, Method::POST, &["reactions"])?.json(&reaction)).await?;
        }
        for emoji in removed {
            http::send(call(site, bot, Method::DELETE, &["users", &me, "posts", post, "reactions", emoji])?)
                .await?;
        }
        Ok(())
    }
}
