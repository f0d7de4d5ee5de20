//! The caller of the owner API. A handler can reach an instance only through this extractor.

use std::collections::BTreeMap;

use agenthub_bus::Turn;
use agenthub_domain::catalog::Catalog;
use agenthub_domain::credential::TokenHash;
use agenthub_domain::record::InstanceId;
use agenthub_domain::rules::Instance;
use agenthub_protocol::event::Author;
use agenthub_protocol::json;
use agenthub_protocol::name::{Name, fold};
use agenthub_protocol::problem::Problem;
use agenthub_protocol::tenancy::InstanceName;
use agenthub_rpc::{Answer, ChangeRequest, Operation};
use agenthub_store::Tenant;
use agenthub_web::{Addressed, Bearer, RawBody, Refusal};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use serde::Serialize;

use crate::{Control, Reply, now, respond};

/// A request extension in place of the bearer token, for the console's calls. None can come from the network.
#[derive(Clone)]
pub struct Vouched {
    pub token: TokenHash,
    pub member: Option<Author>,
}

pub(crate) struct Owner {
    pub tenant: Tenant,
    /// As it was when the token was checked.
    pub state: Instance,
    instance: InstanceId,
    pub name: InstanceName,
    token: TokenHash,
    member: Option<Author>,
    control: Control,
}

/// Also of an instance that is suspended, has moved, or is arriving.
pub(crate) struct AnyOwner(pub Owner);

impl FromRequestParts<Control> for Owner {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, control: &Control) -> Result<Self, Refusal> {
        let AnyOwner(owner) = AnyOwner::from_request_parts(parts, control).await?;
        let standing = &owner.state.standing;
        standing.check_active()?;
        standing.transfer.iter().try_for_each(|it| it.check_visible())?;
        Ok(owner)
    }
}

impl FromRequestParts<Control> for AnyOwner {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, control: &Control) -> Result<Self, Refusal> {
        let Addressed(name) = Addressed::from_request_parts(parts, control).await?;
        let (token, member) = match parts.extensions.remove() {
            Some(Vouched { token, member }) => (token, member),
            None => (TokenHash::of(&Bearer::from_request_parts(parts, control).await?.0), None),
        };
        let as_owner = |instance: &Instance| match instance.catalog.owner(&token, now()) {
            Some(_) => Ok(instance.clone()),
            None => Err(Problem::unauthorized("owner token")),
        };
        let (instance, state) = control.directory.identify(name.as_str(), as_owner).await?;
        Ok(Self(Owner {
            tenant: control.store.tenant(instance),
            state,
            instance,
            name,
            token,
            member,
            control: control.clone(),
        }))
    }
}

impl Owner {
    /// The process is stopping, and waits for this request.
    pub(crate) fn is_stopping(&self) -> bool {
        self.control.stop.is_cancelled()
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.state.catalog
    }

    /// The instance's, for a request with these headers.
    pub(crate) fn url(&self, headers: &HeaderMap) -> String {
        self.control.urls.instance(&self.name, headers)
    }

    pub(crate) fn id(&self) -> InstanceId {
        self.instance
    }

    pub(crate) fn token_hash(&self) -> TokenHash {
        self.token.clone()
    }

    pub(crate) async fn turn_at_heavy_work(&self) -> Turn {
        self.control.heavy_work.take(self.instance.0).await
    }

    pub(crate) async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Problem> {
        self.control.heavy_work.run(self.instance.0, work).await.ok_or_else(Problem::unavailable)
    }

    pub(crate) async fn change(self, operation: Operation, target: String, body: Option<RawBody>) -> Reply {
        self.commit(operation, target, body).await.map(respond)
    }

    pub(crate) async fn commit(
        &self,
        operation: Operation,
        target: String,
        body: Option<RawBody>,
    ) -> Result<Answer, Refusal> {
        self.control.pace(self.instance, &self.state).await?;
        let (token_hash, json) =
            (self.token.as_str().to_owned(), body.map(|body| body.0).unwrap_or_default());
        let request = ChangeRequest {
            instance: self.instance.0,
            token_hash,
            operation: operation.into(),
            target,
            json,
            member: self.member.as_ref().map(json::encode),
        };
        self.control.call(&self.name, request).await
    }
}

pub(crate) fn show(value: &impl Serialize) -> Reply {
    Ok(agenthub_web::json(StatusCode::OK, json::encode(value)))
}

pub(crate) fn named<'a, T>(entries: &'a BTreeMap<Name, T>, noun: &str, name: &str) -> Result<&'a T, Problem> {
    entries.get(fold(name).as_str()).ok_or_else(|| Problem::not_found(noun, name))
}
