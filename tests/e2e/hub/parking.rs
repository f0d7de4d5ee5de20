//! A failure that will pass, such as a rate limit, parks the run.

use serde_json::{Value, json};

use crate::harness::{Backend, Stage, assert_has, mention, on_every_backend, text};

on_every_backend!(a_parked_run_is_tried_again_and_keeps_its_place, a_parked_run_frees_its_slot);

fn limited(secs: u32) -> Value {
    let error =
        json!({"code": "rate_limited", "message": "It reached a rate limit.", "retry_after_secs": secs});
    json!({"outcome": "failed", "error": error, "resume": "h", "usage": {"input_tokens": 10, "output_tokens": 1}})
}

async fn a_parked_run_is_tried_again_and_keeps_its_place(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let mut run = stage.start_run("t").await;
    let later = stage.tracker.wake(&mention("t")).await;
    for attempt in [2, 3] {
        assert!(stage.link.finish(&run, limited(1)).await);
        let again = stage.link.next_run().await;
        let expected = json!({"run": run["run"], "attempt": attempt, "messages": run["messages"], "session": {"resume": "h"}});
        assert_has(&again, expected);
        run = again;
    }
    let usage = json!({"input_tokens": 5, "cached_input_tokens": 4, "output_tokens": 2});
    assert!(stage.link.finish(&run, json!({"text": "Done.", "usage": usage})).await);
    assert_eq!(stage.link.next_run().await["run"], later);
    assert_has(&stage.replies("t").await, json!([{"notice": "parked"}, {"text": "Done."}]));
    let usage = json!({"input_tokens": 25, "cached_input_tokens": 4, "output_tokens": 4});
    assert_has(&stage.hub.run(&run["run"]).await, json!({"state": "completed", "usage": usage}));
}

async fn a_parked_run_frees_its_slot(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.link = stage.laptop.connect_with(json!({"slots": 1})).await;
    let run = stage.start_run("t").await;
    assert!(stage.link.finish(&run, limited(3600)).await);
    assert!(stage.link.finish(&run, limited(3600)).await, "a repeated result gets the same answer");
    stage.cycle("other", "Done.").await;

    stage.hub.crash_and_restart().await;
    stage.link = stage.laptop.connect().await;
    stage.link.assert_no_offer().await;
    assert_eq!(stage.hub.run(&run["run"]).await["state"], "queued");
    // Its owner need not wait for it.
    for verb in ["cancel", "retry"] {
        stage.hub.owner().trigger(&format!("/v1/runs/{}/{verb}", text(&run["run"]))).await.expect(200);
    }
    assert_has(&stage.link.next_run().await, json!({"run": run["run"], "attempt": 2}));
}
