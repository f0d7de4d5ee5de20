//! The cast that most scenarios start from.

use std::borrow::Borrow;

use serde_json::{Value, json};

use super::daemon::{Daemon, Link};
use super::hub::{Backend, Hub};
use super::instance::Instance;
use super::platform::{Platform, comment_by, mention};

/// A hub with the private platform `tracker`, which takes replies and statuses, and the connected
/// daemon `laptop`, which serves `claude`.
pub struct Stage<H = Hub> {
    /// A [`Hub`], or one [`Instance`] of a cluster.
    pub hub: H,
    pub tracker: Platform,
    pub laptop: Daemon,
    pub link: Link,
}

impl Stage {
    pub async fn new(backend: Backend) -> Self {
        Self::on(Hub::start(backend).await).await
    }
}

impl<H: Borrow<Instance>> Stage<H> {
    pub async fn on(hub: H) -> Self {
        let tracker = hub.borrow().platform("tracker", json!({"actions": ["reply", "status"]})).await;
        let laptop = hub.borrow().daemon("laptop", &["claude"]).await;
        let link = laptop.connect().await;
        Self { hub, tracker, laptop, link }
    }

    /// Sends an event that wakes the agent, and returns the `run` frame.
    pub async fn offer(&mut self, event: &Value) -> Value {
        let id = self.tracker.wake(event).await;
        self.link.frame(json!({"type": "run", "run": id})).await
    }

    /// Mentions the agent in `thread`, and returns the `run` frame.
    pub async fn start_run(&mut self, thread: &str) -> Value {
        self.offer(&mention(thread)).await
    }

    /// Takes a mention as far as the accepted `finish`, and returns the `run` frame.
    pub async fn cycle(&mut self, thread: &str, reply: &str) -> Value {
        let run = self.start_run(thread).await;
        self.link.complete(&run, reply).await;
        run
    }

    /// Sends a comment, and returns its wakes.
    pub async fn say(&self, author: Value, thread: &str, words: &str) -> Value {
        self.tracker.notify(&comment_by(author, thread, words)).await["wakes"].clone()
    }

    /// Sends a comment, and returns the text of the `command` notice that answers it.
    pub async fn command(&self, event: &Value) -> String {
        self.tracker.notify(event).await;
        let notice = self.tracker.callback(json!({"notice": "command", "in_reply_to": event["id"]})).await;
        notice["text"].as_str().unwrap().to_owned()
    }

    /// Has the platform reach these agents, and the daemon serve them.
    pub async fn with_agents(mut self, agents: &[&str]) -> Self {
        self.tracker.change(json!({"agents": agents})).await;
        self.hub.borrow().owner().put("/v1/daemons/laptop", json!({"agents": agents})).await.expect(200);
        self.laptop.agents = json!(agents);
        self.link = self.laptop.connect().await;
        self
    }

    /// Has the platform take activities too, of which the hub sends one for each run that it queues.
    pub async fn show_activities(&self) {
        self.tracker.change(json!({"actions": ["reply", "status", "activity"]})).await;
    }

    pub async fn put_agent(&self, name: &str, spec: Value) {
        self.hub.borrow().owner().put(&format!("/v1/agents/{name}"), spec).await.expect(200);
    }

    /// Closes the laptop, and waits for the hub to notice.
    pub async fn disconnect(&mut self) {
        self.link.close().await;
        self.hub.borrow().daemon_online("laptop", false).await;
    }

    /// Posts a reply as the agent.
    pub async fn reply(&self, run: &Value, text: &str) -> Value {
        self.hub.borrow().act(run, json!({"type": "reply", "text": text})).await.expect(202)
    }

    /// Every reply and notice in `thread`, once the outbox is empty.
    pub async fn replies(&self, thread: &str) -> Value {
        self.hub.borrow().drained().await;
        self.tracker.callbacks(json!({"type": "reply", "thread": thread})).into()
    }
}
