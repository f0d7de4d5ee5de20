//! A trigger that comes of our own action counts as a hop.

use serde_json::{Value, json};

use super::{Scene, investigate, rule};
use crate::harness::{Backend, assert_has, on_every_backend, with};

on_every_backend!(a_post_that_comes_back_as_a_trigger_is_cut_at_the_hop_limit);

fn post_back() -> Value {
    json!({"type": "post", "platform": "ci", "text": "Seen: {{ id }}"})
}

async fn a_post_that_comes_back_as_a_trigger_is_cut_at_the_hop_limit(backend: Backend) {
    let scene = Scene::with_rules(backend, json!([rule("echo", "kind != 'seen'", post_back())])).await;
    // The source names the callback, or merely repeats its text under another subject.
    for (mark, of) in [("delivery", "id"), ("text", "text")] {
        let first = scene.send(json!({"subject": format!("{mark}0")})).await;
        let mut last = first.clone();
        for hop in 1..=4 {
            let posted = scene.ci.callback(json!({"thread": format!("{mark}{}", hop - 1)})).await;
            scene.send(json!({"kind": "seen", mark: posted[of]})).await;
            last = scene.send(json!({"subject": format!("{mark}{hop}"), mark: posted[of]})).await;
        }
        let told = scene.steps(&last).await;
        assert_eq!(told.iter().filter(|step| *step == "action.done").count(), 4, "{told:?}");
        assert!(told.contains(&"trigger.refused hop_limit".to_owned()));
        assert_eq!(told, scene.steps(&first).await);
    }
    assert_eq!(scene.ci.callbacks(json!({})).len(), 8);
}

#[tokio::test]
async fn a_check_that_fails_after_each_run_stops_waking_the_agent() {
    let from_tracker = with(rule("fix", "true", investigate()), json!({"from": ["*"]}));
    let mut scene = Scene::with_rules(Backend::Sqlite, json!([from_tracker])).await;
    let by_bot = || super::trigger(json!({"actor": {"id": "checks", "bot": true}}));
    let mut run = Value::Null;
    for hop in 0..=3 {
        // A bot's trigger on the run's own thread, or any that names the run.
        match hop {
            2 => scene.send(json!({"run": run["run"]})).await,
            _ => scene.stage.tracker.notify(&by_bot()).await,
        };
        run = scene.stage.link.next_run().await;
        assert_has(&scene.stage.hub.run(&run["run"]).await, json!({"hop": hop}));
        scene.stage.link.complete(&run, "Pushed.").await;
    }
    assert_has(&scene.stage.tracker.notify(&by_bot()).await, json!({"rules": null}));
    scene.stage.link.assert_no_offer().await;
    scene.stage.tracker.notify(&super::trigger(json!({"actor": {"id": "bob"}}))).await;
    scene.stage.link.next_run().await;
}

#[tokio::test]
async fn a_flood_stops_at_the_rules_hourly_limit_and_is_kept() {
    let limited = with(rule("echo", "true", post_back()), json!({"max_per_hour": 2}));
    let scene = Scene::with_rules(Backend::Sqlite, json!([limited])).await;
    let mut last = Value::Null;
    for number in 0..3 {
        last = scene.send(json!({"subject": number})).await;
    }
    assert_eq!(scene.steps(&last).await, ["trigger.received", "rule.limited"]);
    assert_eq!(scene.ci.callbacks(json!({})).len(), 2);
    assert_has(&scene.replay(json!({"id": last})).await, json!([{"text_kept": true}]));
}
