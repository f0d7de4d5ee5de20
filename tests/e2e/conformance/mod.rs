//! `agenthub conformance`, against sound hubs, live instances and planted faults.

mod faults;
mod live;
mod proxy;
mod sound;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Instance, Process, agenthub, text, until};

/// A run of the suite that is under way.
struct Suite {
    process: Process,
    _home: TempDir,
}

impl Suite {
    fn start(url: &str, instance: &Instance, options: &str) -> Self {
        let home = TempDir::new().unwrap();
        let mut command = agenthub(home.path());
        command.args(["conformance", "--url", url, "--token", instance.owner_token(), "--patience", "3m"]);
        Self { process: Process::spawn(command.args(options.split_whitespace())), _home: home }
    }

    /// The exit status, and what `--json` printed.
    async fn report(mut self) -> (i32, Value) {
        let finished = self.process.finish().await;
        let report = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:#?}"));
        (finished.status.code().unwrap(), report)
    }
}

/// Runs the suite, which must succeed and leave the instance as it was.
async fn passes(url: &str, instance: &Instance, options: &str) -> Value {
    let before = contents(instance).await;
    let (status, report) = Suite::start(url, instance, &format!("--json {options}")).report().await;
    assert_eq!(status, 0, "{:#}\n{}", json!(findings(&report, "fail")), report["leftovers"]);
    assert_left_as(instance, &before).await;
    report
}

fn findings<'a>(report: &'a Value, verdict: &str) -> Vec<&'a Value> {
    report["requirements"].as_array().unwrap().iter().filter(|it| it["verdict"] == verdict).collect()
}

fn ids<'a>(report: &'a Value, verdict: &str) -> Vec<&'a str> {
    findings(report, verdict).into_iter().map(|it| text(&it["id"])).collect()
}

/// All that an owner has set up.
async fn contents(instance: &Instance) -> Value {
    let mut contents = json!({});
    for name in ["platforms", "daemons", "agents", "schedules", "rules", "settings"] {
        contents[name] = instance.owner().get(&format!("/v1/{name}")).await.expect(200);
    }
    // A scripted daemon answers no ping, so a slow run outlasts its socket.
    for daemon in contents["daemons"]["items"].as_array_mut().unwrap() {
        (daemon["online"], daemon["since"]) = (Value::Null, Value::Null);
    }
    contents
}

async fn assert_left_as(instance: &Instance, before: &Value) {
    assert_eq!(&contents(instance).await, before);
    // The hub ends what belonged to a deleted platform in its own time.
    for path in ["runs?state=queued", "runs?state=running", "runs?state=waiting", "deliveries", "approvals"] {
        let path = format!("/v1/{path}");
        until(&format!("nothing in {path}"), async || instance.owner().list(&path).await.is_empty()).await;
    }
}
