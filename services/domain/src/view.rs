//! Stored records as the owner API shows them.

use agenthub_protocol::connector::{Connector, Health, HealthState};
use agenthub_protocol::owner::{self, DeliveryState};
use agenthub_protocol::{rule, schedule};

use crate::catalog::{Agent, Daemon, Platform};
use crate::record::{Connection, Delivery, Firing, Link, Pending, Run, Schedule, Task};
use crate::time::Millis;

pub fn platform(platform: &Platform) -> owner::Platform {
    let key = platform.secrets.current().key_id().to_owned();
    let mut spec = platform.spec.clone();
    spec.connector = spec.connector.as_ref().map(Connector::without_secrets);
    owner::Platform { name: platform.name.clone(), spec, key, secret: None, hook_url: None, health: None }
}

pub fn health(connection: Connection) -> Health {
    let state = match connection {
        _ if !connection.faults.is_empty() => HealthState::Unhealthy,
        Connection { has_started: true, .. } => HealthState::Healthy,
        _ => HealthState::Starting,
    };
    Health { state, faults: connection.faults }
}

pub fn daemon(daemon: &Daemon, link: Option<&Link>) -> owner::Daemon {
    owner::Daemon {
        name: daemon.name.clone(),
        spec: daemon.spec.clone(),
        online: link.is_some_and(|link| link.socket.is_some()),
        since: link.map(|link| link.since.into()),
        slots: link.map_or(0, |link| link.slots),
        running: link.map_or(0, |link| link.running() as u32),
        token: None,
    }
}

pub fn agent(agent: &Agent) -> owner::Agent {
    owner::Agent { name: agent.name.clone(), spec: agent.spec.clone() }
}

pub fn run(run: &Run, now: Millis) -> owner::Run {
    owner::Run {
        id: run.id.clone(),
        state: run.state,
        agent: run.place.agent.clone(),
        platform: run.place.platform_name.clone(),
        thread: run.place.thread.clone(),
        access: run.access,
        session: run.session.clone(),
        session_state: run.session_state(now),
        cause: run.cause.clone(),
        correlation: run.chain.correlation.clone(),
        hop: run.chain.hop,
        posts: run.posts.clone(),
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
        next_attempt_at: delivery.stage.send_at().filter(|at| *at != Millis::NEVER).map(Into::into),
    }
}

pub fn schedule(it: &Schedule) -> schedule::Schedule {
    let cron = if let Firing::Repeated { cron, .. } = &it.firing { Some(cron.clone()) } else { None };
    let (cron, time_zone) = cron.map(|cron| (cron.expression, cron.time_zone)).unzip();
    schedule::Schedule {
        name: it.name.clone(),
        platform: it.place.platform_name.clone(),
        thread: it.place.thread.clone(),
        agent: it.place.agent.clone(),
        access: it.access,
        cron,
        time_zone,
        text: it.text.clone(),
        next_at: it.due_at.into(),
    }
}

pub fn approval(it: &Pending) -> rule::Approval {
    let Task { rule, route, action, .. } = &it.task;
    rule::Approval {
        code: it.code.clone(),
        event: it.cause.event.clone(),
        rule: rule.clone(),
        route: route.clone(),
        action: action.kind(),
        platform: it.deed.place.platform_name.clone(),
        thread: it.deed.place.thread.clone(),
        text: it.deed.describe(),
        created_at: it.created_at.into(),
        expires_at: it.closes_at.into(),
    }
}
