//! Group commit: whatever arrives during one transaction makes up the next, with no timer.
//!
//! It runs in a task of its own, so a caller that goes away cannot leave a commit without its effects.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use agenthub_domain::command::{Answer, Command, DaemonReport, Timer};
use agenthub_domain::effect::{Effect, Push};
use agenthub_domain::record::InstanceId;
use agenthub_domain::rules::{self, Outcome, World};
use agenthub_protocol::frame::close::TRY_AGAIN;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_store::{Error, Locked, Transaction, Writer};
use agenthub_telemetry::metrics;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::backlog::Backlog;
use crate::dispatcher::Orders;
use crate::now;
use crate::peers::Peers;
use crate::sends::SendsUnderWay;
use crate::watchers::Watchers;

const QUEUE: usize = 1024;
/// In the backlog a command costs its text and this much, so one limit bounds both count and memory.
const COMMAND_COST: usize = 32 << 10;
const BACKLOG: usize = 1 << 30;
/// Past this, what an instance can send again is refused, which keeps room for everyone else.
const BACKLOG_PER_INSTANCE: usize = BACKLOG / 8;
const BATCH_COMMANDS: usize = 512;
const BATCH_BYTES: usize = 4 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Longer than another hub that stalls can hold a lock.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(12);

pub(crate) type Reply = Result<Answer, Problem>;

struct Job {
    instance: InstanceId,
    command: Command,
    reply: Option<oneshot::Sender<Reply>>,
}

/// The way in. Both methods wait while the queue is full.
#[derive(Clone)]
pub(crate) struct Commands(mpsc::Sender<Job>);

impl Commands {
    /// Answers after the commit.
    pub(crate) async fn call(&self, instance: InstanceId, command: Command) -> Reply {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(Job { instance, command, reply: Some(reply) }).await;
        answer.await.unwrap_or_else(|_| Err(Problem::unavailable()))
    }

    /// Queues a command whose answer nobody needs. Commands take effect in the order they are queued.
    pub(crate) async fn tell(&self, instance: InstanceId, command: Command) {
        let _ = self.0.send(Job { instance, command, reply: None }).await;
    }
}

pub(crate) struct Committer {
    writer: Writer,
    peers: Arc<Peers>,
    queue: mpsc::Receiver<Job>,
    backlog: Backlog<Job>,
    orders: Orders,
    watchers: Arc<Watchers>,
    sends: SendsUnderWay,
    /// Reports that failed to commit and that nobody will repeat.
    retries: Vec<Job>,
    retry_at: Instant,
}

/// Jobs by instance, in the order in which instances are locked.
type Batch = BTreeMap<InstanceId, Vec<Job>>;

enum Failure {
    /// Nothing was written, and one of the jobs may be the cause.
    InBatch(Error),
    /// The database is away, or the commit may have happened after all.
    Outside(Error),
}

impl Committer {
    pub(crate) fn new(
        writer: Writer,
        peers: Arc<Peers>,
        orders: Orders,
        watchers: Arc<Watchers>,
    ) -> (Commands, Self) {
        let (sender, queue) = mpsc::channel(QUEUE);
        let (backlog, sends, retries, retry_at) =
            (Backlog::new(), SendsUnderWay::default(), Vec::new(), Instant::now());
        (Commands(sender), Self { writer, peers, queue, backlog, orders, watchers, sends, retries, retry_at })
    }

    pub(crate) fn start_with(&mut self, commands: impl Iterator<Item = (InstanceId, Command)>) {
        commands.for_each(|(instance, command)| self.admit(Job { instance, command, reply: None }));
    }

    pub(crate) async fn run(mut self, stop: CancellationToken) {
        while let Some(jobs) = self.gather(&stop).await {
            let mut pending = vec![jobs];
            while let Some(mut jobs) = pending.pop() {
                let mut batch = Batch::new();
                jobs.drain(..).for_each(|job| batch.entry(job.instance).or_default().push(job));
                let started = Instant::now();
                let committed = timeout(COMMIT_TIMEOUT, self.commit(&batch))
                    .await
                    .unwrap_or(Err(Failure::Outside(Error::Timeout)));
                metrics::commit(batch.values().map(Vec::len).sum(), started.elapsed(), committed.is_ok());
                let failure = match committed {
                    Ok(outcomes) => {
                        self.settle(batch, outcomes);
                        continue;
                    }
                    Err(failure) => failure,
                };
                jobs.extend(batch.into_values().flatten());
                match failure {
                    // Halving finds the culprit in a few steps, and keeps the order.
                    Failure::InBatch(_) if jobs.len() > 1 => {
                        pending.extend([jobs.split_off(jobs.len() / 2), jobs])
                    }
                    Failure::InBatch(error) | Failure::Outside(error) => {
                        tracing::error!(%error, commands = jobs.len(), "cannot commit");
                        jobs.into_iter().for_each(|job| self.give_up(job));
                    }
                }
            }
        }
    }

    /// Waits for work, then takes all that is there. `None` once stopped and drained.
    async fn gather(&mut self, stop: &CancellationToken) -> Option<Vec<Job>> {
        while self.backlog.is_empty() {
            tokio::select! {
                biased;
                () = stop.cancelled(), if !self.queue.is_closed() => self.queue.close(),
                job = self.queue.recv() => self.admit(job?),
                () = sleep_until(self.retry_at), if !self.retries.is_empty() => self.admit_retries(),
            }
        }
        if stop.is_cancelled() {
            self.queue.close();
        } else if !self.retries.is_empty() && self.retry_at <= Instant::now() {
            self.admit_retries();
        }
        while self.backlog.cost() < BACKLOG
            && let Ok(job) = self.queue.try_recv()
        {
            self.admit(job);
        }
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        while jobs.len() < BATCH_COMMANDS
            && bytes < BATCH_BYTES
            && let Some(job) = self.backlog.pop()
        {
            if let Command::Delivered { platform, delivery, .. } = &job.command {
                self.sends.ended(job.instance, *platform, delivery);
            }
            bytes += job.command.weight();
            jobs.push(job);
        }
        Some(jobs)
    }

    fn admit(&mut self, job: Job) {
        if self.backlog.cost_of(job.instance) >= BACKLOG_PER_INSTANCE && job.command.may_be_refused() {
            let refusal =
                Problem::new(Code::RateLimited, "this instance sends faster than the hub can commit");
            job.reply.map(|reply| reply.send(Err(refusal)));
        } else {
            let cost = COMMAND_COST + job.command.weight();
            self.backlog.push(job.instance, job, cost);
        }
    }

    fn admit_retries(&mut self) {
        std::mem::take(&mut self.retries).into_iter().for_each(|job| self.admit(job));
    }

    async fn commit(&mut self, batch: &Batch) -> Result<Vec<(InstanceId, Option<Outcome>)>, Failure> {
        let instances: Vec<_> = batch.keys().copied().collect();
        let mut transaction = self.writer.begin(&instances).await.map_err(|error| match error {
            Error::Database(_) | Error::Timeout => Failure::Outside(error),
            _ => Failure::InBatch(error),
        })?;
        self.decide(&mut transaction, batch).await.map_err(Failure::InBatch)?;
        self.writer.commit(transaction).await.map_err(Failure::Outside)
    }

    async fn decide(&mut self, transaction: &mut Transaction, batch: &Batch) -> Result<(), Error> {
        let world = World { now: now(), ..self.peers.world() };
        // One seed serves all passes: a row whose key depends on it would otherwise be missed for ever.
        let world_of = |locked: &Locked| World {
            seed: rand::random(),
            sends_under_way: self.sends.count(locked.id, world.now),
            ..world.clone()
        };
        let worlds: Vec<_> = transaction.locked.iter().map(world_of).collect();
        loop {
            let mut all_decided = true;
            for (locked, world) in
                transaction.locked.iter_mut().zip(&worlds).filter(|(it, _)| it.outcome.is_none())
            {
                let commands: Vec<_> = batch[&locked.id].iter().map(|job| &job.command).collect();
                // An import can bring rows that no rule expects, and they must stop no other instance.
                let decide =
                    AssertUnwindSafe(|| rules::decide(&locked.instance, &mut locked.rows, world, &commands));
                locked.outcome = catch_unwind(decide).map_err(|_| Error::Corrupt("an instance"))?;
                all_decided &= locked.outcome.is_some();
            }
            if all_decided {
                return transaction.write(world.now).await;
            }
            transaction.load_missed(world.now).await?;
        }
    }

    /// Carries out the effects, then answers.
    fn settle(&mut self, mut batch: Batch, outcomes: Vec<(InstanceId, Option<Outcome>)>) {
        for job in batch.values().flatten() {
            if let Command::Daemon { socket, report: DaemonReport::Disconnected(_) } = &job.command {
                self.orders.forget(job.instance, socket);
            }
        }
        let now = now();
        for (instance, outcome) in outcomes {
            let (Some(outcome), Some(jobs)) = (outcome, batch.remove(&instance)) else { continue };
            outcome.decisions.iter().for_each(|decision| metrics::decision(&decision.kind));
            for effect in outcome.effects {
                match effect {
                    Effect::Push(socket, push) => self.orders.push(instance, &socket, push),
                    Effect::Send(shipment) => {
                        if let Some(lease) = self.peers.send(instance, &shipment, now) {
                            self.sends.started(
                                instance,
                                shipment.platform.id,
                                shipment.callback.id.clone(),
                                now + lease,
                            );
                        }
                    }
                    Effect::Show(run, live) => self.watchers.show(instance, &run, live),
                    Effect::Continue(timer) => {
                        self.admit(Job { instance, command: Command::Timer(timer), reply: None })
                    }
                }
            }
            self.orders.flush();
            for (reply, answer) in jobs.into_iter().map(|job| job.reply).zip(outcome.answers) {
                reply.map(|reply| reply.send(answer));
            }
        }
        // What is left was for instances that do not exist.
        for reply in batch.into_values().flatten().filter_map(|job| job.reply) {
            let _ = reply.send(Err(Problem::no_instance()));
        }
    }

    /// Dropping a job tells its caller to try again. These are the jobs that have no such caller.
    fn give_up(&mut self, job: Job) {
        match &job.command {
            Command::Daemon { socket, report: DaemonReport::Hello { .. }, .. } => {
                let reason = "the hub cannot take connections now";
                self.orders.push(
                    job.instance,
                    socket,
                    Push::Close { code: TRY_AGAIN, reason, after: Duration::ZERO },
                );
            }
            Command::Daemon { report: DaemonReport::Disconnected(None), .. }
            | Command::Delivered { .. }
            | Command::Timer(Timer::FillSlots(_)) => {
                if self.retries.is_empty() {
                    self.retry_at = Instant::now() + RETRY_AFTER;
                }
                self.retries.push(job);
            }
            _ => {}
        }
    }
}
