//! What a `read` run sees.

use super::*;

async fn seen(fixture: &Fixture) -> String {
    let run = fixture.start_as("1", Access::Read).await.unwrap();
    let files = sh(&run.session.worktree, "find . ! -type d | LC_ALL=C sort | xargs");
    assert!(run.checkout.git_dirs().is_empty());
    assert_eq!(fixture.finish(run, "true").await, Value::Null);
    files
}

#[tokio::test]
async fn it_has_the_committed_files_of_the_ref_and_nothing_else() {
    let mut fixture =
        Fixture::new("git tag v1; touch staged untracked; git add staged; echo hers >README").await;
    (fixture.config.copy, fixture.config.setup) = (vec!["untracked".into()], Some("touch set-up".into()));
    fixture.run("touch agents").await;
    let before = fixture.owner(SNAPSHOT);
    assert_eq!(seen(&fixture).await, "./README ./app/main");
    assert_eq!(fixture.owner("cat ../state/worktrees/ses_1.read/README"), "one");
    assert_eq!(fixture.owner(SNAPSHOT), before);

    fixture.owner("git rm -qf README; git commit -qm two");
    assert_eq!(seen(&fixture).await, "./app/main ./staged");
    fixture.config.read_ref = "v1".into();
    assert_eq!(seen(&fixture).await, "./README ./app/main");
    fixture.config.workspace = fixture.repo.join("app");
    assert_eq!(seen(&fixture).await, "./main");
    fixture.config.read_ref = "v2".into();
    assert_eq!(fixture.refusal(Access::Read).await.code, "read_ref");
}

#[tokio::test]
async fn it_is_never_of_a_sessions_branch_until_she_merges_that() {
    let fixture = Fixture::new("touch private").await;
    let name = branch(&fixture.run("touch a").await).to_owned();
    for target in [name.clone(), format!("--detach {name}^")] {
        fixture.owner(&format!("git switch -qf {target}"));
        assert_eq!(fixture.refusal(Access::Read).await.code, "read_ref");
    }
    fixture.owner(&format!("git switch -q main; git merge -q {name}"));
    assert_eq!(seen(&fixture).await, "./README ./a ./app/main ./private");
}

#[tokio::test]
async fn without_a_commit_it_is_empty() {
    for script in ["rm -rf .git", "rm -rf .git; git init -q; git add ."] {
        let fixture = Fixture::new("echo Private. >CLAUDE.md").await;
        assert_ne!(seen(&fixture).await, "");
        fixture.owner(script);
        assert_eq!(seen(&fixture).await, "");
        let checkout = fixture.start_as("1", Access::Read).await.unwrap().checkout;
        assert_eq!((checkout.content, checkout.instructions), (Content::Nothing, Vec::new()));
    }
}

#[tokio::test]
async fn its_instructions_come_from_the_ref_and_from_no_link_out_of_it() {
    let fixture = Fixture::new(
        r#"echo Private. >../private; ln -s "$PWD/../private" CLAUDE.md; echo Committed. >AGENTS.md
        git add .; git commit -qm rules; echo Uncommitted. >AGENTS.md"#,
    )
    .await;
    let found = fixture.start_as("1", Access::Read).await.unwrap().checkout.instructions;
    assert_eq!(found, [Instructions { path: "AGENTS.md".into(), text: "Committed.".into() }]);
}
