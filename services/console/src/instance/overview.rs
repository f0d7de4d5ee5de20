//! How an instance is doing: the overview, the checklist of a new one, and its usage.

use agenthub_control::now;
use agenthub_domain::tenancy::{day_of, start_of_day};
use agenthub_protocol::owner::{DeliveryQuery, DeliveryState, NameQuery, RunQuery, RunState};
use agenthub_store::provider::{UsageCursor, UsageReport};
use axum::routing::get;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde_json::{Value, json};

use super::{Member, comments};
use crate::Routes;
use crate::page::{Failure, Page, go_to, view};

const CHART_DAYS: i64 = 14;
const USAGE_DAYS: i64 = 30;
/// Of each list on the overview. A count past it is shown as "5+".
const GLIMPSE: Option<u32> = Some(5);

pub(super) fn routes() -> Routes {
    Routes::new().route("/", get(overview)).route("/start", get(start)).route("/usage", get(usage))
}

fn date_of(day: i64) -> Date {
    Offset::UTC.to_datetime(Timestamp::from(start_of_day(day))).date()
}

async fn overview(member: Member) -> Page {
    let (api, standing) = (&member.api, &member.state.standing);
    if standing.check_active().and(standing.transfer().check_visible()).is_err() {
        return go_to(&format!("/console/i/{}/data", member.name));
    } else if member.state.catalog.is_empty() {
        return go_to(&format!("/console/i/{}/start", member.name));
    }
    let first = day_of(now()) + 1 - CHART_DAYS;
    let busy = member.tenant.days(first, CHART_DAYS as usize).await?;
    let days = (first..first + CHART_DAYS).map(|number| {
        let it = busy.iter().find(|it| it.number == number).copied().unwrap_or_default();
        let mean = |sum| sum / it.completed.max(1);
        json!({"date": date_of(number), "runs": it.runs, "failed": it.failed, "waited": mean(it.waited_ms), "worked": mean(it.worked_ms)})
    });
    let daemons = api.daemons(&NameQuery { cursor: None, limit: Some(100) }).await?;
    view(
        "instance/overview.html",
        json!({
            "days": Vec::from_iter(days),
            "steps": steps(&member).await?,
            "online": daemons.items.iter().filter(|it| it.online).count(),
            "daemons": daemons,
            "waiting_runs": standing.waiting_runs,
            "waiting": api.runs(&RunQuery { state: Some(RunState::Queued), limit: GLIMPSE, ..RunQuery::default() }).await?,
            "latest": api.runs(&RunQuery { limit: GLIMPSE, ..RunQuery::default() }).await?,
            "approvals": api.approvals(&NameQuery { cursor: None, limit: GLIMPSE }).await?,
            "dead": api.deliveries(&DeliveryQuery { state: Some(DeliveryState::Dead), cursor: None, limit: GLIMPSE }).await?,
        }),
    )
}

async fn steps(member: &Member) -> Result<Value, Failure> {
    let catalog = &member.state.catalog;
    let ids = Vec::from_iter(catalog.daemons().values().take(100).map(|it| it.id));
    Ok(json!({
        "daemon": !member.tenant.links(&ids).await?.is_empty(),
        "platform": catalog.platforms().keys().find(|it| it.as_str() != comments::PLATFORM),
        "reply": member.tenant.has_completed_a_run().await?,
    }))
}

async fn start(member: Member) -> Page {
    let daemons = member.api.daemons(&NameQuery { cursor: None, limit: GLIMPSE }).await?;
    view(
        "instance/start.html",
        json!({"steps": steps(&member).await?, "daemons": daemons, "agents": member.agents()}),
    )
}

async fn usage(member: Member) -> Page {
    let (catalog, standing, store) = (&member.state.catalog, &member.state.standing, &member.console.store);
    let (today, instance) = (day_of(now()), Some(member.id));
    let report = UsageReport {
        start: UsageCursor::start_of(date_of(today + 1 - USAGE_DAYS)),
        last_day: date_of(today),
        instance,
    };
    let days = store.usage(report, now(), USAGE_DAYS as usize).await?;
    view(
        "instance/usage.html",
        json!({
            "plan": store.account(&member.name).await?.map(|it| it.plan),
            "limits": standing.plan,
            "used": {
                "daemons": catalog.daemons().len(), "platforms": catalog.platforms().len(), "agents": catalog.agents().len(),
                "waiting_runs": standing.waiting_runs, "storage_bytes": standing.stored_bytes,
            },
            "days": Vec::from_iter(days.into_iter().rev().map(|(usage, _)| usage)),
        }),
    )
}
