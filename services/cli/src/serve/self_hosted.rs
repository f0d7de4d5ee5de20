//! The self-hosted hub: one instance, and every role in one process, with in-process gRPC between them.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use agenthub_control::links;
use agenthub_hub::Hub;
use agenthub_rpc::{Hubs, Role};
use agenthub_store::Store;
use agenthub_store::console::{Link, Principal};
use agenthub_web::Addressed;
use anyhow::{Context, Result};
use axum::Extension;
use tokio_util::sync::CancellationToken;

use super::http::Listener;
use super::process::Process;
use super::{Config, URL_FILE, data, default_data_dir};
use crate::files;

const EDGES: [Role; 4] = [Role::Ingress, Role::Gateway, Role::Courier, Role::Control];

pub struct Server {
    pub url: String,
    pub data: PathBuf,
    store: Store,
    process: Process,
    _lock: File,
}

/// Returns once the hub serves.
pub async fn start(mut config: Config, shutdown: CancellationToken) -> Result<Server> {
    config.refuse_cluster_keys()?;
    config.courier.for_self_hosting();
    let mut process = Process::new(&config, "all", shutdown, Duration::ZERO)?;
    let data = config.server.data.clone().map_or_else(default_data_dir, Ok)?;
    let lock = data::lock(&data).await?;
    let listener = Listener::bind(&config.server).await?;
    let url = listener.url()?;
    let store = data::open(&data, &config.database).await?;

    let hub = Hub::alone(store.clone()).await?;
    let hubs = Hubs::in_process(hub.routes());
    process.use_store(store.clone());
    process.run_hub(hub);
    let router = process.start_edges(&EDGES.into(), &config, &hubs, None, Some(data::token_keeper(&data)))?;
    process.serve_public(
        listener,
        process.finish_router(router).layer(Extension(Addressed(data::instance_name()))),
    );
    process.serve_private(&config).await?;
    process.until_linked().await;
    files::write_private(&data.join(URL_FILE), &format!("{url}\n"))?;
    Ok(Server { url, data, store, process, _lock: lock })
}

impl Server {
    /// A one-time link to the console at `root`, for whoever has the current owner token.
    pub async fn console_link(&self, root: &str) -> Result<String> {
        let name = data::instance_name();
        let instance = self.store.instance_named(name.as_str()).await?.context("there is no instance")?;
        let catalog = self.store.tenant(instance).catalog().await?;
        let token = catalog.owner_tokens().context("there is no owner token")?.current().clone();
        let link = Link::SignIn(Principal::OwnerToken { instance, name, token });
        Ok(links::issue(&self.store, root, &link).await?.url)
    }

    pub async fn wait(self) -> Result<()> {
        self.process.wait().await
    }
}
