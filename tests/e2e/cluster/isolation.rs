//! Every operation in the OpenAPI file, called with a neighbour's credentials and with a neighbour's ids.

use axum::http::StatusCode;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{
    Answer, Client, Cluster, Daemon, Instance, Sender, Stage, eventually, mention, text, until,
};

const DOCUMENT: &str = include_str!("../../../proto/public/openapi.json");
/// The connectors' own tests call it with wrong signatures.
const HOOKS: &str = "/v1/hooks/{name}";
const OPEN_TO_ALL: [&str; 2] = ["/v1", "/v1/transfer/identity"];
/// These work only in the middle of a move, or with a connector, whose tests make the calls that succeed.
const REFUSED_HERE: [&str; 4] =
    ["/v1/platforms/{name}/check", "/v1/transfer/read", "/v1/transfer/write", "/v1/transfer/spool"];

fn schedule(platform: &str) -> Value {
    json!({"platform": platform, "thread": format!("{platform}:leap"), "agent": "claude", "cron": "0 0 29 2 *", "text": "Hi."})
}

/// An instance with one of everything. Whatever it can name is named after it.
struct Tenant {
    name: String,
    stage: Stage<Instance>,
    running: Value,
    failed: Value,
    delivery: Value,
    pairing: Value,
    watch: Value,
    approval: Value,
}

impl Tenant {
    async fn furnish(cluster: &Cluster, name: &str) -> Self {
        let hub = cluster.instance(name).await;
        let tracker = hub.platform(name, json!({"agents": ["claude"]})).await;
        tracker.answer_with(|_| async { (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]) });
        hub.owner().put(&format!("/v1/agents/{name}"), json!({})).await.expect(201);
        let laptop = hub.daemon(name, &["claude"]).await;
        let mut stage = Stage { link: laptop.connect().await, hub, tracker, laptop };

        let failed = stage.start_run(&format!("{name}:failed")).await;
        assert!(stage.link.finish(&failed, json!({"outcome": "failed"})).await);
        let running = stage.start_run(&format!("{name}:running")).await;
        let delivery = eventually("a callback that waits", async || {
            stage.hub.owner().list("/v1/deliveries").await.pop().filter(|delivery| delivery["attempts"] == 1)
        })
        .await;
        let pairing = stage.hub.owner().trigger(&format!("/v1/daemons/{name}/pair")).await.expect(200);
        stage.hub.owner().put(&format!("/v1/schedules/{name}"), schedule(name)).await.expect(201);
        let watch =
            stage.hub.owner().trigger(&format!("/v1/runs/{}/watch", text(&failed["run"]))).await.expect(200);
        // Its source is another platform, since what a rule names cannot be deleted.
        let source = stage.hub.platform("source", json!({"agents": []})).await;
        let post = json!({"type": "post", "platform": "source", "text": "{{ subject }}", "approval": {}});
        stage.hub.settings(json!({"retain_text_days": 1})).await;
        let rules = json!({"rules": [{"name": name, "from": ["source"], "actions": [post]}]});
        stage.hub.owner().put("/v1/rules", rules).await.expect(200);
        source.notify(&json!({"type": "trigger", "kind": format!("{name}:trigger")})).await;
        let approval = stage.hub.owner().list("/v1/approvals").await.remove(0);
        Self { name: name.to_owned(), stage, running, failed, delivery, pairing, watch, approval }
    }

    fn credentials(&self) -> Credentials<'_> {
        Credentials {
            owner: self.stage.hub.owner_token(),
            daemon: &self.stage.laptop.token,
            run: text(&self.running["token"]),
            watch: text(&self.watch["token"]),
            code: text(&self.pairing["code"]),
            signature: &self.stage.tracker.sender().secret,
        }
    }

    /// All that its owner and its provider can see of it.
    async fn state(&self, cluster: &Cluster) -> Vec<Value> {
        let mut state = vec![self.stage.hub.owner().get("/v1/settings").await.expect(200)];
        state.push(self.stage.hub.owner().get("/v1/rules").await.expect(200));
        for list in
            ["agents", "daemons", "platforms", "runs", "deliveries", "schedules", "approvals", "ledger"]
        {
            state.push(self.stage.hub.owner().list(&format!("/v1/{list}")).await.into());
        }
        state.push(cluster.provider().list("/provider/v1/audit").await.into());
        state
    }

    fn assert_absent_from(&self, answer: &Answer, operation: &str) {
        let ids = [&self.running["run"], &self.failed["run"], &self.delivery["id"]].map(text);
        // A refusal may repeat what was asked for.
        let body = if answer.status < 300 { answer.body.to_string() } else { String::new() };
        for private in ids.into_iter().chain([&*format!("{}:", self.name), self.stage.tracker.callback_url()])
        {
            assert!(!body.contains(private), "{operation} gave away {private}: {body}");
        }
    }
}

#[derive(Clone, Copy)]
struct Credentials<'a> {
    owner: &'a str,
    daemon: &'a str,
    run: &'a str,
    watch: &'a str,
    code: &'a str,
    signature: &'a str,
}

/// One operation, aimed at what one tenant has.
struct Call {
    method: Method,
    path: String,
    scheme: String,
    body: Option<Value>,
}

impl Call {
    fn aimed_at(tenant: &Tenant, method: &str, template: &str, operation: &Value) -> Self {
        let id = match template {
            "/v1/runs/{id}/retry" => &tenant.failed["run"],
            _ if template.starts_with("/v1/runs/") => &tenant.running["run"],
            _ if template.starts_with("/v1/deliveries/") => &tenant.delivery["id"],
            _ => &json!("{id}"),
        };
        let path = template.replace("{name}", &tenant.name).replace("{id}", text(id)).replace("{key}", "k");
        let path = path
            .replace("{code}", text(&tenant.approval["code"]))
            .replace("{event}", text(&tenant.approval["event"]));
        let path = path.replace("/why", &format!("/why?id={}", text(&tenant.running["run"])));
        assert!(!path.contains('{'), "teach this test what goes into {template}");

        let body = operation.get("requestBody").map(|_| match (method, template) {
            ("post", "/v1/events") => mention("t"),
            ("post", "/v1/run/actions") => json!({"type": "reply", "text": "Hi."}),
            ("put", "/v1/run/questions/{key}") => json!({"kind": "approval", "text": "ls"}),

            ("put", "/v1/schedules/{name}") => schedule(&tenant.name),
            ("put", "/v1/agents/{name}") => json!({"scope": "channel"}),
            ("put", "/v1/daemons/{name}") => json!({"agents": ["codex"]}),
            ("put", "/v1/platforms/{name}") => {
                json!({"callback": "https://callback.invalid/", "visibility": "public", "agents": ["claude"]})
            }
            ("post", "/v1/platforms/{name}/pull" | "/v1/platforms/{name}/check") => json!({}),
            ("post", "/v1/deliveries/{id}/report") => json!({"attempt": 1, "status": 204}),
            ("put", "/v1/rules") => json!({"rules": []}),
            ("post", "/v1/ledger/replay" | "/v1/ledger/replay/{event}") => json!({}),
            ("post", "/v1/transfer") => json!({"step": "copy"}),
            ("post", _) if template.starts_with("/v1/transfer/") => json!({}),
            ("patch", "/v1/settings") => json!({"hop_limit": 1}),
            ("post", _) if template.ends_with("/rotate") => json!({"overlap_secs": 0}),
            ("post", "/provider/v1/instances") => json!({"name": "newcomer"}),
            ("patch", "/provider/v1/instances/{name}") => json!({"plan": "standard"}),
            ("put", "/provider/v1/plans/{name}") => json!({"daemons": 1}),
            _ => panic!("teach this test the body of {method} {template}"),
        });
        let schemes = operation["security"][0].as_object();
        let scheme =
            schemes.unwrap_or_else(|| panic!("{method} {template} asks for no credential")).keys().next();
        Self { method: method.to_uppercase().parse().unwrap(), path, scheme: scheme.unwrap().clone(), body }
    }

    async fn send(&self, to: &Client, credentials: Credentials<'_>) -> Answer {
        match self.scheme.as_str() {
            "owner" | "spool" => self.with_token(to, credentials.owner).await,
            "run" => self.with_token(to, credentials.run).await,
            "watch" => self.with_token(to, credentials.watch).await,
            "pairing" => self.with_token(to, credentials.code).await,
            "signature" if self.path == "/v1/events" => {
                Sender::new(to, credentials.signature).send(self.body.as_ref().unwrap()).await
            }
            "daemon" if self.path == "/v1/daemon" => {
                let status = Daemon::new(to.url(), credentials.daemon, &[]).handshake().await;
                Answer { status, headers: Default::default(), body: Value::Null }
            }
            scheme => panic!("teach this test to call {} with {scheme}", self.path),
        }
    }

    async fn with_token(&self, to: &Client, token: &str) -> Answer {
        let request = to.bearer(token).request(self.method.clone(), &self.path);
        Answer::to(self.body.iter().fold(request, |request, body| request.json(body))).await
    }
}

#[tokio::test]
async fn no_operation_shows_or_changes_anything_of_another_instance() {
    let document: Value = serde_json::from_str(DOCUMENT).unwrap();
    let mut operations = Vec::new();
    for (template, methods) in document["paths"].as_object().unwrap() {
        if !OPEN_TO_ALL.contains(&template.as_str()) && template != HOOKS {
            operations
                .extend(methods.as_object().unwrap().iter().map(|(method, about)| (method, template, about)));
        }
    }
    assert!(operations.iter().any(|(_, template, _)| template.starts_with("/provider/")));

    let cluster = Cluster::start().await;
    for (number, (method, template, about)) in operations.into_iter().enumerate() {
        let operation = format!("{method} {template}");
        let (victim, neighbour) = (format!("victim-{number}"), format!("neighbour-{number}"));
        let (victim, neighbour) =
            tokio::join!(Tenant::furnish(&cluster, &victim), Tenant::furnish(&cluster, &neighbour));
        if template.ends_with("/pull") {
            victim.stage.tracker.change(json!({"pull": true})).await;
            until("its callback to wait", async || {
                victim.stage.hub.owner().list("/v1/deliveries").await[0]["next_attempt_at"].is_null()
            })
            .await;
        }
        let call = Call::aimed_at(&victim, method, template, about);
        let before = victim.state(&cluster).await;

        if call.scheme == "provider" {
            for theirs in [victim.credentials(), neighbour.credentials()] {
                for token in [theirs.owner, theirs.daemon, theirs.run, theirs.signature] {
                    assert_eq!(call.with_token(cluster.anonymous(), token).await.status, 401, "{operation}");
                }
            }
        } else {
            let next_door = call.send(victim.stage.hub.anonymous(), neighbour.credentials()).await;
            assert_eq!(next_door.status, 401, "{operation}: {}", next_door.body);

            // At home, the victim's names and ids mean nothing. A `PUT` makes something new.
            let at_home = call.send(neighbour.stage.hub.anonymous(), neighbour.credentials()).await;
            victim.assert_absent_from(&at_home, &operation);
            if ["{name}", "{id}", "{code}", "{event}"].iter().any(|it| template.contains(it)) {
                let expected = match (method.as_str(), template.as_str()) {
                    // Its body names the victim's platform.
                    ("put", "/v1/schedules/{name}") => 422,
                    ("put", _) => 201,
                    ("post", "/v1/ledger/replay/{event}") => 409,
                    _ => 404,
                };
                assert_eq!(at_home.status, expected, "{operation}");
            }
        }
        assert_eq!(victim.state(&cluster).await, before, "{operation}");

        // The call was a good one: only the credential was wrong.
        let rightful = if call.scheme == "provider" {
            cluster
                .provider()
                .put(&format!("/provider/v1/plans/{}", victim.name), json!({}))
                .await
                .expect(201);
            call.with_token(cluster.anonymous(), &cluster.provider_token()).await
        } else {
            call.send(victim.stage.hub.anonymous(), victim.credentials()).await
        };
        assert!(
            rightful.status < 300 || REFUSED_HERE.contains(&template.as_str()),
            "{operation}: {rightful:?}"
        );
        victim.stage.tracker.retire();
        neighbour.stage.tracker.retire();
    }
}
