//! The calls of a migration, an export and an import. Each can be repeated, so each is retried.

use std::time::{Duration, Instant};

use agenthub_protocol::transfer::{
    Contents, Findings, PageLabel, PageQuery, TransferCheck, TransferStatus, TransferStep,
};
use bytes::Bytes;
use http::Method;

use crate::hub::{retrying, send_retrying, start};
use crate::{Error, Owner};

/// Well within the hour after which a copy lapses.
const RENEW_EVERY: Duration = Duration::from_mins(10);

impl Owner {
    /// Begins a copy, in place of any other.
    pub async fn begin_copy(&self) -> Result<Pages, Error> {
        let copy = self.transfer_step(&TransferStep::Copy {}).await?.copy;
        Ok(Pages::new(
            self.clone(),
            copy.ok_or_else(|| Error::Decode(serde::de::Error::missing_field("copy")))?,
            None,
        ))
    }

    pub async fn transfer_status(&self) -> Result<TransferStatus, Error> {
        crate::hub::send(self.request(Method::GET, &["transfer"])).await
    }

    pub async fn transfer_step(&self, step: &TransferStep) -> Result<TransferStatus, Error> {
        send_retrying(|| Ok(self.request(Method::POST, &["transfer"]).json(step))).await
    }

    pub async fn contents(&self) -> Result<Contents, Error> {
        send_retrying(|| Ok(self.request(Method::GET, &["transfer", "contents"]))).await
    }

    pub async fn check_transfer(&self, check: &TransferCheck) -> Result<Findings, Error> {
        send_retrying(|| Ok(self.request(Method::POST, &["transfer", "check"]).json(check))).await
    }

    /// One line of JSON, of which a `PageLabel` can be read. It holds secrets and text in clear.
    pub async fn read_page(&self, query: &PageQuery) -> Result<Bytes, Error> {
        retrying(async || {
            Ok(start(self.request(Method::POST, &["transfer", "read"]).json(query)).await?.bytes().await?)
        })
        .await
    }

    pub async fn write_page(&self, page: Bytes) -> Result<(), Error> {
        send_retrying(|| Ok(self.request(Method::POST, &["transfer", "write"]).body(page.clone()))).await
    }
}

/// Reads a copy page by page, and keeps it from lapsing.
#[derive(Debug)]
pub struct Pages {
    pub source: Owner,
    pub copy: String,
    /// The `next` of the last page.
    pub cursor: Option<String>,
    renewed: Instant,
}

impl Pages {
    pub fn new(source: Owner, copy: String, cursor: Option<String>) -> Self {
        Self { source, copy, cursor, renewed: Instant::now() }
    }

    /// With `finish`, the page that catches up is the last, and has `end`.
    pub async fn next(&mut self, finish: bool) -> Result<(PageLabel, Bytes), Error> {
        if self.renewed.elapsed() > RENEW_EVERY {
            self.source.transfer_step(&TransferStep::Renew { copy: self.copy.clone() }).await?;
            self.renewed = Instant::now();
        }
        let page = self
            .source
            .read_page(&PageQuery { copy: self.copy.clone(), cursor: self.cursor.clone(), finish })
            .await?;
        let label: PageLabel = serde_json::from_slice(&page)?;
        self.cursor = Some(label.next.clone());
        Ok((label, page))
    }

    /// Ends the copy. If that fails, it lapses by itself.
    pub async fn stop(self) {
        let _ = self.source.transfer_step(&TransferStep::Stop { copy: self.copy }).await;
    }
}
