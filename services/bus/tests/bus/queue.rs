use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use agenthub_bus::{NatsConfig, RunQueue, Unavailable};
use async_nats::jetstream;
use async_nats::jetstream::stream::{ClusterInfo, Stream};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::servers::{Server, free_address, until};

const STREAM: &str = "AGENTHUB_RUNS";

/// A hub's use of the queue: it publishes, and records what it consumes.
pub struct Hub {
    pub queue: RunQueue,
    received: Arc<Mutex<Vec<(i64, Bytes)>>>,
    stop: CancellationToken,
    consumer: AbortOnDropHandle<()>,
}

impl Hub {
    pub async fn new(config: &NatsConfig) -> Self {
        let queue = RunQueue::connect(config).await.unwrap().unwrap();
        let (received, stop) = (Arc::new(Mutex::new(Vec::new())), CancellationToken::new());
        let consumer = AbortOnDropHandle::new(tokio::spawn({
            let (queue, received, stop) = (queue.clone(), received.clone(), stop.clone());
            async move { queue.consume(stop, |batch| async { received.lock().extend(batch) }).await }
        }));
        Self { queue, received, stop, consumer }
    }

    /// Waits until a new message gets through each partition to this hub.
    pub async fn works(&self) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let probe = Bytes::from(format!("probe {}", NEXT.fetch_add(1, Ordering::Relaxed)));
        for instance in -4..0 {
            until("a message gets through", async || {
                self.queue.publish(instance, probe.clone()).await.ok();
                self.received.lock().contains(&(instance, probe.clone()))
            })
            .await;
        }
    }

    /// Without the probes.
    fn received(&self) -> Vec<(i64, Bytes)> {
        self.received.lock().iter().filter(|(instance, _)| *instance >= 0).cloned().collect()
    }

    fn fails_at_once(&self) -> bool {
        self.queue.publish(-1, Bytes::new()).now_or_never() == Some(Err(Unavailable))
    }
}

async fn admin(server: &Server) -> jetstream::Context {
    jetstream::new(async_nats::connect(server.address.to_string()).await.unwrap())
}

async fn stream(server: &Server) -> Stream {
    admin(server).await.get_stream(STREAM).await.unwrap()
}

/// A queue that takes messages, and that nobody reads.
async fn unread(server: &Server) -> RunQueue {
    let queue = RunQueue::connect(&server.nats_config()).await.unwrap().unwrap();
    until("the queue is there", async || queue.publish(-1, Bytes::new()).await.is_ok()).await;
    queue
}

async fn three_nodes(replicas: usize) -> (Vec<Server>, NatsConfig) {
    let peers = [free_address(), free_address(), free_address()];
    let routes = peers.map(|peer| format!("\"nats://{peer}\"")).join(",");
    let nodes = peers.iter().enumerate().map(|(n, peer)| {
        let config =
            format!("server_name: n{n}\ncluster {{ name: test, listen: {peer}, routes: [{routes}] }}");
        Server::nats(&config).started()
    });
    let nodes = join_all(nodes).await;
    let urls = nodes.iter().flat_map(|node| node.nats_config().urls).collect();
    (nodes, NatsConfig { urls, replicas, ..Default::default() })
}

/// Waits until the stream and each consumer have three current copies, and returns the number of the
/// node that leads the stream. Each is replicated by itself, and none survives a loss before that.
async fn leader_of_three(node: &Server) -> usize {
    let leader_if_whole = |cluster: Option<ClusterInfo>| {
        cluster.filter(|it| it.replicas.iter().filter(|peer| peer.current).count() == 2)?.leader
    };
    let (admin, mut leader) = (admin(node).await, None);
    until("three nodes hold the stream and its consumers", async || {
        let Ok(stream) = admin.get_stream(STREAM).await else { return false };
        leader = leader_if_whole(stream.cached_info().cluster.clone());
        let consumers =
            (0..4).map(async |partition| stream.consumer_info(format!("dispatch-{partition}")).await);
        let mut consumers = join_all(consumers).await.into_iter();
        leader.is_some() && consumers.all(|it| it.is_ok_and(|it| leader_if_whole(it.cluster).is_some()))
    })
    .await;
    leader.unwrap()[1..].parse().unwrap()
}

#[tokio::test]
async fn hubs_share_the_messages_and_each_arrives_once() {
    let server = Server::nats("").started().await;
    let config = server.nats_config();
    let (one, other) = tokio::join!(Hub::new(&config), Hub::new(&config));
    tokio::join!(one.works(), other.works());

    let sent: Vec<(i64, Bytes)> = (0..300).map(|n| (n / 3, Bytes::from(format!("{n:03}")))).collect();
    for messages in sent.chunks(20) {
        let acks = join_all(messages.iter().map(|(id, payload)| one.queue.publish(*id, payload.clone())));
        assert!(acks.await.iter().all(Result::is_ok));
    }
    let received = || [one.received(), other.received()].concat();
    until("all arrive", async || received().len() >= sent.len()).await;
    let mut received = received();
    received.sort();
    assert_eq!(received, sent);
    assert!(!one.received().is_empty() && !other.received().is_empty());
}

#[tokio::test]
async fn what_has_arrived_is_one_batch_and_is_acked_after_it_is_handled() {
    let server = Server::nats("").started().await;
    let queue = unread(&server).await;
    let stream = stream(&server).await;
    join_all((0..100).map(|_| queue.publish(0, Bytes::new()))).await;
    let acked = async || stream.consumer_info("dispatch-0").await.unwrap().ack_floor.consumer_sequence;

    let (stop, sizes) = (CancellationToken::new(), Mutex::new(Vec::new()));
    let handle = |batch: Vec<(i64, Bytes)>| async {
        let handled: usize = sizes.lock().iter().sum();
        assert!(acked().await <= handled as u64);
        let size = batch.into_iter().filter(|(instance, _)| *instance == 0).count();
        sizes.lock().push(size);
        if handled + size == 100 {
            stop.cancel();
        }
    };
    tokio::join!(queue.consume(stop.clone(), handle), until("all are acked", async || acked().await == 100));
    assert!(sizes.lock().len() < 20, "{sizes:?}");
}

#[tokio::test]
async fn one_instance_cannot_fill_the_queue() {
    let server = Server::nats("").started().await;
    let queue = unread(&server).await;
    let mut accepted = 0;
    for _ in 0..20 {
        accepted += join_all((0..32).map(|_| queue.publish(8, Bytes::new()))).await.iter().flatten().count();
    }
    assert_eq!(accepted, 512);
    assert_eq!(queue.publish(8, vec![0; 2 << 20].into()).await, Err(Unavailable));
    assert_eq!(queue.publish(12, Bytes::new()).await, Ok(()), "a neighbour in the same partition");

    let mut stream = stream(&server).await;
    until("unread messages expire", async || stream.info().await.unwrap().state.messages == 0).await;
    assert_eq!(queue.publish(8, Bytes::new()).await, Ok(()));
}

#[tokio::test]
async fn a_stopped_hub_leaves_the_messages_to_the_others() {
    let server = Server::nats("").started().await;
    let (leaving, staying) = (Hub::new(&server.nats_config()).await, Hub::new(&server.nats_config()).await);
    tokio::join!(leaving.works(), staying.works());
    leaving.stop.cancel();
    leaving.consumer.await.unwrap();

    for instance in 0..40 {
        staying.queue.publish(instance, Bytes::new()).await.unwrap();
    }
    until("all arrive", async || staying.received().len() == 40).await;
}

#[tokio::test]
async fn the_server_may_come_late_freeze_and_come_back_empty() {
    let mut server = Server::nats("");
    let hub = Hub::new(&server.nats_config()).await;
    assert!(hub.fails_at_once());
    server.start().await;
    hub.works().await;

    server.signal(Signal::STOP);
    until("a publish fails", async || hub.queue.publish(-1, Bytes::new()).await.is_err()).await;
    assert!(hub.fails_at_once());
    server.signal(Signal::CONT);
    hub.works().await;

    server.start().await;
    hub.works().await;
}

#[tokio::test]
async fn a_deleted_stream_or_consumer_is_made_again() {
    let server = Server::nats("").started().await;
    let hub = Hub::new(&server.nats_config()).await;
    hub.works().await;
    stream(&server).await.delete_consumer("dispatch-2").await.unwrap();
    hub.works().await;
    admin(&server).await.delete_stream(STREAM).await.unwrap();
    hub.works().await;
}

#[tokio::test]
async fn a_consumer_that_went_unnoticed_is_made_again() {
    let server = Server::nats("").started().await;
    let queue = unread(&server).await;
    let stream = stream(&server).await;
    stream.delete_consumer("dispatch-1").await.unwrap();
    tokio::select! {
        () = queue.consume(CancellationToken::new(), |_| async {}) => panic!("it stopped by itself"),
        () = until("the consumer is back", async || stream.consumer_info("dispatch-1").await.is_ok()) => {}
    }
}

#[tokio::test]
async fn an_idle_queue_stays_available() {
    let server = Server::nats("").started().await;
    let hub = Hub::new(&server.nats_config()).await;
    hub.works().await;
    // Longer than a consumer may be silent.
    let end = Instant::now() + Duration::from_secs(4);
    while Instant::now() < end {
        assert!(!hub.fails_at_once());
        sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn three_nodes_survive_the_loss_of_any_one_and_of_all() {
    let (mut nodes, config) = three_nodes(3).await;
    let hub = Hub::new(&config).await;
    hub.works().await;

    let leader = leader_of_three(&nodes[0]).await;
    nodes[leader].kill();
    hub.works().await;
    nodes[leader].start().await;
    hub.works().await;

    nodes.iter_mut().for_each(Server::kill);
    join_all(nodes.iter_mut().map(Server::start)).await;
    hub.works().await;
}

#[tokio::test]
async fn a_changed_number_of_replicas_is_applied() {
    let (mut nodes, config) = three_nodes(1).await;
    Hub::new(&config).await.works().await;
    let first_home = stream(&nodes[0]).await.cached_info().cluster.clone().unwrap().leader.unwrap();

    let hub = Hub::new(&NatsConfig { replicas: 3, ..config }).await;
    leader_of_three(&nodes[0]).await;
    hub.works().await;
    nodes[first_home[1..].parse::<usize>().unwrap()].kill();
    hub.works().await;
}
