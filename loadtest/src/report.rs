//! The figures, as JSON and as a table.

use std::collections::HashSet;
use std::fmt;
use std::time::{Duration, Instant};

use comfy_table::{CellAlignment, Table, presets};
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::history::{Cycle, Verdict};
use crate::options::{Mode, Options};

#[derive(Serialize)]
pub struct Report<'a> {
    pub options: &'a Options,
    pub idle_memory_mib: f64,
    pub modes: Vec<ModeReport>,
    pub baseline_per_second: Option<f64>,
    /// The closed loop's cycles a second, over the baseline.
    pub ratio: Option<f64>,
    pub check: Verdict,
}

/// What a mode cost.
pub struct Cost {
    pub server_cpu: Duration,
    pub generator_cpu: Duration,
    pub peak_memory_kib: u64,
}

#[derive(Serialize)]
pub struct ModeReport {
    pub mode: Mode,
    cycles: usize,
    /// Fewer than the cycles where mentions merged.
    runs: usize,
    pub per_second: f64,
    event_to_202_ms: Latency,
    event_to_run_ms: Latency,
    whole_cycle_ms: Latency,
    server_cpu_ms_per_cycle: f64,
    generator_cpu_ms_per_cycle: f64,
    peak_memory_mib: f64,
}

impl ModeReport {
    pub fn new(mode: Mode, cycles: &[Cycle], cost: &Cost) -> Self {
        let answers: Vec<_> = cycles.iter().filter_map(|cycle| cycle.answered.as_ref()).collect();
        let span = answers.iter().map(|(at, _)| *at).max().zip(cycles.first());
        let per_cycle = |cpu: Duration| cpu.as_secs_f64() * 1e3 / answers.len() as f64;
        Self {
            mode,
            cycles: answers.len(),
            runs: answers.iter().map(|(_, (run, _))| run).collect::<HashSet<_>>().len(),
            per_second: span
                .map_or(0.0, |(end, first)| answers.len() as f64 / (end - first.due).as_secs_f64()),
            event_to_202_ms: Latency::until(cycles, |cycle| &cycle.accepted),
            event_to_run_ms: Latency::until(cycles, |cycle| &cycle.offered),
            whole_cycle_ms: Latency::until(cycles, |cycle| &cycle.answered),
            server_cpu_ms_per_cycle: per_cycle(cost.server_cpu),
            generator_cpu_ms_per_cycle: per_cycle(cost.generator_cpu),
            peak_memory_mib: mib(cost.peak_memory_kib),
        }
    }
}

pub fn mib(kib: u64) -> f64 {
    kib as f64 / 1024.0
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    max: f64,
}

impl Latency {
    fn until<T>(cycles: &[Cycle], step: fn(&Cycle) -> &Option<(Instant, T)>) -> Self {
        let mut micros = Histogram::<u64>::new(3).expect("three digits are in range");
        for cycle in cycles {
            if let Some((at, _)) = step(cycle) {
                micros += (*at - cycle.due).as_micros() as u64;
            }
        }
        let [p50, p90, p99, max] = [0.5, 0.9, 0.99, 1.0].map(|q| micros.value_at_quantile(q) as f64 / 1e3);
        Self { p50, p90, p99, max }
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} / {:.2} / {:.2}", self.p50, self.p90, self.p99)
    }
}

impl Report<'_> {
    fn table(&self) -> Table {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        let database = if self.options.postgres { "Postgres" } else { "SQLite" };
        let line = |label: &str, cell: fn(&ModeReport) -> String| {
            [label.to_owned()].into_iter().chain(self.modes.iter().map(cell)).collect::<Vec<_>>()
        };
        table.set_header(line(database, |mode| mode.mode.to_string())).add_rows([
            line("Cycles", |mode| mode.cycles.to_string()),
            line("Runs", |mode| mode.runs.to_string()),
            line("Cycles a second", |mode| format!("{:.0}", mode.per_second)),
            line("Event to 202, ms p50/90/99", |mode| mode.event_to_202_ms.to_string()),
            line("Event to run, ms p50/90/99", |mode| mode.event_to_run_ms.to_string()),
            line("Whole cycle, ms p50/90/99", |mode| mode.whole_cycle_ms.to_string()),
            line("Server CPU a cycle, ms", |mode| format!("{:.3}", mode.server_cpu_ms_per_cycle)),
            line("Generator CPU a cycle, ms", |mode| format!("{:.3}", mode.generator_cpu_ms_per_cycle)),
            line("Peak memory, MiB", |mode| format!("{:.1}", mode.peak_memory_mib)),
        ]);
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.table())?;
        writeln!(f, "Memory before any traffic: {:.1} MiB.", self.idle_memory_mib)?;
        if let Some(baseline) = self.baseline_per_second {
            writeln!(f, "pgbench baseline: {baseline:.0} a second.")?;
        }
        if let Some(ratio) = self.ratio {
            writeln!(f, "The closed loop reached {ratio:.2} times the baseline.")?;
        }
        let Verdict { cycles, repeats, faults } = &self.check;
        if faults.is_empty() {
            return write!(
                f,
                "All {cycles} cycles arrived exactly once ({repeats} repeats under the same id)."
            );
        }
        let faults: Vec<_> = faults.iter().map(|(fault, count)| format!("{count} {fault}")).collect();
        write!(f, "FAILED, of {cycles} cycles: {}.", faults.join(", "))
    }
}
