//! The figures, as JSON and as a table.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::{Duration, Instant};

use comfy_table::{CellAlignment, Table, presets};
use hdrhistogram::Histogram;
use serde::{Serialize, Serializer};

use super::collector::Exported;
use super::history::{Cycle, Verdict};
use super::options::{Mode, Options};
use crate::cluster::Role;

#[derive(Serialize)]
pub struct Report<'a> {
    pub options: &'a Options,
    pub idle_memory_mib: Option<f64>,
    pub modes: Vec<ModeReport>,
    pub baseline_per_second: Option<f64>,
    /// The closed loop's cycles a second, over the baseline.
    pub ratio: Option<f64>,
    #[serde(flatten, serialize_with = "by_mode")]
    pub figures: Vec<(Mode, Figures)>,
    pub traces: Option<Exported>,
    pub check: Verdict,
}

/// What a mode with a server of its own found.
pub struct Figures {
    json: serde_json::Value,
    text: String,
}

impl Figures {
    pub fn of(found: impl Serialize + fmt::Display) -> serde_json::Result<Self> {
        Ok(Self { text: found.to_string(), json: serde_json::to_value(found)? })
    }
}

/// What a mode cost.
pub struct Cost {
    pub server_cpu: BTreeMap<Role, Duration>,
    pub generator_cpu: Duration,
    pub peak_memory_kib: u64,
}

/// How fast some cycles were.
#[derive(Serialize)]
pub struct Timing {
    pub cycles: usize,
    /// Fewer than the cycles where mentions merged.
    runs: usize,
    pub per_second: f64,
    event_to_202_ms: Latency,
    pub event_to_run_ms: Latency,
    pub whole_cycle_ms: Latency,
}

impl Timing {
    pub fn of(cycles: &[Cycle]) -> Self {
        let answers: Vec<_> = cycles.iter().filter_map(|cycle| cycle.answered.as_ref()).collect();
        let span = answers.iter().map(|(at, _)| *at).max().zip(cycles.first());
        Self {
            cycles: answers.len(),
            runs: answers.iter().map(|(_, (run, _))| run).collect::<HashSet<_>>().len(),
            per_second: span
                .map_or(0.0, |(end, first)| answers.len() as f64 / (end - first.due).as_secs_f64()),
            event_to_202_ms: Latency::until(cycles, |cycle| &cycle.accepted),
            event_to_run_ms: Latency::until(cycles, |cycle| &cycle.offered),
            whole_cycle_ms: Latency::until(cycles, |cycle| &cycle.answered),
        }
    }
}

#[derive(Serialize)]
pub struct ModeReport {
    pub mode: Mode,
    #[serde(flatten)]
    pub timing: Timing,
    pub server_cpu_ms_per_cycle: f64,
    role_cpu_ms_per_cycle: ByRole,
    generator_cpu_ms_per_cycle: f64,
    pub peak_memory_mib: f64,
}

impl ModeReport {
    pub fn new(mode: Mode, timing: Timing, cost: &Cost) -> Self {
        let per_cycle = |cpu: Duration| cpu.as_secs_f64() * 1e3 / timing.cycles as f64;
        Self {
            mode,
            server_cpu_ms_per_cycle: per_cycle(cost.server_cpu.values().sum()),
            role_cpu_ms_per_cycle: ByRole::new(&cost.server_cpu, per_cycle),
            generator_cpu_ms_per_cycle: per_cycle(cost.generator_cpu),
            peak_memory_mib: mib(cost.peak_memory_kib),
            timing,
        }
    }
}

pub fn mib(kib: u64) -> f64 {
    kib as f64 / 1024.0
}

/// A figure for each role, summed over its processes.
#[derive(Serialize)]
pub struct ByRole(BTreeMap<Role, f64>);

impl ByRole {
    pub fn new<T: Copy>(measured: &BTreeMap<Role, T>, figure: impl Fn(T) -> f64) -> Self {
        Self(measured.iter().map(|(&role, &value)| (role, figure(value))).collect())
    }
}

impl fmt::Display for ByRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(|(role, figure)| format!("{role} {figure:.1}")).collect();
        write!(f, "{:.1} ({})", self.0.values().sum::<f64>(), parts.join(", "))
    }
}

#[derive(Serialize)]
pub struct Latency {
    pub p50: f64,
    p90: f64,
    pub p99: f64,
    max: f64,
}

impl Latency {
    fn until<T>(cycles: &[Cycle], step: fn(&Cycle) -> &Option<(Instant, T)>) -> Self {
        Self::of(cycles.iter().filter_map(|cycle| Some(step(cycle).as_ref()?.0 - cycle.due)))
    }

    pub fn of(latencies: impl IntoIterator<Item = Duration>) -> Self {
        let mut micros = Histogram::<u64>::new(3).expect("three digits are in range");
        for latency in latencies {
            micros += latency.as_micros() as u64;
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

impl<'a> Report<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            idle_memory_mib: None,
            modes: Vec::new(),
            baseline_per_second: None,
            ratio: None,
            figures: Vec::new(),
            traces: None,
            check: Verdict::default(),
        }
    }

    pub fn add_traces(&mut self, more: Exported) {
        if self.options.tracing {
            let traces = self.traces.get_or_insert_default();
            traces.requests += more.requests;
            traces.spans += more.spans;
        }
    }

    fn table(&self) -> Table {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        let server = match self.options {
            Options { direct: true, .. } => "Cluster, direct",
            Options { cluster: true, .. } => "Cluster, through its proxy",
            Options { postgres: true, .. } => "Postgres",
            _ => "SQLite",
        };
        let line = |label: &str, cell: &dyn Fn(&ModeReport) -> String| {
            [label.to_owned()].into_iter().chain(self.modes.iter().map(cell)).collect::<Vec<_>>()
        };
        table.set_header(line(server, &|mode| mode.mode.to_string())).add_rows([
            line("Cycles", &|mode| mode.timing.cycles.to_string()),
            line("Runs", &|mode| mode.timing.runs.to_string()),
            line("Cycles a second", &|mode| format!("{:.0}", mode.timing.per_second)),
            line("Event to 202, ms p50/90/99", &|mode| mode.timing.event_to_202_ms.to_string()),
            line("Event to run, ms p50/90/99", &|mode| mode.timing.event_to_run_ms.to_string()),
            line("Whole cycle, ms p50/90/99", &|mode| mode.timing.whole_cycle_ms.to_string()),
            line("Server CPU a cycle, ms", &|mode| format!("{:.3}", mode.server_cpu_ms_per_cycle)),
        ]);
        let roles =
            self.modes.first().map(|mode| &mode.role_cpu_ms_per_cycle.0).filter(|roles| roles.len() > 1);
        for role in roles.into_iter().flat_map(BTreeMap::keys) {
            table.add_row(line(&format!("- {role}"), &|mode| {
                format!("{:.3}", mode.role_cpu_ms_per_cycle.0[role])
            }));
        }
        table.add_rows([
            line("Generator CPU a cycle, ms", &|mode| format!("{:.3}", mode.generator_cpu_ms_per_cycle)),
            line("Peak memory, MiB", &|mode| format!("{:.1}", mode.peak_memory_mib)),
        ]);
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(memory) = self.idle_memory_mib {
            writeln!(f, "{}\n\nMemory before any traffic: {memory:.1} MiB.", self.table())?;
        }
        if let Some(baseline) = self.baseline_per_second {
            writeln!(f, "pgbench baseline: {baseline:.0} a second.")?;
        }
        if let Some(ratio) = self.ratio {
            writeln!(f, "The closed loop reached {ratio:.2} times the baseline.")?;
        }
        for (_, figures) in &self.figures {
            writeln!(f, "{}", figures.text)?;
        }
        if let Some(Exported { requests, spans }) = self.traces {
            writeln!(f, "The collector got {spans} spans in {requests} requests.")?;
        }
        write!(f, "{}", self.check)
    }
}

fn by_mode<S: Serializer>(figures: &[(Mode, Figures)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(figures.iter().map(|(mode, it)| (mode.to_string().replace('-', "_"), &it.json)))
}
