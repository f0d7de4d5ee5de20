//! What an instance is allowed, and what it has used.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::tenancy::{InstanceState, Plan};

use crate::time::Millis;
use crate::transfer::Transfer;

const DAY: Duration = Duration::from_hours(24);
const DAY_MS: i64 = DAY.as_millis() as i64;

/// The provider's side of an instance's row.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    pub state: InstanceState,
    pub plan: Plan,
    pub waiting_runs: i64,
    pub stored_bytes: i64,
    pub transfer: Option<Arc<Transfer>>,
}

impl Standing {
    /// Ask this after checking the caller's credential: a suspension is no stranger's business.
    pub fn check_active(&self) -> Result<(), Problem> {
        match self.state {
            InstanceState::Active => Ok(()),
            InstanceState::Suspended => {
                Err(Problem::new(Code::Suspended, "this instance is suspended; ask its provider"))
            }
            InstanceState::Deleted | InstanceState::Erased => Err(Problem::no_instance()),
        }
    }

    /// Whether it works here now, and is not on its way in or out.
    pub fn check_open(&self, now: Millis) -> Result<(), Problem> {
        self.transfer.as_ref().map_or(Ok(()), |it| self.check_active().and(it.check_open(now)))
    }

    /// Its transfer, or a blank one.
    pub fn transfer(&self) -> Transfer {
        self.transfer.as_deref().cloned().unwrap_or_default()
    }

    /// When what is written now outlives the plan's retention.
    pub fn prune_at(&self, now: Millis) -> Option<Millis> {
        self.plan.retention_days.map(|days| now + DAY * days)
    }
}

/// UTC days since 1970.
pub fn day_of(moment: Millis) -> i64 {
    moment.0 / DAY_MS
}

pub fn start_of_day(number: i64) -> Millis {
    Millis(number * DAY_MS)
}

/// Refuses what would bring an instance to `wanted` of something.
pub fn check_limit(what: &str, limit: Option<impl Into<u64>>, wanted: i64) -> Result<(), Problem> {
    match limit.map(Into::into) {
        Some(limit) if u64::try_from(wanted).is_ok_and(|wanted| wanted > limit) => {
            Err(Problem::new(Code::PlanLimit, format_args!("this instance's plan allows {limit} {what}")))
        }
        _ => Ok(()),
    }
}

/// How one transaction moves an instance's counters. It commits with what it counts, so a retry or a
/// duplicate, which changes nothing, counts nothing.
#[derive(Debug, Default)]
pub struct Tally {
    pub waiting_runs: i64,
    pub text_bytes: i64,
    /// By UTC day since 1970.
    pub usage: BTreeMap<i64, Usage>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub events: i64,
    pub runs: i64,
    pub deliveries: i64,
    pub daemon_ms: i64,
    /// The rest are of the runs that ended, and are for charts rather than bills.
    pub completed: i64,
    pub failed: i64,
    pub waited_ms: i64,
    pub worked_ms: i64,
}

impl Tally {
    pub fn on_day_of(&mut self, moment: Millis) -> &mut Usage {
        self.usage.entry(day_of(moment)).or_default()
    }

    pub fn add_daemon_time(&mut self, mut from: Millis, until: Millis) {
        while from < until {
            let end = until.min(start_of_day(day_of(from) + 1));
            self.on_day_of(from).daemon_ms += end.0 - from.0;
            from = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn daemon_time_is_split_at_midnight() {
        let mut tally = Tally::default();
        tally.add_daemon_time(Millis(DAY_MS - 5), Millis(2 * DAY_MS + 7));
        let days: Vec<_> = tally.usage.iter().map(|(day, usage)| (*day, usage.daemon_ms)).collect();
        assert_eq!(days, [(0, 5), (1, DAY_MS), (2, 7)]);
    }
}
