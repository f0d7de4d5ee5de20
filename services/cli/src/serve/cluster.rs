//! One process of a cluster: the roles that it was given, and only the connections that they need.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use agenthub_bus::{Redis, Routes, RunQueue};
use agenthub_hub::{Billing, Cluster, Hub};
use agenthub_rpc::{Hubs, Role};
use agenthub_store::Store;
use anyhow::{Context, Result, bail};
use tokio_util::sync::CancellationToken;

use super::addressing::Addressing;
use super::http::Listener;
use super::master_key::Keys;
use super::process::Process;
use super::{Config, grpc};

/// Returns the process, and the addresses that it listens on, once they are bound.
pub async fn start(config: Config, shutdown: CancellationToken) -> Result<(Process, Vec<String>)> {
    let roles: &BTreeSet<Role> = &config.server.roles;
    let has_any = |wanted: &[Role]| wanted.iter().any(|role| roles.contains(role));
    let is_public = has_any(&[Role::Ingress, Role::Gateway, Role::Control]);
    let names = roles.iter().map(Role::to_string).collect::<Vec<_>>().join(",");
    let drain_delay = Duration::from_secs(if is_public { config.server.drain_delay_secs.into() } else { 0 });
    let mut process = Process::new(&config, &names, shutdown, drain_delay)?;
    let mut addresses = Vec::new();

    let store = if has_any(&[Role::Hub, Role::Control]) { Some(open_store(&config).await?) } else { None };
    let uses_redis = has_any(&[Role::Ingress, Role::Gateway, Role::Hub]);
    let redis = if uses_redis { Redis::connect(&config.redis).await? } else { None };
    if let Some(store) = &store {
        process.use_store(store.clone());
    }

    let mut own_hub = None;
    if let Some(store) = store.clone().filter(|_| roles.contains(&Role::Hub)) {
        let billing = config
            .provider
            .webhook()?
            .map(|(url, secret)| Billing { url: url.to_string(), secret: secret.clone() });
        let cluster = Cluster {
            queue: RunQueue::connect(&config.nats).await?,
            routes: Routes::new(redis.clone()),
            billing,
        };
        let hub = Hub::in_cluster(store, cluster);
        match config.internal.listen {
            Some(listen) => {
                addresses.push(grpc::serve(listen, &config.internal.certificates()?, &hub, &mut process)?)
            }
            None if roles.len() == 1 => {
                bail!("the `hub` role needs `internal.listen`, where the other roles reach it")
            }
            None => {}
        }
        own_hub = Some(Hubs::in_process(hub.routes()));
        process.run_hub(hub);
    }

    if roles.iter().any(|role| *role != Role::Hub) {
        let hubs = match config.internal.hubs.clone() {
            names if names.is_empty() => {
                own_hub.context("set `internal.hubs` to the hubs' addresses, such as [\"hub:7421\"]")?
            }
            names => Hubs::remote(names, &config.internal.certificates()?).context(grpc::BAD_CERTIFICATES)?,
        };
        let router = process.start_edges(roles, &config, &hubs, redis, None)?;
        if is_public {
            let addressing = Arc::new(Addressing::new(&config.server)?);
            let listener = Listener::bind(&config.server).await?;
            addresses.insert(0, listener.url()?);
            process.serve_public(listener, addressing.around(process.finish_router(router)));
        }
    }
    addresses.extend(process.serve_private(&config).await?);
    Ok((process, addresses))
}

async fn open_store(config: &Config) -> Result<Store> {
    let location =
        config.database.postgres()?.context("a cluster's `hub` and `control` need `database.url`")?;
    let keys = Keys::in_config(&config.database)?.context(
        "a cluster needs `database.master_key`; make one with `openssl rand -base64 32`, and keep it",
    )?;
    let store = keys.open(&location).await?;
    store.check_master_key().await.context("cannot use `database.master_key`")?;
    Ok(store)
}
