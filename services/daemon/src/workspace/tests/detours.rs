//! Runs that leave their branch's history.

use super::*;

const HERS: &str =
    "seq 9 >list; git add list; git commit -qm list; sed -i s/1/hers/ list; echo hers >notes; rm README";
const STATE: &str = "ls | xargs; cat list notes | xargs";

#[tokio::test]
async fn leaving_the_branch_undoes_nothing_of_hers() {
    for detour in [
        "git checkout -q main",
        "git switch -qc fix main; git commit -qm own --allow-empty",
        "git reset -q --hard main",
        "git reset -q main",
        "git commit -q --amend -m own",
    ] {
        let fixture = Fixture::new(HERS).await;
        let evidence = fixture.run(&format!("{detour}; touch a; rm -r app; sed -i s/9/its/ list")).await;
        assert_eq!(evidence["uncommitted"], Value::Null, "{detour}");
        fixture.take(&evidence);
        let wanted = "a list notes\nhers 2 3 4 5 6 7 8 its hers";
        assert_eq!(fixture.owner(STATE), wanted, "{detour}");
        let next = fixture.start().await;
        assert_eq!(sh(&next.checkout.dir, STATE), wanted, "{detour}");
        assert_eq!(fixture.finish(next, "true").await, Value::Null, "{detour}");
    }
}

#[tokio::test]
async fn a_look_at_another_commit_changes_nothing_but_a_reset_drops_its_own_work() {
    let fixture = Fixture::new(HERS).await;
    fixture.run("touch first").await;
    for detour in ["git checkout -q main", "git checkout -q main^", "git switch -q --orphan empty"] {
        assert_eq!(fixture.run(detour).await, Value::Null, "{detour}");
    }
    assert_eq!(fixture.files(&fixture.run("git reset -q --hard main").await), "app/main list notes");
}

#[tokio::test]
async fn a_conflict_with_lines_that_it_did_not_see_is_kept_and_reported() {
    let fixture = Fixture::new(HERS).await;
    let evidence =
        fixture.run("git checkout -q main; sed -i s/1/its/ list; mkdir notes; touch notes/x a").await;
    assert_eq!(evidence["uncommitted"], save::Uncommitted::Conflict.to_string());
    assert_eq!(evidence["diffstat"], "1 file changed, 0 insertions(+), 0 deletions(-)");
    assert_eq!(fixture.owner("head -1 ../state/kept/*/list"), "its");

    let evidence = fixture.run("git reset -q --soft main; sed -i s/hers/its/ list notes").await;
    fixture.take(&evidence);
    assert_eq!(fixture.owner(STATE), "a app list notes\nits 2 3 4 5 6 7 8 9 its");
}
