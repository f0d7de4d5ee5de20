//! `/v1/agents`

use agenthub_domain::view;
use agenthub_protocol::owner::{Agent, AgentSpec, NameQuery, Page};
use agenthub_rpc::Operation;
use agenthub_web::{Path, Query, RawBody};
use utoipa_axum::routes;

use crate::owner::{Owner, named, show};
use crate::paging::by_name;
use crate::{Reply, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(list_agents)).routes(routes!(get_agent, put_agent, delete_agent))
}

/// List agents
#[utoipa::path(
    get, path = "/v1/agents", tag = "owner", security(("owner" = [])), params(NameQuery),
    responses((status = 200, description = "OK", body = Page<Agent>)),
)]
async fn list_agents(owner: Owner, Query(query): Query<NameQuery>) -> Reply {
    show(&by_name(owner.catalog().agents(), &query, |agent| view::agent(agent))?)
}

/// Show an agent
#[utoipa::path(
    get, path = "/v1/agents/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    responses((status = 200, description = "OK", body = Agent)),
)]
async fn get_agent(owner: Owner, Path(name): Path) -> Reply {
    show(&view::agent(named(owner.catalog().agents(), "agent", &name)?))
}

/// Create or replace an agent
#[utoipa::path(
    put, path = "/v1/agents/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    request_body = Option<AgentSpec>, responses((status = 200, description = "Replaced", body = Agent), (status = 201, description = "Created", body = Agent)),
)]
async fn put_agent(owner: Owner, Path(name): Path, body: RawBody) -> Reply {
    owner.change(Operation::PutAgent, name, Some(body)).await
}

/// Delete an agent, cancel its runs and take it off platforms and daemons
#[utoipa::path(
    delete, path = "/v1/agents/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    responses((status = 204, description = "Deleted")),
)]
async fn delete_agent(owner: Owner, Path(name): Path) -> Reply {
    owner.change(Operation::DeleteAgent, name, None).await
}
