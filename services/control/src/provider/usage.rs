//! `/provider/v1/usage`

use agenthub_protocol::limits::PAGE_ITEMS;
use agenthub_protocol::owner::Page;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::provider::{USAGE_DAYS, Usage, UsageQuery};
use agenthub_store::provider::{UsageCursor, UsageReport};
use agenthub_web::Query;
use axum::body::Body;
use axum::http::Version;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use jiff::tz::Offset;
use utoipa_axum::routes;

use super::Routes;
use super::caller::{Api, Provider, bad_cursor, refused};
use super::instances::account;
use crate::owner::show;
use crate::paging::{Paging, export};
use crate::{Reply, now};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(read_usage)).routes(routes!(export_usage))
}

/// Report usage by UTC day and instance
#[utoipa::path(
    get, path = "/provider/v1/usage", tag = "provider", security(("provider" = [])), params(UsageQuery),
    responses((status = 200, description = "OK", body = Page<Usage>)),
)]
async fn read_usage(Provider(api): Provider, Query(query): Query<UsageQuery>) -> Reply {
    let paging = Paging::new(query.limit)?;
    let rows =
        api.store.usage(report(&api, &query).await?, now(), paging.to_fetch()).await.map_err(refused)?;
    let Page { items, next } = paging.page(rows, |(_, cursor)| cursor.to_string());
    show(&Page { items: items.into_iter().map(|(usage, _)| usage).collect(), next })
}

/// Export a whole usage report. If it fails midway, the transfer breaks off without its last chunk
#[utoipa::path(
    get, path = "/provider/v1/usage.csv", tag = "provider", security(("provider" = [])),
    params(
        ("from" = Option<String>, Query, format = Date),
        ("to" = Option<String>, Query, format = Date),
        ("instance" = Option<String>, Query),
    ),
    responses((status = 200, description = "OK", body = String, content_type = "text/csv")),
)]
async fn export_usage(Provider(api): Provider, version: Version, Query(query): Query<UsageQuery>) -> Reply {
    let (report, now) = (report(&api, &query).await?, now());
    let pages = stream::try_unfold((api, report), move |(api, report)| async move {
        let rows = api.store.usage(report, now, PAGE_ITEMS as usize).await.map_err(refused)?;
        let lines: String = rows.iter().map(|(usage, _)| usage.csv_line()).collect();
        Ok::<_, Problem>(rows.last().map(|&(_, start)| (lines, (api, UsageReport { start, ..report }))))
    });
    let body = Body::from_stream(stream::iter([Ok(Usage::CSV_HEADER.to_owned())]).chain(pages));
    export(version, query.limit.is_some() || query.cursor.is_some(), "text/csv; charset=utf-8", body)
}

async fn report(api: &Api, query: &UsageQuery) -> Result<UsageReport, Problem> {
    let last_day = query.to.unwrap_or_else(|| Offset::UTC.to_datetime(Timestamp::from(now())).date());
    // A cursor outranks `from`, whose default may have moved on to a new month since the last page.
    let start = match &query.cursor {
        Some(cursor) => cursor.as_str().parse().map_err(bad_cursor)?,
        None => UsageCursor::start_of(query.from.unwrap_or(last_day.first_of_month())),
    };
    if !(0..USAGE_DAYS).contains(&(last_day.duration_since(start.day).as_hours() / 24)) {
        let why = format!("must begin a period of 1 to {USAGE_DAYS} days that ends on {last_day}");
        return Err(Problem::invalid(if query.cursor.is_some() { "cursor" } else { "from" }, why));
    }
    let instance = match &query.instance {
        Some(name) => Some(account(api, name).await?.id),
        None => None,
    };
    Ok(UsageReport { start, last_day, instance })
}
