//! Checks each repository, and gives it our webhook.

use agenthub_protocol::connector::Checkup;
use reqwest::Method;
use serde_json::json;

use super::api::{Repository, is_app, is_github};
use crate::Result;
use crate::error::unless_refused;
use crate::site::Site;

const GITHUB_EVENTS: &str = "issues issue_comment pull_request pull_request_review pull_request_review_comment push release check_run status";
const GITEA_EVENTS: &str =
    "issues issue_comment pull_request pull_request_comment pull_request_review push release status";

pub(super) async fn check(site: &Site, hook_url: &str, set_up: bool, checkup: &mut Checkup) -> Result<()> {
    let secret = site.spec.webhook_secret.as_ref();
    checkup.needs_webhook = site.spec.channels.is_empty();
    for name in &site.spec.channels {
        let (mut admin, mut knows_writers) = (None, is_github(site));
        for through in Repository::through_each(site, name).await? {
            let Some(found) = unless_refused(through.get(&[]).await)? else {
                checkup.faults.push(format!("{}: it cannot see {name}", through.bot.part()));
                continue;
            };
            checkup.is_public |= found["private"] != true;
            knows_writers |= unless_refused(through.writers().await)?.flatten().is_some();
            admin = admin
                .or((found["permissions"]["admin"] == true && !is_app(site, through.bot)).then_some(through));
        }
        if admin.is_none() && !knows_writers {
            checkup.notes.push(format!(
                "No account is an admin of {name}, so Gitea tells us a commenter's permission only in a webhook. \
                 A comment that only the poll finds then counts as a stranger's."
            ));
        }
        match (secret.filter(|_| set_up), admin) {
            (None, _) => {}
            (Some(secret), Some(admin))
                if unless_refused(put_hook(admin, hook_url, secret.expose()).await)?.is_some() =>
            {
                checkup.notes.push(format!("{name} now sends its webhooks to {hook_url}."));
            }
            _ => checkup.needs_webhook = true,
        }
    }
    if checkup.needs_webhook {
        let events = if is_github(site) { GITHUB_EVENTS } else { GITEA_EVENTS }.replace(' ', ", ");
        checkup.notes.push(format!(
            "Add a webhook for {hook_url}, as JSON and with the secret, for these events: {events}."
        ));
    }
    Ok(())
}

async fn put_hook(repository: Repository<'_>, url: &str, secret: &str) -> Result<()> {
    let (hooks, site) = (repository.list(&["hooks"], &[]).await?, repository.site);
    let (field, kind, events) =
        if is_github(site) { ("name", "web", GITHUB_EVENTS) } else { ("type", "gitea", GITEA_EVENTS) };
    let config = json!({"url": url, "content_type": "json", "secret": secret});
    // Gitea cannot change a hook's secret, and GitHub refuses a second hook for one URL.
    for earlier in hooks.iter().filter(|it| it["config"]["url"] == url) {
        repository.send(Method::DELETE, &["hooks", &earlier["id"].to_string()], json!({})).await?;
    }
    let hook =
        json!({field: kind, "active": true, "events": Vec::from_iter(events.split(' ')), "config": config});
    repository.send(Method::POST, &["hooks"], hook).await.map(drop)
}
