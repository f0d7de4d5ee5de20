//! Where the hubs are: in this process, or behind names that are looked up again and again.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::{ClientTlsConfig, Endpoint, Error, Server};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder};

use crate::identity::SameProcess;
use crate::{Certificates, DEADLINE};

/// A peer that is paused or cut off is dropped after the sum of these.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// HTTP/2's default of 64 KiB would make a large comment wait for many round trips.
const WINDOW_BYTES: u32 = 4 << 20;

/// The way to one hub. Roles do not know whether there is a network behind it.
pub type Channel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

#[derive(Clone)]
pub struct Hubs(pub(crate) Source);

#[derive(Clone)]
pub(crate) enum Source {
    InProcess(Channel),
    Remote(Arc<Remote>),
}

pub(crate) struct Remote {
    names: Vec<String>,
    tls: ClientTlsConfig,
}

impl Hubs {
    /// Calls the hub's services directly, in the caller's own task.
    pub fn in_process(hub: Routes) -> Self {
        let mark = |mut request: http::Request<Body>| {
            request.extensions_mut().insert(SameProcess);
            request
        };
        Self(Source::InProcess(with_deadline(ServiceBuilder::new().map_request(mark).service(hub.prepare()))))
    }

    /// `names` are `host:port`. Every address that one resolves to is a replica.
    pub fn remote(names: Vec<String>, certificates: &Certificates) -> Result<Self, Error> {
        let remote = Remote { names, tls: certificates.for_client() };
        // Finds a bad certificate file now, rather than at every try.
        remote.channel(([127, 0, 0, 1], 1).into())?;
        Ok(Self(Source::Remote(Arc::new(remote))))
    }
}

impl Remote {
    pub(crate) async fn addresses(&self) -> HashSet<SocketAddr> {
        let mut addresses = HashSet::new();
        for name in &self.names {
            match tokio::net::lookup_host(name).await {
                Ok(found) => addresses.extend(found),
                Err(error) => tracing::warn!(name, %error, "cannot look a hub up"),
            }
        }
        addresses
    }

    /// Dials only when it is first used.
    pub(crate) fn channel(&self, address: SocketAddr) -> Result<Channel, Error> {
        let endpoint = Endpoint::from_shared(format!("https://{address}"))?
            .tls_config(self.tls.clone())?
            .connect_timeout(PING_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES);
        Ok(with_deadline(endpoint.connect_lazy()))
    }
}

/// The hub's end of the network, with the same patience as the roles' end.
pub fn server(certificates: &Certificates) -> Result<Server, Error> {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .tls_config(certificates.for_server())
}

fn with_deadline<S>(service: S) -> Channel
where
    S: Service<http::Request<Body>, Response = http::Response<Body>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
{
    BoxCloneSyncService::new(
        ServiceBuilder::new().map_err(Status::from_error).timeout(DEADLINE).service(service),
    )
}
