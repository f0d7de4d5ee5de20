//! The daemon's figures, as a table or as JSON.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use procfs::process::Process;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Report {
    pub files: u32,
    pub output_mb: u64,
    pub idle: Memory,
    pub after_runs: Memory,
    pub output_peak: Memory,
    pub after_output: Memory,
    pub worktree_add_ms: Samples,
    pub write_new_ms: Samples,
    pub new_to_worktree_add: f64,
    pub write_unchanged_ms: Samples,
    pub write_resumed_ms: Samples,
    pub read_new_ms: Samples,
    pub read_resumed_ms: Samples,
    pub cancel_ms: Samples,
    pub cancel_stubborn_ms: Samples,
}

#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Memory {
    resident_kib: u64,
    /// Without the pages of the program's file, which the kernel can drop.
    private_kib: u64,
}

impl Memory {
    pub fn of(process: &Process) -> Result<Self> {
        let status = process.status()?;
        let (resident_kib, private_kib) = status.vmrss.zip(status.rssanon).context("the daemon has ended")?;
        Ok(Self { resident_kib, private_kib })
    }
}

#[derive(Default, Serialize)]
pub struct Samples {
    pub median: f64,
    sorted: Vec<f64>,
}

impl Samples {
    pub fn record(&mut self, time: Duration) {
        self.sorted.push(time.as_secs_f64() * 1000.0);
        self.sorted.sort_by(f64::total_cmp);
        self.median = self.sorted[self.sorted.len() / 2];
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mb = |kib| kib as f64 * 1024.0 / 1e6;
        write!(f, "{:.1} MB ({:.1} private)", mb(self.resident_kib), mb(self.private_kib))
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [least, most] = [self.sorted.first(), self.sorted.last()].map(|it| it.unwrap_or(&f64::NAN));
        write!(f, "{:.1} ms ({least:.1} to {most:.1})", self.median)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows: [(&str, &dyn fmt::Display); 13] = [
            ("Resident memory, idle", &self.idle),
            ("  idle after the runs", &self.after_runs),
            (&format!("  peak under {} MB of output", self.output_mb), &self.output_peak),
            ("  idle after that", &self.after_output),
            (&format!("git worktree add, {} files", self.files), &self.worktree_add_ms),
            ("Frame to agent: write, new session", &self.write_new_ms),
            ("  against git worktree add", &format!("{:.2} times", self.new_to_worktree_add)),
            ("Frame to agent: write, resumed with a branch", &self.write_resumed_ms),
            ("  with no branch yet", &self.write_unchanged_ms),
            ("Frame to agent: read, new session", &self.read_new_ms),
            ("Frame to agent: read, resumed", &self.read_resumed_ms),
            ("Cancel to dead", &self.cancel_ms),
            ("  where SIGTERM is ignored", &self.cancel_stubborn_ms),
        ];
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_rows(rows.map(|(label, figure)| [label.to_owned(), figure.to_string()]));
        f.write_str(&table.trim_fmt())
    }
}
