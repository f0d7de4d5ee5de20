//! Turns what the rules decided into statements.

use std::sync::Arc;

use agenthub_domain::record::{
    Delivery, Input, Kept, Link, Pending, Receipt, Run, Schedule, Session, Thread,
};
use agenthub_domain::rules::{Nudge, Outcome};
use agenthub_domain::time::Millis;
use agenthub_protocol::callback::Callback;
use agenthub_protocol::json;

use super::{Locked, Transaction};
use crate::Result;
use crate::db::Batch;
use crate::instances::{Known, PUT_ENTRIES};
use crate::ledger::searched_columns;
use crate::tables::{Stored, delete_from};
use crate::value::values;

impl Transaction {
    /// Writes the changed rows and the outcomes. A failure here leaves nothing behind.
    pub async fn write(&mut self, now: Millis) -> Result<()> {
        let locked = &mut self.locked[..];
        let statements = [
            changes::<Receipt>(locked),
            changes::<Thread>(locked),
            changes::<Session>(locked),
            changes::<Run>(locked),
            changes::<Arc<Input>>(locked),
            changes::<Link>(locked),
            changes::<Delivery>(locked),
            changes::<Arc<Callback>>(locked),
            changes::<Schedule>(locked),
            changes::<Kept>(locked),
            changes::<Pending>(locked),
            // Before the ledgers, whose update of the instance's row carries the new catalog's version.
            catalogs(locked),
            ledgers(locked, now),
        ];
        let statements: Vec<_> = statements.into_iter().flatten().chain([usage(locked)]).flatten().collect();
        self.has_written = !statements.is_empty();
        self.connection.write_together(statements).await?;
        self.nudge(now).await
    }

    async fn nudge(&mut self, now: Millis) -> Result<()> {
        for Locked { id, outcome, .. } in &mut self.locked {
            for nudge in outcome.iter().flat_map(|outcome| &outcome.nudges) {
                self.has_written = true;
                let (sql, parameters) = match nudge {
                    Nudge::OpenRuns => (
                        "UPDATE runs SET due_at = $2 WHERE instance = $1 AND due_at > $2 AND state IN ('queued', 'running', 'waiting')",
                        values![*id, now],
                    ),
                    Nudge::Queue(queue, at) => (
                        "UPDATE runs SET due_at = $2 WHERE instance = $1 AND queue = $3 AND due_at > $2",
                        values![*id, *at, queue],
                    ),
                    Nudge::DeadLetters(platform) => (
                        "UPDATE deliveries SET erase_at = $2 WHERE instance = $1 AND platform = $3 AND erase_at > $2",
                        values![*id, now, *platform],
                    ),
                    Nudge::KeptEvents(age) => (
                        "UPDATE kept_events SET due_at = at + $2 WHERE instance = $1 AND due_at > at + $2",
                        values![*id, Millis(0) + *age],
                    ),
                    Nudge::Deliveries(platform) => (
                        "UPDATE deliveries SET send_at = $2 WHERE instance = $1 AND platform = $3 AND send_at > $2 AND leased = 0",
                        values![*id, now, *platform],
                    ),
                };
                self.connection.query(sql, parameters).await?;
            }
        }
        Ok(())
    }
}

fn changes<R: Stored>(locked: &mut [Locked]) -> [Option<Batch>; 2] {
    let (mut puts, mut deletes) = (Vec::new(), Vec::new());
    for Locked { id, rows, known, .. } in locked {
        for (key, record) in R::table(rows).changes() {
            let key_values = values![*id].into_iter().chain(R::key(key));
            match record {
                Some(it) => {
                    puts.push(key_values.chain(it.filters()).chain([it.to_doc(key, &known.vault)]).collect())
                }
                None => deletes.push(key_values.collect()),
            }
        }
    }
    [Batch::unless_empty(R::delete, deletes), Batch::unless_empty(R::upsert, puts)]
}

fn catalogs(locked: &mut [Locked]) -> [Option<Batch>; 2] {
    let (mut puts, mut deletes) = (Vec::new(), Vec::new());
    for Locked { id, outcome, known, .. } in locked {
        let Some(outcome) = outcome.as_ref().filter(|outcome| !outcome.catalog_changes.is_empty()) else {
            continue;
        };
        for (key, entry) in &outcome.catalog_changes {
            match entry {
                Some(entry) => puts.push(known.entry_row(*id, entry)),
                None => deletes.push(values![*id, key.as_str()]),
            }
        }
        let written: usize =
            outcome.catalog_changes.values().flatten().map(|entry| json::encode(entry).len()).sum();
        *known = Arc::new(Known {
            version: rand::random(),
            bytes: known.bytes + written,
            catalog: outcome.catalog.clone(),
            ..Known::clone(known)
        });
    }
    [
        Batch::unless_empty(|| delete_from("catalog", &["entry"]), deletes),
        Batch::unless_empty(|| PUT_ENTRIES, puts),
    ]
}

/// Appends the decisions, and updates each instance's own row.
fn ledgers(locked: &[Locked], now: Millis) -> [Option<Batch>; 2] {
    let (mut entries, mut instances) = (Vec::new(), Vec::new());
    for Locked { id, instance, outcome, known, .. } in locked {
        let Some(outcome) = outcome.as_ref().filter(|it| moves_the_instance(it)) else { continue };
        let mut head = instance.ledger.clone();
        let mut stored = instance.standing.stored_bytes + outcome.tally.text_bytes;
        for decision in &outcome.decisions {
            let doc = head.append(decision);
            stored += doc.len() as i64;
            let [thread, run, comment, correlation, event] = searched_columns(decision);
            entries.push(values![
                *id,
                head.seq,
                now,
                thread,
                run,
                comment,
                correlation,
                event,
                head.hash.clone(),
                doc
            ]);
        }
        let waiting = instance.standing.waiting_runs + outcome.tally.waiting_runs;
        let (prune_at, applied) = (instance.standing.prune_at(now), i64::from(outcome.state_applied));
        instances.push(values![*id, known.version, head.seq, head.hash, waiting, stored, prune_at, applied]);
    }
    let append = "INSERT INTO ledger (instance, seq, at, thread, run, comment, correlation, event, hash, doc)
            SELECT * FROM {rows} WHERE column1 IS NOT NULL";

    let update =
        "UPDATE instances SET catalog_version = k.column2, ledger_seq = k.column3, ledger_hash = k.column4,
                waiting_runs = k.column5, stored_bytes = k.column6, prune_at = COALESCE(prune_at, k.column7),
                review_at = CASE WHEN k.column8 = 0 THEN review_at END
            FROM {rows} WHERE id = k.column1";
    [Batch::unless_empty(|| append, entries), Batch::unless_empty(|| update, instances)]
}

fn usage(locked: &[Locked]) -> Option<Batch> {
    let mut days = Vec::new();
    for Locked { id, outcome, .. } in locked {
        for (&day, used) in outcome.iter().flat_map(|outcome| &outcome.tally.usage) {
            days.push(values![*id, day, used.events, used.runs, used.deliveries, used.daemon_ms]);
        }
    }
    let add = "INSERT INTO usage (instance, day, events, runs, deliveries, daemon_ms)
            SELECT * FROM {rows} WHERE column1 IS NOT NULL ON CONFLICT (instance, day) DO UPDATE SET
            events = usage.events + excluded.events, runs = usage.runs + excluded.runs,
            deliveries = usage.deliveries + excluded.deliveries, daemon_ms = usage.daemon_ms + excluded.daemon_ms";
    Batch::unless_empty(|| add, days)
}

/// A change to the catalog is always also a decision.
fn moves_the_instance(outcome: &Outcome) -> bool {
    let Outcome { decisions, tally, state_applied, .. } = outcome;
    !decisions.is_empty() || *state_applied || tally.waiting_runs != 0 || tally.text_bytes != 0
}
