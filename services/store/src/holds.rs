//! Which courier runs which connector. A hold lapses unless its courier keeps asking.

use std::time::Duration;

use agenthub_domain::catalog::Entry;
use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;

use crate::db::Batch;
use crate::tables::delete_from;
use crate::value::values;
use crate::{Result, Store};

pub(crate) const TABLE: (&str, &[&str]) = ("holds", &["entry"]);
const PREFIX: &str = "platform/";
/// Beyond what its courier is promised, so that a hold is written only this often.
const SLACK: Duration = Duration::from_secs(5);
/// Couriers that start together each get a share.
const CLAIMS_AT_ONCE: usize = 200;

pub struct Hold {
    pub instance_name: String,
    pub platform: String,
    /// Changes with the connector's settings.
    pub key_id: String,
}

/// The statements that keep one row for each connector in the catalog.
pub(crate) fn follow<'a>(
    changes: impl Iterator<Item = (InstanceId, &'a String, &'a Option<Entry>)>,
) -> [Option<Batch>; 2] {
    let (mut puts, mut deletes) = (Vec::new(), Vec::new());
    for (id, key, entry) in changes.filter(|(_, key, _)| key.starts_with(PREFIX)) {
        match entry {
            Some(Entry::Platform(it)) if it.spec.connector.is_some() => {
                puts.push(values![id, key.as_str(), it.secrets.current().key_id()]);
            }
            _ => deletes.push(values![id, key.as_str()]),
        }
    }
    let put = "INSERT INTO holds (instance, entry, key_id) SELECT * FROM {rows} WHERE column1 IS NOT NULL
        ON CONFLICT (instance, entry) DO UPDATE SET key_id = excluded.key_id";
    [Batch::unless_empty(|| delete_from(TABLE.0, TABLE.1), deletes), Batch::unless_empty(|| put, puts)]
}

impl Store {
    /// Renews a courier's holds and claims some that are free. All that it gives are safe for `promise`.
    pub async fn hold(&self, holder: &str, now: Millis, promise: Duration) -> Result<Vec<Hold>> {
        let (safe_until, free) = (now + promise, "held_until <= $2");
        let ending = "holder = $1 AND held_until < $3";
        let any = format!("SELECT instance FROM holds WHERE {free} OR ({ending}) LIMIT 1");
        if !self.db.reader().await?.query(&any, values![holder, now, safe_until]).await?.is_empty() {
            let take = format!(
                "UPDATE holds SET holder = $1, held_until = $4 WHERE ({ending}) OR ({free} AND (instance, entry) IN
                    (SELECT instance, entry FROM holds WHERE {free} ORDER BY held_until LIMIT {CLAIMS_AT_ONCE}))"
            );
            self.write(&take, values![holder, now, safe_until, safe_until + SLACK]).await?;
        }
        let held = "SELECT i.name, h.entry, h.key_id FROM holds h JOIN instances i ON i.id = h.instance WHERE h.holder = $1";
        let rows = self.db.reader().await?.query(held, values![holder]).await?;
        let holds = rows.iter().map(|row| {
            let platform = row.get::<&str>(1)?.trim_start_matches(PREFIX).to_owned();
            Ok(Hold { instance_name: row.get(0)?, platform, key_id: row.get(2)? })
        });
        holds.collect()
    }

    /// Frees a courier's holds, or everybody's.
    pub async fn release_holds(&self, holder: Option<&str>) -> Result<()> {
        let (whose, parameters) = holder.map_or(("", Vec::new()), |it| ("WHERE holder = $1", values![it]));
        self.write(&format!("UPDATE holds SET holder = '', held_until = 0 {whose}"), parameters)
            .await
            .map(drop)
    }
}
