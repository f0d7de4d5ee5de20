//! A platform with `pull` is never called. Its owner fetches the signed callbacks, and reports the answers.

use std::time::Duration;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::id::DeliveryId;
use agenthub_protocol::json;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::pull::{PullReport, Pulled, PulledCallback};
use agenthub_protocol::signature::signed_headers;

use super::Pass;
use crate::catalog::Platform;
use crate::command::Answer;
use crate::record::{DeliveryStage, ReceiptKey, Seen, ThreadKey};
use crate::retry::Failure;
use crate::rows::Front;

const AT_ONCE: usize = 32;
/// With one more callback of the largest size, and escaped, this still fits in a message between roles.
const BYTES_AT_ONCE: usize = 256 << 10;
const LEASE: Duration = Duration::from_secs(30);
/// After this with no pull, nobody is listening, and an activity is old news.
const LISTENING_FOR: Duration = Duration::from_secs(60);

impl Pass<'_> {
    pub(super) fn pull(&mut self, name: &Name, thread: Option<&Key>) -> Result<Answer, Problem> {
        let platform =
            self.catalog.platforms().get(name).ok_or_else(|| Problem::not_found("platform", name))?.clone();
        if !platform.spec.pull {
            return Err(Problem::new(
                Code::Conflict,
                format_args!("the hub calls `{name}` itself, since it does not have `pull`"),
            ));
        }
        if self.holds_callbacks() {
            return Err(Problem::unavailable());
        }
        self.note(ReceiptKey::pulled(platform.id), Seen::Done);
        let front: Vec<_> = match thread.cloned() {
            Some(thread) => {
                let thread = self.rows.threads.get(&ThreadKey { platform: platform.id, thread });
                thread.and_then(|it| it.outbox.front()).cloned().into_iter().collect()
            }
            None => {
                self.rows.pullable.get(&Front::at_least(AT_ONCE, platform.id)).cloned().unwrap_or_default()
            }
        };
        let secrets: Vec<_> = platform.secrets.live(self.now).map(|(secret, _)| secret.clone()).collect();
        let (mut items, mut bytes) = (Vec::new(), 0);
        for id in front {
            let Some(delivery) =
                self.rows.deliveries.get(&id).filter(|it| it.stage == DeliveryStage::Pullable).cloned()
            else {
                continue;
            };
            if delivery.kind == ActionType::Activity && delivery.created_at + LISTENING_FOR < self.now {
                self.remove_delivery(&delivery);
            } else if bytes < BYTES_AT_ONCE {
                bytes += delivery.text_bytes;
                items.extend(self.lease_callback(&id, LEASE).and_then(|(callback, attempt)| {
                    let body = callback.payload();
                    let headers =
                        signed_headers(&secrets, id.as_str(), self.now.0 / 1000, body.as_bytes()).ok()?;
                    let headers = headers
                        .iter()
                        .filter_map(|(name, it)| Some((name.to_string(), it.to_str().ok()?.to_owned())));
                    Some(PulledCallback { id, attempt, headers: headers.collect(), body })
                }));
            }
        }
        Ok(Answer::Pulled(Pulled { items }))
    }

    pub(super) fn report_pulled(&mut self, id: &DeliveryId, report: &PullReport) -> Result<Answer, Problem> {
        self.delivery(id)?;
        let result = match report.status {
            Some(200..300) => Ok(json::parse(report.body.as_bytes()).unwrap_or_default()),
            status => Err(Failure {
                reason: status.map_or_else(|| "no answer".to_owned(), |status| format!("http {status}")),
                rejected: status.is_some_and(agenthub_protocol::callback::is_rejection),
                retry_after: None,
                is_ours: false,
            }),
        };
        self.delivery_report(id, report.attempt, &result);
        Ok(Answer::Done)
    }

    pub(super) fn is_listened_to(&self, platform: &Platform) -> bool {
        self.rows
            .receipts
            .get(&ReceiptKey::pulled(platform.id))
            .is_some_and(|it| self.now < it.at + LISTENING_FOR)
    }
}
