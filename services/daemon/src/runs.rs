//! The runs that the daemon holds: working ones, and results that wait for the hub's `finished`.
//!
//! A run is held from its `run` frame until its `finished`, with no gap, because a `hello` that
//! omits it makes the hub start it again. Tasks store their own results, so they need no connection.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Activity, Assignment, Attempt, DaemonFrame, Finish, HubFrame, Outcome};
use agenthub_protocol::id::RunId;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span, warn};

use crate::control::Control;
use crate::journal::Entry;
use crate::runner::Runner;
use crate::status::Board;

/// Activities beyond this many are dropped: progress may be lost.
const ACTIVITY_QUEUE: usize = 64;
/// How many settled attempts are remembered, to recognise a `run` frame that is repeated late.
const REMEMBERED: usize = 1024;

pub struct Runs {
    runner: Arc<Runner>,
    board: Arc<Board>,
    shutdown: CancellationToken,
    held: HashMap<RunId, Held>,
    settled: VecDeque<Attempt>,
    /// Cancelled attempts with no result of ours. The hub keeps their slots until it hears a `finish`.
    to_release: VecDeque<Attempt>,
    tasks: JoinSet<Option<Entry>>,
    activity_sender: mpsc::Sender<Activity>,
    activities: mpsc::Receiver<Activity>,
}

enum Held {
    Working { attempt: u32, cancel: CancellationToken, token: watch::Sender<Token> },
    Finished { entry: Box<Entry>, due: Instant },
}

impl Held {
    fn attempt(&self) -> u32 {
        match self {
            Self::Working { attempt, .. } => *attempt,
            Self::Finished { entry, .. } => entry.finish.attempt,
        }
    }
}

impl Runs {
    pub fn new(
        runner: Arc<Runner>,
        board: Arc<Board>,
        results: Vec<Entry>,
        shutdown: CancellationToken,
    ) -> Self {
        let (activity_sender, activities) = mpsc::channel(ACTIVITY_QUEUE);
        let mut runs = Self {
            runner,
            board,
            shutdown,
            held: HashMap::new(),
            settled: VecDeque::new(),
            to_release: VecDeque::new(),
            tasks: JoinSet::new(),
            activity_sender,
            activities,
        };
        for entry in results {
            runs.hold(entry.finish.run.clone(), Held::Finished { entry: entry.into(), due: Instant::now() });
        }
        runs
    }

    pub fn held(&self) -> Vec<Attempt> {
        self.held.iter().map(|(run, held)| Attempt { run: run.clone(), attempt: held.attempt() }).collect()
    }

    /// Makes our results due at once. Inherited ones are ours if the hub `claims` their runs, and
    /// are otherwise let go, so that it never sees their text.
    pub fn connected(&mut self, claims: &[Attempt]) {
        while self.activities.try_recv().is_ok() {}
        self.held.retain(|run, held| {
            let Held::Finished { entry, due } = held else { return true };
            *due = Instant::now();
            entry.inherited &= !claims.contains(&Attempt { run: run.clone(), attempt: entry.finish.attempt });
            !entry.inherited
        });
    }

    pub fn handle(&mut self, frame: HubFrame) {
        match frame {
            HubFrame::Run(assignment) => self.start(*assignment),
            HubFrame::Cancel(attempt) => self.cancel(attempt),
            HubFrame::Finished { run, attempt, accepted } => {
                self.acknowledge(Attempt { run, attempt }, accepted)
            }
            HubFrame::Token { run, attempt, token: newer } => {
                if let Some(Held::Working { token, .. }) = self.find(&Attempt { run, attempt }) {
                    token.send_replace(newer);
                }
            }
            HubFrame::Welcome { .. } | HubFrame::Unknown => {}
        }
    }

    /// The next frame for the hub. A `finish` comes again every `repeat`. Safe to cancel.
    pub async fn next_frame(&mut self, repeat: Duration) -> DaemonFrame {
        if let Some(Attempt { run, attempt }) = self.to_release.pop_front() {
            return DaemonFrame::Finish(Finish::new(run, attempt, Outcome::Cancelled));
        }
        loop {
            let results = self.held.values_mut().filter_map(|held| match held {
                Held::Finished { entry, due } => Some((entry, due)),
                Held::Working { .. } => None,
            });
            let earliest = results.min_by_key(|(_, due)| **due);
            let next_due = async {
                let (entry, due) = earliest?;
                if *due > Instant::now() {
                    sleep_until(*due).await;
                }
                *due = Instant::now() + repeat;
                Some(entry.finish.clone())
            };
            tokio::select! {
                // A run's activities go before its `finish`, after which the hub drops them.
                biased;
                Some(activity) = self.activities.recv() => return DaemonFrame::Activity(activity),
                Some(joined) = self.tasks.join_next() => self.task_ended(joined),
                Some(finish) = next_due => return DaemonFrame::Finish(finish),
            }
        }
    }

    pub async fn wait_for_tasks(&mut self) {
        while let Some(joined) = self.tasks.join_next().await {
            self.task_ended(joined);
        }
    }

    fn find(&self, wanted: &Attempt) -> Option<&Held> {
        self.held.get(&wanted.run).filter(|held| held.attempt() == wanted.attempt)
    }

    /// Holds a run, in place of any earlier attempt of it.
    fn hold(&mut self, run: RunId, held: Held) {
        match self.held.insert(run, held) {
            Some(Held::Working { cancel, .. }) => cancel.cancel(),
            Some(Held::Finished { entry, .. }) => entry.settle(),
            None => {}
        }
    }

    fn start(&mut self, assignment: Assignment) {
        let (run, attempt) = (assignment.run.clone(), assignment.attempt);
        let is_repeat = self.held.get(&run).is_some_and(|held| held.attempt() >= attempt)
            || self.settled.iter().any(|settled| settled.run == run && settled.attempt >= attempt);
        if is_repeat {
            return;
        }
        let cancel = CancellationToken::new();
        let (token, current_token) = watch::channel(assignment.token.clone());
        let control = Control {
            hub: self.runner.hub.clone(),
            cancel: cancel.clone(),
            shutdown: self.shutdown.clone(),
            token: current_token,
            activities: self.activity_sender.clone(),
        };
        let span = info_span!("run", id = %run, attempt, agent = %assignment.agent);
        self.hold(run, Held::Working { attempt, cancel, token });
        let (runner, board) = (self.runner.clone(), self.board.clone());
        let work = async move { board.listing((&assignment).into(), runner.run(assignment, control)).await };
        self.tasks.spawn(work.instrument(span));
    }

    fn task_ended(&mut self, joined: Result<Option<Entry>, JoinError>) {
        let Some(entry) = joined.expect("a run's task neither panics nor is aborted") else { return };
        match self.held.get_mut(&entry.finish.run) {
            Some(held) if held.attempt() == entry.finish.attempt => {
                *held = Held::Finished { entry: entry.into(), due: Instant::now() };
            }
            _ => entry.settle(),
        }
    }

    fn cancel(&mut self, cancelled: Attempt) {
        match self.find(&cancelled) {
            Some(Held::Working { cancel, .. }) => return cancel.cancel(),
            // Its own `finish` is on the way, and frees the slot whatever its outcome.
            Some(Held::Finished { entry, .. }) if !entry.inherited => return,
            Some(Held::Finished { .. }) => drop(self.held.remove(&cancelled.run)),
            None => {}
        }
        remember(&mut self.to_release, cancelled.clone());
        remember(&mut self.settled, cancelled);
    }

    fn acknowledge(&mut self, finished: Attempt, accepted: bool) {
        if matches!(self.find(&finished), Some(Held::Finished { .. }))
            && let Some(Held::Finished { entry, .. }) = self.held.remove(&finished.run)
        {
            if accepted {
                info!(run = %finished.run, "the hub has the result");
            } else {
                warn!(run = %finished.run, "the hub no longer waits for this result; its work stays on its branch");
            }
            entry.settle();
            remember(&mut self.settled, finished);
        }
    }
}

fn remember(queue: &mut VecDeque<Attempt>, attempt: Attempt) {
    if queue.len() == REMEMBERED {
        queue.pop_front();
    }
    queue.push_back(attempt);
}
