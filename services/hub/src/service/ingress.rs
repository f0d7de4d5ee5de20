use agenthub_domain::command::Command;
use agenthub_domain::record::InstanceId;
use agenthub_domain::rules::Instance;
use agenthub_protocol::action::{Action, IDEMPOTENCY_HEADER};
use agenthub_protocol::credential::Token;
use agenthub_protocol::json;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::question::Question;
use agenthub_rpc::call::{self, Act};
use agenthub_rpc::ingress_server::Ingress;
use agenthub_rpc::{
    self as rpc, Answer, Call, FindSecretRequest, FindSecretResponse, WatchRequest, refusal, reply,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Outgoing, Reply, Service, unavailable};
use crate::now;

/// With this many calls unanswered we stop reading the link, and the ingress has to wait.
const CALLS_PER_LINK: usize = 8192;
const LARGEST_ANSWER: usize = 3 << 20;

#[tonic::async_trait]
impl Ingress for Service {
    type LinkStream = Outgoing<rpc::Reply>;
    type WatchStream = ReceiverStream<Result<rpc::WatchEvent, Status>>;

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        self.watch_run(request.into_inner()).await.map(|events| Response::new(events.into())).map_err(refusal)
    }

    async fn find_secret(&self, request: Request<FindSecretRequest>) -> Reply<FindSecretResponse> {
        let request = request.into_inner();
        let find = |Instance { catalog, standing, .. }: &Instance| {
            let secret =
                match standing.transfer.as_ref().and_then(|it| it.spooled_secret(&request.key_id, now())) {
                    Some(spooled) => spooled?,
                    None => {
                        standing.check_open(now())?;
                        catalog
                            .platform_by_key(&request.key_id, now())
                            .ok_or_else(|| Problem::unauthorized("platform secret"))?
                            .1
                    }
                };
            standing.check_active().map(|()| (secret.expose().to_owned(), standing.plan.events_per_second))
        };
        let (instance, (secret, events_per_second)) =
            self.directory.identify(&request.instance_name, find).await.map_err(refusal)?;
        Ok(Response::new(FindSecretResponse { instance: instance.0, secret, events_per_second }))
    }

    async fn find_connector(&self, request: Request<rpc::FindConnectorRequest>) -> Reply<rpc::Connector> {
        self.connector(request.into_inner()).await.map(Response::new).map_err(refusal)
    }

    async fn link(&self, request: Request<Streaming<Call>>) -> Reply<Self::LinkStream> {
        let (replies, outgoing) = mpsc::channel(CALLS_PER_LINK);
        let (service, mut calls) = (self.clone(), request.into_inner());
        // The stream owns this task, and each call's task ends with its commit.
        tokio::spawn(async move {
            while let Ok(place) = replies.clone().reserve_owned().await
                && let Ok(Some(Call { id, request: Some(request) })) = calls.message().await
            {
                let service = service.clone();
                tokio::spawn(async move {
                    let result = match service.answer(request).await {
                        // An oversize message would end the link, which other instances share.
                        Ok(answer) if answer.json.len() > LARGEST_ANSWER => reply::Result::ProblemJson(
                            json::encode(&Problem::too_large("answer", LARGEST_ANSWER)).into(),
                        ),
                        Ok(answer) => reply::Result::Answer(answer),
                        Err(problem) => reply::Result::ProblemJson(json::encode(&problem).into()),
                    };
                    place.send(rpc::Reply { id, result: Some(result) });
                });
            }
        });
        Ok(self.outgoing(outgoing))
    }
}

impl Service {
    async fn answer(&self, request: call::Request) -> Result<Answer, Problem> {
        match request {
            call::Request::Event(event) => self.submit_event(event).await,
            call::Request::Act(act) => self.act(act).await,
            call::Request::Ask(ask) => {
                let (instance, token) = self.signed_run_token(&ask.instance_name, &ask.token).await?;
                let key = ask.key.parse().map_err(|why| Problem::invalid("key", why))?;
                let question: Question = json::parse(&ask.json)?;
                question.validate()?;
                self.call(instance, Command::Ask { token, key, question }).await
            }
            call::Request::FetchRun(fetch) => {
                let (instance, token) = self.signed_run_token(&fetch.instance_name, &fetch.token).await?;
                self.call(instance, Command::FetchRun { token }).await
            }
        }
    }

    async fn act(&self, request: Act) -> Result<Answer, Problem> {
        let (instance, token) = self.signed_run_token(&request.instance_name, &request.token).await?;
        let command = self.parse(request.json.len(), move || {
            let action: Action = json::parse(&request.json)?;
            action.validate()?;
            let key = request.idempotency_key.map(|key| key.parse()).transpose();
            let key = key.map_err(|why| Problem::invalid(IDEMPOTENCY_HEADER, why))?;
            Ok(Command::act(token, action, key))
        });
        self.call(instance, command.await?).await
    }

    /// Turns a stranger away before their request costs a parse or a place in a commit.
    async fn signed_run_token(
        &self,
        instance_name: &str,
        token: &str,
    ) -> Result<(InstanceId, Token), Problem> {
        let (instance, token) = (self.directory.id(instance_name).await?, Token::new(token));
        let keys = self.store.keys(instance).await.map_err(unavailable)?;
        if keys.check_run_token(&token, now()).is_none() {
            // The keys at hand are not the instance's while it is on its way here or elsewhere.
            let is_signed = |it: &Instance| {
                it.keys.check_run_token(&token, now()).ok_or_else(|| Problem::unauthorized("run token"))
            };
            self.directory.admit(instance_name, is_signed).await?;
        }
        Ok((instance, token))
    }
}
