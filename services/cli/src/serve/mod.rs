//! Wires the roles into a process: all of them for a self-hosted hub, or some of them in a cluster.

mod addressing;
mod cluster;
pub mod command;
mod config;
mod data;
pub mod footprint;
mod grpc;
mod http;
mod master_key;
mod process;
pub mod rotate;
mod routes;
mod self_hosted;

pub use self::cluster::start as start_in_cluster;
pub use self::config::Config;
pub use self::data::{OWNER_TOKEN_FILE, URL_FILE, default_data_dir, is_running, save_owner_token};
pub use self::master_key::rotate as rotate_master_key;
pub use self::self_hosted::{Server, start};
