//! The tasks of one process, and the order in which they stop.
//!
//! 1. A signal drops readiness, and requests are still served while the proxy notices.
//! 2. The edges finish their requests and close their sockets.
//! 3. The hub commits the edges' last reports.
//!
//! A task that fails ends the process, since half a hub would look healthy.

use std::collections::BTreeSet;
use std::time::Duration;

use agenthub_bus::{RateLimiter, Redis, Routes};
use agenthub_console::Console;
use agenthub_control::{Control, TokenKeeper, provider};
use agenthub_courier::Courier;
use agenthub_gateway::Gateway;
use agenthub_hub::Hub;
use agenthub_ingress::Ingress;
use agenthub_outbound::Outbound;
use agenthub_rpc::{Hubs, Role};
use agenthub_store::Store;
use agenthub_telemetry::Telemetry;
use agenthub_web::Forwarder;
use anyhow::{Context, Result};
use axum::Router;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Config;
use super::http::Listener;
use super::routes::{self, Readiness};

pub struct Process {
    telemetry: Telemetry,
    is_measured: bool,
    readiness: Readiness,
    drain_delay: Duration,
    read_timeout: Duration,
    edges: Stage,
    hub: Stage,
    /// Servers that outlast the hub.
    last: Stage,
}

#[derive(Default)]
struct Stage {
    tasks: JoinSet<Result<()>>,
    stop: CancellationToken,
}

impl Process {
    pub(super) fn new(
        config: &Config,
        roles: &str,
        shutdown: CancellationToken,
        drain_delay: Duration,
    ) -> Result<Self> {
        agenthub_sdk::install_crypto_provider();
        Ok(Self {
            telemetry: Telemetry::start(&config.telemetry, roles)?,
            is_measured: config.telemetry.private_listen.is_some()
                || config.telemetry.otlp_endpoint.is_some(),
            readiness: Readiness { draining: shutdown, store: None, links: Vec::new() },
            drain_delay,
            read_timeout: config.server.read_timeout(),
            edges: Stage::default(),
            hub: Stage::default(),
            last: Stage::default(),
        })
    }

    pub(super) fn stopped(&self) -> CancellationToken {
        self.last.stop.clone()
    }

    pub(super) fn use_store(&mut self, store: Store) {
        self.readiness.store = Some(store);
    }

    pub(super) fn run_hub(&mut self, hub: Hub) {
        let running = hub.run(self.hub.stop.clone());
        self.hub.tasks.spawn(async {
            running.await;
            Ok(())
        });
    }

    pub(super) fn run_to_the_end(&mut self, task: impl Future<Output = Result<()>> + Send + 'static) {
        self.last.tasks.spawn(task);
    }

    /// Starts those of `roles` that call the hub, and returns their HTTP routes.
    pub(super) fn start_edges(
        &mut self,
        roles: &BTreeSet<Role>,
        config: &Config,
        hubs: &Hubs,
        redis: Option<Redis>,
        token_keeper: Option<TokenKeeper>,
    ) -> Result<Router> {
        let mut router = Router::new();
        let outbound = Outbound::new(config.courier.allow.as_deref().unwrap_or_default());
        let forwarder = Forwarder::new(outbound.clone());
        for role in roles {
            let stop = self.edges.stop.clone();
            match role {
                Role::Ingress => {
                    let ingress = Ingress::new(hubs, RateLimiter::new(redis.clone()), outbound.clone());
                    router = router.merge(forwarder.around(ingress.router()));
                    self.readiness.needs(move || ingress.is_linked());
                }
                Role::Gateway => {
                    let gateway = Gateway::new(hubs, Routes::new(redis.clone()));
                    router = router.merge(forwarder.around(gateway.router()));
                    let running = gateway.clone().run(stop);
                    self.edges.tasks.spawn(async { running.await.context("the gateway must start again") });
                    self.readiness.needs(move || gateway.is_linked());
                }
                Role::Courier => {
                    let courier = Courier::new(&config.courier, hubs, outbound.clone());
                    self.readiness.needs(courier.is_linked());
                    self.edges.tasks.spawn(async {
                        courier.run(stop).await;
                        Ok(())
                    });
                }
                Role::Control => {
                    let store = self.readiness.store.clone().context("`control` needs the database")?;
                    let urls = config.server.urls()?;
                    let control = Control::new(store.clone(), hubs, outbound.clone(), urls.clone(), stop)
                        .with_token_keeper(token_keeper.clone());
                    let running = control.clone().run();
                    self.edges.tasks.spawn(async {
                        running.await;
                        Ok(())
                    });
                    let (mut api, provider) =
                        (control.router(), urls.instances.map(|_| config.provider.clone()));
                    if let Some(provider) = provider.clone() {
                        api =
                            api.merge(Router::from(provider::router(store.clone(), provider, urls.clone())?));
                    }
                    let parts = agenthub_console::Parts {
                        control: control.clone(),
                        api: api.clone(),
                        store,
                        urls,
                        provider,
                    };
                    let console = Console::new(config.console.clone(), parts)?;
                    router = router.merge(api).merge(console.router()).merge(routes::openapi());
                    self.readiness.needs(move || control.is_linked());
                }
                Role::Hub => {}
            }
        }
        Ok(router)
    }

    /// Adds what every public port has. Call it after `start_edges`.
    pub(super) fn finish_router(&self, roles: Router) -> Router {
        routes::public(roles, self.readiness.clone(), self.read_timeout, self.is_measured)
    }

    pub(super) fn serve_public(&mut self, listener: Listener, router: Router) {
        self.edges.tasks.spawn(listener.serve(router, self.edges.stop.clone()));
    }

    /// Serves metrics and probes if there is a port for them, and returns its address.
    pub(super) async fn serve_private(&mut self, config: &Config) -> Result<Option<String>> {
        let Some(listen) = config.telemetry.private_listen else { return Ok(None) };
        let listener =
            Listener::bind_plain(listen, self.read_timeout).await.context("`telemetry.private_listen`")?;
        let url = listener.url()?;
        self.run_to_the_end(
            listener.serve(routes::private(self.readiness.clone(), self.telemetry.clone()), self.stopped()),
        );
        Ok(Some(url))
    }

    /// For links within the process, which take only a few turns of the scheduler.
    pub(super) async fn until_linked(&self) {
        while !self.readiness.is_linked() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    pub async fn wait(self) -> Result<()> {
        let Self { mut edges, mut hub, mut last, readiness, .. } = self;
        let drained = async {
            readiness.draining.cancelled().await;
            tokio::time::sleep(self.drain_delay).await;
        };
        tokio::select! {
            () = drained => {}
            Some(ended) = edges.tasks.join_next() => return ended?.and(Err(stopped_early())),
            Some(ended) = hub.tasks.join_next() => return ended?.and(Err(stopped_early())),
            Some(ended) = last.tasks.join_next() => return ended?.and(Err(stopped_early())),
        }
        for mut stage in [edges, hub, last] {
            stage.stop.cancel();
            while let Some(ended) = stage.tasks.join_next().await {
                ended??;
            }
        }
        if let Some(store) = &readiness.store {
            // Closing folds SQLite's journal in. A database that is away must not hold us here.
            let _ = tokio::time::timeout(Duration::from_secs(5), store.close()).await;
        }
        self.telemetry.shutdown().await;
        Ok(())
    }
}

fn stopped_early() -> anyhow::Error {
    anyhow::anyhow!("a role stopped by itself")
}
