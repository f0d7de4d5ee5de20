//! Which model API an agent speaks, where that is, and the key for it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use agenthub_protocol::credential::Token;
use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::{AgentConfig, Driver, Preset};

const LONGEST_KEY_FILE: u64 = 4096;
/// How Claude's, ChatGPT's and Google's login tokens begin, and the files that hold them.
const LOGINS: [&str; 7] = ["sk-ant-oat", "sk-ant-ort", "sk-ant-sid", "eyJ", "ya29.", "1//", "{"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelApi {
    Anthropic,
    OpenAi,
    Gemini,
}

/// The model proxy, as a confined agent sees it.
pub struct ModelRoute {
    pub api: ModelApi,
    /// What the API's usual base-URL variable holds, which for OpenAI ends in `/v1`.
    pub url: String,
}

pub struct Upstream {
    pub api: ModelApi,
    pub url: Url,
    pub key: Token,
}

impl ModelApi {
    const ALL: [Self; 3] = [Self::Anthropic, Self::OpenAi, Self::Gemini];

    fn implied_by(agent: &AgentConfig) -> Option<Self> {
        let provider = agent.model.as_deref().and_then(|model| Some(model.split_once('/')?.0));
        match (agent.driver, agent.preset, provider) {
            (Driver::Claude, ..) | (_, Some(Preset::Opencode), Some("anthropic")) => Some(Self::Anthropic),
            (Driver::Codex, ..) | (_, Some(Preset::Opencode), Some("openai")) => Some(Self::OpenAi),
            (_, Some(Preset::Gemini), _) | (_, Some(Preset::Opencode), Some("google")) => Some(Self::Gemini),
            _ => None,
        }
    }

    pub(super) fn key_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::OpenAi => "OPENAI_API_KEY",
            Self::Gemini => "GEMINI_API_KEY",
        }
    }

    pub(super) fn url_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_BASE_URL",
            Self::OpenAi => "OPENAI_BASE_URL",
            Self::Gemini => "GOOGLE_GEMINI_BASE_URL",
        }
    }

    /// The part of every route that the API's clients expect in the base URL.
    pub(super) fn base_path(self) -> &'static str {
        if self == Self::OpenAi { "/v1" } else { "" }
    }

    fn default_url(self) -> &'static str {
        match self {
            Self::Anthropic => "https://api.anthropic.com",
            Self::OpenAi => "https://api.openai.com/v1",
            Self::Gemini => "https://generativelanguage.googleapis.com",
        }
    }
}

impl Upstream {
    /// `None` for an agent that needs no model. The key is read anew each time, so it can be rotated.
    /// An error is for the owner, and never quotes the key.
    pub fn of(agent: &AgentConfig) -> Result<Option<Self>, String> {
        Self::find(agent, |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty()))
    }

    fn find(agent: &AgentConfig, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let settings = &agent.sandbox;
        let names_a_key = settings.api_key_env.is_some() || settings.api_key_file.is_some();
        let api = match settings.model_api.or_else(|| ModelApi::implied_by(agent)) {
            Some(api) => Some(api),
            None if names_a_key => None,
            None if agent.driver == Driver::Command => return Ok(None),
            None => ModelApi::ALL.into_iter().find(|api| variable(api.key_variable()).is_some()),
        };
        let api =
            api.ok_or("set `sandbox.model_api` to `anthropic`, `openai` or `gemini`, and give its key")?;
        let (source, key) = match &settings.api_key_file {
            Some(file) => (file.display().to_string(), read_key(file)?),
            None => {
                let name = settings.api_key_env.as_deref().unwrap_or(api.key_variable());
                let missing = || {
                    let name =
                        settings.api_key_env.as_ref().map_or(name, |_| "`sandbox.api_key_env`'s variable");
                    format!("there is no API key: set {name} for the daemon, or `sandbox.api_key_file`")
                };
                (name.to_owned(), variable(name).ok_or_else(missing)?)
            }
        };
        let key = key.trim_start_matches('\u{feff}').trim();
        if LOGINS.iter().any(|start| key.starts_with(start)) {
            return Err(format!("{source} holds a login or subscription token: put an API key there"));
        }
        let is_plain = |c: char| c.is_ascii_graphic() && !"\"'=".contains(c);
        if key.is_empty() || !key.trim_end_matches('=').chars().all(is_plain) {
            return Err(format!("{source} must hold the API key alone, with no name, quotes or other lines"));
        }
        let url = settings.model_url.clone().or_else(|| variable(api.url_variable()));
        let url = parse_url(url.as_deref().unwrap_or(api.default_url()))
            .ok_or_else(|| format!("{} must be an http or https URL", api.url_variable()))?;
        Ok(Some(Self { api, url, key: Token::new(key) }))
    }
}

fn read_key(file: &Path) -> Result<String, String> {
    let mut key = String::new();
    let read = File::open(file).and_then(|file| file.take(LONGEST_KEY_FILE).read_to_string(&mut key));
    read.map(|_| key).map_err(|error| format!("cannot read the API key in {}: {error}", file.display()))
}

pub fn parse_url(url: &str) -> Option<Url> {
    Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_file_gives_its_key_or_the_reason_why_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut agent = AgentConfig::new(Driver::Claude, "/");
        agent.sandbox.api_key_file = Some(file.path().into());
        let find = |content: &str| {
            std::fs::write(&file, content).unwrap();
            Upstream::find(&agent, |_| None)
        };
        let upstream = find("\u{feff}sk-ant-api03-canary \r\n").unwrap().unwrap();
        assert_eq!(upstream.key.expose(), "sk-ant-api03-canary");
        assert_eq!(upstream.url.as_str(), "https://api.anthropic.com/");
        for (content, cause) in [
            ("sk-ant-oat01-canary", "subscription"),
            ("eyJcanary.eyJ.x", "subscription"),
            (r#"{"claudeAiOauth":"canary"}"#, "subscription"),
            ("ANTHROPIC_API_KEY=canary", "alone"),
            ("\"canary\"", "alone"),
            ("\n", "alone"),
        ] {
            let problem = find(content).err().unwrap();
            assert!(problem.contains(cause) && !problem.contains("canary"), "{problem}");
        }
    }

    #[test]
    fn a_plain_program_gets_a_model_only_when_it_asks_for_one() {
        let variable = |name: &str| name.ends_with("KEY").then(|| format!("of-{name}"));
        let mut agent = AgentConfig::new(Driver::Command, "/");
        assert!(Upstream::find(&agent, variable).unwrap().is_none());
        agent.sandbox.api_key_env = Some("MY_KEY".into());
        assert!(Upstream::find(&agent, variable).err().unwrap().contains("model_api"));
        agent.sandbox.model_api = Some(ModelApi::Gemini);
        assert_eq!(Upstream::find(&agent, variable).unwrap().unwrap().key.expose(), "of-MY_KEY");
    }
}
