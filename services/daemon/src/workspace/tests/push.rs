//! What reaches the remote.

use super::*;

/// With `main` pushed, and then the owner's `script`.
async fn with_remote(script: &str) -> Fixture {
    let mut fixture = Fixture::new(&format!(
        "seq 20 >list; git add .; git commit -qm list
        git init -q --bare ../remote; git remote add origin ../remote; git push -q origin main; {script}"
    ))
    .await;
    fixture.config.push = Some("origin".into());
    fixture
}

fn on_remote(fixture: &Fixture, script: &str) -> String {
    sh(&fixture.root.path().join("remote"), script)
}

#[tokio::test]
async fn only_the_agents_commits_are_sent() {
    let fixture = with_remote(
        "echo PRIVATE >unpushed; git add .; git commit -qm PRIVATE; git tag -am PRIVATE v1; git config push.followTags true
        echo PRIVATE >untracked; sed -i 1s/$/PRIVATE/ list",
    )
    .await;
    let first =
        fixture.run("sed -i 3s/$/agent/ list; git commit -qam 'Own words'; printf '\\0' >binary").await;
    let name = branch(&first);
    assert_eq!(first["pushed"], format!("origin/{name}"));
    let sent = on_remote(&fixture, &format!("git rev-parse {name}"));
    assert_eq!(fixture.run("touch b").await["pushed"], first["pushed"]);
    assert_eq!(fixture.run("true").await, Value::Null);

    assert_eq!(on_remote(&fixture, &format!("git rev-parse {name}^")), sent);
    assert_eq!(on_remote(&fixture, &format!("git show {name}:list | head -3 | xargs")), "1 2 3agent");
    assert_eq!(
        on_remote(&fixture, &format!("git log --format=%an:%s main..{name}")),
        "bot:Work of bot on issue:7\nbot:Work of bot on issue:7\nbot:Own words"
    );
    on_remote(
        &fixture,
        "git cat-file --batch-all-objects --batch >all; grep -aq 3agent all; ! grep -aq PRIVATE all",
    );
}

#[tokio::test]
async fn what_needs_her_work_or_holds_a_secret_is_refused() {
    let mut fixture =
        with_remote("echo hers >untracked; echo hers >>README; echo DB_PASSWORD=her-own-password >.env")
            .await;
    fixture.config.copy = vec![".env".into()];
    let key = "ghp_$(seq -s '' 30)";
    for (session, (script, reason)) in [
        ("echo more >>untracked".to_owned(), "has not pushed"),
        ("sed -i s/hers/its/ README".to_owned(), "has not pushed"),
        ("cp untracked copy".to_owned(), "has not pushed"),
        ("echo \"# $(cut -d= -f2 .env)\" >notes".to_owned(), "secret"),
        (format!("printf '\\0%s' {key} >a; git add a; git commit -qm a; rm a; touch b"), "secret"),
        (format!("touch a; git add a; git commit -qm {key}"), "secret"),
        (format!("touch {key}"), "secret"),
    ]
    .into_iter()
    .enumerate()
    {
        let evidence = fixture.run_in(&session.to_string(), &script).await;
        assert!(
            evidence["not_pushed"].as_str().is_some_and(|it| it.contains(reason)),
            "{script}: {evidence}"
        );
        assert!(evidence["branch"].is_string());
    }
    assert_eq!(on_remote(&fixture, "git for-each-ref --format='%(refname)'"), "refs/heads/main");
}

#[tokio::test]
async fn nobody_elses_commits_are_overwritten_or_sent() {
    let fixture = with_remote("").await;
    let name = branch(&fixture.run("touch a").await).to_owned();
    let add_commit = format!(
        "git branch -f {name} $(git commit-tree -m other -p {name} {name}^{{tree}}); git rev-parse {name}"
    );
    let theirs = on_remote(&fixture, &add_commit);
    assert_eq!(
        fixture.run("touch b").await["not_pushed"],
        "the remote branch has commits that this one lacks"
    );
    assert_eq!(on_remote(&fixture, &format!("git rev-parse {name}")), theirs);

    // With the obstacle gone, a run that changes nothing completes the push.
    on_remote(&fixture, &format!("git branch -qD {name}"));
    assert!(fixture.run("true").await["pushed"].is_string());

    fixture.owner(&add_commit);
    assert_eq!(fixture.run("touch c").await["not_pushed"], "the branch has commits that are not the agent's");
}

#[tokio::test]
async fn a_remote_that_has_moved_on_is_no_obstacle() {
    let fixture = with_remote("touch untracked").await;
    on_remote(&fixture, "git branch -f main $(git commit-tree -m other -p main main^{tree})");
    let evidence = fixture.run("touch a").await;
    assert_eq!(on_remote(&fixture, &format!("git log --format=%an main..{}", branch(&evidence))), "bot");
}

#[tokio::test]
async fn what_she_fetched_from_elsewhere_is_not_sent() {
    let fixture = with_remote(
        "git clone -q --bare . ../public; touch private; git add .; git commit -qm private; git push -q origin main
        git remote set-url --push origin ../public",
    )
    .await;
    let evidence = fixture.run("touch a").await;
    let sent = format!("git -C ../public ls-tree --name-only {} | xargs", branch(&evidence));
    assert_eq!(fixture.owner(&sent), "README a app list");
}

#[tokio::test]
async fn an_unusable_remote_is_a_reason_and_nothing_is_asked() {
    // Stands in for ssh, and asks as it would.
    let ssh = r#"printf '#!/bin/sh\ntest "$SSH_ASKPASS_REQUIRE" = force && ! $SSH_ASKPASS && touch %s/../refused; exit 1' "$PWD" >../ssh
        chmod +x ../ssh; git config core.sshCommand "$PWD/../ssh"; git remote set-url origin localhost:shop"#;
    for (script, reason) in [
        ("git remote remove origin", "no such remote"),
        ("git -C ../remote update-ref -d refs/heads/main", "shares no commit"),
        (ssh, "could not reach"),
    ] {
        let fixture = with_remote(script).await;
        let evidence = fixture.run("touch a").await;
        assert!(
            evidence["not_pushed"].as_str().is_some_and(|it| it.contains(reason)),
            "{script}: {evidence}"
        );
        assert_eq!(fixture.root.path().join("refused").exists(), script == ssh);
    }
}
