//! The self-hosted hub: every role in one process, calling each other through in-process gRPC.

mod config;
mod data;
mod http;

use std::fs::File;
use std::path::PathBuf;

use agenthub_courier::Courier;
use agenthub_gateway::Gateway;
use agenthub_hub::Hub;
use agenthub_protocol::problem::Problem;
use agenthub_store::Store;
use agenthub_web::{Edge, Refusal};
use anyhow::{Context, Result, bail};
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use utoipa_axum::router::OpenApiRouter;

pub use self::config::Config;
pub use self::data::{OWNER_TOKEN_FILE, URL_FILE, default_data_dir, is_running};
use self::http::Listener;
use crate::files;

pub struct Server {
    pub url: String,
    pub data: PathBuf,
    /// The roles around the hub. They stop first, so that the hub can commit their last reports.
    edges: JoinSet<Result<()>>,
    hub: JoinHandle<()>,
    stop_hub: CancellationToken,
    store: Store,
    _lock: File,
}

/// Returns once the hub serves.
pub async fn start(config: Config, shutdown: CancellationToken) -> Result<Server> {
    agenthub_sdk::install_crypto_provider();
    let data = config.server.data.clone().map_or_else(default_data_dir, Ok)?;
    let lock = data::lock(&data).await?;
    let listener = Listener::bind(&config.server).await?;
    let url = listener.url()?;
    let (store, instance) = data::open(&data, &config.database).await?;

    let hub = Hub::take_over(store.clone()).await?;
    let channel = agenthub_rpc::in_process(hub.routes());
    let gateway = Gateway::link(channel.clone(), shutdown.clone()).await?;
    let courier = Courier::link(&config.courier, channel.clone()).await?;
    let roles = agenthub_ingress::router(channel.clone())
        .merge(gateway.router())
        .merge(agenthub_control::router(store.clone(), channel));
    let router =
        router(roles, store.clone(), Edge { instance: instance.0, read_timeout: listener.read_timeout })?;
    files::write_private(&data.join(URL_FILE), &format!("{url}\n"))?;

    let stop_hub = CancellationToken::new();
    let hub = tokio::spawn(hub.run(stop_hub.clone()));
    let mut edges = JoinSet::new();
    edges.spawn(listener.serve(router, shutdown.clone()));
    edges.spawn(async { gateway.run().await.context("the gateway failed") });
    edges.spawn(async { Ok(courier.run(shutdown).await?) });
    Ok(Server { url, data, edges, hub, stop_hub, store, _lock: lock })
}

impl Server {
    /// Waits for shutdown. A role that dies fails the process, since half a hub would look healthy.
    pub async fn wait(mut self) -> Result<()> {
        loop {
            tokio::select! {
                edge = self.edges.join_next() => match edge {
                    Some(ended) => ended??,
                    None => break,
                },
                ended = &mut self.hub => bail!("the hub stopped by itself: {ended:?}"),
            }
        }
        self.stop_hub.cancel();
        self.hub.await?;
        self.store.close().await;
        Ok(())
    }
}

fn router(roles: OpenApiRouter, store: Store, edge: Edge) -> Result<Router> {
    let (router, paths) = roles.split_for_parts();
    let openapi = Bytes::from(agenthub_web::document(paths).to_pretty_json()? + "\n");
    let ready =
        async move || store.ping().await.map(|()| "ready\n").map_err(|_| Refusal(Problem::unavailable()));
    Ok(router
        .route("/v1/openapi.json", get(async move || agenthub_web::json(StatusCode::OK, openapi)))
        .route("/readyz", get(ready))
        .fallback(agenthub_web::not_found)
        .method_not_allowed_fallback(agenthub_web::method_not_allowed)
        .layer(Extension(edge)))
}
