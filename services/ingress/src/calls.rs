//! Many calls at once over each hub's one stream, matched with their replies by number.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use agenthub_protocol::problem::Problem;
use agenthub_rpc::call::{Act, Request};
use agenthub_rpc::ingress_client::IngressClient;
use agenthub_rpc::{Answer, Call, DEADLINE, Hubs, Links, News, Reply, reply};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

pub(crate) struct Calls {
    pub links: Links<Call>,
    waiting: Arc<Waiting>,
    next_id: AtomicU64,
}

/// By link and call.
type Waiters = HashMap<(u64, u64), oneshot::Sender<reply::Result>>;

#[derive(Default)]
struct Waiting(Mutex<Waiters>);

impl Waiting {
    fn lock(&self) -> MutexGuard<'_, Waiters> {
        self.0.lock()
    }

    fn hear(&self, news: News<Reply>) {
        match news {
            News::Message(link, Reply { id, result: Some(result) }) => {
                self.lock().remove(&(link, id)).map(|waiter| waiter.send(result));
            }
            News::Lost(lost) => self.lock().retain(|(link, _), _| *link != lost),
            News::Linked | News::Refused(_) | News::Message(..) => {}
        }
    }
}

impl Calls {
    pub(crate) fn new(hubs: &Hubs) -> Self {
        let waiting = Arc::new(Waiting::default());
        let listener = waiting.clone();
        let open = |channel, calls| async { IngressClient::new(channel).link(calls).await };
        Self {
            links: Links::open(hubs, open, move |news| listener.hear(news)),
            waiting,
            next_id: AtomicU64::new(1),
        }
    }

    /// If its hub is lost meanwhile, a call that is safe to repeat goes to another.
    pub(crate) async fn call(&self, instance_name: &str, request: Request) -> Result<Answer, Problem> {
        let may_repeat = !matches!(request, Request::Act(Act { idempotency_key: None, .. }));
        let tries = async {
            match self.try_once(instance_name, request.clone()).await {
                None if may_repeat => self.try_once(instance_name, request).await,
                result => result,
            }
        };
        match tokio::time::timeout(DEADLINE, tries).await {
            Ok(Some(reply::Result::Answer(answer))) => Ok(answer),
            Ok(Some(reply::Result::ProblemJson(json))) => Err(agenthub_rpc::problem(&json)),
            Ok(None) | Err(_) => Err(Problem::unavailable()),
        }
    }

    async fn try_once(&self, instance_name: &str, request: Request) -> Option<reply::Result> {
        let link = self.links.pick(instance_name).await.ok()?;
        let place = link.sender.reserve().await.ok()?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (waiter, reply) = oneshot::channel();
        self.waiting.lock().insert((link.id, id), waiter);
        // If the link was lost just before that, nothing else would take the entry out again.
        if self.links.by_id(link.id).is_none() {
            self.waiting.lock().remove(&(link.id, id));
        }
        place.send(Call { id, request: Some(request) });
        reply.await.ok()
    }
}
