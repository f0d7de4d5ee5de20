//! Short runs against the real hub, which `tests/run` names in `AGENTHUB_BIN`.

#![cfg(test)]

use std::process::Command;

use serde_json::{Value, json};

fn report_of(arguments: &str) -> Value {
    let output = Command::new(env!("CARGO_BIN_EXE_agenthub-loadtest"))
        .args(arguments.split_whitespace())
        .arg("--json")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn measure(arguments: &str) -> Value {
    checked(&format!("--duration 1 --rate 50 --concurrency 16 --daemons 3 --platforms 2 {arguments}"))
}

fn glance(arguments: &str) -> Value {
    checked(&format!("--no-baseline --duration 0.2 --concurrency 4 --daemons 2 --platforms 2 {arguments}"))
}

fn count(report: &Value, pointer: &str) -> u64 {
    report.pointer(pointer).and_then(Value::as_u64).unwrap_or_else(|| panic!("no {pointer} in {report}"))
}

fn checked(arguments: &str) -> Value {
    let report = report_of(arguments);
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

#[test]
fn every_mode_of_a_cluster_is_measured() {
    let report = measure(
        "--cluster --no-baseline --instances 3 --neighbour-limit 5 --idle-instances 50 --sockets 100",
    );
    let figure = |pointer: &str| report.pointer(pointer).unwrap().as_f64().unwrap();
    let by_role = report["modes"][1]["role_cpu_ms_per_cycle"].as_object().unwrap();
    let sum: f64 = by_role.values().filter_map(Value::as_f64).sum();
    assert_eq!(by_role.len(), 9, "{by_role:?}");
    assert!(0.0 < sum && (sum - figure("/modes/1/server_cpu_ms_per_cycle")).abs() < 1e-6);
    assert!(0.0 < figure("/provisioning/latency_ms/p50"));
    assert!(0.0 < figure("/neighbour/flood_accepted"));
    assert!(figure("/neighbour/flood_accepted") < figure("/neighbour/flood_sent"));
    assert!(0.0 < figure("/idle_instances/throughput_ratio"));
    assert_eq!((figure("/sockets/sockets"), figure("/sockets/instances")), (100.0, 10.0));
}

#[test]
fn the_proxy_can_be_left_out() {
    let report = measure("--cluster --direct --no-baseline --instances 2 --modes closed");
    assert!(0 < report["modes"][0]["cycles"].as_u64().unwrap());
}

#[test]
fn the_longest_comment_goes_through_tls_and_is_traced() {
    let report = glance("--modes idle --text-bytes 1047552 --tls --tracing");
    assert!(0 < count(&report, "/modes/0/cycles"));
    assert!(count(&report, "/check/cycles") < count(&report, "/traces/spans"));
}

#[test]
fn the_named_modes_of_one_hub_are_measured() {
    let report = glance("--modes curve,backlog,long-thread,start --backlog 40 --past-runs 10 --rest 0.1");
    assert!((0..5).all(|point| 0 < count(&report, &format!("/curve/points/{point}/cycles"))));
    assert_eq!(count(&report, "/backlog/drained"), 40);
    assert_eq!(count(&report, "/long_thread/runs/items"), 10);
    assert_eq!(count(&report, "/long_thread/last/runs"), 5);
    assert!(10 < count(&report, "/long_thread/ledger/items"));
    assert!(0 < count(&report, "/start/cycles"));
}

#[test]
fn the_named_modes_of_a_cluster_are_measured_with_tls() {
    let report = glance("--cluster --tls --modes reconnect,crowd --sockets 20 --quiet-instances 5");
    assert_eq!(count(&report, "/reconnect/daemons"), 20);
    assert!(20 <= count(&report, "/reconnect/dials") && 0 < count(&report, "/reconnect/stream/cycles"));
    assert_eq!(count(&report, "/crowd/quiet_instances"), 5);
    assert!(0 < count(&report, "/crowd/hot_in_crowd/cycles"));
    assert!(0 < count(&report, "/crowd/quiet_beside_hot/cycles"));
}

#[test]
fn a_soak_goes_on_after_the_clock_has_leapt() {
    let report = checked("soak --cluster --instances 2 --daemons 2 --rounds 2 --duration 0.4 --rate 50");
    assert_eq!(count(&report, "/rounds/1/day"), 2);
    for figure in ["cycles", "stored_bytes", "postgres_bytes"] {
        assert!(0 < count(&report, &format!("/rounds/1/{figure}")), "{figure}");
    }
}

#[test]
fn every_figure_of_the_daemon_is_measured() {
    let report = report_of("daemon --files 20 --samples 1 --output-mb 1");
    for (name, figure) in report.as_object().unwrap() {
        let number = figure.get("median").or(figure.get("resident_kib")).unwrap_or(figure);
        assert!(0.0 < number.as_f64().unwrap(), "{name}: {figure}");
    }
}

#[test]
fn progress_is_measured_on_one_hub_and_on_a_cluster() {
    for layout in ["", "--cluster"] {
        let report = report_of(&format!(
            "progress --runs 4 --daemons 2 --rate 20 --rounds 1 --duration 1 --settle 0 --slow-duration 1 {layout}"
        ));
        for figure in ["/quiet/reply_ms/p50", "/flooded/reply_ms/p99", "/slow_platform/peak_mib"] {
            assert!(0.0 < report.pointer(figure).unwrap().as_f64().unwrap(), "{figure}: {report}");
        }
    }
}

#[test]
fn every_figure_of_triggers_and_the_ledger_is_measured() {
    let report = report_of("triggers --triggers 50 --rounds 1 --entries 6000");
    for (name, figure) in report.as_object().unwrap() {
        assert!(0.0 < figure.get("p99").unwrap_or(figure).as_f64().unwrap(), "{name}: {figure}");
    }
}

#[test]
fn a_migration_is_measured_both_ways() {
    let report = report_of("migration --entries 3000 --concurrency 16 --daemons 2");
    for way in ["away", "back"] {
        for figure in ["secs", "refused_secs", "comments"] {
            assert!(0.0 < report[way][figure].as_f64().unwrap(), "{report}");
        }
    }
}

#[test]
fn every_connector_is_measured() {
    let report = report_of("connectors --mentions 20 --rounds 1 --sockets 5");
    let rates = report["per_second"].as_object().unwrap();
    assert!(rates.len() == 10 && rates.values().all(|rate| rate.as_f64() > Some(0.0)), "{report}");
}

#[test]
fn the_pages_of_owner_and_provider_are_found_and_measured() {
    let report = report_of(
        "console --cluster --entries 100 --idle-instances 30 --samples 2 --concurrency 8 --daemons 2",
    );
    for page in ["/console/i/…/runs/…", "/console/i/…/approvals/…", "/console/provider?cursor=…"] {
        assert!(report["pages"][page]["bytes"].as_u64() > Some(1000), "{page}: {report}");
    }
}
