//! `agenthub mcp`, spoken to line by line. The driver suite has the real agents use it.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::harness::{Backend, Stage, agenthub, assert_has, mention, text, with, within};

struct Server {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Server {
    async fn send(&mut self, message: Value) {
        let line = format!("{}\n", with(message, json!({"jsonrpc": "2.0"})));
        self.process.stdin.as_mut().unwrap().write_all(line.as_bytes()).await.unwrap();
    }

    async fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"id": crate::harness::unique(""), "method": method, "params": params})).await;
        let line = within("the MCP server's answer", self.lines.next_line()).await.unwrap().unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["result"].clone()
    }

    async fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments})).await
    }
}

#[tokio::test]
async fn it_offers_what_the_platform_declared_and_stays_in_the_working_copy() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    let schema = json!({"type": "object", "properties": {"label": {"enum": ["bug"]}}});
    stage.tracker.change(json!({"actions": ["reply", "attachment"], "custom_actions": {"label": {"description": "Adds a label.", "schema": schema}}})).await;
    let files = json!([{"name": "shot.png", "data": "AP8K"}, {"name": "log", "data": "b2s="}, {"name": "far", "url": "u"}]);
    let run = stage.offer(&with(mention("t"), json!({"attachments": files}))).await;

    let home = tempfile::tempdir().unwrap();
    let worktree = home.path().join("worktree");
    std::fs::create_dir(&worktree).unwrap();
    std::fs::write(home.path().join("private"), "private").unwrap();
    std::fs::write(worktree.join("report.csv"), "ok").unwrap();
    std::fs::write(worktree.join("large"), vec![0; 800_000]).unwrap();
    std::os::unix::fs::symlink("../private", worktree.join("link")).unwrap();
    let mut command = Command::from(agenthub(home.path()));
    command.arg("mcp").current_dir(&worktree).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    command.env("AGENTHUB_URL", stage.hub.url()).env("AGENTHUB_RUN_TOKEN", text(&run["token"]));
    let mut process = command.spawn().unwrap();
    let mut server = Server { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process };

    let client = json!({"name": "test", "version": "1"});
    server
        .request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        )
        .await;
    server.send(json!({"method": "notifications/initialized"})).await;
    let reply = json!({"name": "reply", "inputSchema": {"properties": {"text": {"type": "string"}}, "required": ["text"]}});
    let offered = json!([reply, {"name": "attach"}, {"name": "remind"}, {"name": "link"}, {"name": "ask"}, {"name": "thread"}, {"name": "attachment"}, {"name": "platform_label", "inputSchema": schema}]);
    assert_has(&server.request("tools/list", json!({})).await["tools"], offered);

    assert_has(&server.call("reply", json!({"text": "-"})).await, json!({"isError": false}));
    stage.tracker.callback(json!({"type": "reply", "text": "-"})).await;
    server.call("attach", json!({"path": "report.csv"})).await;
    stage.tracker.callback(json!({"type": "attachment", "media_type": "text/csv", "data": "b2s="})).await;
    server.call("platform_label", json!({"label": "bug"})).await;
    stage.tracker.callback(json!({"type": "custom", "name": "label", "input": {"label": "bug"}})).await;
    let image = json!([{"type": "image", "mimeType": "image/png", "data": "AP8K"}]);
    assert_has(&server.call("attachment", json!({"name": "shot.png"})).await["content"], image);
    assert_eq!(server.call("attachment", json!({"name": "log"})).await["content"][0]["text"], "ok");

    for (tool, arguments, cause) in [
        ("attach", json!({"path": "../private"}), "outside the working copy"),
        ("attach", json!({"path": "link"}), "outside the working copy"),
        ("attach", json!({"path": "large"}), "768000"),
        ("attachment", json!({"name": "far"}), "only a link"),
        ("status", json!({"value": "done"}), "did not declare"),
        ("platform_label", json!({"label": "wish"}), "input.label"),
        ("remind", json!({"after": "soon", "text": "Look."}), "15m"),
        ("reply", json!({"words": "Hi."}), "words"),
    ] {
        let result = server.call(tool, arguments).await;
        assert!(result["isError"] == true && text(&result["content"][0]["text"]).contains(cause), "{result}");
    }
}
