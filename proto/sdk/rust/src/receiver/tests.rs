use agenthub_protocol::signature::signed_headers;
use http::HeaderName;
use serde_json::json;
use tokio::sync::oneshot;

use super::*;
use crate::StoreFuture;

type Answer = Result<CallbackAnswer, BoxError>;

const REPLY: &str = r#"{"type":"reply","text":"Fixed.","id":"dlv_1","thread":"t","agent":"claude"}"#;

fn vectors() -> Value {
    serde_json::from_str(include_str!("../../../../public/vectors.json")).unwrap()
}

fn cases(group: &str) -> Vec<Value> {
    vectors()[group].as_array().unwrap().clone()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn secret(holder: &Value) -> Secret {
    text(&holder["secret"]).parse().unwrap()
}

fn receiver() -> Receiver {
    Receiver::new(secret(&vectors()))
}

async fn deliver<F>(
    receiver: Receiver,
    body: &str,
    handler: impl FnOnce(Received) -> F + Send + 'static,
) -> (u16, String)
where
    F: Future<Output = Answer> + Send + 'static,
{
    let headers = signed_headers(&[secret(&vectors())], "dlv_1", unix_now(), body.as_bytes()).unwrap();
    let response = receiver.receive(&headers, body.as_bytes(), handler).await;
    (response.status().as_u16(), response.into_body())
}

async fn made(comment: &str) -> Answer {
    Ok(CallbackAnswer { id: Some(comment.parse()?), ..CallbackAnswer::default() })
}

fn answered(comment: &str) -> (u16, String) {
    (200, json!({"id": comment}).to_string())
}

#[test]
fn secrets_agree_with_the_vectors() {
    for case in cases("key_ids") {
        assert_eq!(secret(&case).key_id(), case["key_id"]);
    }
    for case in cases("signatures") {
        let (at, body) = (case["timestamp"].as_i64().unwrap(), text(&case["body"]).as_bytes());
        assert_eq!(secret(&case).sign(text(&case["id"]), at, body), case["signature"]);
    }
    for case in cases("invalid_secrets") {
        assert!(text(&case).parse::<Secret>().is_err(), "{case}");
    }
}

#[tokio::test]
async fn callbacks_agree_with_the_vectors() {
    let now = vectors()["now"].as_i64().unwrap();
    for case in cases("callbacks") {
        let headers = case["headers"].as_object().unwrap().iter();
        let headers = headers
            .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), text(value).parse().unwrap()))
            .collect();
        let (tell, told) = oneshot::channel();
        let handler = |received| {
            let kind = match received {
                Received::Callback(callback) => json!(callback.body.action_type()),
                Received::Unknown { .. } => json!("unknown"),
            };
            tell.send(kind).unwrap();
            made("c-1")
        };
        let response = receiver().receive_at(now, &headers, text(&case["body"]).as_bytes(), handler).await;
        assert_eq!(response.status().as_u16(), case["status"], "{}", case["name"]);
        assert_eq!(told.await.unwrap_or_default(), case["handled_as"], "{}", case["name"]);
    }
}

#[tokio::test]
async fn a_callback_is_handled_until_it_succeeds_and_then_no_more() {
    async fn panics(_: Received) -> Answer {
        panic!("a bug in the handler")
    }
    let receiver = receiver();
    assert_eq!(deliver(receiver.clone(), REPLY, |_| async { Err("disk full".into()) }).await.0, 500);
    assert_eq!(deliver(receiver.clone(), REPLY, panics).await.0, 500);
    assert_eq!(deliver(receiver.clone(), REPLY, |_| made("first")).await, answered("first"));
    assert_eq!(deliver(receiver, REPLY, |_| made("second")).await, answered("first"));
}

#[tokio::test]
async fn a_handler_outlives_its_request_and_holds_off_repeats() {
    let receiver = receiver();
    let (start, started) = oneshot::channel();
    let (finish, finished) = oneshot::channel();
    let request = tokio::spawn(deliver(receiver.clone(), REPLY, |_| async {
        start.send(()).unwrap();
        finished.await?;
        made("first").await
    }));
    started.await.unwrap();
    request.abort();
    assert!(request.await.unwrap_err().is_cancelled());

    let repeat = || deliver(receiver.clone(), REPLY, |_| made("second"));
    let mut answer = repeat().await;
    assert_eq!(answer.0, 503);
    finish.send(()).unwrap();
    while answer.0 == 503 {
        answer = repeat().await;
    }
    assert_eq!(answer, answered("first"));
}

#[tokio::test]
async fn history_is_answered_afresh() {
    let history = r#"{"type":"history","max_bytes":9,"id":"dlv_1","thread":"t","agent":"claude"}"#;
    let receiver = receiver();
    for answer in ["first", "second"] {
        assert_eq!(deliver(receiver.clone(), history, move |_| made(answer)).await, answered(answer));
    }
}

#[tokio::test]
async fn an_oversize_body_is_refused() {
    let body = format!("{REPLY}{}", " ".repeat(Receiver::MAX_BODY));
    assert_eq!(deliver(receiver(), &body, |_| made("first")).await.0, 413);
}

#[tokio::test]
async fn a_failing_store_matters_only_before_the_handler_runs() {
    struct Failing(Option<Claim>);
    impl DeliveryStore for Failing {
        fn claim<'a>(&'a self, _: &'a str) -> StoreFuture<'a, Claim> {
            Box::pin(async { self.0.clone().ok_or("down".into()) })
        }
        fn complete<'a>(&'a self, id: &'a str, _: &'a str) -> StoreFuture<'a, ()> {
            self.release(id)
        }
        fn release<'a>(&'a self, _: &'a str) -> StoreFuture<'a, ()> {
            Box::pin(async { Err("down".into()) })
        }
    }
    for (claim, status) in [(None, 500), (Some(Claim::Claimed), 200)] {
        let receiver = receiver().with_store(Arc::new(Failing(claim)));
        assert_eq!(deliver(receiver, REPLY, |_| made("first")).await.0, status);
    }
}
