//! Random batches of mentions, results, cancellations, crashes and lost messages. Whatever happens,
//! the rows stay consistent, and once things calm down every mention has been answered, in order.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use agenthub_domain::command::{Answer, Change, Command, DaemonReport};
use agenthub_domain::effect::Push;
use agenthub_domain::record::Run;
use agenthub_protocol::callback::CallbackBody;
use agenthub_protocol::frame::{Attempt, Finish, HubFrame, Outcome};
use agenthub_protocol::id::{DeliveryId, RunId};
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::RunState;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use crate::simulator::{Simulator, change, failure};

const DAEMONS: usize = 2;

#[derive(Default)]
struct Laptop {
    socket: Option<u64>,
    holds: BTreeMap<RunId, u32>,
}

struct Story {
    hub: Simulator,
    rng: StdRng,
    laptops: [Laptop; DAEMONS],
    counter: usize,
    /// The run that each accepted comment went to, and the runs that carried it to a daemon.
    accepted: Vec<(Key, RunId)>,
    offered: HashSet<(Key, RunId)>,
    received: HashSet<DeliveryId>,
    latest_in_thread: HashMap<Key, DeliveryId>,
    /// Replies and final notices, by run.
    endings: HashMap<RunId, usize>,
}

#[test]
fn every_mention_is_answered_once_and_in_order() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut story = Story {
            hub: Simulator::new(DAEMONS),
            rng: StdRng::seed_from_u64(seed),
            laptops: Default::default(),
            counter: 0,
            accepted: Vec::new(),
            offered: HashSet::new(),
            received: HashSet::new(),
            latest_in_thread: HashMap::new(),
            endings: HashMap::new(),
        };
        (0..40).for_each(|_| story.troubled_step());
        (0..40).for_each(|_| story.calm_step());
        story.check_the_ending();
    }
}

impl Story {
    fn troubled_step(&mut self) {
        let (mut batch, mut comments) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.random_range(1..8) {
            let laptop = self.rng.random_range(0..DAEMONS);
            self.counter += 1;
            match self.rng.random_range(0..12) {
                0..4 => {
                    comments.push(self.counter.to_string().parse().unwrap());
                    batch.push(self.hub.mention(self.rng.random_range(0..12), self.counter));
                }
                4..7 => batch.extend(self.results(laptop).into_iter().choose(&mut self.rng)),
                7 => batch.push(self.connect(laptop)),
                8 => {
                    self.laptops[laptop].holds.clear();
                    batch.push(self.connect(laptop));
                }
                9 => {
                    let socket = self.laptops[laptop].socket.take();
                    batch.extend(
                        socket
                            .map(|socket| self.hub.report(laptop, socket, DaemonReport::Disconnected(None))),
                    );
                }
                10 => {
                    let run = self.accepted.iter().choose(&mut self.rng);
                    batch.extend(run.map(|(_, run)| change(Change::CancelRun(run.clone()))));
                }
                _ => batch.extend(self.receive_callbacks(0.3)),
            }
        }
        let answers = self.hub.commit(batch).into_iter();
        let runs = answers.filter_map(|it| {
            if let Ok(Answer::Event { accepted: mut it, .. }) = it { it.wakes.remove(0).run } else { None }
        });
        self.accepted.extend(comments.into_iter().zip(runs));
        self.hub.wait(Duration::from_secs(self.rng.random_range(0..8)));
        self.receive_frames(0.2);
        self.check_rows();
    }

    fn calm_step(&mut self) {
        let mut batch = self.receive_callbacks(0.0);
        for laptop in 0..DAEMONS {
            if self.laptops[laptop].socket.is_none() {
                self.counter += 1;
                batch.push(self.connect(laptop));
            }
            batch.extend(self.results(laptop));
        }
        self.hub.commit(batch);
        self.hub.wait(Duration::from_secs(300));
        self.receive_frames(0.0);
        self.check_rows();
    }

    fn connect(&mut self, laptop: usize) -> Command {
        let Laptop { socket, holds } = &mut self.laptops[laptop];
        let running = holds.iter().map(|(run, &attempt)| Attempt { run: run.clone(), attempt });
        self.hub.hello(laptop, *socket.insert(self.counter as u64), running.collect())
    }

    fn results(&self, laptop: usize) -> Vec<Command> {
        let Laptop { socket: Some(socket), holds } = &self.laptops[laptop] else { return Vec::new() };
        let finish = |(run, &attempt): (&RunId, _)| {
            let finish = Finish {
                text: Some(format!("done {run}")),
                ..Finish::new(run.clone(), attempt, Outcome::Completed)
            };
            self.hub.report(laptop, *socket, DaemonReport::Finish(finish))
        };
        holds.iter().map(finish).collect()
    }

    fn receive_frames(&mut self, loss: f64) {
        for (socket, push) in self.hub.pushes.drain(..) {
            let Some(laptop) = self.laptops.iter_mut().find(|laptop| laptop.socket == Some(socket)) else {
                continue;
            };
            match push {
                _ if self.rng.random_bool(loss) => {}
                Push::Offer { assignment, .. } => {
                    let comments =
                        assignment.messages.unwrap().into_iter().map(|comment| comment.id.unwrap());
                    self.offered.extend(comments.map(|comment| (comment, assignment.run.clone())));
                    laptop.holds.insert(assignment.run, assignment.attempt);
                }
                // A laptop that never saw the offer has nothing to stop, and says so like any other.
                Push::Frame(HubFrame::Cancel(Attempt { run, attempt })) => {
                    _ = laptop.holds.entry(run).or_insert(attempt)
                }
                Push::Frame(HubFrame::Finished { run, attempt, .. })
                    if laptop.holds.get(&run) == Some(&attempt) =>
                {
                    laptop.holds.remove(&run);
                }
                _ => {}
            }
        }
    }

    fn receive_callbacks(&mut self, trouble: f64) -> Vec<Command> {
        let mut reports = Vec::new();
        for send in std::mem::take(&mut self.hub.sends) {
            if self.rng.random_bool(trouble) {
                reports.push(self.hub.delivered(&send, failure(false)));
                continue;
            }
            let callback = &send.0;
            if self.received.insert(callback.id.clone()) {
                let before = self.latest_in_thread.insert(callback.thread.clone(), callback.id.clone());
                assert!(before < Some(callback.id.clone()), "a callback overtook another");
                let CallbackBody::Reply(reply) = &callback.body else { panic!() };
                *self.endings.entry(callback.run.clone().unwrap()).or_default() +=
                    usize::from(reply.notice.as_deref() != Some("offline"));
            }
            if !self.rng.random_bool(trouble) {
                reports.push(self.hub.delivered(&send, None));
            }
        }
        reports
    }

    fn check_rows(&self) {
        let database = &self.hub.database;
        for run in database.runs.values() {
            let place = database.sessions[&run.session_key()].runs.iter().position(|id| *id == run.id);
            assert_eq!(place.is_some(), run.ended_at.is_none() || run.holder().is_some(), "{run:?}");
            assert_eq!(
                place == Some(0),
                run.queue.is_some() || run.holder().is_some(),
                "one active run: {run:?}"
            );
            assert_eq!(
                run.holder(),
                database.links.iter().find(|(_, link)| link.held.contains(&run.id)).map(|(id, _)| *id)
            );
            assert!(run.due_at.is_some() || run.state == RunState::Completed, "no timer: {run:?}");
        }
        let standing = &self.hub.instance.standing;
        let waiting = database.runs.values().filter(|run| run.state == RunState::Queued).count();
        let texts = database.runs.values().map(|run| run.input_bytes);
        let stored: usize = texts.chain(database.deliveries.values().map(|it| it.text_bytes)).sum();
        assert_eq!((standing.waiting_runs, standing.stored_bytes), (waiting as i64, stored as i64));
        for (daemon, link) in &database.links {
            assert!(link.held.len() <= link.slots as usize);
            let could_take =
                |run: &&Run| run.queue.as_ref().is_some_and(|it| it.daemon.is_none_or(|it| it == *daemon));
            let is_idle = link.socket.is_some() && link.held.len() < link.slots as usize;
            assert!(
                !is_idle || database.runs.values().find(could_take).is_none(),
                "work waits beside a free slot"
            );
        }
    }

    fn check_the_ending(&self) {
        let database = &self.hub.database;
        assert!(self.accepted.len() > 20);
        assert!(database.deliveries.is_empty() && database.callbacks.is_empty());
        for accepted @ (_, id) in &self.accepted {
            let run = &database.runs[id];
            assert_eq!(self.endings.get(id), Some(&1), "{run:?}");
            if run.state == RunState::Completed {
                assert!(self.offered.contains(accepted), "a merged comment was dropped: {run:?}");
                assert!(database.inputs.keys().all(|input| input.run != *id));
            }
        }
    }
}
