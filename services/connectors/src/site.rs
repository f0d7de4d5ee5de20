//! One configured connector, and what it remembers of its platform.

use std::time::{Duration, Instant};

use agenthub_outbound::Outbound;
use agenthub_protocol::connector::{Account, Checkup, Connector};
use agenthub_protocol::credential::Token;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::Problem;
use futures_util::future::join_all;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, UnitWeighter};
use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::platform::{self, Identity, Platform};
use crate::{Error, Result};

/// How long somebody who has lost a role may still use it.
pub(crate) const ROLES_LAST: Duration = Duration::from_secs(30);
pub(crate) const FACTS_LAST: Duration = Duration::from_mins(15);
const REMEMBERED: usize = 1024;
const CHECK_WITHIN: Duration = Duration::from_secs(20);

pub struct Site {
    pub(crate) spec: Connector,
    pub(crate) platform: &'static dyn Platform,
    /// As the owner gave it.
    pub(crate) url: Url,
    api: Url,
    pub(crate) bots: Vec<Bot>,
    outbound: Outbound,
    /// By key and by the span of time that it holds for.
    memory: Cache<(String, u64), Value>,
    started: Instant,
}

/// An agent's account.
pub(crate) struct Bot {
    pub agent: Name,
    pub account: Account,
}

impl Bot {
    pub(crate) fn token(&self) -> &str {
        self.account.token.as_ref().map_or("", Token::expose)
    }

    pub(crate) fn id(&self) -> &str {
        self.account.id.as_deref().unwrap_or_default()
    }

    /// Its name among the things that can be at fault.
    pub(crate) fn part(&self) -> String {
        format!("account {}", self.agent)
    }
}

impl Site {
    pub fn new(spec: Connector, outbound: Outbound) -> Result<Self, Problem> {
        let platform = platform::of(spec.kind);
        let url = spec.api_url.clone().or_else(|| spec.kind.default_url()?.parse().ok());
        let url = url.ok_or_else(|| Problem::invalid("connector.api_url", "is required"))?;
        let (mut api, suffix) = (url.clone(), platform.api_path(spec.kind));
        api.set_path(&format!("{}{suffix}", url.path().trim_end_matches('/').trim_end_matches(suffix)));
        let bots = spec
            .accounts
            .iter()
            .map(|(agent, it)| Bot { agent: agent.clone(), account: it.clone() })
            .collect();
        // One shard that starts small, since a courier has thousands of these.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(8)
            .weight_capacity(REMEMBERED as u64)
            .build();
        let options = options.map_err(|_| Problem::unavailable())?;
        let memory =
            Cache::with_options(options, UnitWeighter, Default::default(), DefaultLifecycle::default());
        Ok(Self { spec, platform, url, api, bots, outbound, memory, started: Instant::now() })
    }

    /// Each part of `path` is one segment, whatever it holds.
    pub(crate) fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        let mut url = self.api.clone();
        url.path_segments_mut().map_err(|()| Error::refused("invalid URL"))?.pop_if_empty().extend(path);
        self.request_to(method, url)
    }

    pub(crate) fn request_to(&self, method: Method, url: Url) -> Result<RequestBuilder> {
        self.outbound.request(method, url).map_err(Error::refused)
    }

    /// Looks something up at most once in each span of `lasts`. A failure is not remembered.
    pub(crate) async fn remember<T: Serialize + DeserializeOwned>(
        &self,
        key: String,
        lasts: Duration,
        look_up: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let key = (key, self.started.elapsed().as_secs() / lasts.as_secs().max(1));
        let as_value = async { serde_json::to_value(look_up.await?).map_err(Error::failed) };
        serde_json::from_value(self.memory.get_or_insert_async(&key, as_value).await?).map_err(Error::failed)
    }

    /// A token that was refused may only have run out.
    pub(crate) fn forget_if_unauthorized<T>(&self, result: Result<T>) -> Result<T> {
        if matches!(result, Err(Error::Unauthorized(_))) {
            self.memory.clear();
        }
        result
    }

    pub(crate) async fn identity(&self, bot: &Bot) -> Result<Identity> {
        self.remember(format!("identity {}", bot.agent), FACTS_LAST, self.platform.identify(self, bot)).await
    }

    /// The accounts that work, of which there is at least one. A revoked one must not silence the others.
    pub(crate) async fn identities(&self) -> Result<Vec<(&Bot, Identity)>> {
        let (mut known, mut refusal) = (Vec::new(), Error::refused("it has no account"));
        for bot in &self.bots {
            match self.identity(bot).await {
                Ok(identity) => known.push((bot, identity)),
                Err(error @ (Error::Unauthorized(_) | Error::Refused(_))) => refusal = error,
                Err(error) => return Err(error),
            }
        }
        if known.is_empty() { Err(refusal) } else { Ok(known) }
    }

    pub(crate) fn poll_every(&self, default_secs: u32) -> Duration {
        Duration::from_secs(self.spec.poll_secs.unwrap_or(default_secs).into())
    }

    pub async fn check(&self, hook_url: &str, set_up: bool) -> Checkup {
        let (mut checkup, mut ids) = (Checkup::default(), Vec::new());
        for (bot, identity) in
            self.bots.iter().zip(join_all(self.bots.iter().map(|it| self.identity(it))).await)
        {
            match identity {
                Ok(it) if ids.contains(&it.id) => {
                    checkup.faults.push(format!(
                        "{}: it is `{}`, which another agent is too",
                        bot.part(),
                        it.name
                    ));
                }
                Ok(it) => {
                    ids.push(it.id);
                    checkup.accounts.insert(bot.agent.clone(), it.name);
                }
                Err(error) => checkup.faults.push(format!("{}: {error}", bot.part())),
            }
        }
        if checkup.faults.is_empty() {
            let rest =
                tokio::time::timeout(CHECK_WITHIN, self.platform.check(self, hook_url, set_up, &mut checkup))
                    .await;
            checkup.faults.extend(
                rest.unwrap_or_else(|_| Err(Error::failed("timeout"))).err().map(|it| it.to_string()),
            );
        }
        checkup
    }
}
