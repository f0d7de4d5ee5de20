//! An instance that is being copied, has moved away, or is arriving. Most have none of this.
//!
//! The source notes the key of every row that it changes while it is copied, so the bulk goes over while
//! it works. It then freezes for the last changes. The target starts only after the source has let go,
//! and the source lets go only if nothing has changed since the target's counts were checked. So at most
//! one of them is ever live.

pub mod arrival;

use std::collections::BTreeMap;
use std::time::Duration;

use agenthub_protocol::owner::Settings;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::signature::Secret;
use agenthub_protocol::transfer::{
    ArrivalStatus, Moved, Passing, SpoolSource, TransferState, TransferStatus,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::credential::{Rotating, TokenHash};
use crate::keys::KeyMaterial;
use crate::ledger::Head;
use crate::time::Millis;

/// After the grace period, for a new hub that was off to fetch what was spooled.
const SPOOL_OUTLASTS_GRACE_BY: Duration = Duration::from_hours(7 * 24);

/// So that even with no grace period, there is time to find that the new hub is no good.
const COPY_OUTLASTS_GRACE_BY: Duration = Duration::from_hours(24);

/// Stored as JSON, encrypted, in the instance's row.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Transfer {
    pub phase: Phase,
    pub copy: Option<Copying>,
    /// The number of the last change that was noted, for any copy.
    pub changes: i64,
    /// It goes on through a move back, until the instance is live here again.
    pub moved: Option<Departure>,
    pub spool: Spool,
    /// The hubs that it has come from, which keep events for it.
    pub pulls: Vec<Pulling>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Live,
    Paused,
    Arriving(Box<Arrival>),
    Moved,
    Clearing,
    Vacant,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Copying {
    pub id: String,
    /// The changes up to this one were for earlier copies.
    pub since: i64,
    pub lapses_at: Millis,
    pub held_until: Millis,
    pub frozen_until: Millis,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Departure {
    #[serde(flatten)]
    pub shown: Moved,
    /// To check the events that it spools, whatever becomes of its platforms here.
    pub secrets: Vec<Secret>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Spool {
    pub last: i64,
    /// Up to here they are erased.
    pub taken: i64,
    pub bytes: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pulling {
    pub from: SpoolSource,
    pub after: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Arrival {
    pub status: ArrivalStatus,
    /// Of all pages so far.
    pub bytes: i64,
    /// How much more text has come than its runs and deliveries say they have.
    pub undeclared_bytes: i64,
    /// Once it has been checked.
    pub end: Option<End>,
}

/// On a copy's first page.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Start {
    pub source: String,
    /// So that run tokens, echoes and idempotency keys still hold.
    pub keys: KeyMaterial,
    /// The last ledger entry that was pruned.
    pub pruned: Head,
}

/// On its last: what to check, and what takes effect only when the whole is there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct End {
    pub rows: BTreeMap<String, i64>,
    pub ledger: Head,
    pub owner: Option<Rotating<TokenHash>>,
    pub settings: Settings,
    pub is_paused: bool,
    pub pulls: Vec<Pulling>,
}

/// How far a copy has been read. Clients treat it as opaque.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cursor {
    pub copy: String,
    /// How many tables are done, and the last key of the next.
    pub tables: usize,
    pub key: Option<Value>,
    pub ledger: i64,
    pub changes: i64,
}

impl Cursor {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        serde_json::from_str(text)
            .map_err(|_| Problem::invalid("cursor", "must be the `next` of an earlier page"))
    }
}

pub fn conflict(why: impl std::fmt::Display) -> Problem {
    Problem::new(Code::Conflict, why)
}

impl Transfer {
    pub fn state(&self, now: Millis) -> TransferState {
        match &self.phase {
            Phase::Live | Phase::Paused if self.frozen_until(now).is_some() => TransferState::Frozen,
            Phase::Live => TransferState::Live,
            Phase::Paused => TransferState::Paused,
            Phase::Arriving(arrival) if arrival.end.is_some() => TransferState::Arrived,
            Phase::Arriving(_) => TransferState::Arriving,
            Phase::Moved => TransferState::Moved,
            Phase::Clearing => TransferState::Clearing,
            Phase::Vacant => TransferState::Vacant,
        }
    }

    pub fn status(&self, identity: &str, lineage: String, now: Millis) -> TransferStatus {
        TransferStatus {
            state: self.state(now),
            identity: identity.to_owned(),
            lineage,
            copy: self.copy.as_ref().map(|copy| copy.id.clone()),
            arrival: if let Phase::Arriving(arrival) = &self.phase {
                Some(arrival.status.clone())
            } else {
                None
            },
            moved: self.moved.as_ref().map(|it| it.shown.clone()),
        }
    }

    pub fn copy_named(&self, id: &str) -> Result<&Copying, Problem> {
        let copy = self.copy.as_ref().filter(|copy| copy.id == id);
        copy.ok_or_else(|| {
            conflict("this copy has lapsed, or another export or migration has taken its place")
        })
    }

    pub fn frozen_until(&self, now: Millis) -> Option<Millis> {
        self.copy.as_ref().map(|copy| copy.frozen_until).filter(|until| now < *until)
    }

    pub fn holds_callbacks(&self, now: Millis) -> bool {
        self.copy.as_ref().is_some_and(|copy| now < copy.held_until)
    }

    /// The move whose grace period is running, if it passes traffic on in this way.
    pub fn passing(&self, how: Passing, now: Millis) -> Option<&Departure> {
        self.moved.as_ref().filter(|it| it.shown.passing == how && now < it.shown.until.into())
    }

    /// The instance that has left, if its URL here is still in use or events wait for it.
    pub fn still_serves(&self, now: Millis) -> Option<&Moved> {
        let moved = self.moved.as_ref().map(|it| &it.shown);
        moved.filter(|it| now < it.until.into() || self.spool.taken < self.spool.last)
    }

    pub fn spooled_secret(&self, key_id: &str, now: Millis) -> Option<Result<&Secret, Problem>> {
        let secret =
            self.passing(Passing::Spool, now)?.secrets.iter().find(|secret| secret.key_id() == key_id);
        Some(secret.ok_or_else(|| Problem::unauthorized("platform secret")))
    }

    /// What platforms, daemons and agents are told, unless the instance works here.
    pub fn check_open(&self, now: Millis) -> Result<(), Problem> {
        if let Some(moved) = self.passing(Passing::Forward, now) {
            return Err(Problem { forward_to: Some(Box::new(moved.shown.to.clone())), ..gone() });
        }
        let why = match self.state(now) {
            TransferState::Live => return Ok(()),
            _ if self.passing(Passing::Spool, now).is_some() => {
                "this instance has moved to a hub that this one cannot reach; change the URL to the new one"
            }
            TransferState::Moved | TransferState::Vacant => return Err(gone()),
            TransferState::Paused => {
                "this instance was restored, and is paused until its owner runs `agenthub resume`"
            }
            _ => "this instance is being moved; send the request again",
        };
        Err(Problem::new(Code::Unavailable, why))
    }

    /// The same for its owner, who may look at a paused or frozen one.
    pub fn check_visible(&self) -> Result<(), Problem> {
        match (&self.phase, &self.moved) {
            (Phase::Live | Phase::Paused, _) => Ok(()),
            (Phase::Moved | Phase::Vacant, Some(moved)) => {
                Err(Problem::new(Code::Moved, format_args!("this instance has moved to {}", moved.shown.to)))
            }
            _ => Err(conflict(
                "a migration or an import into this instance has not ended; run it again, or abort it",
            )),
        }
    }

    /// When there is next something to tidy or to pull.
    pub fn due_at(&self, now: Millis) -> Option<Millis> {
        let is_live = matches!(self.phase, Phase::Live);
        let has_work = matches!(self.phase, Phase::Clearing)
            || (self.copy.is_none() && self.changes > 0)
            || (is_live && (!self.pulls.is_empty() || self.spool.taken < self.spool.last));
        let lapses_at = self.copy.as_ref().map(|copy| copy.lapses_at);
        [has_work.then_some(now), lapses_at, self.left_copy_ends_at(), self.spool_ends_at()]
            .into_iter()
            .flatten()
            .min()
    }

    fn left_copy_ends_at(&self) -> Option<Millis> {
        let moved =
            self.moved.as_ref().filter(|_| matches!(self.phase, Phase::Moved) && self.copy.is_none())?;
        Some(Millis::from(moved.shown.until) + COPY_OUTLASTS_GRACE_BY)
    }

    pub fn spool_ends_at(&self) -> Option<Millis> {
        let moved = self.moved.as_ref().filter(|_| self.spool.taken < self.spool.last)?;
        Some(Millis::from(moved.shown.until) + SPOOL_OUTLASTS_GRACE_BY)
    }

    /// Ends what has had its time.
    pub fn expire(&mut self, now: Millis) {
        self.copy.take_if(|copy| copy.lapses_at <= now);
        self.pulls.retain(|it| now < Millis::from(it.from.until) + SPOOL_OUTLASTS_GRACE_BY);
        if self.left_copy_ends_at().is_some_and(|at| at <= now) {
            self.phase = Phase::Clearing;
        }
    }

    /// Retention must not take rows from under a copy, or from an arrival that has yet to be counted.
    pub fn may_be_pruned(&self) -> bool {
        matches!(self.phase, Phase::Live | Phase::Paused | Phase::Moved) && self.copy.is_none()
    }

    /// Then it need not be stored.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Live) && self.moved.is_none() && self.due_at(Millis(0)).is_none()
    }
}

/// Without the new URL, since the caller may be anybody.
fn gone() -> Problem {
    Problem::new(Code::Moved, "this instance has moved to another hub; ask its owner for the new URL")
}
