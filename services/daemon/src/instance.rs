//! The instances that one daemon serves. They share its slots and nothing else: each has its own
//! token, agents and state directory.

use std::collections::BTreeMap;
use std::path::PathBuf;

use agenthub_protocol::credential::{Token, TokenKind};
use agenthub_protocol::name::Name;
use agenthub_sdk::Hub;
use serde::{Deserialize, Serialize};

use crate::{AgentConfig, Config, Error, state};

/// An `[instances.NAME]` section, or the same keys at the top of the config.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstanceConfig {
    pub url: String,
    pub token: Token,
    pub agents: BTreeMap<Name, AgentConfig>,
}

pub struct Instance {
    pub name: String,
    pub hub: Hub,
    pub token: Token,
    pub agents: BTreeMap<Name, AgentConfig>,
    pub state_dir: PathBuf,
}

impl Instance {
    /// What the instance at the top of the config is called.
    pub const DEFAULT: &str = "default";
}

impl Config {
    /// The state directory, configured or default.
    pub fn state_root(&self) -> Result<PathBuf, Error> {
        self.state_dir.clone().or_else(state::default_root).ok_or(Error::NoHome)
    }

    /// A hub chooses the ids of its sessions and runs, so only separate directories keep it from
    /// naming another's.
    pub fn state_dir_of(&self, instance: &str) -> Result<PathBuf, Error> {
        let root = self.state_root()?;
        Ok(if instance == Instance::DEFAULT { root } else { root.join("instances").join(instance) })
    }

    /// Every instance, the one at the top of the config first.
    pub fn instances(&self) -> Result<Vec<Instance>, Error> {
        if self.instances.contains_key(Instance::DEFAULT) {
            return Err(Error::ReservedName);
        }
        let top = self.top_instance()?.map(|config| (Instance::DEFAULT, config));
        let named = self.instances.iter().map(|(name, config)| (name.as_str(), config.clone()));
        let mut instances = Vec::<Instance>::new();
        for (name, InstanceConfig { url, token, agents }) in top.into_iter().chain(named) {
            let hub = Hub::new(&url).map_err(|error| Error::Url(error).of_instance(name))?;
            let token = Token::new(token.expose());
            if !token.is(TokenKind::Daemon) {
                return Err(Error::NotADaemonToken.of_instance(name));
            }
            if let Some(other) = instances.iter().find(|other| other.token == token) {
                return Err(Error::SharedToken(other.name.clone()).of_instance(name));
            }
            let state_dir = self.state_dir_of(name)?;
            instances.push(Instance { name: name.to_owned(), hub, token, agents, state_dir });
        }
        Ok(instances)
    }

    fn top_instance(&self) -> Result<Option<InstanceConfig>, Error> {
        match (self.url.clone(), self.token.clone(), self.agents.clone()) {
            (Some(url), Some(token), Some(agents)) => Ok(Some(InstanceConfig { url, token, agents })),
            (None, None, None) if !self.instances.is_empty() => Ok(None),
            (None, _, _) => Err(Error::MissingKey("url")),
            (_, None, _) => Err(Error::MissingKey("token")),
            (_, _, None) => Err(Error::MissingKey("agents")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::error::chain;

    fn instances(config: Value) -> Result<Vec<Instance>, Error> {
        serde_json::from_value::<Config>(config).unwrap().instances()
    }

    fn section(token: &str) -> Value {
        json!({"url": "http://hub", "token": token, "agents": {}})
    }

    #[test]
    fn the_top_level_instance_may_be_left_out() {
        let named = instances(json!({"state_dir": "/s", "instances": {"Work": section("ahd_1")}})).unwrap();
        assert_eq!(
            named.iter().map(|it| it.state_dir.to_str().unwrap()).collect::<Vec<_>>(),
            ["/s/instances/work"]
        );
    }

    #[test]
    fn a_refusal_names_the_instance_and_the_cause() {
        for (config, cause) in [
            (json!({}), "`url` is missing"),
            (json!({"agents": {}, "instances": {"a": section("ahd_1")}}), "`url` is missing"),
            (json!({"instances": {"default": section("ahd_1")}}), "another name"),
            (json!({"instances": {"a": section("aho_1")}}), "instance `a`: `token` is not a daemon's"),
            (
                json!({"instances": {"a": section("ahd_1"), "b": section("ahd_1")}}),
                "`b`: it has the token of `a`",
            ),
        ] {
            let error = chain(&instances(config).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }
}
