//! Whole cycles that go on while a scenario does harm, and the check that none was lost.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::daemon::{Daemon, attempt_of, finish_of};
use super::http::Answer;
use super::instance::Instance;
use super::pattern::{assert_has, text, with};
use super::platform::{Platform, mention};
use super::wait::{eventually, until};

const THREADS: usize = 6;
const REPEAT_RESULTS_AFTER: Duration = Duration::from_secs(2);

/// The failure after which a request is sent again. Any other fails the test.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Excused {
    Nothing,
    NoAnswer,
    Unavailable,
}

pub struct Traffic {
    instance: Instance,
    tracker: Platform,
    laptop: Daemon,
    excused: Excused,
}

impl Traffic {
    pub async fn prepare(instance: &Instance, excused: Excused) -> Self {
        instance.settings(json!({"thread_wakes_per_hour": 1_000_000})).await;
        let tracker = instance.platform("tracker", json!({})).await;
        let laptop = instance.daemon("laptop", &["claude"]).await;
        Self { instance: instance.clone(), tracker, laptop, excused }
    }

    /// Waits for progress.
    pub async fn more_replies(&self, count: usize) {
        self.tracker.wait_for_tries(json!({}), self.tracker.tries(json!({})).len() + count).await;
    }

    /// Tries beyond the first of each callback.
    pub fn repeated_callbacks(&self) -> usize {
        self.tracker.tries(json!({})).len() - self.tracker.callbacks(json!({})).len()
    }

    /// Keeps comments coming until `scenario` ends. Each must then be answered, once and in order.
    pub async fn during(&self, scenario: impl Future<Output = ()>) {
        let sending = Cell::new(true);
        let until_all_is_done = async {
            let senders = join_all((0..THREADS).map(|thread| self.keep_sending(thread, &sending)));
            let (sent, ()) = tokio::join!(senders, async {
                scenario.await;
                sending.set(false);
            });
            until("every run to complete", async || {
                let runs = self.instance.owner().list("/v1/runs?limit=1000").await;
                runs.iter().all(|run| run["state"] == "completed")
            })
            .await;
            self.instance.drained().await;
            sent
        };
        let sent = tokio::select! {
            sent = until_all_is_done => sent,
            never = self.keep_serving() => never,
        };

        // Each reply lists the comments that it answers: a loss, a double or a swap would all show here.
        for (thread, sent) in sent.into_iter().enumerate() {
            let replies = self.tracker.callbacks(json!({"thread": thread.to_string(), "notice": null}));
            let answered: Vec<_> = replies.iter().flat_map(|reply| text(&reply["text"]).split(' ')).collect();
            assert_eq!(answered, (0..sent).map(|id| id.to_string()).collect::<Vec<_>>(), "thread {thread}");
        }
    }

    /// Sends numbered comments, each until it is accepted, and returns how many.
    async fn keep_sending(&self, thread: usize, sending: &Cell<bool>) -> usize {
        let mut sent = 0;
        while sending.get() {
            let body = with(mention(&thread.to_string()), json!({"id": sent})).to_string();
            let answer = self.insist(|| self.tracker.sender().signed(&body)).await;
            assert!(answer.expect(202)["wakes"][0]["run"].is_string());
            sent += 1;
            // A pace, so that a long scenario leaves the processor to other tests.
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        sent
    }

    /// A daemon that keeps each result until it is acknowledged, and always reconnects.
    async fn keep_serving(&self) -> ! {
        let mut results = BTreeMap::<String, Value>::new();
        loop {
            let mut link = eventually("the hub", async || self.laptop.open().await.ok()).await;
            let running: Vec<_> = results.values().map(attempt_of).collect();
            let mut outgoing = vec![self.laptop.hello(json!({"running": running}))];
            outgoing.extend(results.values().cloned());
            loop {
                for frame in outgoing.drain(..) {
                    // A broken link shows when we read.
                    let _ = link.try_send(Message::text(frame.to_string())).await;
                }
                let Ok(received) = tokio::time::timeout(REPEAT_RESULTS_AFTER, link.receive()).await else {
                    outgoing.extend(results.values().cloned());
                    continue;
                };
                let Ok(frame) = received else { break };
                let attempt = || attempt_of(&frame).to_string();
                if frame["type"] == "run" {
                    let result = finish_of(&frame, json!({"text": self.comment_ids(&frame).await}));
                    outgoing.push(results.entry(attempt()).or_insert(result).clone());
                } else if frame["type"] == "finished" {
                    assert_has(&frame, json!({"accepted": true}));
                    results.remove(&attempt());
                }
            }
        }
    }

    async fn comment_ids(&self, run: &Value) -> String {
        let mut whole = run.clone();
        if run["more"] == true {
            whole =
                self.insist(|| self.instance.agent(run).request(Method::GET, "/v1/run")).await.expect(200);
        }
        let messages = whole["messages"].as_array().unwrap();
        messages.iter().map(|message| text(&message["id"])).collect::<Vec<_>>().join(" ")
    }

    async fn insist(&self, request: impl Fn() -> RequestBuilder) -> Answer {
        eventually("an answer", async || match Answer::try_to(request()).await {
            Err(_) if self.excused == Excused::NoAnswer => None,
            Ok(answer) if answer.status == 503 && self.excused == Excused::Unavailable => None,
            answer => Some(answer.unwrap()),
        })
        .await
    }
}
