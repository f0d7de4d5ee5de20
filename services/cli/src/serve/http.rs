//! The listening socket: TLS, timeouts for slow senders, and the drain at shutdown.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use axum_server::{Handle, Server};
use hyper_util::rt::TokioTimer;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::config::ServerConfig;

const DRAIN: Duration = Duration::from_secs(5);
const HTTP2_PING_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct Listener {
    socket: TcpListener,
    tls: Option<RustlsConfig>,
    read_timeout: Duration,
}

impl Listener {
    pub(super) async fn bind(config: &ServerConfig) -> Result<Self> {
        let tls = match (&config.tls_cert, &config.tls_key) {
            (Some(cert), Some(key)) => {
                let loaded = RustlsConfig::from_pem_file(cert, key).await;
                Some(loaded.with_context(|| {
                    format!("cannot use {} and {} as PEM certificate and key", cert.display(), key.display())
                })?)
            }
            (None, None) => None,
            _ => bail!("TLS needs both `server.tls_cert` and `server.tls_key`"),
        };
        let plain = Self::bind_plain(config.listen, config.read_timeout())
            .await
            .context("choose another address with --listen")?;
        // In a cluster, TLS usually ends at the proxy in front.
        if tls.is_none() && !config.listen.ip().is_loopback() && config.roles.is_empty() {
            tracing::warn!(
                "listening beyond loopback without TLS: tokens travel in clear unless a proxy adds it"
            );
        }
        Ok(Self { tls, ..plain })
    }

    pub(super) async fn bind_plain(listen: SocketAddr, read_timeout: Duration) -> Result<Self> {
        let socket = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
        Ok(Self { socket, tls: None, read_timeout })
    }

    pub(super) fn url(&self) -> Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.socket.local_addr()?))
    }

    pub(super) async fn serve(self, router: Router, shutdown: CancellationToken) -> Result<()> {
        let handle = Handle::<SocketAddr>::new();
        let mut server = Server::from_listener(self.socket)
            .handle(handle.clone())
            .first_request_timeout(self.read_timeout);
        server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(self.read_timeout);
        server.http_builder().http2().timer(TokioTimer::new()).keep_alive_interval(HTTP2_PING_INTERVAL);
        // The console limits sign-ins by address.
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        let serving = async {
            match self.tls {
                Some(tls) => {
                    let tls = RustlsAcceptor::new(tls)
                        .handshake_timeout(self.read_timeout)
                        .acceptor(NoDelayAcceptor);
                    server.acceptor(tls).serve(service).await
                }
                None => server.acceptor(NoDelayAcceptor).serve(service).await,
            }
        };
        let draining = async {
            shutdown.cancelled().await;
            handle.graceful_shutdown(Some(DRAIN));
            Ok(())
        };
        tokio::try_join!(serving, draining).context("the HTTP server failed").map(drop)
    }
}
