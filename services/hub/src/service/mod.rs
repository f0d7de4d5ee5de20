//! The gRPC services, one for each role that calls the hub.

mod connectors;
mod control;
mod courier;
mod events;
mod gateway;
mod ingress;
mod triggers;
mod watching;

use std::ops::Deref;
use std::pin::Pin;
use std::str::FromStr;
use std::sync::Arc;

use agenthub_bus::Turns;
use agenthub_domain::command::{Answer, Command};
use agenthub_domain::record::InstanceId;
use agenthub_protocol::json;
use agenthub_protocol::problem::Problem;
use agenthub_rpc::control_server::ControlServer;
use agenthub_rpc::courier_server::CourierServer;
use agenthub_rpc::gateway_server::GatewayServer;
use agenthub_rpc::ingress_server::IngressServer;
use agenthub_rpc::{self as rpc, Role};
use agenthub_store::{Directory, Store, unavailable};
use futures_util::{Stream, stream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::committer::Commands;
use crate::peers::Peers;
use crate::watchers::Watchers;

/// Parsing and hashing more than this takes long enough to hold up a runtime thread.
const INLINE_BYTES: usize = 32 << 10;

type Reply<T> = Result<Response<T>, Status>;
type Outgoing<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub(crate) struct Parts {
    pub store: Store,
    pub directory: Directory,
    pub commands: Commands,
    pub peers: Arc<Peers>,
    pub watchers: Arc<Watchers>,
    /// Other hubs share the database.
    pub is_replica: bool,
    /// False while we are leaving or have no database, which sends the other roles to other hubs.
    pub wants_work: watch::Sender<bool>,
    /// Ends their links.
    pub stopped: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct Service {
    parts: Arc<Parts>,
    /// One turn a core at parsing large comments, so that they cannot take all of them.
    large_parses: Arc<Semaphore>,
    /// Apart from those, so that costly rules hold up no comment.
    rule_work: Turns,
}

impl Deref for Service {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.parts
    }
}

impl Service {
    pub(crate) fn new(parts: Parts) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            parts: Arc::new(parts),
            large_parses: Arc::new(Semaphore::new(cores)),
            rule_work: Turns::new(cores.div_ceil(2)),
        }
    }

    pub(crate) fn routes(&self) -> Routes {
        Routes::new(IngressServer::with_interceptor(self.clone(), Role::Ingress.only()))
            .add_service(GatewayServer::with_interceptor(self.clone(), Role::Gateway.only()))
            .add_service(CourierServer::with_interceptor(self.clone(), Role::Courier.only()))
            .add_service(ControlServer::with_interceptor(self.clone(), Role::Control.only()))
    }

    async fn call(&self, instance: InstanceId, command: Command) -> Result<rpc::Answer, Problem> {
        self.commands.call(instance, command).await.map(encode)
    }

    /// Reads a request of this many bytes: a large one on a thread that may block, and in its turn.
    async fn parse<T: Send + 'static>(
        &self,
        bytes: usize,
        read: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        if bytes <= INLINE_BYTES {
            return read();
        }
        let _turn = self.large_parses.acquire().await;
        tokio::task::spawn_blocking(read).await.unwrap_or_else(|_| Err(Problem::unavailable()))
    }

    /// Compiles or tries an instance's rules, in its turn.
    async fn on_rules<T: Send + 'static>(
        &self,
        instance: InstanceId,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Problem> {
        self.rule_work.run(instance.0, work).await.ok_or_else(Problem::unavailable)
    }

    /// Our side of a link, until we have stopped: the messages, and an empty one whenever `wants_work` flips.
    fn outgoing<T: Default + Send + 'static>(&self, messages: mpsc::Receiver<T>) -> Response<Outgoing<T>> {
        let state = (messages, self.wants_work.subscribe(), true, self.parts.clone());
        let stream = stream::unfold(state, |(mut messages, mut wants_work, told, parts)| async move {
            let (message, told) = tokio::select! {
                biased;
                true = async { wants_work.wait_for(|wants| *wants != told).await.is_ok() } => (T::default(), !told),
                message = messages.recv() => (message?, told),
                () = parts.stopped.cancelled() => return None,
            };
            Some((Ok(message), (messages, wants_work, told, parts)))
        });
        Response::new(Box::pin(stream))
    }
}

fn encode(answer: Answer) -> rpc::Answer {
    let json = if matches!(answer, Answer::Done) { String::new() } else { json::encode(&answer) };
    let events_per_second =
        if let Answer::Event { events_per_second, .. } = answer { events_per_second } else { None };
    rpc::Answer { json: json.into(), created: matches!(answer, Answer::Created(_)), events_per_second }
}

fn metadata<T: FromStr, R>(request: &Request<R>, key: &str) -> Result<T, Status> {
    let value = request.metadata().get(key).and_then(|value| value.to_str().ok()?.parse().ok());
    value.ok_or_else(|| Status::invalid_argument(format!("the `{key}` metadata is missing")))
}
