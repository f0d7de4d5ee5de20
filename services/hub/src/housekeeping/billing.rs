//! Tells the provider's billing system what happened to instances: in order, and never giving up.

use std::time::Duration;

use agenthub_domain::retry::{self, Failure};
use agenthub_protocol::json;
use agenthub_protocol::provider::BillingEvent;
use agenthub_protocol::signature::Secret;
use agenthub_store::provider::Announcement;
use agenthub_store::{Error, Store};

use crate::now;
use crate::peers::Peers;

/// Renewed during a try, so that it suits any courier timeout and still ends soon after a crash.
const LEASE: Duration = Duration::from_secs(8);
const RENEW_AFTER: Duration = Duration::from_secs(2);
/// Every later event waits behind this one, so a recovered receiver must be noticed soon.
const LONGEST_WAIT: Duration = Duration::from_secs(5 * 60);

pub struct Billing {
    pub url: String,
    pub secret: Secret,
}

impl Billing {
    /// Makes one try, if one is due. Says whether it arrived.
    pub(super) async fn announce_next(&self, store: &Store, peers: &Peers) -> Result<bool, Error> {
        let Some(announcement) = store.lease_announcement(now(), now() + LEASE).await? else {
            return Ok(false);
        };
        let id = announcement.entry.id.clone();
        let body = json::encode(&BillingEvent::from(announcement.entry.clone()));
        let sent = tokio::select! {
            sent = peers.post_for_provider(&self.url, &self.secret, &id, body) => sent,
            lost = keep_lease(store, &announcement) => return lost.map(|()| false),
        };
        match &sent {
            Ok(()) => store.announcement_arrived(announcement).await?,
            Err(failure) => {
                let failures = announcement.failures.saturating_add(1);
                tracing::warn!(id, failures, reason = failure.reason, "the billing webhook failed");
                let retry_at = now() + wait_after(failure, failures, rand::random());
                store.announcement_failed(announcement, retry_at).await?;
            }
        }
        Ok(sent.is_ok())
    }
}

/// Returns only when the lease is lost.
async fn keep_lease(store: &Store, announcement: &Announcement) -> Result<(), Error> {
    loop {
        tokio::time::sleep(RENEW_AFTER).await;
        if !store.extend_announcement(announcement, now() + LEASE).await? {
            return Ok(());
        }
    }
}

/// A callback's schedule, but without an end.
fn wait_after(failure: &Failure, failures: u32, jitter: f64) -> Duration {
    retry::wait_after(failure, failures, 0, jitter).map_or(LONGEST_WAIT, |wait| wait.min(LONGEST_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn not_even_a_rejection_is_given_up() {
        let failure =
            Failure { reason: "http 400".into(), rejected: true, retry_after: None, is_ours: false };
        let waits = [1, 4, 8, 14, u32::MAX].map(|failures| wait_after(&failure, failures, 0.5).as_secs());
        assert_eq!(waits, [1, 15, 300, 300, 300]);
    }
}
