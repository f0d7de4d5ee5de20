//! A bad request gets a specific refusal and leaves no trace.

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::harness::{Answer, Backend, Hub, Stage, assert_has, mention, on_every_backend, with, within};

on_every_backend!(
    bad_content_is_refused_by_name,
    only_a_fresh_signature_over_the_exact_request_passes,
    a_body_holds_one_mebibyte,
    a_wrong_path_or_method_gets_a_problem_document,
);

const MIB: usize = 1 << 20;

async fn assert_no_runs(hub: &Hub) {
    assert_has(&hub.owner().list("/v1/runs").await.into(), json!([]));
}

async fn only_a_fresh_signature_over_the_exact_request_passes(backend: Backend) {
    let stage = Stage::new(backend).await;
    let chat = stage.hub.platform("chat", json!({})).await;
    let sender = stage.tracker.sender();
    let body = mention("t").to_string();
    let good = sender.headers("msg_1", 0, &body);
    let send = async |headers| Answer::to(sender.request(headers, &body)).await;
    let changed = |name: &'static str, value: &str| {
        let mut headers = good.clone();
        headers.insert(name, value.parse().unwrap());
        headers
    };
    let foreign = chat.sender().headers("msg_1", 0, &body);
    let foreign = |name| foreign[name].to_str().unwrap();

    Answer::to(sender.request(good.clone(), &format!("{body} "))).await.problem(401, "invalid_signature");
    for (name, value) in [
        ("webhook-id", "msg_2"),
        ("webhook-signature", foreign("webhook-signature")),
        ("webhook-signature", "v1,"),
        ("webhook-signature", "not a signature"),
        ("agenthub-key", foreign("agenthub-key")),
    ] {
        send(changed(name, value)).await.problem(401, "invalid_signature");
    }
    for (name, value) in [
        ("agenthub-key", "0123456789abcdef"),
        ("webhook-timestamp", "yesterday"),
        ("webhook-timestamp", "-9223372036854775808"),
    ] {
        send(changed(name, value)).await.expect(401);
    }
    for name in ["webhook-id", "webhook-timestamp", "webhook-signature", "agenthub-key"] {
        let mut headers = good.clone();
        headers.remove(name);
        send(headers).await.expect(401);
    }
    for skew in [-310, 330] {
        send(sender.headers("msg_1", skew, &body)).await.problem(401, "stale_timestamp");
    }
    assert_no_runs(&stage.hub).await;

    for skew in [-270, 290] {
        send(sender.headers("msg_1", skew, &body)).await.expect(202);
    }
    let among_others =
        format!("v1a,AAAA {} {}", foreign("webhook-signature"), good["webhook-signature"].to_str().unwrap());
    send(changed("webhook-signature", &among_others)).await.expect(202);
}

#[tokio::test]
async fn a_callback_cannot_be_replayed_as_an_event() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    stage.cycle("t", "@claude again").await;
    let callback = stage.tracker.wait_for_tries(json!({}), 1).await.remove(0);
    let sender = stage.tracker.sender();
    let mut headers = sender.headers("unused", 0, "");
    for name in ["webhook-id", "webhook-timestamp", "webhook-signature"] {
        headers.insert(name, callback.headers[name].clone());
    }
    Answer::to(sender.request(headers, str::from_utf8(&callback.raw).unwrap())).await.expect(422);
}

async fn bad_content_is_refused_by_name(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    for (changes, field) in [
        (json!({"type": "reply"}), "type"),
        (json!({"thread": null}), "thread"),
        (json!({"thread": ""}), "thread"),
        (json!({"thread": "é".repeat(257)}), "thread"),
        (json!({"id": 1.5}), "id"),
        (json!({"author": {"role": "owner"}}), "author.id"),
        (json!({"text": 7}), "text"),
        (json!({"text": "@claude a\0b"}), "text"),
        (json!({"thread": "a\0b"}), "thread"),
        (json!({"author": {"id": 1, "role": "member", "name": "\0"}}), "author.name"),
        (json!({"context": [{"author": {"id": 1}}]}), "context[0].text"),
    ] {
        stage.tracker.send(&with(mention("t"), changes)).await.invalid(field);
    }

    let nested = format!("{{\"x\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let lone_surrogate = mention("t").to_string().replace("refund", r"\ud800");
    for body in ["", "{\"type\":", "[]", "type=comment", &nested, &lone_surrogate] {
        Answer::to(stage.tracker.sender().signed(body)).await.problem(400, "malformed_request");
    }
    for path in ["/v1/runs?thread=a%00b", "/v1/ledger?cursor=nonsense", "/v1/agents/a%00b", "/v1/runs/%ff"] {
        let refusal = stage.hub.owner().get(path).await;
        assert!(
            [400, 404, 422].contains(&refusal.status) && refusal.body["code"].is_string(),
            "{path}: {refusal:?}"
        );
    }
    assert_no_runs(&stage.hub).await;
    stage.cycle("t", "Still serving.").await;
}

async fn a_body_holds_one_mebibyte(backend: Backend) {
    let stage = Stage::new(backend).await;
    let event = mention("t").to_string();
    let padded = |size: usize| event.clone() + &" ".repeat(size - event.len());
    let sender = stage.tracker.sender();

    // The length alone is enough: the hub does not wait for the body.
    let head = head_of(&stage, &padded(MIB + 1), &format!("content-length: {}", MIB + 1));
    let chunked = head_of(&stage, &padded(MIB + 1), "transfer-encoding: chunked");
    for request in [head, format!("{chunked}{:x}\r\n{}", MIB + 1, padded(MIB + 1))] {
        // Only to the end of the problem document: a proxy would not hang up before the request is whole.
        let (mut socket, mut answer) = (BufReader::new(send(&stage.hub, &request).await), Vec::new());
        within("an answer", socket.read_until(b'}', &mut answer)).await.unwrap();
        let answer = String::from_utf8(answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("too_large"), "{answer}");
    }
    assert_no_runs(&stage.hub).await;

    Answer::to(sender.signed(&padded(MIB))).await.expect(202);
}

#[tokio::test]
async fn deeply_nested_markdown_is_only_text() {
    let stage = Stage::new(Backend::Sqlite).await;
    for opening in [">", "- ", "[", "*a ", "<b>", "`a", "@"] {
        let words = format!("@claude\n\n{}", opening.repeat(50_000));
        stage.tracker.wake(&with(mention(opening), json!({"text": words}))).await;
    }
}

#[tokio::test]
async fn a_slow_sender_is_cut_off_and_holds_up_nobody() {
    let hub = Hub::builder(Backend::Sqlite).config("server.read_timeout_secs", "2").start().await;
    let stage = Stage::on(hub).await;
    let body = mention("slow").to_string();
    let head = head_of(&stage, &body, &format!("content-length: {}", body.len()));
    let half_a_body = format!("{head}{}", &body[..10]);

    let (silent, half_head, half_body, _) = tokio::join!(
        exchange(&stage.hub, ""),
        exchange(&stage.hub, &head[..30]),
        exchange(&stage.hub, &half_a_body),
        async { stage.tracker.wake(&mention("prompt")).await },
    );
    for answer in [silent, half_head] {
        assert!(answer.is_empty() || answer.starts_with("HTTP/1.1 408"), "{answer}");
    }
    assert!(half_body.starts_with("HTTP/1.1 408") && half_body.contains("request_timeout"), "{half_body}");
    assert_has(&stage.hub.owner().list("/v1/runs").await.into(), json!([{"thread": "prompt"}]));
}

async fn a_wrong_path_or_method_gets_a_problem_document(backend: Backend) {
    let hub = Hub::start(backend).await;
    hub.owner().get("/v1/nowhere").await.problem(404, "not_found");
    hub.owner().get("/v1/events").await.problem(405, "method_not_allowed");
    hub.owner().delete("/v1/settings").await.problem(405, "method_not_allowed");
}

/// The head of a signed event, written by hand.
fn head_of(stage: &Stage, body: &str, length_header: &str) -> String {
    let url = url::Url::parse(&format!("{}/v1/events", stage.hub.url())).unwrap();
    let mut head =
        format!("POST {} HTTP/1.1\r\nhost: {}\r\nconnection: close\r\n", url.path(), url.authority());
    for (name, value) in &stage.tracker.sender().headers("msg_1", 0, body) {
        head += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    format!("{head}{length_header}\r\n\r\n")
}

/// Sends these bytes and no more.
async fn send(hub: &Hub, request: &str) -> TcpStream {
    let url = url::Url::parse(hub.url()).unwrap();
    let mut socket = TcpStream::connect(url.authority()).await.unwrap();
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

/// Sends them, and reads until the hub hangs up.
async fn exchange(hub: &Hub, request: &str) -> String {
    let mut socket = send(hub, request).await;
    let mut answer = Vec::new();
    // A reset is hanging up too.
    let _ = within("the hub to hang up", socket.read_to_end(&mut answer)).await;
    String::from_utf8(answer).unwrap()
}
