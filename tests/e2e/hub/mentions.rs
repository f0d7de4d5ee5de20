//! Which comments wake which agents.

use serde_json::{Value, json};

use crate::harness::{Backend, Hub, Platform, comment, text, unique, with};

async fn tracker() -> (Hub, Platform) {
    let hub = Hub::start(Backend::Sqlite).await;
    let tracker = hub.platform("tracker", json!({"agents": ["claude", "codex", "小助手"]})).await;
    hub.daemon("laptop", &["unreachable"]).await;
    (hub, tracker)
}

async fn woken(platform: &Platform, words: &str, fields: Value) -> Vec<String> {
    let accepted = platform.notify(&with(comment(&unique("t"), words), fields)).await;
    let wakes = accepted["wakes"].as_array().unwrap();
    assert!(wakes.iter().all(|wake| wake["outcome"] == "queued"), "{accepted}");
    let mut agents: Vec<_> = wakes.iter().map(|wake| text(&wake["agent"]).to_owned()).collect();
    agents.sort();
    agents
}

#[tokio::test]
async fn a_name_in_prose_wakes() {
    let (_hub, tracker) = tracker().await;
    for (words, agent) in [
        ("@claude", "claude"),
        ("(@Claude)", "claude"),
        ("thanks @claude.", "claude"),
        ("@CLAUDE, look", "claude"),
        ("请@claude看一下", "claude"),
        ("@claude，你好", "claude"),
        ("＠claude", "claude"),
        ("@小助手 看一下", "小助手"),
        ("**@claude** look", "claude"),
        ("_@claude_ look", "claude"),
        ("- [ ] ask @claude", "claude"),
        ("# @claude's turn", "claude"),
        ("line one\r\n@claude line two", "claude"),
        ("> @codex said so\n\n@claude is it true?", "claude"),
        ("`@codex` is spelt like that, @claude", "claude"),
        ("```\n@codex\n```\n@claude", "claude"),
        ("<!-- @codex -->\n\n@claude", "claude"),
    ] {
        assert_eq!(woken(&tracker, words, json!({})).await, [agent], "{words:?}");
    }
}

#[tokio::test]
async fn a_name_anywhere_else_wakes_nobody() {
    let (_hub, tracker) = tracker().await;
    for words in [
        "",
        "claude",
        "@ claude",
        "`@claude`",
        "``a ` @claude``",
        "```\n@claude\n```",
        "~~~rust\n@claude",
        "    @claude",
        "<code>@claude</code>",
        "> @claude fix it",
        "> he wrote\n@claude fix it",
        "- > @claude",
        "<!-- @claude -->",
        "see <!-- @claude --> there",
        "[profile](https://example.com/@claude)",
        "[profile](@claude)",
        "[profile]: https://example.com/@claude",
        "https://example.com/@claude",
        "https://example.com/?user=@claude",
        "<https://example.com/@claude>",
        "jane@claude.com",
        "@claude.com",
        "@claude@example.social",
        "@claude-2",
        "@claude_bot",
        "@claudette",
        "@claude/sdk",
        "node_modules/@claude",
        "@all",
        "@unreachable",
    ] {
        assert_eq!(woken(&tracker, words, json!({})).await, [""; 0], "{words:?}");
    }
}

#[tokio::test]
async fn direct_and_mentions_name_the_agent_without_the_text() {
    let (_hub, tracker) = tracker().await;
    for (words, fields, agents) in [
        ("hello", json!({"direct": "Claude"}), &["claude"][..]),
        ("@claude hello", json!({"direct": "claude"}), &["claude"]),
        ("hello", json!({"direct": "unreachable"}), &[]),
        ("assigned to you", json!({"mentions": ["codex", "CLAUDE", "codex"]}), &["claude", "codex"]),
        ("@claude hello", json!({"mentions": ["codex"]}), &["codex"]),
        ("@claude hello", json!({"mentions": []}), &[]),
        ("@claude hello", json!({"mentions": null, "direct": null}), &["claude"]),
        ("hello", json!({"mentions": ["Bob Smith", "unreachable", "claude"]}), &["claude"]),
        ("hello", json!({"title": "@claude", "context": [{"author": {"id": 1}, "text": "@claude"}]}), &[]),
    ] {
        assert_eq!(woken(&tracker, words, fields.clone()).await, agents, "{words:?} with {fields}");
    }
}

#[tokio::test]
async fn a_star_reaches_agents_that_are_added_later() {
    let hub = Hub::start(Backend::Sqlite).await;
    let tracker = hub.platform("tracker", json!({"agents": ["*"]})).await;
    assert_eq!(woken(&tracker, "@gemini", json!({})).await, [""; 0]);
    hub.daemon("laptop", &["gemini"]).await;
    assert_eq!(woken(&tracker, "@gemini @all", json!({})).await, ["gemini"]);
}
