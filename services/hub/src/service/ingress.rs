use agenthub_domain::command::{Command, Notification};
use agenthub_domain::record::InstanceId;
use agenthub_protocol::action::{Action, IDEMPOTENCY_HEADER};
use agenthub_protocol::credential::Token;
use agenthub_protocol::event::Event;
use agenthub_protocol::json;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::signature::ID_HEADER;
use agenthub_rpc::ingress_server::Ingress;
use agenthub_rpc::{
    ActRequest, Answer, FetchRunRequest, FindSecretRequest, FindSecretResponse, SubmitEventRequest, refusal,
};
use tonic::{Request, Response};

use super::{Reply, Service, unavailable};
use crate::now;

/// Parsing and hashing more than this takes long enough to hold up a runtime thread.
const INLINE_BYTES: usize = 32 << 10;

#[tonic::async_trait]
impl Ingress for Service {
    async fn find_secret(&self, request: Request<FindSecretRequest>) -> Reply<FindSecretResponse> {
        let request = request.into_inner();
        let catalog = self.catalog(request.instance).await?;
        match catalog.platform_by_key(&request.key_id, now()) {
            Some((_, secret)) => Ok(Response::new(FindSecretResponse { secret: secret.expose().to_owned() })),
            None => Err(refusal(Problem::unauthorized("platform secret"))),
        }
    }

    async fn submit_event(&self, request: Request<SubmitEventRequest>) -> Reply<Answer> {
        let SubmitEventRequest { instance, key_id, webhook_id, json } = request.into_inner();
        let keys = self.store.keys(InstanceId(instance)).await.map_err(unavailable)?;
        let is_small = json.len() <= INLINE_BYTES;
        let prepare = move || {
            let event: Event = json::parse(&json)?;
            event.validate()?;
            let webhook_id = webhook_id.parse().map_err(|why| Problem::invalid(ID_HEADER, why))?;
            Ok(Box::new(Notification::new(event, key_id, webhook_id, &keys)))
        };
        let notification = if is_small {
            prepare()
        } else {
            tokio::task::spawn_blocking(prepare).await.unwrap_or_else(|_| Err(Problem::unavailable()))
        };
        self.call(instance, Command::Event(notification.map_err(refusal)?)).await
    }

    async fn act(&self, request: Request<ActRequest>) -> Reply<Answer> {
        let request = request.into_inner();
        let token = self.signed_run_token(request.instance, &request.token).await?;
        let action: Action = json::parse(&request.json).map_err(refusal)?;
        action.validate().map_err(refusal)?;
        let idempotency_key = request.idempotency_key.map(|key| key.parse()).transpose();
        let idempotency_key =
            idempotency_key.map_err(|why| refusal(Problem::invalid(IDEMPOTENCY_HEADER, why)))?;
        self.call(request.instance, Command::Act { token, action, idempotency_key }).await
    }

    async fn fetch_run(&self, request: Request<FetchRunRequest>) -> Reply<Answer> {
        let request = request.into_inner();
        let token = self.signed_run_token(request.instance, &request.token).await?;
        self.call(request.instance, Command::FetchRun { token }).await
    }
}

impl Service {
    /// Turns a stranger away before their request costs a parse or a place in a commit.
    async fn signed_run_token(&self, instance: i64, token: &str) -> Result<Token, tonic::Status> {
        let token = Token::new(token);
        let keys = self.store.keys(InstanceId(instance)).await.map_err(unavailable)?;
        keys.check_run_token(&token, now())
            .map(|_| token)
            .ok_or_else(|| refusal(Problem::unauthorized("run token")))
    }
}
