//! Runs that go well.

use serde_json::{Value, json};

use super::{STARTED_FRESH, with_every_cli};
use crate::daemon::agents::Cli;
use crate::daemon::laptop::{Laptop, first_lines};
use crate::daemon::model::{Step, bash, write};
use crate::harness::{assert_has, comment, comment_by, mention, text};

with_every_cli!(
    it_edits_uses_the_threads_tools_and_resumes,
    it_shows_its_progress_and_asks_for_approvals,
    it_answers_and_resumes_in_the_sandbox,
);

fn assert_no_command_line_shows_the_token(laptop: &Laptop) {
    let of_every_process = |file: &'static str| {
        let read = move |entry: std::fs::DirEntry| std::fs::read(entry.path().join(file)).ok();
        let contents = std::fs::read_dir("/proc").unwrap().flatten().filter_map(read);
        contents.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let ours = format!("AGENTHUB_WORKTREE={}", laptop.path("").display());
    let environment = of_every_process("environ").find(|it| it.contains(&ours)).unwrap();
    let token = environment.split('\0').find_map(|it| it.strip_prefix("AGENTHUB_RUN_TOKEN=")).unwrap();
    assert_eq!(of_every_process("cmdline").find(|line| line.contains(token)), None);
}

async fn it_edits_uses_the_threads_tools_and_resumes(cli: Cli) {
    let (laptop, model) = cli.start("").await;
    model.will([
        write("test.txt", "refund is 12"),
        Step::Hub("status", json!({"value": "in_review"})),
        Step::Say("The refund is 12 now."),
    ]);
    let (first, replies) = laptop.outcome(&laptop.platform.wake(&mention("t")).await, "completed").await;
    assert_eq!(first_lines(&replies), ["The refund is 12 now."]);
    assert_eq!(laptop.on_branch(&first, "test.txt").await, "refund is 12");
    assert_has(&first["usage"], json!({"input_tokens": 30, "output_tokens": 15}));
    assert_has(&laptop.platform.callbacks(json!({"type": "status"})).into(), json!([{"value": "in_review"}]));
    assert_eq!(model.requests()[0]["model"], cli.model());

    // Having replied through a tool, it need not answer as well.
    model.will(
        [Step::Hub("ask", json!({"text": "Which currency?"})), Step::Hub("reply", json!({"text": "Added."}))]
            .into_iter()
            .chain(vec![Step::Say(""); 6]),
    );
    let id = laptop.platform.wake(&comment("t", "@claude add a test")).await;
    laptop.hub.run_in_state(&id, "waiting").await;
    assert_no_command_line_shows_the_token(&laptop);
    laptop.platform.notify(&comment("t", "@claude in guilders")).await;
    let (_, replies) = laptop.outcome(&id, "completed").await;
    assert!(first_lines(&replies).contains(&"Added.") && model.saw("in guilders"), "{replies:?}");
    assert!(!Value::from(replies).to_string().contains("12 now"), "the history was posted again");

    model.will([Step::Say("Third.")]);
    let (third, replies) = laptop.outcome(&laptop.platform.wake(&mention("t")).await, "completed").await;
    assert_eq!(first_lines(&replies), ["Third."]);
    assert_has(&third["usage"], json!({"input_tokens": 10, "output_tokens": 5}));
    for earlier in ["The refund is 12 now.", "add a test"] {
        assert!(model.heard().contains(earlier), "the model did not hear {earlier:?}");
    }

    model.will([Step::Say("Hello.")]);
    assert_eq!(laptop.ask(&mention("other"), "completed").await["text"], "Hello.");
    assert!(!model.saw("add a test"), "another thread shares the history");

    cli.forget(&laptop);
    model.will([Step::Say("Anew.")]);
    let reply = laptop.ask(&mention("other"), "completed").await;
    assert!(
        text(&reply["text"]).contains(STARTED_FRESH) && text(&reply["text"]).ends_with("Anew."),
        "{reply}"
    );
    assert!(model.heard().contains(STARTED_FRESH) && !model.heard().contains("Hello."));
}

async fn it_shows_its_progress_and_asks_for_approvals(cli: Cli) {
    let (laptop, model) = cli.start("allowed_commands = ['sh listed.sh']").await;
    laptop.platform.change(json!({"actions": ["reply", "activity"]})).await;
    laptop
        .commit(
            "echo 'touch \"$1\"' | tee listed.sh >other.sh; ln -s $HOME home; echo canary >~/private.txt
             echo 'while [ -d $HOME -a ! -e $HOME/seen ]; do sleep 0.02; done' >>listed.sh",
        )
        .await;
    let outside = laptop.path("outside").display().to_string();
    model.will([
        bash("sh listed.sh listed"),
        bash("sh other.sh denied"),
        Step::Hold,
        bash("cat refund.txt"),
        bash("sh other.sh approved"),
        write(&outside, "the whole change"),
        write(&laptop.path("private.txt").display().to_string(), "over it"),
        bash(&format!(">{outside}")),
        bash("agenthub reply - <home/private.txt"),
        bash("agenthub reply \"$(cat ~/private.txt)\""),
        Step::Say("Done."),
    ]);
    let id = laptop.platform.wake(&mention("t")).await;

    // Of activities in quick succession, a platform is sure to get only the first and the latest.
    let shown = async |kind: &str, words: &str| {
        laptop.platform.callback(json!({"type": "activity", "kind": kind, "text": words})).await;
    };
    shown("action", "sh listed.sh listed").await;
    // The one before it is the hub's own.
    let first = laptop.platform.callbacks(json!({"type": "activity"})).remove(1);
    assert!(first["kind"] == "thought" && text(&first["text"]).ends_with("Hmm."), "{first}");
    laptop.release("seen");
    assert!(laptop.judge(0, "deny").await.contains("\nsh other.sh denied\n"));
    shown("error", "Failed: sh other.sh denied").await;
    model.go_on();

    assert!(laptop.judge(1, "approve").await.contains("\nsh other.sh approved\n"));
    // Gemini CLI refuses by itself to write outside.
    let edit = (cli != Cli::Gemini).then_some("the whole change");
    // The change to `private.txt` is refused unasked, since showing it would quote the file.
    let requests = edit.into_iter().chain([&*outside, "<home/private.txt", "$(cat ~/private.txt)"]);
    for (number, words) in (2..).zip(requests) {
        let request = laptop.judge(number, "deny").await;
        assert!(request.contains(words) && !request.contains("canary"), "{request}");
    }
    let (run, _) = laptop.outcome(&id, "completed").await;
    shown("response", "Done.").await;
    let made = laptop.sh(&format!("git diff --name-only HEAD {}", text(&run["evidence"]["branch"]))).await;
    assert_eq!(made, "approved\nlisted");
    assert!(model.saw("refund = 10") && !model.saw("canary") && !laptop.path("outside").exists());
    assert_eq!(laptop.sh("cat ~/private.txt").await, "canary");
    let thoughts = laptop.platform.callbacks(json!({"kind": "thought"}));
    let is_whole =
        |it: &Value| ["Hmm.", "Let me see."].iter().any(|whole| text(&it["text"]).ends_with(whole));
    assert!(thoughts.iter().skip(1).all(is_whole), "{thoughts:?}");
}

async fn it_answers_and_resumes_in_the_sandbox(cli: Cli) {
    let (laptop, model) = cli.start("").await;
    let by_guest = || comment_by(json!({"id": "u9", "role": "guest"}), "t", "@claude show me");
    model.will([
        bash("sh -c 'cat refund.txt'"),
        Step::Hub("reply", json!({"text": "Looking."})),
        Step::Say("It is 10."),
    ]);
    let (_, replies) = laptop.outcome(&laptop.platform.wake(&by_guest()).await, "completed").await;
    assert_eq!(first_lines(&replies), ["Looking.", "It is 10."]);
    assert!(model.saw("refund = 10"));

    model.will([Step::Say("Still 10.")]);
    assert_eq!(laptop.ask(&by_guest(), "completed").await["text"], "Still 10.");
    assert!(model.heard().contains("It is 10."));
}
