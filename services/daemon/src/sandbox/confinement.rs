//! The sandbox of one attempt, and the daemon's side of its only way out.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::{StreamExt, stream};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tower::ServiceExt;

use super::cell::Cell;
use super::model::ModelRoute;
use super::proxy::Proxy;
use crate::error::Halt;
use crate::process::tree::Launch;

/// More wait their turn, so that a run cannot use up the daemon's open files.
const MOST_CONNECTIONS: usize = 32;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Confinement {
    cell: Cell,
    proxy: Option<Arc<Proxy>>,
    router: Router,
}

impl Confinement {
    /// The model shares the relay's port.
    pub(super) fn new(mut cell: Cell, relay: Router, proxy: Option<Arc<Proxy>>) -> Self {
        let Some(model) = &proxy else { return Self { cell, proxy, router: relay } };
        cell.environment.set(model.api().key_variable(), &model.placeholder);
        cell.environment.set(model.api().url_variable(), route(model, cell.port).url);
        Self { cell, router: relay.fallback_service(model.service()), proxy }
    }

    pub fn model_route(&self) -> Option<ModelRoute> {
        self.proxy.as_deref().map(|proxy| route(proxy, self.cell.port))
    }

    pub fn launch(&self, program: &Path, dir: &Path) -> io::Result<Launch> {
        self.cell.launch(program, dir)
    }

    /// Never returns. Dropping it closes every connection.
    pub async fn serve(&self, listener: TcpListener) {
        let accepted = stream::repeat(()).then(|()| listener.accept());
        let serve_one = |accepted: io::Result<(tokio::net::TcpStream, _)>| async {
            let Ok((socket, _)) = accepted else { return tokio::time::sleep(ACCEPT_PAUSE).await };
            let _ = socket.set_nodelay(true);
            let service = service_fn(|request| self.router.clone().oneshot(request));
            let _ = http1::Builder::new().serve_connection(TokioIo::new(socket), service).await;
        };
        accepted.for_each_concurrent(MOST_CONNECTIONS, serve_one).await;
    }

    /// Gives the true reason where an agent failed because the proxy turned it down.
    pub fn explain(&self, halt: Halt) -> Halt {
        match (&halt, &self.proxy) {
            (Halt::Failed(_), Some(proxy)) => proxy.failure().unwrap_or(halt),
            _ => halt,
        }
    }
}

fn route(proxy: &Proxy, port: u16) -> ModelRoute {
    ModelRoute { api: proxy.api(), url: format!("http://127.0.0.1:{port}{}", proxy.api().base_path()) }
}
