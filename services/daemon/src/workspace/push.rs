//! Pushes a session's commits, and nothing else.
//!
//! Under them lie the baseline and perhaps commits that the owner has not pushed. So they are applied
//! anew to the latest commit of her history that the remote has.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::timeout;
use tracing::warn;

use super::Workspace;
use super::git::{self, Git, GitError};
use super::history::{Commit, Signature};
use super::origin::Origin;
use super::record::{Pushed, RECORD, Record};
use crate::redact::Redactor;

const PATIENCE: Duration = Duration::from_secs(120);

/// Why nothing was pushed. The thread is told in these words.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the repository has no such remote")]
    NoRemote,
    #[error("the remote shares no commit with this branch")]
    Unrelated,
    #[error("the branch has commits that are not the agent's")]
    NotOnlyTheAgents,
    #[error("the changes build on work that the owner has not pushed")]
    NeedsBaseline,
    #[error("the changes hold what looks like a secret")]
    Secret,
    #[error("the changes are too large to check for secrets")]
    TooLarge,
    #[error("the remote branch has commits that this one lacks")]
    Diverged,
    #[error("the remote did not answer in time")]
    TimedOut,
    #[error("git could not reach the remote or was turned away; the daemon's log has the details")]
    Git(#[source] GitError),
}

impl From<GitError> for Refusal {
    fn from(error: GitError) -> Self {
        if matches!(error, GitError::TooMuchOutput) {
            return Self::TooLarge;
        }
        warn!(%error, "cannot push");
        Self::Git(error)
    }
}

impl Workspace<'_> {
    pub(super) async fn push(
        &self,
        record: &mut Record,
        origin: &Origin,
        remote: &str,
        redactor: &Redactor,
    ) -> Result<(), Refusal> {
        let sent = timeout(PATIENCE, self.send(record, origin, remote, redactor)).await;
        record.pushed = Some(Pushed { tip: record.tip.clone(), sent: sent.map_err(|_| Refusal::TimedOut)?? });
        if let Err(error) = self.write(RECORD, record).await {
            warn!(%error, "cannot record a push");
        }
        Ok(())
    }

    async fn send(
        &self,
        record: &Record,
        origin: &Origin,
        remote: &str,
        redactor: &Redactor,
    ) -> Result<String, Refusal> {
        let git = self.owners_git(origin);
        let url = git.run(&["remote", "get-url", "--push", remote]).await.map_err(|_| Refusal::NoRemote)?;
        let commits =
            git.commits(&["--reverse", "--topo-order", &format!("{}..{}", record.base, record.tip)]).await?;
        if commits.iter().any(|commit| commit.committer_email != self.agent_email()) {
            return Err(Refusal::NotOnlyTheAgents);
        }
        let advertised = git.run(&["ls-remote", "--heads", "--", &url]).await?;
        let heads: Vec<_> = advertised.lines().filter_map(|line| line.split_once('\t')).collect();
        let fetched_as = (git.run(&["remote", "get-url", remote]).await? == url).then_some(remote);
        let onto = latest_shared(&git, &record.base, &heads, fetched_as).await?;
        let tip = if onto == record.base {
            record.tip.clone()
        } else {
            self.replay(origin, &commits, &record.base, &onto).await?
        };

        let objects =
            git.bytes(&["rev-list", "--objects", "--no-object-names", &tip, "--not", &onto]).await?;
        let content = git.feed(&["cat-file", "--batch"], objects).await?;
        if redactor.finds_any(&content) || redactor.finds_any(record.branch.as_bytes()) {
            return Err(Refusal::Secret);
        }

        let target = format!("refs/heads/{}", record.branch);
        let theirs = heads.iter().find(|(_, name)| *name == target).map(|(commit, _)| *commit);
        if let Some(theirs) = theirs
            && record.pushed.as_ref().is_none_or(|pushed| pushed.sent != theirs)
            && !git.is_ancestor(theirs, &tip).await
        {
            return Err(Refusal::Diverged);
        }
        // The lease makes the remote check that the branch is still where it was just seen.
        let lease = format!("--force-with-lease={target}:{}", theirs.unwrap_or_default());
        let only_this = ["--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"];
        git.run(
            &[&["push", "--quiet"], &only_this[..], &[&lease, "--", &url, &format!("{tip}:{target}")]]
                .concat(),
        )
        .await?;
        Ok(tip)
    }

    /// Makes the same changes on `onto`. The same input gives the same commits, so a later push adds to
    /// an earlier one.
    async fn replay(
        &self,
        origin: &Origin,
        commits: &[Commit],
        base: &str,
        onto: &str,
    ) -> Result<String, Refusal> {
        let git = self.keeper(origin).with_index(&self.scratch_index().map_err(GitError::from)?);
        git.run(&["read-tree", onto]).await?;
        let unpushed = git.differences(onto, base).await?.into_iter().filter(|it| !it.is_deleted);
        let mut private: HashSet<_> = unpushed.map(|it| it.blob).collect();
        private.remove(&git.run(&["hash-object", "--stdin"]).await?);

        let mut tip = onto.to_owned();
        for commit in commits {
            let diff = [
                "diff-tree",
                "-p",
                "--binary",
                "--full-index",
                "--no-renames",
                &commit.first_parent,
                &commit.id,
            ];
            let patch = git.bytes(&diff).await?;
            match git.feed(&["apply", "--cached", "--3way", "--whitespace=nowarn"], patch).await {
                Err(GitError::Failed { .. }) => return Err(Refusal::NeedsBaseline),
                applied => drop(applied?),
            }
            let tree = git.run(&["write-tree"]).await?;
            // A copy of one of her files applies cleanly, and is still hers.
            if git.differences(&tip, &tree).await?.iter().any(|it| private.contains(&it.blob)) {
                return Err(Refusal::NeedsBaseline);
            }
            let by =
                Signature { name: &commit.author, email: &commit.author_email, time: Some(&commit.time) };
            tip = git.commit_tree(&tree, Some(&tip), &by, &commit.message).await?;
        }
        Ok(tip)
    }
}

/// The latest of `base` and its ancestors that the remote has. Where one of its branches has moved on to
/// commits that are not here yet, the owner's last fetch tells, unless she fetches from elsewhere.
async fn latest_shared(
    git: &Git<'_>,
    base: &str,
    heads: &[(&str, &str)],
    fetched_as: Option<&str>,
) -> Result<String, Refusal> {
    let mut known = String::new();
    for (commit, name) in heads {
        known += &format!("^{commit}\n");
        if let Some((remote, branch)) = fetched_as.zip(name.strip_prefix("refs/heads/")) {
            known += &format!("^refs/remotes/{remote}/{branch}\n");
        }
    }
    let list = ["rev-list", "--ignore-missing", "--first-parent", "--parents", base, "--stdin"];
    let unpushed = git::as_text(&git.feed(&list, known).await?);
    match unpushed.lines().last() {
        None => Ok(base.to_owned()),
        Some(oldest) => oldest.split(' ').nth(1).map(str::to_owned).ok_or(Refusal::Unrelated),
    }
}
