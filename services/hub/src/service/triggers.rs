//! Tries an instance's rules on a trigger before its commit, which then only checks that they still stand.

use std::sync::Arc;

use agenthub_domain::catalog::Catalog;
use agenthub_domain::command::{Answer, Change, Command};
use agenthub_domain::credential::TokenHash;
use agenthub_domain::record::InstanceId;
use agenthub_domain::replay::{not_kept, prepare};
use agenthub_domain::routing::{Effort, Routed};
use agenthub_protocol::id::EventId;
use agenthub_protocol::name::Key;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::replay::Rerun;
use agenthub_rpc as rpc;

use super::{Service, encode, unavailable};
use crate::now;

const TRIES: usize = 4;

impl Service {
    pub(super) async fn submit_trigger(
        &self,
        instance: InstanceId,
        key_id: &str,
        webhook_id: &Key,
        routed: Routed,
    ) -> Result<Answer, Problem> {
        let command = |catalog: Arc<Catalog>| {
            let (key_id, webhook_id, mut routed) =
                (key_id.to_owned(), webhook_id.clone(), Box::new(routed.clone()));
            async move {
                if let Some((source, _)) = catalog.platform_by_key(&key_id, now()) {
                    let (rules, source, trigger) =
                        (catalog.rules().clone(), source.name.clone(), routed.trigger.clone());
                    let matches = match rules.try_on(&source, &trigger, Effort::Quick) {
                        None => {
                            self.on_rules(instance, move || rules.try_on(&source, &trigger, Effort::Full))
                                .await?
                        }
                        matches => matches,
                    };
                    routed.matches = matches.map(Arc::new);
                }
                Ok(Command::Trigger { key_id, webhook_id, routed })
            }
        };
        self.under_current_rules(instance, command).await
    }

    pub(super) async fn rerun(
        &self,
        instance: InstanceId,
        token: TokenHash,
        id: EventId,
        Rerun { again }: Rerun,
    ) -> Result<rpc::Answer, Problem> {
        let kept =
            self.store.tenant(instance).kept_event(&id).await.map_err(unavailable)?.ok_or_else(not_kept)?;
        let keys = self.store.keys(instance).await.map_err(unavailable)?;
        let command = |catalog: Arc<Catalog>| {
            let (kept, keys, token) = (kept.clone(), keys.clone(), token.clone());
            self.on_rules(instance, move || {
                let event = prepare(&kept, &catalog, &keys, Effort::Full);
                Command::Owner {
                    token,
                    member: None,
                    change: Box::new(Change::Rerun { id: kept.id, event, again }),
                }
            })
        };
        self.under_current_rules(instance, command).await.map(encode)
    }

    async fn under_current_rules<Made: Future<Output = Result<Command, Problem>>>(
        &self,
        instance: InstanceId,
        command: impl Fn(Arc<Catalog>) -> Made,
    ) -> Result<Answer, Problem> {
        let mut catalog = self.store.last_known_catalog(instance).await.map_err(unavailable)?;
        for _ in 0..TRIES {
            match self.commands.call(instance, command(catalog).await?).await? {
                Answer::Outdated => {
                    catalog = self.store.tenant(instance).catalog().await.map_err(unavailable)?
                }
                answer => return Ok(answer),
            }
        }
        Err(Problem::unavailable())
    }
}
