//! The calls with which the ingress and the courier run connectors.

use std::collections::HashMap;

use agenthub_domain::command::{Answer, Command};
use agenthub_domain::record::InstanceId;
use agenthub_domain::rules::{ConnectionReport, Instance};
use agenthub_protocol::json;
use agenthub_protocol::name::fold;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::transfer::Passing;
use agenthub_rpc::call::SubmitEvent;
use agenthub_rpc::{self as rpc, FindConnectorRequest, HOLD_PROMISE, HoldRequest, Holds, Submission};
use futures_util::future::try_join_all;

use super::{Service, unavailable};
use crate::now;

impl Service {
    pub(super) async fn connector(&self, request: FindConnectorRequest) -> Result<rpc::Connector, Problem> {
        let find = |Instance { catalog, standing, .. }: &Instance| {
            // The copy that it left still checks the webhooks that are to be spooled.
            if standing.transfer.as_ref().is_none_or(|it| it.passing(Passing::Spool, now()).is_none()) {
                standing.check_open(now())?;
            }
            let platform = catalog.platforms().get(fold(&request.platform).as_str());
            let found = platform.and_then(|it| Some((it.secrets.current(), it.spec.connector.as_ref()?)));
            // As for a wrong signature, so that a stranger learns no platform's name.
            let (secret, connector) = found.ok_or_else(|| Problem::unauthorized("webhook signature"))?;
            standing.check_active()?;
            Ok(rpc::Connector {
                instance: 0,
                key_id: secret.key_id().to_owned(),
                json: json::encode(connector),
                events_per_second: standing.plan.events_per_second,
            })
        };
        let (instance, connector) = self.directory.identify(&request.instance_name, find).await?;
        Ok(rpc::Connector { instance: instance.0, ..connector })
    }

    pub(super) async fn holds(
        &self,
        HoldRequest { holder, is_leaving }: HoldRequest,
    ) -> Result<Holds, Problem> {
        if holder.is_empty() || is_leaving {
            return self
                .store
                .release_holds(Some(&holder))
                .await
                .map(|()| Holds::default())
                .map_err(unavailable);
        }
        let holds = self.store.hold(&holder, now(), HOLD_PROMISE).await.map_err(unavailable)?;
        let holds = holds.into_iter().map(|it| rpc::Hold {
            instance_name: it.instance_name,
            platform: it.platform,
            key_id: it.key_id,
        });
        Ok(Holds { holds: holds.collect() })
    }

    /// In order within a thread. An event that could never be accepted must not hold up those behind it.
    pub(super) async fn submit_all(
        &self,
        Submission { instance, key_id, events }: Submission,
    ) -> Result<(), Problem> {
        let mut threads = HashMap::<_, Vec<_>>::new();
        events.into_iter().for_each(|event| threads.entry(event.thread).or_default().push(event.json));
        let key_id = &key_id;
        let submit = |events: Vec<_>| async move {
            for json in events {
                let webhook_id = rpc::new_webhook_id();
                let event =
                    SubmitEvent { instance, key_id: key_id.clone(), webhook_id, json, traceparent: None };
                match self.submit_event(event).await {
                    Err(it)
                        if matches!(
                            it.code,
                            Code::InvalidField | Code::MalformedRequest | Code::TooLarge
                        ) =>
                    {
                        tracing::warn!(instance, code = %it.code, field = it.field, "a connector's event was refused");
                    }
                    answer => _ = answer?,
                }
            }
            Ok(())
        };
        try_join_all(threads.into_values().map(submit)).await.map(drop)
    }

    pub(super) async fn take_report(&self, report: rpc::ConnectionReport) -> Result<rpc::Cursors, Problem> {
        let rpc::ConnectionReport { instance, key_id, cursors, faults } = report;
        let report = ConnectionReport {
            key_id,
            cursors: cursors.into_iter().collect(),
            faults: faults.into_iter().collect(),
        };
        match self.commands.call(InstanceId(instance), Command::Connection(Box::new(report))).await? {
            Answer::Cursors(cursors) => Ok(rpc::Cursors { cursors: cursors.into_iter().collect() }),
            _ => Err(Problem::unavailable()),
        }
    }
}
