//! The provider API. It is served at the cluster's root, and writes straight to the store: nothing
//! caches an instance's state or plan, so a change holds from its commit.

mod audit;
mod caller;
mod config;
mod instances;
mod links;
mod plans;
mod usage;

use std::sync::Arc;

use agenthub_protocol::provider::BillingEvent;
use agenthub_store::Store;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use self::caller::Api;
pub use self::caller::refused;
pub use self::config::{Config, ConfigError};
use crate::Urls;

type Routes = OpenApiRouter<Arc<Api>>;

/// What the API sends, but in no answer.
#[derive(OpenApi)]
#[openapi(components(schemas(BillingEvent)))]
struct Webhook;

pub fn router(store: Store, config: Config, urls: Urls) -> Result<OpenApiRouter, ConfigError> {
    let token = config.check()?.clone();
    Ok(routes().with_state(Arc::new(Api { store, config, token, urls })))
}

pub fn openapi() -> utoipa::openapi::OpenApi {
    routes().into_openapi()
}

fn routes() -> Routes {
    [instances::routes(), plans::routes(), usage::routes(), audit::routes(), links::routes()]
        .into_iter()
        .fold(Routes::with_openapi(Webhook::openapi()), Routes::merge)
}
