//! The kinds of text that can mention an agent, and the standing of whoever wrote one.

use agenthub_protocol::event::{AnyEvent, Author, Event};
use reqwest::Method;
use serde_json::Value;
use url::Url;

use super::api::{Repository, is_github};
use crate::error::unless_refused;
use crate::incoming::{Remote, author, fitted, key, may_mention};
use crate::site::{ROLES_LAST, Site};
use crate::value::{list, millis, some_text, text};
use crate::{Error, Result};

const LONGEST_HUNK: usize = 4000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// An issue's or a pull request's own text.
    Opening,
    Comment,
    Review,
    /// On a line of a pull request.
    Line,
}

impl Kind {
    pub(super) fn id_of(self, comment: &Value) -> String {
        match self {
            Self::Opening => format!("opening-{}", text(&comment["number"])),
            Self::Comment => text(&comment["id"]),
            Self::Review => format!("review-{}", text(&comment["id"])),
            Self::Line => format!("line-{}", text(&comment["id"])),
        }
    }

    pub(super) fn path_of(id: &str) -> Result<Vec<&str>> {
        match id.split_once('-') {
            None => Ok(vec!["issues", "comments", id]),
            Some(("opening", number)) => Ok(vec!["issues", number]),
            Some(("line", id)) => Ok(vec!["pulls", "comments", id]),
            Some(_) => Err(Error::refused("a review takes no reaction")),
        }
    }
}

pub(super) fn top_of(line: &Value) -> String {
    some_text(&line["in_reply_to_id"]).unwrap_or_else(|| text(&line["id"]))
}

pub(super) fn person(user: &Value) -> Result<Author> {
    // Gitea's own users, such as the one of its actions, have ids below zero.
    author(
        &text(&user["id"]),
        &text(&user["login"]),
        None,
        user["type"] == "Bot" || user["id"].as_i64() < Some(0),
    )
}

/// A comment, with where it was written.
pub(super) struct Written<'a> {
    pub site: &'a Site,
    pub repository: &'a Value,
    /// Or the pull request. It has at least `number`.
    pub issue: &'a Value,
    pub kind: Kind,
    pub comment: &'a Value,
    /// What Gitea's signed webhook says that the author may do.
    pub permissions: &'a Value,
    /// It was read after an edit, which anyone who can write to the repository could have made.
    pub may_be_altered: bool,
}

impl Written<'_> {
    pub(super) fn thread(&self) -> String {
        let thread = format!("{}#{}", text(&self.repository["full_name"]), text(&self.issue["number"]));
        if self.kind == Kind::Line && is_github(self.site) {
            format!("{thread}/r{}", top_of(self.comment))
        } else {
            thread
        }
    }

    pub(super) async fn event(&self) -> Result<Option<AnyEvent>> {
        let Self { site, repository, issue, kind, comment, .. } = *self;
        let (mut body, name, user) =
            (text(&comment["body"]), text(&repository["full_name"]), &comment["user"]);
        if !may_mention(&body) || site.is_ours(&text(&user["id"])).await? {
            return Ok(None);
        }
        let Ok(mut author) = person(user) else { return Ok(None) };
        let is_public = repository["private"] != true;
        author.role = if is_public && site.spec.private_only {
            Some("public_repository".to_owned())
        } else {
            self.role(&name).await?
        };
        if self.may_be_altered {
            (author.id, author.role) = (key(format!("edited:{}", author.id))?, None);
        }
        let mut title = some_text(&issue["title"]).map(|it| fitted(&it, 1000));
        if kind == Kind::Line {
            let hunk = text(&comment["diff_hunk"]);
            let end = &hunk[hunk.ceil_char_boundary(hunk.len().saturating_sub(LONGEST_HUNK))..];
            // With the title, since both are others' words, and so material.
            title = Some(fitted(
                &format!("{}\n\nOn {}:\n{end}", title.unwrap_or_default(), text(&comment["path"])),
                2 * LONGEST_HUNK,
            ));
        }
        body.truncate(body.trim_end().len());
        let mut event = Event {
            channel: Some(key(&name)?),
            private: !is_public,
            title,
            url: some_text(&comment["html_url"]),
            ..site.comment(&self.thread(), &kind.id_of(comment), author, &text(&user["login"]), &body).await?
        };
        let bot = site.identities().await?[0].0;
        let files = list(&comment["assets"]).iter().map(|asset| {
            let url = some_text(&asset["browser_download_url"]);
            let own =
                url.as_ref().and_then(|it| Url::parse(it).ok()).filter(|it| it.origin() == site.url.origin());
            let download = own
                .and_then(|url| site.request_to(Method::GET, url).ok())
                .map(|it| it.bearer_auth(bot.token()));
            Remote {
                name: text(&asset["name"]),
                media_type: None,
                bytes: asset["size"].as_u64().unwrap_or(0) as usize,
                url,
                download,
            }
        });
        site.attach_files(&mut event, files.collect()).await;
        Ok(Some(AnyEvent::InThread(event)))
    }

    /// A lookup that is refused grants nothing. One that fails leaves the comment for the next poll.
    async fn role(&self, repository: &str) -> Result<Option<String>> {
        let (user, login) = (&self.comment["user"], text(&self.comment["user"]["login"]));
        let look_up = async {
            for through in Repository::through_each(self.site, repository).await? {
                if let Some(found) =
                    unless_refused(through.get(&["collaborators", &login, "permission"]).await)?
                {
                    return Ok(Some(text(&found["permission"])));
                }
            }
            for through in Repository::through_each(self.site, repository).await? {
                if unless_refused(through.writers().await)?
                    .flatten()
                    .is_some_and(|it| it.contains(&user["id"]))
                {
                    let is_owner = self.repository["owner"]["id"] == user["id"];
                    return Ok(Some(if is_owner { "owner" } else { "write" }.to_owned()));
                }
            }
            Ok(None)
        };
        let permission = self
            .site
            .remember(format!("permission {repository} {}", user["id"]), ROLES_LAST, look_up)
            .await?;
        // Gitea tells only a repository's admins.
        let signed = || {
            let is_owner = !is_github(self.site) && self.repository["owner"]["id"] == user["id"];
            let ranks = [
                (is_owner, "owner"),
                (self.permissions["admin"] == true, "admin"),
                (self.permissions["push"] == true, "write"),
            ];
            ranks.into_iter().find(|(has, _)| *has).map(|(_, permission)| permission)
        };
        Ok(match permission.as_deref().or_else(signed) {
            Some(role @ ("owner" | "admin")) => Some(role.to_owned()),
            Some("write") => Some("member".to_owned()),
            Some("read") => Some("reader".to_owned()),
            _ => None,
        })
    }
}

pub(super) fn was_edited(comment: &Value) -> bool {
    // Gitea touches a comment once more as it saves its files.
    millis(&comment["updated_at"]) > millis(&comment["created_at"]) + 1000
}
