//! The work of a run that left its branch's history, as with `git checkout main`.
//!
//! Its files then lack the baseline, and committing them as they are would undo the owner's uncommitted
//! work. So what it changed since the commit where it turned off is merged into what it left behind.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Workspace;
use super::git::{Git, GitError};
use super::history::Difference;
use super::origin::Origin;
use super::record::Record;

pub struct Rejoined {
    pub tree: String,
    /// Some files could not be merged, and `tree` has them without the run's changes.
    pub has_conflicts: bool,
}

struct Detour {
    /// The last commit that both histories have, if any.
    fork: Option<String>,
    /// The run rewrote its branch, as with `git reset` or `--amend`, and did not switch to another.
    is_on_branch: bool,
}

impl Workspace<'_> {
    /// Returns the tree to commit, given those of the session's branch and of the worktree.
    pub(super) async fn rejoin(
        &self,
        record: &Record,
        origin: &Origin,
        on_branch: &str,
        on_disk: &str,
    ) -> Result<Rejoined, GitError> {
        // A run that wrecked its repository has only its files to go by.
        let Ok(Some(Detour { fork, is_on_branch })) = self.find_detour(record, origin).await else {
            return Ok(Rejoined { tree: on_disk.to_owned(), has_conflicts: false });
        };
        // A run may drop its own commits from its branch, but not the baseline.
        let kept = if is_on_branch { &record.base } else { on_branch };
        let git = self.keeper(origin).with_index(&self.scratch_index()?);
        let may_have_kept_files = is_on_branch || fork.is_none();
        let fork = match fork {
            Some(commit) => commit,
            None => git.run(&["write-tree"]).await?,
        };
        let (ours, theirs) = (git.differences(&fork, kept).await?, git.differences(&fork, on_disk).await?);
        let (ours, theirs) = (by_path(&ours), by_path(&theirs));
        // `--amend` and `reset --soft` leave the files alone, so the run saw the lines that it replaced.
        let run_wins = may_have_kept_files && ours.keys().all(|path| theirs.contains_key(path));

        let (mut entries, mut has_conflicts) = (Vec::new(), false);
        for (path, their) in theirs {
            let merged = match ours.get(path) {
                None if their.is_deleted || !is_in_the_way(path, &ours) => Some(their.blob.clone()),
                None => None,
                Some(our) if (&our.blob, &our.mode) == (&their.blob, &their.mode) => continue,
                Some(our) => self.merge_file(&git, our, their, run_wins).await?,
            };
            match merged.or_else(|| run_wins.then(|| their.blob.clone())) {
                Some(blob) => {
                    let changed_mode = ours.get(path).filter(|our| !run_wins && our.mode != our.old_mode);
                    let mode = changed_mode.map_or(&their.mode, |our| &our.mode);
                    entries.extend(
                        [format!("{mode} {blob}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat(),
                    );
                }
                None => has_conflicts = true,
            }
        }
        git.run(&["read-tree", kept]).await?;
        git.feed(&["update-index", "-z", "--index-info"], entries).await?;
        Ok(Rejoined { tree: git.run(&["write-tree"]).await?, has_conflicts })
    }

    async fn find_detour(&self, record: &Record, origin: &Origin) -> Result<Option<Detour>, GitError> {
        let runs = self.runs_git(origin)?;
        let head = runs.resolve("HEAD^{commit}").await?;
        if head.as_ref() == Some(&record.tip) {
            return Ok(None);
        }
        let branch = runs.tip(&record.branch).await?;
        let is_on_branch = head == branch;
        let left = if is_on_branch { &record.base } else { &record.tip };
        let fork = match &head {
            Some(head) => runs.ask(&["merge-base", left, head]).await?,
            None => None,
        };
        let is_new_repository = fork.is_none() && branch.is_none();
        Ok((fork.as_ref() != Some(left) && !is_new_repository).then_some(Detour { fork, is_on_branch }))
    }

    /// Returns the blob with both sides' changes, unless they conflict.
    async fn merge_file(
        &self,
        git: &Git<'_>,
        our: &Difference,
        their: &Difference,
        run_wins: bool,
    ) -> Result<Option<String>, GitError> {
        if ![&our.mode, &our.old_mode, &their.mode].iter().all(|mode| mode.starts_with("100")) {
            return Ok(None);
        }
        let dir = tempfile::tempdir_in(&self.session.dir)?;
        for (name, blob) in [("ours", &our.blob), ("fork", &our.old_blob), ("theirs", &their.blob)] {
            match git.bytes(&["cat-file", "blob", blob]).await {
                Err(GitError::TooMuchOutput) => return Ok(None),
                content => fs::write(dir.path().join(name), content?)?,
            }
        }
        let (git, favour) = (git.at(dir.path()), if run_wins { "--theirs" } else { "--quiet" });
        match git.run(&["merge-file", favour, "ours", "fork", "theirs"]).await {
            Err(GitError::Failed { .. }) => return Ok(None),
            merged => merged?,
        };
        Ok(Some(git.run(&["hash-object", "-w", "--no-filters", "ours"]).await?))
    }
}

fn by_path(differences: &[Difference]) -> BTreeMap<&Path, &Difference> {
    differences.iter().map(|it| (it.path.as_path(), it)).collect()
}

/// Whether a file at `path` would take the place of a folder among `others`, or the other way round.
fn is_in_the_way(path: &Path, others: &BTreeMap<&Path, &Difference>) -> bool {
    let below = others.range(path..).take_while(|(other, _)| other.starts_with(path)).map(|(_, it)| it);
    path.ancestors().filter_map(|above| others.get(above)).chain(below).any(|it| !it.is_deleted)
}
