//! The caller of an instance's pages. A handler can reach an instance only through these extractors.

use std::ops::Deref;

use agenthub_control::{Vouched, now};
use agenthub_domain::record::InstanceId;
use agenthub_domain::rules::Instance;
use agenthub_protocol::event::Author;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::tenancy::InstanceName;
use agenthub_sdk::Owner;
use agenthub_store::Tenant;
use agenthub_store::console::{Principal, Role};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde_json::json;

use crate::Console;
use crate::access::SignedIn;
use crate::input::in_path;
use crate::page::{Failure, Page, encoded, go_to, not_found, refusal};

/// Anybody with a role. A viewer gets no further than this with anything but a `GET`.
pub(super) struct Member {
    pub me: SignedIn,
    pub id: InstanceId,
    pub name: InstanceName,
    pub role: Role,
    /// As it was when the role was checked.
    pub state: Instance,
    pub tenant: Tenant,
    pub api: Owner,
}

pub(super) struct AsOwner(pub Member);

impl Deref for Member {
    type Target = SignedIn;

    fn deref(&self) -> &SignedIn {
        &self.me
    }
}

impl FromRequestParts<Console> for Member {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Failure> {
        let me = SignedIn::from_request_parts(parts, console).await?;
        let name: InstanceName = in_path(parts, "instance").await?;
        let (id, state) = match console.control.directory().identify(name.as_str(), |it| Ok(it.clone())).await
        {
            // The same as for another's, so that a stranger learns nothing of it.
            Err(problem) if problem.code == Code::NotFound => return Err(not_found()),
            found => found?,
        };
        let (tenant, catalog) = (console.store.tenant(id), &state.catalog);
        let (role, token) = match &me.principal {
            Principal::OwnerToken { instance, .. } if *instance != id => return Err(not_found()),
            Principal::OwnerToken { token, .. } => {
                catalog.owner(token, now()).ok_or(Failure::SignedOut(None))?;
                (Role::Owner, token)
            }
            Principal::Person { person } | Principal::ProviderToken { person, .. } => {
                let role = tenant.role_of(*person).await?.ok_or_else(not_found)?;
                (role, catalog.owner_tokens().ok_or_else(Problem::unavailable)?.current())
            }
        };
        let transfer = state.standing.transfer();
        me.frame.add(json!({
            "base": format!("/console/i/{name}"), "role": role, "can_change": role >= Role::Admin, "is_owner": role == Role::Owner,
            "instance": {
                "name": name, "url": console.urls.instance(&name, &me.headers), "state": state.standing.state,
                "transfer": transfer.state(now()), "moved_to": transfer.moved.map(|it| it.shown.to),
            },
        }));
        let member = me.person.is_some().then(|| author(&me, role)).transpose()?;
        let api = console.api.owner(&name, Vouched { token: token.clone(), member }, &me.headers)?;
        let member = Self { me, id, name, role, state, tenant, api };
        member.require(if parts.method.is_safe() { Role::Viewer } else { Role::Admin }).map(|()| member)
    }
}

/// How comments and the ledger name somebody.
pub(super) fn author(me: &SignedIn, role: Role) -> Result<Author, Problem> {
    let (id, name) = me
        .person
        .as_ref()
        .map_or(("owner".to_owned(), None), |it| (it.id.0.to_string(), Some(it.name.clone())));
    let id = id.parse().map_err(|why| Problem::invalid("id", why))?;
    Ok(Author { id, name, role: Some(role.to_string()), bot: false })
}

impl FromRequestParts<Console> for AsOwner {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Failure> {
        let member = Member::from_request_parts(parts, console).await?;
        member.require(Role::Owner).map(|()| Self(member))
    }
}

impl Member {
    pub(super) fn require(&self, role: Role) -> Result<(), Failure> {
        match role {
            _ if self.role >= role => Ok(()),
            Role::Owner => Err(refusal(Code::Forbidden, "Only an owner of this instance can do that.")),
            _ => Err(refusal(Code::Forbidden, "Only an admin or an owner of this instance can do that.")),
        }
    }

    /// Goes to one of the instance's pages, which then says what was `done`.
    pub(super) fn back_to(&self, page: &[&str], done: &str) -> Page {
        let page = Vec::from_iter(page.iter().copied().map(encoded)).join("/");
        go_to(&format!("/console/i/{}/{page}?done={done}", self.name))
    }

    /// For a change that does not go through the API, which counts its own.
    pub(super) async fn pace(&self) -> Result<(), Problem> {
        self.console.control.pace(self.id, &self.state).await
    }

    /// A few, to fill a form in with.
    pub(super) fn agents(&self) -> Vec<&Name> {
        self.state.catalog.agents().keys().take(20).collect()
    }
}
