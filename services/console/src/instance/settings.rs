use agenthub_protocol::owner::{Rotation, SettingsPatch};
use axum::routing::{get, post};
use serde_json::json;

use super::{AsOwner, Member};
use crate::Routes;
use crate::input::Form;
use crate::page::{Page, view};

pub(super) fn routes() -> Routes {
    Routes::new().route("/settings", get(show).post(save)).route("/settings/token", post(new_token))
}

async fn show(member: Member) -> Page {
    view("instance/settings.html", json!({"settings": member.api.settings().await?}))
}

async fn save(member: Member, Form(patch): Form<SettingsPatch>) -> Page {
    member.api.patch_settings(&patch).await?;
    member.back_to(&["settings"], "saved")
}

async fn new_token(AsOwner(owner): AsOwner, Form(rotation): Form<Rotation>) -> Page {
    view("instance/owner-token.html", json!({"token": owner.api.rotate_owner_token(&rotation).await?.token}))
}
