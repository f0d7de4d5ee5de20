//! What is removed, and what never is.

use super::*;

impl Fixture {
    fn last_used(&self, session: &str, days_ago: u32) {
        self.owner(&format!("touch -d '{days_ago} days ago' ../state/sessions/ses_{session}/lock"));
    }

    /// Sweeps, and expects these worktrees and session folders to be left.
    async fn assert_left(&self, cleanup: Cleanup, expected: [&str; 2]) {
        let left = || {
            ["worktrees", "sessions"]
                .map(|part| self.owner(&format!("ls ../state/{part} | cut -c5- | xargs")))
        };
        // Another test's child holds a copy of each lock until it has started, which can outlast a sweep's patience.
        for _ in 0..10 {
            cleanup.sweep(&self.state, &self.environment).await.unwrap();
            if left() == expected {
                break;
            }
        }
        assert_eq!(left(), expected);
        assert!(self.state.shared.discarded().unwrap().is_empty());
    }
}

#[tokio::test]
async fn age_takes_the_worktree_then_the_conversation_and_never_the_branch() {
    let fixture = Fixture::new("echo cache >.gitignore; mkdir ../outside; touch ../outside/file").await;
    let outside = fixture.root.path().join("outside");
    let litter =
        format!("mkdir -p cache/a/b; ln -s {} cache/link; chmod 0 cache/a; touch work", outside.display());
    let mut evidence = Vec::new();
    for (session, days) in [("a", 6), ("b", 8), ("c", 91)] {
        evidence.push(fixture.run_in(session, &litter).await);
        fixture.start_as(session, Access::Read).await.unwrap();
        fixture.last_used(session, days);
        fixture.last_used(&format!("{session}.read"), days);
    }
    fixture.assert_left(Cleanup::default(), ["a a.read", "a a.read b b.read"]).await;
    assert!(outside.join("file").exists());
    for (session, earlier) in ["b", "c"].into_iter().zip(&evidence[1..]) {
        assert_eq!(branch(&fixture.run_in(session, "test -e work; touch more").await), branch(earlier));
    }
    fixture.owner("chmod -R u+rwx ../state");
}

#[tokio::test]
async fn the_cap_takes_the_longest_unused_first() {
    let fixture = Fixture::new("echo cache >.gitignore").await;
    for (session, days) in [("a", 1), ("b", 3), ("c", 2)] {
        fixture.run_in(session, "head -c 4000000 /dev/urandom >cache").await;
        fixture.owner(&format!("head -c 1500000 /dev/urandom >../state/sessions/ses_{session}/conversation"));
        fixture.last_used(session, days);
    }
    let capped = |disk_cap_mb| Cleanup { disk_cap_mb, ..Cleanup::default() };
    fixture.assert_left(capped(20), ["a b c", "a b c"]).await;
    fixture.assert_left(capped(15), ["a c", "a b c"]).await;
    fixture.assert_left(capped(2), ["", "a"]).await;
}

#[tokio::test]
async fn uncommitted_work_and_a_session_in_use_stay() {
    let fixture = Fixture::new("").await;
    fixture.run_in("done", "touch a").await;
    let pruned = fixture.run_in("pruned", "echo b >b").await;
    fixture.owner(&format!("git branch -qD {}; git gc -q --prune=now", branch(&pruned)));
    fixture.run_in("huge", "truncate -s 1G dump").await;
    fixture.run_in("stashed", "echo its >README; git stash -q").await;
    fixture.run_in("edited", "true").await;
    fixture.owner("echo hers >../state/worktrees/ses_edited/README");
    sh(&fixture.start_as("killed", Access::Write).await.unwrap().checkout.dir, "touch half");
    let _working = fixture.start_as("working", Access::Read).await.unwrap();

    let kept = "edited huge killed stashed working.read";
    fixture.assert_left(Cleanup { worktree_days: 0, session_days: 0, disk_cap_mb: 0 }, [kept, kept]).await;
}

#[tokio::test]
async fn a_worktree_with_uncommitted_work_is_set_aside_when_it_must_be_made_anew() {
    let mut fixture = Fixture::new("").await;
    fixture.run("truncate -s 1G dump").await;
    fixture.config.copy = vec![".env".into()];
    fixture.run("test ! -e dump").await;
    fixture.assert_left(Cleanup { worktree_days: 0, session_days: 0, disk_cap_mb: 0 }, ["", ""]).await;
    fixture.owner("test -e ../state/kept/ses_1-*/dump");
}
