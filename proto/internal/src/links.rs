//! A role's streams to the hubs: one to each replica, opened again whenever it is lost.
//!
//! Any hub can serve any instance. Each instance's traffic still goes to one, chosen by rendezvous
//! hashing, so that hubs do not wait on each other's locks and a lost replica moves only its share.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use agenthub_protocol::problem::Problem;
use agenthub_telemetry::metrics;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status, Streaming};

use crate::hubs::{Remote, Source};
use crate::{Channel, Hubs};

/// When this many messages wait for one hub, senders wait too.
const OUTGOING: usize = 256;
const OPEN_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const LOOK_UP_EVERY: Duration = Duration::from_secs(2);
/// How long a caller waits when there is no hub, and how long closing waits for the hubs' last words.
const PATIENCE: Duration = Duration::from_secs(2);

/// What a role hears from its links, each of which is known by its id.
pub enum News<Down> {
    Linked,
    Message(u64, Down),
    Lost(u64),
    /// A link could not be opened. It is tried again.
    Refused(Status),
}

pub struct Link<Up> {
    pub id: u64,
    pub channel: Channel,
    pub sender: mpsc::Sender<Up>,
    address: Option<SocketAddr>,
}

struct Live<Up> {
    link: Arc<Link<Up>>,
    wants_no_work: bool,
}

/// Dropping it closes the streams.
pub struct Links<Up> {
    live: watch::Receiver<Vec<Live<Up>>>,
    closing: CancellationToken,
}

struct Keeper<Up, Open, Hear> {
    live: watch::Sender<Vec<Live<Up>>>,
    next_id: AtomicU64,
    closing: CancellationToken,
    open: Open,
    hear: Hear,
}

impl<Up: Send + 'static> Links<Up> {
    /// `open` makes the role's `Link` call. `hear` must not wait.
    pub fn open<Down, Opening>(
        hubs: &Hubs,
        open: impl Fn(Channel, ReceiverStream<Up>) -> Opening + Send + Sync + 'static,
        hear: impl Fn(News<Down>) + Send + Sync + 'static,
    ) -> Self
    where
        Down: Default + PartialEq + Send + 'static,
        Opening: Future<Output = Result<Response<Streaming<Down>>, Status>> + Send + 'static,
    {
        let (sender, live) = watch::channel(Vec::new());
        let closing = CancellationToken::new();
        let keeper = Arc::new(Keeper {
            live: sender,
            next_id: AtomicU64::new(1),
            closing: closing.clone(),
            open,
            hear,
        });
        match hubs.0.clone() {
            Source::InProcess(channel) => {
                tokio::spawn(async move { keeper.keep(None, || Some(channel.clone())).await })
            }
            Source::Remote(remote) => tokio::spawn(keeper.keep_all(remote)),
        };
        Self { live, closing }
    }

    pub fn any(&self) -> bool {
        !self.live.borrow().is_empty()
    }

    /// The hub for an instance.
    pub async fn pick(&self, instance_name: &str) -> Result<Arc<Link<Up>>, Problem> {
        let best = |live: &[Live<Up>]| {
            let best =
                live.iter().max_by_key(|it| (!it.wants_no_work, affinity(instance_name, it.link.address)));
            best.map(|it| it.link.clone())
        };
        if let Some(link) = best(&self.live.borrow()) {
            return Ok(link);
        }
        let mut live = self.live.clone();
        let linked = timeout(PATIENCE, live.wait_for(|live| !live.is_empty())).await;
        linked.ok().and_then(|live| best(&live.ok()?)).ok_or_else(Problem::unavailable)
    }

    /// That hub's channel, for a call that needs no stream.
    pub async fn channel(&self, instance_name: &str) -> Result<Channel, Problem> {
        Ok(self.pick(instance_name).await?.channel.clone())
    }

    pub fn all(&self) -> Vec<Arc<Link<Up>>> {
        self.live.borrow().iter().map(|it| it.link.clone()).collect()
    }

    pub fn by_id(&self, id: u64) -> Option<Arc<Link<Up>>> {
        self.live.borrow().iter().find(|it| it.link.id == id).map(|it| it.link.clone())
    }

    /// Ends the streams, and waits until the hubs have read what was sent.
    pub async fn close(&self) {
        self.closing.cancel();
        let mut live = self.live.clone();
        while live.changed().await.is_ok() {}
    }
}

impl<Up> Drop for Links<Up> {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}

impl<Up, Down, Open, Opening, Hear> Keeper<Up, Open, Hear>
where
    Up: Send + 'static,
    Down: Default + PartialEq + Send + 'static,
    Open: Fn(Channel, ReceiverStream<Up>) -> Opening + Send + Sync + 'static,
    Opening: Future<Output = Result<Response<Streaming<Down>>, Status>> + Send + 'static,
    Hear: Fn(News<Down>) + Send + Sync + 'static,
{
    /// A replica that leaves DNS keeps its link for as long as that works: it may be draining.
    async fn keep_all(self: Arc<Self>, remote: Arc<Remote>) {
        let wanted = watch::Sender::new(HashSet::new());
        let (mut kept, mut tasks) = (HashSet::new(), JoinSet::new());
        let look_up = async {
            loop {
                let addresses = remote.addresses().await;
                wanted.send_replace(addresses.clone());
                while let Some(Ok(ended)) = tasks.try_join_next() {
                    kept.remove(&ended);
                }
                for address in addresses.into_iter().filter(|address| kept.insert(*address)) {
                    let (keeper, remote, wanted) = (self.clone(), remote.clone(), wanted.subscribe());
                    let dial =
                        move || remote.channel(address).ok().filter(|_| wanted.borrow().contains(&address));
                    tasks.spawn(async move {
                        keeper.keep(Some(address), dial).await;
                        address
                    });
                }
                sleep(LOOK_UP_EVERY).await;
            }
        };
        self.closing.run_until_cancelled(look_up).await;
        // Not `join_all`, which panics if the runtime shuts down first.
        while tasks.join_next().await.is_some() {}
    }

    async fn keep(&self, address: Option<SocketAddr>, dial: impl Fn() -> Option<Channel>) {
        let mut complained = false;
        while let Some(channel) = dial() {
            let id = self.next_id.fetch_add(1, Ordering::Relaxed);
            let (sender, outgoing) = mpsc::channel(OUTGOING);
            let opening = timeout(OPEN_TIMEOUT, (self.open)(channel.clone(), ReceiverStream::new(outgoing)));
            let why = match self.closing.run_until_cancelled(opening).await {
                None => return,
                Some(Err(_)) => Status::deadline_exceeded("the hub did not answer"),
                Some(Ok(Err(why))) => {
                    (self.hear)(News::Refused(why.clone()));
                    why
                }
                Some(Ok(Ok(incoming))) => {
                    complained = false;
                    self.listen(Link { id, channel, sender, address }, incoming.into_inner()).await
                }
            };
            // A link within the process ends only when the process does.
            if let Some(hub) = address
                && !self.closing.is_cancelled()
                && !std::mem::replace(&mut complained, true)
            {
                tracing::warn!(%hub, why = why.message(), "no link to a hub; trying on");
            }

            if self.closing.run_until_cancelled(sleep(RETRY_AFTER)).await.is_none() {
                return;
            }
        }
    }

    /// Says why the link ended.
    async fn listen(&self, link: Link<Up>, mut incoming: Streaming<Down>) -> Status {
        let id = link.id;
        self.live.send_modify(|live| live.push(Live { link: Arc::new(link), wants_no_work: false }));
        metrics::hub_links(1);
        (self.hear)(News::Linked);
        let mut reading = std::pin::pin!(async {
            while let Some(message) = incoming.message().await? {
                if message == Down::default() {
                    self.live.send_modify(|live| {
                        live.iter_mut().for_each(|it| it.wants_no_work ^= it.link.id == id)
                    });
                } else {
                    (self.hear)(News::Message(id, message));
                }
            }
            Ok(())
        });
        let ended = self.closing.run_until_cancelled(&mut reading).await;
        // This drops the sender, which ends our side of the stream.
        self.live.send_modify(|live| live.retain(|it| it.link.id != id));
        metrics::hub_links(-1);
        let ended = match ended {
            Some(ended) => ended,
            None => timeout(PATIENCE, reading).await.unwrap_or(Ok(())),
        };
        (self.hear)(News::Lost(id));
        ended.err().unwrap_or_else(|| Status::unavailable("the hub ended the link"))
    }
}

/// The same in every process of one build. Where two builds disagree, it costs only some waiting.
fn affinity(instance_name: &str, hub: Option<SocketAddr>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (instance_name, hub).hash(&mut hasher);
    hasher.finish()
}
