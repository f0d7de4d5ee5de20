//! The gRPC contracts between roles (`hub.proto`), and how a role reaches the hub.

use std::time::Duration;

use agenthub_protocol::json;
use agenthub_protocol::problem::{Code, Problem};
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceBuilder;
use tower::util::BoxCloneSyncService;

pub use self::generated::*;

mod generated {
    tonic::include_proto!("agenthub.hub.v1");
}

pub const GATEWAY_ID: &str = "gateway-id";
pub const SENDS_PER_PLATFORM: &str = "sends-per-platform";
pub const SEND_TIMEOUT_MS: &str = "send-timeout-ms";

/// How long a call may wait for its answer, or a stream for its start.
const DEADLINE: Duration = Duration::from_secs(15);

/// The way to the hub. Roles do not know whether there is a network behind it.
pub type Channel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

/// A channel that calls the hub's services directly, in the caller's own task.
pub fn in_process(hub: Routes) -> Channel {
    let service =
        ServiceBuilder::new().map_err(|_| Status::deadline_exceeded("the hub did not answer in time"));
    BoxCloneSyncService::new(service.timeout(DEADLINE).service(hub.prepare()))
}

/// Carries a refusal to the role that will show it.
pub fn refusal(problem: Problem) -> Status {
    let code = match problem.code {
        Code::Unavailable => tonic::Code::Unavailable,
        _ => tonic::Code::FailedPrecondition,
    };
    Status::with_details(code, problem.code.to_string(), json::encode(&problem).into())
}

/// The refusal in a status. Any other status is our own trouble, and the caller should try again.
pub fn problem(status: &Status) -> Problem {
    serde_json::from_slice(status.details()).unwrap_or_else(|_| Problem::unavailable())
}
