//! `agenthub up`: a hub, a daemon and a comment page for one repository, in one process.
//!
//! The three talk over loopback with the public protocol, just as they would across machines.

mod agents;
pub mod echo;
mod page;
mod register;
mod repository;
mod state;

use std::path::PathBuf;

use agenthub_sdk::Platform;
use anyhow::{Context, Result};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::agents::Agents;
use self::page::Page;
pub use self::repository::Repository;
use self::state::{Ports, State};
use crate::output::{Format, remark};
use crate::{logging, serve, signals};

#[derive(clap::Args)]
pub struct Args {
    /// Offer the echo agent instead of the agent CLIs on PATH
    #[arg(long)]
    echo: bool,
}

/// The data folder of the hub that `up` runs for the repository around the current directory.
pub fn hub_folder_here() -> Option<PathBuf> {
    let repository = Repository::here().ok()?;
    Some(State::of(&repository).ok()?.hub_folder())
}

pub async fn run(args: Args, format: Format) -> Result<()> {
    logging::init(logging::QUIET)?;
    let repository = Repository::here()?;
    let agents = Agents::find(&repository.root, args.echo)?;
    let state = State::of(&repository)?;
    let _lock = state.lock()?;
    let stop = signals::shutdown_token()?;

    let last = state.ports()?;
    let listener = listen_preferably_on(last.map(|ports| ports.page)).await?;
    let page_address = listener.local_addr()?;
    let platform = register::platform_spec(page::callback_url(page_address)?, &agents);
    let hub_config = async || -> Result<serve::Config> {
        let mut config = serve::Config::default();
        config.server.data = Some(state.hub_folder());
        config.server.listen = listen_preferably_on(last.map(|ports| ports.hub)).await?.local_addr()?;
        Ok(config)
    };
    if last.is_some_and(|ports| ports.page != page_address.port()) {
        register::move_callback(hub_config().await?, &platform).await?;
    }

    let hub_config = hub_config().await?;
    state.save_ports(Ports { hub: hub_config.server.listen.port(), page: page_address.port() })?;
    let stop_hub = CancellationToken::new();
    let hub = serve::start(hub_config, stop_hub.clone()).await?;
    let owner = register::owner_of(&hub).await?;
    let platform = Platform::new(owner.hub().clone(), register::page(&owner, &platform).await?);
    let token = register::daemon(&owner, &agents, &state.daemon_token_file()).await?;
    let page = Page::open(&state.threads_folder(), &repository, &agents, platform)?;
    let link = page.link(page_address);
    state.save_link(&link)?;
    announce(&repository, &agents, &link, &hub.url, &state, format)?;

    let daemon = agenthub_daemon::Config {
        url: Some(hub.url.clone()),
        token: Some(token),
        state_dir: Some(state.daemon_folder()),
        file: None,
        redact: Vec::new(),
        cleanup: agenthub_daemon::Cleanup::default(),
        slots: agenthub_daemon::Config::DEFAULT_SLOTS,
        agents: Some(agents.configs),
        instances: [].into(),
        env: [].into(),
    };
    // Whichever part ends first, they stop in this order, so that each can still reach the next.
    let stop_page = CancellationToken::new();
    let (daemon, hub, page) = tokio::join!(
        async {
            let _then = stop_hub.drop_guard_ref();
            agenthub_daemon::run(daemon, stop.clone()).await.context("the daemon stopped")
        },
        async {
            let _then = (stop_page.drop_guard_ref(), stop.drop_guard_ref());
            hub.wait().await.context("the hub stopped")
        },
        async {
            let _then = stop.drop_guard_ref();
            page.serve(listener, &stop_page).await.context("the comment page stopped")
        },
    );
    hub.and(daemon).and(page)?;
    remark("Stopped. Run `agenthub up` here again to go on.");
    Ok(())
}

async fn listen_preferably_on(port: Option<u16>) -> Result<TcpListener> {
    let on = |port| TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, port));
    match on(port.unwrap_or(0)).await {
        Ok(listener) => Ok(listener),
        Err(_) => on(0).await.context("cannot listen on 127.0.0.1"),
    }
}

fn announce(
    repository: &Repository,
    agents: &Agents,
    link: &str,
    hub_url: &str,
    state: &State,
    format: Format,
) -> Result<()> {
    let root = repository.root.display();
    let folder = state.folder.to_string_lossy();
    let names: Vec<_> = agents.configs.keys().collect();
    let described: String =
        agents.offers.iter().map(|offer| format!("  @{}: {}\n", offer.name, offer.description)).collect();
    format.print(
        &json!({"page": link, "hub": hub_url, "agents": names, "state": folder}),
        format_args!(
            "AgentHub is up for {root}. Open this link and mention an agent:\n\n  {link}\n\n{described}\n\
             Whoever has the link can run these agents as you, until you press Ctrl-C.\n\
             The hub is at {hub_url}, and its state in {folder}"
        ),
    )
}
