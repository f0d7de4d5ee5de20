use agenthub_protocol::connector::{CheckRequest, Checkup};
use agenthub_protocol::credential::Token;
use agenthub_protocol::id::{DeliveryId, EventId, RunId};
use agenthub_protocol::ledger::{LedgerEntry, Stories, Verification, VerifyQuery, WhyQuery};
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::{
    Agent, AgentSpec, ConsoleLink, Daemon, DaemonSpec, Delivery, DeliveryQuery, LedgerQuery, NameQuery,
    OwnerToken, Page, PairingCode, Platform, PlatformSpec, Rotation, Run, RunQuery, Settings, SettingsPatch,
    WatchToken,
};
use agenthub_protocol::pull::{Pull, PullReport, Pulled};
use agenthub_protocol::replay::{Replay, Replayed, Reran, Rerun};
use agenthub_protocol::rule::{Approval, Rules};
use agenthub_protocol::schedule::{Schedule, ScheduleSpec};
use bytes::Bytes;
use futures_util::Stream;
use http::Method;

use crate::call::Call;
use crate::hub::{download, send};
use crate::{Error, Hub};

/// The owner API. Calls are not retried: a secret is shown once, so the caller must see a failure.
#[derive(Debug, Clone)]
pub struct Owner {
    hub: Hub,
    token: Token,
}

impl Owner {
    pub fn new(hub: Hub, token: Token) -> Self {
        Self { hub, token }
    }

    pub fn hub(&self) -> &Hub {
        &self.hub
    }

    pub fn token(&self) -> &Token {
        &self.token
    }

    pub(crate) fn request(&self, method: Method, segments: &[&str]) -> Call {
        self.hub.request(method, segments).bearer_auth(self.token.expose())
    }

    /// Creates or replaces a platform. The answer has `secret` only on creation.
    pub async fn put_platform(&self, name: &Name, spec: &PlatformSpec) -> Result<Platform, Error> {
        send(self.request(Method::PUT, &["platforms", name.as_str()]).json(spec)).await
    }

    pub async fn platform(&self, name: &Name) -> Result<Platform, Error> {
        send(self.request(Method::GET, &["platforms", name.as_str()])).await
    }

    pub async fn platforms(&self, query: &NameQuery) -> Result<Page<Platform>, Error> {
        send(self.request(Method::GET, &["platforms"]).query(query)).await
    }

    pub async fn rotate_platform(&self, name: &Name, rotation: &Rotation) -> Result<Platform, Error> {
        send(self.request(Method::POST, &["platforms", name.as_str(), "rotate"]).json(rotation)).await
    }

    /// Has the hub try a connector's credentials.
    pub async fn check_platform(&self, name: &Name, request: &CheckRequest) -> Result<Checkup, Error> {
        send(self.request(Method::POST, &["platforms", name.as_str(), "check"]).json(request)).await
    }

    pub async fn delete_platform(&self, name: &Name) -> Result<(), Error> {
        send(self.request(Method::DELETE, &["platforms", name.as_str()])).await
    }

    /// Creates or replaces a daemon. The answer has `token` only on creation.
    pub async fn put_daemon(&self, name: &Name, spec: &DaemonSpec) -> Result<Daemon, Error> {
        send(self.request(Method::PUT, &["daemons", name.as_str()]).json(spec)).await
    }

    pub async fn daemon(&self, name: &Name) -> Result<Daemon, Error> {
        send(self.request(Method::GET, &["daemons", name.as_str()])).await
    }

    pub async fn daemons(&self, query: &NameQuery) -> Result<Page<Daemon>, Error> {
        send(self.request(Method::GET, &["daemons"]).query(query)).await
    }

    pub async fn rotate_daemon(&self, name: &Name, rotation: &Rotation) -> Result<Daemon, Error> {
        send(self.request(Method::POST, &["daemons", name.as_str(), "rotate"]).json(rotation)).await
    }

    /// A code for [`Hub::pair`]. It replaces any earlier one.
    pub async fn pairing_code(&self, name: &Name) -> Result<PairingCode, Error> {
        send(self.request(Method::POST, &["daemons", name.as_str(), "pair"])).await
    }

    pub async fn delete_daemon(&self, name: &Name) -> Result<(), Error> {
        send(self.request(Method::DELETE, &["daemons", name.as_str()])).await
    }

    pub async fn put_schedule(&self, name: &Name, spec: &ScheduleSpec) -> Result<Schedule, Error> {
        send(self.request(Method::PUT, &["schedules", name.as_str()]).json(spec)).await
    }

    pub async fn schedule(&self, name: &Name) -> Result<Schedule, Error> {
        send(self.request(Method::GET, &["schedules", name.as_str()])).await
    }

    /// Agents' reminders included.
    pub async fn schedules(&self, query: &NameQuery) -> Result<Page<Schedule>, Error> {
        send(self.request(Method::GET, &["schedules"]).query(query)).await
    }

    pub async fn delete_schedule(&self, name: &Name) -> Result<(), Error> {
        send(self.request(Method::DELETE, &["schedules", name.as_str()])).await
    }

    pub async fn watch_token(&self, run: &RunId) -> Result<WatchToken, Error> {
        send(self.request(Method::POST, &["runs", run.as_str(), "watch"])).await
    }

    pub async fn put_agent(&self, name: &Name, spec: &AgentSpec) -> Result<Agent, Error> {
        send(self.request(Method::PUT, &["agents", name.as_str()]).json(spec)).await
    }

    pub async fn agent(&self, name: &Name) -> Result<Agent, Error> {
        send(self.request(Method::GET, &["agents", name.as_str()])).await
    }

    pub async fn agents(&self, query: &NameQuery) -> Result<Page<Agent>, Error> {
        send(self.request(Method::GET, &["agents"]).query(query)).await
    }

    pub async fn delete_agent(&self, name: &Name) -> Result<(), Error> {
        send(self.request(Method::DELETE, &["agents", name.as_str()])).await
    }

    pub async fn settings(&self) -> Result<Settings, Error> {
        send(self.request(Method::GET, &["settings"])).await
    }

    pub async fn patch_settings(&self, patch: &SettingsPatch) -> Result<Settings, Error> {
        send(self.request(Method::PATCH, &["settings"]).json(patch)).await
    }

    pub async fn rotate_owner_token(&self, rotation: &Rotation) -> Result<OwnerToken, Error> {
        send(self.request(Method::POST, &["owner", "rotate"]).json(rotation)).await
    }

    /// It replaces any earlier one.
    pub async fn console_link(&self) -> Result<ConsoleLink, Error> {
        send(self.request(Method::POST, &["console", "link"])).await
    }

    pub async fn run(&self, id: &RunId) -> Result<Run, Error> {
        send(self.request(Method::GET, &["runs", id.as_str()])).await
    }

    pub async fn runs(&self, query: &RunQuery) -> Result<Page<Run>, Error> {
        send(self.request(Method::GET, &["runs"]).query(query)).await
    }

    pub async fn cancel_run(&self, id: &RunId) -> Result<Run, Error> {
        send(self.request(Method::POST, &["runs", id.as_str(), "cancel"])).await
    }

    /// Queues a failed, cancelled or expired run again, while its text is still kept.
    pub async fn retry_run(&self, id: &RunId) -> Result<Run, Error> {
        send(self.request(Method::POST, &["runs", id.as_str(), "retry"])).await
    }

    pub async fn delivery(&self, id: &DeliveryId) -> Result<Delivery, Error> {
        send(self.request(Method::GET, &["deliveries", id.as_str()])).await
    }

    pub async fn deliveries(&self, query: &DeliveryQuery) -> Result<Page<Delivery>, Error> {
        send(self.request(Method::GET, &["deliveries"]).query(query)).await
    }

    /// Queues a dead letter again, or tries a pending delivery now.
    pub async fn resend_delivery(&self, id: &DeliveryId) -> Result<Delivery, Error> {
        send(self.request(Method::POST, &["deliveries", id.as_str(), "resend"])).await
    }

    /// Erases an undelivered callback, which unblocks its thread.
    pub async fn delete_delivery(&self, id: &DeliveryId) -> Result<(), Error> {
        send(self.request(Method::DELETE, &["deliveries", id.as_str()])).await
    }

    /// Leases the callbacks of a platform that has `pull`. Each then needs [`Self::report_pulled`].
    pub async fn pull(&self, platform: &Name, pull: &Pull) -> Result<Pulled, Error> {
        send(self.request(Method::POST, &["platforms", platform.as_str(), "pull"]).json(pull)).await
    }

    pub async fn report_pulled(&self, id: &DeliveryId, report: &PullReport) -> Result<(), Error> {
        send(self.request(Method::POST, &["deliveries", id.as_str(), "report"]).json(report)).await
    }

    pub async fn ledger(&self, query: &LedgerQuery) -> Result<Page<LedgerEntry>, Error> {
        send(self.request(Method::GET, &["ledger"]).query(query)).await
    }

    /// The entries as JSON Lines, piece by piece. A piece can end within a line.
    pub async fn export_ledger(
        &self,
        query: &LedgerQuery,
    ) -> Result<impl Stream<Item = Result<Bytes, Error>> + use<>, Error> {
        download(self.request(Method::GET, &["ledger", "export"]).query(query)).await
    }

    pub async fn why(&self, query: &WhyQuery) -> Result<Stories, Error> {
        send(self.request(Method::GET, &["ledger", "why"]).query(query)).await
    }

    /// The whole chain, stretch by stretch. `expect` is the `head` of an earlier verification.
    pub async fn verify_ledger(&self, expect: Option<Key>) -> Result<Verification, Error> {
        let (mut query, mut whole) = (VerifyQuery { cursor: None, expect }, Verification::default());
        loop {
            let stretch: Verification =
                send(self.request(Method::GET, &["ledger", "verify"]).query(&query)).await?;
            let faults = [whole.faults, stretch.faults].concat();
            whole = Verification { checked: whole.checked + stretch.checked, faults, ..stretch };
            match whole.next.as_deref().and_then(|next| next.parse().ok()) {
                Some(next) => query.cursor = Some(next),
                None => return Ok(whole),
            }
        }
    }

    pub async fn replay(&self, replay: &Replay) -> Result<Page<Replayed>, Error> {
        send(self.request(Method::POST, &["ledger", "replay"]).json(replay)).await
    }

    pub async fn rerun(&self, event: &EventId, rerun: &Rerun) -> Result<Reran, Error> {
        send(self.request(Method::POST, &["ledger", "replay", event.as_str()]).json(rerun)).await
    }

    pub async fn rules(&self) -> Result<Rules, Error> {
        send(self.request(Method::GET, &["rules"])).await
    }

    pub async fn put_rules(&self, rules: &Rules) -> Result<Rules, Error> {
        send(self.request(Method::PUT, &["rules"]).json(rules)).await
    }

    pub async fn approvals(&self, query: &NameQuery) -> Result<Page<Approval>, Error> {
        send(self.request(Method::GET, &["approvals"]).query(query)).await
    }

    pub async fn approval(&self, code: &Name) -> Result<Approval, Error> {
        send(self.request(Method::GET, &["approvals", code.as_str()])).await
    }

    pub async fn approve(&self, code: &Name) -> Result<(), Error> {
        send(self.request(Method::POST, &["approvals", code.as_str(), "approve"])).await
    }

    pub async fn deny(&self, code: &Name) -> Result<(), Error> {
        send(self.request(Method::POST, &["approvals", code.as_str(), "deny"])).await
    }
}
