//! One process of a cluster, as `cluster.json` describes it.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::http::Client;
use super::instance::Instance;
use super::pattern::text;
use super::wait::until;

/// It stands for one life: after a restart, ask the cluster again.
#[derive(Debug, Clone, PartialEq)]
pub struct Member(pub(super) Value);

impl Member {
    /// Such as `name`, `role`, `address` or `config`.
    pub fn detail(&self, name: &str) -> &str {
        text(&self.0[name])
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0["pid"].as_i64().unwrap().try_into().unwrap()).unwrap()
    }

    /// Its private port, with `/metrics`, `/readyz` and `/livez`.
    pub fn private(&self) -> Client {
        Client::new(&format!("http://{}", self.detail("metrics")), [])
    }

    /// The instance as this replica serves it, without the proxy.
    pub fn serving(&self, instance: &Instance) -> Instance {
        let path = url::Url::parse(instance.url()).unwrap().path().to_owned();
        Instance::new(Client::new(&format!("{}{path}", self.detail("url")), []), instance.owner_token())
    }

    /// All that it has printed, in every life.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.detail("log")).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// A process that has ended has no descriptors, even before it is reaped.
    pub fn is_running(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten().flatten();
        threads
            .filter_map(|thread| fs::read_dir(thread.path().join("fd")).ok())
            .any(|mut open| open.next().is_some())
    }

    /// Only our own roles can say more than that they are listening.
    pub(super) async fn is_ready(&self) -> bool {
        match self.0.get("metrics") {
            Some(_) => self.private().status_of("/readyz").await == Some(200),
            None => tokio::net::TcpStream::connect(self.detail("address")).await.is_ok(),
        }
    }

    pub async fn ended(&self) {
        until(&format!("the end of {}", self.detail("name")), async || !self.is_running()).await;
    }
}
