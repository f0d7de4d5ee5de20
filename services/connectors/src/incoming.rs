//! What every connector does in making an event of a comment.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use agenthub_protocol::connector::ConnectorKind;
use agenthub_protocol::content::Content;
use agenthub_protocol::event::{Attachment, Author, Event, EventType};
use agenthub_protocol::limits;
use agenthub_protocol::name::{Key, fold};
use futures_util::future::join_all;
use regex::Regex;
use reqwest::RequestBuilder;

use crate::http::{TIMEOUT, exchange};
use crate::site::Site;
use crate::text::pattern;
use crate::{Error, Result};

/// Of a comment's text, and of all its files. Encoded, both fit in one event.
const MOST_TEXT: usize = 200 << 10;
const MOST_FILE_BYTES: usize = 500 << 10;
const MOST_FILES: usize = 10;
/// Slack and Feishu wait 3 seconds for a webhook's answer, and have no poll to fall back on.
const HURRIED_FILES_WITHIN: Duration = Duration::from_secs(2);

/// A number, Mattermost's or Slack's.
static ID: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\d+|[a-z0-9]{26}|[A-Z][A-Z0-9]{8,})$"));

/// Anything else is not worth a lookup or a ledger entry.
pub(crate) fn may_mention(text: &str) -> bool {
    text.contains(['@', '＠'])
}

pub(crate) fn key(text: impl AsRef<str>) -> Result<Key> {
    text.as_ref().parse().map_err(|_| Error::refused("an id is missing or too long"))
}

/// As the hub takes it.
pub(crate) fn fitted(text: &str, most_bytes: usize) -> String {
    text[..text.floor_char_boundary(most_bytes)].replace('\0', "\u{fffd}")
}

pub(crate) fn comment_text(text: &str) -> String {
    fitted(text, MOST_TEXT)
}

pub(crate) fn author(id: &str, name: &str, role: Option<&str>, bot: bool) -> Result<Author> {
    let name = Some(fitted(name, limits::KEY / 2)).filter(|name| !name.is_empty());
    Ok(Author { id: key(id)?, name, role: role.map(str::to_owned), bot })
}

/// By the id, or by one of the names after it. Anybody can take a listed id as a name, so that does not count.
fn is_listed(list: &BTreeSet<String>, id_and_names: &[&str]) -> bool {
    list.iter().any(|entry| {
        let wanted = fold(entry.trim_start_matches(['@', '#']));
        let candidates = if ID.is_match(entry) { 1 } else { id_and_names.len() };
        id_and_names.iter().take(candidates).any(|it| fold(it) == wanted)
    })
}

/// A file on a comment.
pub(crate) struct Remote {
    pub name: String,
    pub media_type: Option<String>,
    pub bytes: usize,
    pub url: Option<String>,
    /// Only ever to the platform's own server, since it carries a token.
    pub download: Option<RequestBuilder>,
}

impl Site {
    /// Its id comes first.
    pub(crate) fn listens_to(&self, names: &[&str]) -> bool {
        self.spec.channels.is_empty() || is_listed(&self.spec.channels, names)
    }

    /// A file that is too large or too slow, or a stranger's, comes without its content.
    pub(crate) async fn attach_files(&self, event: &mut Event, files: Vec<Remote>) {
        let is_hurried = matches!(self.spec.kind, ConnectorKind::Slack | ConnectorKind::Feishu);
        let within = if is_hurried { HURRIED_FILES_WITHIN } else { TIMEOUT };
        let mut room = if event.author.role.is_some() { MOST_FILE_BYTES } else { 0 };
        let fetches =
            files.into_iter().take(MOST_FILES).map(|Remote { name, media_type, bytes, url, download }| {
                let download = download.filter(|_| (1..=room).contains(&bytes)).inspect(|_| room -= bytes);
                async move {
                    let fetch = async { exchange(download?, within, bytes).await.ok()?.succeeded().ok() };
                    Attachment {
                        name: Some(fitted(&name, 255)),
                        url,
                        media_type,
                        data: fetch.await.map(|it| Content(it.body)),
                    }
                }
            });
        event.attachments = join_all(Vec::from_iter(fetches)).await;
    }

    pub(crate) async fn is_ours(&self, user: &str) -> Result<bool> {
        Ok(self.identities().await?.iter().any(|(_, it)| it.id == user))
    }

    /// `login` is a name that only this author has, unlike one that is for show.
    pub(crate) async fn comment(
        &self,
        thread: &str,
        id: &str,
        mut author: Author,
        login: &str,
        text: &str,
    ) -> Result<Event> {
        if !self.spec.users.is_empty() && !is_listed(&self.spec.users, &[author.id.as_str(), login]) {
            author.role = None;
        }
        let accounts = self.identities().await?.into_iter().filter(|(bot, it)| it.name != bot.agent.as_str());
        Ok(Event {
            id: Some(key(id)?),
            aliases: accounts.map(|(bot, it)| (it.name, bot.agent.to_string())).collect(),
            ..Event::comment(key(thread)?, author, comment_text(text))
        })
    }
}

/// An edit's new text, or else a deletion.
pub(crate) fn amendment(thread: &str, id: &str, by: &str, text: Option<&str>) -> Result<Event> {
    Ok(Event {
        kind: if text.is_some() { EventType::CommentEdited } else { EventType::CommentDeleted },
        id: Some(key(id)?),
        text: text.map(comment_text),
        ..Event::comment(key(thread)?, author(by, "", None, false)?, "")
    })
}

/// For a platform that does not say how large a file is.
pub(crate) fn share_of_room(files: usize) -> usize {
    MOST_FILE_BYTES / files.clamp(1, MOST_FILES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_does_not_pass_for_a_listed_id() {
        let list = ["42", "q7w8e9r0t1y2u3i4o5p6a7s8d9", "C024BE91L", "@Alice"].map(str::to_owned).into();
        for id in ["42", "q7w8e9r0t1y2u3i4o5p6a7s8d9", "C024BE91L"] {
            assert!(is_listed(&list, &[id, "bob"]) && !is_listed(&list, &["7", &id.to_lowercase()]), "{id}");
        }
        assert!(is_listed(&list, &["7", "alice"]));
    }
}
