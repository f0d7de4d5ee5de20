//! The short fault test, against a real cluster of the binary in `AGENTHUB_BIN`.

#![cfg(test)]

use std::process::Command;

use serde_json::{Value, json};

/// Whether the test passed, and its report.
fn inflict(arguments: &str) -> (bool, Value) {
    let seed = std::env::var("AGENTHUB_TEST_SEED").unwrap_or_else(|_| "1".to_owned());
    let output = Command::new(env!("CARGO_BIN_EXE_agenthub-loadtest"))
        .args(["faults", "--json", "--duration", "0", "--seed", &seed])
        .args(arguments.split(' '))
        .output()
        .unwrap();
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    (output.status.success(), serde_json::from_slice(&output.stdout).unwrap())
}

fn passing(arguments: &str) -> Value {
    let (passed, report) = inflict(arguments);
    assert!(passed && report["violations"] == json!({}), "{:#}", report["violations"]);
    report
}

#[test]
fn every_promise_outlasts_each_fault() {
    let report = passing("--instances 4 --shortest 1 --longest 2");
    let count = |name: &str| report["traffic"][name].as_u64().unwrap();
    assert!(count("runs") < count("events"), "no comments merged");
    for sign_of_a_fault in ["duplicate_events", "repeated_callbacks"] {
        assert!(0 < count(sign_of_a_fault), "no {sign_of_a_fault}");
    }
}

#[test]
fn every_promise_outlasts_a_silence_that_makes_peers_give_up() {
    passing("--instances 3 --shortest 12 --only pause-hub,pause-gateway,pause-courier");
}

#[test]
fn a_planted_loss_fails_the_check() {
    let (passed, report) = inflict("--instances 1 --longest 1 --only pause-control --plant-loss");
    assert!(!passed);
    assert_eq!(report["violations"]["never_answered"]["count"], 1, "{report:#}");
}
