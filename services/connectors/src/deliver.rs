//! A callback becomes comments: within the platform's limits, and once even if an answer was lost.

use std::time::Duration;

use agenthub_protocol::callback::{Callback, CallbackAnswer, CallbackBody};
use agenthub_protocol::event::Comment;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::RunState;
use serde_json::json;

use crate::error::unless_refused;
use crate::http::posted;
use crate::incoming::{comment_text, fitted};
use crate::listen::{Inbox, report};
use crate::platform::{At, Earlier, unsupported};
use crate::site::Site;
use crate::text::{split, without_broadcasts};
use crate::{Error, Result};

const PROGRESS_BYTES: usize = 500;
/// For the marker, and for mentions that come out of code where a part ends.
const HEADROOM: usize = 200;
/// A reply waits behind a reaction.
const REACT_WITHIN: Duration = Duration::from_secs(5);

impl Site {
    pub async fn deliver(
        &self,
        callback: &Callback,
        is_retry: bool,
        inbox: &dyn Inbox,
    ) -> Result<CallbackAnswer> {
        let bot = self.bots.iter().find(|bot| bot.agent == callback.agent).or(self.bots.first());
        let bot = bot.ok_or_else(|| Error::refused("this connector posts nothing"))?;
        let in_reply_to = match &callback.body {
            CallbackBody::Reply(reply) => reply.in_reply_to.as_ref().map(Key::as_str),
            _ => None,
        };
        let at = At { site: self, bot, thread: callback.thread.as_str(), in_reply_to };
        let result = self.forget_if_unauthorized(self.platform.deliver(at, callback, is_retry).await);
        // A first refusal may be of a token that has run out, and that the retry replaces.
        if is_retry && matches!(result, Ok(_) | Err(Error::Unauthorized(_))) {
            let _ = report(inbox, &bot.part(), result.as_ref().err()).await;
        }
        result
    }
}

pub(crate) async fn as_comments(at: At<'_>, callback: &Callback, is_retry: bool) -> Result<CallbackAnswer> {
    let platform = at.site.platform;
    let placeholder = callback.replaces.as_ref().and_then(|it| it.comment.as_ref()).map(Key::as_str);
    let marker = format!("{}-0", callback.id);
    match &callback.body {
        CallbackBody::Reply(reply) => write(at, callback, &reply.text, placeholder, is_retry).await,
        CallbackBody::Activity { text, .. } => {
            let Some(comment) = placeholder else { return Ok(CallbackAnswer::default()) };
            let text = without_broadcasts(&format!("⏳ {}", fitted(text, PROGRESS_BYTES)));
            let edit = async { platform.edit(at, comment, &text, &marker).await.map(drop) };
            let every = platform.manner(at).await?.edit_every;
            at.site.remember(format!("edit {comment}"), every, edit).await.map(|()| CallbackAnswer::default())
        }
        CallbackBody::Attachment(file) => {
            let markers = [marker, file_marker(&file.name, file.data.0.len())];
            match find(&ours(at, is_retry).await?, &markers) {
                Some(found) => Ok(found),
                None => platform.attach(at, file, &markers[0]).await,
            }
        }
        CallbackBody::State { state, in_reply_to } => {
            if let Some(comment) = in_reply_to {
                let _ = tokio::time::timeout(REACT_WITHIN, platform.show_state(at, comment.as_str(), *state))
                    .await;
            }
            Ok(CallbackAnswer::default())
        }
        CallbackBody::History { max_bytes, .. } => history(at, *max_bytes as usize).await,
        _ => unsupported(),
    }
}

/// For a platform that stores nothing unseen with a file.
pub(crate) fn file_marker(name: &str, bytes: usize) -> String {
    format!("{bytes} {name}")
}

pub(crate) async fn write(
    at: At<'_>,
    callback: &Callback,
    text: &str,
    placeholder: Option<&str>,
    is_retry: bool,
) -> Result<CallbackAnswer> {
    let platform = at.site.platform;
    let is_borrowed = at.bot.agent != callback.agent && callback.run.is_some();
    let text = if is_borrowed { format!("**{}**\n\n{text}", callback.agent) } else { text.to_owned() };
    let parts = split(&without_broadcasts(&text), platform.manner(at).await?.most_bytes - HEADROOM);
    let (earlier, mut first) = (ours(at, is_retry).await?, None);
    for (number, part) in parts.iter().enumerate() {
        let (text, marker) = (without_broadcasts(part), [format!("{}-{number}", callback.id)]);
        let mut done = find(&earlier, &marker);
        if let Some(comment) = placeholder.filter(|_| number == 0 && done.is_none()) {
            // It may have been deleted, or be too old to edit.
            done = unless_refused(platform.edit(at, comment, &text, &marker[0]).await)?;
        }
        let done = match done {
            Some(done) => done,
            None => platform.post(at, &text, &marker[0]).await?,
        };
        first.get_or_insert(done);
    }
    Ok(first.unwrap_or_default())
}

/// What an earlier try may have posted. Anybody can copy a marker, so only this account's comments count.
async fn ours(at: At<'_>, is_retry: bool) -> Result<Vec<Earlier>> {
    if !is_retry {
        return Ok(Vec::new());
    }
    let me = at.site.identity(at.bot).await?;
    let comments = unless_refused(at.site.platform.comments(at).await)?.into_iter().flatten();
    Ok(comments.filter(|it| it.author.id.as_str() == me.id).collect())
}

fn find(ours: &[Earlier], markers: &[String]) -> Option<CallbackAnswer> {
    ours.iter()
        .find(|it| it.marker.as_ref().is_some_and(|marker| markers.contains(marker)))
        .map(|it| posted(&json!(it.id), None))
}

/// The hub leaves out what the session has seen, so it gets more than it can use.
async fn history(at: At<'_>, max_bytes: usize) -> Result<CallbackAnswer> {
    let (mut comments, mut bytes) = (Vec::new(), 0);
    for Earlier { id, author, text, .. } in at.site.platform.comments(at).await?.into_iter().rev() {
        if bytes > max_bytes {
            break;
        }
        let text = comment_text(&text);
        bytes += text.len() + 100;
        comments.push(Comment { id: id.parse().ok(), author, text, attachments: Vec::new() });
    }
    comments.reverse();
    Ok(CallbackAnswer { comments: Some(comments), ..CallbackAnswer::default() })
}

/// A platform's names for 👀, ⏳, ✅ and ❌.
pub(crate) struct Reactions(pub [&'static str; 4]);

impl Reactions {
    pub(crate) const USUAL: Self = Self(["eyes", "hourglass_flowing_sand", "white_check_mark", "x"]);

    /// Those to add and those to remove. A run can be retried, so an ending is removed too.
    pub(crate) fn for_state(&self, state: RunState) -> (Vec<&'static str>, Vec<&'static str>) {
        let [seen, working, done, failed] = self.0;
        match state {
            RunState::Queued => (vec![seen], vec![]),
            RunState::Running | RunState::Waiting => (vec![seen, working], vec![]),
            RunState::Completed => (vec![done], vec![working, failed]),
            RunState::Failed | RunState::Cancelled | RunState::Expired => (vec![failed], vec![working]),
        }
    }
}
