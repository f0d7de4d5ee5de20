//! The billing webhook, as a receiver with the official Standard Webhooks library sees it.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use standardwebhooks::Webhook;
use tokio::net::TcpListener;

use super::{INSTANCES, trigger};
use crate::harness::{Cluster, assert_has, until};

const SECRET: &str = "whsec_YSBzZWNyZXQgZm9yIHRoZSBiaWxsaW5nIHRlc3Rz";

#[derive(Default)]
struct Receiver {
    refusing: bool,
    refused: Vec<Value>,
    accepted: Vec<Value>,
}

async fn receive(
    State(receiver): State<Arc<Mutex<Receiver>>>,
    headers: HeaderMap,
    body: Bytes,
) -> StatusCode {
    let mut event: Value = serde_json::from_slice(&body).unwrap();
    event["verified"] = (Webhook::new(SECRET).unwrap().verify(&body, &headers).is_ok()
        && event["data"]["id"] == headers["webhook-id"].to_str().unwrap())
    .into();
    let mut receiver = receiver.lock().unwrap();
    if receiver.refusing {
        receiver.refused.push(event);
        return StatusCode::BAD_REQUEST;
    }
    receiver.accepted.push(event);
    StatusCode::NO_CONTENT
}

#[tokio::test]
async fn changes_arrive_signed_and_in_order_through_refusals_and_a_crash() {
    let receiver = Arc::new(Mutex::new(Receiver { refusing: true, ..Receiver::default() }));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/billing", listener.local_addr().unwrap());
    let app = axum::Router::new().fallback(receive).with_state(receiver.clone());
    tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
    let mut cluster = Cluster::builder()
        .count("hub", 2)
        .config("provider.webhook_url", &url)
        .config("provider.webhook_secret", SECRET)
        // The provider's own URL is exempt from the guard that holds for its tenants.
        .config("courier.allow", "[]")
        .start()
        .await;

    let alice = format!("{INSTANCES}/alice");
    cluster.instance("alice").await;
    for verb in ["suspend", "suspend", "reset-owner-token", "resume"] {
        trigger(&cluster, "alice", verb).await;
    }
    cluster.provider().patch(&alice, json!({"plan": "standard"})).await.expect(200);
    // A callback would be a dead letter by now.
    until("three refusals", async || receiver.lock().unwrap().refused.len() >= 3).await;
    cluster.kill();
    receiver.lock().unwrap().refusing = false;
    cluster.start_again().await;
    cluster.provider().delete(&alice).await.expect(200);
    until("five events", async || receiver.lock().unwrap().accepted.len() >= 5).await;

    let mut audit = cluster.provider().list("/provider/v1/audit").await;
    audit.retain(|entry| entry["action"] != "instance.owner_token_reset");
    let kinds = ["created", "suspended", "resumed", "plan_changed", "deleted"];
    let expected = kinds.iter().zip(audit).map(|(kind, entry)| {
        json!({"verified": true, "type": format!("instance.{kind}"), "timestamp": entry["at"], "data": entry})
    });
    let receiver = receiver.lock().unwrap();
    assert_has(&receiver.accepted.clone().into(), expected.collect());
    assert!(receiver.refused.iter().all(|event| *event == receiver.accepted[0]), "{:?}", receiver.refused);
}
