//! The cast that most checks start from.

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::daemon::{Daemon, Link};
use crate::pattern::Demand;
use crate::platform::Platform;
use crate::scene::Scene;
use crate::stop::Checked;

/// A platform, and a connected daemon for all the agents that it reaches.
pub struct Stage<'a> {
    scene: &'a Scene<'a>,
    pub platform: Platform<'a>,
    pub daemon: Daemon,
    pub link: Link,
}

impl Scene<'_> {
    pub async fn stage(&self) -> Checked<Stage<'_>> {
        self.stage_with(json!({})).await
    }

    /// With changes to the platform's spec.
    pub async fn stage_with(&self, changes: Value) -> Checked<Stage<'_>> {
        let platform = self.platform(changes).await?;
        let daemon = self.daemon_of(platform.spec["agents"].clone()).await?;
        let link = daemon.connect().await?;
        Ok(Stage { scene: self, platform, daemon, link })
    }
}

impl Stage<'_> {
    /// Sends an event that wakes one agent, and returns the `run` frame.
    pub async fn offer(&mut self, event: &Value) -> Checked<Value> {
        let wake = self.platform.wake(event).await?;
        self.link.frame(json!({"type": "run", "run": wake["run"]})).await
    }

    /// Mentions the agent in the scene's thread, and returns the `run` frame.
    pub async fn start_run(&mut self) -> Checked<Value> {
        self.offer(&self.scene.mention()).await
    }

    /// Takes a mention as far as the accepted `finish`, and returns the `run` frame.
    pub async fn cycle(&mut self, reply: &str) -> Checked<Value> {
        let run = self.start_run().await?;
        self.link.complete(&run, reply).await?;
        Ok(run)
    }

    /// Drops the socket, and waits for the hub to notice.
    pub async fn disconnect(&mut self) -> Checked {
        self.link.send_raw(Message::Close(None)).await?;
        let is_offline = async || {
            let daemon = self.scene.owner.read(&self.daemon.path).await?;
            daemon.must_have(json!({"online": false}))
        };
        self.scene.until(is_offline).await
    }
}
