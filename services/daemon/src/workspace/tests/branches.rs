//! A session's branch, from run to run.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn runs_continue_one_branch_and_only_a_change_is_evidence() {
    let fixture = Fixture::new("").await;
    let first = fixture.run("echo built >.gitignore; touch a built; rm README").await;
    fixture.owner("touch later");
    let second = fixture.run("test -e built; test ! -e later; echo b >b").await;
    assert_eq!(fixture.run("touch a").await, Value::Null);

    assert_eq!(branch(&second), branch(&first));
    assert_eq!(second["diffstat"], "4 files changed, 2 insertions(+), 1 deletion(-)");
    assert_eq!(fixture.files(&second), ".gitignore a app/main b");
}

#[tokio::test]
async fn a_session_without_work_has_no_branch_and_follows_her_files() {
    let fixture = Fixture::new("touch uncommitted").await;
    assert_eq!(fixture.run("git branch --show-current | grep ^agenthub/bot/issue-7-").await, Value::Null);
    fixture.owner("git gc -q --prune=now");
    assert_eq!(fixture.run("git show HEAD:uncommitted").await, Value::Null);
    fixture.owner("echo two >README; git commit -qam two");
    assert_eq!(fixture.run("grep -qx two README").await, Value::Null);
    fixture.owner("echo three >README; git add README");
    assert_eq!(fixture.run("grep -qx three README").await, Value::Null);
    for (edit, check) in [
        ("echo four >README", "grep -qx four README"),
        ("echo fifth >README", "grep -qx fifth README"),
        ("chmod +x README", "test -x README"),
        ("echo new >app/new", "test -e app/new"),
        ("rm uncommitted app/main", "test ! -e uncommitted; test ! -e app/main"),
        ("touch -d yesterday app/new", "true"),
    ] {
        fixture.owner(edit);
        let before = fixture.owner(SNAPSHOT);
        assert_eq!(fixture.run(check).await, Value::Null, "{edit}");
        assert_eq!(fixture.owner(SNAPSHOT), before, "{edit}");
    }
    assert!(!fixture.root.path().join("state/kept").exists());
    assert_eq!(fixture.owner("git for-each-ref --format='%(refname)'"), "refs/heads/main");
}

#[tokio::test]
async fn a_resumed_run_takes_one_git_call_and_one_more_without_a_branch() {
    let fixture = Fixture::new("touch uncommitted").await;
    fixture.run_in("changed", "touch a").await;
    fixture.run_in("unchanged", "true").await;
    fixture.start_as("public", Access::Read).await.unwrap();
    // This directory comes first on the daemon's `PATH`.
    let count = r#"printf '#!/bin/sh\necho >>%s/calls; exec %s "$@"\n' "$PWD" "$(command -v git)" >git; chmod +x git"#;
    sh(fixture.root.path(), count);
    for (session, access, calls) in
        [("changed", Access::Write, "1"), ("unchanged", Access::Write, "2"), ("public", Access::Read, "1")]
    {
        fixture.start_as(session, access).await.unwrap();
        assert_eq!(sh(fixture.root.path(), "wc -l <calls; rm calls"), calls, "{session}");
    }
}

#[tokio::test]
async fn hooks_signing_and_the_file_monitor_stay_off() {
    let mut fixture = Fixture::new(
        r#"git init -q --bare ../remote; git remote add origin ../remote; git push -q origin main; touch uncommitted
        printf '#!/bin/sh\ntouch %s/ran; exit 1\n' "$PWD" >.git/trap; chmod +x .git/trap; mkdir -p .git/hooks
        for key in commit.gpgSign push.gpgSign log.showSignature user.useConfigOnly; do git config $key true; done
        git config gpg.program "$PWD/.git/trap"; git config core.fsmonitor "$PWD/.git/trap"
        for hook in pre-commit pre-push post-checkout post-index-change reference-transaction
        do cp .git/trap .git/hooks/$hook; done"#,
    )
    .await;
    fixture.config.push = Some("origin".into());
    assert!(fixture.run("touch a; git add a; git commit -qm own").await["pushed"].is_string());
    assert!(fixture.run("touch b").await["pushed"].is_string());
    assert!(!fixture.repo.join("ran").exists());
}

#[tokio::test]
async fn she_can_check_the_branch_out_and_it_never_moves_under_her() {
    let fixture = Fixture::new("").await;
    let name = branch(&fixture.run("touch a").await).to_owned();
    let reviewed = fixture.owner(&format!(
        "git switch -q {name}; touch hers; git add .; git commit -qm hers; git rev-parse HEAD"
    ));

    assert_eq!(fixture.run("test -e hers").await, Value::Null);
    assert_eq!(branch(&fixture.run("touch b").await), format!("{name}-2"));
    assert_eq!(fixture.owner("git rev-parse HEAD; git status --porcelain"), reviewed);

    // While a run works, she commits to its branch.
    let run = fixture.start().await;
    let hers = fixture.owner(&format!(
        "git switch -q {name}-2; git commit -qm hers --allow-empty; git switch -q main; git rev-parse {name}-2"
    ));
    let evidence = fixture.finish(run, "touch c").await;
    assert_eq!(branch(&evidence), format!("{name}-3"));
    assert_eq!(fixture.files(&evidence), "README a app/main b c hers");
    assert_eq!(fixture.owner(&format!("git rev-parse {name}-2")), hers);
}

#[tokio::test]
async fn after_her_rebase_the_diffstat_is_still_the_agents_work() {
    let fixture = Fixture::new("").await;
    let name = branch(&fixture.run("echo a >a").await).to_owned();
    fixture.owner(&format!("git mv README moved; git commit -q --amend -m new; git rebase -q --onto main {name}^ {name}; git switch -q main"));
    assert_eq!(fixture.run("test -e moved; echo b >b").await["diffstat"], "2 files changed, 2 insertions(+)");
}

#[tokio::test]
async fn a_deleted_branch_starts_again_from_her_files() {
    let fixture = Fixture::new("").await;
    let name = branch(&fixture.run("touch a").await).to_owned();
    fixture.owner(&format!("git merge -q {name}; git branch -qd {name}; mv a renamed"));
    let run = fixture.start().await;
    assert_eq!(run.checkout.content, Content::Branch { name, restarted: true });
    assert_eq!(sh(&run.checkout.dir, "ls | xargs"), "README app renamed");
}

#[tokio::test]
async fn a_deleted_worktree_or_state_is_made_again() {
    let fixture = Fixture::new("touch uncommitted").await;
    let first = fixture.run("echo >0").await;
    let deletions = ["worktrees/ses_1", "worktrees/ses_1/.git", "sessions/ses_1/keeper", "sessions"];
    for (number, deletion) in (1..).zip(deletions) {
        fixture.owner(&format!("rm -rf ../state/{deletion}"));
        let evidence = fixture.run(&format!("git status >/dev/null; echo >{number}")).await;
        assert_eq!(branch(&evidence), branch(&first), "{deletion}");
        assert_eq!(evidence["diffstat"], format!("{0} files changed, {0} insertions(+)", number + 1));
    }
}

#[tokio::test]
async fn interrupted_work_is_committed_and_reported_by_the_next_run() {
    let fixture = Fixture::new("").await;
    let run = fixture.start().await;
    sh(&run.checkout.dir, "touch half .git/index.lock");
    assert!(is_checked_out(&run.session.dir));
    drop(run);
    let evidence = fixture.run("test -e half; git add .; test -z \"$(git status --porcelain)\"").await;
    assert_eq!(fixture.files(&evidence), "README app/main half");
}

#[tokio::test]
async fn whatever_the_agent_does_with_git_its_work_reaches_the_branch() {
    for script in [
        "touch a; git add a; git commit -qm own; touch b",
        "git switch -qc elsewhere; touch a; git add a; git commit -qm own; touch b",
        "git switch -q --detach main; touch first a; git add .; git commit -qm own; touch b",
        "touch a; git add a; git commit -q --amend -m own; touch b",
        "git branch -m renamed; touch a b",
        "echo a >.git/info/exclude; git init -q empty; touch a b",
        "rm -rf .git; touch a b",
    ] {
        let fixture = Fixture::new("").await;
        let first = fixture.run("touch first").await;
        let earlier = fixture.owner(&format!("git rev-parse {}", branch(&first)));
        let second = fixture.run(script).await;
        assert_eq!((branch(&second), &second["uncommitted"]), (branch(&first), &Value::Null), "{script}");
        assert_eq!(fixture.files(&second), "README a app/main b first", "{script}");
        fixture.owner(&format!("git merge-base --is-ancestor {earlier} {}", branch(&first)));
        assert_eq!(
            fixture.run("git diff --quiet HEAD; git branch --show-current | grep ^agenthub/").await,
            Value::Null
        );
    }
}

#[tokio::test]
async fn its_stash_config_and_branches_are_its_own() {
    let fixture = Fixture::new("echo hers >README; git stash -q").await;
    let before = fixture.owner(SNAPSHOT);
    let script = "test -z \"$(git stash list)\"; git config core.hooksPath x; git branch -qD main; echo its >README; git stash -q";
    assert_eq!(fixture.run(script).await, json!({"uncommitted": "a stash or another branch"}));
    assert_eq!(fixture.owner(SNAPSHOT), before);
    assert_eq!(
        fixture.run("git stash pop -q").await["diffstat"],
        "1 file changed, 1 insertion(+), 1 deletion(-)"
    );
}

#[tokio::test]
async fn sessions_start_side_by_side_in_one_repository() {
    let fixture = Fixture::new("touch uncommitted").await;
    let sessions: Vec<_> = (0..6).map(|number| number.to_string()).collect();
    let evidence = join_all(sessions.iter().map(|session| fixture.run_in(session, "touch a"))).await;
    assert_eq!(evidence.iter().map(branch).collect::<std::collections::HashSet<_>>().len(), 6);
}
