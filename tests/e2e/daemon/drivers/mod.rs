//! One suite for every driver, against the real CLIs. A CLI takes seconds to start, so each scenario
//! checks several things.

mod claude;
mod doctor;
mod failures;
mod hostile;
mod strangers;
mod work;

use serde_json::{Value, json};

use super::laptop::Laptop;
use crate::harness::{comment_by, eventually, text};

/// One test for each CLI, of each `async fn scenario(cli: Cli)`.
macro_rules! with_every_cli {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            $crate::daemon::drivers::with_every_cli!(@tests $scenario: claude Claude, codex Codex, gemini Gemini, opencode OpenCode);
        }
    )+};
    (@tests $scenario:ident: $($test:ident $cli:ident),+) => {$(
        #[tokio::test]
        async fn $test() {
            super::$scenario($crate::daemon::agents::Cli::$cli).await;
        }
    )+};
}
use with_every_cli;

const STARTED_FRESH: &str = "could not be resumed";

impl Laptop {
    /// Waits for the thread's request for approval of this number, answers it, and returns its text.
    async fn judge(&self, number: usize, verdict: &str) -> String {
        let requests = async || self.platform.callbacks(json!({"notice": "approval"})).get(number).cloned();
        let request = eventually(&format!("request {number} for approval"), requests).await;
        let words = text(&request["text"]);
        let code = words.rsplit("/deny ").next().unwrap().split('`').next().unwrap();
        let answer = format!("@claude /{verdict} {code}");
        self.platform
            .notify(&comment_by(json!({"id": "u1", "role": "admin"}), text(&request["thread"]), &answer))
            .await;
        words.to_owned()
    }

    /// Waits for a run to fail, and returns its code. Its notice holds nothing that the CLI printed.
    async fn failure(&self, id: &Value) -> String {
        let (run, replies) = self.outcome(id, "failed").await;
        let notice = replies.last().unwrap();
        assert!(notice["notice"] == "failed" && !text(&notice["text"]).contains("canary"), "{notice}");
        assert!(!self.logs().contains("canary"));
        text(&run["reason"]).to_owned()
    }
}
