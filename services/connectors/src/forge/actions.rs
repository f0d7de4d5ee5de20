//! What an agent can do on a forge besides comment.

use reqwest::Method;
use serde_json::{Value, json};

use super::Thread;
use super::api::is_github;
use crate::error::unless_refused;
use crate::text::without_broadcasts;
use crate::value::{list, some_text, text};
use crate::{Error, Result, http};

/// An agent changes no other label, since labels can start deployments or merges.
const LABEL: &str = "status/";

pub(super) async fn set_status(Thread { repository, number, .. }: &Thread<'_>, value: &str) -> Result<()> {
    if ["open", "closed"].contains(&value) {
        return repository.send(Method::PATCH, &["issues", number], json!({"state": value})).await.map(drop);
    }
    let (name, issue) = (format!("{LABEL}{value}"), repository.get(&["issues", number]).await?);
    // GitHub goes by names and creates what is new. Gitea goes by ids.
    let handle = if is_github(repository.site) { "name" } else { "id" };
    let label = if is_github(repository.site) {
        json!({"name": name})
    } else if let Some(known) =
        repository.list(&["labels"], &[]).await?.into_iter().find(|it| it["name"] == name)
    {
        known
    } else {
        repository.send(Method::POST, &["labels"], json!({"name": name, "color": "#6b7280"})).await?
    };
    repository.send(Method::POST, &["issues", number, "labels"], json!({"labels": [label[handle]]})).await?;
    for old in
        list(&issue["labels"]).iter().filter(|it| text(&it["name"]).starts_with(LABEL) && it["name"] != name)
    {
        let removal =
            repository.request(Method::DELETE, &["issues", number, "labels", &text(&old[handle])]).await?;
        unless_refused(http::json(removal).await)?;
    }
    Ok(())
}

/// Gives what to tell the thread.
pub(super) async fn open_pull_request(
    Thread { repository, number, .. }: &Thread<'_>,
    input: &Value,
) -> Result<String> {
    let Some(branch) = some_text(&input["branch"]) else {
        return Ok("No pull request was opened, since this run pushed no branch. Its owner can set `push` in the daemon's config.".to_owned());
    };
    let open = repository.list(&["pulls"], &[("state", "open")]).await?;
    let is_ours = |it: &&Value| {
        it["head"]["ref"] == branch && it["head"]["repo"]["full_name"] == it["base"]["repo"]["full_name"]
    };
    let opened = match open.iter().find(is_ours) {
        Some(earlier) => Ok(earlier.clone()),
        None => {
            let base = match some_text(&input["base"]) {
                Some(base) => base,
                None => text(&repository.get(&[]).await?["default_branch"]),
            };
            let [title, body] = ["title", "body"].map(|field| without_broadcasts(&text(&input[field])));
            let request = json!({"title": title, "body": format!("{body}\n\nFrom #{number}.").trim_start(), "head": branch, "base": base});
            repository.send(Method::POST, &["pulls"], request).await
        }
    };
    match opened {
        Ok(pull_request) => Ok(format!("The pull request is #{}.", pull_request["number"])),
        Err(Error::Refused(why)) => Ok(format!(
            "A pull request from `{branch}` was refused ({why}). Is the branch in this repository?"
        )),
        Err(error) => Err(error),
    }
}
