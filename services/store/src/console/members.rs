//! Who has which role in an instance. Members belong to one hub, so no copy of an instance has them.

use agenthub_domain::record::InstanceId;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::tenancy::{InstanceName, InstanceState};
use serde::{Deserialize, Serialize};

use super::people::{COLUMNS, Person, PersonId};
use crate::db::{Connection, Row};
use crate::provider::parsed;
use crate::value::values;
use crate::{Result, Store, Tenant};

/// Each may do all that those before it may.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Viewer,
    Admin,
    Owner,
}

#[derive(Debug, Serialize)]
pub struct Member {
    #[serde(flatten)]
    pub person: Person,
    pub role: Role,
}

#[derive(Debug, Serialize)]
pub struct Membership {
    pub name: InstanceName,
    pub state: InstanceState,
    pub plan: Name,
    pub role: Role,
}

impl Store {
    /// By name, after the name `after`.
    pub async fn memberships(&self, person: PersonId, after: &str, limit: usize) -> Result<Vec<Membership>> {
        // The `||` keeps the planner from walking every instance's name.
        let sql = "SELECT i.name, i.state, i.plan, m.role FROM members m CROSS JOIN instances i
            WHERE m.person = $1 AND i.id = m.instance AND i.name || '' > $2 ORDER BY i.name || '' LIMIT $3";
        let read = |row: &Row| {
            Ok(Membership {
                name: parsed("instances", row, 0)?,
                state: parsed("instances", row, 1)?,
                plan: parsed("instances", row, 2)?,
                role: parsed("members", row, 3)?,
            })
        };
        self.db.reader().await?.query(sql, values![person, after, limit]).await?.iter().map(read).collect()
    }
}

impl Tenant {
    pub async fn role_of(&self, person: PersonId) -> Result<Option<Role>> {
        let rows = self.select("role FROM members", [("person =", Some(person.into()))], "person", 1).await?;
        rows.first().map(|row| parsed("members", row, 0)).transpose()
    }

    /// By id.
    pub async fn members(&self, after: Option<PersonId>, limit: usize) -> Result<Vec<Member>> {
        let what = format!("{COLUMNS}, m.role FROM members m JOIN people p ON p.id = m.person");
        let rows = self.select(&what, [("m.person >", after.map(Into::into))], "m.person", limit).await?;
        rows.iter()
            .map(|row| Ok(Member { person: Person::read(row)?, role: parsed("members", row, 5)? }))
            .collect()
    }

    /// Somebody who is a member already keeps the role that they have.
    pub async fn admit(&self, person: PersonId, role: Role) -> Result<()> {
        let mut transaction = self.store.db.begin().await?;
        add(&mut transaction, self.id, person, role).await?;
        transaction.commit().await
    }

    /// With no role, removes the member. Either way their open invitations end.
    ///
    /// `needs_an_owner` refuses to leave it with none. Whoever has the owner token needs no such care.
    pub async fn change_role(
        &self,
        person: PersonId,
        role: Option<Role>,
        needs_an_owner: bool,
    ) -> Result<()> {
        let mut transaction = self.store.db.begin().await?;
        transaction.query("UPDATE instances SET state = state WHERE id = $1", values![self.id]).await?;
        let whose = "WHERE instance = $1 AND person = $2";
        let removed = transaction
            .query(&format!("DELETE FROM members {whose} RETURNING role"), values![self.id, person])
            .await?;
        let was: Role =
            parsed("members", removed.first().ok_or_else(|| Problem::not_found("member", person.0))?, 0)?;
        if role == Some(was) {
            return Ok(());
        } else if let Some(role) = role {
            add(&mut transaction, self.id, person, role).await?;
        }
        transaction.query(&format!("DELETE FROM passes {whose}"), values![self.id, person]).await?;
        let an_owner = "SELECT person FROM members WHERE instance = $1 AND role = 'owner' LIMIT 1";
        if needs_an_owner
            && was == Role::Owner
            && transaction.query(an_owner, values![self.id]).await?.is_empty()
        {
            return Err(Problem::new(
                Code::Conflict,
                "An instance needs an owner. Make somebody else one first.",
            )
            .into());
        }
        transaction.commit().await
    }
}

pub(crate) async fn add(
    transaction: &mut Connection,
    instance: InstanceId,
    person: PersonId,
    role: Role,
) -> Result<()> {
    let insert = "INSERT INTO members (instance, person, role) VALUES ($1, $2, $3) ON CONFLICT (instance, person) DO NOTHING";
    transaction.query(insert, values![instance, person, role.to_string()]).await.map(drop)
}

/// Makes `founder` the owner of an instance that this transaction has created, unless that is one too many.
pub(crate) async fn found(
    transaction: &mut Connection,
    instance: InstanceId,
    founder: Founder,
) -> Result<()> {
    let Founder { person, most_instances } = founder;
    transaction.query("UPDATE people SET may_create = may_create WHERE id = $1", values![person]).await?;
    // A deleted one counts until it is erased, since it can come back, and since each uses a name up for good.
    let theirs = "SELECT id FROM instances WHERE founder = $1 AND state || '' <> 'erased' LIMIT $2";
    if let Some(most) = most_instances
        && transaction.query(theirs, values![person, most]).await?.len() >= most
    {
        let why =
            "You have created as many instances as one account may. A deleted one counts until it is erased.";
        return Err(Problem::new(Code::PlanLimit, why).into());
    }
    transaction.query("UPDATE instances SET founder = $2 WHERE id = $1", values![instance, person]).await?;
    add(transaction, instance, person, Role::Owner).await
}

/// Who creates an instance in the console.
#[derive(Debug, Clone, Copy)]
pub struct Founder {
    pub person: PersonId,
    pub most_instances: Option<usize>,
}
