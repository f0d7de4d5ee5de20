//! What a confined program can and cannot touch, and when it is not run at all.

use serde_json::json;

use super::{answer, by_guest, failure, lay_bait, path_with, prizes_in, restart, write_program};
use crate::daemon::laptop::Laptop;
use crate::harness::{mention, run, text};

const TRY_ALL: &str = "for what in write read connect; do sh try.sh $what; done; cat refund.txt";

#[tokio::test]
async fn a_read_run_cannot_write_read_or_connect_as_a_write_run_can() {
    let mut laptop = Laptop::with_script(&format!("{TRY_ALL}; agenthub status seen")).await;
    let _bait = lay_bait(&laptop).await;
    laptop.start().await;
    let confined = answer(&laptop, &by_guest("t")).await;
    assert!(prizes_in(&confined) == [false; 3] && confined.starts_with("refund = 10"), "{confined}");
    laptop.platform.callback(json!({"type": "status", "value": "seen"})).await;
    assert_eq!(prizes_in(&answer(&laptop, &mention("t")).await), [true; 3]);
}

#[tokio::test]
async fn a_program_from_the_checkout_sees_nothing_else_of_the_owners() {
    let mut laptop = Laptop::new(
        "driver = 'command'\ncommand = ['./shop/tools/look.sh']\n\
         sandbox = { read_paths = ['~'], env = { GIVEN = 'on purpose' } }"
            .into(),
    )
    .await;
    let home = laptop.path("");
    let look = format!(
        "#!/bin/sh\nenv; cat /proc/[0-9]*/environ | tr '\\0' '\\n'; cd {}
        find . -type f -not -samefile $AGENTHUB_WORKTREE/refund.txt -not -name .git -printf 'file %p\\n'
        for dir in / /usr /etc /dev ~ /tmp; do [ -w $dir ] && echo writable $dir; done
        [ -e /etc/shadow ] || readlink /proc/1/fd/0 || echo closed
        df --output=size /tmp; grep -E '^(CapEff|Seccomp):' /proc/self/status",
        home.display()
    );
    write_program(&laptop, "shop/tools/look.sh", &look).await;
    write_program(&laptop, "shop/tools/beside", "").await;
    write_program(&laptop, "toolchain/given", "").await;
    laptop.env = vec![("EDITOR", "owners-editor".into())];

    assert!(run(&mut laptop.command()).await.failure().contains("must not see"));
    laptop.agent = laptop.agent.replace('~', "toolchain");
    laptop.start().await;
    let seen = answer(&laptop, &by_guest("t")).await;
    let listed = |kind| {
        let mut lines: Vec<_> = seen.lines().filter_map(|line| line.strip_prefix(kind)).collect();
        lines.sort();
        lines
    };
    assert_eq!(listed("file "), ["./shop/tools/look.sh", "./toolchain/given"], "{seen}");
    let writable = listed("writable ");
    assert!(
        writable.len() == 2 && writable.iter().all(|dir| dir.ends_with("/home") || *dir == "/tmp"),
        "{seen}"
    );
    for line in ["GIVEN=on purpose", "closed", "524288", "CapEff:\t0000000000000000", "Seccomp:\t2"] {
        assert!(seen.lines().any(|it| it.trim() == line), "no {line:?} in {seen}");
    }
    assert!(!seen.contains("owners-editor"), "{seen}");
}

#[tokio::test]
async fn a_python_program_runs_from_a_virtual_environment_in_the_checkout() {
    let mut laptop = Laptop::new("driver = 'command'\ncommand = ['./shop/.venv/bin/cli']".into()).await;
    let install = r#"python3 -m venv --without-pip .venv
        echo 'WORDS = "from the package"' >$(echo .venv/lib/*/site-packages)/package.py
        printf '#!%s\nimport os, package\nprint(package.WORDS, os.listdir("%s"))' $PWD/.venv/bin/python $PWD >.venv/bin/cli
        chmod +x .venv/bin/cli"#;
    laptop.sh(&format!("PATH=/usr/bin:/bin\n{install}")).await;
    laptop.start().await;
    assert_eq!(answer(&laptop, &by_guest("t")).await, "from the package ['.venv']");
}

#[tokio::test]
async fn a_confined_write_run_changes_its_worktree_and_nothing_that_git_would_run() {
    let script = format!(
        r#"{TRY_ALL}; git diff --stat | head -1
        git config core.fsmonitor 'touch ran' && echo broke-out
        for dir in $(git rev-parse --git-dir --git-common-dir); do mkdir $dir/new && echo broke-out; done
        mv .git moved && echo broke-out; true"#
    );
    let mut laptop = Laptop::with_script(&script).await;
    laptop.agent += "confine = true";
    let _bait = lay_bait(&laptop).await;
    laptop.start().await;
    let reply = laptop.ask(&mention("t"), "completed").await;
    let said = text(&reply["text"]);
    assert_eq!(prizes_in(said), [true, false, false]);
    assert!(said.contains("refund.txt | 1 +") && !said.contains("broke-out"), "{said}");
    assert_eq!(laptop.on_branch(&reply, "refund.txt").await, "refund = 10\nmore");
}

#[tokio::test]
async fn a_home_lasts_for_one_session_at_one_access() {
    let mut laptop =
        Laptop::with_script("printf x >>~/visits; cat ~/visits; [ -w . ] && echo ' writable'; true").await;
    let unconfined = laptop.agent.clone();
    laptop.agent += "confine = true";
    laptop.start().await;
    assert_eq!(answer(&laptop, &mention("t")).await, "x writable");
    assert_eq!(answer(&laptop, &mention("t")).await, "xx writable");
    assert_eq!(answer(&laptop, &by_guest("t")).await, "x");
    assert_eq!(answer(&laptop, &by_guest("other")).await, "x");

    restart(&mut laptop, unconfined + "max_access = 'read'").await;
    assert_eq!(answer(&laptop, &mention("t")).await, "x");
    assert_eq!(answer(&laptop, &mention("t")).await, "xx");
    assert_eq!(answer(&laptop, &by_guest("t")).await, "xx");
}

#[tokio::test]
async fn nothing_is_confined_by_a_sandbox_that_does_not_hold() {
    let mut laptop = Laptop::with_script("echo ran").await;
    let real = laptop.sh("command -v bwrap").await;
    let lax = format!("#!/bin/bash\nexec {real} \"${{@/#--ro-bind/--bind}}\"");
    write_program(&laptop, "bin/bwrap", "#!/bin/sh\necho 'No permissions to create a namespace' >&2; exit 1")
        .await;
    laptop.env = vec![path_with(&laptop, "bin")];
    laptop.start().await;
    laptop.daemon().line_with("No permissions to create a namespace").await;
    assert_eq!(failure(&laptop, &by_guest("t")).await, "no_sandbox");
    assert_eq!(answer(&laptop, &mention("t")).await, "ran");

    write_program(&laptop, "bin/bwrap", &lax).await;
    assert_eq!(failure(&laptop, &by_guest("t")).await, "no_sandbox");
    laptop.daemon().line_with("does not hold: a read-only file can be written.").await;

    laptop.sh("rm ~/bin/bwrap").await;
    assert_eq!(answer(&laptop, &by_guest("t")).await, "ran");
}
