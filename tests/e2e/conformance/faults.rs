//! Each planted fault fails its own requirement, and none of the others' requirements.

use axum::http::Method;
use axum::http::header::AUTHORIZATION;
use serde_json::{Value, json};

use super::proxy::{Fault, Proxy};
use super::{Suite, assert_left_as, contents, findings, ids, passes};
use crate::harness::{Backend, Hub, text};

/// Pulled, so that callbacks pass the proxy too.
const OPTIONS: &str = "--pull --rate 1000 --jobs 8 --only G5,E10,C1,C6,D3,D12,D19,A7";

async fn fails_only(id: &str, fault: Fault) {
    let hub = Hub::start(Backend::Sqlite).await;
    let (before, proxy) = (contents(&hub).await, Proxy::start(&hub, fault).await);
    let (status, report) = Suite::start(&proxy.url, &hub, &format!("--json {OPTIONS}")).report().await;
    assert_eq!((status, ids(&report, "fail"), ids(&report, "skipped")), (1, vec![id], vec![]), "{report:#}");
    let failure = findings(&report, "fail")[0];
    assert_ne!(text(&failure["expected"]), text(&failure["got"]));
    assert_left_as(&hub, &before).await;
}

fn replace(json: &mut Value, pointer: &str, value: Value) {
    if let Some(place) = json.pointer_mut(pointer) {
        *place = value;
    }
}

#[tokio::test]
async fn anybody_may_read_as_the_owner() {
    let fault = Fault::Request(|request, hub| {
        if request.method == Method::GET {
            request.headers.insert(AUTHORIZATION, format!("Bearer {}", hub.owner_token()).parse().unwrap());
        }
    });
    fails_only("G5", fault).await;
}

#[tokio::test]
async fn duplicates_are_not_marked() {
    let fault = Fault::Answer(|answer| {
        if answer.get("wakes").is_some() {
            answer["duplicate"] = json!(false);
        }
    });
    fails_only("E10", fault).await;
}

#[tokio::test]
async fn a_callback_is_changed_after_it_was_signed() {
    let fault = Fault::Answer(|answer| {
        if let Some(Value::String(body)) = answer.pointer_mut("/items/0/body") {
            body.push('\n');
        }
    });
    fails_only("C1", fault).await;
}

#[tokio::test]
async fn a_retry_has_a_new_id() {
    let fault = Fault::Answer(|answer| {
        if answer["items"][0]["attempt"] == 2 {
            replace(answer, "/items/0/headers/webhook-id", json!("dlv_another"));
        }
    });
    fails_only("C6", fault).await;
}

#[tokio::test]
async fn slots_are_ignored() {
    fails_only("D3", Fault::DaemonFrame(|frame| replace(frame, "/slots", json!(100)))).await;
}

#[tokio::test]
async fn a_reconnecting_daemon_loses_its_only_run() {
    let fault = Fault::DaemonFrame(|frame| {
        if frame["running"][1].is_null() {
            replace(frame, "/running", json!([]));
        }
    });
    fails_only("D12", fault).await;
}

#[tokio::test]
async fn a_replaced_daemon_is_told_to_come_back() {
    fails_only("D19", Fault::CloseCode(|code| if code == 4001 { 1012 } else { code })).await;
}

#[tokio::test]
async fn idempotency_keys_are_ignored() {
    fails_only("A7", Fault::Request(|request, _| drop(request.headers.remove("idempotency-key")))).await;
}

#[tokio::test]
async fn a_feature_that_is_not_listed_is_skipped() {
    let hub = Hub::start(Backend::Sqlite).await;
    let core =
        Fault::Answer(|answer| replace(answer, "/features", json!(["events", "daemon", "actions", "owner"])));
    let report = passes(&Proxy::start(&hub, core).await.url, &hub, "--only G1,Q1").await;
    assert_eq!(ids(&report, "pass"), ["G1"]);
    assert_eq!(findings(&report, "skipped")[0]["reason"], "`GET /v1` does not list `questions`");
}

#[tokio::test]
async fn a_failed_check_leaves_no_rule_and_no_approval() {
    let hub = Hub::start(Backend::Sqlite).await;
    let fault = Fault::Status(|status| if status == 202 { 200 } else { status });
    let (before, proxy) = (contents(&hub).await, Proxy::start(&hub, fault).await);
    let (_, report) = Suite::start(&proxy.url, &hub, "--json --pull --only T6").report().await;
    assert_eq!(ids(&report, "fail"), ["T6"]);
    hub.ledger_entry(json!({"kind": "action.waiting"})).await;
    assert_left_as(&hub, &before).await;
}

#[tokio::test]
async fn what_cannot_be_removed_is_named() {
    let hub = Hub::start(Backend::Sqlite).await;
    let fault = Fault::Request(|request, _| {
        if request.method == Method::DELETE && request.uri.path().starts_with("/v1/daemons/") {
            request.method = Method::PATCH;
        }
    });
    let proxy = Proxy::start(&hub, fault).await;
    let (status, report) = Suite::start(&proxy.url, &hub, "--json --only D18").report().await;
    let daemon = &hub.owner().list("/v1/daemons").await[0];
    assert_eq!((status, ids(&report, "pass")), (1, vec!["D18"]));
    assert!(text(&report["leftovers"][0]).contains(text(&daemon["name"])), "{report}");
}
