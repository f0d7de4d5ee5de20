//! Gives a machine its daemon's token, without the token passing through a shell's history.

use agenthub_domain::credential::TokenHash;
use agenthub_domain::rules::Instance;
use agenthub_protocol::owner::{Daemon, PairingCode};
use agenthub_rpc::{ChangeRequest, Operation};
use agenthub_web::{Addressed, Bearer, Path};
use axum::extract::State;
use utoipa_axum::routes;

use crate::owner::Owner;
use crate::{Control, Reply, Routes, now};

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(pair_daemon)).routes(routes!(pair))
}

/// Make a code that works once, within ten minutes, in place of any earlier one
#[utoipa::path(
    post, path = "/v1/daemons/{name}/pair", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    responses((status = 200, description = "OK", body = PairingCode)),
)]
async fn pair_daemon(owner: Owner, Path(name): Path) -> Reply {
    owner.change(Operation::PairDaemon, name, None).await
}

/// Trade a pairing code for a new token of its daemon, which revokes the older ones
#[utoipa::path(
    post, path = "/v1/pair", tag = "daemon", security(("pairing" = [])),
    responses((status = 200, description = "OK", body = Daemon)),
)]
async fn pair(State(control): State<Control>, Addressed(name): Addressed, Bearer(code): Bearer) -> Reply {
    let code = TokenHash::of_code(&code);
    let is_live = |instance: &Instance| instance.catalog.daemon_by_code(&code, now()).map(drop);
    let (instance, ()) = control.directory.admit(name.as_str(), is_live).await?;
    let request = ChangeRequest {
        instance: instance.0,
        token_hash: code.as_str().to_owned(),
        operation: Operation::Pair.into(),
        ..ChangeRequest::default()
    };
    control.call(&name, request).await.map(crate::respond)
}
