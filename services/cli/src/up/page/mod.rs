//! The comment page: a small platform that knows the hub only through the SDK.
//!
//! Like any platform, it stores a comment before it tells the hub, and a callback before it
//! answers 2xx.

mod board;
mod guard;

mod notifier;
mod routes;
mod thread;
mod view;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use agenthub_protocol::event::Author;
use agenthub_sdk::Platform;
use anyhow::Result;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use url::Url;

use self::board::SharedBoard;
use super::agents::{Agents, Offer};
use super::repository::Repository;

const CALLBACK_PATH: &str = "/callback";

pub struct Page {
    /// New at every start. A tab left open keeps sending its key to this port, whoever has it next.
    key: String,
    repository: String,
    author: Author,
    agents: Vec<Offer>,
    platform: Platform,
    board: SharedBoard,
}

pub fn callback_url(address: SocketAddr) -> Result<Url> {
    Ok(format!("http://{address}{CALLBACK_PATH}").parse()?)
}

impl Page {
    pub fn open(folder: &Path, repository: &Repository, agents: &Agents, platform: Platform) -> Result<Self> {
        Ok(Self {
            key: hex::encode(rand::random::<[u8; 16]>()),
            repository: repository.name(),
            // Only the owner has the link.
            author: Author {
                id: "owner".parse()?,
                name: repository.user_name(),
                role: Some("owner".to_owned()),
                bot: false,
            },
            agents: agents.offers.clone(),
            platform,
            board: SharedBoard::open(folder)?,
        })
    }

    /// The key is in the fragment, which a browser sends nowhere. A cookie would go to every port.
    pub fn link(&self, address: SocketAddr) -> String {
        format!("http://{address}/#key={}", self.key)
    }

    pub async fn serve(self, listener: TcpListener, stop: &CancellationToken) -> Result<()> {
        let page = Arc::new(self);
        tokio::select! {
            result = axum::serve(listener, routes::router(page.clone())).into_future() => Ok(result?),
            result = notifier::run(&page) => result,
            () = stop.cancelled() => Ok(()),
        }
    }
}
