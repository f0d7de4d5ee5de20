//! What must be true of the rows after every commit.

use std::collections::HashMap;

use agenthub_domain::record::{History, Run};
use agenthub_protocol::frame::Cause;
use agenthub_protocol::owner::RunState;

use super::{HANDOFF_LIMIT, HOP_LIMIT};
use crate::simulator::{Database, Simulator};

pub fn check(hub: &Simulator) {
    let (database, standing) = (&hub.database, &hub.instance.standing);
    database.runs.values().for_each(|run| check_run(database, run));
    check_slots(database);

    let waiting = database.runs.values().filter(|run| run.state == RunState::Queued).count();
    let stored: usize = (database.runs.values().map(|run| run.input_bytes))
        .chain(database.callbacks.values().map(|it| it.body.content_bytes()))
        .chain(database.schedules.values().map(|it| it.text.len()))
        .sum();
    assert_eq!((standing.waiting_runs, standing.stored_bytes), (waiting as i64, stored as i64));
    let inputs = database.runs.values().filter(|run| !run.text_erased).map(|run| run.inputs as usize);
    assert_eq!(inputs.sum::<usize>(), database.inputs.len());
}

fn check_run(database: &Database, run: &Run) {
    let (is_open, is_held) = (run.ended_at.is_none(), run.holder().is_some());
    assert!(run.due_at.is_some() || (!is_open && run.text_erased), "no timer: {run:?}");
    assert!(run.text_erased || run.state != RunState::Completed, "text is kept: {run:?}");
    assert!(run.chain.hop <= HOP_LIMIT, "{run:?}");
    let holder = database.links.iter().find(|(_, link)| link.held.contains(&run.id));
    assert_eq!(run.holder(), holder.map(|(id, _)| *id));
    if run.is_daemon_command() {
        return assert!(!is_open || is_held, "a command waits: {run:?}");
    }
    assert_eq!(database.threads[&run.place.thread_key()].open.contains(&run.id), is_open, "{run:?}");

    let session = &database.sessions[&run.session_key()];
    let place = session.runs.iter().position(|id| *id == run.id);
    assert_eq!(place.is_some(), (is_open && !run.awaits_approval()) || is_held, "{run:?}");
    let is_asking = is_open && matches!(run.history, Some(History::Asked { .. }));
    let has_its_turn = is_held || run.queue.is_some() || is_asking || run.parked.is_some();
    assert_eq!(place == Some(0), has_its_turn, "one active run a session: {run:?}");
    if place.is_some() {
        let conversation = session.conversations.iter().find(|it| it.id == run.session);
        let daemon = conversation.unwrap_or_else(|| panic!("its session was deleted: {run:?}")).daemon;
        assert!(run.queue.iter().all(|queue| queue.daemon == daemon), "it left its daemon: {run:?}");
    }
}

fn check_slots(database: &Database) {
    for (daemon, link) in &database.links {
        let running = link.held.iter().filter(|id| !database.runs[*id].is_daemon_command()).count();
        assert!(running == link.running() && running <= link.slots as usize, "{link:?}");
        let could_take =
            |run: &Run| run.queue.as_ref().is_some_and(|it| it.daemon.is_none_or(|it| it == *daemon));
        let is_idle = link.socket.is_some() && running < link.slots as usize;
        assert!(!is_idle || !database.runs.values().any(could_take), "work waits beside a free slot");
    }
}

pub fn overdue(hub: &Simulator) -> Option<String> {
    let run = hub.database.runs.values().find(|run| run.due_at.is_some_and(|at| at <= hub.now));
    let schedule = hub.database.schedules.values().find(|it| it.due_at <= hub.now);
    run.map(|it| format!("{it:?}")).or(schedule.map(|it| format!("{it:?}")))
}

pub fn check_nothing_is_left(hub: &Simulator) {
    let Database { runs, inputs, callbacks, deliveries, schedules, threads, .. } = &hub.database;
    assert_eq!([inputs.len(), callbacks.len(), deliveries.len(), schedules.len()], [0; 4]);
    assert!(threads.values().all(|thread| thread.outbox.is_empty() && thread.open.is_empty()));
    assert!(runs.values().all(|run| run.holder().is_none() && run.wakers.is_empty()));

    // A reminder stays at the hop of the run that set it.
    let mut hops = HashMap::new();
    for run in runs.values().filter(|run| run.chain.hop > 0 && run.cause != Some(Cause::Reminder)) {
        *hops.entry(&run.chain.correlation).or_insert(0) += 1;
    }
    assert!(hops.values().all(|count| *count <= HANDOFF_LIMIT), "{hops:?}");
}
