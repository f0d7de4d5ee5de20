//! `agenthub migrate`, `export`, `import` and `resume`. The pages pass through this program, so neither
//! hub has to reach the other.

pub mod archive;
pub mod migrate;

use agenthub_protocol::transfer::{
    Contents, Findings, TransferCheck, TransferState, TransferStatus, TransferStep,
};
use agenthub_sdk::Owner;
use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::remark;
use crate::owner::listing::joined;

const ANOTHER_COPY_WAITS: &str = "a whole copy of another instance waits at the target. Finish or abort that migration \
    or import first, or erase it with `--discard-history`";

/// What a target may be asked to put up with.
#[derive(clap::Args)]
pub struct Tolerance {
    /// Erase what earlier use or another move has left at the target, if it has no platforms, daemons, agents or rules
    #[arg(long)]
    discard_history: bool,
    /// Go on although the target may not call some platforms, whose callbacks then become dead letters
    #[arg(long)]
    ignore_callbacks: bool,
}

impl Tolerance {
    fn check_of(&self, contents: &Contents) -> TransferCheck {
        TransferCheck { contents: Some(contents.clone()), discard_history: self.discard_history, peer: None }
    }

    /// A copy that has arrived whole may be one for which its source has let go.
    fn may_replace(&self, target: &TransferStatus) -> bool {
        target.state != TransferState::Arrived || self.discard_history
    }

    /// Fails with every obstacle at once.
    fn accept(&self, findings: &Findings) -> Result<()> {
        if !findings.unresolved_callbacks.is_empty() {
            remark(format_args!(
                "warning: the target cannot look up the callback of {}",
                joined(&findings.unresolved_callbacks)
            ));
        }
        let mut obstacles = findings.obstacles.clone();
        if !findings.refused_callbacks.is_empty() && !self.ignore_callbacks {
            obstacles.push(format!(
                "the target's address guard refuses the URL of {}. Give each a public one, or have the target's \
                 `courier.allow` list it, or add `--ignore-callbacks`",
                joined(&findings.refused_callbacks)
            ));
        }
        if !findings.unreachable_spools.is_empty() && !self.ignore_callbacks {
            obstacles.push(format!(
                "events still come to {}, which the target cannot reach. Once no platform uses that URL, add `--ignore-callbacks`",
                joined(&findings.unreachable_spools)
            ));
        }
        ensure!(obstacles.is_empty(), "nothing was changed, because:\n- {}", obstacles.join("\n- "));
        Ok(())
    }
}

/// Leaves the target ready for a first page.
async fn clear(target: &Owner, discard_history: bool) -> Result<()> {
    while target.transfer_step(&TransferStep::Clear { discard_history }).await?.state
        == TransferState::Clearing
    {}
    Ok(())
}

/// On standard error, where that is a terminal.
struct Progress(ProgressBar);

impl Progress {
    fn of(contents: &Contents) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} rows, {eta} left");
        let bar = ProgressBar::new(contents.rows.values().sum::<i64>().unsigned_abs());
        Self(
            bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                .with_finish(ProgressFinish::AndClear),
        )
    }

    fn add(&self, rows: i64) {
        let done = self.0.position() + rows.unsigned_abs();
        // Rows that change meanwhile come again.
        self.0.set_length(self.0.length().unwrap_or(0).max(done));
        self.0.set_position(done);
    }
}

fn summary(contents: &Contents) -> String {
    let rows = |table: &str| contents.rows.get(table).copied().unwrap_or(0);
    let counts = [
        (contents.platforms, "platform", "platforms"),
        (contents.daemons, "daemon", "daemons"),
        (contents.agents, "agent", "agents"),
        (rows("sessions"), "session", "sessions"),
        (rows("runs"), "run", "runs"),
        (rows("deliveries"), "undelivered callback", "undelivered callbacks"),
        (rows("schedules"), "schedule", "schedules"),
        (rows("ledger"), "ledger entry", "ledger entries"),
    ];
    counts
        .map(|(count, one, several)| format!("{count} {}", if count == 1 { one } else { several }))
        .join(", ")
}

fn warn_of_breaks(arrived: &TransferStatus) {
    if let Some(breaks) = arrived.arrival.as_ref().map(|it| it.ledger_breaks).filter(|breaks| *breaks > 0) {
        remark(format_args!(
            "warning: the ledger's chain was broken in {breaks} places, and was taken as it is. See `agenthub ledger verify`"
        ));
    }
}
