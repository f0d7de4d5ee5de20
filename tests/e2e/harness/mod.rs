//! The parties around a hub, as an outside client would write them: raw JSON, the official Standard
//! Webhooks library, and none of the product's own types.

mod cluster;
mod daemon;
mod database;
mod environment;
mod http;
mod hub;
mod instance;
mod member;
mod pattern;
mod platform;
mod port;
mod process;
mod relay;
mod single;
mod stage;
mod traffic;
mod wait;

pub use cluster::Cluster;
pub use daemon::{Daemon, attempt_of, finish_of};
pub use database::sql;
pub use environment::FAKETIME;
pub use http::{Answer, Client};
pub use hub::{Backend, Hub};
pub use instance::Instance;
pub use member::Member;
pub use pattern::{assert_has, has, text, with};
pub use platform::{Platform, Sender, admin, bob, comment, comment_by, mention};
pub use port::Port;
pub use process::{Finished, Process, agenthub, isolated, required_env, run};
pub use relay::Relay;
pub use stage::Stage;
pub use traffic::{Excused, Traffic};
pub use wait::{eventually, until, within};

/// Makes a test of each `async fn(Backend)` for every backend.
macro_rules! on_every_backend {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use $crate::harness::Backend;

            #[tokio::test]
            async fn sqlite() {
                super::$scenario(Backend::Sqlite).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$scenario(Backend::Postgres).await;
            }

            #[tokio::test]
            async fn cluster() {
                super::$scenario(Backend::Cluster).await;
            }
        }
    )+};
}

pub(crate) use on_every_backend;

/// A word that no other test, and no other call, uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple())
}
