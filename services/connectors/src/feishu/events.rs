//! Feishu's webhooks. The app's encrypt key both signs and encrypts them.

use std::collections::HashMap;
use std::sync::LazyLock;

use aes::Aes256;
use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeDecrypt, KeyIvInit};
use agenthub_protocol::event::{AnyEvent, Event};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::{Captures, Regex};
use reqwest::Method;
use ring::digest::{SHA256, digest};
use serde_json::Value;
use subtle::ConstantTimeEq;

use super::call;
use crate::hook::{Hook, Received, Verified, is_within};
use crate::incoming::{Remote, author, comment_text, fitted, key, may_mention, share_of_room};
use crate::site::Site;
use crate::text::{UNSEEN, pattern};
use crate::value::{list, nested, some_text, text};
use crate::{Error, Result};

/// Its last retry comes after some hours. A repeat is known by its id.
const SIGNED_WITHIN_SECS: u64 = 24 * 3600;
/// The one request that has no signature is this small, which leaves little to learn from its refusal.
const LARGEST_CHALLENGE: usize = 512;
const MOST_MENTIONS: usize = 200;

static MENTION_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r"@_user_[0-9]+"));

fn decrypt(hook: &Hook<'_>, secret: &str) -> Option<Value> {
    let sealed = BASE64_STANDARD.decode(hook.json().ok()?["encrypt"].as_str()?).ok()?;
    let (iv, blocks) = sealed.split_at_checked(16)?;
    let cipher =
        cbc::Decryptor::<Aes256>::new_from_slices(digest(&SHA256, secret.as_bytes()).as_ref(), iv).ok()?;
    serde_json::from_slice(&cipher.decrypt_padded_vec::<Pkcs7>(blocks).ok()?).ok()
}

fn is_challenge(payload: &Value) -> bool {
    payload["type"] == "url_verification"
}

pub(super) fn is_signed(hook: &Hook<'_>, secret: &str) -> bool {
    let [time, nonce, signature] =
        ["x-lark-request-timestamp", "x-lark-request-nonce", "x-lark-signature"].map(|it| hook.header(it));
    if signature.is_empty() {
        return hook.body.len() <= LARGEST_CHALLENGE
            && decrypt(hook, secret).is_some_and(|it| is_challenge(&it));
    }
    let expected = hex::encode(digest(
        &SHA256,
        &[time.as_bytes(), nonce.as_bytes(), secret.as_bytes(), hook.body].concat(),
    ));
    bool::from(expected.as_bytes().ct_eq(signature.as_bytes()))
        && time.parse().is_ok_and(|time| is_within(SIGNED_WITHIN_SECS, time))
}

/// Of a text, a rich message or a card, with `@` and a name in place of each mention's key.
pub(super) fn plain_text(content: &Value, mentions: &Value, name_of: impl Fn(&Value) -> String) -> String {
    let element = |it: &Value| match it["tag"].as_str() {
        // The space keeps its key from running into a digit.
        Some("at") => format!("{} ", text(&it["user_id"])),
        Some("code_block") => format!("\n```\n{}\n```\n", text(&it["text"]).trim_end()),
        Some("a") => format!("[{}]({})", text(&it["text"]), text(&it["href"])),
        _ => text(&it["text"]),
    };
    let lines =
        list(&content["content"]).iter().map(|line| list(line).iter().map(element).collect::<String>());
    let of_card = list(&content["body"]["elements"]).iter().map(|it| &it["content"]);
    let whole = [&content["title"], &content["text"]].into_iter().chain(of_card).filter_map(some_text);
    // Each key grows into a name, so both are bounded first.
    let keyed = comment_text(&Vec::from_iter(whole.chain(lines)).join("\n"));
    let names =
        list(mentions).iter().take(MOST_MENTIONS).map(|it| (text(&it["key"]), fitted(&name_of(it), 200)));
    let names: HashMap<_, _> = names.collect();
    let named = MENTION_KEY.replace_all(&keyed, |found: &Captures| {
        let key = found.get_match();
        let Some(name) = names.get(key.as_str()) else {
            return key.as_str().to_owned();
        };
        // Feishu lets a mention touch a word, where the hub would see an email address or another name.
        let gap = |next: Option<char>| if next.is_some_and(|c| c.is_ascii_alphanumeric()) { " " } else { "" };
        let (before, after) = (keyed[..key.start()].chars().next_back(), keyed[key.end()..].chars().next());
        format!("{}@{}{}", gap(before), name, gap(after))
    });
    comment_text(&named)
}

pub(super) async fn receive(site: &Site, Verified { hook, bot, secret }: Verified<'_>) -> Result<Received> {
    let payload = decrypt(hook, secret).ok_or_else(|| Error::refused("the event cannot be decrypted"))?;
    if is_challenge(&payload) {
        return Ok(Received::challenge(&payload["challenge"]));
    }
    let (sender, message) = (&payload["event"]["sender"], &payload["event"]["message"]);
    let (chat, id, is_direct) =
        (text(&message["chat_id"]), text(&message["message_id"]), message["chat_type"] == "p2p");
    // Other apps are not heard at all, since ours cannot be told from them: each app sees other ids.
    let is_wanted =
        payload["header"]["event_type"] == "im.message.receive_v1" && sender["sender_type"] == "user";
    if !is_wanted || !(is_direct || site.listens_to(&[&chat])) {
        return Ok(Received::default());
    }
    let (accounts, content) = (site.identities().await?, nested(&message["content"]));
    let body = plain_text(&content, &message["mentions"], |mention| {
        // Likewise, one of our apps knows another only by its name.
        let name = Some(text(&mention["name"])).filter(|_| mention["mentioned_type"] != "user");
        let by_id = accounts.iter().find(|(_, me)| mention["id"]["open_id"] == me.id);
        let account = by_id.or_else(|| accounts.iter().find(|(_, me)| name.as_ref() == Some(&me.name)));
        // A person whose name begins with an agent's is not that agent.
        account
            .map_or_else(|| format!("{UNSEEN}{}", text(&mention["name"])), |(bot, _)| bot.agent.to_string())
    });
    if !is_direct && !may_mention(&body) {
        return Ok(Received::default());
    }
    let user =
        some_text(&sender["sender_id"]["union_id"]).unwrap_or_else(|| text(&sender["sender_id"]["open_id"]));
    let is_colleague =
        sender["tenant_key"].is_string() && sender["tenant_key"] == payload["header"]["tenant_key"];
    let (by, thread) = (
        author(&user, "", is_colleague.then_some("member"), false)?,
        some_text(&message["root_id"]).unwrap_or_else(|| id.clone()),
    );
    let mut event = Event {
        channel: Some(key(&chat)?),
        direct: is_direct.then(|| bot.agent.to_string()),
        private: !is_direct,
        ..site.comment(&format!("{chat}/{thread}"), &id, by, &user, &body).await?
    };
    let elements = list(&content["content"]).iter().flat_map(list).chain([&content]);
    let keyed = |it: &Value| {
        ["file", "image"].into_iter().find_map(|kind| {
            Some((kind, some_text(&it[format!("{kind}_key")])?, some_text(&it["file_name"])))
        })
    };
    let (resources, mut files) = (Vec::from_iter(elements.filter_map(keyed)), Vec::new());
    for (kind, resource, name) in &resources {
        let download = call(site, bot, Method::GET, &["im", "v1", "messages", &id, "resources", resource])
            .await?
            .query(&[("type", kind)]);
        let name = name.clone().unwrap_or_else(|| resource.clone());
        files.push(Remote {
            name,
            media_type: None,
            bytes: share_of_room(resources.len()),
            url: None,
            download: Some(download),
        });
    }
    site.attach_files(&mut event, files).await;
    Ok(Received::of([AnyEvent::InThread(event)]))
}
