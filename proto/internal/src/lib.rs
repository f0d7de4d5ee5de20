//! The gRPC contracts between roles (`hub.proto`), and how a role reaches the hubs.

mod hubs;
mod identity;
mod links;

use agenthub_protocol::json;
use agenthub_protocol::problem::{Code, Problem};
use tonic::Status;

pub use self::generated::*;
pub use self::hubs::{Channel, Hubs, server};
pub use self::identity::{Certificates, Role};
pub use self::links::{Link, Links, News};

mod generated {
    tonic::include_proto!("agenthub.hub.v1");
}

pub const GATEWAY_ID: &str = "gateway-id";
pub const SENDS_PER_PLATFORM: &str = "sends-per-platform";
pub const SEND_TIMEOUT_MS: &str = "send-timeout-ms";
/// [`Lease::instance`] of the provider's own webhook.
pub const PROVIDER: i64 = 0;

/// How long a call may wait for its answer.
pub const DEADLINE: std::time::Duration = std::time::Duration::from_secs(15);

/// How long a courier may run a connector after it asked to hold it.
pub const HOLD_PROMISE: std::time::Duration = std::time::Duration::from_secs(10);

/// For a connector's event, which is recognised by the id in it.
pub fn new_webhook_id() -> String {
    rand::random::<u128>().to_string()
}

/// Carries a refusal to the role that will show it.
pub fn refusal(problem: Problem) -> Status {
    let code = match problem.code {
        Code::Unavailable => tonic::Code::Unavailable,
        _ => tonic::Code::FailedPrecondition,
    };
    Status::with_details(code, problem.code.to_string(), json::encode(&problem).into())
}

/// Anything but a problem document is our own trouble, and the caller should try again.
pub fn problem(json: &[u8]) -> Problem {
    serde_json::from_slice(json).unwrap_or_else(|_| Problem::unavailable())
}
