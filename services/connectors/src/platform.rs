//! What a connector has to supply.

use std::time::Duration;

use agenthub_protocol::action::File;
use agenthub_protocol::callback::{Callback, CallbackAnswer};
use agenthub_protocol::connector::{Checkup, ConnectorKind};
use agenthub_protocol::event::Author;
use agenthub_protocol::owner::RunState;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::hook::{Hook, Received, Verified};
use crate::listen::Listener;
use crate::site::{Bot, Site};
use crate::{Error, Result, deliver, discourse, feed, feishu, forge, linear, mattermost, slack, zulip};

pub(crate) fn of(kind: ConnectorKind) -> &'static dyn Platform {
    match kind {
        ConnectorKind::Mattermost => &mattermost::Mattermost,
        ConnectorKind::Gitea | ConnectorKind::Github => &forge::Forge,
        ConnectorKind::Slack => &slack::Slack,
        ConnectorKind::Linear => &linear::Linear,
        ConnectorKind::Discourse => &discourse::Discourse,
        ConnectorKind::Zulip => &zulip::Zulip,
        ConnectorKind::Feishu => &feishu::Feishu,
        ConnectorKind::Feed => &feed::Feed,
    }
}

/// Who an account is on its platform.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub id: String,
    pub name: String,
    /// Its workspace, where people from others can write too.
    pub team: String,
}

pub(crate) struct Manner {
    /// Of one comment.
    pub most_bytes: usize,
    /// Of a progress message.
    pub edit_every: Duration,
}

/// A thread, as one account sees it.
#[derive(Clone, Copy)]
pub(crate) struct At<'a> {
    pub site: &'a Site,
    pub bot: &'a Bot,
    pub thread: &'a str,
    pub in_reply_to: Option<&'a str>,
}

impl<'a> At<'a> {
    /// Where a thread is `CHANNEL/ROOT`. A rule can post to a channel with no root.
    pub(crate) fn channel_and_root(&self) -> (&'a str, &'a str) {
        self.thread.split_once('/').unwrap_or((self.thread, ""))
    }
}

/// A comment that is there already.
pub(crate) struct Earlier {
    pub id: String,
    pub author: Author,
    pub text: String,
    /// What one of ours was posted with.
    pub marker: Option<String>,
}

pub(crate) fn unsupported<T>() -> Result<T> {
    Err(Error::refused("this connector cannot do that"))
}

/// A `marker` names one part of one callback. It is stored with the comment, unseen, so that a retry finds it.
#[async_trait]
pub(crate) trait Platform: Sync {
    /// What follows the server's URL in each call, unless the owner has given it already.
    fn api_path(&self, _kind: ConnectorKind) -> &'static str {
        ""
    }

    async fn identify(&self, _site: &Site, _bot: &Bot) -> Result<Identity> {
        unsupported()
    }

    /// Adds to what the accounts' own check has found.
    async fn check(
        &self,
        _site: &Site,
        _hook_url: &str,
        _set_up: bool,
        _checkup: &mut Checkup,
    ) -> Result<()> {
        Ok(())
    }

    /// Whether this secret signed the raw bytes.
    fn is_signed(&self, _hook: &Hook<'_>, _secret: &str) -> bool {
        false
    }

    async fn receive(&self, _site: &Site, _hook: Verified<'_>) -> Result<Received> {
        unsupported()
    }

    /// Keeps its sockets and polls going. It returns only if it has none.
    async fn listen(&self, _listener: &Listener<'_>) {}

    async fn deliver(&self, at: At<'_>, callback: &Callback, is_retry: bool) -> Result<CallbackAnswer> {
        deliver::as_comments(at, callback, is_retry).await
    }

    async fn manner(&self, _at: At<'_>) -> Result<Manner> {
        unsupported()
    }

    /// The thread's latest, oldest first.
    async fn comments(&self, _at: At<'_>) -> Result<Vec<Earlier>> {
        Ok(Vec::new())
    }

    async fn post(&self, _at: At<'_>, _text: &str, _marker: &str) -> Result<CallbackAnswer> {
        unsupported()
    }

    async fn edit(&self, _at: At<'_>, _comment: &str, _text: &str, _marker: &str) -> Result<CallbackAnswer> {
        unsupported()
    }

    async fn attach(&self, _at: At<'_>, _file: &File, _marker: &str) -> Result<CallbackAnswer> {
        unsupported()
    }

    async fn show_state(&self, _at: At<'_>, _comment: &str, _state: RunState) -> Result<()> {
        Ok(())
    }
}
