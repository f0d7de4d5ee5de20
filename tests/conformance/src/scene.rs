//! What one check has on the instance, and its removal.
//!
//! Every name comes from [`Scene::name`] and is random, and a platform reaches only agents of its own
//! scene. So no check can wake, change or delete anything real, or disturb another check. A name is
//! noted before the request that creates it, so that it is removed even if the answer was lost.

use std::collections::BTreeSet;
use std::ops::Deref;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, OwnedMutexGuard};

use crate::http::{Answer, Client};
use crate::pattern::Demand;
use crate::stop::{Checked, ensure, failed, skip_unless};
use crate::target::Target;

/// In the order of removal. Platforms go early, so that nothing is posted about the rest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Schedule,
    Platform,
    Daemon,
    Agent,
}

impl Kind {
    pub fn collection(self) -> &'static str {
        match self {
            Self::Schedule => "/v1/schedules",
            Self::Platform => "/v1/platforms",
            Self::Daemon => "/v1/daemons",
            Self::Agent => "/v1/agents",
        }
    }

    pub fn path(self, name: &str) -> String {
        format!("{}/{name}", self.collection())
    }
}

pub fn random_word() -> String {
    hex::encode(rand::random::<[u8; 6]>())
}

/// Derefs to its [`Target`].
pub struct Scene<'a> {
    target: &'a Target,
    prefix: String,
    /// The agent and the thread that a check uses unless it names others.
    pub agent: String,
    pub thread: String,
    owned: Mutex<BTreeSet<(Kind, String)>>,
    pub held_rules: OnceCell<OwnedMutexGuard<()>>,
}

impl<'a> Scene<'a> {
    pub fn new(target: &'a Target) -> Self {
        let prefix = format!("conformance-{}", random_word());
        let (agent, thread) = (format!("{prefix}-agent"), format!("{prefix}-thread"));
        Self { target, prefix, agent, thread, owned: Mutex::default(), held_rules: OnceCell::new() }
    }

    pub fn name(&self, label: &str) -> String {
        format!("{}-{label}", self.prefix)
    }

    pub fn is_own_name(&self, name: &Value) -> bool {
        name.as_str().is_some_and(|name| name.starts_with(&self.prefix))
    }

    /// A name for something that the check may create, and that is removed after it.
    pub fn own(&self, kind: Kind, label: &str) -> String {
        let name = self.name(label);
        self.owned.lock().insert((kind, name.clone()));
        name
    }

    /// [`Self::agent`], for a request that may create it.
    pub fn own_agent(&self) -> String {
        self.own(Kind::Agent, "agent")
    }

    /// Returns what could not be removed.
    pub async fn clear(self) -> Vec<String> {
        let owner = self.owner.uninterruptible();
        let mut leftovers = Vec::new();
        // First, since a rule keeps what it names from being deleted.
        if let Err(why) = self.remove_rules(&owner).await {
            leftovers.push(format!("the rules {}: {why}", self.name("*")));
        }
        let owned = std::mem::take(&mut *self.owned.lock());
        for path in owned.iter().map(|(kind, name)| kind.path(name)) {
            if let Err(why) = remove(&owner, &path).await {
                leftovers.push(format!("{path}: {why}"));
            }
        }
        if owned.iter().any(|(kind, _)| *kind == Kind::Platform)
            && let Err(why) = self.remove_callbacks(&owner).await
        {
            leftovers.push(format!("the callbacks of {}: {why}", self.name("*")));
        }
        leftovers
    }

    /// One that was under way, or pulled and not reported, outlives its platform for a while.
    async fn remove_callbacks(&self, owner: &Client) -> Checked {
        let pending = owner.list("/v1/deliveries?state=pending&limit=1000", json!({})).await?;
        for delivery in pending.iter().filter(|delivery| self.is_own_name(&delivery["platform"])) {
            remove(owner, &format!("/v1/deliveries/{}", delivery.text("id")?)).await?;
        }
        Ok(())
    }

    pub fn needs(&self, feature: &str) -> Checked {
        skip_unless(self.has_feature(feature), format_args!("`GET /v1` does not list `{feature}`"))
    }

    pub fn setting(&self, name: &str) -> Checked<u64> {
        self.settings[name]
            .as_u64()
            .ok_or_else(|| failed(format_args!("a number in `{name}`"), &self.settings))
    }

    pub async fn until<T>(&self, probe: impl AsyncFnMut() -> Checked<T>) -> Checked<T> {
        self.owner.patience.until(probe).await
    }

    /// Changes an agent that exists.
    pub async fn set_agent(&self, name: &str, spec: Value) -> Checked {
        self.owner.put(&Kind::Agent.path(name), spec).await?.status(200).map(drop)
    }

    /// The owner's view of the run that a wake or a frame names.
    pub async fn run(&self, of: &Value) -> Checked<Value> {
        self.owner.read(&format!("/v1/runs/{}", of.text("run")?)).await
    }

    pub async fn run_becomes(&self, of: &Value, state: &str) -> Checked {
        self.until(async || self.run(of).await?.must_have(json!({"state": state}))).await
    }

    /// As the owner: `cancel`, `retry` or `watch`.
    pub async fn order_run(&self, of: &Value, verb: &str) -> Checked<Answer> {
        self.owner.order(&format!("/v1/runs/{}/{verb}", of.text("run")?)).await
    }

    /// The client of the agent that was given the `run` frame.
    pub fn as_agent(&self, run: &Value) -> Checked<Client> {
        Ok(self.anonymous.bearer(run.text("token")?))
    }

    pub async fn act(&self, run: &Value, action: Value) -> Checked<Answer> {
        self.as_agent(run)?.post("/v1/run/actions", action).await
    }

    /// Replies as the agent, and returns the id of the callback.
    pub async fn reply(&self, run: &Value, text: &str) -> Checked<String> {
        let accepted = self.act(run, json!({"type": "reply", "text": text})).await?.status(202)?;
        accepted.text("delivery").map(str::to_owned)
    }

    /// Waits for an undelivered callback to match `pattern`.
    pub async fn delivery_becomes(&self, id: &str, pattern: Value) -> Checked {
        self.until(async || {
            self.owner.read(&format!("/v1/deliveries/{id}")).await?.must_have(pattern.clone())
        })
        .await
    }
}

async fn remove(owner: &Client, path: &str) -> Checked {
    let answer = owner.delete(path).await?;
    ensure(matches!(answer.status, 200..300 | 404), "status 204", answer)
}

impl Deref for Scene<'_> {
    type Target = Target;

    fn deref(&self) -> &Target {
        self.target
    }
}
