//! One request on its way to a hub: over the network, or to one in this process.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::HeaderMap;
use reqwest::{Body, RequestBuilder, Response};
use serde::Serialize;

/// Answers requests in place of the network.
#[derive(Clone)]
pub struct Transport(
    Arc<dyn Fn(http::Request<Body>) -> BoxFuture<'static, http::Response<Body>> + Send + Sync>,
);

impl Transport {
    pub fn new<Answer>(answer: impl Fn(http::Request<Body>) -> Answer + Send + Sync + 'static) -> Self
    where
        Answer: Future<Output = http::Response<Body>> + Send + 'static,
    {
        Self(Arc::new(move |request| Box::pin(answer(request))))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transport")
    }
}

pub(crate) struct Call {
    pub request: RequestBuilder,
    pub transport: Option<Transport>,
}

impl Call {
    fn with(self, change: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self { request: change(self.request), ..self }
    }

    pub(crate) fn bearer_auth(self, token: &str) -> Self {
        self.with(|it| it.bearer_auth(token))
    }

    pub(crate) fn header(self, name: &str, value: &str) -> Self {
        self.with(|it| it.header(name, value))
    }

    pub(crate) fn headers(self, headers: HeaderMap) -> Self {
        self.with(|it| it.headers(headers))
    }

    pub(crate) fn query(self, query: &impl Serialize) -> Self {
        self.with(|it| it.query(query))
    }

    pub(crate) fn json(self, body: &impl Serialize) -> Self {
        self.with(|it| it.json(body))
    }

    pub(crate) fn body(self, body: impl Into<Body>) -> Self {
        self.with(|it| it.body(body))
    }

    pub(crate) fn timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.timeout(timeout))
    }

    pub(crate) async fn send(self) -> reqwest::Result<Response> {
        match self.transport {
            Some(Transport(answer)) => Ok(answer(self.request.build()?.try_into()?).await.into()),
            None => self.request.send().await,
        }
    }
}
