//! The pages of whoever runs a cluster. They call the provider API, which has no tenant's text or secrets.

mod instances;
mod plans;
mod reports;

use agenthub_sdk::Provider;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde_json::json;

use crate::access::SignedIn;
use crate::page::{Failure, not_found};
use crate::{Console, Routes};

pub(crate) fn routes() -> Routes {
    instances::routes().merge(plans::routes()).merge(reports::routes())
}

struct Operator {
    me: SignedIn,
    api: Provider,
}

impl FromRequestParts<Console> for Operator {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Failure> {
        let me = SignedIn::from_request_parts(parts, console).await?;
        let token = console
            .provider
            .as_ref()
            .and_then(|it| it.token.as_ref())
            .filter(|_| me.is_operator)
            .ok_or_else(not_found)?;
        me.frame.add(json!({"base": "/console/provider", "can_change": true}));
        Ok(Self { api: console.api.provider(token)?, me })
    }
}
