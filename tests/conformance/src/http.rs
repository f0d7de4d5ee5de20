//! Requests to the instance, and what came back.

use std::error::Error;
use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::time::Duration;

use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use url::form_urlencoded;

use crate::Options;
use crate::patience::Patience;
use crate::pattern::{Demand, has};
use crate::stop::{Checked, InCase, Stop, ensure, failed};

/// Shorter than servers keep an idle connection, so that no request is sent on a closing one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    token: Option<String>,
    pub patience: Patience,
}

impl Client {
    pub fn new(options: &Options, interrupt: CancellationToken) -> reqwest::Result<Self> {
        let mut http = reqwest::Client::builder()
            .timeout(options.patience)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if options.url.scheme() == "http" {
            // A proxy would see the token in clear, and no certificate is needed.
            http = http.no_proxy().tls_certs_only([]);
        }
        if let Some((host, address)) = options.url.domain().zip(options.resolve) {
            http = http.no_proxy().resolve(host, SocketAddr::new(address, 0));
        }
        Ok(Self {
            http: http.build()?,
            url: options.url.as_str().trim_end_matches('/').to_owned(),
            token: None,
            patience: Patience { limit: options.patience, interrupt },
        })
    }

    pub fn bearer(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    /// For cleaning up.
    pub fn uninterruptible(&self) -> Self {
        let patience = Patience { limit: self.patience.limit, interrupt: CancellationToken::new() };
        Self { patience, ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Sends a request, again whenever the hub says when to, and leaves the answer's body unread.
    pub async fn start(&self, request: RequestBuilder) -> Checked<Response> {
        let start = Instant::now();
        loop {
            self.patience.may_go_on()?;
            let copy =
                request.try_clone().ok_or_else(|| failed("a URL and a token fit to send", "others"))?;
            let response = copy.send().await.map_err(broken)?;
            let Some(wait) = asked_wait(&response) else { return Ok(response) };
            let refusal = Answer::read(response).await?;
            if refusal.body["code"] == "plan_limit" {
                return Err(Stop::NoRoom(refusal.body["detail"].to_string()));
            }
            let is_in_time = start.elapsed().saturating_add(wait) < self.patience.limit;
            ensure(is_in_time, "the request to be served in time", &refusal)?;
            self.patience.pause(wait).await?;
        }
    }

    pub async fn send(&self, request: RequestBuilder) -> Checked<Answer> {
        Answer::read(self.start(request).await?).await
    }

    pub async fn call(&self, method: Method, path: &str) -> Checked<Answer> {
        self.send(self.request(method, path)).await
    }

    pub async fn get(&self, path: &str) -> Checked<Answer> {
        self.call(Method::GET, path).await
    }

    pub async fn delete(&self, path: &str) -> Checked<Answer> {
        self.call(Method::DELETE, path).await
    }

    /// A `POST` with no body.
    pub async fn order(&self, path: &str) -> Checked<Answer> {
        self.call(Method::POST, path).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Checked<Answer> {
        self.send(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Checked<Answer> {
        self.send(self.request(Method::PUT, path).json(&body)).await
    }

    /// The body of a `GET` that must succeed.
    pub async fn read(&self, path: &str) -> Checked<Value> {
        self.get(path).await?.status(200)
    }

    /// The items that match `pattern`, from every page. The path must have a query.
    pub async fn list(&self, path: &str, pattern: Value) -> Checked<Vec<Value>> {
        let (mut items, mut page_path) = (Vec::new(), path.to_owned());
        let start = Instant::now();
        loop {
            let page = self.read(&page_path).await?;
            items.extend(page.list("items")?.iter().filter(|item| has(item, &pattern)).cloned());
            let Some(cursor) = page["next"].as_str() else { return Ok(items) };
            ensure(start.elapsed() < self.patience.limit, format_args!("a last page of {path}"), "none")?;
            page_path = format!("{path}&cursor={}", escaped(cursor));
        }
    }
}

pub fn escaped(query_value: &str) -> String {
    form_urlencoded::byte_serialize(query_value.as_bytes()).collect()
}

fn asked_wait(response: &Response) -> Option<Duration> {
    let header =
        response.headers().get(RETRY_AFTER).filter(|_| matches!(response.status().as_u16(), 429 | 503));
    Some(Duration::from_secs(header?.to_str().ok()?.parse::<u64>().ok()?.max(1)))
}

/// A failure of the connection, with its causes.
pub fn broken(error: impl Error) -> Stop {
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    failed("an answer", causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

pub struct Answer {
    path: String,
    pub status: u16,
    pub headers: HeaderMap,
    /// A string, if it is not JSON.
    pub body: Value,
}

impl Answer {
    pub async fn read(response: Response) -> Checked<Self> {
        let (path, status) = (response.url().path().to_owned(), response.status().as_u16());
        let headers = response.headers().clone();
        let bytes = response.bytes().await.map_err(broken)?;
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Ok(Self { path, status, headers, body })
    }

    /// The body, if the status is this one.
    pub fn status(self, status: u16) -> Checked<Value> {
        ensure(self.status == status, format_args!("status {status} from {}", self.path), &self)?;
        Ok(self.body)
    }

    pub fn problem(self, status: u16, code: &str) -> Checked {
        self.refusal(status, json!({"code": code}))
    }

    pub fn invalid(self, field: &str) -> Checked {
        self.refusal(422, json!({"code": "invalid_field", "field": field}))
    }

    fn refusal(self, status: u16, pattern: Value) -> Checked {
        let path = self.path.clone();
        self.status(status)?.must_have(pattern).in_case(path)
    }
}

impl Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {} with {}", self.status, self.body)
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The lines of an answer that is too long, or too slow, to be read whole.
pub struct Lines {
    response: Response,
    unread: Vec<u8>,
    patience: Patience,
}

impl Lines {
    pub async fn get(client: &Client, path: &str) -> Checked<Self> {
        let response = client.start(client.request(Method::GET, path)).await?;
        if response.status() != 200 {
            return Err(failed(format_args!("status 200 from {path}"), Answer::read(response).await?));
        }
        Ok(Self { response, unread: Vec::new(), patience: client.patience.clone() })
    }

    pub async fn next(&mut self) -> Checked<Option<String>> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                return Ok(Some(String::from_utf8_lossy(&line).trim_end().to_owned()));
            }
            let chunk = self.patience.within(self.response.chunk()).await?;
            match chunk.ok_or_else(|| failed("another line", "none in time"))?.map_err(broken)? {
                Some(chunk) => self.unread.extend(chunk),
                None => return Ok(None),
            }
        }
    }
}

pub fn parse(text: &str) -> Checked<Value> {
    serde_json::from_str(text).map_err(|_| failed("JSON", text))
}
