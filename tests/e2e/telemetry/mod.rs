//! Traces, metrics and logs of a cluster, as a collector, a scraper and a log shipper get them.

mod collector;
mod logs;
mod metrics;
mod traces;

use crate::harness::{Cluster, Member};

const ROLES: [&str; 5] = ["ingress", "gateway", "hub", "courier", "control"];

/// The processes that are AgentHub's own.
fn own_members(cluster: &Cluster) -> Vec<Member> {
    ROLES.iter().flat_map(|role| cluster.members_in(role)).collect()
}

fn assert_none_of(private: &[&str], output: &str) {
    for word in private {
        assert!(!output.contains(word), "{word} is in:\n{output}");
    }
}
