//! An agent's `sandbox` settings.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::model::ModelApi;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxConfig {
    /// The default follows from the driver.
    pub model_api: Option<ModelApi>,
    /// In place of the API's usual base-URL variable.
    pub model_url: Option<String>,
    /// The variable that holds the API key, in place of the API's usual one.
    pub api_key_env: Option<String>,
    /// A file that holds the API key and nothing else.
    pub api_key_file: Option<PathBuf>,
    /// How many requests one attempt may send to the model.
    pub max_requests: Option<NonZeroU32>,
    /// More files and folders that can be read inside.
    pub read_paths: Vec<PathBuf>,
    /// More variables that are set inside.
    pub env: BTreeMap<String, String>,
}

impl SandboxConfig {
    pub(crate) fn resolve_paths(&mut self, resolve: impl Fn(&Path) -> PathBuf) {
        for path in self.read_paths.iter_mut().chain(&mut self.api_key_file) {
            *path = resolve(path);
        }
    }

    /// A missing key is no mistake here: the agent may never get a confined run.
    pub(super) fn check(&self, private: &[PathBuf], state_dir: Option<&Path>) -> Result<(), String> {
        if self.api_key_env.is_some() && self.api_key_file.is_some() {
            return Err("set only one of `sandbox.api_key_env` and `sandbox.api_key_file`".to_owned());
        }
        let is_name =
            |name: &String| !name.is_empty() && name.chars().all(|c| c == '_' || c.is_ascii_alphanumeric());
        if !self.api_key_env.iter().all(is_name) {
            return Err(
                "`sandbox.api_key_env` takes a variable's name, such as `MY_KEY`, not the key".to_owned()
            );
        }
        if !self.env.keys().all(is_name) {
            return Err("the names in `sandbox.env` may hold only letters, digits and `_`".to_owned());
        }
        if self.model_url.as_deref().is_some_and(|url| super::model::parse_url(url).is_none()) {
            return Err("`sandbox.model_url` must be an http or https URL".to_owned());
        }
        for path in &self.read_paths {
            let refuse = |why: &str| format!("`sandbox.read_paths` names {}, which {why}", path.display());
            let real = path.canonicalize().map_err(|_| refuse("does not exist"))?;
            if real.parent().is_none()
                || private.contains(&real)
                || state_dir.is_some_and(|it| real.starts_with(it))
            {
                return Err(refuse("a sandbox must not see: name only the folder that the agent needs"));
            }
        }
        Ok(())
    }
}
