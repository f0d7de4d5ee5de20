//! Streams one run to one watcher.
//!
//! All roles send an instance's traffic to the same hub, so this one sees the run's commits. It also
//! reads the run now and then, and so learns of an end that another hub's timers committed.

use std::time::Duration;

use agenthub_domain::effect::{Live, RunStanding};
use agenthub_domain::record::{InstanceId, Run};
use agenthub_domain::rules::Instance;
use agenthub_protocol::credential::Token;
use agenthub_protocol::id::RunId;
use agenthub_protocol::problem::Problem;
use agenthub_rpc::{WatchEvent, WatchRequest};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::{Service, unavailable};
use crate::ag_ui::Narrator;
use crate::now;
use crate::watchers::Watcher;

const LOOK_EVERY: Duration = Duration::from_secs(3);
const TOKEN_OUTLIVES_RUN_BY: Duration = Duration::from_hours(1);
const SLOWEST_READER: Duration = Duration::from_secs(60);

type Events = mpsc::Sender<Result<WatchEvent, Status>>;

impl Service {
    pub(super) async fn watch_run(
        &self,
        request: WatchRequest,
    ) -> Result<mpsc::Receiver<Result<WatchEvent, Status>>, Problem> {
        let (instance, id) = self.watched(&request).await?;
        // Before the run is read, so that nothing falls between the two.
        let watcher = self.watchers.watch(instance, id.clone())?;
        let run = self.read_watched(instance, &id).await?;
        let (events, stream) = mpsc::channel(1);
        let service = self.clone();
        tokio::spawn(async move {
            let narrate = service.narrate(&request, run, watcher, &events);
            tokio::select! {
                _ = narrate => {}
                () = events.closed() => {}
                () = service.stopped.cancelled() => {}
            }
        });
        Ok(stream)
    }

    async fn watched(&self, request: &WatchRequest) -> Result<(InstanceId, RunId), Problem> {
        let token = Token::new(&request.token);
        let run = |instance: &Instance| {
            instance.keys.check_watch_token(&token).ok_or_else(|| Problem::unauthorized("watch token"))
        };
        self.directory.admit(&request.instance_name, run).await
    }

    async fn read_watched(&self, instance: InstanceId, id: &RunId) -> Result<Run, Problem> {
        let run = self.store.tenant(instance).run(id).await.map_err(unavailable)?;
        let is_live = |run: &Run| run.ended_at.is_none_or(|at| now() < at + TOKEN_OUTLIVES_RUN_BY);
        run.filter(is_live).ok_or_else(|| Problem::unauthorized("watch token"))
    }

    async fn narrate(
        &self,
        request: &WatchRequest,
        run: Run,
        mut watcher: Watcher,
        events: &Events,
    ) -> Option<()> {
        let (mut narrator, started) = Narrator::begin(&run);
        let (mut next, mut read) = (vec![started], Some(run));
        loop {
            // What this hub committed comes first, since it may hold the answer of a run that has ended.
            let live = match (watcher.news.is_empty().then(|| read.take()).flatten(), &next[..]) {
                (Some(run), _) => Some(Live::Standing(RunStanding::of(&run, now()))),
                (None, [_, ..]) => None,
                (None, []) => tokio::select! {
                    news = watcher.news.recv() => match news {
                        Ok(live) => {
                            read = read.filter(|_| !matches!(live, Live::Standing(_)));
                            Some(live)
                        }
                        Err(RecvError::Lagged(_)) => None,
                        Err(RecvError::Closed) => return None,
                    },
                    () = sleep(LOOK_EVERY) => {
                        let (instance, id) = self.watched(request).await.ok()?;
                        read = Some(self.read_watched(instance, &id).await.ok()?);
                        // The commit that was just read may not have reached its watchers yet.
                        sleep(Duration::from_millis(100)).await;
                        None
                    }
                },
            };
            next.extend(live.into_iter().flat_map(|live| narrator.tell(live)));
            for event in next.drain(..) {
                timeout(SLOWEST_READER, events.send(Ok(WatchEvent { json: event.to_string() })))
                    .await
                    .ok()?
                    .ok()?;
            }
            if narrator.is_over() {
                return Some(());
            }
        }
    }
}
