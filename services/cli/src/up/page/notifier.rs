//! Tells the hub of each stored comment, oldest first, until it has answered.

use std::time::Duration;

use agenthub_protocol::callback::{Callback, CallbackBody};
use agenthub_protocol::event::{Author, Comment, Event};
use agenthub_protocol::problem::Code;
use agenthub_protocol::{json, limits};
use agenthub_sdk::Error;
use anyhow::Result;

use super::Page;
use super::board::Board;
use super::thread::{Content, Entry, Notification, Number};

/// JSON can make a text six times longer, and the event must still fit in a body.
pub const COMMENT_BYTES: usize = limits::BODY / 8;
const CONTEXT_BYTES: usize = limits::BODY / 8;
const CONTEXT_COMMENTS: usize = 20;
const RETRY_PAUSE: Duration = Duration::from_secs(3);

pub async fn run(page: &Page) -> Result<()> {
    let mut changes = page.board.changes.clone();
    loop {
        changes.mark_unchanged();
        let author = page.author.clone();
        let Some((number, index, event)) =
            page.board.with(move |board| oldest_pending(board, author)).await?
        else {
            changes.changed().await?;
            continue;
        };
        let outcome = match page.platform.notify(&event).await {
            Ok(accepted) => Notification::Accepted { wakes: accepted.wakes },
            Err(Error::Refused(problem)) if matches!(problem.code, Code::InvalidField | Code::TooLarge) => {
                Notification::Rejected { error: problem.to_string() }
            }
            Err(error) => Notification::Pending { error: Some(error.to_string()) },
        };
        let failed = matches!(outcome, Notification::Pending { .. });
        if let Err(error) = page.board.with(move |board| board.record(number, index, outcome)).await {
            tracing::warn!("{error:#}");
        }
        if failed {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

fn oldest_pending(board: &Board, author: Author) -> Result<Option<(Number, usize, Event)>> {
    let is_pending = |entry: &Entry| {
        matches!(entry.content, Content::Comment { notification: Notification::Pending { .. }, .. })
    };
    let firsts = board
        .threads
        .iter()
        .filter_map(|(&number, thread)| Some((number, thread, thread.entries.iter().position(is_pending)?)));
    let Some((number, thread, index)) = firsts.min_by_key(|&(_, thread, index)| thread.entries[index].at)
    else {
        return Ok(None);
    };
    let entry = &thread.entries[index];
    let event = Event {
        id: Some(entry.id().parse()?),
        title: Some(thread.title()),
        context: context(&thread.entries[..index], &author),
        ..Event::comment(number.key().parse()?, author, entry.text())
    };
    Ok(Some((number, index, event)))
}

/// The latest comments and replies that fit, in their order.
fn context(earlier: &[Entry], owner: &Author) -> Vec<Comment> {
    let mut bytes = 0;
    let latest = earlier.iter().rev().filter_map(|entry| as_comment(entry, owner)).take(CONTEXT_COMMENTS);
    let mut context: Vec<_> = latest
        .take_while(|comment| {
            bytes += json::encode(comment).len();
            bytes <= CONTEXT_BYTES
        })
        .collect();
    context.reverse();
    context
}

fn as_comment(entry: &Entry, owner: &Author) -> Option<Comment> {
    let author = match &entry.content {
        Content::Comment { .. } => owner.clone(),
        Content::Callback(Callback { body: CallbackBody::Reply(reply), agent, .. })
            if reply.notice.is_none() =>
        {
            Author { id: agent.as_str().parse().ok()?, name: Some(agent.to_string()), role: None, bot: true }
        }
        Content::Callback(_) => return None,
    };
    Some(Comment {
        id: entry.id().parse().ok(),
        author,
        text: entry.text().to_owned(),
        attachments: Vec::new(),
    })
}
