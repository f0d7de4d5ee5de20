//! Reading and writing commits.

use std::path::PathBuf;

use super::Workspace;
use super::git::{self, Git, GitError};
use crate::text;

/// Ends the address on each commit that the daemon makes. The owner's identity and key vouch only for
/// her own work.
pub const DOMAIN: &str = "@agenthub.invalid";
pub const BASELINE_EMAIL: &str = "baseline@agenthub.invalid";
/// The mode of a submodule's entry.
pub const GITLINK: &str = "160000";

pub struct Commit {
    pub id: String,
    pub tree: String,
    pub first_parent: String,
    pub author: String,
    pub author_email: String,
    pub committer_email: String,
    pub time: String,
    pub message: String,
}

pub struct Signature<'a> {
    pub name: &'a str,
    pub email: &'a str,
    /// In seconds since 1970. The default is now.
    pub time: Option<&'a str>,
}

/// A path that differs between two trees, as the second has it.
pub struct Difference {
    pub path: PathBuf,
    pub mode: String,
    pub blob: String,
    pub old_mode: String,
    pub old_blob: String,
    pub is_added: bool,
    pub is_deleted: bool,
}

impl Workspace<'_> {
    /// Tells this session's commits from everybody else's, also after the owner has rebased them.
    pub(super) fn agent_email(&self) -> String {
        format!("agent-{}{DOMAIN}", text::short_hash(self.session.id.as_str(), 10))
    }
}

impl Git<'_> {
    pub async fn commits(&self, selection: &[&str]) -> Result<Vec<Commit>, GitError> {
        let format = "--format=%H%n%T%n%P%n%an%n%ae%n%ce%n%ct%n%B";
        let log = ["log", "-z", "--no-show-signature", "--no-notes", "--encoding=UTF-8", format];
        let output = self.bytes(&[&log, selection, &["--"]].concat()).await?;
        let parse = |entry| {
            let entry = String::from_utf8_lossy(entry);
            let mut fields = entry.splitn(8, '\n');
            let mut next = || fields.next().unwrap_or_default().to_owned();
            Commit {
                id: next(),
                tree: next(),
                first_parent: next().split(' ').take(1).collect(),
                author: next(),
                author_email: next(),
                committer_email: next(),
                time: next(),
                message: next(),
            }
        };
        Ok(git::entries(&output).map(parse).collect())
    }

    /// Makes an unsigned commit, and moves no ref.
    pub async fn commit_tree(
        &self,
        tree: &str,
        parent: Option<&str>,
        by: &Signature<'_>,
        message: &str,
    ) -> Result<String, GitError> {
        let mut git = self.clone();
        for [name, email, date] in [
            ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"],
            ["GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "GIT_COMMITTER_DATE"],
        ] {
            git = git.variable(name, by.name).variable(email, by.email);
            if let Some(time) = by.time {
                git = git.variable(date, format!("@{time} +0000"));
            }
        }
        let mut args = vec!["commit-tree", "--no-gpg-sign", tree];
        args.extend(parent.into_iter().flat_map(|parent| ["-p", parent]));
        Ok(git::as_text(&git.feed(&args, message).await?))
    }

    pub async fn differences(&self, old: &str, new: &str) -> Result<Vec<Difference>, GitError> {
        let args = ["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new];
        let output = self.bytes(&args).await?;
        let entries: Vec<_> = git::entries(&output).collect();
        let parse = |pair: &[&[u8]]| {
            let about = git::as_text(pair[0]);
            let [old_mode, mode, old_blob, blob, status] = about.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let (is_added, is_deleted) = (status == "A", status == "D");
            Some(Difference {
                path: git::as_path(pair[1]),
                mode: mode.into(),
                blob: blob.into(),
                old_mode: old_mode.trim_start_matches(':').into(),
                old_blob: old_blob.into(),
                is_added,
                is_deleted,
            })
        };
        Ok(entries.chunks_exact(2).filter_map(parse).collect())
    }
}
