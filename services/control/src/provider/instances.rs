//! `/provider/v1/instances`

use agenthub_domain::credential::{TokenHash, new_token};
use agenthub_protocol::credential::{Token, TokenKind};
use agenthub_protocol::json;
use agenthub_protocol::owner::Page;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::provider::{Instance, InstancePatch, InstanceQuery, NewInstance};
use agenthub_protocol::tenancy::{InstanceName, InstanceState};
use agenthub_store::provider::{Account, AccountChange, NewAccount};
use agenthub_web::{Path, Query, RawBody};
use axum::http::StatusCode;
use utoipa_axum::routes;

use super::Routes;
use super::caller::{Api, Provider, refused};
use crate::owner::show;
use crate::paging::Paging;
use crate::{Reply, now};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_instances, create_instance))
        .routes(routes!(get_instance, patch_instance, delete_instance))
        .routes(routes!(suspend_instance))
        .routes(routes!(resume_instance))
        .routes(routes!(reset_owner_token))
}

/// Create an instance, unless it exists
#[utoipa::path(
    post, path = "/provider/v1/instances", tag = "provider", security(("provider" = [])), request_body = NewInstance,
    responses(
        (status = 200, description = "It exists; without the owner token", body = Instance),
        (status = 201, description = "Created", body = Instance),
    ),
)]
async fn create_instance(Provider(api): Provider, RawBody(body): RawBody) -> Reply {
    let NewInstance { name, plan } = json::parse(&body)?;
    let token = new_token(TokenKind::Owner, rand::random());
    let (default_plan, owner) = (&api.config.default_plan, TokenHash::of(&token));
    let new = NewAccount { name: &name, plan: plan.as_ref(), default_plan, owner, founder: None };
    match api.store.open_account(new, now()).await.map_err(refused)? {
        (account, true) => {
            Ok(agenthub_web::json(StatusCode::CREATED, json::encode(&view(&api, account, Some(token)))))
        }
        (account, false) => show(&view(&api, account, None)),
    }
}

/// List instances
#[utoipa::path(
    get, path = "/provider/v1/instances", tag = "provider", security(("provider" = [])), params(InstanceQuery),
    responses((status = 200, description = "OK", body = Page<Instance>)),
)]
async fn list_instances(Provider(api): Provider, Query(query): Query<InstanceQuery>) -> Reply {
    let paging = Paging::new(query.limit)?;
    let accounts = api.store.accounts(&query, paging.to_fetch()).await.map_err(refused)?;
    let instances = accounts.into_iter().map(|account| view(&api, account, None));
    show(&paging.page(instances, |instance| instance.name.to_string()))
}

/// Show an instance
#[utoipa::path(
    get, path = "/provider/v1/instances/{name}", tag = "provider", security(("provider" = [])),
    params(("name" = String, Path)), responses((status = 200, description = "OK", body = Instance)),
)]
async fn get_instance(Provider(api): Provider, Path(name): Path) -> Reply {
    show(&view(&api, account(&api, &instance_name(&name)?).await?, None))
}

/// Move an instance to another plan
#[utoipa::path(
    patch, path = "/provider/v1/instances/{name}", tag = "provider", security(("provider" = [])),
    params(("name" = String, Path)), request_body = InstancePatch,
    responses((status = 200, description = "OK", body = Instance)),
)]
async fn patch_instance(Provider(api): Provider, Path(name): Path, RawBody(body): RawBody) -> Reply {
    let InstancePatch { plan } = json::parse(&body)?;
    change(&api, &name, AccountChange::Plan(plan), None).await
}

/// Delete an instance: hide it now, and erase it after the grace period
#[utoipa::path(
    delete, path = "/provider/v1/instances/{name}", tag = "provider", security(("provider" = [])),
    params(("name" = String, Path)), responses((status = 200, description = "OK", body = Instance)),
)]
async fn delete_instance(Provider(api): Provider, Path(name): Path) -> Reply {
    let erase_at = now().plus_secs(api.config.delete_grace_secs);
    change(&api, &name, AccountChange::Delete { erase_at }, None).await
}

/// Suspend an instance: refuse its calls, disconnect its daemons and hold its callbacks
#[utoipa::path(
    post, path = "/provider/v1/instances/{name}/suspend", tag = "provider", security(("provider" = [])),
    params(("name" = String, Path)), responses((status = 200, description = "OK", body = Instance)),
)]
async fn suspend_instance(Provider(api): Provider, Path(name): Path) -> Reply {
    change(&api, &name, AccountChange::Suspend, None).await
}

/// Resume an instance that is suspended, or deleted and in its grace period
#[utoipa::path(
    post, path = "/provider/v1/instances/{name}/resume", tag = "provider", security(("provider" = [])),
    params(("name" = String, Path)), responses((status = 200, description = "OK", body = Instance)),
)]
async fn resume_instance(Provider(api): Provider, Path(name): Path) -> Reply {
    change(&api, &name, AccountChange::Resume, None).await
}

/// Revoke an instance's owner tokens, and make a new one
#[utoipa::path(
    post, path = "/provider/v1/instances/{name}/reset-owner-token", tag = "provider", security(("provider" = [])),
    params(("name" = String, Path)), responses((status = 200, description = "OK", body = Instance)),
)]
async fn reset_owner_token(Provider(api): Provider, Path(name): Path) -> Reply {
    let token = new_token(TokenKind::Owner, rand::random());
    change(&api, &name, AccountChange::ResetOwner(TokenHash::of(&token)), Some(token)).await
}

async fn change(api: &Api, name: &str, change: AccountChange, owner_token: Option<Token>) -> Reply {
    let account = api.store.change_account(&instance_name(name)?, change, now()).await.map_err(refused)?;
    show(&view(api, account, owner_token))
}

pub(super) async fn account(api: &Api, name: &InstanceName) -> Result<Account, Problem> {
    api.store.account(name).await.map_err(refused)?.ok_or_else(|| Problem::not_found("instance", name))
}

fn instance_name(name: &str) -> Result<InstanceName, Problem> {
    name.parse().map_err(|_| Problem::not_found("instance", name))
}

fn view(api: &Api, account: Account, owner_token: Option<Token>) -> Instance {
    Instance {
        url: api.urls.instance(&account.name, &Default::default()),
        name: account.name,
        state: account.state,
        plan: account.plan,
        created_at: account.created_at.into(),
        erase_at: account.erase_at.filter(|_| account.state == InstanceState::Deleted).map(Into::into),
        waiting_runs: account.waiting_runs,
        stored_bytes: account.stored_bytes,
        owner_token,
    }
}
