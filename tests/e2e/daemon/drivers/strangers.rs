//! What no real CLI does on demand, played by shell scripts: crashing, flooding, and asking twice at once.

use serde_json::{Value, json};

use crate::daemon::laptop::{Laptop, first_lines};
use crate::harness::{eventually, mention, text};

/// `answer RESULT` reads a JSON-RPC request and answers it.
const PRELUDE: &str = r#"
take() { read -r line; id=$(printf %s "$line" | grep -o '"id":[^,}]*' | head -n 1); }
give() { printf '{"jsonrpc":"2.0",%s,"result":%s}\n' "$id" "$1"; }
answer() { take; give "$1"; }
"#;

/// A driver's side of a turn.
struct Protocol {
    driver: &'static str,
    opening: &'static str,
    /// A line that says `WORDS`.
    saying: Value,
    closing: &'static str,
}

fn acp_update(update: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "s", "update": update}})
}

fn protocols() -> [Protocol; 3] {
    [
        Protocol {
            driver: "claude",
            opening: "read -r line",
            saying: json!({"type": "assistant", "message": {"content": [{"type": "text", "text": "WORDS"}]}}),
            closing: r#"echo '{"type":"result","subtype":"success","result":"Done."}'"#,
        },
        Protocol {
            driver: "codex",
            opening: r#"answer {}; read -r line; answer {}; answer '{"thread":{"id":"t"}}'; answer {}"#,
            saying: json!({"method": "item/completed", "params": {"item": {"type": "agentMessage", "text": "WORDS"}}}),
            closing: r#"echo '{"method":"turn/completed","params":{"turn":{"status":"completed"}}}'"#,
        },
        Protocol {
            driver: "acp",
            opening: r#"answer '{"protocolVersion":1}'; answer '{"sessionId":"s"}'; take"#,
            saying: acp_update(
                json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "WORDS"}}),
            ),
            closing: r#"give '{"stopReason":"end_turn"}'"#,
        },
    ]
}

async fn playing(driver: &str, script: &str) -> Laptop {
    let command = json!(["sh", "-c", format!("{PRELUDE}{script}"), "agent"]);
    let mut laptop = Laptop::new(format!("driver = '{driver}'\ncommand = {command}\n")).await;
    laptop.start().await;
    laptop
}

fn peak_kib(laptop: &mut Laptop) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", laptop.daemon().pid().as_raw_nonzero())).unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_crash_is_reported_and_a_flood_does_not_grow_memory() {
    for Protocol { driver, opening, saying, closing } in protocols() {
        let line = saying.to_string().replace("WORDS", &"word ".repeat(4000));
        let script = format!(
            "{opening}
             echo '{saying}'
             if [ ! -e ~/flood ]; then echo canary >&2; exit 3; fi
             yes '{line}' | head -n 5000
             head -c 100000000 /dev/zero; echo
             {closing}"
        );
        let mut laptop = playing(driver, &script).await;
        laptop.platform.change(json!({"actions": ["reply"]})).await;
        assert_eq!(
            laptop.failure(&laptop.platform.wake(&mention("crash")).await).await,
            "crashed",
            "{driver}"
        );

        let before = peak_kib(&mut laptop);
        laptop.release("flood");
        laptop.ask(&mention("flood"), "completed").await;
        // The kernel's count is approximate, and can fall a little when a resting daemon unmaps pages.
        let growth = peak_kib(&mut laptop).saturating_sub(before);
        println!("{driver}: 200 MB of output added {growth} KiB to the peak");
        assert!(growth < 40 << 10, "{driver}: {growth} KiB");
    }
}

#[tokio::test]
async fn an_open_request_holds_up_neither_another_nor_a_cancellation() {
    let [_, _, Protocol { opening, saying, closing, .. }] = protocols();
    let asking = |id: &str, input: Value| {
        let call = json!({"toolCallId": id, "kind": "execute", "title": "Harmless", "rawInput": input});
        let options = json!([{"optionId": "yes", "name": "", "kind": "allow_once"}]);
        let params = json!({"sessionId": "s", "toolCall": call, "options": options});
        json!({"jsonrpc": "2.0", "id": id, "method": "session/request_permission", "params": params})
    };
    let (first, second) = (
        asking("first", json!({"command": "make"})),
        asking("second", json!({"command": "ls", "env": "X=1"})),
    );
    let script = format!(
        "{opening}; echo $$ >~/agent; echo '{first}'; echo '{second}'
         read -r line; echo \"$line\" >~/answer; echo '{saying}'; {closing}"
    );
    let laptop = playing("acp", &script).await;
    let requests = async |count| {
        let all = async || {
            Some(laptop.platform.callbacks(json!({"notice": "approval"}))).filter(|it| it.len() == count)
        };
        eventually("both requests", all).await
    };

    let id = laptop.platform.wake(&mention("t")).await;
    let with_env = requests(2).await.iter().position(|it| text(&it["text"]).contains("X=1")).unwrap();
    laptop.judge(with_env, "approve").await;
    assert_eq!(first_lines(&laptop.outcome(&id, "completed").await.1).last(), Some(&"WORDS"));
    let answer = laptop.sh("cat ~/answer").await;
    assert!(answer.contains("second") && answer.contains("yes"), "{answer}");

    let id = laptop.platform.wake(&mention("other")).await;
    requests(4).await;
    let agent = laptop.reached("agent").await;
    laptop.cancel(&id).await;
    agent.ended().await;
}
