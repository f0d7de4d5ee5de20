//! The control role: the owner API. It reads from the store, and changes an instance's contents through the hub,
//! apart from an import's pages.

mod agents;
mod approvals;
mod daemons;
mod deliveries;
mod instance;
mod ledger;
pub mod links;
mod owner;
mod paging;
mod pairing;
mod platforms;
pub mod provider;
mod replay;
mod runs;
mod schedules;
mod transfer;
mod urls;

use std::sync::Arc;

use agenthub_bus::{RateLimiter, Turns};
use agenthub_domain::record::InstanceId;
use agenthub_domain::rules::Instance;
use agenthub_outbound::Outbound;
use agenthub_protocol::credential::Token;
use agenthub_protocol::event::Accepted;
use agenthub_protocol::json;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::tenancy::InstanceName;
use agenthub_protocol::transfer::Spooled;
use agenthub_rpc::control_client::ControlClient;
use agenthub_rpc::{Answer, ChangeRequest, Hubs, Links, Nothing, Operation};
use agenthub_store::{Directory, Store};
pub use agenthub_store::{now, unavailable};
use agenthub_web::Refusal;
use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio_util::sync::CancellationToken;
use utoipa_axum::router::OpenApiRouter;

pub use crate::owner::Vouched;
pub use crate::paging::Paging;
pub use crate::urls::{InstanceUrls, Urls};

/// Where a plan limits events, it limits the owner's changes alike, but never below this.
const CHANGES_PER_SECOND: u32 = 50;

#[derive(Clone)]
pub struct Control {
    store: Store,
    directory: Directory,
    hubs: Arc<Links<Nothing>>,
    /// Of owners' changes, in this process alone.
    rates: RateLimiter,
    /// Turns at verifying, replaying and copying, so that those leave cores and connections for the rest.
    heavy_work: Turns,
    /// The same for looking up names that a tenant chose, which is slow and takes no processor.
    lookups: Turns,
    outbound: Outbound,
    urls: Urls,
    token_keeper: Option<TokenKeeper>,
    stop: CancellationToken,
}

/// Is given each new owner token, however it was asked for.
pub type TokenKeeper = Arc<dyn Fn(&Token) + Send + Sync>;

type Routes = OpenApiRouter<Control>;
type Reply = Result<Response, Refusal>;

impl Control {
    pub fn new(store: Store, hubs: &Hubs, outbound: Outbound, urls: Urls, stop: CancellationToken) -> Self {
        let open = |channel, nothing| async { ControlClient::new(channel).link(nothing).await };
        Self {
            directory: Directory::new(store.clone()),
            store,
            hubs: Arc::new(Links::open(hubs, open, drop)),
            rates: RateLimiter::new(None),
            heavy_work: Turns::new(2),
            lookups: Turns::new(16),
            outbound,
            urls,
            token_keeper: None,
            stop,
        }
    }

    pub fn with_token_keeper(self, token_keeper: Option<TokenKeeper>) -> Self {
        Self { token_keeper, ..self }
    }

    /// Does the background work of transfers, until the process stops.
    pub async fn run(self) {
        self.stop.run_until_cancelled(transfer::tend(self.clone())).await;
    }

    pub fn is_linked(&self) -> bool {
        self.hubs.any()
    }

    pub fn linked_hubs(&self) -> usize {
        self.hubs.all().len()
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Counts one change of an owner's, or refuses it.
    pub async fn pace(&self, id: InstanceId, instance: &Instance) -> Result<(), Problem> {
        match instance.standing.plan.events_per_second.map(|limit| limit.max(CHANGES_PER_SECOND)) {
            Some(limit) if !self.rates.admit(id.0, limit).await => Err(Problem::new(
                Code::RateLimited,
                format_args!("an owner may make {limit} changes a second"),
            )),
            _ => Ok(()),
        }
    }

    /// Has the hub take an event that needs no signature.
    pub async fn submit(
        &self,
        id: InstanceId,
        name: &InstanceName,
        event: &Spooled,
    ) -> Result<Accepted, Problem> {
        let (operation, json) = (Operation::VouchedEvent.into(), json::encode(event).into());
        let request = ChangeRequest { instance: id.0, operation, json, ..ChangeRequest::default() };
        json::parse(&self.call(name, request).await.map_err(|Refusal(problem)| problem)?.json)
    }

    pub fn router(&self) -> Router {
        Router::from(routes()).with_state(self.clone())
    }

    async fn call(&self, instance: &InstanceName, request: ChangeRequest) -> Result<Answer, Refusal> {
        let mut hub = ControlClient::new(self.hubs.channel(instance.as_str()).await?);
        Ok(hub.change(request).await?.into_inner())
    }
}

fn respond(answer: Answer) -> Response {
    match (answer.json.is_empty(), answer.created) {
        (true, _) => StatusCode::NO_CONTENT.into_response(),
        (false, true) => agenthub_web::json(StatusCode::CREATED, answer.json),
        (false, false) => agenthub_web::json(StatusCode::OK, answer.json),
    }
}

pub fn openapi() -> utoipa::openapi::OpenApi {
    routes().into_openapi()
}

fn routes() -> Routes {
    [
        platforms::routes(),
        daemons::routes(),
        pairing::routes(),
        agents::routes(),
        runs::routes(),
        schedules::routes(),
        deliveries::routes(),
        instance::routes(),
        approvals::routes(),
        ledger::routes(),
        replay::routes(),
        transfer::routes(),
        links::routes(),
    ]
    .into_iter()
    .fold(Routes::new(), Routes::merge)
}
