//! What the comment page of `agenthub up` refuses.

use axum::http::Method;
use serde_json::json;

use super::shell::assert_says;
use super::up_session::{Up, repository, user};
use crate::harness::{Answer, Sender, assert_has};

#[tokio::test]
async fn only_the_page_itself_with_the_key_can_read_or_post() {
    let shell = user().await;
    let up = Up::start(&shell, &repository(&shell, "shop").await).await;
    let comment = json!({"text": "a note"});

    for stranger in [up.stranger.clone(), up.stranger.bearer(""), up.stranger.bearer(&up.key[1..])] {
        stranger.get("/api/view").await.expect(401);
        stranger.post("/api/comments", comment.clone()).await.expect(401);
    }
    for (header, value) in [
        ("host", "rebound.example"),
        ("host", "127.0.0.1.rebound.example"),
        ("origin", "https://site.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ] {
        for (method, path) in
            [(Method::GET, "/"), (Method::GET, "/api/view"), (Method::POST, "/api/comments")]
        {
            Answer::to(up.page().request(method, path).header(header, value).json(&comment))
                .await
                .expect(403);
        }
    }
    assert_has(&up.view(1).await, json!({"threads": []}));

    let own = up.page().request(Method::POST, "/api/comments").header("origin", up.stranger.url());
    Answer::to(own.json(&comment)).await.expect(201);
    let page = up.stranger.get("/").await;
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert_says(policy, &["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"]);
    assert!(!page.expect(200).to_string().contains(&up.key));
}

#[tokio::test]
async fn forged_callbacks_and_unusable_comments_are_not_stored() {
    let shell = user().await;
    let up = Up::start(&shell, &repository(&shell, "shop").await).await;
    let thread = up.post(None, "a note").await;

    let forged = json!({"type": "reply", "id": "dlv_1", "thread": "thread-1", "agent": "echo", "text": "hi"});
    up.page().post("/callback", forged.clone()).await.expect(401);
    let headers = Sender::new(&up.stranger, "whsec_Zm9yZ2Vk").headers("dlv_1", 0, &forged.to_string());
    let signed = up.stranger.request(Method::POST, "/callback").headers(headers).body(forged.to_string());
    Answer::to(signed).await.expect(401);

    let longest = "\u{1}".repeat(128 << 10);
    for (comment, status) in [
        (json!({"thread": thread, "text": " \n"}), 422),
        (json!({"thread": thread, "text": "a\0b"}), 422),
        (json!({"thread": thread, "text": format!("{longest}a")}), 413),
        (json!({"thread": 7, "text": "a"}), 404),
    ] {
        up.page().post("/api/comments", comment).await.expect(status);
    }
    up.post(Some(thread), &longest).await;
    up.entries(thread, json!([{"text": "a note"}, {"notification": {"state": "accepted"}}])).await;
}
