//! Linear's agent sessions. Each agent is an OAuth app, and a thread is a session.

use std::time::Duration;

use agenthub_protocol::action::ActivityKind;
use agenthub_protocol::callback::{Callback, CallbackAnswer, CallbackBody};
use agenthub_protocol::connector::Checkup;
use agenthub_protocol::event::{AnyEvent, Author, Comment, Event};
use async_trait::async_trait;
use reqwest::Method;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::error::unless_refused;
use crate::hook::{Hook, Received, Verified, has_hmac, is_within};
use crate::http::{self, is_code, posted};
use crate::incoming::{author, comment_text, fitted, key};
use crate::platform::{At, Identity, Platform};
use crate::site::{Bot, ROLES_LAST, Site};
use crate::text::{split, without_broadcasts};
use crate::value::{list, millis, some_text, text};
use crate::{Error, Result};

const SCOPES: &str = "read,write,app:mentionable,app:assignable";
/// Far less than a token's life. One that ends sooner is replaced when it is refused.
const TOKEN_LASTS: Duration = Duration::from_hours(12);
const LONGEST_POST: usize = 240_000;
/// Linear's own verifier allows a minute, which a drifting clock soon exceeds. A repeat is known by its id.
const SIGNED_WITHIN_SECS: u64 = 300;
const DELEGATED: &str = "This issue was delegated to you. Work on it.";
const MENTIONED: &str = "You were mentioned on this issue. The material has the comment.";
/// How the comment begins that Linear writes for a session that has no thread of its own.
const STUB: &str = "This thread is for an agent session with";

pub(crate) struct Linear;

/// With an `id`, the account's token is the app's client secret. Without, it is an access token.
async fn access_token(site: &Site, bot: &Bot) -> Result<String> {
    if bot.account.id.is_none() {
        return Ok(bot.token().to_owned());
    }
    let grant = async {
        let form = [
            ("grant_type", "client_credentials"),
            ("scope", SCOPES),
            ("client_id", bot.id()),
            ("client_secret", bot.token()),
        ];
        match http::json(site.request(Method::POST, &["oauth", "token"])?.form(&form)).await {
            Err(Error::Refused(why)) => Err(Error::Unauthorized(why)),
            answer => Ok(text(&answer?["access_token"])),
        }
    };
    site.remember(format!("token {}", bot.agent), TOKEN_LASTS, grant).await
}

async fn query_with(site: &Site, token: &str, request: &Value) -> Result<Value> {
    let answer =
        http::send(site.request(Method::POST, &["graphql"])?.bearer_auth(token).json(request)).await?;
    let body = answer.json().unwrap_or_default();
    // Linear's documentation goes by an error's `code`, and its SDK by its `type`.
    let about = &body["errors"][0]["extensions"];
    let names = ["code", "type"].map(|field| text(&about[field]).to_uppercase().replace(' ', "_"));
    let is = |wanted: &[&str]| names.iter().any(|name| wanted.contains(&name.as_str()));
    let code = names.iter().find(|it| is_code(it)).cloned().unwrap_or_default();
    if is(&["AUTHENTICATION_ERROR"]) {
        Err(Error::Unauthorized(code))
    } else if is(&["RATELIMITED", "INTERNAL_SERVER_ERROR", "INTERNAL_ERROR", "NETWORK_ERROR", "LOCK_TIMEOUT"])
    {
        Err(Error::Failed { reason: code, retry_after_secs: answer.failure().retry_after_secs() })
    } else if !answer.status.is_success() {
        Err(answer.failure())
    } else if body["errors"].is_array() {
        Err(Error::refused(format_args!("the query was refused: {code}")))
    } else if body["data"].is_object() {
        Ok(body["data"].clone())
    } else {
        Err(Error::failed("the answer has no data; is the URL right?"))
    }
}

async fn query(site: &Site, bot: &Bot, query: &str, variables: Value) -> Result<Value> {
    let request = json!({"query": query, "variables": variables});
    let result = query_with(site, &access_token(site, bot).await?, &request).await;
    if bot.account.id.is_none() {
        return result;
    }
    // An expired token is replaced at once, since a session's first activity is due in 10 seconds.
    match site.forget_if_unauthorized(result) {
        Err(Error::Unauthorized(_)) => query_with(site, &access_token(site, bot).await?, &request).await,
        result => result,
    }
}

/// What `creator` asked for in starting a session. Another's words would borrow their role, so stay material.
async fn request_of(site: &Site, bot: &Bot, payload: &Value, creator: Option<&str>) -> Result<String> {
    let session = &payload["agentSession"];
    let own =
        |body: &Value, by: &Value| some_text(body).filter(|_| creator.is_some() && by.as_str() == creator);
    // `comment` is the root of the session's thread, which a mention in a reply is not.
    if let Some(id) = some_text(&session["sourceCommentId"]) {
        let about = "query($id: String!) { comment(id: $id) { body user { id } } }";
        let found = unless_refused(query(site, bot, about, json!({"id": id})).await)?.unwrap_or_default();
        let source = &found["comment"];
        return Ok(own(&source["body"], &source["user"]["id"]).unwrap_or_else(|| MENTIONED.to_owned()));
    }
    if !list(&payload["previousComments"]).is_empty() {
        return Ok(MENTIONED.to_owned());
    }
    let root = own(&session["comment"]["body"], &session["comment"]["userId"]);
    Ok(root.filter(|it| !it.starts_with(STUB)).unwrap_or_else(|| DELEGATED.to_owned()))
}

/// With the address by which the list of users can name them.
async fn author_of(site: &Site, bot: &Bot, id: Option<String>) -> Result<(Author, String)> {
    // An automation started it.
    let Some(id) = id else { return Ok((author("linear", "Linear", None, true)?, String::new())) };
    let look_up = async {
        let about = "query($id: String!) { user(id: $id) { name email owner admin guest app } }";
        let found = unless_refused(query(site, bot, about, json!({"id": id})).await)?.unwrap_or_default();
        let user = &found["user"];
        let ranks = [
            (user["guest"] == true, "guest"),
            (user["owner"] == true, "owner"),
            (user["admin"] == true, "admin"),
            (user.is_object(), "member"),
        ];
        let role = ranks.into_iter().find(|(has, _)| *has).map(|(_, role)| role);
        Ok((author(&id, &text(&user["name"]), role, user["app"] == true)?, text(&user["email"])))
    };
    site.remember(format!("user {id}"), ROLES_LAST, look_up).await
}

/// The activity's content, and whether the next one replaces it.
fn contents(body: &CallbackBody) -> Vec<(Value, bool)> {
    let of = |kind: &str, text: &str| json!({"type": kind, "body": text});
    match body {
        CallbackBody::Activity { kind: ActivityKind::Action, text } => {
            vec![(
                json!({"type": "action", "action": "Running", "parameter": without_broadcasts(text)}),
                false,
            )]
        }
        CallbackBody::Activity { kind, text } => {
            vec![(of(&kind.to_string(), &without_broadcasts(text)), false)]
        }
        CallbackBody::Reply(reply) => {
            let kind = match reply.notice.as_deref() {
                // A thought shows the session as active, so it is only for what another activity must follow.
                Some("placeholder" | "offline" | "parked") => "thought",
                Some("approval" | "question") => "elicitation",
                Some("failed" | "expired" | "wake_budget" | "hop_limit") => "error",
                _ => "response",
            };
            let is_passing = reply.notice.as_deref() == Some("placeholder");
            split(&without_broadcasts(&reply.text), LONGEST_POST)
                .iter()
                .map(|part| (of(kind, part), is_passing))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// The same on every try, so Linear takes it once.
fn activity_id(marker: &str) -> String {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&digest(&SHA256, marker.as_bytes()).as_ref()[..16]);
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

#[async_trait]
impl Platform for Linear {
    async fn identify(&self, site: &Site, bot: &Bot) -> Result<Identity> {
        let me = &query(site, bot, "query { viewer { id displayName organization { id } } }", json!({}))
            .await?["viewer"];
        Ok(Identity {
            id: text(&me["id"]),
            name: text(&me["displayName"]),
            team: text(&me["organization"]["id"]),
        })
    }

    async fn check(&self, _: &Site, hook_url: &str, _: bool, checkup: &mut Checkup) -> Result<()> {
        checkup
            .notes
            .push(format!("In each app, set the webhook URL to {hook_url}, with agent session events."));
        Ok(())
    }

    fn is_signed(&self, hook: &Hook<'_>, secret: &str) -> bool {
        has_hmac(hook.header("linear-signature"), "", secret, hook.body)
            && hook
                .json()
                .is_ok_and(|it| is_within(SIGNED_WITHIN_SECS, millis(&it["webhookTimestamp"]) / 1000))
    }

    async fn receive(&self, site: &Site, Verified { hook, bot, .. }: Verified<'_>) -> Result<Received> {
        let payload = hook.json()?;
        let (session, activity, issue) =
            (&payload["agentSession"], &payload["agentActivity"], &payload["agentSession"]["issue"]);
        // Another workspace may have installed the app.
        let is_wanted = payload["type"] == "AgentSessionEvent"
            && payload["organizationId"] == site.identity(bot).await?.team;
        if !is_wanted || !site.listens_to(&[&text(&issue["teamId"]), &text(&issue["team"]["key"])]) {
            return Ok(Received::default());
        }
        let (id, by, body) = match payload["action"].as_str() {
            Some("created") => {
                let by = some_text(&session["creator"]["id"]).or_else(|| some_text(&session["creatorId"]));
                let body = request_of(site, bot, payload, by.as_deref()).await?;
                (&session["id"], by, body)
            }
            Some("prompted") if activity["signal"] == "stop" => {
                (&activity["id"], some_text(&activity["userId"]), "/stop".to_owned())
            }
            Some("prompted") => {
                (&activity["id"], some_text(&activity["userId"]), text(&activity["content"]["body"]))
            }
            _ => return Ok(Received::default()),
        };
        let (by, email) = author_of(site, bot, by).await?;
        let linear = author("linear", "Linear", None, true)?;
        let material = some_text(&payload["promptContext"]).or_else(|| some_text(&issue["description"]));
        let event =
            Event {
                direct: Some(bot.agent.to_string()),
                private: true,
                channel: some_text(&issue["id"]).map(key).transpose()?,
                title: some_text(&issue["title"])
                    .map(|title| fitted(&format!("{} {title}", text(&issue["identifier"])), 1000)),
                url: some_text(&issue["url"]),
                context: Vec::from_iter(material.filter(|_| payload["action"] == "created").map(|it| {
                    Comment { id: None, author: linear, text: comment_text(&it), attachments: Vec::new() }
                })),
                ..site.comment(&text(&session["id"]), &text(id), by, &email, &body).await?
            };
        Ok(Received::of([AnyEvent::InThread(event)]))
    }

    async fn deliver(
        &self,
        At { site, bot, thread, .. }: At<'_>,
        callback: &Callback,
        is_retry: bool,
    ) -> Result<CallbackAnswer> {
        let mut first = None;
        for (number, (content, ephemeral)) in contents(&callback.body).into_iter().enumerate() {
            let id = activity_id(&format!("{}-{number}", callback.id));
            let find = "query($id: String!) { agentActivity(id: $id) { id } }";
            let earlier = if is_retry {
                unless_refused(query(site, bot, find, json!({"id": id})).await)?
            } else {
                None
            };
            if !earlier.is_some_and(|it| it["agentActivity"].is_object()) {
                let create = "mutation($input: AgentActivityCreateInput!) { agentActivityCreate(input: $input) { success } }";
                let input =
                    json!({"id": id, "agentSessionId": thread, "content": content, "ephemeral": ephemeral});
                let made = query(site, bot, create, json!({"input": input})).await?;
                if made["agentActivityCreate"]["success"] != true {
                    return Err(Error::failed("the activity was not created"));
                }
            }
            first.get_or_insert(id);
        }
        Ok(posted(&json!(first), None))
    }
}
