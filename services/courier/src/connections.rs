//! Runs the sockets and polls of the connectors that this courier holds.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agenthub_bus::RateLimiter;
use agenthub_connectors::{Cursors, Error, Inbox, Site};
use agenthub_outbound::Outbound;
use agenthub_protocol::event::AnyEvent;
use agenthub_protocol::json;
use agenthub_protocol::problem::Problem;
use agenthub_rpc::courier_client::CourierClient;
use agenthub_rpc::{
    Channel, ConnectionReport, Connector, FindConnectorRequest, HOLD_PROMISE, Hold, HoldRequest, Links,
    SendReport, Submission, submission,
};
use quick_cache::sync::Cache;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

const ASK_EVERY: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const CACHED_SITES: usize = 20_000;
/// Of one call to the hub, before its last event.
const SUBMISSION_BYTES: usize = 1 << 20;
/// While its instance is suspended, paused or elsewhere.
const LONGEST_REST: Duration = Duration::from_secs(30);

pub(crate) struct Connections {
    hubs: Arc<Links<SendReport>>,
    outbound: Outbound,
    /// By instance and key id. Each remembers tokens and roles.
    sites: Cache<(i64, String), Arc<Site>>,
    /// A connector runs in one courier, so this needs no Redis.
    rates: RateLimiter,
    holder: String,
}

impl Connections {
    pub(crate) fn new(hubs: Arc<Links<SendReport>>, outbound: Outbound) -> Self {
        let (sites, rates, holder) =
            (Cache::new(CACHED_SITES), RateLimiter::new(None), rand::random::<u64>().to_string());
        Self { hubs, outbound, sites, rates, holder }
    }

    pub(crate) fn site(&self, connector: &Connector) -> Result<Arc<Site>, Problem> {
        let new = || Site::new(json::parse(connector.json.as_bytes())?, self.outbound.clone()).map(Arc::new);
        self.sites.get_or_insert_with(&(connector.instance, connector.key_id.clone()), new)
    }

    /// Dropping it stops them all.
    pub(crate) async fn run(self: Arc<Self>) {
        let (mut running, mut safe_until) = (HashMap::new(), Instant::now());
        loop {
            let asked_at = Instant::now();
            if let Some(holds) = self.hold(false).await {
                safe_until = asked_at + HOLD_PROMISE;
                let keep_or_start = |hold: Hold| {
                    let start = || AbortOnDropHandle::new(tokio::spawn(self.clone().serve(hold.clone())));
                    let task = running
                        .remove(&hold)
                        .filter(|it: &AbortOnDropHandle<()>| !it.is_finished())
                        .unwrap_or_else(start);
                    (hold, task)
                };
                running = holds.into_iter().map(keep_or_start).collect();
            } else if Instant::now() + ASK_EVERY + ANSWER_WITHIN > safe_until {
                // Before the next answer could come, another courier may have them.
                running.clear();
            }
            sleep(ASK_EVERY).await;
        }
    }

    /// Lets other couriers take over at once.
    pub(crate) async fn leave(&self) {
        if self.hubs.any() {
            self.hold(true).await;
        }
    }

    async fn hold(&self, is_leaving: bool) -> Option<Vec<Hold>> {
        let ask = async {
            self.hub(&self.holder)
                .await
                .ok()?
                .hold(HoldRequest { holder: self.holder.clone(), is_leaving })
                .await
                .ok()
        };
        Some(timeout(ANSWER_WITHIN, ask).await.ok()??.into_inner().holds)
    }

    async fn hub(&self, instance_name: &str) -> Result<CourierClient<Channel>, Error> {
        Ok(CourierClient::new(self.hubs.channel(instance_name).await.map_err(|_| Error::Hub)?))
    }

    async fn serve(self: Arc<Self>, Hold { instance_name, platform, .. }: Hold) {
        let (request, mut rest) = (FindConnectorRequest { instance_name, platform }, ASK_EVERY);
        loop {
            let find = async {
                self.hub(&request.instance_name).await.ok()?.find_connector(request.clone()).await.ok()
            };
            if let Some(connector) = Box::pin(find).await.map(tonic::Response::into_inner)
                && let Ok(site) = self.site(&connector)
            {
                return site
                    .listen(&Mailbox {
                        connections: &self,
                        instance_name: &request.instance_name,
                        connector: &connector,
                    })
                    .await;
            }
            sleep(rest).await;
            rest = (2 * rest).min(LONGEST_REST);
        }
    }
}

/// One connector's way to its instance.
pub(crate) struct Mailbox<'a> {
    pub connections: &'a Connections,
    /// Only chooses the hub.
    pub instance_name: &'a str,
    pub connector: &'a Connector,
}

#[tonic::async_trait]
impl Inbox for Mailbox<'_> {
    async fn submit(&self, events: Vec<AnyEvent>) -> Result<(), Error> {
        let (Connector { instance, key_id, events_per_second, .. }, mut rest) =
            (self.connector, events.into_iter().peekable());
        while rest.peek().is_some() {
            let (mut events, mut bytes) = (Vec::new(), 0);
            while let Some(event) = rest.next_if(|_| bytes < SUBMISSION_BYTES) {
                while let Some(limit) = *events_per_second
                    && !self.connections.rates.admit(*instance, limit).await
                {
                    sleep(Duration::from_secs(1) / limit.clamp(1, 100)).await;
                }
                let thread =
                    if let AnyEvent::InThread(it) = &event { it.thread.to_string() } else { String::new() };
                let json = json::encode(&event);
                bytes += json.len() + SUBMISSION_BYTES / 256;
                events.push(submission::Event { thread, json: json.into() });
            }
            let submission = Submission { instance: *instance, key_id: key_id.clone(), events };
            self.connections
                .hub(self.instance_name)
                .await?
                .submit(submission)
                .await
                .map_err(|_| Error::Hub)?;
        }
        Ok(())
    }

    async fn report(&self, cursors: Cursors, faults: HashMap<String, String>) -> Result<Cursors, Error> {
        let report = ConnectionReport {
            instance: self.connector.instance,
            key_id: self.connector.key_id.clone(),
            cursors,
            faults,
        };
        let answer = self.connections.hub(self.instance_name).await?.report(report).await;
        Ok(answer.map_err(|_| Error::Hub)?.into_inner().cursors)
    }
}
