//! The rules for triggers, edited as the file that `agenthub rules set` takes.

use agenthub_protocol::json;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::replay::Replay;
use agenthub_protocol::rule::Rules;
use agenthub_store::console::Role;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;

use super::Member;
use crate::Routes;
use crate::input::{Cursor, Form, Query, ROWS};
use crate::page::{Failure, Page, refusal, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/rules", get(index).post(save))
        .route("/rules/edit", get(edit))
        .route("/rules/dry-run", post(dry_run))
}

async fn index(member: Member, Query(cursor): Query<Cursor>) -> Page {
    let rules = member.api.rules().await?.rules;
    view("instance/rules.html", json!({"page": cursor.page_of(rules.into_iter())}))
}

async fn edit(member: Member) -> Page {
    // A webhook's body can hold a secret.
    member.require(Role::Admin)?;
    let rules = member.api.rules().await?;
    // TOML has no null.
    let text = toml::to_string(&rules).unwrap_or_else(|_| format!("{:#}", json!(rules)));
    view("instance/edit-rules.html", json!({"text": if rules.rules.is_empty() { "" } else { &text }}))
}

#[derive(Deserialize)]
struct Draft {
    rules: Option<String>,
}

impl Draft {
    fn parse(self) -> Result<Rules, Failure> {
        let parsed = match self.rules {
            None => {
                return Err(refusal(
                    Code::InvalidField,
                    "The box is empty. To have no rules, write `rules = []` in it.",
                )
                .at("rules"));
            }
            Some(text) if text.starts_with('{') => json::parse(text.as_bytes()),
            Some(text) => toml::from_str(&text).map_err(|why| Problem::new(Code::InvalidField, why)),
        };
        parsed.map_err(|problem| Failure::from(problem).at("rules"))
    }
}

async fn save(member: Member, Form(draft): Form<Draft>) -> Page {
    member.api.put_rules(&draft.parse()?).await?;
    member.back_to(&["rules"], "saved")
}

async fn dry_run(member: Member, Form(draft): Form<Draft>) -> Page {
    let proposal = Replay { rules: Some(draft.parse()?.rules), limit: Some(ROWS), ..Replay::default() };
    view("instance/dry-run.html", json!({"replayed": member.api.replay(&proposal).await?.items}))
}
