//! What a session's first run starts from.

use super::*;

#[tokio::test]
async fn uncommitted_work_is_a_commit_of_its_own_and_her_checkout_is_untouched() {
    let fixture = Fixture::new(
        "echo stashed >README; git stash -q; echo staged >README; touch staged; git add .; echo more >>README
        echo new >untracked; echo promised >intended; touch withdrawn empty; git add -N intended withdrawn empty
        rm withdrawn app/main; echo '*.log' >.gitignore; echo private >>.git/info/exclude; touch a.log private",
    )
    .await;
    let before = fixture.owner(SNAPSHOT);
    let run = fixture.start().await;
    assert_eq!(
        sh(
            &run.checkout.dir,
            "ls | xargs; cat README intended; git status --porcelain; git log --format=%an"
        ),
        "README empty intended staged untracked\nstaged\nmore\npromised\nAgentHub\nowner"
    );
    let evidence = fixture.finish(run, "echo agent >>README; printf '\\0\\1' >binary; rm untracked").await;
    assert_eq!(evidence["diffstat"], "3 files changed, 1 insertion(+), 1 deletion(-)");
    assert_eq!(
        fixture.owner(&format!("git log --format=%an main..{} | xargs", branch(&evidence))),
        "bot AgentHub"
    );
    assert_eq!(fixture.owner(SNAPSHOT), before);

    fixture.take(&evidence);
    assert_eq!(
        fixture.owner("cat README | xargs; wc -c <binary; test ! -e untracked"),
        "staged more agent\n2"
    );
}

#[tokio::test]
async fn a_clean_checkout_needs_no_baseline_commit() {
    let fixture =
        Fixture::new("touch README; git update-index --skip-worktree app/main; echo local >app/main").await;
    let before = fixture.owner(SNAPSHOT);
    let evidence = fixture.run("touch a").await;
    assert_eq!(fixture.owner(SNAPSHOT), before);
    assert_eq!(fixture.owner(&format!("git log --format=%an main..{}", branch(&evidence))), "bot");
}

#[tokio::test]
async fn links_modes_and_odd_names_survive_both_ways() {
    const MAKE: &str = r#"for name in '-rf' ' a b ' '*' ':(top)' '"q"\' 退款 "$(printf 'line\nbreak')" "$(printf '\377')"
        do echo "$1" >"./$name$1"; done; ln -s /nowhere "dangling$1"; echo run >"tool$1"; chmod +x "tool$1""#;
    const LIST: &str = r"find . -name .git -prune -o ! -type d -printf '%p %y %s %l' \( -perm -100 -printf ' x\n' -o -printf '\n' \) \
        | LC_ALL=C sort | cat -v";
    let fixture =
        Fixture::new(&format!("set -- 1; {MAKE}; chmod +x README; mv app lib; ln -s lib app")).await;
    let run = fixture.start().await;
    let dir = run.checkout.dir.clone();
    assert_eq!(sh(&dir, LIST), fixture.owner(LIST));

    let script = format!("set -- 2; {MAKE}; chmod -x README; rm tool1; mkdir tool1; echo x >tool1/in");
    fixture.take(&fixture.finish(run, &script).await);
    assert_eq!(sh(&dir, LIST), fixture.owner(LIST));
}

#[tokio::test]
async fn line_endings_follow_her_attributes_and_old_ones_are_no_change() {
    let fixture = Fixture::new(
        r"printf 'a\r\n' | tee old.txt >run.bat; git add old.txt; git commit -qm old
        printf '*.txt text\n*.bat text eol=crlf\n' >.gitattributes; git add .gitattributes run.bat; git commit -qm rules",
    )
    .await;
    assert_eq!(
        fixture.run("test $(cat old.txt run.bat | wc -c) = 6; touch -d 2001-01-01 old.txt run.bat").await,
        Value::Null
    );
    let evidence = fixture.run(r"printf 'b\r\n' >>run.bat").await;
    assert_eq!(evidence["diffstat"], "1 file changed, 1 insertion(+)");
    fixture.take(&evidence);
    assert_eq!(fixture.owner("cat -v run.bat"), "a^M\nb^M");
}

#[tokio::test]
async fn a_submodule_is_there_as_she_has_it_and_changes_in_it_are_reported() {
    let fixture = Fixture::new(
        "git init -q ../lib; (cd ../lib; echo lib >code; echo '*.o' >.gitignore; git add .; git commit -qm lib)
        for name in lib unused; do git -c protocol.file.allow=always submodule -q add ../lib $name; done
        git commit -qm submodules; git submodule -q deinit unused
        cd lib; git commit -qm newer --allow-empty; echo edited >code; touch new built.o",
    )
    .await;
    fixture.owner("echo earlier draft >lib/code");
    assert_eq!(fixture.run("grep -q draft lib/code").await, Value::Null);
    fixture.owner("echo edited >lib/code");
    let before = fixture.owner(SNAPSHOT);
    let evidence = fixture.run("grep -qx edited lib/code; test \"$(ls lib unused | xargs)\" = 'lib: code new unused:'; touch a lib/x.o").await;
    assert_eq!(fixture.files(&evidence), ".gitmodules README a app/main lib unused");
    assert_eq!(evidence["uncommitted"], Value::Null);
    assert_eq!(fixture.owner(SNAPSHOT), before);
    assert_eq!(
        fixture.owner(&format!("git rev-parse {}:lib", branch(&evidence))),
        fixture.owner("git -C lib rev-parse HEAD")
    );

    assert_eq!(
        fixture.run("echo agent >>lib/code").await,
        json!({"uncommitted": "changes inside a submodule"})
    );
}

#[tokio::test]
async fn nested_repositories_count_as_their_files() {
    let fixture = Fixture::new(
        "git worktree add -q --detach second; git init -q tool; cd tool; echo one >code; git add .; git commit -qm tool
        echo private >>.git/info/exclude; touch private new; git init -q inner; touch inner/deep",
    )
    .await;
    let evidence = fixture
        .run("echo two >>tool/code; git init -q made; cd made; touch file; git add .; git commit -qm x; touch later")
        .await;
    assert_eq!(
        fixture.files(&evidence),
        "README app/main made/file made/later tool/code tool/inner/deep tool/new"
    );
    fixture.take(&evidence);
    assert_eq!(fixture.owner("cat tool/code"), "one\ntwo");
    assert_eq!(fixture.run("true").await, Value::Null);
}

#[tokio::test]
async fn a_subdirectory_is_the_agents_working_directory_even_if_untracked() {
    let mut fixture = Fixture::new("mkdir fresh; touch fresh/main").await;
    for dir in ["app", "fresh"] {
        fixture.config.workspace = fixture.repo.join(dir);
        let evidence = fixture.run_in(dir, "test -e main; test -e ../README; touch a").await;
        assert!(fixture.files(&evidence).contains(&format!("{dir}/a")));
    }
}

#[tokio::test]
async fn a_repository_without_commits_keeps_its_unborn_branch() {
    for script in
        ["rm -rf .git app README; git init -qb main", "rm -rf .git; git init -qb main; git add README"]
    {
        let fixture = Fixture::new(script).await;
        let before = fixture.owner(SNAPSHOT);
        let evidence = fixture.run("echo a >a").await;
        assert_eq!(evidence["diffstat"], "1 file changed, 1 insertion(+)");
        assert_eq!(fixture.owner(SNAPSHOT), before);
        fixture.take(&evidence);
        assert_eq!(fixture.owner("ls | xargs"), sh(&fixture.start().await.checkout.dir, "ls | xargs"));
    }
}

#[tokio::test]
async fn a_rebase_in_progress_goes_on_afterwards() {
    let fixture = Fixture::new(
        "git switch -qc topic; echo topic >README; git commit -qam topic; git switch -q main
        echo main >README; git commit -qam main; git switch -q topic; ! git rebase main >/dev/null 2>&1",
    )
    .await;
    let before = fixture.owner(SNAPSHOT);
    let evidence = fixture.run("grep -q '<<<<<<<' README; echo both >README").await;
    assert_eq!(fixture.owner(SNAPSHOT), before);
    fixture.take(&evidence);
    assert_eq!(
        fixture.owner("git add .; GIT_EDITOR=true git rebase --continue >/dev/null; git show topic:README"),
        "both"
    );
}

#[tokio::test]
async fn checkouts_of_other_kinds_work() {
    for script in [
        "git worktree add -q --detach ../hers",
        "git commit -qm two --allow-empty; git clone -q --depth 1 file://$PWD ../hers",
        "git clone -q --shared . ../hers",
        "git config uploadpack.allowFilter true; git clone -q --filter=blob:none --sparse file://$PWD ../hers",
        "git clone -q . ../hers; cd ../hers; git sparse-checkout set --sparse-index none",
        "git clone -q . ../hers; cd ../hers; git config core.splitIndex true; git update-index --split-index",
        "git init -q --object-format=sha256 ../hers; cp -r README app ../hers; cd ../hers; git add .; git commit -qm one",
    ] {
        let mut fixture = Fixture::new(&format!("({script}); touch ../hers/new")).await;
        fixture.repo = fixture.root.path().join("hers");
        fixture.config.workspace = fixture.repo.clone();
        let evidence =
            fixture.run("git log >/dev/null; touch a; git add a; git commit -qm own; touch b").await;
        assert_eq!(fixture.files(&evidence), "README a app/main b new", "{script}");
        assert_eq!(
            fixture.owner(&format!("git log -1 --format=%s {}^", branch(&evidence))),
            "own",
            "{script}"
        );
    }
}

#[tokio::test]
async fn a_plain_folder_gets_no_repository_of_its_own() {
    for script in ["rm -rf .git", "rm -rf .git; git init -q ..; echo '*' >../.gitignore"] {
        let fixture = Fixture::new(script).await;
        assert_eq!(fixture.run("grep -qx one README").await, Value::Null);
        fixture.owner("echo two >README");
        let before = fixture.owner(SNAPSHOT);
        let first = fixture.run("grep -qx two README; echo agent >>README").await;
        let second = fixture.run("echo b >b").await;
        assert_eq!(branch(&first), branch(&second));
        assert_eq!(fixture.owner(SNAPSHOT), before);

        let commits = second["commits"].as_str().unwrap();
        fixture.owner(&format!(
            "git --git-dir ../state/folders.git diff-tree -p --binary {commits} | GIT_DIR=none git apply"
        ));
        assert_eq!(fixture.owner("cat README b | xargs"), "two agent b");
    }
}

#[tokio::test]
async fn a_huge_file_is_refused_from_her_and_left_uncommitted_from_a_run() {
    let fixture = Fixture::new("mkdir data; truncate -s 600M data/dump").await;
    assert_eq!(fixture.refusal(Access::Write).await.code, "workspace_too_large");

    fixture.owner("echo data >>.git/info/exclude");
    let evidence =
        fixture.run("mkdir out; truncate -s 300M out/1 out/2; truncate -s 2G app/huge; touch app/a").await;
    assert_eq!(fixture.files(&evidence), "README app/a app/main");
    assert_eq!(evidence["uncommitted"], "files that are too large or unreadable");
}
