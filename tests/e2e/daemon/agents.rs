//! The real agent CLIs of `tests/agents`, each set up as its owner would for a scripted model.

use serde_json::json;

use super::laptop::Laptop;
use super::model::Model;
use crate::harness::required_env;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cli {
    Claude,
    Codex,
    Gemini,
    OpenCode,
}

impl Cli {
    pub fn program(self) -> String {
        format!("{}/{}", required_env("AGENTHUB_TEST_AGENTS"), format!("{self:?}").to_lowercase())
    }

    /// As the model's server sees it.
    pub fn model(self) -> &'static str {
        match self {
            Self::Claude | Self::OpenCode => "claude-sonnet-4-5",
            Self::Codex => "gpt-5.5",
            Self::Gemini => "gemini-2.5-pro",
        }
    }

    /// The agent's lines in the daemon's config.
    pub fn config(self) -> String {
        let (driver, provider) = match self {
            Self::Claude => ("driver = 'claude'", ""),
            Self::Codex => ("driver = 'codex'", ""),
            Self::Gemini => ("driver = 'acp'\npreset = 'gemini'", ""),
            Self::OpenCode => ("driver = 'acp'\npreset = 'opencode'", "anthropic/"),
        };
        format!("{driver}\ncommand = {}\nmodel = '{provider}{}'\n", json!([self.program()]), self.model())
    }

    /// `settings` are more lines for the agent's config. The daemon is not started yet.
    pub async fn laptop(self, settings: &str) -> (Laptop, Model) {
        let model = Model::start().await;
        let mut laptop = Laptop::new(format!("{}{settings}\n", self.config())).await;
        let (url, key) = (model.url.as_str(), "dummy-key");
        let versioned = format!("{url}/v1");
        let (env, (file, content)) = match self {
            Self::Claude => (
                vec![
                    ("ANTHROPIC_BASE_URL", url),
                    ("ANTHROPIC_API_KEY", key),
                    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
                    ("DISABLE_AUTOUPDATER", "1"),
                ],
                (".claude/settings.json", "{}".to_owned()),
            ),
            Self::Codex => (
                vec![("OPENAI_BASE_URL", &*versioned), ("OPENAI_API_KEY", key)],
                (
                    ".codex/config.toml",
                    format!(
                        "model_provider = 'scripted'\nanalytics.enabled = false\nfeatures.plugins = false\n\
                         [model_providers.scripted]\nname = 'scripted'\nbase_url = '{versioned}'\n\
                         env_key = 'OPENAI_API_KEY'\nwire_api = 'responses'\n"
                    ),
                ),
            ),
            Self::Gemini => {
                let settings = json!({
                    "security": {"auth": {"selectedType": "gemini-api-key"}},
                    "privacy": {"usageStatisticsEnabled": false}, "general": {"enableAutoUpdate": false},
                });
                (
                    vec![("GOOGLE_GEMINI_BASE_URL", url), ("GEMINI_API_KEY", key)],
                    (".gemini/settings.json", settings.to_string()),
                )
            }
            Self::OpenCode => {
                // She allows her own sessions everything, which must not carry over to a run.
                let settings = json!({
                    "provider": {"anthropic": {"options": {"baseURL": versioned}}},
                    "permission": {"*": "allow", "bash": "allow"},
                });
                (
                    vec![
                        ("ANTHROPIC_BASE_URL", url),
                        ("ANTHROPIC_API_KEY", key),
                        ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
                        ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
                        ("npm_config_offline", "true"),
                    ],
                    (".config/opencode/opencode.json", settings.to_string()),
                )
            }
        };
        laptop.env = env.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
        // Whatever else a CLI would fetch goes to the model's server too, which refuses it.
        laptop
            .env
            .extend([("HTTPS_PROXY", model.url.clone()), ("NO_PROXY", "127.0.0.1,localhost".to_owned())]);
        std::fs::create_dir_all(laptop.path(file).parent().unwrap()).unwrap();
        std::fs::write(laptop.path(file), content).unwrap();
        (laptop, model)
    }

    pub async fn start(self, settings: &str) -> (Laptop, Model) {
        let (mut laptop, model) = self.laptop(settings).await;
        laptop.start().await;
        (laptop, model)
    }

    /// Removes every conversation that it has kept in the owner's home.
    pub fn forget(self, laptop: &Laptop) {
        let history = match self {
            Self::Claude => ".claude/projects",
            Self::Codex => ".codex/sessions",
            Self::Gemini => ".gemini/tmp",
            Self::OpenCode => ".local/share/opencode",
        };
        std::fs::remove_dir_all(laptop.path(history)).unwrap();
    }
}
