//! One instance and whatever serves it. Scenarios reach it only through this fixture, so that they do
//! not depend on how it is deployed.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use super::cluster::{Cluster, ClusterBuilder};
use super::database::Database;
use super::environment::Environment;
use super::instance::Instance;
use super::process::{Finished, Process};
use super::single::Single;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
    Postgres,
    /// Each role in a process of its own, with Postgres, NATS and Redis, behind a proxy.
    Cluster,
}

pub struct HubBuilder {
    backend: Backend,
    environment: Environment,
}

impl HubBuilder {
    /// Sets a config key, such as `courier.timeout_secs`.
    pub fn config(mut self, key: &str, value: &str) -> Self {
        self.environment.configure(key, value);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.set(name, value);
        self
    }

    pub async fn start(self) -> Hub {
        let database = match self.backend {
            Backend::Sqlite => None,
            Backend::Postgres => Some(Database::create().await),
            Backend::Cluster => {
                let cluster = ClusterBuilder::new(self.environment).start().await;
                return Hub { instance: cluster.instance("alice").await, servers: Servers::Cluster(cluster) };
            }
        };
        let single = Single::start(self.environment, database).await;
        Hub { instance: single.instance(), servers: Servers::Single(single) }
    }
}

/// Derefs to its [`Instance`], for talking to it.
pub struct Hub {
    instance: Instance,
    servers: Servers,
}

enum Servers {
    Single(Single),
    Cluster(Cluster),
}

impl Hub {
    pub fn builder(backend: Backend) -> HubBuilder {
        HubBuilder { backend, environment: Environment::default() }
    }

    pub async fn start(backend: Backend) -> Self {
        Self::builder(backend).start().await
    }

    /// Starts a stopped hub, with the same data and URL.
    pub async fn start_again(&mut self) {
        match &mut self.servers {
            Servers::Single(single) => single.start_again().await,
            Servers::Cluster(cluster) => cluster.start_again().await,
        }
    }

    /// Starts a stopped hub with another master key, or none, and waits for it to give up.
    pub async fn run_with_master_key(&self, key: Option<&str>) -> Finished {
        match &self.servers {
            Servers::Single(single) => single.run_with_master_key(key).await,
            Servers::Cluster(cluster) => cluster.run_with("database.master_key", key.unwrap_or("")).await,
        }
    }

    /// `kill -9`, of everything but Postgres.
    pub fn kill(&mut self) {
        match &mut self.servers {
            Servers::Single(single) => single.process().kill(),
            Servers::Cluster(cluster) => cluster.kill(),
        }
    }

    /// `kill -9`, then start again.
    pub async fn crash_and_restart(&mut self) {
        self.kill();
        self.start_again().await;
    }

    /// `kill -9`, then start again with the clock this far ahead of the real one.
    pub async fn restart_later(&mut self, ahead: Duration) {
        match &mut self.servers {
            Servers::Single(single) => {
                single.environment.set_clock(ahead);
                self.crash_and_restart().await;
            }
            Servers::Cluster(cluster) => cluster.restart_later(ahead).await,
        }
    }

    /// SIGTERM.
    pub async fn stop(&mut self) -> Finished {
        match &mut self.servers {
            Servers::Single(single) => single.process().terminate().await,
            Servers::Cluster(cluster) => cluster.stop().await,
        }
    }

    /// Makes its database fail every write, or work again.
    pub async fn set_disk_full(&mut self, full: bool) {
        match &mut self.servers {
            Servers::Single(single) => single.set_disk_full(full).await,
            Servers::Cluster(cluster) => cluster.database().set_read_only(full).await,
        }
    }

    /// Sets a config key for the next start.
    pub fn configure(&mut self, key: &str, value: &str) {
        match &mut self.servers {
            Servers::Single(single) => single.environment.configure(key, value),
            Servers::Cluster(cluster) => cluster.configure(key, value),
        }
    }

    pub fn logs(&self) -> String {
        match &self.servers {
            Servers::Single(single) => single.logs(),
            Servers::Cluster(cluster) => cluster.logs(),
        }
    }

    /// Everything that it has stored, by the name of the place.
    pub async fn stored(&self) -> BTreeMap<String, Vec<u8>> {
        match &self.servers {
            Servers::Single(single) => single.stored().await,
            Servers::Cluster(cluster) => cluster.stored().await,
        }
    }

    /// Runs SQL in its database, as somebody with a shell could, and returns the rows.
    pub async fn sql(&self, statement: &str) -> String {
        match &self.servers {
            Servers::Single(single) => single.sql(statement).await,
            Servers::Cluster(cluster) => cluster.sql(statement).await,
        }
    }

    pub fn process(&mut self) -> &mut Process {
        let Servers::Single(single) = &mut self.servers else { panic!("a cluster has many processes") };
        single.process()
    }

    pub fn data_dir(&self) -> PathBuf {
        let Servers::Single(single) = &self.servers else { panic!("a cluster has no data folder") };
        single.data_dir()
    }
}

impl Deref for Hub {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

impl Borrow<Instance> for Hub {
    fn borrow(&self) -> &Instance {
        self
    }
}
