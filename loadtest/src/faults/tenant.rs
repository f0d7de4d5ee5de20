//! One instance under test: its platform, which comments in a few threads at once, and its daemons.

use std::net::SocketAddr;
use std::time::Duration;

use agenthub_protocol::callback::{Callback, CallbackBody, Reply};
use agenthub_protocol::event::Event;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{DaemonSpec, DeliveryQuery, RunQuery, RunState};
use agenthub_sdk::{Owner, Platform};
use anyhow::{Context, Result, bail};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::daemon::Daemon;
use super::history::{History, Post, Step};
use super::stage::{Path, Stage};
use crate::endpoint::Endpoint;
use crate::platform::{self, Receiver};

const AGENT: &str = "claude";
const DAEMONS: [&str; 2] = ["laptop", "desktop"];
const THREADS_AT_ONCE: u32 = 3;
const COMMENTS_IN_A_THREAD: u32 = 20;

/// What all tenants share.
pub struct Audience<'a> {
    pub stage: &'a Stage,
    pub events_address: SocketAddr,
    pub daemons_address: SocketAddr,
    /// Makes the commenters stop after the comment that they are sending.
    pub enough: CancellationToken,
    pub commenters: TaskTracker,
}

pub struct Tenant {
    pub name: String,
    pub owner: Owner,
    pub history: History,
}

impl Tenant {
    pub async fn start(
        audience: &Audience<'_>,
        name: String,
        history: History,
        rng: &mut StdRng,
    ) -> Result<Self> {
        let Audience { stage, .. } = audience;
        let owner = stage.cluster.create_instance(&name, None).await?;
        platform::lift_wake_budget(&owner).await?;

        let agent: Name = AGENT.parse()?;
        for daemon in DAEMONS {
            let created =
                owner.put_daemon(&daemon.parse()?, &DaemonSpec { agents: [agent.clone()].into() }).await?;
            let daemon = Daemon {
                name: daemon.to_owned(),
                agent: agent.clone(),
                hub: Endpoint::plain(audience.daemons_address).reach(owner.hub())?,
                token: created.token.context("the new daemon has no token")?,
                history: history.clone(),
                rng: StdRng::from_rng(rng),
            };
            stage.parties.spawn(daemon.run());
        }

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let relay = stage.relay(Path::Callbacks, listener.local_addr()?).await?;
        let secret = platform::register(&owner, "tracker", relay).await?;
        let entrance = Endpoint::plain(audience.events_address).reach(owner.hub())?;
        let platform = Platform::new(entrance, secret.clone());
        let callbacks = history.clone();
        let record = move |callback| step_of(callback).map(|step| callbacks.record(step));
        Receiver::new(&stage.parties, [secret], record).listen(listener);

        for number in 0..THREADS_AT_ONCE {
            let commenter = Commenter {
                instance: name.clone(),
                number,
                platform: platform.clone(),
                history: history.clone(),
                rng: StdRng::from_rng(rng),
            };
            stage.parties.spawn(audience.commenters.track_future(commenter.run(audience.enough.clone())));
        }
        Ok(Self { name, owner, history })
    }

    /// Something that the hub has yet to finish. Work only moves forward, so it is looked for in that order.
    pub async fn unfinished(&self) -> Result<Option<String>> {
        for state in [RunState::Queued, RunState::Running] {
            let query = RunQuery { state: Some(state), limit: Some(1), ..RunQuery::default() };
            if let Some(run) = self.owner.runs(&query).await?.items.pop() {
                return Ok(Some(format!("{run:?}")));
            }
        }
        let mut deliveries =
            self.owner.deliveries(&DeliveryQuery { limit: Some(1), ..DeliveryQuery::default() }).await?;
        Ok(deliveries.items.pop().map(|delivery| format!("{delivery:?}")))
    }
}

fn step_of(callback: Callback) -> Result<Step> {
    let Callback { body, id, thread, run, .. } = callback;
    match (body, run) {
        (CallbackBody::Reply(Reply { notice: Some(notice), .. }), _) => Ok(Step::Notified { id, notice }),
        (CallbackBody::Reply(Reply { text, .. }) | CallbackBody::Status { value: text }, Some(run)) => {
            Ok(Step::Called { id, post: Post { thread: thread.to_string(), run, text } })
        }
        (body, _) => bail!("no agent posted {body:?}"),
    }
}

/// Writes in one thread after another, and sends each comment until it is accepted.
struct Commenter {
    instance: String,
    number: u32,
    platform: Platform,
    history: History,
    rng: StdRng,
}

impl Commenter {
    async fn run(mut self, enough: CancellationToken) -> Result<()> {
        for count in (0..).take_while(|_| !enough.is_cancelled()) {
            // Threads and ids are the same in every instance, so that a mix-up between two would show.
            let thread = format!("issue:{}-{}", self.number, count / COMMENTS_IN_A_THREAD);
            let text = format!("@{AGENT} comment {count} in {thread} of {}", self.instance);
            let mut event = Event::comment(thread.parse()?, platform::member()?, &text);
            event.id = Some(count.to_string().parse()?);
            self.history.record(Step::Sent { thread, text });
            self.send(&event).await?;
            // Comments in a burst merge.
            let longest_ms = if self.rng.random() { 20 } else { 1500 };
            sleep(Duration::from_millis(self.rng.random_range(0..longest_ms))).await;
        }
        Ok(())
    }

    async fn send(&self, event: &Event) -> Result<()> {
        loop {
            match self.platform.notify(event).await {
                Ok(mut answer) => {
                    let run =
                        answer.wakes.pop().and_then(|wake| wake.run).context("a comment woke nobody")?;
                    self.history.record(Step::Accepted {
                        text: event.text.clone().unwrap_or_default(),
                        run,
                        duplicate: answer.duplicate,
                    });
                    return Ok(());
                }
                Err(error) if error.is_transient() => {}
                Err(error) => {
                    self.history.record(Step::Rebuffed { how: format!("{:?}: {error:?}", event.text) })
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}
