use serde::{Deserialize, Serialize};

use crate::db::Row;
use crate::value::values;
use crate::{Error, Result, Store};

pub(super) const COLUMNS: &str = "p.id, p.issuer, p.name, p.email, p.may_create";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PersonId(pub i64);

/// Who vouches for a person.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Issuer {
    /// Nobody: they came by an invitation, and come back by one-time links.
    Link,
    /// The one person that the provider's token stands for.
    ProviderToken,
    /// By its URL.
    #[strum(default)]
    OpenId(String),
}

#[derive(Debug, Clone)]
pub struct Identity {
    pub issuer: Issuer,
    pub subject: String,
    pub name: String,
    /// Verified.
    pub email: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Person {
    pub id: PersonId,
    pub issuer: Issuer,
    pub name: String,
    pub email: Option<String>,
    /// Without this they are a guest, who can only be a member of others' instances.
    pub may_create: bool,
}

impl Person {
    pub(super) fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            id: PersonId(row.get(0)?),
            issuer: crate::provider::parsed("people", row, 1)?,
            name: row.get(2)?,
            email: row.get(3)?,
            may_create: row.get::<i64>(4)? != 0,
        })
    }
}

impl Store {
    pub async fn person(&self, id: PersonId) -> Result<Option<Person>> {
        let sql = format!("SELECT {COLUMNS} FROM people p WHERE id = $1");
        self.db.reader().await?.query(&sql, values![id]).await?.first().map(Person::read).transpose()
    }

    pub async fn knows(&self, Identity { issuer, subject, .. }: &Identity) -> Result<bool> {
        let sql = "SELECT id FROM people WHERE issuer = $1 AND subject = $2";
        Ok(!self
            .db
            .reader()
            .await?
            .query(sql, values![issuer.to_string(), subject.as_str()])
            .await?
            .is_empty())
    }

    /// Adds a person, or brings their name and address up to date. It never takes `may_create` away.
    pub async fn save_person(&self, identity: &Identity, may_create: bool) -> Result<PersonId> {
        let Identity { issuer, subject, name, email } = identity;
        let save = "INSERT INTO people (id, issuer, subject, name, email, may_create) VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (issuer, subject) DO UPDATE SET name = excluded.name, email = excluded.email,
                may_create = people.may_create | excluded.may_create
            RETURNING id";
        let id = PersonId(rand::random_range(1..1 << 47));
        let row = values![
            id,
            issuer.to_string(),
            subject.as_str(),
            name.as_str(),
            email.as_deref(),
            i64::from(may_create)
        ];
        Ok(PersonId(self.write(save, row).await?.first().ok_or(Error::Corrupt("people"))?.get(0)?))
    }

    pub async fn let_create(&self, person: PersonId) -> Result<()> {
        self.write("UPDATE people SET may_create = 1 WHERE id = $1", values![person]).await.map(drop)
    }
}
