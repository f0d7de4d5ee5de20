use std::str::FromStr;

use agenthub_domain::command::{Change, Command};
use agenthub_domain::credential::TokenHash;
use agenthub_domain::record::InstanceId;
use agenthub_domain::routing::RuleBook;
use agenthub_protocol::json::{or_defaults, parse};
use agenthub_protocol::limits::{BODY, OWNER_BODY, RULES_BODY};
use agenthub_protocol::owner::PlatformSpec;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::pull::Pull;
use agenthub_protocol::rule::Rules;
use agenthub_protocol::transfer::Spooled;
use agenthub_rpc::call::SubmitEvent;
use agenthub_rpc::control_server::Control;
use agenthub_rpc::{Answer, ChangeRequest, Nothing, Operation, refusal};
use tokio::sync::mpsc;
use tonic::{Request, Response, Streaming};

use super::{Outgoing, Reply, Service};

#[tonic::async_trait]
impl Control for Service {
    type LinkStream = Outgoing<Nothing>;

    async fn link(&self, request: Request<Streaming<Nothing>>) -> Reply<Self::LinkStream> {
        let (ours, outgoing) = mpsc::channel(1);
        let mut theirs = request.into_inner();
        tokio::spawn(async move {
            while let Ok(Some(_)) = theirs.message().await {}
            drop(ours);
        });
        Ok(self.outgoing(outgoing))
    }

    async fn change(&self, request: Request<ChangeRequest>) -> Reply<Answer> {
        self.take_change(request.into_inner()).await.map(Response::new).map_err(refusal)
    }
}

impl Service {
    async fn take_change(&self, request: ChangeRequest) -> Result<Answer, Problem> {
        let limit = match request.operation() {
            Operation::PutRules => RULES_BODY,
            Operation::ReportPulled => BODY,
            // As a string in JSON.
            Operation::VouchedEvent => 3 * BODY,
            _ => OWNER_BODY,
        };
        if request.json.len() > limit {
            return Err(Problem::too_large("body", limit));
        }
        let (instance, target) = (InstanceId(request.instance), request.target.as_str());
        let new_name = || target.parse().map_err(|why| Problem::invalid("name", why));
        let body = or_defaults(&request.json);
        let token = TokenHash::from(request.token_hash.clone());
        let member = request.member.as_deref().map(|json| parse(json.as_bytes())).transpose()?;
        let change = match request.operation() {
            Operation::Pair => {
                return self.call(instance, Command::Pair { code: token }).await;
            }
            Operation::PutPlatform => Change::PutPlatform(new_name()?, Box::new(PlatformSpec::parse(body)?)),
            Operation::RotatePlatform => Change::RotatePlatform(existing("platform", target)?, parse(body)?),
            Operation::DeletePlatform => Change::DeletePlatform(existing("platform", target)?),
            Operation::PutDaemon => Change::PutDaemon(new_name()?, parse(body)?),
            Operation::RotateDaemon => Change::RotateDaemon(existing("daemon", target)?, parse(body)?),
            Operation::PairDaemon => Change::PairDaemon(existing("daemon", target)?),
            Operation::DeleteDaemon => Change::DeleteDaemon(existing("daemon", target)?),
            Operation::PutAgent => Change::PutAgent(new_name()?, parse(body)?),
            Operation::DeleteAgent => Change::DeleteAgent(existing("agent", target)?),
            Operation::PatchSettings => Change::PatchSettings(parse(body)?),
            Operation::RotateOwner => Change::RotateOwner(parse(body)?),
            Operation::PutSchedule => Change::PutSchedule(new_name()?, parse(body)?),
            Operation::DeleteSchedule => Change::DeleteSchedule(existing("schedule", target)?),
            Operation::WatchRun => Change::WatchRun(existing("run", target)?),
            Operation::CancelRun => Change::CancelRun(existing("run", target)?),
            Operation::RetryRun => Change::RetryRun(existing("run", target)?),
            Operation::ResendDelivery => Change::ResendDelivery(existing("undelivered callback", target)?),
            Operation::DeleteDelivery => Change::DeleteDelivery(existing("undelivered callback", target)?),
            Operation::Transfer => Change::Transfer(parse(body)?),
            Operation::VouchedEvent => {
                let Spooled { key_id, webhook_id, body, .. } = parse(body)?;
                if body.len() > BODY {
                    return Err(Problem::too_large("body", BODY));
                }
                let (webhook_id, json) = (webhook_id.to_string(), body.into());
                return self
                    .submit_event(SubmitEvent {
                        instance: instance.0,
                        key_id,
                        webhook_id,
                        json,
                        traceparent: None,
                    })
                    .await;
            }
            Operation::Pull => Change::Pull(existing("platform", target)?, parse::<Pull>(body)?.thread),
            Operation::ReportPulled => {
                Change::ReportPulled(existing("undelivered callback", target)?, parse(body)?)
            }
            Operation::PutRules => {
                let Rules { rules } = parse(body)?;
                Change::PutRules(self.on_rules(instance, || RuleBook::new(rules)).await??)
            }
            verdict @ (Operation::Approve | Operation::Deny) => Change::GiveVerdict {
                code: existing("open approval", target)?,
                approved: verdict == Operation::Approve,
            },
            Operation::Rerun => {
                return self.rerun(instance, token, existing("event", target)?, parse(body)?).await;
            }
            Operation::Unspecified => return Err(Problem::unavailable()),
        };
        self.call(instance, Command::Owner { token, member, change: Box::new(change) }).await
    }
}

/// Nothing exists under a name or id that is not well formed.
fn existing<T: FromStr>(noun: &str, target: &str) -> Result<T, Problem> {
    target.parse().map_err(|_| Problem::not_found(noun, target))
}
