//! Where an instance goes in the config: over its earlier self, at the top, or in a section of its own.

use agenthub_daemon::{AgentConfig, Config, Instance};
use agenthub_protocol::credential::Token;
use agenthub_protocol::name::Name;
use agenthub_sdk::Hub;
use anyhow::{Context, Result, ensure};
use toml_edit::{Array, TableLike};
use url::{Host, Url};

use super::offer::word;
use crate::machine::config_file::{Draft, set, table};

pub struct Place {
    pub name: String,
    /// Those that the config already gives it.
    pub agents: Vec<Name>,
}

impl Place {
    pub fn find(config: &Config, hub: &Hub, wanted: Option<&Name>) -> Result<Self> {
        let is_same = |url: &str| Hub::new(url).is_ok_and(|other| other.url() == hub.url());
        let top_agents = config.agents.iter().flat_map(|agents| agents.keys().cloned()).collect();
        let named = config.instances.iter().find(|(_, instance)| is_same(&instance.url));
        let known = match named {
            Some((name, it)) => {
                Some(Self { name: name.to_string(), agents: it.agents.keys().cloned().collect() })
            }
            // Agents that have no `url` yet were written for the first instance to come.
            None if config
                .url
                .as_deref()
                .map_or(config.instances.is_empty() && wanted.is_none(), is_same) =>
            {
                Some(Self { name: Instance::DEFAULT.to_owned(), agents: top_agents })
            }
            None => None,
        };
        if let Some(known) = known {
            ensure!(
                wanted.is_none_or(|name| name.as_str() == known.name),
                "the config already has this instance, as `{}`. Leave out `--name`",
                known.name
            );
            return Ok(known);
        }
        let is_taken = |name: &str| name == Instance::DEFAULT || config.instances.contains_key(name);
        let name = match wanted {
            Some(name) => {
                ensure!(!is_taken(name.as_str()), "`{name}` is another instance's name. Choose a new one");
                name.to_string()
            }
            None => {
                let stem = stem(hub.url());
                // A removed instance's folder holds its sessions, which a stranger must not inherit.
                let is_free =
                    |name: &String| !is_taken(name) && !config.state_dir_of(name).is_ok_and(|it| it.exists());
                let numbered = (2..).map(|number| format!("{stem}-{number}"));
                std::iter::once(stem.clone()).chain(numbered).find(is_free).context("no name is free")?
            }
        };
        Ok(Self { name, agents: Vec::new() })
    }

    pub fn set_link(&self, draft: &mut Draft, hub: &Hub, token: &Token) -> Result<()> {
        let section = self.section(draft)?;
        set(section, "url", hub.url());
        set(section, "token", token.expose());
        if !section.contains_key("agents") {
            section.insert("agents", toml_edit::table());
        }
        Ok(())
    }

    pub fn add_agent(&self, draft: &mut Draft, name: &Name, agent: &AgentConfig) -> Result<()> {
        let section = self.section(draft)?;
        if let Some(header) = section.get_mut("agents").and_then(|it| it.as_table_mut())
            && header.position().is_none()
        {
            header.set_implicit(true);
        }
        let settings = table(table(section, "agents")?, name.as_str())?;
        for (key, word) in [("driver", word(agent.driver)), ("preset", word(agent.preset))] {
            word.into_iter().for_each(|word| set(settings, key, word));
        }
        if let Some(command) = &agent.command {
            set(settings, "command", Array::from_iter(command));
        }
        set(settings, "workspace", &*agent.workspace.to_string_lossy());
        set(settings, "max_access", agent.max_access.to_string());
        Ok(())
    }

    fn section<'a>(&self, draft: &'a mut Draft) -> Result<&'a mut dyn TableLike> {
        let top = draft.document.as_table_mut();
        if self.name == Instance::DEFAULT {
            return Ok(top);
        }
        let instances = table(top, "instances")?;
        // The owner may have spelt the name in capitals.
        let is_ours = |key: &&str| key.parse::<Name>().is_ok_and(|name| name.as_str() == self.name);
        let key = instances.iter().map(|(key, _)| key).find(is_ours).unwrap_or(&self.name).to_owned();
        table(instances, &key)
    }
}

/// `alice` for both `https://hub.example.com/t/alice` and `https://alice.example.com`.
fn stem(url: &str) -> String {
    let from_url = |url: Url| {
        let in_host = if let Some(Host::Domain(host)) = url.host() { host.split('.').next() } else { None };
        let word = url.path_segments()?.rfind(|segment| !segment.is_empty()).or(in_host)?;
        word.get(..word.len().min(32))?.parse::<Name>().ok()
    };
    Url::parse(url).ok().and_then(from_url).map_or_else(|| "hub".to_owned(), |name| name.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_is_named_after_its_url() {
        let urls = ["https://hub.example.com/t/alice/", "https://alice.example.com", "http://127.0.0.1:7420"];
        assert_eq!(urls.map(stem), ["alice", "alice", "hub"]);
    }
}
