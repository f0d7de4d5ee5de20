//! A run as its daemon sees it.

use std::collections::HashSet;

use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Assignment, SessionRef};
use agenthub_protocol::limits;
use agenthub_protocol::problem::Problem;

use super::Pass;
use crate::effect::Push;
use crate::record::{Run, Socket};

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

    fn without_text(&self, run: &Run, token: Token) -> Box<Assignment> {
        let actions =
            self.catalog.platform(run.place.platform).into_iter().flat_map(|platform| &platform.spec.actions);
        let resume = self.rows.sessions.get(&run.session_key()).and_then(|session| session.resume.clone());
        Box::new(Assignment {
            run: run.id.clone(),
            attempt: run.attempt().attempt,
            token,
            agent: run.place.agent.clone(),
            platform: run.place.platform_name.clone(),
            thread: run.place.thread.clone(),
            access: run.access,
            actions: actions.map(ToString::to_string).collect(),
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
        let (messages, demoted): (Vec<_>, Vec<_>) =
            inputs.iter().map(|input| &input.message).partition(|message| run.obeys(&message.author));

        // Merged comments usually bring overlapping context, and each other.
        let mut seen: HashSet<_> = messages.iter().filter_map(|message| message.id.as_ref()).collect();
        let others = inputs.iter().flat_map(|input| &input.context).chain(demoted);
        let material = others.filter(|comment| comment.id.as_ref().is_none_or(|id| seen.insert(id)));

        assignment.material = Some(material.cloned().collect());
        assignment.messages = Some(messages.into_iter().cloned().collect());
        assignment.title = inputs.iter().rev().find_map(|input| input.title.clone());
        assignment.url = inputs.iter().rev().find_map(|input| input.url.clone());
        assignment.more = false;
    }
}
