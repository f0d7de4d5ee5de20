use agenthub_protocol::action::{Action, ActionAccepted, IDEMPOTENCY_HEADER};
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::Assignment;
use http::Method;

use crate::hub::send_retrying;
use crate::{Error, Hub};

/// An agent's side of the protocol, for one attempt of one run.
#[derive(Debug, Clone)]
pub struct RunClient {
    hub: Hub,
    token: Token,
}

impl RunClient {
    pub fn new(hub: Hub, token: Token) -> Self {
        Self { hub, token }
    }

    /// The whole run, with the text that did not fit in its frame.
    pub async fn fetch(&self) -> Result<Assignment, Error> {
        send_retrying(|| Ok(self.hub.request(Method::GET, &["run"]).bearer_auth(self.token.expose()))).await
    }

    /// Takes an action once, retrying passing failures under one idempotency key.
    pub async fn act(&self, action: &Action) -> Result<ActionAccepted, Error> {
        let key = uuid::Uuid::new_v4().to_string();
        send_retrying(|| {
            let request = self.hub.request(Method::POST, &["run", "actions"]);
            Ok(request.bearer_auth(self.token.expose()).header(IDEMPOTENCY_HEADER, &key).json(action))
        })
        .await
    }
}
