//! The steps of a move or a restore, and what an instance does while it is not live.

use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::credential::TokenKind;
use agenthub_protocol::event::Accepted;
use agenthub_protocol::id::EventId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Key;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::transfer::{Moved, Passing, SpoolSource, Spooled, TransferState, TransferStep};
use rand::RngExt;

use super::{Nudge, Pass};
use crate::catalog::Entry;
use crate::checks::check_settings;
use crate::command::{Answer, Change, Command, DaemonReport, Timer};
use crate::credential::new_token;
use crate::tenancy::check_limit;
use crate::transfer::{Copying, Cursor, Departure, Phase, Pulling, Transfer, conflict};

const COPY_LASTS: Duration = Duration::from_hours(1);
const HOLD_LASTS: Duration = Duration::from_secs(60);
/// If whoever is moving it dies, this is how long the instance refuses writes.
const FREEZE_LASTS: Duration = Duration::from_secs(20);
const LONGEST_GRACE_SECS: u32 = 90 * 86_400;
pub const MOST_PULLS: usize = 4;

impl Pass<'_> {
    pub(super) fn check_open(&self) -> Result<(), Problem> {
        self.transfer.as_ref().map_or(Ok(()), |it| it.check_open(self.now))
    }

    pub(super) fn holds_callbacks(&self) -> bool {
        self.transfer.as_ref().is_some_and(|it| it.holds_callbacks(self.now)) || self.check_open().is_err()
    }

    /// The answer to a command that an instance which is not live must not carry out.
    pub(super) fn keep_out(&mut self, command: &Command) -> Option<Result<Answer, Problem>> {
        let (closed, transfer) = (self.check_open().err()?, self.transfer.clone()?);
        let is_spooling = transfer.passing(Passing::Spool, self.now).is_some();
        match command {
            Command::Owner { change, .. } if matches!(**change, Change::Transfer(_)) => return None,
            Command::Owner { .. } if transfer.state(self.now) == TransferState::Paused => return None,
            Command::Owner { .. } => return Some(transfer.check_visible().and(Err(closed))),
            Command::Spool { .. } | Command::Timer(Timer::ApplyState) => return None,
            Command::Daemon { report: DaemonReport::Disconnected(_), .. } => return None,
            Command::Event(_) | Command::Trigger { .. } if is_spooling => return Some(Ok(Answer::ToSpool)),
            Command::Daemon { socket, .. } => self.turn_away(socket),
            // Or the sweep, which all instances share, would find the same rows again and again.
            Command::Timer(_) => self.nudge(Nudge::Shelve(transfer.frozen_until(self.now))),
            _ => {}
        }
        Some(self.standing.check_active().and(Err(closed)))
    }

    pub(super) fn spool(&mut self, key_id: &str, webhook_id: &Key, body: &str) -> Result<Answer, Problem> {
        let mut transfer = Transfer::clone(self.transfer.as_ref().ok_or_else(Problem::unavailable)?);
        transfer.spooled_secret(key_id, self.now).ok_or_else(Problem::unavailable)??;
        self.standing.check_active()?;
        let spool = &mut transfer.spool;
        (spool.last, spool.bytes) = (spool.last + 1, spool.bytes + body.len() as i64);
        check_limit("bytes of storage", self.standing.plan.storage_bytes, spool.bytes)?;
        let event = Spooled {
            seq: spool.last,
            key_id: key_id.to_owned(),
            webhook_id: webhook_id.clone(),
            body: body.to_owned(),
        };
        self.rows.spool.put(spool.last, event);
        self.save_transfer(transfer);
        let event = EventId::from_suffix(self.new_id());
        Ok(self.answer_event(Accepted { spooled: true, ..Accepted::new(event) }))
    }

    pub(super) fn take_step(&mut self, step: &TransferStep) -> Result<Answer, Problem> {
        let (mut it, now) = (self.transfer.as_deref().cloned().unwrap_or_default(), self.now);
        let is_here = matches!(it.phase, Phase::Live | Phase::Paused);
        // A suspended owner can take the instance away, and bring nothing in.
        if let TransferStep::Activate { .. } | TransferStep::Restore { .. } | TransferStep::Resume {} = step {
            self.standing.check_active()?;
        }
        match step {
            TransferStep::Copy {} if is_here || matches!(it.phase, Phase::Moved) => {
                let id = self.new_id().to_string();
                it.copy = Some(Copying {
                    id,
                    since: it.changes,
                    lapses_at: now + COPY_LASTS,
                    held_until: now,
                    frozen_until: now,
                });
                self.record("instance.copied", Decision::default());
            }
            TransferStep::Copy {} => return Err(conflict("this instance has nothing to copy")),
            TransferStep::Renew { copy } => {
                it.copy = Some(Copying {
                    lapses_at: now + COPY_LASTS,
                    held_until: now,
                    frozen_until: now,
                    ..it.copy_named(copy)?.clone()
                });
            }
            TransferStep::Hold { copy } => {
                it.copy = Some(Copying { held_until: now + HOLD_LASTS, ..it.copy_named(copy)?.clone() })
            }
            TransferStep::Freeze { copy } if is_here && it.holds_callbacks(now) => {
                it.copy = Some(Copying { frozen_until: now + FREEZE_LASTS, ..it.copy_named(copy)?.clone() });
                self.turn_all_away();
            }
            TransferStep::Freeze { .. } => {
                return Err(conflict("only an instance that holds its callbacks can be frozen"));
            }
            TransferStep::LetGo { cursor, to, grace_secs, passing } => {
                let cursor = Cursor::parse(cursor)?;
                if it.moved.as_ref().is_some_and(|moved| moved.shown.copy == cursor.copy) {
                    return Ok(Answer::Done);
                } else if *grace_secs > LONGEST_GRACE_SECS {
                    return Err(Problem::invalid("grace_secs", "must be at most 90 days"));
                } else if !matches!(to.scheme(), "http" | "https") {
                    return Err(Problem::invalid("to", "must be an http or https URL"));
                }
                it.copy_named(&cursor.copy)?;
                let is_as_copied = (cursor.changes, cursor.ledger) == (it.changes, self.ledger_seq)
                    && self.out.transfer.is_none();
                if it.frozen_until(now).is_none() || !is_as_copied {
                    return Err(conflict("the instance has thawed since that page"));
                }
                let token = new_token(TokenKind::Spool, self.rng.random());
                let shown = Moved {
                    copy: cursor.copy,
                    lineage: self.keys.lineage(),
                    to: to.clone(),
                    until: now.plus_secs(*grace_secs).into(),
                    passing: *passing,
                    token,
                };
                it = Transfer {
                    phase: Phase::Moved,
                    copy: None,
                    moved: Some(self.departure(shown)),
                    pulls: Vec::new(),
                    ..it
                };
            }
            TransferStep::Stop { copy } => _ = it.copy.take_if(|it| it.id == *copy),
            TransferStep::Clear { .. } if is_here && !self.catalog.is_empty() => {
                return Err(conflict(NOT_EMPTY));
            }
            TransferStep::Clear { .. } => (it.phase, it.copy) = (Phase::Clearing, None),
            TransferStep::Activate { .. } | TransferStep::Restore { .. } if is_here => {
                return Ok(Answer::Done);
            }
            TransferStep::Activate { copy, pull } => it = self.move_in(it, copy, Some(pull))?,
            TransferStep::Restore { copy } => it = self.move_in(it, copy, None)?,
            TransferStep::Resume {} => match it.phase {
                Phase::Live => return Ok(Answer::Done),
                Phase::Paused | Phase::Vacant => {
                    (it.phase, it.moved) = (Phase::Live, None);
                    self.record("instance.resumed", Decision::default());
                    self.nudge(Nudge::Unshelve);
                }
                _ => return it.check_visible().map(|()| Answer::Done),
            },
        }
        self.save_transfer(it);
        Ok(Answer::Done)
    }

    fn departure(&self, shown: Moved) -> Departure {
        let platforms = self.catalog.platforms().values().filter(|_| shown.passing == Passing::Spool);
        let secrets =
            platforms.flat_map(|it| it.secrets.live(self.now)).map(|(secret, _)| secret.clone()).collect();
        Departure { shown, secrets }
    }

    /// `moved_from` is absent for a backup, and otherwise says where events are spooled, if anywhere.
    fn move_in(
        &mut self,
        it: Transfer,
        copy: &str,
        moved_from: Option<&Option<SpoolSource>>,
    ) -> Result<Transfer, Problem> {
        let end = match &it.phase {
            Phase::Arriving(arrival) if arrival.status.copy == copy => arrival.end.clone(),
            _ => None,
        };
        let end = end.ok_or_else(|| conflict("that copy has not arrived whole"))?;
        check_settings(&end.settings)?;
        // A backup's token may have been revoked since.
        if let Some(mut tokens) = self.catalog.owner_tokens().filter(|_| moved_from.is_some()).cloned() {
            end.owner.iter().for_each(|theirs| tokens.also_accept(theirs, self.now));
            self.store_entry(Entry::Owner(tokens));
        }
        self.store_entry(Entry::Settings(end.settings));
        self.record(
            if moved_from.is_some() { "instance.arrived" } else { "instance.restored" },
            Decision::default(),
        );
        // A backup must not take the events that are its original's.
        let pulls = moved_from
            .map(|pull| pull.clone().map(|from| Pulling { from, after: 0 }).into_iter().chain(end.pulls));
        let phase = if moved_from.is_some() && !end.is_paused { Phase::Live } else { Phase::Paused };
        self.nudge(Nudge::Unshelve);
        self.nudge(Nudge::KeptEvents(self.retention()));
        for platform in self.catalog.clone().platforms().values() {
            self.nudge(Nudge::Deliveries(platform.id));
        }
        Ok(Transfer {
            phase,
            moved: None,
            pulls: pulls.into_iter().flatten().take(MOST_PULLS).collect(),
            ..it
        })
    }

    fn save_transfer(&mut self, transfer: Transfer) {
        self.transfer = Some(Arc::new(transfer));
        self.out.transfer.clone_from(&self.transfer);
    }
}

pub const NOT_EMPTY: &str = "the target is not empty: it has platforms, daemons, agents or rules";
