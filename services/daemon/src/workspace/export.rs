//! What a `read` run sees: the committed files of one ref, and no git directory.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::branch::NAMESPACE;
use super::git::{Git, GitError};
use super::history::DOMAIN;
use super::origin::Origin;
use super::{Error, Workspace, files};
use crate::{AgentConfig, state};

const RECORD: &str = "export.json";
pub const DEFAULT_REF: &str = "HEAD";

/// Exists only while the export is whole.
#[derive(Serialize, Deserialize)]
struct Exported {
    workspace: PathBuf,
    origin: Origin,
    commit: String,
}

impl Workspace<'_> {
    /// Returns whether there was anything to export. A plain folder has no ref, nor has a repository
    /// without commits, so their export is empty.
    pub(super) async fn export(&self, config: &AgentConfig) -> Result<bool, Error> {
        let wanted = format!("{}^{{commit}}", config.read_ref);
        let earlier =
            self.read::<Exported>(RECORD).filter(|it| it.workspace == config.workspace && self.is_whole());
        if let Some(Exported { origin, commit, .. }) = &earlier
            && self.owners_git(origin).resolve(&wanted).await.is_ok_and(|now| now.as_ref() == Some(commit))
        {
            return Ok(true);
        }
        state::remove_if_present(&self.session.dir.join(RECORD))?;
        let origin = self.find_repository(&config.workspace).await?;
        let commit = match &origin {
            Some(origin) => self.owners_git(origin).resolve(&wanted).await?,
            None => None,
        };
        let Some((origin, commit)) = origin.zip(commit) else {
            return if config.read_ref == DEFAULT_REF {
                self.export_nothing()
            } else {
                Err(Error::NoReadRef)
            };
        };
        let git = self.owners_git(&origin);
        if is_a_sessions(&git, &commit).await? {
            return Err(Error::ReadRefIsASessions);
        }
        // Only the workspace: the rest of its repository was not offered.
        let Some(tree) = git.resolve(&format!("{commit}:{}", origin.prefix.display())).await? else {
            return self.export_nothing();
        };
        if earlier.is_none_or(|earlier| earlier.origin != origin) {
            self.create_keeper(&origin).await?;
        }
        files::vacate(&self.keeper_dir(), "index.lock")?;
        self.fill(&origin, &tree).await?;
        self.write(RECORD, &Exported { workspace: config.workspace.clone(), origin, commit }).await?;
        Ok(true)
    }

    pub(super) fn export_nothing(&self) -> Result<bool, Error> {
        self.discard_files()?;
        fs::create_dir(&self.session.worktree)?;
        Ok(false)
    }
}

/// Whether the history has a baseline or an agent's commit that the owner has not taken into a branch
/// of her own. That is so when she has a session's branch checked out, by its name or detached.
async fn is_a_sessions(git: &Git<'_>, commit: &str) -> Result<bool, GitError> {
    let author = format!("--author={DOMAIN}");
    let (local, remote) = (format!("--exclude={NAMESPACE}/*"), format!("--exclude=*/{NAMESPACE}/*"));
    let hers = ["--not", &local, "--branches", &remote, "--remotes", "--tags"];
    let list = [&["rev-list", "--max-count=1", "--fixed-strings", &author, commit][..], &hers].concat();
    Ok(!git.run(&list).await?.is_empty())
}
