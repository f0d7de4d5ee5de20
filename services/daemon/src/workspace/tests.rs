use agenthub_protocol::credential::Token;
use agenthub_protocol::id::SessionId;
use futures_util::future::join_all;
use tempfile::TempDir;

use super::*;
use crate::state::State;
use crate::testing::{repository, sh};

impl Checkout {
    pub fn example() -> Self {
        let worktree = Worktree { repository: "/r".into(), git_dir: "/g".into(), pointer: String::new() };
        Self {
            dir: "/w".into(),
            branch: "agenthub/bot/t".into(),
            branch_was_deleted: false,
            owners_head: String::new(),
            record: Record { worktree, branch: None, in_use: None },
        }
    }
}

struct Fixture {
    root: TempDir,
    repo: PathBuf,
    workspace: PathBuf,
    state: State,
    environment: Environment,
}

impl Fixture {
    async fn new() -> Self {
        let root = TempDir::new().unwrap();
        let repo = repository(root.path());
        let token = Token::new("ahd_1");
        let state = State::open(Some(root.path().join("state")), &token).await.unwrap();
        // No home, and so no git identity.
        let path = std::env::vars_os().filter(|(name, _)| name == "PATH");
        let environment = Environment::inherit(path, &token, root.path()).unwrap();
        Self { root, workspace: repo.clone(), repo, state, environment }
    }

    fn owner(&self, script: &str) -> String {
        sh(&self.repo, script)
    }

    async fn start(&self, session: &str) -> Result<(Session, Checkout), Halt> {
        let session = self
            .state
            .lock_session(&SessionId::from_suffix(session), agenthub_protocol::Access::Write)
            .await
            .unwrap();
        let (agent, thread) = ("bot".parse().unwrap(), "issue:7".parse().unwrap());
        let workspace = Workspace::new(&session, &self.environment);
        let checkout = workspace.check_out(&self.workspace, &agent, &thread).await?;
        Ok((session, checkout))
    }

    /// A whole run whose agent is `script`. Returns the evidence.
    async fn run_in(&self, session: &str, script: &str) -> Option<String> {
        let (session, checkout) = self.start(session).await.unwrap();
        sh(&checkout.dir, script);
        Workspace::new(&session, &self.environment).check_in(&checkout).await.unwrap()
    }

    async fn run(&self, script: &str) -> Option<String> {
        self.run_in("1", script).await
    }

    fn files(&self, branch: &str) -> String {
        self.owner(&format!("git ls-tree -r --name-only {branch} | xargs"))
    }
}

#[tokio::test]
async fn runs_continue_one_branch_and_leave_the_owners_checkout_alone() {
    let fixture = Fixture::new().await;
    fixture.owner(
        "echo stashed >README; git stash -q; echo staged >README; git add .; echo more >>README; touch new",
    );
    let snapshot =
        "git stash list; git rev-parse HEAD; git status --porcelain --branch; git diff; git diff --cached";
    let before = fixture.owner(snapshot);

    let branch =
        fixture.run("grep -qx one README; echo built >.gitignore; touch a built; rm README").await.unwrap();
    assert_eq!(fixture.run("test -e built; touch b").await.unwrap(), branch);
    assert_eq!(fixture.run("true").await.unwrap(), branch);

    assert_eq!(fixture.files(&branch), ".gitignore a app/main b");
    assert_eq!(fixture.owner(&format!("git log --format=%an main..{branch} | xargs")), "bot bot");
    assert_eq!(fixture.owner(snapshot), before);
}

#[tokio::test]
async fn a_run_that_changes_nothing_leaves_no_branch() {
    let fixture = Fixture::new().await;
    assert_eq!(fixture.run("git branch --show-current | grep ^agenthub/bot/issue-7-").await, None);
    assert_eq!(fixture.owner("git for-each-ref --format='%(refname)'"), "refs/heads/main");
    fixture.owner("echo two >README; git commit -qam two");
    assert_eq!(fixture.run("grep -qx two README").await, None);
}

#[tokio::test]
async fn hooks_signing_and_the_file_monitor_stay_off() {
    let fixture = Fixture::new().await;
    fixture.owner(
        r#"printf '#!/bin/sh\ntouch %s/ran; exit 1\n' "$PWD" >.git/trap; chmod +x .git/trap; mkdir -p .git/hooks
        git config commit.gpgsign true; git config gpg.program "$PWD/.git/trap"; git config user.useConfigOnly true
        git config core.fsmonitor "$PWD/.git/trap"
        for hook in pre-commit post-checkout post-index-change reference-transaction; do cp .git/trap .git/hooks/$hook; done"#,
    );
    fixture.run("touch a").await.unwrap();
    fixture.run("touch b").await.unwrap();
    assert!(!fixture.repo.join("ran").exists());
}

#[tokio::test]
async fn an_edited_git_pointer_misleads_nothing() {
    let fixture = Fixture::new().await;
    let script = format!("echo 'gitdir: {}/.git' >.git; touch a", fixture.repo.display());
    let branch = fixture.run(&script).await.unwrap();
    assert_eq!(fixture.owner("git status --porcelain --branch"), "## main");
    assert_eq!(fixture.run("git branch --show-current | grep ^agenthub/; touch b").await.unwrap(), branch);
    assert_eq!(fixture.files(&branch), "README a app/main b");
}

#[tokio::test]
async fn the_owner_can_check_the_branch_out_and_it_never_moves_under_her() {
    let fixture = Fixture::new().await;
    let branch = fixture.run("touch a").await.unwrap();
    let reviewed = fixture.owner(&format!(
        "git switch -q {branch}; touch hers; git add .; git commit -qm hers; git rev-parse HEAD"
    ));

    assert_eq!(fixture.run("test -e hers").await, None);
    let copy = fixture.run("touch b").await.unwrap();
    assert_eq!(copy, format!("{branch}-2"));
    assert_eq!(fixture.owner("git rev-parse HEAD; git status --porcelain"), reviewed);

    fixture.owner("git switch -q main");
    assert_eq!(fixture.run("touch c").await.unwrap(), copy);
    assert_eq!(fixture.files(&copy), "README a app/main b c hers");
}

#[tokio::test]
async fn a_merged_branch_is_no_evidence_and_a_deleted_one_starts_again() {
    let fixture = Fixture::new().await;
    let branch = fixture.run("touch a").await.unwrap();
    fixture.owner(&format!("git merge -q {branch}"));
    assert_eq!(fixture.run("true").await, None);

    fixture.owner(&format!("git branch -qd {branch}; git mv a renamed; git commit -qm rename"));
    let (_, checkout) = fixture.start("1").await.unwrap();
    assert!(checkout.branch_was_deleted);
    assert_eq!(sh(&checkout.dir, "ls | xargs"), "README app renamed");
}

#[tokio::test]
async fn a_deleted_worktree_or_state_is_made_again() {
    let fixture = Fixture::new().await;
    let branch = fixture.run("touch 0").await.unwrap();
    let deletions = [
        "rm -rf ../state/worktrees/ses_1",
        "git worktree remove ../state/worktrees/ses_1",
        "rm -rf .git/worktrees",
        "rm -rf ../state/sessions",
    ];
    for (number, deletion) in (1..).zip(deletions) {
        fixture.owner(deletion);
        assert_eq!(fixture.run(&format!("touch {number}")).await.unwrap(), branch, "{deletion}");
    }
    assert_eq!(fixture.files(&branch), "0 1 2 3 4 README app/main");
}

#[tokio::test]
async fn interrupted_work_is_committed_before_the_next_run() {
    let fixture = Fixture::new().await;
    let (session, checkout) = fixture.start("1").await.unwrap();
    sh(&checkout.dir, r#"touch half "$(git rev-parse --git-dir)/index.lock""#);
    assert!(is_checked_out(&session.dir));
    drop(session);
    let branch = fixture.run("test -e half; test -z \"$(git status --porcelain)\"").await.unwrap();
    assert_eq!(fixture.files(&branch), "README app/main half");
}

#[tokio::test]
async fn whatever_the_agent_does_with_git_its_work_reaches_the_branch() {
    for script in [
        "touch a; git add a; git commit -qm own; touch b",
        "git switch -qc elsewhere; touch a; git add a; git commit -qm own; touch b",
        "git switch -q --detach HEAD^; touch first a; git add .; git commit -qm own; touch b",
        "git branch -m renamed; touch a b",
        "git init -q nested; touch a b",
    ] {
        let fixture = Fixture::new().await;
        let branch = fixture.run("touch first").await.unwrap();
        let first = fixture.owner(&format!("git rev-parse {branch}"));
        assert_eq!(fixture.run(script).await.unwrap(), branch, "{script}");
        assert_eq!(fixture.files(&branch), "README a app/main b first", "{script}");
        fixture.owner(&format!("git merge-base --is-ancestor {first} {branch}"));
    }
}

#[tokio::test]
async fn a_subdirectory_is_the_agents_working_directory() {
    let mut fixture = Fixture::new().await;
    fixture.workspace = fixture.repo.join("app");
    let branch = fixture.run("test -e main; touch a").await.unwrap();
    assert_eq!(fixture.files(&branch), "README app/a app/main");
}

#[tokio::test]
async fn sessions_start_side_by_side_in_one_repository() {
    let fixture = Fixture::new().await;
    let sessions: Vec<_> = (0..8).map(|number| number.to_string()).collect();
    let branches = join_all(sessions.iter().map(|session| fixture.run_in(session, "touch a"))).await;
    assert_eq!(branches.into_iter().flatten().collect::<std::collections::HashSet<_>>().len(), 8);
}

#[tokio::test]
async fn an_unusable_workspace_is_explained_without_its_path() {
    let mut fixture = Fixture::new().await;
    sh(fixture.root.path(), "mkdir plain shop/untracked; git init -q empty");
    for (dir, cause) in [
        ("plain", "not a git repository"),
        ("empty", "no commits yet"),
        ("shop/untracked", "no committed files"),
    ] {
        fixture.workspace = fixture.root.path().join(dir);
        let Err(Halt::Failed(error)) = fixture.start("1").await else { panic!("{dir} was accepted") };
        assert!(error.message.contains(cause) && !error.message.contains('/'), "{}", error.message);
    }
}
