use agenthub_protocol::Access;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::schedule::ScheduleSpec;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;

use super::Member;
use crate::Routes;
use crate::input::{Cursor, Form, Id, Query};
use crate::page::{Page, check_new, view};

pub(super) fn routes() -> Routes {
    Routes::new().route("/schedules", get(index).post(add)).route("/schedules/{id}/delete", post(delete))
}

async fn index(member: Member, Query(cursor): Query<Cursor>) -> Page {
    let platforms = Vec::from_iter(member.state.catalog.platforms().keys().take(20));
    view(
        "instance/schedules.html",
        json!({"page": member.api.schedules(&cursor.by_name()).await?, "agents": member.agents(), "platforms": platforms}),
    )
}

#[derive(Deserialize)]
struct New {
    name: Name,
    platform: Name,
    thread: Key,
    agent: Name,
    cron: String,
    time_zone: Option<String>,
    text: String,
    max_access: Option<Access>,
}

async fn add(member: Member, Form(new): Form<New>) -> Page {
    let New { name, platform, thread, agent, cron, time_zone, text, max_access } = new;
    check_new(member.tenant.schedule(&name).await?.is_some())?;
    member
        .api
        .put_schedule(
            &name,
            &ScheduleSpec { platform, thread, channel: None, agent, cron, time_zone, text, max_access },
        )
        .await?;
    member.back_to(&["schedules"], "saved")
}

async fn delete(member: Member, Id(name): Id<Name>) -> Page {
    member.api.delete_schedule(&name).await?;
    member.back_to(&["schedules"], "deleted")
}
