//! What a past event would do now.
//!
//! The real rules decide it, on rows that are never stored: those of an instance where nothing else has
//! happened. So it shows policy and rules, and not budgets, idempotency keys or a router's choice.

use std::sync::Arc;

use agenthub_protocol::event::Event;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::replay::{Replay, Replayed};
use agenthub_protocol::trigger::Trigger;

use crate::catalog::Catalog;
use crate::command::{Change, Command, Notification, Prepared};
use crate::credential::TokenHash;
use crate::explain::outline;
use crate::keys::Keys;
use crate::record::{Kept, KeptEvent};
use crate::routing::{EMPTY_TEXT, Effort, NEEDS_TEXT, NO_SUCH_FIELD, Routed, RuleBook};
use crate::rows::Rows;
use crate::rules::{Instance, Outcome, World, decide};
use crate::tenancy::Standing;
use crate::time::Millis;

/// Why a comment that has commands and no mention is ignored when it is replayed.
pub(crate) const ONLY_COMMANDS: &str = "only_commands";

pub fn not_kept() -> Problem {
    let why = "the hub does not have this event's text. It keeps text for `retain_text_days`, a setting that is 0 by default";
    Problem::new(Code::Conflict, why)
}

/// Reads a kept event again. Trying the rules on a trigger can take a while.
pub fn prepare(kept: &Kept, catalog: &Catalog, keys: &Keys, effort: Effort) -> Prepared {
    match &kept.event {
        KeptEvent::Comment(event) => {
            let (event, unused) = (Event::clone(event), event.thread.clone());
            Prepared::Comment(Box::new(Notification::new(event, String::new(), unused, keys)))
        }
        KeptEvent::Trigger(trigger) => {
            let matches = catalog
                .platform(kept.platform)
                .and_then(|it| catalog.rules().try_on(&it.name, trigger, effort));
            Prepared::Trigger(Box::new(Routed {
                matches: matches.map(Arc::new),
                ..Routed::new(trigger.clone(), keys)
            }))
        }
    }
}

/// Whether an entry is the one by which a comment or a trigger can be picked for a replay.
pub fn opens_an_event(entry: &Decision) -> bool {
    entry.trigger.is_some() || (entry.author.is_some() && entry.rule.is_none() && outline(entry).is_some())
}

/// An instance with proposed changes, which are checked as real ones would be.
pub struct Rehearsal {
    instance: Instance,
    owner: TokenHash,
    now: Millis,
}

impl Rehearsal {
    pub fn new(
        instance: Instance,
        owner: TokenHash,
        proposal: &Replay,
        now: Millis,
    ) -> Result<Self, Problem> {
        let mut it = Self { instance: Instance { standing: Standing::default(), ..instance }, owner, now };
        let agents = proposal.agents.iter().map(|(name, spec)| Change::PutAgent(name.clone(), spec.clone()));
        let platforms = proposal
            .platforms
            .iter()
            .map(|(name, spec)| Change::PutPlatform(name.clone(), Box::new(spec.clone())));
        let rules = proposal.rules.clone().map(RuleBook::new).transpose()?.map(Change::PutRules);
        let outcome = it.decide(agents.chain(platforms).chain(rules), Rows::default())?;
        it.instance.catalog = outcome.catalog;
        Ok(it)
    }

    /// `entries` are those of one event, oldest first. `None` for what cannot be replayed, such as a command.
    pub fn replay(&self, entries: &[Decision], kept: Option<Kept>) -> Option<Replayed> {
        let first = entries.iter().find(|entry| opens_an_event(entry))?;
        let arrival: Vec<_> = entries.iter().filter(|entry| entry.at == first.at).collect();
        let was: Vec<_> = arrival.iter().filter_map(|entry| outline(entry)).collect();
        let text_kept = kept.is_some();
        let would = match first.platform.as_ref().and_then(|name| self.instance.catalog.platforms().get(name))
        {
            None => Some(vec!["nothing: its platform was deleted".to_owned()]),
            Some(platform) => {
                let known = || {
                    Some(Kept::new(
                        first.event.clone()?,
                        platform.id,
                        self.now,
                        from_ledger(first, &arrival)?,
                        0,
                    ))
                };
                let decided = kept.map(|it| Kept { platform: platform.id, ..it }).or_else(known);
                let decided = decided.and_then(|kept| self.rerun(kept, text_kept)).unwrap_or_default();
                let has_reason = |words: &[&str]| {
                    decided.iter().filter_map(|it| it.reason.as_deref()).any(|reason| words.contains(&reason))
                };
                if has_reason(&[ONLY_COMMANDS]) {
                    return None;
                }
                let lacks_text = !text_kept && has_reason(&[NEEDS_TEXT, NO_SUCH_FIELD, EMPTY_TEXT]);
                (!decided.is_empty() && !lacks_text).then(|| decided.iter().filter_map(outline).collect())
            }
        };
        let changed = would.as_ref().is_some_and(|would| *would != was);
        Some(Replayed { event: first.clone(), was, would, changed, text_kept })
    }

    fn rerun(&self, kept: Kept, has_text: bool) -> Option<Vec<Decision>> {
        let effort = if has_text { Effort::Full } else { Effort::WithoutContent };
        let event = prepare(&kept, &self.instance.catalog, &self.instance.keys, effort);
        let (id, mut rows) = (kept.id.clone(), Rows::default());
        rows.kept_events.loaded(id.clone(), kept);
        self.decide([Change::Rerun { id, event, again: false }], rows).ok().map(|outcome| outcome.decisions)
    }

    fn decide(&self, changes: impl IntoIterator<Item = Change>, mut rows: Rows) -> Result<Outcome, Problem> {
        let command =
            |change| Command::Owner { token: self.owner.clone(), member: None, change: Box::new(change) };
        let commands: Vec<_> = changes.into_iter().map(command).collect();
        let world = World { now: self.now, ..World::default() };
        loop {
            if let Some(mut outcome) = decide(&self.instance, &mut rows, &world, &Vec::from_iter(&commands)) {
                return std::mem::take(&mut outcome.answers)
                    .into_iter()
                    .try_for_each(|it| it.map(drop))
                    .map(|()| outcome);
            }
            rows.assume_absent();
        }
    }
}

/// As much of an event as its entries tell. Of a comment that woke nobody, that is nothing of use.
fn from_ledger(first: &Decision, arrival: &[&Decision]) -> Option<KeptEvent> {
    let Decision { thread, comment: id, author, .. } = first.clone();
    if let Some(kind) = first.trigger.clone() {
        return Some(KeptEvent::Trigger(Arc::new(Trigger {
            subject: thread,
            id,
            actor: author,
            ..Trigger::new(kind)
        })));
    }
    let wakes = arrival.iter().filter(|entry| outline(entry).is_some());
    let mentions: Vec<_> = wakes.filter_map(|entry| Some(entry.agent.as_ref()?.to_string())).collect();
    let mentions = Some(mentions).filter(|agents| !agents.is_empty())?;
    Some(KeptEvent::Comment(Arc::new(Event {
        id,
        mentions: Some(mentions),
        ..Event::comment(thread?, author?, "")
    })))
}
