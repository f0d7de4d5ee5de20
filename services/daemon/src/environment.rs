//! The environment of every program that the daemon starts: its own, less AgentHub's credentials.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use agenthub_protocol::credential::Token;
use tokio::process::Command;

use crate::Error;

/// These would point git in a worktree at the owner's own checkout or index.
const GIT_LOCATIONS: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"];
const TOKEN_PREFIXES: [&str; 4] = ["aho_", "ahd_", "ahr_", "ahp_"];

pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// `bin` goes first on `PATH`, so that the agent finds `agenthub`.
    pub fn inherit(
        own: impl IntoIterator<Item = (OsString, OsString)>,
        token: &Token,
        bin: &Path,
    ) -> Result<Self, Error> {
        let mut vars: BTreeMap<_, _> = own
            .into_iter()
            .filter(|(name, value)| !is_withheld(&name.to_string_lossy(), &value.to_string_lossy(), token))
            .collect();
        let inherited = vars.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
        let path = std::env::join_paths(std::iter::once(bin.to_owned()).chain(inherited))
            .map_err(std::io::Error::other)
            .map_err(Error::state(bin))?;
        vars.insert("PATH".into(), path);
        Ok(Self(vars))
    }

    /// With nothing of the daemon's.
    pub fn only(vars: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        Self(vars.into_iter().collect())
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn search_path(&self) -> &OsStr {
        self.0.get(OsStr::new("PATH")).map_or(OsStr::new(""), OsString::as_os_str)
    }

    /// The program leads a process group of its own: Ctrl-C reaches only the daemon, which then
    /// stops its children in order.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.0).process_group(0);
        command
    }
}

/// On Linux, keeps the same user's other processes out of this one's environment, memory and open
/// files. The programs that it starts are not affected.
pub fn hide_own_process() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

fn is_withheld(name: &str, value: &str, token: &Token) -> bool {
    let names_a_credential = name.to_ascii_uppercase().strip_prefix("AGENTHUB_").is_some_and(|rest| {
        rest.starts_with('_') || ["TOKEN", "SECRET", "KEY"].iter().any(|word| rest.ends_with(word))
    });
    names_a_credential
        || value.contains(token.expose())
        || TOKEN_PREFIXES.iter().any(|prefix| value.trim_start().starts_with(prefix))
        || GIT_LOCATIONS.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_withheld_under_any_name() {
        let own = [
            ("AGENTHUB_TOKEN", "x"),
            ("agenthub__database__master_key", "x"),
            ("AGENTHUB_PLATFORM_SECRET", "x"),
            ("HEADER", "Bearer ahd_mine"),
            ("WORK_HUB", "aho_owner"),
            ("GIT_INDEX_FILE", "/shop/.git/index"),
            ("AGENTHUB_BIN", "/bin/agenthub"),
            ("ANTHROPIC_API_KEY", "sk"),
            ("PATH", "/bin"),
        ];
        let own = own.map(|(name, value)| (name.into(), value.into()));
        let Environment(vars) =
            Environment::inherit(own, &Token::new("ahd_mine"), Path::new("/own")).unwrap();
        assert_eq!(vars.keys().collect::<Vec<_>>(), ["AGENTHUB_BIN", "ANTHROPIC_API_KEY", "PATH"]);
        assert_eq!(vars[OsStr::new("PATH")], "/own:/bin");
    }
}
