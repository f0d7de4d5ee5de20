//! The parts of the OpenAPI document that belong to no one role.

use agenthub_protocol::callback::{Callback, CallbackAnswer};
use agenthub_protocol::problem::Problem;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "AgentHub",
        version = "1",
        description = "Paths are relative to the instance URL, and those under /provider to a cluster's root. A platform receives `Callback` documents at its \
                       callback URL, and a daemon's socket carries `DaemonFrame` and `HubFrame`.",
        license(name = "Apache-2.0", identifier = "Apache-2.0"),
    ),
    components(schemas(Problem, Callback, CallbackAnswer))
)]
struct Common;

/// Completes the roles' merged paths: credentials, and the problem document as every call's error.
pub fn document(paths: utoipa::openapi::OpenApi) -> String {
    let mut document = Common::openapi().merge_from(paths);
    let components = document.components.get_or_insert_default();
    for (name, format) in [
        ("owner", "aho_…"),
        ("daemon", "ahd_…"),
        ("run", "ahr_…"),
        ("provider", "ahp_…"),
        ("watch", "ahw_…"),
        ("spool", "ahs_…"),
        ("pairing", "XXXX-XXXX-XXXX-XXXX"),
    ] {
        let scheme = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).bearer_format(format).build();
        components.add_security_scheme(name, SecurityScheme::Http(scheme));
    }
    let signature = ApiKeyValue::with_description(
        "webhook-signature",
        "Standard Webhooks v1, under the platform's secret",
    );
    components.add_security_scheme("signature", SecurityScheme::ApiKey(ApiKey::Header(signature)));

    let webhook = ApiKeyValue::with_description(
        "x-hub-signature-256",
        "Or whichever signature the platform sends, under the connector's secret",
    );
    components.add_security_scheme("webhook", SecurityScheme::ApiKey(ApiKey::Header(webhook)));

    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let refusal =
        ResponseBuilder::new().description("A refusal").content("application/problem+json", problem).build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete]
            .into_iter()
            .flatten()
        {
            operation.responses.responses.insert("default".to_owned(), refusal.clone().into());
        }
    }
    let mut document = json!(document);
    let schemas = document["components"]["schemas"].clone();
    correct(&mut document, &schemas);
    format!("{document:#}\n")
}

/// Where utoipa says something other than what serde does.
fn correct(node: &mut Value, schemas: &Value) {
    if node["minimum"] == 0 && node["format"] == "int32" {
        (node["format"], node["maximum"]) = ("int64".into(), u32::MAX.into());
    } else if node["minimum"] == 0 && node["format"] == "int64" && node["maximum"].is_null() {
        node.as_object_mut().map(|it| it.remove("format"));
    }
    // An optional body may be left out, but may not be `null`.
    if let Some(body) = node.pointer_mut("/requestBody/content/application~1json/schema")
        && body["oneOf"][1] == json!({"type": "null"})
    {
        *body = body["oneOf"][0].take();
    }
    // A type that refuses unknown fields takes its neighbours' once it is flattened into another.
    for part in node.get_mut("allOf").and_then(Value::as_array_mut).into_iter().flatten() {
        let named = &schemas[part["$ref"].as_str().and_then(|it| it.rsplit('/').next()).unwrap_or_default()];
        if named["additionalProperties"] == false {
            *part = named.clone();
            part.as_object_mut().map(|it| it.remove("additionalProperties"));
        }
    }
    match node {
        Value::Object(fields) => {
            // A set takes an item twice.
            fields.remove("uniqueItems");
            fields.values_mut().for_each(|it| correct(it, schemas));
        }
        Value::Array(items) => items.iter_mut().for_each(|it| correct(it, schemas)),
        _ => {}
    }
}
