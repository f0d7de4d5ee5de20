//! Stored records as the owner API shows them.

use agenthub_protocol::owner::{self, DeliveryState};

use crate::catalog::{Agent, Daemon, Platform};
use crate::record::{Delivery, Link, Run};

pub fn platform(platform: &Platform) -> owner::Platform {
    let key = platform.secrets.current().key_id().to_owned();
    owner::Platform { name: platform.name.clone(), spec: platform.spec.clone(), key, secret: None }
}

pub fn daemon(daemon: &Daemon, link: Option<&Link>) -> owner::Daemon {
    owner::Daemon {
        name: daemon.name.clone(),
        spec: daemon.spec.clone(),
        online: link.is_some_and(|link| link.socket.is_some()),
        since: link.map(|link| link.since.into()),
        slots: link.map_or(0, |link| link.slots),
        running: link.map_or(0, |link| link.held.len() as u32),
        token: None,
    }
}

pub fn agent(agent: &Agent) -> owner::Agent {
    owner::Agent { name: agent.name.clone(), spec: agent.spec.clone() }
}

pub fn run(run: &Run) -> owner::Run {
    owner::Run {
        id: run.id.clone(),
        state: run.state,
        agent: run.place.agent.clone(),
        platform: run.place.platform_name.clone(),
        thread: run.place.thread.clone(),
        access: run.access,
        session: run.session.clone(),
        attempt: run.attempt().attempt,
        messages: run.inputs,
        daemon: run.lease.as_ref().map(|lease| lease.daemon_name.clone()),
        reason: run.reason.clone(),
        evidence: run.evidence.clone(),
        usage: run.usage,
        created_at: run.created_at.into(),
        started_at: run.lease.as_ref().map(|lease| lease.at.into()),
        ended_at: run.ended_at.map(Into::into),
    }
}

pub fn delivery(delivery: &Delivery) -> owner::Delivery {
    owner::Delivery {
        id: delivery.id.clone(),
        state: if delivery.stage.erase_at().is_some() { DeliveryState::Dead } else { DeliveryState::Pending },
        kind: delivery.kind,
        platform: delivery.place.platform_name.clone(),
        thread: delivery.place.thread.clone(),
        agent: delivery.place.agent.clone(),
        run: delivery.run.clone(),
        attempts: delivery.failures,
        last_error: delivery.last_error.clone(),
        created_at: delivery.created_at.into(),
        next_attempt_at: delivery.stage.send_at().map(Into::into),
    }
}
