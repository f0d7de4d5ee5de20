//! The self-hosted hub: one instance, and every role in one process, with in-process gRPC between them.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use agenthub_hub::Hub;
use agenthub_rpc::{Hubs, Role};
use agenthub_web::Addressed;
use anyhow::Result;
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
    process.use_store(store);
    process.run_hub(hub);
    let router = process.start_edges(&EDGES.into(), &config, &hubs, None)?;
    process.serve_public(
        listener,
        process.finish_router(router).layer(Extension(Addressed(data::instance_name()))),
    );
    process.serve_private(&config).await?;
    process.until_linked().await;
    files::write_private(&data.join(URL_FILE), &format!("{url}\n"))?;
    Ok(Server { url, data, process, _lock: lock })
}

impl Server {
    pub async fn wait(self) -> Result<()> {
        self.process.wait().await
    }
}
