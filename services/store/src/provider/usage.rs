//! Usage reports. A connection's time moves from `links` to `usage` when it ends, so one statement
//! reads both: in its snapshot, the time is in exactly one of them.

use std::fmt;
use std::str::FromStr;

use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;
use agenthub_protocol::provider::Usage;
use jiff::civil::Date;
use jiff::{SignedDuration, ToSpan};

use super::parsed;
use crate::value::values;
use crate::{Result, Store};

const EPOCH: Date = Date::constant(1970, 1, 1);
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// One day's usage of the first `$4` instances with ids above `$2` and up to `$3`. Open connections
/// count from `$5` to `$6`. Each side is cut to the page first, so a page costs the same anywhere.
const ONE_DAY: &str = "SELECT instance, (SELECT name FROM instances WHERE id = instance),
        CAST(sum(events) AS BIGINT), CAST(sum(runs) AS BIGINT), CAST(sum(deliveries) AS BIGINT),
        CAST(sum(daemon_ms) AS BIGINT)
    FROM (
        SELECT * FROM (
            SELECT instance, events, runs, deliveries, daemon_ms FROM usage
            WHERE (day, instance) > ($1, $2) AND day <= $1 ORDER BY day, instance LIMIT $4
        ) AS counted
        UNION ALL
        SELECT * FROM (
            SELECT instance, 0, 0, 0, sum($6 - CASE WHEN since > $5 THEN since ELSE $5 END) FROM links
            WHERE gateway IS NOT NULL AND instance > $2 AND since < $6 AND $5 < $6
            GROUP BY instance ORDER BY instance LIMIT $4
        ) AS connected
    ) AS parts
    WHERE instance <= $3 GROUP BY instance ORDER BY instance LIMIT $4";

/// A place in a report: within a day, after one instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UsageCursor {
    pub day: Date,
    after: i64,
}

impl UsageCursor {
    pub fn start_of(day: Date) -> Self {
        Self { day, after: 0 }
    }
}

impl fmt::Display for UsageCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.day, self.after)
    }
}

impl FromStr for UsageCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (day, after) = text.split_once('.').ok_or(())?;
        Ok(Self { day: day.parse().map_err(drop)?, after: after.parse().map_err(drop)? })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct UsageReport {
    pub start: UsageCursor,
    pub last_day: Date,
    pub instance: Option<InstanceId>,
}

impl Store {
    /// The report's first `limit` rows, each with the cursor that follows it.
    pub async fn usage(
        &self,
        report: UsageReport,
        now: Millis,
        limit: usize,
    ) -> Result<Vec<(Usage, UsageCursor)>> {
        let UsageReport { start, last_day, instance } = report;
        let (floor, ceiling) = instance.map_or((0, i64::MAX), |InstanceId(id)| (id - 1, id));
        let mut connection = self.db.reader().await?;
        let mut found = Vec::new();
        for day in start.day.series(1.day()).take_while(|day| *day <= last_day) {
            let after = if day == start.day { start.after.max(floor) } else { floor };
            let number = day.duration_since(EPOCH).as_secs() / DAY.as_secs();
            let midnight = |number: i64| Millis(number * DAY.as_secs() * 1000);
            let (begin, end) = (midnight(number), midnight(number + 1).min(now));
            let wanted = if instance.is_some() { 1 } else { limit - found.len() };
            let parameters = values![number, after, ceiling, wanted, begin, end];
            for row in connection.query(ONE_DAY, parameters).await? {
                let usage = Usage {
                    day,
                    instance: parsed("instances", &row, 1)?,
                    events: row.get(2)?,
                    runs: row.get(3)?,
                    deliveries: row.get(4)?,
                    daemon_seconds: row.get::<i64>(5)? / 1000,
                };
                found.push((usage, UsageCursor { day, after: row.get(0)? }));
            }
            if found.len() == limit {
                break;
            }
        }
        Ok(found)
    }
}
