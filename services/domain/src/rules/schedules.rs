//! Reminders and cron schedules. A firing and the move of its time commit together, under the
//! instance's lock, so it happens once however many hubs saw that it was due.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::frame::Cause;
use agenthub_protocol::id::{EventId, RunId};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::RunState;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::schedule::ScheduleSpec;
use agenthub_protocol::{Access, limits};

use super::handoff::as_author;
use super::notice::Notice;
use super::posting::Origin;
use super::start::{Start, Whereabouts};
use super::{Pass, about_place};
use crate::catalog::PlatformId;
use crate::command::Answer;
use crate::credential::new_code;
use crate::cron::Cron;
use crate::record::{Chain, Firing, Input, Place, Run, Schedule, SessionKey, Waker};
use crate::{policy, view};

/// Half is kept for the owner, whom agents and commenters must not be able to crowd out.
pub(crate) const MAX_PER_INSTANCE: usize = 1000;
const MAX_PER_THREAD: usize = 10;
/// An agent that keeps reminding itself stops here, until a person speaks again.
const MAX_REMINDERS_PER_CHAIN: u32 = 50;
const POSTPONED_BY: Duration = Duration::from_mins(5);

impl Pass<'_> {
    /// Every schedule of the instance, as this pass has left them: its name, thread and agent.
    fn timetable(&self) -> impl Iterator<Item = (&Name, (PlatformId, &Key), &Name)> {
        let stored = self.rows.timetable.get(&()).into_iter().flatten();
        let stored = stored.filter(|listed| !self.rows.schedules.is_changed(&listed.name));
        let changed = self.rows.schedules.changes().filter_map(|(_, change)| change.row.as_deref());
        stored
            .map(|it| (&it.name, (it.thread.platform, &it.thread.thread), &it.agent))
            .chain(changed.map(|it| (&it.name, thread_of(&it.place), &it.place.agent)))
    }

    /// An agent's schedules in a thread, as far as somebody with this access may reach them.
    pub(super) fn schedules_in(&self, place: &Place, access: Access) -> Vec<Schedule> {
        let here = self
            .timetable()
            .filter(|&(_, thread, agent)| (thread, agent) == (thread_of(place), &place.agent));
        let names: BTreeSet<_> = here.map(|(name, ..)| name).collect();
        let schedules = names.into_iter().filter_map(|name| self.rows.schedules.get(name));
        schedules.filter(|it| it.access <= access).cloned().collect()
    }

    pub(super) fn put_schedule(&mut self, name: &Name, spec: &ScheduleSpec) -> Result<Answer, Problem> {
        let catalog = self.catalog.clone();
        let missing = |field: &str| Problem::invalid(field, format_args!("there is no such {field}"));
        let platform = catalog.platforms().get(&spec.platform).ok_or_else(|| missing("platform"))?;
        let agent = catalog.agents().get(&spec.agent).ok_or_else(|| missing("agent"))?;
        let place = Place::new(platform, agent, &spec.thread);
        let owner = policy::the_owner();
        let access = self.access_now(&place, &owner).min(spec.max_access.unwrap_or(Access::Write));
        if access == Access::None {
            return Err(Problem::invalid("agent", "the role `owner` may not wake it on this platform"));
        }
        let is_new = self.rows.schedules.get(name).is_none();
        if is_new && self.timetable().count() >= MAX_PER_INSTANCE {
            return Err(Problem::new(
                Code::Conflict,
                format_args!("an instance may have {MAX_PER_INSTANCE} schedules"),
            ));
        }
        let whereabouts =
            Whereabouts { place: &place, channel: spec.channel.as_ref(), user: &owner.id, is_direct: false };
        let cron = Cron {
            expression: spec.cron.clone(),
            time_zone: spec.time_zone.clone().unwrap_or("UTC".to_owned()),
        };
        let schedule = Schedule {
            name: name.clone(),
            scope: self.session_key(agent, &whereabouts, access).scope,
            place,
            channel: spec.channel.clone(),
            agent_id: agent.id,
            access,
            wakers: vec![Waker { author: owner, demoted: false }],
            text: spec.text.clone(),
            due_at: cron.next_after(self.now)?,
            firing: Firing::Repeated { cron, last_run: None },
        };
        let answer = Answer::Schedule(Box::new(view::schedule(&schedule)));
        self.save_schedule(schedule)?;
        Ok(if is_new { Answer::Created(Box::new(answer)) } else { answer })
    }

    pub(super) fn set_reminder(&mut self, run: &Run, in_secs: u32, text: &str) -> Result<Schedule, Problem> {
        let mut spent = self.spent(&run.chain);
        if spent.reminders >= MAX_REMINDERS_PER_CHAIN {
            let why = format!(
                "{MAX_REMINDERS_PER_CHAIN} reminders have followed from one request, which is the limit"
            );
            return Err(Problem::new(Code::Conflict, why));
        }
        spent.reminders += 1;
        let schedule = Schedule {
            name: self.name_in_thread("reminder", &run.place)?,
            place: run.place.clone(),
            channel: run.channel.clone(),
            agent_id: run.agent_id,
            scope: run.scope.clone(),
            access: run.access,
            wakers: run.wakers.clone(),
            text: text.to_owned(),
            due_at: self.now.plus_secs(in_secs),
            firing: Firing::Once {
                session: run.session.clone(),
                chain: run.chain.clone(),
                granted: run.granted(),
                spent: spent.clone(),
            },
        };
        self.save_schedule(schedule.clone())?;
        self.save_spent(&run.chain, spent);
        Ok(schedule)
    }

    /// A name for a schedule that is made in a thread, if there is room for one.
    pub(super) fn name_in_thread(&mut self, kind: &str, place: &Place) -> Result<Name, Problem> {
        let here = self.timetable().filter(|(_, thread, _)| *thread == thread_of(place)).count();
        if here >= MAX_PER_THREAD || self.timetable().count() >= MAX_PER_INSTANCE / 2 {
            let why = format!(
                "a thread may have {MAX_PER_THREAD} reminders and schedules, and all threads {}",
                MAX_PER_INSTANCE / 2
            );
            return Err(Problem::new(Code::Conflict, why));
        }
        format!("{kind}-{}", new_code(&mut self.rng, 8)).parse().map_err(|_| Problem::unavailable())
    }

    pub(super) fn save_schedule(&mut self, schedule: Schedule) -> Result<(), Problem> {
        if schedule.text.len() > limits::SCHEDULE_TEXT {
            return Err(Problem::too_large("text", limits::SCHEDULE_TEXT));
        } else if schedule.text.trim().is_empty() {
            return Err(Problem::invalid("text", "is empty"));
        }
        self.check_room(0, schedule.text.len())?;
        let before = self.rows.schedules.get(&schedule.name).map_or(0, |it| it.text.len());
        self.out.tally.text_bytes += schedule.text.len() as i64 - before as i64;
        let author = schedule.wakers.first().map(|waker| waker.author.clone());
        self.record("schedule.saved", Decision { author, ..about_schedule(&schedule, None) });
        self.rows.schedules.put(schedule.name.clone(), schedule);
        Ok(())
    }

    pub(super) fn delete_schedule(&mut self, name: &Name, reason: &str) -> Option<()> {
        let schedule = self.rows.schedules.get(name)?;
        self.out.tally.text_bytes -= schedule.text.len() as i64;
        self.record("schedule.deleted", about_schedule(schedule, Some(reason)));
        self.rows.schedules.delete(name.clone());
        Some(())
    }

    pub(super) fn delete_schedules(&mut self, reason: &str, which: impl Fn(PlatformId, &Name) -> bool) {
        let doomed = self.timetable().filter(|&(_, (platform, _), agent)| which(platform, agent));
        for name in doomed.map(|(name, ..)| name.clone()).collect::<BTreeSet<_>>() {
            self.delete_schedule(&name, reason);
        }
    }

    pub(super) fn fire(&mut self, name: &Name) -> Option<()> {
        let mut schedule = self.rows.schedules.get(name).filter(|it| it.due_at <= self.now)?.clone();
        let fired = self.start_scheduled(&schedule);
        let (kind, about) = match &fired {
            Ok(run) => {
                ("schedule.fired", Decision { run: Some(run.clone()), ..about_schedule(&schedule, None) })
            }
            Err(reason) => ("schedule.skipped", about_schedule(&schedule, Some(reason))),
        };
        self.record(kind, about);
        schedule.due_at = match (&mut schedule.firing, fired) {
            (_, Err("not_allowed")) => {
                let origin = Origin::of_nothing(&schedule.place);
                self.post_notice(origin, &Notice::ScheduleEnded(name), None);
                return self.delete_schedule(name, "not_allowed");
            }
            (Firing::Once { .. }, Ok(_)) => return self.delete_schedule(name, "fired"),
            (Firing::Once { .. }, Err(_)) => self.now + POSTPONED_BY,
            // From now, so that the firings missed in an outage become one.
            (Firing::Repeated { cron, last_run }, fired) => {
                *last_run = fired.ok().or(last_run.take());
                let Ok(next) = cron.next_after(self.now) else {
                    return self.delete_schedule(name, "never_fires");
                };
                next
            }
        };
        self.rows.schedules.put(name.clone(), schedule);
        Some(())
    }

    fn start_scheduled(&mut self, schedule: &Schedule) -> Result<RunId, &'static str> {
        let Schedule { place, wakers, scope, access, .. } = schedule;
        let may_wake = |waker: &&Waker| !waker.demoted && self.access_now(place, &waker.author) >= *access;
        let waker = wakers.iter().find(may_wake).ok_or("not_allowed")?;
        self.is_active().then_some(()).ok_or("suspended")?;
        let key = SessionKey {
            platform: place.platform,
            scope: scope.clone(),
            agent: place.agent.clone(),
            access: *access,
        };
        let (author, cause, conversation, chain, ceiling) = match &schedule.firing {
            Firing::Once { session, chain, granted, spent } => {
                self.save_spent(chain, self.spent(chain).at_least(spent));
                (
                    as_author(&place.agent),
                    Cause::Reminder,
                    self.surviving(&key, session),
                    chain.clone(),
                    *granted,
                )
            }
            Firing::Repeated { last_run, .. } => {
                let last_run = last_run.as_ref().and_then(|id| self.rows.runs.get(id));
                // A laptop that was closed for a week finds one run waiting, not hundreds.
                if last_run.is_some_and(|run| run.state == RunState::Queued) {
                    return Err("last_run_still_waits");
                }
                let chain = Chain { correlation: EventId::from_suffix(self.new_id()), hop: 0 };
                (waker.author.clone(), Cause::Schedule, None, chain, *access)
            }
        };
        let input = Input::saying(author, schedule.text.clone());
        self.check_room(1, input.bytes()).map_err(|_| "plan_limit")?;
        self.spend_wake(Origin::of_nothing(place))?;

        let mut run = self.new_run(Start {
            place: place.clone(),
            agent_id: schedule.agent_id,
            key,
            conversation,
            channel: schedule.channel.clone(),
            cause: Some(cause),
            chain,
            trace: None,
        });
        (run.wakers, run.ceiling) = (wakers.clone(), Some(ceiling).filter(|ceiling| ceiling < access));
        Ok(self.begin(run, Arc::new(input)))
    }
}

fn thread_of(place: &Place) -> (PlatformId, &Key) {
    (place.platform, &place.thread)
}

fn about_schedule(schedule: &Schedule, reason: Option<&str>) -> Decision {
    Decision {
        schedule: Some(schedule.name.clone()),
        access: Some(schedule.access),
        reason: reason.map(str::to_owned),
        ..about_place(&schedule.place)
    }
}
