//! What can be known of a move before anything is changed.

use std::time::Duration;

use agenthub_domain::rules::{MOST_PULLS, NOT_EMPTY};
use agenthub_domain::transfer::Phase;
use agenthub_domain::transfer::arrival::excesses;
use agenthub_outbound::{Error, Outbound, under};
use agenthub_protocol::json;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::transfer::{FORMAT, Findings, Identity, Passing, TransferCheck};
use agenthub_store::unavailable;
use agenthub_web::{Addressed, RawBody};
use axum::extract::State;
use axum::http::Method;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use reqwest::Url;
use tokio::time::{Instant, timeout_at};
use utoipa_axum::routes;

use super::spool::answer_to;
use crate::owner::{AnyOwner, Owner, show};
use crate::{Control, Reply, Routes, now};

const PATIENCE: Duration = Duration::from_secs(5);
const LOOKUPS_AT_ONCE: usize = 8;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(check_transfer)).routes(routes!(identify))
}

/// Check whether this instance could take another, and whether this hub can reach one. It changes nothing
#[utoipa::path(
    post, path = "/v1/transfer/check", tag = "transfer", security(("owner" = [])),
    request_body = Option<TransferCheck>, responses((status = 200, description = "OK", body = Findings)),
)]
async fn check_transfer(
    State(control): State<Control>,
    AnyOwner(owner): AnyOwner,
    RawBody(body): RawBody,
) -> Reply {
    let TransferCheck { contents, discard_history, peer } = json::parse(json::or_defaults(&body))?;
    let (mut findings, outbound) = (Findings::default(), &control.outbound);
    // A lookup takes a thread.
    let _turn = control.lookups.take(owner.id().0).await;
    if let Some(peer) = peer {
        findings.reaches_peer = identity_at(outbound, &peer.url).await == Some(peer.identity);
    }
    let Some(contents) = contents else { return show(&findings) };
    let (standing, obstacles) = (&owner.state.standing, &mut findings.obstacles);
    obstacles.extend(
        (contents.format > FORMAT).then(|| {
            format!("the target reads format {FORMAT}, and not yet {}; upgrade it", contents.format)
        }),
    );
    obstacles.extend(emptiness(&owner, discard_history).await?.map(str::to_owned));
    let transfer = owner.state.standing.transfer();
    let left = transfer.still_serves(now());
    let is_coming_back = left.is_some_and(|it| it.lineage == contents.lineage);
    obstacles.extend(left.filter(|_| !is_coming_back && !discard_history).map(|it| {
        format!("the target still serves the old URL of another instance, now at {}. `--discard-history` would end that", it.to)
    }));
    let problems = standing.check_active().err().into_iter().chain(excesses(&standing.plan, &contents, 0));
    obstacles.extend(problems.map(|problem| format!("at the target, {problem}")));

    // One of them is then this hub's own, which it takes without a call.
    let has_own_spool = is_coming_back && left.is_some_and(|it| it.passing == Passing::Spool);
    let spools = contents.spools.iter().take(MOST_PULLS);
    let reached = join_all(spools.clone().map(|url| identity_at(outbound, url))).await;
    let unreached: Vec<_> =
        spools.zip(reached).filter(|(_, it)| it.is_none()).map(|(url, _)| url.clone()).collect();
    if unreached.len() > usize::from(has_own_spool) {
        findings.unreachable_spools = unreached;
    }

    let deadline = Instant::now() + PATIENCE;
    let check = |(name, url)| async move {
        (
            name,
            if Instant::now() < deadline {
                timeout_at(deadline, outbound.check(&url)).await.ok()
            } else {
                None
            },
        )
    };
    let mut checks = stream::iter(contents.callbacks).map(check).buffered(LOOKUPS_AT_ONCE);
    while let Some((platform, verdict)) = checks.next().await {
        match verdict {
            Some(Ok(())) => {}
            Some(Err(Error::Refused(_))) => findings.refused_callbacks.push(platform),
            _ => findings.unresolved_callbacks.push(platform),
        }
    }
    show(&findings)
}

/// Why clearing the instance would destroy something, if it would.
pub(super) async fn emptiness(owner: &Owner, discard_history: bool) -> Result<Option<&'static str>, Problem> {
    Ok(match owner.state.standing.transfer().phase {
        Phase::Live | Phase::Paused if !owner.catalog().is_empty() => Some(NOT_EMPTY),
        Phase::Live | Phase::Paused
            if !discard_history && owner.tenant.has_history().await.map_err(unavailable)? =>
        {
            Some(
                "the target is not empty: it has the history of earlier use, which `--discard-history` would erase",
            )
        }
        _ => None,
    })
}

/// Which instance a URL leads to. From here, `localhost` is another machine than for its owner.
async fn identity_at(outbound: &Outbound, url: &Url) -> Option<String> {
    let request = outbound.request(Method::GET, under(url, "/v1/transfer/identity")?).ok()?;
    answer_to::<Identity>(request.timeout(PATIENCE), 1 << 10).await.ok().map(|it| it.identity)
}

/// Tell this instance from any other. It needs no credential
#[utoipa::path(
    get, path = "/v1/transfer/identity", tag = "transfer", responses((status = 200, description = "OK", body = Identity)),
)]
async fn identify(State(control): State<Control>, Addressed(name): Addressed) -> Reply {
    let tenant = control.store.tenant(control.directory.id(name.as_str()).await?);
    show(&Identity { identity: tenant.identity().await.map_err(unavailable)? })
}
