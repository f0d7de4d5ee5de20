//! The calls of a migration, an export and an import. Each can be repeated, so each is retried.

use agenthub_protocol::transfer::{
    Contents, Findings, PageQuery, TransferCheck, TransferStatus, TransferStep,
};
use bytes::Bytes;
use http::Method;

use crate::hub::{retrying, send_retrying, start};
use crate::{Error, Owner};

impl Owner {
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
