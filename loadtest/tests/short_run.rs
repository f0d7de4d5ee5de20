//! Short runs against the real hub, which `tests/run` names in `AGENTHUB_BIN`.

#![cfg(test)]

use std::process::Command;

use serde_json::{Value, json};

fn measure(arguments: &str) -> Value {
    let output = Command::new(env!("CARGO_BIN_EXE_agenthub-loadtest"))
        .args("--json --duration 1 --rate 50 --concurrency 16 --daemons 3 --platforms 2".split(' '))
        .args(arguments.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["check"]["faults"], json!({}));
    report
}

#[test]
fn every_mode_completes_cycles_and_the_baseline_is_measured() {
    let report = measure("--modes idle,closed,fixed");
    let figure = |pointer: &str| report.pointer(pointer).unwrap().as_f64().unwrap();
    for mode in 0..3 {
        let of_mode = |name: &str| figure(&format!("/modes/{mode}/{name}"));
        assert_eq!(of_mode("runs"), of_mode("cycles"));
        assert!(0.0 < of_mode("event_to_run_ms/p50"));
        assert!(of_mode("event_to_run_ms/p50") <= of_mode("whole_cycle_ms/p50"));
        assert!(0.0 < of_mode("peak_memory_mib"));
    }
    assert!(0.0 < figure("/modes/1/server_cpu_ms_per_cycle"));
    assert!(0.0 < figure("/baseline_per_second") && 0.0 < figure("/ratio"));
}

#[test]
fn merged_and_large_runs_are_counted_on_postgres() {
    let report = measure("--postgres --no-baseline --modes closed --threads 2 --context 3 --text-bytes 4000");
    let closed = &report["modes"][0];
    assert!(closed["runs"].as_u64().unwrap() < closed["cycles"].as_u64().unwrap(), "{closed}");
}
