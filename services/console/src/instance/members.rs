use agenthub_control::links::issue;
use agenthub_control::{Paging, now};
use agenthub_store::console::{Link, PersonId, Role};
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;

use super::{AsOwner, Member};
use crate::Routes;
use crate::input::{Cursor, Form, Id, Query, ROWS};
use crate::page::{Page, go_to, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/members", get(index))
        .route("/members/{id}", post(change))
        .route("/invites", post(invite))
        .route("/invites/{id}/delete", post(revoke))
}

async fn index(member: Member, Query(cursor): Query<Cursor>) -> Page {
    let paging = Paging { limit: ROWS as usize };
    let members = member.tenant.members(cursor.parsed().map(PersonId), paging.to_fetch()).await?;
    let invites = if member.role == Role::Owner { member.tenant.invites(now()).await? } else { Vec::new() };
    view(
        "instance/members.html",
        json!({"page": paging.page(members, |it| it.person.id.0.to_string()), "invites": invites}),
    )
}

#[derive(Deserialize)]
struct Change {
    /// Without one, the member is removed.
    role: Option<Role>,
}

async fn change(AsOwner(owner): AsOwner, Id(id): Id<i64>, Form(Change { role }): Form<Change>) -> Page {
    owner.pace().await?;
    owner.tenant.change_role(PersonId(id), role, owner.person.is_some()).await?;
    match role {
        None if owner.principal.person() == Some(PersonId(id)) => go_to("/console"),
        None => owner.back_to(&["members"], "deleted"),
        Some(_) => owner.back_to(&["members"], "saved"),
    }
}

#[derive(Deserialize)]
struct Invitation {
    role: Role,
}

async fn invite(AsOwner(owner): AsOwner, Form(Invitation { role }): Form<Invitation>) -> Page {
    owner.pace().await?;
    let link = Link::Join { instance: owner.id, name: owner.name.clone(), role, by: owner.principal.clone() };
    view("new-link.html", json!({"link": issue(&owner.console.store, &owner.root, &link).await?}))
}

async fn revoke(AsOwner(owner): AsOwner, Id(id): Id<String>) -> Page {
    owner.pace().await?;
    owner.tenant.revoke_invite(&id).await?;
    owner.back_to(&["members"], "deleted")
}
