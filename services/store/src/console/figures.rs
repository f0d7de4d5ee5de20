//! Figures whose cost does not grow with an instance's history, or with the number of instances.

use agenthub_domain::time::Millis;
use serde::Serialize;

use crate::db::Row;
use crate::value::values;
use crate::{Error, Result, Store, Tenant};

/// Counting stops here.
const MANY: usize = 10_000;

/// An instance's runs on one UTC day.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Day {
    /// Since 1970.
    pub number: i64,
    pub runs: i64,
    pub completed: i64,
    /// Or expired.
    pub failed: i64,
    /// Summed over the completed runs: until the daemon had the last attempt, and from then on.
    pub waited_ms: i64,
    pub worked_ms: i64,
}

#[derive(Debug, Serialize)]
pub struct VitalSigns {
    /// That a hub has vouched for in the last ten seconds.
    pub gateways: i64,
    /// The next three stop at `most`.
    pub daemons: i64,
    pub dead_letters: i64,
    pub unheld_connectors: i64,
    pub most: usize,
    /// How long the oldest timer of a run has been due.
    pub timers_late_ms: i64,
    /// The same for a callback.
    pub callbacks_late_ms: i64,
    /// Of the billing webhook, in a row.
    pub billing_failures: i64,
}

impl Tenant {
    /// From the day `first` on. A day on which nothing happened is left out.
    pub async fn days(&self, first: i64, limit: usize) -> Result<Vec<Day>> {
        let what = "day, runs, completed, failed, waited_ms, worked_ms FROM usage";
        let read = |row: &Row| {
            Ok(Day {
                number: row.get(0)?,
                runs: row.get(1)?,
                completed: row.get(2)?,
                failed: row.get(3)?,
                waited_ms: row.get(4)?,
                worked_ms: row.get(5)?,
            })
        };
        // The `+ 0` keeps the planner from the index that has every instance's days.
        self.select(what, [("day + 0 >=", Some(first.into()))], "day + 0", limit)
            .await?
            .iter()
            .map(read)
            .collect()
    }

    /// Usage outlasts runs that are pruned, and runs move with an instance, as usage does not.
    pub async fn has_completed_a_run(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM usage WHERE instance = $1 AND completed > 0 UNION ALL
            SELECT 1 FROM (SELECT state FROM runs WHERE instance = $1 ORDER BY id LIMIT 100) AS oldest WHERE state = 'completed' LIMIT 1";
        Ok(!self.store.db.reader().await?.query(sql, values![self.id]).await?.is_empty())
    }
}

impl Store {
    pub async fn vital_signs(&self, now: Millis) -> Result<VitalSigns> {
        let count =
            |rows: &str| format!("(SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT {MANY}) AS counted)");
        let lateness = |column: &str, rows: &str| {
            format!(
                "coalesce($1 - (SELECT {column} FROM {rows} AND {column} <= $1 ORDER BY {column} LIMIT 1), 0)"
            )
        };
        let figures = [
            count("gateways WHERE given_up_at IS NULL AND seen_at > $1 - 10000"),
            count("links WHERE gateway IS NOT NULL"),
            count("deliveries WHERE erase_at IS NOT NULL"),
            count("holds WHERE held_until <= $1"),
            lateness("due_at", "runs WHERE state <> ''"),
            lateness("send_at", "deliveries WHERE leased >= 0"),
            "(SELECT failures FROM billing WHERE id = 1)".to_owned(),
        ];
        let rows =
            self.db.reader().await?.query(&format!("SELECT {}", figures.join(", ")), values![now]).await?;
        let row = rows.first().ok_or(Error::Corrupt("billing"))?;
        Ok(VitalSigns {
            gateways: row.get(0)?,
            daemons: row.get(1)?,
            dead_letters: row.get(2)?,
            unheld_connectors: row.get(3)?,
            most: MANY,
            timers_late_ms: row.get(4)?,
            callbacks_late_ms: row.get(5)?,
            billing_failures: row.get(6)?,
        })
    }
}
