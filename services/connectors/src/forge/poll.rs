//! Neither forge sends a webhook twice, so each repository is also read. That alone serves a hub with no
//! public address.

use std::collections::{BTreeSet, HashMap};

use agenthub_protocol::event::AnyEvent;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{Repository, is_github};
use super::comments::{Kind, Written, was_edited};
use crate::error::unless_refused;
use crate::incoming::may_mention;
use crate::listen::{Cursors, Listener, resume_at};
use crate::site::Site;
use crate::value::{millis, text};
use crate::{Error, Result};

const CURSOR: &str = "repository ";
/// The lists lag a little behind the writes.
const OVERLAP_MS: i64 = 60_000;

pub(super) async fn run(listener: &Listener<'_>) {
    let every = listener.site.poll_every(if listener.site.spec.webhook_secret.is_some() { 300 } else { 30 });
    listener.repeat("poll", every, |cursors| read_all(listener, cursors)).await;
}

async fn read_all(listener: &Listener<'_>, cursors: Cursors) -> Result<()> {
    let listed = &listener.site.spec.channels;
    let heard_from = cursors.keys().filter_map(|key| key.strip_prefix(CURSOR)).filter(|_| listed.is_empty());
    let mut outcome = Ok(());
    for name in listed.iter().map(String::as_str).chain(heard_from).collect::<BTreeSet<_>>() {
        match read(listener, name, &cursors).await {
            // One that has gone must not hide the others.
            Err(Error::Refused(why)) if listed.contains(name) => {
                outcome = Err(Error::refused(format_args!("{name}: {why}")))
            }
            Err(Error::Refused(_)) => {}
            other => other?,
        }
    }
    outcome
}

/// The first account that can see a repository, and what it sees.
pub(super) async fn reader<'a>(site: &'a Site, name: &'a str) -> Result<(Repository<'a>, Value)> {
    for through in Repository::through_each(site, name).await? {
        if let Some(found) = unless_refused(through.get(&[]).await)? {
            return Ok((through, found));
        }
    }
    Err(Error::refused("no account can see this repository"))
}

async fn read(listener: &Listener<'_>, name: &str, cursors: &Cursors) -> Result<()> {
    let (site, cursor) = (listener.site, format!("{CURSOR}{name}"));
    let seen = resume_at(cursors, &cursor);
    // The forge's times are whole seconds.
    let since = (seen - OVERLAP_MS).max(resume_at(cursors, "since")) / 1000 * 1000;
    let ((through, repository), time) =
        (reader(site, name).await?, Timestamp::from_millisecond(since).unwrap_or_default().to_string());
    let query = [("since", &*time), ("state", "all"), ("sort", "updated"), ("direction", "asc")];

    let issues = through.list(&["issues"], &query).await?;
    let mut found: Vec<_> = issues.iter().map(|it| (Kind::Opening, it.clone())).collect();
    // A new comment updates its issue.
    if !issues.is_empty() {
        found.extend(
            through.list(&["issues", "comments"], &query).await?.into_iter().map(|it| (Kind::Comment, it)),
        );
    }
    found.retain(|(_, it)| millis(&it["created_at"]) >= since && may_mention(&text(&it["body"])));
    found.sort_by_key(|(_, it)| millis(&it["created_at"]));
    let by_number: HashMap<_, _> = issues.iter().map(|it| (text(&it["number"]), it)).collect();
    for (kind, comment) in &found {
        let parent = [&comment["issue_url"], &comment["pull_request_url"]]
            .map(text)
            .into_iter()
            .find(|url| !url.is_empty());
        let number = parent
            .filter(|_| *kind == Kind::Comment)
            .map_or_else(|| text(&comment["number"]), |url| url.rsplit('/').take(1).collect());
        let unlisted = json!({"number": number});
        let issue = by_number.get(&number).copied().unwrap_or(&unlisted);
        // An issue is updated by much besides its text, so only a fresh one is sure to be its author's.
        let may_be_altered = was_edited(comment);
        let written = Written {
            site,
            repository: &repository,
            issue,
            kind: *kind,
            comment,
            permissions: &Value::Null,
            may_be_altered,
        };
        listener.inbox.submit(Vec::from_iter(written.event().await?)).await?;
    }
    for pull_request in issues.iter().filter(|it| it["pull_request"].is_object()) {
        listener.inbox.submit(reviews(through, &repository, pull_request, since).await?).await?;
    }
    match issues.iter().map(|it| millis(&it["updated_at"])).max().filter(|latest| *latest > seen) {
        Some(latest) => listener.save(&cursor, latest).await,
        None => Ok(()),
    }
}

/// A pull request's reviews from that time on, with their comments on lines.
pub(super) async fn reviews(
    through: Repository<'_>,
    repository: &Value,
    issue: &Value,
    since: i64,
) -> Result<Vec<AnyEvent>> {
    let (site, number, mut events) = (through.site, text(&issue["number"]), Vec::new());
    let reviews =
        unless_refused(through.list(&["pulls", &number, "reviews"], &[]).await)?.unwrap_or_default();
    // Gitea dates a review from its first draft.
    let submitted_at = |it: &Value| {
        millis(&it["submitted_at"]).max(if is_github(site) { 0 } else { millis(&it["updated_at"]) })
    };
    for review in reviews.iter().filter(|it| it["state"] != "PENDING" && submitted_at(it) >= since) {
        let lines =
            through.list(&["pulls", &number, "reviews", &text(&review["id"]), "comments"], &[]).await?;
        for (kind, comment) in lines.iter().map(|it| (Kind::Line, it)).chain([(Kind::Review, review)]) {
            // GitHub does not say whether a summary was edited.
            let may_be_altered = match kind {
                Kind::Line => millis(&comment["updated_at"]) > submitted_at(review) + 1000,
                _ => is_github(site),
            };
            events.extend(
                Written { site, repository, issue, kind, comment, permissions: &Value::Null, may_be_altered }
                    .event()
                    .await?,
            );
        }
    }
    Ok(events)
}
