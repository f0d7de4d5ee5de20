//! `kill -9` of the hub costs delay and nothing else.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::harness::{
    Answer, Backend, Client, Daemon, Hub, Sender, Stage, assert_has, attempt_of, eventually, finish_of,
    mention, on_every_backend, text, until, with,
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

const THREADS: usize = 6;
const KILLS: usize = 8;

async fn killed_at_random_moments_under_traffic(backend: Backend) {
    let seed = std::env::var("AGENTHUB_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("AGENTHUB_TEST_SEED={seed}");
    let mut random = StdRng::seed_from_u64(seed);
    let mut hub = Hub::start(backend).await;
    hub.settings(json!({"thread_wakes_per_hour": 1_000_000})).await;
    let tracker = hub.platform("tracker", json!({})).await;
    let laptop = hub.daemon("laptop", &["claude"]).await;
    let anonymous = hub.anonymous().clone();
    let sending = Cell::new(true);

    let scenario = async {
        let killer = async {
            for _ in 0..KILLS {
                // Progress between kills, and then a moment that no step of the cycle lines up with.
                let progress = tracker.tries(json!({})).len() + random.random_range(THREADS..4 * THREADS);
                tracker.wait_for_tries(json!({}), progress).await;
                tokio::time::sleep(Duration::from_micros(random.random_range(0..20_000))).await;
                hub.crash_and_restart().await;
            }
            sending.set(false);
        };
        let senders = join_all((0..THREADS).map(|thread| keep_sending(tracker.sender(), thread, &sending)));
        let ((), sent) = tokio::join!(killer, senders);
        until("every run to complete", async || {
            hub.owner().list("/v1/runs?limit=1000").await.iter().all(|run| run["state"] == "completed")
        })
        .await;
        hub.drained().await;
        sent
    };
    let sent = tokio::select! {
        sent = scenario => sent,
        never = keep_serving(&laptop, &anonymous) => never,
    };

    // Each reply lists the comments that it answers: a loss, a double or a swap would all show here.
    for (thread, sent) in sent.into_iter().enumerate() {
        let replies = tracker.callbacks(json!({"thread": thread.to_string()}));
        let answered: Vec<_> = replies.iter().flat_map(|reply| text(&reply["text"]).split(' ')).collect();
        assert_eq!(answered, (0..sent).map(|id| id.to_string()).collect::<Vec<_>>(), "thread {thread}");
    }
}

/// Sends numbered comments, each until it is accepted, and returns how many.
async fn keep_sending(sender: &Sender, thread: usize, sending: &Cell<bool>) -> usize {
    let mut sent = 0;
    while sending.get() {
        let body = with(mention(&thread.to_string()), json!({"id": sent})).to_string();
        let answer = eventually("an answer", async || Answer::try_to(sender.signed(&body)).await.ok()).await;
        assert!(answer.expect(202)["wakes"][0]["run"].is_string());
        sent += 1;
    }
    sent
}

/// A daemon that keeps each result until it is acknowledged, and always reconnects.
async fn keep_serving(daemon: &Daemon, anonymous: &Client) -> ! {
    let mut results = BTreeMap::<String, Value>::new();
    loop {
        let mut link = eventually("the hub", async || daemon.open().await.ok()).await;
        let running: Vec<_> = results.values().map(attempt_of).collect();
        let mut outgoing = vec![daemon.hello(json!({"running": running}))];
        outgoing.extend(results.values().cloned());
        loop {
            for frame in outgoing.drain(..) {
                // A broken link shows when we read.
                let _ = link.try_send(Message::text(frame.to_string())).await;
            }
            let Ok(frame) = link.receive().await else { break };
            let attempt = || attempt_of(&frame).to_string();
            if frame["type"] == "run" {
                let result = finish_of(&frame, json!({"text": comment_ids(anonymous, &frame).await}));
                outgoing.push(results.entry(attempt()).or_insert(result).clone());
            } else if frame["type"] == "finished" {
                assert_has(&frame, json!({"accepted": true}));
                results.remove(&attempt());
            }
        }
    }
}

async fn comment_ids(anonymous: &Client, run: &Value) -> String {
    let mut whole = run.clone();
    if run["more"] == true {
        let fetch = || anonymous.bearer(text(&run["token"])).request(reqwest::Method::GET, "/v1/run");
        whole = eventually("the whole run", async || Answer::try_to(fetch()).await.ok()).await.expect(200);
    }
    whole["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| text(&message["id"]))
        .collect::<Vec<_>>()
        .join(" ")
}
