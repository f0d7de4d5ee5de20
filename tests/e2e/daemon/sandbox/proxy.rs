//! The model proxy, called with curl from inside a `read` run.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{Server, answer, by_guest, failure, restart};
use crate::daemon::laptop::Laptop;
use crate::harness::{Port, assert_has, mention};

/// Matches no pattern of the redactor's.
const KEY: &str = "the-owners-real-one";
/// `post PATH BODY CURL_ARGS…` prints the status, and adds the whole answer to `~/answers`.
const POST: &str = r#"
url=$ANTHROPIC_BASE_URL$OPENAI_BASE_URL$GOOGLE_GEMINI_BASE_URL key=$ANTHROPIC_API_KEY$OPENAI_API_KEY$GEMINI_API_KEY
post() {
    path=$1 body=$2; shift 2
    curl -si -o ~/answer -w '%{http_code} ' -H "x-api-key: $key" --data-binary "$body" "$@" "$url$path"
    cat ~/answer >>~/answers
}
"#;

/// Records requests, and answers as the request's `model` says.
struct Provider {
    server: Server,
    requests: Arc<Mutex<Vec<Value>>>,
    go_on: Arc<Notify>,
}

impl Provider {
    async fn start() -> Self {
        let (requests, go_on) = (Arc::<Mutex<Vec<Value>>>::default(), Arc::new(Notify::new()));
        let shared = (requests.clone(), go_on.clone());
        let handler = move |request: Request| async move {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let mut request = json!({"to": format!("{} {}", head.method, head.uri)});
            request["body"] = serde_json::from_slice(&body).unwrap_or_default();
            for (name, value) in &head.headers {
                request[name.as_str()] = value.to_str().unwrap().into();
            }
            shared.0.lock().unwrap().push(request.clone());
            respond(&request, shared.1)
        };
        Self { server: Server::start(Router::new().fallback(handler)).await, requests, go_on }
    }

    fn take_requests(&self) -> Value {
        std::mem::take(&mut *self.requests.lock().unwrap()).into()
    }
}

fn respond(request: &Value, go_on: Arc<Notify>) -> Response {
    match request["body"]["model"].as_str() {
        Some("quotes") => {
            (StatusCode::BAD_REQUEST, [("retry-after", KEY)], format!("bad {KEY}")).into_response()
        }
        Some("hints") => (StatusCode::UNAUTHORIZED, format!("{}***", &KEY[..12])).into_response(),
        Some("streams") => {
            let rest = stream::once(async move { go_on.notified().await }).map(|()| "second\n");
            let lines = stream::iter(["first\n"]).chain(rest);
            Body::from_stream(lines.map(Ok::<_, std::io::Error>)).into_response()
        }
        _ if request["to"].as_str().unwrap().starts_with("CONNECT") => StatusCode::FORBIDDEN.into_response(),
        _ => "answered".into_response(),
    }
}

async fn start(script: &str, settings: &str) -> (Laptop, Provider) {
    let provider = Provider::start().await;
    let mut laptop = Laptop::with_script(&format!("{POST}{script}")).await;
    laptop.agent += settings;
    laptop.env = vec![("ANTHROPIC_BASE_URL", provider.server.url.clone()), ("ANTHROPIC_API_KEY", KEY.into())];
    laptop.start().await;
    (laptop, provider)
}

#[tokio::test]
async fn only_model_requests_pass_and_the_key_stays_outside() {
    let script = r#"
        post '/v1/messages?beta=true' '{"model":"m","tools":[{"type":"web_search_20250305"}],"tools":[]}' \
            -H 'anthropic-version: 1' -H 'cookie: c'
        post /v1/messages '{"tools":[{"type":"web_search_20250305","name":"web_search"}]}'
        post /v1/messages '{"mcp_servers":[{"name":"x"}]}'
        post /v1/files '{}'
        post /v1/messages '{}' -X GET
        (key=guessed; post /v1/messages '{}')
        (echo '{}'; yes ' ' | head -c 16777216) >/tmp/large
        post /v1/messages @/tmp/large -H expect: >/dev/null
        post /v1/messages '{"model":"quotes"}'
        post /v1/messages '{"model":"hints"}'
        # In capitals, so that the redactor could not hide a leak.
        (cat ~/answers; env) | tr a-z A-Z"#;
    let (laptop, provider) = start(script, "sandbox.model_api = 'anthropic'").await;
    let said = answer(&laptop, &by_guest("t")).await;
    assert!(said.starts_with("200 400 400 404 404 401 400 401 "), "{said}");
    assert!(
        said.contains("ANSWERED") && said.contains("BAD [REDACTED]") && said.contains("WEB_SEARCH"),
        "{said}"
    );
    assert!(!said.contains(&KEY[..12].to_uppercase()), "{said}");
    let first = json!({
        "to": "POST /v1/messages?beta=true", "x-api-key": KEY, "anthropic-version": "1", "cookie": null,
        "body": {"model": "m", "tools": []},
    });
    assert_has(
        &provider.take_requests(),
        json!([first, {"body": {"model": "quotes"}}, {"body": {"model": "hints"}}]),
    );
}

#[tokio::test]
async fn answers_stream_and_each_run_has_a_cap() {
    let script = r#"
        curl -sN -H "x-api-key: $key" -d '{"model":"streams"}' $url/v1/messages | while read -r line; do
            agenthub status $line
        done
        post /v1/messages '{}'; [ "$(post /v1/messages '{}')" = '200 ' ]"#;
    let (laptop, provider) = start(script, "sandbox = { model_api = 'anthropic', max_requests = 2 }").await;
    for thread in ["one", "two"] {
        let event = by_guest(thread);
        let release = async {
            laptop.platform.callback(json!({"thread": thread, "value": "first"})).await;
            provider.go_on.notify_one();
        };
        assert_eq!(tokio::join!(failure(&laptop, &event), release).0, "model_cap");
        laptop.platform.callback(json!({"thread": thread, "value": "second"})).await;
        assert_has(&provider.take_requests(), json!([{}, {}]));
    }
}

#[tokio::test]
async fn the_key_and_the_upstream_come_from_settings_and_a_login_is_no_key() {
    let script = r#"cat ~/key && exit
        post /responses '{"store":true}'; post /chat/completions '{}'
        post '/v1beta/models/m:streamGenerateContent?alt=sse' '{}'; true"#;
    let (mut laptop, provider) = start(script, "").await;
    let (program, url) = (laptop.agent.clone(), &provider.server.url);
    let settings =
        format!("sandbox = {{ model_api = 'openai', model_url = '{url}/gateway/', api_key_file = 'key' }}");
    restart(&mut laptop, format!("{program}{settings}")).await;
    assert_eq!(failure(&laptop, &by_guest("t")).await, "no_api_key");
    laptop.sh("echo sk-ant-oat01-dummy >~/key").await;
    assert_eq!(failure(&laptop, &by_guest("t")).await, "no_api_key");
    laptop.daemon().line_with("login or subscription token").await;

    laptop.sh("echo from-the-file >~/key").await;
    assert_eq!(answer(&laptop, &by_guest("t")).await, "200 200 404");
    let responses = json!({
        "to": "POST /gateway/responses", "authorization": "Bearer from-the-file", "x-api-key": null,
        "body": {"store": false},
    });
    assert_has(&provider.take_requests(), json!([responses, {"to": "POST /gateway/chat/completions"}]));
    assert_eq!(answer(&laptop, &mention("t")).await, "[redacted]");

    laptop.env = vec![("GOOGLE_GEMINI_BASE_URL", url.clone()), ("MINE", KEY.into())];
    let gemini = format!("{program}sandbox = {{ model_api = 'gemini', api_key_env = 'MINE' }}");
    restart(&mut laptop, gemini.clone()).await;
    assert_eq!(answer(&laptop, &by_guest("t")).await, "404 404 200");
    let request = json!({"to": "POST /v1beta/models/m:streamGenerateContent?alt=sse", "x-goog-api-key": KEY});
    assert_has(&provider.take_requests(), json!([request]));

    let behind_the_proxy = Port::reserve();
    laptop.env[0].1 = format!("https://{}", behind_the_proxy.address());
    laptop.env.push(("HTTPS_PROXY", url.clone()));
    restart(&mut laptop, gemini).await;
    assert_eq!(answer(&laptop, &by_guest("t")).await, "404 404 502");
    let tunnel = json!({"to": format!("CONNECT {}", behind_the_proxy.address()), "x-goog-api-key": null});
    assert_has(&provider.take_requests(), json!([tunnel]));
}
