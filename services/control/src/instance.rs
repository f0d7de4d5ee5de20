//! What an instance has one of: settings, rules and an owner token.

use agenthub_protocol::json;
use agenthub_protocol::owner::{OwnerToken, Rotation, Settings, SettingsPatch};
use agenthub_protocol::rule::Rules;
use agenthub_rpc::Operation;
use agenthub_web::RawBody;
use axum::extract::State;
use utoipa_axum::routes;

use crate::owner::{Owner, show};
use crate::{Control, Reply, Routes, respond};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_settings, patch_settings))
        .routes(routes!(rotate_owner_token))
        .routes(routes!(get_rules, put_rules))
}

/// Show the settings
#[utoipa::path(
    get, path = "/v1/settings", tag = "owner", security(("owner" = [])),
    responses((status = 200, description = "OK", body = Settings)),
)]
async fn get_settings(owner: Owner) -> Reply {
    show(owner.catalog().settings())
}

/// Change some settings
#[utoipa::path(
    patch, path = "/v1/settings", tag = "owner", security(("owner" = [])),
    request_body = Option<SettingsPatch>, responses((status = 200, description = "OK", body = Settings)),
)]
async fn patch_settings(owner: Owner, body: RawBody) -> Reply {
    owner.change(Operation::PatchSettings, String::new(), Some(body)).await
}

/// Replace the owner token
#[utoipa::path(
    post, path = "/v1/owner/rotate", tag = "owner", security(("owner" = [])),
    request_body = Option<Rotation>, responses((status = 200, description = "OK", body = OwnerToken)),
)]
async fn rotate_owner_token(State(control): State<Control>, owner: Owner, body: RawBody) -> Reply {
    let answer = owner.commit(Operation::RotateOwner, String::new(), Some(body)).await?;
    if let Some(keep) = &control.token_keeper {
        keep(&json::parse::<OwnerToken>(&answer.json)?.token);
    }
    Ok(respond(answer))
}

/// Show the rules for triggers
#[utoipa::path(
    get, path = "/v1/rules", tag = "owner", security(("owner" = [])),
    responses((status = 200, description = "OK", body = Rules)),
)]
async fn get_rules(owner: Owner) -> Reply {
    show(&Rules { rules: owner.catalog().rules().rules().to_vec() })
}

/// Replace all the rules
#[utoipa::path(
    put, path = "/v1/rules", tag = "owner", security(("owner" = [])),
    request_body = Rules, responses((status = 200, description = "OK", body = Rules)),
)]
async fn put_rules(owner: Owner, body: RawBody) -> Reply {
    owner.change(Operation::PutRules, String::new(), Some(body)).await
}
