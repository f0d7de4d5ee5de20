//! One mention in a new thread, as each platform sends it, and padded to the size that it has there.

use aes::Aes256;
use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeEncrypt, KeyIvInit};
use agenthub_protocol::connector::ConnectorKind::{self, *};
use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};
use ring::hmac;
use serde_json::{Value, json};

pub const SECRET: &str = "secret";

pub struct Mention {
    pub number: u32,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

/// Fields that the connector does not read, of about 60 bytes each.
fn unread(count: usize) -> Value {
    (0..count)
        .map(|it| (format!("field_{it}_url"), json!("https://example.com/owner/repository/path")))
        .collect()
}

fn hex_hmac(signed: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), signed.as_bytes()))
}

/// With no kind, a native event.
pub fn mention(kind: Option<ConnectorKind>, number: u32) -> Result<Mention> {
    let (text, now) = (format!("@claude {}", "The refund is wrong. ".repeat(24)), jiff::Timestamp::now());
    let (id, secs, millis) = (number.to_string(), now.as_second(), now.as_millisecond());
    let body = match kind {
        None | Some(Feed) => {
            json!({"type": "comment", "id": id, "thread": id, "author": {"id": 7, "role": "member"}, "text": text})
        }
        Some(Mattermost) => {
            let post = json!({"id": id, "channel_id": "c", "user_id": "7", "message": text, "create_at": millis, "props": unread(5)});
            json!({"event": "posted", "data": {"channel_type": "O", "channel_name": "dev", "post": post.to_string()}})
        }
        Some(kind @ (Gitea | Github)) => json!({
            "action": "created", "issue": {"number": number, "title": "Refund"}, "sender": {"id": 7},
            "comment": {"id": number, "body": text, "user": {"id": 7, "login": "bob"}},
            "repository": {"full_name": "acme/shop", "private": true, "more": unread(if kind == Github { 170 } else { 95 })},
        }),
        Some(Slack) => {
            json!({"event": {"type": "message", "channel": "C1", "ts": id, "user": "7", "text": text}, "more": unread(12)})
        }
        Some(Linear) => json!({
            "type": "AgentSessionEvent", "action": "created", "organizationId": "team", "webhookTimestamp": millis, "more": unread(20),
            "agentSession": {"id": id, "creatorId": "7", "comment": {"body": text, "userId": "7"}},
        }),
        Some(Discourse) => {
            json!({"post": {"id": number, "topic_id": number, "post_type": 1, "user_id": 7, "moderator": true, "raw": text, "more": unread(30)}})
        }
        Some(Zulip) => json!({"id": number, "message": {
            "id": number, "type": "stream", "stream_id": 1, "subject": id, "sender_id": 7, "content": text, "more": unread(5),
        }}),
        Some(Feishu) => {
            let message = json!({"message_id": id, "chat_id": "c", "content": json!({"text": text}).to_string(), "more": unread(8)});
            let sender = json!({"sender_type": "user", "tenant_key": "team", "sender_id": {"open_id": "7"}});
            let event = json!({"header": {"event_type": "im.message.receive_v1", "tenant_key": "team"}, "event": {"sender": sender, "message": message}});
            let cipher = cbc::Encryptor::<Aes256>::new_from_slices(
                digest(&SHA256, SECRET.as_bytes()).as_ref(),
                &[0; 16],
            )?;
            json!({"encrypt": BASE64_STANDARD.encode([&[0; 16], &cipher.encrypt_padded_vec::<Pkcs7>(event.to_string().as_bytes())[..]].concat())})
        }
    };
    let (body, secs) = (body.to_string(), secs.to_string());
    let headers = match kind {
        Some(Gitea | Github) => vec![
            ("x-github-event", "issue_comment".to_owned()),
            ("x-hub-signature-256", format!("sha256={}", hex_hmac(&body))),
        ],
        Some(Slack) => vec![
            ("x-slack-signature", format!("v0={}", hex_hmac(&format!("v0:{secs}:{body}")))),
            ("x-slack-request-timestamp", secs),
        ],
        Some(Linear) => vec![("linear-signature", hex_hmac(&body))],
        Some(Discourse) => {
            vec![
                ("x-discourse-event", "post_created".to_owned()),
                ("x-discourse-event-signature", format!("sha256={}", hex_hmac(&body))),
            ]
        }
        Some(Feishu) => {
            let signature = hex::encode(digest(&SHA256, format!("{secs}n{SECRET}{body}").as_bytes()));
            vec![
                ("x-lark-signature", signature),
                ("x-lark-request-timestamp", secs),
                ("x-lark-request-nonce", "n".to_owned()),
            ]
        }
        _ => Vec::new(),
    };
    Ok(Mention { number, headers, body })
}
