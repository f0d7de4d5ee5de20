//! `kill -9` of the hub costs delay and nothing else.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::harness::{
    Backend, Excused, Hub, Stage, Traffic, assert_has, finish_of, mention, on_every_backend, with,
};

on_every_backend!(
    killed_after_each_step_of_one_cycle,
    killed_before_the_offer_arrived,
    killed_while_the_result_is_on_its_way,
    timers_survive_a_kill,
    killed_at_random_moments_under_traffic,
);

async fn killed_after_each_step_of_one_cycle(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.disconnect().await;
    let event = mention("t");
    let accepted = stage.tracker.notify(&event).await;

    stage.hub.crash_and_restart().await; // after the 202
    assert_eq!(stage.tracker.notify(&event).await, with(accepted.clone(), json!({"duplicate": true})));
    stage.link = stage.laptop.connect().await;
    let run = stage.link.next_run().await;
    assert_has(&run, json!({"run": accepted["wakes"][0]["run"], "messages": [{"text": event["text"]}]}));

    stage.hub.crash_and_restart().await; // after the offer
    stage.tracker.hang();
    stage.reply(&run, "Looking, @claude.").await;
    stage.tracker.wait_for_tries(json!({}), 1).await;

    stage.hub.crash_and_restart().await; // during a callback
    stage.tracker.wait_for_tries(json!({}), 2).await;
    let result = json!({"text": "Done.", "resume": "handle"});
    assert!(stage.laptop.connect_holding(&[&run]).await.finish(&run, result.clone()).await);

    stage.hub.kill(); // after `finished`, with the reply still in the outbox
    stage.tracker.answer_status(200);
    stage.hub.start_again().await;
    assert!(stage.laptop.connect_holding(&[&run]).await.finish(&run, result).await);
    stage.hub.drained().await;
    let tries = stage.tracker.tries(json!({})).len();

    stage.hub.crash_and_restart().await; // after the delivery
    assert_has(&stage.replies("t").await, json!([{"text": "Looking, @claude."}, {"text": "Done."}]));
    assert_eq!(stage.tracker.tries(json!({})).len(), tries);
    assert_has(&stage.hub.run(&run["run"]).await, json!({"state": "completed", "attempt": 1}));
    let echo = stage.tracker.notify(&with(mention("t"), json!({"text": "Looking, @claude."}))).await;
    assert_has(&echo, json!({"wakes": []}));
    stage.link = stage.laptop.connect().await;
    assert_has(
        &stage.start_run("t").await["session"],
        json!({"id": run["session"]["id"], "resume": "handle"}),
    );
}

async fn killed_before_the_offer_arrived(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let id = stage.tracker.wake(&mention("t")).await;
    stage.hub.run_in_state(&id, "running").await;
    stage.hub.crash_and_restart().await;
    stage.hub.daemon_online("laptop", false).await;

    let mut link = stage.laptop.connect().await;
    let run = link.next_run().await;
    link.complete(&run, "Done.").await;
    assert_has(&stage.replies("t").await, json!([{"run": id, "text": "Done."}]));
}

async fn killed_while_the_result_is_on_its_way(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    stage.link.send(&finish_of(&run, json!({"text": "Done."}))).await;
    stage.hub.crash_and_restart().await;

    stage.laptop.connect_holding(&[&run]).await.complete(&run, "Done.").await;
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
}

async fn timers_survive_a_kill(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.hub.settings(json!({"offline_notice_secs": 1})).await;
    stage.start_run("abandoned").await;
    // The hub never sees this daemon leave.
    stage.hub.crash_and_restart().await;
    stage.tracker.callback(json!({"thread": "abandoned", "notice": "offline"})).await;

    stage.hub.settings(json!({"run_expiry_secs": 1})).await;
    stage.tracker.wake(&mention("expiring")).await;
    stage.hub.crash_and_restart().await;
    stage.tracker.callback(json!({"thread": "expiring", "notice": "expired"})).await;
}

const KILLS: usize = 8;

async fn killed_at_random_moments_under_traffic(backend: Backend) {
    let seed = std::env::var("AGENTHUB_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("AGENTHUB_TEST_SEED={seed}");
    let mut random = StdRng::seed_from_u64(seed);
    let mut hub = Hub::start(backend).await;
    let traffic = Traffic::prepare(&hub, Excused::NoAnswer).await;
    let killer = async {
        for _ in 0..KILLS {
            // Progress between kills, and then a moment that no step of the cycle lines up with.
            traffic.more_replies(random.random_range(6..24)).await;
            tokio::time::sleep(Duration::from_micros(random.random_range(0..20_000))).await;
            hub.crash_and_restart().await;
        }
    };
    traffic.during(killer).await;
}
