//! A run as its daemon sees it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Assignment, SessionRef};
use agenthub_protocol::limits;
use agenthub_protocol::owner::Progress;
use agenthub_protocol::problem::Problem;
use strum::VariantNames;

use super::Pass;
use crate::catalog::Platform;
use crate::effect::Push;
use crate::record::{History, Run, Socket};

impl Pass<'_> {
    pub(super) fn offer(&mut self, run: &Run, socket: &Socket, confirm: bool) {
        let mut assignment = self.without_text(run, self.keys.run_token(&run.attempt(), self.now));
        // The hub measures the frame when it encodes it. This only spares loading what cannot fit.
        if run.input_bytes <= 2 * limits::RUN_FRAME {
            self.add_text(run, &mut assignment);
        }
        self.push(socket, Push::Offer { assignment, confirm });
    }

    pub(super) fn fetch_run(&self, token: &Token) -> Result<Box<Assignment>, Problem> {
        let run = self.run_of(token)?;
        let mut assignment = self.without_text(run, token.clone());
        self.add_text(run, &mut assignment);
        Ok(assignment)
    }

    /// The platform whose actions the run may use.
    fn audience(&self, run: &Run) -> Option<&Arc<Platform>> {
        self.catalog.platform(run.place.platform).filter(|_| !run.is_router())
    }

    fn without_text(&self, run: &Run, token: Token) -> Box<Assignment> {
        let platform = self.audience(run);
        let is_offered = |kind: &ActionType| match (kind, platform) {
            (ActionType::History | ActionType::Custom | ActionType::Webhook, _) | (_, None) => false,
            (ActionType::Activity, Some(it)) if it.spec.progress == Progress::Final => it.spec.watch,
            (_, Some(it)) => it.offers(*kind),
        };
        let actions =
            ActionType::VARIANTS.iter().filter(|name| name.parse().is_ok_and(|kind| is_offered(&kind)));
        let resume = self.conversation(run).and_then(|conversation| conversation.resume.clone());
        Box::new(Assignment {
            run: run.id.clone(),
            attempt: run.attempt().attempt,
            token,
            agent: run.place.agent.clone(),
            platform: run.place.platform_name.clone(),
            thread: run.place.thread.clone(),
            access: run.most_access(),
            actions: actions.map(ToString::to_string).collect(),
            custom_actions: BTreeMap::new(),
            handoff_to: Vec::new(),
            cause: run.cause.clone(),
            material_incomplete: matches!(run.history, Some(History::Given { is_complete: false, .. })),
            session: SessionRef { id: run.session.clone(), resume },
            title: None,
            url: None,
            messages: None,
            material: None,
            traceparent: run.trace.as_deref().map(str::to_owned),
            more: true,
        })
    }

    fn add_text(&self, run: &Run, assignment: &mut Assignment) {
        let inputs: Vec<_> = run.input_keys().filter_map(|key| self.rows.inputs.get(&key)).collect();
        // What caused a run speaks with the authority of its wakers.
        let (caused, written) = run.split_caused(&inputs);
        let (obeyed, demoted): (Vec<_>, Vec<_>) =
            written.iter().map(|input| &input.message).partition(|message| run.obeys(&message.author));
        let messages: Vec<_> = caused.iter().map(|input| &input.message).chain(obeyed).collect();

        // Merged comments usually bring overlapping context, and each other.
        let mut seen: HashSet<_> = messages.iter().filter_map(|message| message.id.as_ref()).collect();
        let others =
            inputs.iter().flat_map(|input| input.history.iter().chain(&input.context)).chain(demoted);
        let material = others.filter(|comment| comment.id.as_ref().is_none_or(|id| seen.insert(id)));

        assignment.material = Some(material.cloned().collect());
        assignment.messages = Some(messages.into_iter().cloned().collect());
        assignment.title = inputs.iter().rev().find_map(|input| input.title.clone());
        assignment.url = inputs.iter().rev().find_map(|input| input.url.clone());
        let platform = self.audience(run);
        assignment.custom_actions = platform.map(|it| it.spec.custom_actions.clone()).unwrap_or_default();
        assignment.handoff_to = self.handoff_targets(run).map(|agent| agent.name.clone()).collect();
        assignment.more = false;
    }
}
