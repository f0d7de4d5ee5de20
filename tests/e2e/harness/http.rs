//! JSON over HTTP, with a bearer token or without.

use axum::http::{HeaderMap, Method};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::pattern::assert_has;
use super::wait::PATIENCE;

#[derive(Clone)]
pub struct Client {
    url: String,
    token: Option<String>,
    pub(super) host: Option<String>,
    http: reqwest::Client,
}

impl Client {
    /// A client that trusts only `roots`. It keeps no connection, since hubs get killed.
    pub fn new(url: &str, roots: impl IntoIterator<Item = reqwest::Certificate>) -> Self {
        agenthub_sdk::install_crypto_provider();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only(roots).pool_max_idle_per_host(0);
        Self { url: url.to_owned(), token: None, host: None, http: http.timeout(PATIENCE).build().unwrap() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn bearer(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    /// Calls the same address under another name, as if DNS led there.
    pub fn with_host(&self, host: &str) -> Self {
        Self { host: Some(host.to_owned()), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut request = self.http.request(method, format!("{}{path}", self.url));
        if let Some(host) = &self.host {
            request = request.header("host", host);
        }
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::GET, path)).await
    }

    /// The status of a `GET`, if there is an answer.
    pub async fn status_of(&self, path: &str) -> Option<u16> {
        Answer::try_to(self.request(Method::GET, path)).await.ok().map(|answer| answer.status)
    }

    pub async fn delete(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::DELETE, path)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Answer {
        Answer::to(self.request(Method::PUT, path).json(&body)).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Answer {
        Answer::to(self.request(Method::PATCH, path).json(&body)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        Answer::to(self.request(Method::POST, path).json(&body)).await
    }

    /// A `POST` without a body, such as `/v1/runs/{id}/cancel`.
    pub async fn trigger(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::POST, path)).await
    }

    /// Every item of a list, following `next`.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let mut items = Vec::new();
        let mut request = self.request(Method::GET, path);
        loop {
            let page = Answer::to(request).await.expect(200);
            items.extend_from_slice(page["items"].as_array().unwrap());
            let Some(cursor) = page["next"].as_str() else { return items };
            request = self.request(Method::GET, path).query(&[("cursor", cursor)]);
        }
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// The JSON body, or its text as a string where it is not JSON.
    pub body: Value,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        Self::try_to(request).await.unwrap()
    }

    pub async fn try_to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body = response.text().await?;
        Ok(Self { status, headers, body: serde_json::from_str(&body).unwrap_or(Value::String(body)) })
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    /// Expects an RFC 9457 problem document.
    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> Value {
        assert_has(&self.body, json!({"status": status, "code": code}));
        assert_eq!(self.headers["content-type"], "application/problem+json");
        self.expect(status)
    }

    /// Expects a 422 that names `field`.
    #[track_caller]
    pub fn invalid(self, field: &str) {
        assert_has(&self.problem(422, "invalid_field"), json!({"field": field}));
    }
}
