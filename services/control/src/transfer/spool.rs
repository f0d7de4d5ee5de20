//! Both ends of the spool, and the background work that a transfer leaves.
//!
//! An event is erased at the old hub only after the new one has committed it, and taking it twice makes a
//! duplicate like any other.

use std::time::Duration;

use agenthub_domain::credential::TokenHash;
use agenthub_domain::record::InstanceId;
use agenthub_domain::rules::Instance;
use agenthub_domain::transfer::{Phase, Pulling};
use agenthub_outbound::{read_up_to, under};
use agenthub_protocol::json;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::tenancy::InstanceName;
use agenthub_protocol::transfer::{PAGE_BYTES, SpoolPage, SpoolQuery, Spooled};
use agenthub_store::unavailable;
use agenthub_web::{Addressed, Bearer, RawBody};
use axum::extract::State;
use axum::http::{Method, StatusCode};
use reqwest::RequestBuilder;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use utoipa_axum::routes;

use crate::owner::show;
use crate::{Control, Reply, Routes, now};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// For one round of one instance, which is then given to another process.
const CLAIM: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 64;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(pull_spool))
}

/// As an instance's new hub: take the events that came to its old URL
#[utoipa::path(
    post, path = "/v1/transfer/spool", tag = "transfer", security(("spool" = [])),
    request_body = SpoolQuery, responses((status = 200, description = "OK", body = SpoolPage)),
)]
async fn pull_spool(
    State(control): State<Control>,
    Addressed(name): Addressed,
    Bearer(token): Bearer,
    RawBody(body): RawBody,
) -> Reply {
    let has_token = |instance: &Instance| {
        let moved = instance.standing.transfer.as_ref().and_then(|it| it.moved.as_ref());
        moved
            .filter(|it| TokenHash::of(&it.shown.token) == TokenHash::of(&token))
            .map(drop)
            .ok_or_else(|| Problem::unauthorized("spool token"))
    };
    let (instance, ()) = control.directory.identify(name.as_str(), has_token).await?;
    let SpoolQuery { after } = json::parse(&body)?;
    show(&control.store.tenant(instance).take_spool(after, now()).await.map_err(unavailable)?)
}

/// While nothing is due, this is two indexed queries a second.
pub(crate) async fn tend(control: Control) {
    let mut rounds = JoinSet::new();
    loop {
        while rounds.try_join_next().is_some() {}
        match control.store.claim_transfers(now(), now() + CLAIM, AT_ONCE - rounds.len()).await {
            Ok(due) => due
                .into_iter()
                .for_each(|(id, name)| _ = rounds.spawn(timeout(CLAIM, round(control.clone(), id, name)))),
            Err(error) => tracing::warn!(%error, "cannot look for transfers"),
        }
        // A round that ends may have left more to do at once.
        tokio::select! {
            () = sleep(LOOK_EVERY) => {}
            Some(_) = rounds.join_next() => sleep(LOOK_EVERY / 20).await,
        }
    }
}

async fn round(control: Control, id: InstanceId, name: InstanceName) -> Result<(), Problem> {
    let tenant = control.store.tenant(id);
    let (_, standing) = control.directory.identify(name.as_str(), |it| Ok(it.standing.clone())).await?;
    let transfer = standing.transfer();
    let taker =
        Taker { control: &control, id, name: &name, events_per_second: standing.plan.events_per_second };
    let (mut rest, mut progress) = (LOOK_EVERY, Vec::new());
    if matches!(transfer.phase, Phase::Live) {
        // It has moved back before its last hub took these.
        if transfer.spool.taken < transfer.spool.last {
            let page = tenant.take_spool(0, now()).await.map_err(unavailable)?;
            tenant
                .take_spool(taker.take(page.events).await.unwrap_or(0), now())
                .await
                .map_err(unavailable)?;
        }
        for pulling in &transfer.pulls {
            let (after, is_over) = match taker.pull(pulling).await {
                Ok(SpoolPage { events, is_over }) => (taker.take(events).await, is_over),
                // It has been deleted there, or has moved back.
                Err(Some(Code::Unauthorized | Code::NotFound)) => (None, true),
                Err(code) => {
                    tracing::warn!(instance = id.0, ?code, "cannot pull the events at an old URL");
                    rest = AFTER_A_FAILURE;
                    continue;
                }
            };
            rest = if after.is_some() { Duration::ZERO } else { rest };
            progress.push((pulling.from.token.clone(), after, is_over));
        }
    }
    let note = |it: &mut agenthub_domain::transfer::Transfer| {
        for (token, after, is_over) in progress {
            it.pulls.retain(|pulling| pulling.from.token != token || !is_over);
            let own = it.pulls.iter_mut().filter(|pulling| pulling.from.token == token);
            own.for_each(|pulling| pulling.after = after.unwrap_or(pulling.after));
        }
    };
    tenant.tidy_transfer(now(), now() + rest, note).await.map(drop).map_err(unavailable)
}

struct Taker<'a> {
    control: &'a Control,
    id: InstanceId,
    name: &'a InstanceName,
    events_per_second: Option<u32>,
}

impl Taker<'_> {
    async fn pull(&self, Pulling { from, after }: &Pulling) -> Result<SpoolPage, Option<Code>> {
        let url = under(&from.url, "/v1/transfer/spool").ok_or(None)?;
        let request = self.control.outbound.request(Method::POST, url).map_err(|_| None)?;
        let request = request.bearer_auth(from.token.expose()).json(&SpoolQuery { after: *after });
        answer_to(request.timeout(ANSWER_TIMEOUT), PAGE_BYTES).await
    }

    /// One after another, to keep their order. Gives the last that need not come again.
    async fn take(&self, events: Vec<Spooled>) -> Option<i64> {
        let mut last = None;
        for event in events {
            if let Some(limit) = self.events_per_second
                && !self.control.rates.admit(self.id.0, limit).await
            {
                break;
            }
            match self.control.submit(self.id, self.name, &event).await {
                Ok(_) => {}
                // As it would have been at the new URL: its secret is revoked, or it is not an event.
                Err(it)
                    if matches!(
                        it.code,
                        Code::Unauthorized | Code::InvalidField | Code::MalformedRequest | Code::TooLarge
                    ) =>
                {
                    tracing::warn!(instance = self.id.0, code = %it.code, "a spooled event was refused");
                }
                Err(_) => break,
            }
            last = Some(event.seq);
        }
        last
    }
}

/// From a server that a tenant chose. The error has the code of a hub's refusal.
pub(super) async fn answer_to<T: DeserializeOwned>(
    request: RequestBuilder,
    most_bytes: usize,
) -> Result<T, Option<Code>> {
    let mut answer = request.send().await.map_err(|_| None)?;
    let body = read_up_to(most_bytes, &mut answer).await.ok().flatten().ok_or(None)?;
    if answer.status() == StatusCode::OK {
        serde_json::from_slice(&body).map_err(|_| None)
    } else {
        Err(serde_json::from_slice::<Problem>(&body).ok().map(|problem| problem.code))
    }
}
