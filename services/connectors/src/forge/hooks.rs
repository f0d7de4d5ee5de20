//! Webhooks: comments, their edits, and the releases, pushes and failed checks that become triggers.

use agenthub_protocol::event::{AnyEvent, Author};
use agenthub_protocol::trigger::Trigger;
use serde_json::{Value, json};

use super::api::is_github;
use super::comments::{Kind, Written, person};
use super::poll;
use crate::Result;
use crate::hook::Hook;
use crate::incoming::{amendment, comment_text, fitted, key};
use crate::site::Site;
use crate::value::{some_text, text};

/// How far back the review that a webhook of Gitea's is about may lie.
const REVIEW_WITHIN_MS: i64 = 60_000;

pub(super) async fn receive(site: &Site, hook: &Hook<'_>) -> Result<Vec<AnyEvent>> {
    let payload = hook.json()?;
    let (repository, sender) = (&payload["repository"], &payload["sender"]);
    if !site.listens_to(&[&text(&repository["full_name"])]) {
        return Ok(Vec::new());
    }
    let headers = ["x-gitea-event", "x-forgejo-event", "x-github-event"];
    let event =
        headers.map(|name| hook.header(name)).into_iter().find(|it| !it.is_empty()).unwrap_or_default();
    let issue = if payload["issue"].is_object() { &payload["issue"] } else { &payload["pull_request"] };
    let (kind, comment) = match event {
        "issue_comment" => (Kind::Comment, &payload["comment"]),
        "issues" | "pull_request" => (Kind::Opening, issue),
        // It names neither the review nor its lines.
        _ if !is_github(site) && payload["action"] == "reviewed" => {
            let since = jiff::Timestamp::now().as_millisecond() - REVIEW_WITHIN_MS;
            return poll::reviews(
                poll::reader(site, &text(&repository["full_name"])).await?.0,
                repository,
                issue,
                since,
            )
            .await;
        }
        "pull_request_review_comment" => (Kind::Line, &payload["comment"]),
        "pull_request_review" => (Kind::Review, &payload["review"]),
        _ => return Ok(Vec::from_iter(trigger(site, event, payload).await?.map(AnyEvent::Trigger))),
    };
    let is_senders = !is_github(site) && sender["id"] == comment["user"]["id"];
    let permissions = if is_senders { &repository["permissions"] } else { &Value::Null };
    let written = Written { site, repository, issue, kind, comment, permissions, may_be_altered: false };
    let amended = async |body: Option<&str>| {
        if site.is_ours(&text(&comment["user"]["id"])).await? {
            return Ok(None);
        }
        amendment(&written.thread(), &kind.id_of(comment), &text(&sender["id"]), body)
            .map(|it| Some(AnyEvent::InThread(it)))
    };
    let event = match payload["action"].as_str() {
        Some("created" | "opened" | "submitted") => written.event().await?,
        Some("edited") => amended(Some(&text(&comment["body"]))).await?,
        Some("deleted") => amended(None).await?,
        _ => None,
    };
    Ok(Vec::from_iter(event))
}

async fn trigger(site: &Site, event: &str, payload: &Value) -> Result<Option<Trigger>> {
    let has_failed = |conclusion: &Value| ["failure", "timed_out", "error"].contains(&&*text(conclusion));
    let it = &payload[event];
    // Its kind and id; its title, text and URL; its branch and commit.
    let (kind, id, shown, branch, commit) = match event {
        "release" if payload["action"] == "published" => (
            "release.published",
            text(&it["id"]),
            [&it["tag_name"], &it["body"], &it["html_url"]],
            &it["target_commitish"],
            &Value::Null,
        ),
        "push" if payload["head_commit"].is_object() => {
            let (head, id) = (
                &payload["head_commit"],
                format!("{} {} {}", text(&payload["ref"]), text(&payload["before"]), text(&payload["after"])),
            );
            (
                "push",
                id,
                [&payload["ref"], &head["message"], &head["url"]],
                &payload["ref"],
                &payload["after"],
            )
        }
        "check_run" if payload["action"] == "completed" && has_failed(&it["conclusion"]) => {
            let shown = [&it["name"], &it["output"]["summary"], &it["html_url"]];
            (
                "check.failed",
                format!("check {}", it["id"]),
                shown,
                &it["check_suite"]["head_branch"],
                &it["head_sha"],
            )
        }
        "status" if has_failed(&payload["state"]) => {
            let shown = [&payload["context"], &payload["description"], &payload["target_url"]];
            (
                "check.failed",
                format!("status {}", payload["id"]),
                shown,
                &payload["branches"][0]["name"],
                &payload["sha"],
            )
        }
        _ => return Ok(None),
    };
    let (repository, sender) = (text(&payload["repository"]["full_name"]), &payload["sender"]);
    let branch = some_text(branch).map(|it| it.trim_start_matches("refs/heads/").to_owned());
    // So that a rule which answers its own agent's push counts hops.
    let is_ours = branch.as_ref().is_some_and(|it| it.starts_with("agenthub/"))
        || site.is_ours(&text(&sender["id"])).await?;
    let pull_request = some_text(&it["pull_requests"][0]["number"]);
    let data = json!({"repository": repository, "branch": branch, "commit": commit, "private": payload["repository"]["private"]});
    Ok(Some(Trigger {
        subject: Some(key(
            pull_request.map_or_else(|| repository.clone(), |number| format!("{repository}#{number}"))
        )?),
        id: Some(key(fitted(&id, 500))?),
        actor: person(sender).ok().map(|it| Author { bot: it.bot || is_ours, ..it }),
        title: some_text(shown[0]).map(|it| fitted(&it, 1000)),
        text: some_text(shown[1]).map(|it| comment_text(&it)),
        url: some_text(shown[2]).filter(|url| agenthub_protocol::action::is_link(url)),
        data: data.as_object().cloned().unwrap_or_default(),
        ..Trigger::new(key(kind)?)
    }))
}
