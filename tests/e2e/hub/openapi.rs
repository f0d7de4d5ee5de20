//! The OpenAPI document: its snapshot, and that it describes what is served.

use serde_json::{Value, json};

use crate::harness::{Answer, Backend, Hub};

const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../proto/public/openapi.json");

async fn document(hub: &Hub) -> Value {
    hub.anonymous().get("/v1/openapi.json").await.expect(200)
}

#[tokio::test]
async fn the_document_equals_its_snapshot() {
    let served = document(&Hub::start(Backend::Sqlite).await).await;
    if std::env::var_os("AGENTHUB_UPDATE_OPENAPI").is_some() {
        std::fs::write(SNAPSHOT, format!("{served:#}\n")).unwrap();
    }
    let snapshot: Value = serde_json::from_slice(&std::fs::read(SNAPSHOT).unwrap()).unwrap();
    assert!(
        served == snapshot,
        "the API changed: run `AGENTHUB_UPDATE_OPENAPI=1 tests/run openapi` and review the diff"
    );
}

#[tokio::test]
async fn every_reference_resolves() {
    fn check(document: &Value, part: &Value) {
        if let Some(reference) = part["$ref"].as_str() {
            assert!(document.pointer(&reference[1..]).is_some(), "{reference} is not defined");
        }
        let items = part.as_array().into_iter().flatten();
        items
            .chain(part.as_object().into_iter().flat_map(|fields| fields.values()))
            .for_each(|inner| check(document, inner));
    }
    let document = document(&Hub::start(Backend::Sqlite).await).await;
    assert!(document.to_string().contains("$ref"));
    check(&document, &document);
}

#[tokio::test]
async fn an_optional_body_is_not_null_in_the_document_or_at_the_hub() {
    let hub = Hub::start(Backend::Sqlite).await;
    let body = &document(&hub).await["paths"]["/v1/settings"]["patch"]["requestBody"];
    assert_ne!(body["required"], true);
    let schema = &body["content"]["application/json"]["schema"];
    assert_eq!(schema, &json!({"$ref": "#/components/schemas/SettingsPatch"}));
    hub.owner().patch("/v1/settings", Value::Null).await.problem(400, "malformed_request");
}

#[tokio::test]
async fn every_optional_body_can_be_left_out() {
    let hub = Hub::start(Backend::Sqlite).await;
    let mut tried = 0;
    for (path, operations) in document(&hub).await["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let body = &operation["requestBody"];
            if body.is_null() || body["required"] == true {
                continue;
            }
            // The old token outlives a rotation of the owner's.
            let request = hub
                .owner()
                .request(method.to_uppercase().parse().unwrap(), &path.replace("{name}", "claude"));
            let answer = Answer::to(request).await;
            assert!([200, 201, 404].contains(&answer.status), "{method} {path}: {answer:?}");
            tried += 1;
        }
    }
    assert!(tried >= 10, "{tried}");
}

#[tokio::test]
async fn every_operation_but_discovery_needs_a_credential() {
    let hub = Hub::start(Backend::Sqlite).await;
    let document = document(&hub).await;
    let paths = document["paths"].as_object().unwrap();
    for core in
        ["/v1/events", "/v1/daemon", "/v1/run", "/v1/run/actions", "/v1/platforms/{name}", "/v1/ledger"]
    {
        assert!(paths.contains_key(core), "{core} is not described");
    }
    for (path, operations) in paths {
        let open = ["/v1", "/v1/openapi.json", "/v1/transfer/identity", "/readyz", "/healthz"]
            .contains(&path.as_str());
        // The document is the same everywhere, but only a cluster has a provider.
        let refusal = if path.starts_with("/provider/") { 404 } else { 401 };
        for method in operations.as_object().unwrap().keys() {
            let filled = path.replace("{name}", "claude").replace("{id}", "run_1");
            let request = hub.anonymous().request(method.to_uppercase().parse().unwrap(), &filled);
            let answer = Answer::to(request.json(&json!({}))).await;
            assert_eq!(answer.status, if open { 200 } else { refusal }, "{method} {path}: {}", answer.body);
        }
    }
}
