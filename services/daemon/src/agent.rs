//! Checks each configured agent at start, so that a mistake reaches the owner and not a thread.

use std::collections::BTreeMap;
use std::path::PathBuf;

use agenthub_protocol::name::Name;

use crate::{AgentConfig, Error, approvals, commands, drivers};

const LONGEST_SECS: u32 = 24 * 3600;

#[derive(Clone)]
pub struct Agent {
    pub config: AgentConfig,
    /// Absolute, because the agent starts in a worktree.
    pub program: PathBuf,
    pub args: Vec<String>,
}

pub fn check_all(configs: BTreeMap<Name, AgentConfig>) -> Result<BTreeMap<Name, Agent>, Error> {
    let check_one = |(name, config)| match check(config) {
        Ok(agent) => Ok((name, agent)),
        Err(problem) => Err(Error::Agent { agent: name, problem }),
    };
    configs.into_iter().map(check_one).collect()
}

pub fn check(config: AgentConfig) -> Result<Agent, String> {
    if !config.workspace.is_dir() {
        let workspace = config.workspace.display();
        return Err(format!("there is no directory {workspace}: set `workspace` to a git checkout"));
    }
    crate::workspace::check_settings(&config)?;
    for (setting, secs) in [
        ("timeout_secs", config.timeout_secs),
        ("silence_secs", config.silence_secs),
        ("approval_secs", config.approval_secs),
    ] {
        if !(1..=LONGEST_SECS).contains(&secs) {
            return Err(format!("`{setting}` must be between 1 and {LONGEST_SECS}"));
        }
    }
    if let Some(command) = config.allowed_commands.iter().find(|it| approvals::first_words(it).is_none()) {
        return Err(format!(
            "`allowed_commands` takes a command's first words, such as `cargo test`, without `*`, and not `{command}`"
        ));
    }
    drivers::check_settings(&config)?;
    commands::check_settings(&config)?;
    let (name, args) = match (config.command.as_deref(), drivers::default_program(&config)) {
        (Some([name, args @ ..]), _) => (name.as_str(), args.to_vec()),
        (None, Some(program)) => (program, Vec::new()),
        _ => return Err("name the program to run, as in `command = [\"./review.sh\"]`".to_owned()),
    };
    let program =
        which::which(name).ok().and_then(|path| std::path::absolute(path).ok()).ok_or_else(|| {
            format!("`{name}` was not found or is not executable: install it, or give its path in `command`")
        })?;
    Ok(Agent { config, program, args })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Driver, Preset};

    #[test]
    fn a_mistake_names_its_setting() {
        let good = AgentConfig { command: Some(vec!["sh".into()]), ..AgentConfig::new(Driver::Command, "/") };
        assert!(check(good.clone()).unwrap().program.is_absolute());
        for (config, cause) in [
            (AgentConfig { workspace: "/no/such/dir".into(), ..good.clone() }, "`workspace`"),
            (AgentConfig { command: None, ..good.clone() }, "command = "),
            (AgentConfig { command: Some(vec![]), ..good.clone() }, "command = "),
            (AgentConfig { command: Some(vec!["no-such-program".into()]), ..good.clone() }, "not found"),
            (AgentConfig { preset: Some(Preset::Gemini), ..good.clone() }, "`preset`"),
            (AgentConfig { model: Some("m".into()), ..good.clone() }, "`model`"),
            (AgentConfig::new(Driver::Acp, "/"), "`preset`"),
            (AgentConfig { timeout_secs: 0, ..good.clone() }, "`timeout_secs`"),
            (AgentConfig { allowed_tools: vec!["Bash".into()], ..good.clone() }, "`allowed_tools`"),
        ] {
            let problem = check(config).err().unwrap();
            assert!(problem.contains(cause), "{problem}");
        }
    }
}
