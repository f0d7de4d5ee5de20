//! Rules are checked when they are saved.

use serde_json::{Value, json};

use super::{Scene, investigate, post, rule};
use crate::harness::{Backend, text, with};

#[tokio::test]
async fn a_faulty_rule_is_refused_with_its_position_and_the_old_rules_stay() {
    let good = rule("good", "true", post("hi"));
    let scene = Scene::with_rules(Backend::Sqlite, json!([good])).await;
    scene.stage.hub.platform("blog", json!({"visibility": "public"})).await;
    let when = |condition: &str| rule("bad", condition, post("hi"));
    let doing = |action: Value, changes: Value| rule("bad", "true", with(action, changes));
    let routes = |name: &str| json!({"agent": "claude", "routes": [{"name": name, "description": "", "actions": [post("a")]}]});
    let hook = json!({"type": "webhook", "platform": "chat"});
    for (bad, field, says) in [
        (when("kind == 'a' &&\n  title ==  == 1"), "when", "line 2, column 13"),
        (when("title == '退款' && titel == 'b'"), "when", "line 1, column 18: a trigger has no `titel`"),
        (when("actor.login == 'b'"), "when", "`actor` has no `login`"),
        (when("title.replace('a', text) == ''"), "when", "there is no `replace`"),
        (when("[text].map(a, a + a).size() > 0"), "when", "no `map` or `filter`"),
        (when("title.matches('(a')"), "when", "column 15: error: unclosed group"),
        (when("title.matches(text)"), "when", "must be written out"),
        (when("title.matches('\\\\w{900}')"), "when", "size limit"),
        (when(&format!("title.matches(r'(?i){}')", r"\p{Any}{0}".repeat(65))), "when", "64 classes"),
        (when("title"), "when", "true or false"),
        (when("kind == 'a' && title > 3"), "when", "types"),
        (when(""), "when", "line 1"),
        (when(&format!("{}true{}", "(".repeat(900), ")".repeat(900))), "when", "line 1"),
        (when(&"(".repeat(2048)), "when", "line 1"),
        (when(&"[{-".repeat(680)), "when", "line 1"),
        (when(&format!("{} == 1", ["1"; 900].join("+"))), "when", "line 1"),
        (when(&format!("data{}", ".a".repeat(900))), "when", "line 1"),
        (when(&format!("{}true", "true && ".repeat(300))), "when", "2048 bytes"),
        (good.clone(), "name", "an earlier rule"),
        (with(when("true"), json!({"from": ["nowhere"]})), "from", "no platform `nowhere`"),
        (with(when("true"), json!({"actions": []})), "actions", "1 to 8"),
        (with(when("true"), json!({"router": routes("none")})), "router.routes[0].name", "not `none`"),
        (doing(post("a\n b {{ titel }}"), json!({})), "actions[0].text", "line 2, column 4"),
        (doing(post("{{ title | upper }}"), json!({})), "actions[0].text", "line 1, column 1"),
        (doing(post("a"), json!({"thread": "{{ text }}"})), "actions[0].thread", "stored in clear"),
        (doing(post("a"), json!({"aproval": {}})), "actions[0]", "unknown field `aproval`"),
        (
            doing(post("a"), json!({"approval": {"ask": {"platform": "ci", "agent": "claude"}}})),
            "actions[0].approval.ask.agent",
            "does not reach",
        ),
        (doing(investigate(), json!({"agent": "codex"})), "actions[0].agent", "no agent `codex`"),
        (
            doing(investigate(), json!({"platform": "blog", "access": "write"})),
            "actions[0].access",
            "has only `read`",
        ),
        (
            doing(hook.clone(), json!({"platform": "tracker"})),
            "actions[0].platform",
            "did not declare `webhook`",
        ),
        (doing(hook, json!({"body": {"type": "comment"}})), "actions[0].body.type", "type of an event"),
    ] {
        let refusal = scene.stage.hub.owner().put("/v1/rules", json!({"rules": [good, bad]})).await;
        let refusal = refusal.problem(422, "invalid_field");
        assert_eq!(refusal["field"], format!("rules[1].{field}"), "{refusal}");
        assert!(text(&refusal["detail"]).contains(says), "expected {says:?} in {refusal}");
    }
    assert_eq!(scene.stage.hub.owner().get("/v1/rules").await.expect(200), json!({"rules": [good]}));
}

#[tokio::test]
async fn what_a_rule_names_cannot_be_deleted_under_it() {
    let scene = Scene::with_rules(Backend::Sqlite, json!([rule("look", "true", investigate())])).await;
    let (owner, named) = (scene.stage.hub.owner(), ["platforms/ci", "platforms/tracker", "agents/claude"]);
    for name in named {
        let refusal = owner.delete(&format!("/v1/{name}")).await.problem(409, "conflict");
        assert!(text(&refusal["detail"]).contains("`look`"));
    }
    scene.set_rules(json!([])).await;
    for name in named {
        owner.delete(&format!("/v1/{name}")).await.expect(204);
    }
}

/// In a cluster, the hub that takes a trigger may not be the one that saved the rules.
#[tokio::test]
async fn a_trigger_is_never_acted_on_under_rules_that_were_replaced_before_it() {
    let scene = Scene::new(Backend::Cluster).await;
    for round in 0..20 {
        let name = format!("r{round}");
        scene.set_rules(json!([rule(&name, "title != ''", json!({"type": "archive"}))])).await;
        assert_eq!(scene.ci.notify(&super::trigger(json!({}))).await["rules"], json!([name]));
    }
}
