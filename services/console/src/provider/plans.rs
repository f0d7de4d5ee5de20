use agenthub_protocol::name::Name;
use agenthub_protocol::tenancy::Plan;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;

use super::Operator;
use crate::Routes;
use crate::input::{Cursor, Form, Id, Query};
use crate::page::{Page, check_new, encoded, go_to, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/plans", get(index).post(add))
        .route("/plans/{id}", get(show).post(save))
        .route("/plans/{id}/delete", post(delete))
}

async fn index(Operator { me, api }: Operator, Query(cursor): Query<Cursor>) -> Page {
    let default = me.console.provider.as_ref().map(|it| &it.default_plan);
    view("provider/plans.html", json!({"page": api.plans(&cursor.by_name()).await?, "default": default}))
}

#[derive(Deserialize)]
struct New {
    name: Name,
    copy_of: Name,
}

async fn add(Operator { api, .. }: Operator, Form(New { name, copy_of }): Form<New>) -> Page {
    check_new(api.plan(&name).await.is_ok())?;
    api.put_plan(&name, &api.plan(&copy_of).await?.limits).await?;
    go_to(&format!("/console/provider/plans/{}", encoded(name.as_str())))
}

async fn show(Operator { api, .. }: Operator, Id(name): Id<Name>) -> Page {
    view("provider/plan.html", json!({"plan": api.plan(&name).await?}))
}

async fn save(Operator { api, .. }: Operator, Id(name): Id<Name>, Form(limits): Form<Plan>) -> Page {
    api.put_plan(&name, &limits).await?;
    go_to("/console/provider/plans?done=saved")
}

async fn delete(Operator { api, .. }: Operator, Id(name): Id<Name>) -> Page {
    api.delete_plan(&name).await?;
    go_to("/console/provider/plans?done=deleted")
}
