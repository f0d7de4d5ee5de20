//! Commands, handoffs and reminders, with the real daemon.

use serde_json::{Value, json};

use super::agents::Cli;
use super::laptop::Laptop;
use super::model::Step;
use crate::harness::{assert_has, comment, comment_by, mention, text, with};

impl Laptop {
    async fn answer_to(&self, event: &Value) -> String {
        self.platform.notify(event).await;
        let reply = self.platform.callback(json!({"type": "reply", "in_reply_to": event["id"]})).await;
        text(&reply["text"]).to_owned()
    }

    async fn say(&self, words: &str) -> String {
        self.answer_to(&comment("t", words)).await
    }
}

#[tokio::test]
async fn history_and_search_answer_during_a_run_and_show_only_this_thread() {
    let script =
        "grep -q slowly && { reached busy; await go; }; echo 'The Refund is 12.'; echo 'Nothing else.'";
    let laptop = Laptop::running(script).await;
    laptop.hub.owner().put("/v1/agents/claude", json!({"scope": "channel"})).await.expect(200);
    let say = async |thread, words| {
        laptop.answer_to(&with(comment(thread, words), json!({"channel": "shop"}))).await
    };
    assert!(say("t", "@claude /history").await.contains("no history"));
    say("t", "@claude the refund\n```\n@all").await;
    say("private", "@claude the refund for Eve").await;
    let busy = laptop.platform.wake(&with(comment("t", "@claude slowly"), json!({"channel": "shop"}))).await;
    laptop.reached("busy").await;

    let history = "The last 3 of 3:\n\n    bob: @claude the refund\n    ```\n    @all\n\n    claude: The Refund is 12.\n    Nothing else.\n\n    bob: @claude slowly";
    assert_eq!(say("t", "@claude /history").await, history);
    assert!(say("t", "@claude /history 1").await.starts_with("The last 1 of 3:\n\n    bob"));
    assert_eq!(
        say("t", "@claude /search REFUND 12").await,
        "The last 1 of 1:\n\n    claude: The Refund is 12."
    );
    assert!(say("t", "@claude /search Eve").await.starts_with("Nothing"));
    laptop.release("go");
    laptop.outcome(&busy, "completed").await;

    let holders = "grep -rl 'the refund for Eve' ~/.local/state/agenthub/sessions || true";
    assert_ne!(laptop.sh(holders).await, "");
    let delete = comment_by(json!({"id": "u1", "role": "admin"}), "t", "@claude /delete 1");
    assert!(laptop.answer_to(&with(delete, json!({"channel": "shop"}))).await.contains("deleted"));
    assert_eq!(laptop.sh(holders).await, "");
    assert_eq!(laptop.sh("ls ~/.local/state/agenthub/worktrees").await, "");
}

#[tokio::test]
async fn a_thread_chooses_among_the_listed_workspaces_and_commands() {
    let mut laptop = Laptop::with_script(
        r#"head -c 11 | grep '^/' || { while [ -e ~/hold ]; do sleep 0.02; done; ls | xargs; touch mine; }"#,
    )
    .await;
    laptop.sh("mkdir ../handbook; cd ../handbook; git init -q; touch guide.md").await;
    laptop.agent += "commands = ['ssh']\nworkspaces.docs.path = 'handbook'\n";
    laptop.start().await;
    let first_line = async |words| laptop.say(words).await.lines().next().unwrap().to_owned();
    assert_eq!(first_line("@claude /ssh status").await, "/ssh status");
    assert_eq!(first_line("@claude list").await, "refund.txt");

    for unlisted in ["@claude /dir /etc", "@claude /dir ../handbook"] {
        assert!(
            laptop.say(unlisted).await.contains("no such workspace. This session's workspace is `default`")
        );
    }
    let by_guest = comment_by(json!({"id": "g", "role": "guest"}), "t", "@claude /dir docs");
    assert!(laptop.answer_to(&by_guest).await.ends_with("It can be: `default`."));
    laptop.say("@claude /dir Docs").await;
    assert_eq!(first_line("@claude list").await, "guide.md");
    assert_eq!(laptop.answer_to(&mention("other")).await.lines().next(), Some("refund.txt"));
    // A request keeps the workspace that it was asked under, and one in the same comment gets the new one.
    laptop.sh("touch ~/hold").await;
    laptop.platform.wake(&mention("t")).await;
    let (before, with_it) = (mention("t"), comment("t", "@claude /dir default\n@claude list"));
    laptop.platform.notify(&before).await;
    laptop.answer_to(&with_it).await;
    laptop.sh("rm ~/hold").await;
    for (event, files) in [(before, "guide.md mine"), (with_it, "mine refund.txt")] {
        let reply = laptop.platform.callback(json!({"in_reply_to": event["id"], "notice": null})).await;
        assert_eq!(text(&reply["text"]).lines().next(), Some(files));
    }
}

#[tokio::test]
async fn claude_code_changes_its_model_takes_its_own_commands_and_hands_off() {
    let reviewer = "[agents.reviewer]\ndriver = 'command'\nworkspace = 'shop'\ncommand = ['grep', '-E', 'first message|Check the tax|private']";
    let settings = format!("models = ['claude-haiku-4-5']\ncommands = ['context']\n{reviewer}");
    let (mut laptop, model) = Cli::Claude.laptop(&settings).await;
    let agents = json!({"agents": ["claude", "reviewer"]});
    laptop.hub.owner().put("/v1/daemons/laptop", agents.clone()).await.expect(200);
    laptop.hub.owner().put("/v1/agents/reviewer", json!({"handoff_from": ["claude"]})).await.expect(200);
    let label = json!({"description": "Adds a label.", "schema": {"type": "object", "properties": {"name": {"type": "string"}}}});
    laptop
        .platform
        .change(with(agents, json!({"actions": ["reply", "suggestion"], "custom_actions": {"label": label}})))
        .await;
    laptop.start().await;

    assert!(laptop.say("@claude /model opus").await.contains("no such model"));
    laptop.say("@claude /model claude-haiku-4-5").await;
    model.will([
        Step::Hub("platform_label", json!({"name": "bug"})),
        Step::Hub("suggest", json!({"text": "A private idea."})),
        Step::Hub("handoff", json!({"to": "reviewer", "summary": "Check the tax."})),
        Step::Say("Handed over."),
    ]);
    laptop.outcome(&laptop.platform.wake(&mention("t")).await, "completed").await;
    assert_eq!(model.requests()[0]["model"], "claude-haiku-4-5");
    laptop.platform.callback(json!({"type": "custom", "name": "label", "input": {"name": "bug"}})).await;
    let review = "The first message below comes from the agent `claude`, which has handed this work to you.\nCheck the tax.";
    assert_has(&laptop.platform.callback(json!({"agent": "reviewer"})).await, json!({"text": review}));

    model.will([
        Step::Hub("remind", json!({"after": "1s", "text": "Look again."})),
        Step::Say("Later."),
        Step::Say("Looked."),
    ]);
    let suggestion = laptop.platform.callback(json!({"type": "suggestion"})).await["id"].clone();
    let verdict = json!({"type": "verdict", "suggestion": suggestion, "accepted": true, "text": null});
    laptop.platform.wake(&with(mention("t"), verdict)).await;
    laptop.platform.callback(json!({"text": "Looked."})).await;
    for words in
        ["Handed over.", "has accepted your suggestion", "the reminder that you set yourself", "Look again."]
    {
        assert!(model.heard().contains(words), "the model did not hear {words:?}");
    }

    model.will([]);
    assert!(laptop.say("@claude /context").await.contains("Context Usage"));
    assert!(laptop.say("@claude /context @~/daemon.toml").await.contains("may not contain `@`"));
    assert!(model.requests().is_empty());
}
