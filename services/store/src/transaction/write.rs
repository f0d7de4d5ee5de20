//! Turns what the rules decided into statements.

use std::ops::RangeInclusive;
use std::sync::Arc;

use agenthub_domain::record::{
    self, Delivery, Input, InstanceId, Kept, Link, Pending, Receipt, Run, Schedule, Session, Thread,
};
use agenthub_domain::rows::Change;
use agenthub_domain::rules::{Nudge, Outcome};
use agenthub_domain::tenancy::Usage;
use agenthub_domain::time::Millis;
use agenthub_domain::transfer::Transfer;
use agenthub_protocol::callback::Callback;
use agenthub_protocol::json;
use agenthub_protocol::transfer::Spooled;

use super::{Locked, Transaction};
use crate::db::{Batch, Connection};
use crate::instances::PUT_ENTRIES;
use crate::ledger::{APPEND, row_of};
use crate::tables::{Stored, delete_from};
use crate::value::values;
use crate::{Result, transfer};

impl Transaction {
    /// Writes the changed rows and the outcomes. A failure here leaves nothing behind.
    pub async fn write(&mut self, now: Millis) -> Result<()> {
        let locked = &mut self.locked[..];
        let tables = [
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
            changes::<record::Connection>(locked),
            changes::<Spooled>(locked),
        ];
        // The catalogs come before the ledgers, whose update of the instance's row carries the new version.
        let others = [holds(locked), catalogs(locked), ledgers(locked, now), [usage(locked), None]];
        let statements: Vec<_> =
            tables.into_iter().flatten().chain(others.into_iter().flatten()).flatten().collect();
        self.has_written = !statements.is_empty();
        self.connection.write_together(statements).await?;
        self.note_transfers(now).await?;
        self.nudge(now).await
    }

    /// Notes the changed rows of the instances that are being copied.
    async fn note_transfers(&mut self, now: Millis) -> Result<()> {
        for Locked { id, instance, outcome, rows, known, .. } in &mut self.locked {
            let Some(outcome) = outcome else { continue };
            let Some(it) = outcome.transfer.as_ref().or(instance.standing.transfer.as_ref()) else {
                continue;
            };
            // All that a frozen instance changes is sockets and timers, which no copy keeps.
            let is_noted =
                it.copy.is_some() && (outcome.transfer.is_some() || it.frozen_until(now).is_none());
            let changed = if is_noted {
                transfer::changed_keys(rows, outcome.catalog_changes.keys())
            } else {
                Vec::new()
            };
            if changed.is_empty() && outcome.transfer.is_none() {
                continue;
            }
            self.has_written = true;
            let noted = changed
                .iter()
                .zip(it.changes + 1..)
                .map(|((table, key), seq)| values![*id, seq, *table, key.to_string()]);
            let insert = "INSERT INTO changes (instance, seq, in_table, row_key) SELECT * FROM {rows} WHERE column1 IS NOT NULL";
            self.connection.batch(insert, noted.collect()).await?;
            let it = Transfer { changes: it.changes + changed.len() as i64, ..Transfer::clone(it) };
            transfer::save(&mut self.connection, *id, &known.vault, &it, it.due_at(now)).await?;
        }
        Ok(())
    }

    async fn nudge(&mut self, now: Millis) -> Result<()> {
        for Locked { id, outcome, .. } in &mut self.locked {
            for nudge in outcome.iter().flat_map(|outcome| &outcome.nudges) {
                self.has_written = true;
                let (sql, parameters) = match nudge {
                    Nudge::Shelve(until) => {
                        move_timers(
                            &mut self.connection,
                            *id,
                            Millis(i64::MIN)..=now,
                            until.unwrap_or(SHELF),
                        )
                        .await?;
                        continue;
                    }
                    Nudge::Unshelve => {
                        move_timers(&mut self.connection, *id, SHELF..=SHELF, now).await?;
                        ("UPDATE instances SET prune_at = $2 WHERE id = $1", values![*id, now])
                    }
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

/// Where the timers of an instance that is not live wait. Not `NEVER`, which marks callbacks to be pulled.
const SHELF: Millis = Millis(Millis::NEVER.0 - 1);

async fn move_timers(
    connection: &mut Connection,
    id: InstanceId,
    from: RangeInclusive<Millis>,
    to: Millis,
) -> Result<()> {
    // Each with the condition of its index, which is far smaller than the instance's rows may be.
    for (table, column, indexed) in [
        ("runs", "due_at", "AND state <> ''"),
        ("schedules", "due_at", ""),
        ("approvals", "due_at", ""),
        ("kept_events", "due_at", "AND at >= 0"),
        ("deliveries", "send_at", "AND leased >= 0"),
        ("deliveries", "erase_at", ""),
    ] {
        let sql = format!(
            "UPDATE {table} SET {column} = $4 WHERE {column} BETWEEN $2 AND $3 {indexed} AND instance + 0 = $1"
        );
        connection.query(&sql, values![id, *from.start(), *from.end(), to]).await?;
    }
    Ok(())
}

fn changes<R: Stored>(locked: &mut [Locked]) -> [Option<Batch>; 3] {
    let (mut inserts, mut upserts, mut deletes) = (Vec::new(), Vec::new(), Vec::new());
    for Locked { id, rows, known, .. } in locked {
        let (table, mut largest) = (R::table(rows), 0);
        for (key, Change { row, is_new }) in table.changes() {
            let mut values = Vec::with_capacity(2 + R::KEY.len() + R::FILTERS.len());
            values.push((*id).into());
            values.extend(R::key(key));
            match row {
                Some(row) => {
                    let doc = row.to_doc(key, &known.vault);
                    largest = largest.max(doc.bytes());
                    values.extend(row.filters());
                    values.push(doc);
                    if *is_new { &mut inserts } else { &mut upserts }.push(values);
                }
                None if *is_new => {}
                None => deletes.push(values),
            }
        }
        table.note_size(largest);
    }
    [
        Batch::unless_empty(R::delete, deletes),
        Batch::unless_empty(R::upsert, upserts),
        Batch::unless_empty(R::insert, inserts),
    ]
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
        *known = Arc::new(known.with_catalog(outcome.catalog.clone(), written));
    }
    [
        Batch::unless_empty(|| delete_from("catalog", &["entry"]), deletes),
        Batch::unless_empty(|| PUT_ENTRIES, puts),
    ]
}

fn holds(locked: &[Locked]) -> [Option<Batch>; 2] {
    let changes = locked.iter().filter_map(|it| Some((it.id, &it.outcome.as_ref()?.catalog_changes)));
    crate::holds::follow(
        changes.flat_map(|(id, changes)| changes.iter().map(move |(key, entry)| (id, key, entry))),
    )
}

/// Appends the decisions, and updates each instance's own row.
fn ledgers(locked: &mut [Locked], now: Millis) -> [Option<Batch>; 2] {
    let (mut entries, mut instances) = (Vec::new(), Vec::new());
    for Locked { id, instance, outcome, known, rows, rows_version } in locked {
        let Some(outcome) = outcome.as_ref().filter(|it| rows.changed_any() || moves_the_instance(it)) else {
            continue;
        };
        *rows_version = rand::random();
        let mut head = instance.ledger.clone();
        let mut stored = instance.standing.stored_bytes + outcome.tally.text_bytes;
        for decision in &outcome.decisions {
            let doc = head.append(decision);
            stored += doc.len() as i64;
            entries.push(row_of(*id, head.clone(), decision, doc));
        }
        let waiting = instance.standing.waiting_runs + outcome.tally.waiting_runs;
        let (prune_at, applied) = (instance.standing.prune_at(now), i64::from(outcome.state_applied));
        instances.push(values![
            *id,
            known.version,
            head.seq,
            head.hash,
            waiting,
            stored,
            prune_at,
            applied,
            *rows_version
        ]);
    }
    let update =
        "UPDATE instances SET catalog_version = k.column2, ledger_seq = k.column3, ledger_hash = k.column4,
                waiting_runs = k.column5, stored_bytes = k.column6, prune_at = COALESCE(prune_at, k.column7),
                review_at = CASE WHEN k.column8 = 0 THEN review_at END, rows_version = k.column9
            FROM {rows} WHERE id = k.column1";
    [Batch::unless_empty(|| APPEND, entries), Batch::unless_empty(|| update, instances)]
}

fn usage(locked: &[Locked]) -> Option<Batch> {
    let mut days = Vec::new();
    for Locked { id, outcome, .. } in locked {
        for (&day, used) in outcome.iter().flat_map(|outcome| &outcome.tally.usage) {
            let Usage { events, runs, deliveries, daemon_ms, completed, failed, waited_ms, worked_ms } =
                *used;
            days.push(values![
                *id, day, events, runs, deliveries, daemon_ms, completed, failed, waited_ms, worked_ms
            ]);
        }
    }
    let add = "INSERT INTO usage (instance, day, events, runs, deliveries, daemon_ms, completed, failed, waited_ms, worked_ms)
            SELECT * FROM {rows} WHERE column1 IS NOT NULL ON CONFLICT (instance, day) DO UPDATE SET
            events = usage.events + excluded.events, runs = usage.runs + excluded.runs,
            deliveries = usage.deliveries + excluded.deliveries, daemon_ms = usage.daemon_ms + excluded.daemon_ms,
            completed = usage.completed + excluded.completed, failed = usage.failed + excluded.failed,
            waited_ms = usage.waited_ms + excluded.waited_ms, worked_ms = usage.worked_ms + excluded.worked_ms";
    Batch::unless_empty(|| add, days)
}

/// A change to the catalog is always also a decision, or part of a transfer.
fn moves_the_instance(outcome: &Outcome) -> bool {
    let Outcome { decisions, tally, state_applied, transfer, .. } = outcome;
    !decisions.is_empty()
        || transfer.is_some()
        || *state_applied
        || tally.waiting_runs != 0
        || tally.text_bytes != 0
}
