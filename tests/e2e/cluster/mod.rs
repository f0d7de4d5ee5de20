//! What only a cluster has: many instances, replicas, the links between them, and parts that can be lost.

mod addressing;
mod bus_outages;
mod database_outages;
mod draining;
mod fairness;
mod floods;
mod isolation;
mod local_cluster;
mod lost_replicas;
mod mutual_tls;
mod postgres;
mod rate_limits;
mod revocation;
mod starting;
