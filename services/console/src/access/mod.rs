//! Getting in, and who is asking.

mod links;
mod oidc;
mod session;

use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) use self::session::SignedIn;
use crate::Routes;
use crate::input::{Form, Query};
use crate::language::Language;
use crate::page::{Page, go_to, view};
use crate::visit::{FOR_GOOD, Visit, within_console};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .route("/console/sign-in", get(sign_in))
        .route("/console/sign-in/oidc", get(oidc::begin))
        .route("/console/sign-in/callback", get(oidc::come_back))
        .route("/console/link/{id}", get(links::show).post(links::follow))
        .route("/console/account", get(account))
        .route("/console/account/link", post(links::for_another_device))
        .route("/console/sign-out", post(session::sign_out))
        .route("/console/preferences", post(prefer))
}

#[derive(Deserialize)]
struct Next {
    next: Option<String>,
}

async fn sign_in(visit: Visit, Query(Next { next }): Query<Next>) -> Page {
    let config = &visit.console.config;
    view(
        "sign-in.html",
        json!({"next": within_console(next.as_deref()), "oidc": oidc::name(config), "sign_up": config.sign_up}),
    )
}

async fn account(_: SignedIn) -> Page {
    view("account.html", json!({}))
}

#[derive(Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Theme {
    System,
    Light,
    Dark,
}

#[derive(Deserialize)]
struct Preferences {
    language: Option<Language>,
    theme: Option<Theme>,
    next: Option<String>,
}

async fn prefer(visit: Visit, Form(Preferences { language, theme, next }): Form<Preferences>) -> Page {
    let language = language.map(|it| visit.set_cookie("language", &it.to_string(), FOR_GOOD));
    let theme = theme.map(|it| visit.set_cookie("theme", &it.to_string(), FOR_GOOD));
    Ok((language, theme, go_to(within_console(next.as_deref()))).into_response())
}
