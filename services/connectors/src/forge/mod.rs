//! Gitea, Forgejo and GitHub, whose APIs are nearly one. A thread is `OWNER/NAME#NUMBER`, and one of
//! GitHub's review threads adds `/rID`.

mod actions;
mod api;
mod comments;
mod hooks;
mod poll;
mod set_up;

use std::time::Duration;

use agenthub_protocol::action::File;
use agenthub_protocol::callback::{Callback, CallbackAnswer, CallbackBody};
use agenthub_protocol::connector::{Checkup, ConnectorKind};
use agenthub_protocol::owner::RunState;
use async_trait::async_trait;
use reqwest::Method;
use reqwest::multipart::Form;
use serde_json::{Value, json};

use self::api::{Repository, is_github};
use self::comments::{Kind, person};
use crate::hook::{Hook, Received, Verified, has_hmac};
use crate::http::{self, posted};
use crate::listen::Listener;
use crate::platform::{At, Earlier, Identity, Manner, Platform};
use crate::site::{Bot, FACTS_LAST, Site};
use crate::text::{link, marked, unmarked};
use crate::value::{some_text, text};
use crate::{Error, Result, deliver};

pub(crate) struct Forge;

struct Thread<'a> {
    repository: Repository<'a>,
    number: &'a str,
    /// The first comment of a review thread.
    review: Option<&'a str>,
}

impl<'a> Thread<'a> {
    fn of(At { site, bot, thread, .. }: At<'a>) -> Result<Self> {
        let (name, rest) =
            thread.split_once('#').ok_or_else(|| Error::refused("a thread here is OWNER/NAME#NUMBER"))?;
        let (number, review) =
            rest.split_once("/r").map_or((rest, None), |(number, top)| (number, Some(top)));
        Ok(Self { repository: Repository { site, bot, name }, number, review })
    }

    fn answer(&self, comment: &Value) -> CallbackAnswer {
        let kind = if self.review.is_some() { Kind::Line } else { Kind::Comment };
        posted(&json!(kind.id_of(comment)), some_text(&comment["html_url"]))
    }
}

#[async_trait]
impl Platform for Forge {
    fn api_path(&self, kind: ConnectorKind) -> &'static str {
        if kind == ConnectorKind::Gitea { "/api/v1" } else { "" }
    }

    async fn identify(&self, site: &Site, bot: &Bot) -> Result<Identity> {
        api::identify(site, bot).await
    }

    async fn check(&self, site: &Site, hook_url: &str, set_up: bool, checkup: &mut Checkup) -> Result<()> {
        set_up::check(site, hook_url, set_up, checkup).await
    }

    /// Gitea and Forgejo send GitHub's header too.
    fn is_signed(&self, hook: &Hook<'_>, secret: &str) -> bool {
        [("x-hub-signature-256", "sha256="), ("x-gitea-signature", ""), ("x-forgejo-signature", "")]
            .into_iter()
            .find(|(header, _)| !hook.header(header).is_empty())
            .is_some_and(|(header, prefix)| has_hmac(hook.header(header), prefix, secret, hook.body))
    }

    async fn receive(&self, site: &Site, hook: Verified<'_>) -> Result<Received> {
        // An App's token may have been withdrawn, and the webhook will not come again.
        match site.forget_if_unauthorized(hooks::receive(site, hook.hook).await) {
            Err(Error::Unauthorized(_)) => hooks::receive(site, hook.hook).await,
            events => events,
        }
        .map(Received::of)
    }

    async fn listen(&self, listener: &Listener<'_>) {
        poll::run(listener).await;
    }

    async fn deliver(&self, at: At<'_>, callback: &Callback, is_retry: bool) -> Result<CallbackAnswer> {
        match &callback.body {
            CallbackBody::Status { value } => {
                actions::set_status(&Thread::of(at)?, value).await.map(|()| CallbackAnswer::default())
            }
            CallbackBody::Custom(custom) => {
                let outcome = actions::open_pull_request(&Thread::of(at)?, &custom.input).await?;
                deliver::write(at, callback, &outcome, None, is_retry).await
            }
            _ => deliver::as_comments(at, callback, is_retry).await,
        }
    }

    async fn manner(&self, at: At<'_>) -> Result<Manner> {
        // GitHub allows 500 writes an hour.
        Ok(Manner {
            most_bytes: 60_000,
            edit_every: Duration::from_secs(if is_github(at.site) { 60 } else { 5 }),
        })
    }

    async fn comments(&self, at: At<'_>) -> Result<Vec<Earlier>> {
        let Thread { repository, number, review } = Thread::of(at)?;
        let mut found = vec![(Kind::Opening, repository.get(&["issues", number]).await?)];
        match review {
            None => found.extend(
                repository
                    .list(&["issues", number, "comments"], &[])
                    .await?
                    .into_iter()
                    .map(|it| (Kind::Comment, it)),
            ),
            Some(top) => {
                let lines = repository.list(&["pulls", number, "comments"], &[]).await?.into_iter();
                found.extend(lines.filter(|it| comments::top_of(it) == top).map(|it| (Kind::Line, it)));
            }
        }
        let earlier = |(kind, comment): (Kind, Value)| {
            let (text, marker) = unmarked(&text(&comment["body"]));
            Some(Earlier { id: kind.id_of(&comment), author: person(&comment["user"]).ok()?, text, marker })
        };
        Ok(found.into_iter().filter_map(earlier).collect())
    }

    async fn post(&self, at: At<'_>, text: &str, marker: &str) -> Result<CallbackAnswer> {
        let thread = Thread::of(at)?;
        let path = match thread.review {
            Some(top) => vec!["pulls", thread.number, "comments", top, "replies"],
            None => vec!["issues", thread.number, "comments"],
        };
        Ok(thread.answer(
            &thread.repository.send(Method::POST, &path, json!({"body": marked(text, marker)})).await?,
        ))
    }

    async fn edit(&self, at: At<'_>, comment: &str, text: &str, marker: &str) -> Result<CallbackAnswer> {
        let (thread, body) = (Thread::of(at)?, json!({"body": marked(text, marker)}));
        Ok(thread.answer(&thread.repository.send(Method::PATCH, &Kind::path_of(comment)?, body).await?))
    }

    async fn attach(&self, at: At<'_>, file: &File, marker: &str) -> Result<CallbackAnswer> {
        let thread = Thread::of(at)?;
        let upload = thread.repository.request(Method::POST, &["issues", thread.number, "assets"]).await?;
        let asset = http::json(upload.multipart(Form::new().part("attachment", http::part(file)?))).await?;
        self.post(at, &link(&file.name, &text(&asset["browser_download_url"])), marker).await
    }

    /// There is no hourglass, tick or cross.
    async fn show_state(&self, at: At<'_>, comment: &str, state: RunState) -> Result<()> {
        let content = match state {
            RunState::Queued | RunState::Running | RunState::Waiting => "eyes",
            RunState::Completed => "rocket",
            RunState::Failed | RunState::Cancelled | RunState::Expired => "confused",
        };
        let (thread, path) = (Thread::of(at)?, [&Kind::path_of(comment)?[..], &["reactions"]].concat());
        let react = async {
            thread.repository.send(Method::POST, &path, json!({"content": content})).await.map(drop)
        };
        at.site
            .remember(format!("{content} {} {} {comment}", at.bot.agent, at.thread), FACTS_LAST, react)
            .await
    }
}
