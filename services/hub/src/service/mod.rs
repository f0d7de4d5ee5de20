//! The gRPC services, one for each role that calls the hub.

mod control;
mod courier;
mod gateway;
mod ingress;

use std::pin::Pin;
use std::str::FromStr;
use std::sync::Arc;

use agenthub_domain::catalog::Catalog;
use agenthub_domain::command::{Answer, Command};
use agenthub_domain::record::InstanceId;
use agenthub_protocol::json;
use agenthub_protocol::problem::Problem;
use agenthub_rpc::control_server::ControlServer;
use agenthub_rpc::courier_server::CourierServer;
use agenthub_rpc::gateway_server::GatewayServer;
use agenthub_rpc::ingress_server::IngressServer;
use agenthub_rpc::{self as rpc, refusal};
use agenthub_store::Store;
use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::committer::Commands;
use crate::peers::Peers;

type Reply<T> = Result<Response<T>, Status>;
type Outgoing<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[derive(Clone)]
struct Service {
    store: Store,
    commands: Commands,
    peers: Arc<Peers>,
}

pub(crate) fn routes(store: Store, commands: Commands, peers: Arc<Peers>) -> Routes {
    let service = Arc::new(Service { store, commands, peers });
    Routes::new(IngressServer::from_arc(service.clone()))
        .add_service(GatewayServer::from_arc(service.clone()))
        .add_service(CourierServer::from_arc(service.clone()))
        .add_service(ControlServer::from_arc(service))
}

impl Service {
    async fn call(&self, instance: i64, command: Command) -> Reply<rpc::Answer> {
        let answer = self.commands.call(InstanceId(instance), command).await.map_err(refusal)?;
        let json = if matches!(answer, Answer::Done) { String::new() } else { json::encode(&answer) };
        Ok(Response::new(rpc::Answer { json: json.into(), created: matches!(answer, Answer::Created(_)) }))
    }

    async fn catalog(&self, instance: i64) -> Result<Arc<Catalog>, Status> {
        self.store.tenant(InstanceId(instance)).catalog().await.map_err(unavailable)
    }
}

fn unavailable(error: agenthub_store::Error) -> Status {
    tracing::error!(%error, "cannot read the instance");
    refusal(Problem::unavailable())
}

fn outgoing<T: Send + 'static>(messages: mpsc::Receiver<T>) -> Response<Outgoing<T>> {
    Response::new(Box::pin(ReceiverStream::new(messages).map(Ok)))
}

fn metadata<T: FromStr, R>(request: &Request<R>, key: &str) -> Result<T, Status> {
    let value = request.metadata().get(key).and_then(|value| value.to_str().ok()?.parse().ok());
    value.ok_or_else(|| Status::invalid_argument(format!("the `{key}` metadata is missing")))
}
