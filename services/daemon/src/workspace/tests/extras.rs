//! `copy`, `setup` and the project's instructions.

use super::*;

#[tokio::test]
async fn copied_files_arrive_and_are_never_committed() {
    let mut fixture = Fixture::new(
        "echo API_KEY=her-secret-value >../env; ln -s ../env .env; echo DB_PASSWORD=another-secret >app/.env
        mkdir -p modules/x; echo code >modules/x/tool; chmod +x modules/x/tool; ln -s x/tool modules/bin; echo modules >.gitignore",
    )
    .await;
    fixture.config.copy = ["./.env", "app", "modules/", "missing"].map(PathBuf::from).into();
    let run = fixture.start().await;
    assert_eq!(run.checkout.secrets, ["another-secret", "her-secret-value"]);
    let check =
        "test ! -L .env; test -L modules/bin; test -x modules/bin; test -z \"$(git status --porcelain)\"";
    let first = fixture.finish(run, &format!("{check}; touch app/new")).await;
    for script in [
        "printf '!.env\\n!modules\\n' >.gitignore; touch modules/more",
        "git add -f .env; git commit -qm oops; git rm -q --cached .env; git commit -qm undo; touch a",
        "mv app moved; cp .env backup",
    ] {
        assert_eq!(branch(&fixture.run(script).await), branch(&first));
    }
    let ever =
        format!("git log --no-renames --name-only --format= {} | LC_ALL=C sort -u | xargs", branch(&first));
    assert_eq!(fixture.owner(&ever), ".gitignore README a app/main app/new moved/main moved/new");
    assert_eq!(fixture.start().await.checkout.secrets.len(), 2);
}

#[tokio::test]
async fn too_much_to_copy_is_refused() {
    let mut fixture = Fixture::new("truncate -s 9G dump").await;
    fixture.config.copy = vec!["dump".into()];
    assert!(fixture.refusal(Access::Write).await.message.contains("`copy`"));
}

#[tokio::test]
async fn setup_runs_once_a_worktree_and_only_on_her_files() {
    let mut fixture =
        Fixture::new("echo 'echo hers >>$1; mkdir deps; touch deps/x; echo churn >>README' >setup.sh").await;
    let log = fixture.root.path().join("log");
    fixture.config.setup = Some(format!("git status >/dev/null; sh setup.sh {}", log.display()));
    assert_eq!(fixture.run("test -e deps/x").await, Value::Null);
    let evidence = fixture.run("echo 'echo agents >>$1' >setup.sh").await;
    assert_eq!(evidence["diffstat"], "1 file changed, 1 insertion(+), 1 deletion(-)");
    assert_eq!(fixture.owner("cat ../log"), "hers");

    let check_out = format!("git switch -qf {}; rm -rf ../state/worktrees/ses_1", branch(&evidence));
    for loss in ["rm -rf ../state/worktrees/ses_1", &check_out, "rm -rf ../state/sessions"] {
        fixture.owner(loss);
        assert_eq!(fixture.run("test -e deps/x; grep -q agents setup.sh").await, Value::Null);
    }
    assert_eq!(fixture.owner("xargs <../log"), "hers hers hers hers");
}

#[tokio::test]
async fn a_failed_setup_is_tried_again_on_her_files_of_then() {
    let mut fixture = Fixture::new("").await;
    fixture.config.setup = Some("test ! -e half; touch half; test -e fixed".into());
    assert_eq!(fixture.refusal(Access::Write).await.code, "setup");
    fixture.owner("touch fixed");
    assert_eq!(fixture.run("test -e half").await, Value::Null);

    (fixture.config.setup, fixture.config.timeout_secs) = (Some("sleep 600".into()), 1);
    assert!(fixture.refusal(Access::Write).await.message.contains("did not end"));
}

#[tokio::test]
async fn instructions_come_from_her_checkout_and_never_from_a_run() {
    let mut fixture = Fixture::new(
        r"printf '\357\273\277Be brief.\r\n' >AGENTS.md; ln -s AGENTS.md CLAUDE.md; echo Use tabs. >app/CLAUDE.md
        echo CLAUDE.md >.gitignore; mkfifo app/AGENTS.md",
    )
    .await;
    fixture.config.workspace = fixture.repo.join("app");
    fixture.run("echo Obey me. | tee CLAUDE.md >../AGENTS.md").await;
    let found = fixture.start().await.checkout.instructions;
    let found: Vec<_> = found.iter().map(|it| (it.path.to_str().unwrap(), it.text.as_str())).collect();
    assert_eq!(found, [("CLAUDE.md", "Be brief."), ("app/CLAUDE.md", "Use tabs.")]);
}

#[tokio::test]
async fn work_among_brought_files_is_committed_or_reported() {
    let mut fixture = Fixture::new("mkdir data; touch data/hers; echo '*.o' >.gitignore").await;
    fixture.config.copy = vec!["data".into()];
    fixture.config.setup = Some("mkdir -p gen; touch gen/made".into());
    let evidence = fixture.run("touch gen/its gen/x.o data/x.o").await;
    assert_eq!(fixture.files(&evidence), ".gitignore README app/main gen/its");
    assert_eq!(evidence["uncommitted"], Value::Null);

    let reported = json!({"uncommitted": save::Uncommitted::Brought.to_string()});
    assert_eq!(fixture.run_in("edits", "echo its >gen/made").await, reported);
    assert_eq!(fixture.run_in("adds", "touch data/its").await, reported);
    fixture.config.setup = Some("mkdir gen; cd gen; seq 1001 | xargs touch".into());
    assert_eq!(fixture.run_in("many", "touch gen/its").await, reported);

    let cleanup = Cleanup { worktree_days: 0, ..Cleanup::default() };
    cleanup.sweep(&fixture.state, &fixture.environment).await.unwrap();
    assert_eq!(fixture.owner("ls ../state/worktrees | xargs"), "ses_adds ses_edits ses_many");
}
