//! Checks an agent's settings for its working copy.

use std::path::{Component, Path};
use std::process::Command;

use super::branch::NAMESPACE;
use crate::AgentConfig;

pub fn default_read_ref() -> String {
    super::export::DEFAULT_REF.to_owned()
}

pub fn check_settings(config: &AgentConfig) -> Result<(), String> {
    if let Some(path) = config.copy.iter().find(|path| !is_plain_and_inside(path)) {
        return Err(format!(
            "`copy` takes paths inside the workspace, without wildcards, such as `.env`, and not `{}`",
            path.display()
        ));
    }
    let is_a_name = |name: &str| {
        !name.is_empty()
            && !name.starts_with(['-', '^'])
            && !name.contains(|c: char| c == ':' || c.is_whitespace())
    };
    if config.push.as_deref().is_some_and(|remote| !is_a_name(remote) || remote.starts_with(['/', '.'])) {
        return Err("`push` takes the name of a remote, such as `origin`".to_owned());
    }
    let read_ref = &config.read_ref;
    if !is_a_name(read_ref)
        || read_ref.trim_start_matches("refs/heads/").starts_with(&format!("{NAMESPACE}/"))
    {
        return Err("`read_ref` takes a branch, tag or commit of your own, such as `origin/main`".to_owned());
    }
    Ok(())
}

/// A setting that names something which its workspace lacks just now.
pub struct WorkspaceFault {
    pub setting: &'static str,
    pub problem: String,
}

/// For `doctor`. These do not stop a daemon, since the owner can add what is missing while it runs.
pub fn check_workspaces(config: &AgentConfig) -> Vec<WorkspaceFault> {
    let others = config.workspaces.values().map(|other| other.applied_to(config));
    let all = std::iter::once(config.clone()).chain(others);
    all.filter(|it| it.workspace.is_dir() && check_settings(it).is_ok()).flat_map(|it| faults(&it)).collect()
}

fn faults(AgentConfig { workspace, copy, push, read_ref, .. }: &AgentConfig) -> Vec<WorkspaceFault> {
    let git_finds = |args: &[&str]| {
        Command::new("git").arg("-C").arg(workspace).args(args).output().is_ok_and(|it| it.status.success())
    };
    let mut faults = Vec::new();
    let mut lacks = |setting, what: String| {
        faults.push(WorkspaceFault { setting, problem: format!("{} has no {what}", workspace.display()) });
    };
    if let Some(remote) = push.as_ref().filter(|remote| !git_finds(&["remote", "get-url", remote])) {
        lacks("push", format!("remote `{remote}`. Name one that `git remote` lists"));
    }
    if *read_ref != default_read_ref()
        && !git_finds(&["rev-parse", "--verify", &format!("{read_ref}^{{commit}}")])
    {
        lacks("read_ref", format!("branch, tag or commit `{read_ref}`, so `read` runs will fail"));
    }
    for path in copy.iter().filter(|path| !workspace.join(path).exists()) {
        lacks("copy", format!("`{}`, so runs will not get it", path.display()));
    }
    faults
}

fn is_plain_and_inside(path: &Path) -> bool {
    let is_plain = |part: Component| match part {
        Component::Normal(name) => !name.eq_ignore_ascii_case(".git") && name != "~",
        other => other == Component::CurDir,
    };
    path.file_name().is_some()
        && path.components().all(is_plain)
        && !path.to_string_lossy().contains(['*', '?'])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Driver;

    #[test]
    fn a_mistake_names_its_setting() {
        let good = AgentConfig {
            copy: vec!["./.env".into(), "app/[id]/node_modules/".into()],
            push: Some("origin".into()),
            read_ref: "origin/main".into(),
            ..AgentConfig::new(Driver::Command, "/")
        };
        assert_eq!(check_settings(&good), Ok(()));
        let problem = |config| check_settings(&config).unwrap_err();
        for path in ["", ".", "../x", "/etc/x", "~/x", ".git/config", "*.env"] {
            assert!(problem(AgentConfig { copy: vec![path.into()], ..good.clone() }).contains("`copy`"));
        }
        for remote in ["", "--mirror", "git@example.com:shop.git", "../shop.git"] {
            assert!(problem(AgentConfig { push: Some(remote.into()), ..good.clone() }).contains("`push`"));
        }
        for name in ["", "--all", "agenthub/bot/t", "refs/heads/agenthub/bot/t"] {
            assert!(problem(AgentConfig { read_ref: name.into(), ..good.clone() }).contains("`read_ref`"));
        }
    }
}
