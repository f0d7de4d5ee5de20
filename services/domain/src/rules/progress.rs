//! Shows that a run is under way, in the manner that its platform chose, and to whoever watches it.

use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::action::{ActionType, ActivityKind};
use agenthub_protocol::callback::CallbackBody;
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Activity, Attempt};
use agenthub_protocol::id::{DeliveryId, RunId};
use agenthub_protocol::owner::{Progress, SessionState};

use super::Pass;
use super::notice::Notice;
use super::posting::Origin;
use crate::catalog::{DaemonId, Platform};
use crate::effect::{Effect, Live, Shipment};
use crate::record::Run;

/// Platforms limit edits to about one a second in a channel.
const EDIT_EVERY: Duration = Duration::from_secs(3);
/// The same state is written again this often, which is what tells active from stale.
const NOTE_EVERY: Duration = Duration::from_mins(1);

impl Pass<'_> {
    pub(super) fn watch_token(&self, platform: &Platform, run: Option<&RunId>) -> Option<Token> {
        run.filter(|_| platform.spec.watch).map(|run| self.keys.watch_token(run))
    }

    /// The first sign of life comes from here, so it needs no daemon.
    pub(super) fn announce(&mut self, run: &mut Run) {
        let Some(platform) = self.catalog.platform(run.place.platform) else { return };
        match platform.spec.progress {
            Progress::Final => {}
            Progress::Placeholder => {
                let placeholder = self.post_notice((&*run).into(), &Notice::Placeholder, None);
                run.placeholder = placeholder.map(|id| (id, self.now));
            }
            Progress::Activities if platform.spec.actions.contains(&ActionType::Activity) => {
                self.send_activity(run, ActivityKind::Thought, Notice::Placeholder.text(&run.place.agent));
            }
            Progress::Activities => {}
        }
    }

    /// Once a commit, so a run that starts at once is never shown as queued.
    pub(super) fn show_state(&mut self, id: &RunId) {
        let run =
            self.rows.runs.get(id).filter(|run| self.declaring(&run.place, ActionType::State).is_some());
        let is_news = |run: &&Run| {
            self.rows
                .runs
                .as_stored(id)
                .is_none_or(|it| (it.state, &it.in_reply_to) != (run.state, &run.in_reply_to))
        };
        if let Some(run) = run.filter(is_news).cloned() {
            self.post(
                (&run).into(),
                CallbackBody::State { state: run.state, in_reply_to: run.in_reply_to.clone() },
            );
        }
    }

    pub(super) fn daemon_activity(&mut self, daemon: DaemonId, activity: &Activity) {
        let attempt = Attempt { run: activity.run.clone(), attempt: activity.attempt };
        if let Some(run) = self.held_run(daemon, &attempt).filter(|run| run.is_under_way()).cloned() {
            self.show_activity(run, activity.kind, &activity.text);
        }
    }

    /// Writes the run only where the activity changes something, which few do.
    pub(super) fn show_activity(
        &mut self,
        mut run: Run,
        kind: ActivityKind,
        text: &str,
    ) -> Option<DeliveryId> {
        let before = (run.progress, run.placeholder.clone());
        let state = match kind {
            ActivityKind::Thought | ActivityKind::Action => SessionState::Active,
            ActivityKind::Elicitation => SessionState::AwaitingInput,
            ActivityKind::Response => SessionState::Complete,
            ActivityKind::Error => SessionState::Error,
        };
        if run.progress.is_none_or(|(noted, at)| noted != state || at + NOTE_EVERY <= self.now) {
            run.progress = Some((state, self.now));
        }
        let delivery = self.send_activity(&mut run, kind, text.replace('\0', "\u{fffd}"));
        if (run.progress, run.placeholder.clone()) != before {
            self.save_run(run);
        }
        delivery
    }

    pub(super) fn send_activity(
        &mut self,
        run: &mut Run,
        kind: ActivityKind,
        text: String,
    ) -> Option<DeliveryId> {
        self.out.effects.push(Effect::Show(run.id.clone(), Live::Activity(kind, text.clone())));
        let platform = self.declaring(&run.place, ActionType::Activity).filter(|_| !run.is_router())?.clone();
        let body = CallbackBody::Activity { kind, text };
        match platform.spec.progress {
            Progress::Final => None,
            Progress::Activities if platform.spec.pull => {
                self.is_listened_to(&platform).then(|| self.post((&*run).into(), body)).flatten()
            }
            // Straight to the courier: no row, no ledger entry, no place in the outbox.
            Progress::Activities => {
                let id = DeliveryId::from_suffix(self.new_id());
                let callback = Arc::new(self.callback(&platform, (&*run).into(), id.clone(), body));
                self.out.effects.push(Effect::Send(Shipment {
                    platform,
                    callback,
                    lease: None,
                    trace: run.trace.clone(),
                }));
                Some(id)
            }
            // Through the outbox, or a late edit could overwrite the answer. Only into an empty one, so
            // that edits do not pile up before it.
            Progress::Placeholder => {
                let (placeholder, edited_at) = run.placeholder.clone()?;
                let is_idle = self.rows.threads.get(&run.place.thread_key())?.outbox.is_empty();
                (is_idle && edited_at + EDIT_EVERY <= self.now && kind != ActivityKind::Response)
                    .then_some(())?;
                run.placeholder = Some((placeholder.clone(), self.now));
                self.post(Origin { replaces: Some(&placeholder), ..Origin::from(&*run) }, body)
            }
        }
    }
}
