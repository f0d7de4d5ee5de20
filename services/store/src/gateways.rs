//! Which gateways are alive. A dead one reports no disconnections, so the hubs do that for it.

use agenthub_domain::record::{InstanceId, Link, Socket};
use agenthub_domain::time::Millis;

use crate::tables::parse;
use crate::value::values;
use crate::{Result, Store};

/// How long a gateway that was given up is remembered, in case it was only paused.
const REMEMBERED_MS: i64 = 7 * 86_400_000;

pub struct GatewayPulse {
    pub id: String,
    /// Goes up while any hub has a link to it. A count needs no agreement between clocks.
    pub beat: i64,
    pub given_up: bool,
    /// The time of its last beat, for billing.
    pub seen_at: Millis,
}

impl Store {
    /// Vouches for the gateways that are linked to this hub. Returns them, and every other gateway
    /// that is not yet given up or still has connections on record.
    pub async fn beat_for_gateways(&self, linked: &[&str], now: Millis) -> Result<Vec<GatewayPulse>> {
        let mut transaction = self.db.begin().await?;
        let beat = "INSERT INTO gateways (id, beat, seen_at) SELECT column1, 0, column2 FROM {rows} WHERE column1 IS NOT NULL ORDER BY column1
            ON CONFLICT (id) DO UPDATE SET beat = gateways.beat + 1,
                seen_at = CASE WHEN gateways.given_up_at IS NULL THEN excluded.seen_at ELSE gateways.seen_at END
            RETURNING id, beat, given_up_at, seen_at";
        let mut rows = transaction.batch(beat, linked.iter().map(|&id| values![id, now]).collect()).await?;
        let others = "SELECT id, beat, given_up_at, seen_at FROM gateways
            WHERE given_up_at IS NULL OR EXISTS (SELECT 1 FROM links WHERE gateway = gateways.id)";
        let others = transaction.query(others, Vec::new()).await?;
        transaction.commit().await?;
        rows.extend(others.into_iter().filter(|row| row.get(0).is_ok_and(|id| !linked.contains(&id))));
        let pulses = rows.iter().map(|row| {
            Ok(GatewayPulse {
                id: row.get(0)?,
                beat: row.get(1)?,
                given_up: row.get::<Option<i64>>(2)?.is_some(),
                seen_at: Millis(row.get(3)?),
            })
        });
        pulses.collect()
    }

    /// Gives a gateway up for good, unless a hub has vouched for it since this pulse was read.
    pub async fn give_up_gateway(&self, gateway: &GatewayPulse, now: Millis) -> Result<()> {
        let mut transaction = self.db.begin().await?;
        let give_up = "UPDATE gateways SET given_up_at = $3 WHERE id = $1 AND beat = $2";
        transaction.query(give_up, values![gateway.id.as_str(), gateway.beat, now]).await?;
        transaction
            .query("DELETE FROM gateways WHERE given_up_at < $1", values![now.0 - REMEMBERED_MS])
            .await?;
        transaction.commit().await
    }

    /// The connections on record for one gateway, or for all.
    pub async fn open_sockets(&self, gateway: Option<&str>) -> Result<Vec<(InstanceId, Socket)>> {
        let (sql, parameters) = match gateway {
            Some(gateway) => ("SELECT instance, doc FROM links WHERE gateway = $1", values![gateway]),
            None => ("SELECT instance, doc FROM links WHERE gateway IS NOT NULL", Vec::new()),
        };
        let mut sockets = Vec::new();
        for row in self.db.reader().await?.query(sql, parameters).await? {
            let instance = InstanceId(row.get(0)?);
            sockets.extend(parse::<Link>("links", row.get(1)?)?.socket.map(|socket| (instance, socket)));
        }
        Ok(sockets)
    }
}
