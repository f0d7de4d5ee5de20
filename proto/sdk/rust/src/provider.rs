use agenthub_protocol::credential::Token;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{ConsoleLink, NameQuery, Page};
use agenthub_protocol::provider::{
    AuditEntry, AuditQuery, Instance, InstancePatch, InstanceQuery, NamedPlan, NewInstance, Usage, UsageQuery,
};
use agenthub_protocol::tenancy::{InstanceName, Plan};
use bytes::Bytes;
use futures_util::Stream;
use http::Method;

use crate::call::{Call, Transport};
use crate::hub::{download, send};
use crate::{Error, Hub};

/// The provider API. Calls are not retried: an owner token is shown once, so the caller must see a failure.
#[derive(Debug, Clone)]
pub struct Provider {
    api: Hub,
    token: Token,
}

impl Provider {
    /// `cluster_url` is the cluster's root, not an instance's URL.
    pub fn new(cluster_url: &str, token: Token) -> Result<Self, Error> {
        match Hub::new(&format!("{}/provider", cluster_url.trim_end_matches('/'))) {
            Err(Error::InvalidUrl(_)) => Err(Error::InvalidUrl(cluster_url.to_owned())),
            api => Ok(Self { api: api?, token }),
        }
    }

    /// See [`Hub::through`].
    pub fn through(&self, transport: Transport) -> Self {
        Self { api: self.api.through(transport), token: self.token.clone() }
    }

    fn request(&self, method: Method, segments: &[&str]) -> Call {
        self.api.request(method, segments).bearer_auth(self.token.expose())
    }

    /// Creates an instance, unless it exists. The answer has `owner_token` only on creation.
    pub async fn create_instance(&self, new: &NewInstance) -> Result<Instance, Error> {
        send(self.request(Method::POST, &["instances"]).json(new)).await
    }

    pub async fn instance(&self, name: &InstanceName) -> Result<Instance, Error> {
        send(self.request(Method::GET, &["instances", name.as_str()])).await
    }

    pub async fn instances(&self, query: &InstanceQuery) -> Result<Page<Instance>, Error> {
        send(self.request(Method::GET, &["instances"]).query(query)).await
    }

    pub async fn change_plan(&self, name: &InstanceName, plan: Name) -> Result<Instance, Error> {
        send(self.request(Method::PATCH, &["instances", name.as_str()]).json(&InstancePatch { plan })).await
    }

    pub async fn suspend(&self, name: &InstanceName) -> Result<Instance, Error> {
        send(self.request(Method::POST, &["instances", name.as_str(), "suspend"])).await
    }

    /// Undoes a suspension, or a deletion during its grace period.
    pub async fn resume(&self, name: &InstanceName) -> Result<Instance, Error> {
        send(self.request(Method::POST, &["instances", name.as_str(), "resume"])).await
    }

    /// Revokes every owner token. The answer has the new one.
    pub async fn reset_owner_token(&self, name: &InstanceName) -> Result<Instance, Error> {
        send(self.request(Method::POST, &["instances", name.as_str(), "reset-owner-token"])).await
    }

    /// The answer says when the instance will be erased.
    pub async fn delete_instance(&self, name: &InstanceName) -> Result<Instance, Error> {
        send(self.request(Method::DELETE, &["instances", name.as_str()])).await
    }

    pub async fn put_plan(&self, name: &Name, limits: &Plan) -> Result<NamedPlan, Error> {
        send(self.request(Method::PUT, &["plans", name.as_str()]).json(limits)).await
    }

    pub async fn plan(&self, name: &Name) -> Result<NamedPlan, Error> {
        send(self.request(Method::GET, &["plans", name.as_str()])).await
    }

    pub async fn plans(&self, query: &NameQuery) -> Result<Page<NamedPlan>, Error> {
        send(self.request(Method::GET, &["plans"]).query(query)).await
    }

    pub async fn delete_plan(&self, name: &Name) -> Result<(), Error> {
        send(self.request(Method::DELETE, &["plans", name.as_str()])).await
    }

    pub async fn usage(&self, query: &UsageQuery) -> Result<Page<Usage>, Error> {
        send(self.request(Method::GET, &["usage"]).query(query)).await
    }

    /// The whole report, piece by piece.
    pub async fn usage_csv(
        &self,
        query: &UsageQuery,
    ) -> Result<impl Stream<Item = Result<Bytes, Error>> + use<>, Error> {
        download(self.request(Method::GET, &["usage.csv"]).query(query)).await
    }

    /// It replaces any earlier one.
    pub async fn console_link(&self) -> Result<ConsoleLink, Error> {
        send(self.request(Method::POST, &["console", "link"])).await
    }

    /// For one person, who can then create instances in the console.
    pub async fn invite(&self) -> Result<ConsoleLink, Error> {
        send(self.request(Method::POST, &["console", "invite"])).await
    }

    pub async fn audit(&self, query: &AuditQuery) -> Result<Page<AuditEntry>, Error> {
        send(self.request(Method::GET, &["audit"]).query(query)).await
    }
}
