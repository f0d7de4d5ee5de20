//! Keeps a connector's sockets and polls going, and tells the hub how each part of it is doing.

use std::collections::HashMap;
use std::time::Duration;

use agenthub_protocol::event::AnyEvent;
use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::site::{Bot, Site};
use crate::{Error, Result};

/// Within the 7 days for which the hub knows a duplicate.
const LONGEST_CATCH_UP: Duration = Duration::from_hours(6 * 24);
const CHECK_ACCOUNTS_EVERY_SECS: u32 = 15 * 60;
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(60);
const LONGEST_WAIT_ON_REQUEST: Duration = Duration::from_hours(1);

pub type Cursors = HashMap<String, String>;

/// A connector's way to its instance.
#[async_trait]
pub trait Inbox: Sync {
    /// Returns after the commit. Sending an event twice is harmless.
    async fn submit(&self, events: Vec<AnyEvent>) -> Result<()>;
    /// Saves these, and gives every cursor. An empty fault says that the part works.
    async fn report(&self, cursors: Cursors, faults: HashMap<String, String>) -> Result<Cursors>;
}

pub(crate) struct Listener<'a> {
    pub site: &'a Site,
    pub inbox: &'a dyn Inbox,
}

impl Site {
    /// Never returns.
    pub async fn listen(&self, inbox: &dyn Inbox) {
        let listener = Listener { site: self, inbox };
        let accounts = join_all(self.bots.iter().map(|bot| listener.watch_account(bot)));
        tokio::join!(self.platform.listen(&listener), accounts, std::future::pending::<()>());
    }
}

pub(crate) async fn report(inbox: &dyn Inbox, part: &str, fault: Option<&Error>) -> Result<()> {
    let fault = fault.map(ToString::to_string).unwrap_or_default();
    inbox.report(Cursors::new(), [(part.to_owned(), fault)].into()).await.map(drop)
}

/// In Unix milliseconds: where to read on from, which is never before the connector was set up.
pub(crate) fn resume_at(cursors: &Cursors, key: &str) -> i64 {
    let read = |key: &str| cursors.get(key).and_then(|it| it.parse::<i64>().ok());
    let earliest = (jiff::Timestamp::now() - LONGEST_CATCH_UP).as_millisecond();
    read(key).max(read("since")).unwrap_or(0).max(earliest)
}

impl Listener<'_> {
    pub(crate) async fn cursors(&self) -> Result<Cursors> {
        self.inbox.report(Cursors::new(), HashMap::new()).await
    }

    /// Call it only once the events before the cursor are submitted.
    pub(crate) async fn save(&self, key: &str, cursor: impl ToString) -> Result<()> {
        self.inbox.report([(key.to_owned(), cursor.to_string())].into(), HashMap::new()).await.map(drop)
    }

    pub(crate) async fn works(&self, part: &str) -> Result<()> {
        report(self.inbox, part, None).await
    }

    /// Does `round` for ever, with a `pause` after each, and a rest that grows after each failure.
    /// A round gets the cursors, so none starts while the instance is not live here.
    pub(crate) async fn repeat<F>(&self, part: &str, pause: Duration, round: impl Fn(Cursors) -> F)
    where
        F: Future<Output = Result<()>> + Send,
    {
        let mut rest = FIRST_REST;
        loop {
            let started = Instant::now();
            let outcome = Box::pin(async { round(self.cursors().await?).await }).await;
            let outcome = self.site.forget_if_unauthorized(outcome);
            if !matches!(outcome, Err(Error::Hub)) {
                let _ = report(self.inbox, part, outcome.as_ref().err()).await;
            }
            if started.elapsed() > LONGEST_REST || (outcome.is_ok() && !pause.is_zero()) {
                rest = FIRST_REST;
            }
            let wait = match outcome {
                Ok(()) if !pause.is_zero() => pause,
                // A socket that ended in good order rests too, or a server could make it spin.
                outcome => {
                    let asked = outcome.err().and_then(|it| it.retry_after_secs()).map(Duration::from_secs);
                    let longest = self
                        .site
                        .spec
                        .poll_secs
                        .map_or(LONGEST_REST.max(pause), |secs| Duration::from_secs(secs.into()));
                    let wait = rest.max(asked.unwrap_or_default().min(LONGEST_WAIT_ON_REQUEST));
                    rest = (2 * rest).min(longest);
                    wait
                }
            };
            // So that those which one outage hit do not all come back at once.
            sleep(wait.mul_f64(rand::random_range(1.0..1.2))).await;
        }
    }

    async fn watch_account(&self, bot: &Bot) {
        let every = self.site.poll_every(CHECK_ACCOUNTS_EVERY_SECS);
        self.repeat(&bot.part(), every, |_| async {
            self.site.platform.identify(self.site, bot).await.map(drop)
        })
        .await;
    }
}
