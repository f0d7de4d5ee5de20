//! The instance under test, and what all checks share.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Interval, MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use crate::http::Client;
use crate::listener::Listener;
use crate::stop::Stop;
use crate::{Error, Options};

/// Below these, a sound hub would refuse or expire what the checks do.
const LEAST_SETTINGS: [(&str, u64); 2] = [("thread_wakes_per_hour", 20), ("run_expiry_secs", 300)];

pub struct Target {
    pub anonymous: Client,
    pub owner: Client,
    /// The answer to `GET /v1`.
    pub discovery: Value,
    pub settings: Value,
    /// Without one, callbacks are pulled.
    pub listener: Option<Listener>,
    pub may_change_rules: bool,
    /// An instance has one list of rules, so checks take turns with it.
    pub rules_turn: Arc<Mutex<()>>,
    event_turns: Mutex<Interval>,
}

impl Target {
    pub async fn reach(options: &Options, interrupt: CancellationToken) -> Result<Self, Error> {
        let anonymous = Client::new(options, interrupt)?;
        let owner = anonymous.bearer(&options.owner_token);
        let unfit = |stop: Stop| Error::Unfit(stop.to_string());
        let discovery = anonymous.read("/v1").await.map_err(unfit)?;
        let settings = owner.read("/v1/settings").await.map_err(unfit)?;
        for (name, least) in LEAST_SETTINGS {
            if settings[name].as_u64().is_some_and(|value| value < least) {
                return Err(Error::Unfit(format!("the checks need its `{name}` to be at least {least}")));
            }
        }
        let mut event_turns = interval(Duration::from_secs(1) / u32::from(options.events_per_second.get()));
        event_turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            anonymous,
            owner,
            discovery,
            settings,
            listener: None,
            may_change_rules: options.change_rules,
            rules_turn: Arc::default(),
            event_turns: Mutex::new(event_turns),
        })
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.discovery["features"].as_array().is_some_and(|features| features.iter().any(|it| it == name))
    }

    /// Spaces events out, so that real platforms keep a share of the plan's rate.
    pub async fn turn_to_send_event(&self) {
        self.event_turns.lock().await.tick().await;
    }
}
