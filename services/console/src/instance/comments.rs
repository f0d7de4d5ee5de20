//! The built-in comment page: a platform whose callbacks the browser pulls.
//!
//! The hub is no comment store, so a thread is kept by its tab alone. A callback counts as delivered only
//! when the next poll says that the tab has it.

use agenthub_protocol::callback::{Callback, CallbackBody};
use agenthub_protocol::event::{Event, WakeOutcome};
use agenthub_protocol::id::DeliveryId;
use agenthub_protocol::json;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::{NamePattern, PlatformSpec, Progress, Visibility};
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::pull::{Pull, PullReport};
use agenthub_protocol::transfer::Spooled;
use axum::Json;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;

use super::Member;
use super::member::author;
use super::runs::watch_path;
use crate::input::Form;
use crate::page::{Failure, Page, refusal, view};
use crate::{Routes, markdown};

pub(super) const PLATFORM: &str = "console";
const TEXT_BYTES: usize = 32 << 10;

pub(super) fn routes() -> Routes {
    Routes::new().route("/comments", get(show).post(send)).route("/comments/poll", post(poll))
}

async fn show(member: Member) -> Page {
    view("instance/comments.html", json!({"agents": member.agents()}))
}

fn platform() -> Name {
    PLATFORM.parse().expect("a valid name")
}

fn key(text: &str) -> Result<Key, Problem> {
    text.parse().map_err(|why| Problem::invalid("tab", why))
}

/// With its author in it, so that no member can pull another's replies here.
fn thread_of(member: &Member, tab: &Name) -> Result<Key, Problem> {
    key(&format!("{}:{tab}", author(&member.me, member.role)?.id))
}

/// Its `agenthub-key`. The platform is added with the first comment.
async fn platform_key(member: &Member) -> Result<String, Failure> {
    match member.state.catalog.platforms().get(PLATFORM) {
        Some(it) if it.spec.pull => Ok(it.secrets.current().key_id().to_owned()),
        Some(_) => Err(refusal(
            Code::Conflict,
            "This page needs the platform name `console`, which another platform has.",
        )),
        None => {
            let plain = PlatformSpec::new(None, Visibility::Private, [NamePattern::All]);
            let spec = PlatformSpec { pull: true, watch: true, progress: Progress::Final, ..plain };
            Ok(member.api.put_platform(&platform(), &spec).await?.key)
        }
    }
}

#[derive(Deserialize)]
struct Comment {
    tab: Name,
    /// The same when it is sent again.
    id: Key,
    text: String,
}

async fn send(member: Member, Form(Comment { tab, id, text }): Form<Comment>) -> Page {
    if text.len() > TEXT_BYTES {
        return Err(Problem::too_large("text", TEXT_BYTES).into());
    }
    member.pace().await?;
    let (html, key_id) = (markdown::to_safe_html(&text), platform_key(&member).await?);
    let event = Event {
        id: Some(id.clone()),
        private: true,
        ..Event::comment(thread_of(&member, &tab)?, author(&member.me, member.role)?, text)
    };
    let event = Spooled {
        seq: 0,
        key_id,
        webhook_id: key(&agenthub_rpc::new_webhook_id())?,
        body: json::encode(&event),
    };
    let accepted = member.console.control.submit(member.id, &member.name, &event).await?;
    let watch =
        Vec::from_iter(accepted.wakes.iter().filter_map(|it| Some(watch_path(&member, it.run.as_ref()?))));
    // The next comment is likely for the same agents.
    let mentions: String = accepted.wakes.iter().map(|it| format!("@{} ", it.agent)).collect();
    let woke_nobody = accepted.wakes.iter().all(|it| it.outcome == WakeOutcome::Refused);
    let why = woke_nobody.then(|| format!("/console/i/{}/ledger/why?id={}", member.name, accepted.event));
    Ok(Json(json!({"comment": {"id": id, "html": html, "why": why, "watch": watch}, "mentions": mentions}))
        .into_response())
}

#[derive(Deserialize)]
struct Poll {
    tab: Name,
    /// What the last poll brought.
    id: Option<DeliveryId>,
    attempt: Option<u32>,
}

async fn poll(member: Member, Form(Poll { tab, id, attempt }): Form<Poll>) -> Page {
    let thread = thread_of(&member, &tab)?;
    if let Some((id, attempt)) = id.zip(attempt)
        && member.tenant.delivery(&id).await?.is_some_and(|it| it.place.thread == thread)
    {
        member
            .api
            .report_pulled(&id, &PullReport { attempt, status: Some(200), body: String::new() })
            .await?;
    }
    let pulled = member.api.pull(&platform(), &Pull { wait_secs: 0, thread: Some(thread) }).await?;
    let Some(pulled) = pulled.items.into_iter().next() else { return Ok(Json(json!(null)).into_response()) };
    let comment = match serde_json::from_str(&pulled.body) {
        Ok(Callback { body: CallbackBody::Reply(reply), agent, run, .. }) => {
            let text = reply.text;
            let html = tokio::task::spawn_blocking(move || markdown::to_safe_html(&text))
                .await
                .map_err(|_| Problem::unavailable())?;

            let run = run.map(|id| format!("/console/i/{}/runs/{id}", member.name));
            Some(
                json!({"id": pulled.id, "agent": agent, "html": html, "is_notice": reply.notice.is_some(),  "run": run}),
            )
        }
        _ => None,
    };
    Ok(Json(json!({"receipt": {"id": pulled.id, "attempt": pulled.attempt}, "comment": comment}))
        .into_response())
}
