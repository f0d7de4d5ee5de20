use std::collections::BTreeSet;

use agenthub_protocol::name::Name;
use agenthub_protocol::owner::DaemonSpec;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;

use super::Member;
use crate::Routes;
use crate::input::{Cursor, Form, Id, Query, list};
use crate::page::{Page, check_new, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/daemons", get(index).post(add))
        .route("/daemons/{id}", get(show).post(save))
        .route("/daemons/{id}/pair", post(pair))
        .route("/daemons/{id}/delete", post(delete))
}

async fn index(member: Member, Query(cursor): Query<Cursor>) -> Page {
    view(
        "instance/daemons.html",
        json!({"page": member.api.daemons(&cursor.by_name()).await?, "agents": member.agents()}),
    )
}

async fn show(member: Member, Id(name): Id<Name>) -> Page {
    view("instance/daemon.html", json!({"daemon": member.api.daemon(&name).await?}))
}

#[derive(Deserialize)]
struct Agents {
    #[serde(deserialize_with = "list")]
    agents: BTreeSet<Name>,
}

#[derive(Deserialize)]
struct New {
    name: Name,
    #[serde(flatten)]
    serving: Agents,
}

async fn add(member: Member, Form(New { name, serving: Agents { agents } }): Form<New>) -> Page {
    // One that has never connected only needs a new code.
    check_new(member.api.daemon(&name).await.is_ok_and(|it| it.since.is_some()))?;
    member.api.put_daemon(&name, &DaemonSpec { agents }).await?;
    pair(member, Id(name)).await
}

async fn save(member: Member, Id(name): Id<Name>, Form(Agents { agents }): Form<Agents>) -> Page {
    member.api.daemon(&name).await?;
    member.api.put_daemon(&name, &DaemonSpec { agents }).await?;
    member.back_to(&["daemons", name.as_str()], "saved")
}

async fn pair(member: Member, Id(name): Id<Name>) -> Page {
    view("instance/pairing.html", json!({"pairing": member.api.pairing_code(&name).await?}))
}

async fn delete(member: Member, Id(name): Id<Name>) -> Page {
    member.api.delete_daemon(&name).await?;
    member.back_to(&["daemons"], "deleted")
}
