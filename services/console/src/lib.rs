//! The web console: pages that the control role renders.
//!
//! A page reads and changes an instance through the Rust SDK, whose requests go to the API's own routes in
//! this process. So the console can do nothing that the API would refuse. Only what the API has no notion of
//! (people, members, sessions, charts) comes from the store.

mod access;
mod api;
mod assets;
mod config;
mod home;
mod input;
mod instance;
mod language;
pub mod markdown;
mod page;
mod provider;
mod render;
mod visit;

use std::ops::Deref;
use std::sync::Arc;

use agenthub_bus::RateLimiter;
use agenthub_control::{Control, Urls};
use agenthub_protocol::problem::Code;
use agenthub_store::Store;
use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Redirect};
use axum::routing::{any, get};
use tower_http::csrf::CsrfLayer;

use crate::api::Api;
pub use crate::config::{Config, ConfigError};
use crate::page::{not_found, refusal};
use crate::render::Templates;

type Routes = Router<Console>;

pub struct Parts {
    pub control: Control,
    /// The owner's routes and, in a cluster, the provider's.
    pub api: Router,
    pub store: Store,
    pub urls: Urls,
    /// Only a cluster has one.
    pub provider: Option<agenthub_control::provider::Config>,
}

#[derive(Clone)]
pub struct Console(Arc<Shared>);

pub struct Shared {
    config: Config,
    control: Control,
    store: Store,
    urls: Urls,
    provider: Option<agenthub_control::provider::Config>,
    api: Api,
    templates: Templates,
    sign_ins: RateLimiter,
}

impl Deref for Console {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Console {
    pub fn new(
        config: Config,
        Parts { control, api, store, urls, provider }: Parts,
    ) -> Result<Self, ConfigError> {
        config.check()?;
        let (api, templates, sign_ins) = (Api::new(api), Templates::default(), RateLimiter::new(None));
        Ok(Self(Arc::new(Shared { config, control, store, urls, provider, api, templates, sign_ins })))
    }

    pub fn router(&self) -> Router {
        // Tenants' subdomains are the same site, so `SameSite` alone would not keep their forms out.
        let same_origin_only = CsrfLayer::new().with_rejection_response(|_| {
            refusal(Code::Forbidden, "This form was sent from another site, so nothing was done.")
                .into_response()
        });
        Router::new()
            .merge(access::routes())
            .merge(home::routes())
            .nest("/console/i/{instance}", instance::routes())
            .nest("/console/provider", provider::routes())
            .route("/console/{*rest}", any(async || not_found()))
            .route_layer(same_origin_only)
            .route_layer(from_fn_with_state(self.clone(), page::finish))
            .route("/console/assets/{name}", get(assets::serve))
            .route("/console/", get(async || Redirect::to("/console")))
            .route("/", get(async || Redirect::to("/console")))
            .with_state(self.clone())
    }
}
