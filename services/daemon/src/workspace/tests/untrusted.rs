//! Nothing that a run leaves makes the daemon start a program or write outside the worktree.

use super::*;

/// `arm` gives the repository around the current directory every way to start `$trap`.
const ARM: &str = r#"arm() {
    for key in core.fsmonitor filter.own.clean filter.own.smudge diff.external; do git config $key "$trap"; done
    mkdir -p .git/hooks; for hook in post-index-change reference-transaction; do cp "$trap" .git/hooks/$hook; done
    echo '* filter=own' >.gitattributes
}"#;

#[tokio::test]
async fn no_config_attribute_or_hook_of_a_run_starts_a_program() {
    let fixture = Fixture::new(
        r#"printf '#!/bin/sh\ntouch %s/../ran; cat\n' "$PWD" >../trap; chmod +x ../trap
        git config filter.hers.clean ./filter.sh; git config filter.hers.smudge ./filter.sh
        git init -q lib; (cd lib; echo 1 >code; git add .; git commit -qm lib); git add lib 2>/dev/null; git commit -qm lib"#,
    )
    .await;
    let prelude = format!("trap={}/trap; {ARM}", fixture.root.path().display());
    for script in [
        "touch a; git add a; git commit -qm own; arm",
        "cp $trap filter.sh; echo '* filter=hers' >.gitattributes; echo more >>README",
        "git init -q nested; cd nested; echo 1 >code; git add .; git commit -qm x; arm; echo 2 >code",
        "printf '[submodule \"lib\"]\\npath = lib\\nurl = ./x\\nignore = none\\n' >.gitmodules
         cd lib; git init -q; git add .; git commit -qm x; arm; echo 2 >code",
    ] {
        let name = branch(&fixture.run(&format!("{prelude}; date +%N >>n; {script}")).await).to_owned();
        // She moves the branch, so that the daemon also writes the run's files anew.
        fixture.owner(&format!("git branch -f {name} $(git commit-tree -m hers -p {name} {name}^{{tree}})"));
        fixture.run("true").await;
        assert!(!fixture.root.path().join("ran").exists(), "{script}");
    }
    // The trap does work.
    sh(
        &fixture.start().await.checkout.dir,
        &format!("{prelude}; arm; git add README; test -e $(dirname $trap)/ran"),
    );
}

#[tokio::test]
async fn no_pointer_or_link_leads_the_daemon_out_of_the_worktree() {
    let mut fixture = Fixture::new("echo .env >.gitignore; echo 1 >app/.env").await;
    fixture.config.copy = vec!["app/.env".into()];
    let before = fixture.owner(SNAPSHOT);
    let hers = fixture.repo.display();
    for script in [
        "rm -rf .git; echo \"gitdir: $hers/.git\" >.git",
        "rm -rf .git; ln -s $hers/.git .git",
        "echo $hers/.git >.git/commondir",
        "for part in config HEAD index refs info objects; do rm -rf .git/$part; ln -s $hers/.git/$part .git/$part; done",
        "for part in config HEAD index packed-refs shallow; do rm -f .git/$part; ln $hers/README .git/$part; done",
        "rm -rf .git/refs/heads; ln -s $hers .git/refs/heads; ln -s $hers/app .git/hooks",
        "rm -rf app; ln -s $hers/app app",
    ] {
        let evidence =
            fixture.run(&format!("hers={hers}; git diff --quiet HEAD; date +%N >>n; {script}")).await;
        assert!(fixture.files(&evidence).ends_with(" n"), "{script}");
        assert_eq!(fixture.owner(SNAPSHOT), before, "{script}");
    }
    // A new worktree for the branch, on which `app` is now a link.
    fixture.owner("rm -rf ../state/worktrees/ses_1");
    fixture.run("test -L app").await;
    assert_eq!(fixture.owner(SNAPSHOT), before);
}

#[tokio::test]
async fn no_named_pipe_blocks_git() {
    let fixture = Fixture::new(
        "git init -q lib; (cd lib; git commit -qm lib --allow-empty); git add lib 2>/dev/null; git commit -qm lib
        mkfifo ../pipe; git init -q ../piped; rm ../piped/.git/HEAD; mkfifo ../piped/.git/HEAD",
    )
    .await;
    let outside = fixture.root.path().display();
    for script in [
        "mkdir d; mkfifo d/.gitignore .gitattributes .gitmodules; echo more >>README",
        "for name in .gitignore .gitattributes .gitmodules; do ln -s $out/pipe $name; done",
        "git init -q a; rm a/.git/HEAD; mkfifo a/.git/HEAD; chmod 100 a/.git",
        "git init -q b; ln -s $out/pipe b/.git/commondir",
        "mkdir c e; echo gitdir: $out/piped/.git >c/.git; ln -s $out/piped/.git e/.git",
        "git init -q lib; ln -s $out/pipe lib/.git/packed-refs",
        "git commit -qam own; rm .git/HEAD; mkfifo .git/HEAD .git/refs/stash .git/objects/info/commit-graph",
    ] {
        let script = format!("out={outside}; echo >>n; {script}");
        let evidence = tokio::time::timeout(std::time::Duration::from_secs(120), fixture.run(&script)).await;
        assert!(evidence.expect(&script)["commits"].is_string(), "{script}");
    }
    // What a killed daemon finds.
    sh(&fixture.start().await.checkout.dir, "mkfifo app/.gitignore; touch app/half");
    assert!(fixture.files(&fixture.run("true").await).contains("app/half"));
}
