//! Sessions and one-time links. Only a hash of each one's token is stored.

use agenthub_domain::credential::TokenHash;
use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;
use agenthub_protocol::json;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::tenancy::InstanceName;
use serde::{Deserialize, Serialize};

use super::{PersonId, Role};
use crate::db::{Connection, Row};
use crate::tables::parse;
use crate::value::values;
use crate::{Result, Store, Tenant};

const OPEN_INVITES: usize = 50;
/// Each new pass removes this many that have ended, so they cannot pile up.
const SWEPT: usize = 20;
const NOBODY: PersonId = PersonId(0);
const NO_INSTANCE: InstanceId = InstanceId(0);

/// Whom a session is of. One that a token began lasts no longer than that token.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "of", rename_all = "snake_case")]
pub enum Principal {
    Person { person: PersonId },
    ProviderToken { person: PersonId, token: TokenHash },
    OwnerToken { instance: InstanceId, name: InstanceName, token: TokenHash },
}

impl Principal {
    pub fn person(&self) -> Option<PersonId> {
        match self {
            Self::Person { person } | Self::ProviderToken { person, .. } => Some(*person),
            Self::OwnerToken { .. } => None,
        }
    }

    fn holder(&self) -> (InstanceId, PersonId) {
        let instance = if let Self::OwnerToken { instance, .. } = self { *instance } else { NO_INSTANCE };
        (instance, self.person().unwrap_or(NOBODY))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "to", rename_all = "snake_case")]
pub enum Link {
    SignIn(Principal),
    /// The provider's invitation, to create instances.
    SignUp,

    Join {
        instance: InstanceId,
        name: InstanceName,
        role: Role,
        by: Principal,
    },
}

pub struct Session {
    pub principal: Principal,
    pub ends_at: Millis,
}

#[derive(Serialize)]
pub struct Invite {
    pub id: String,
    /// The provider's have none.
    pub role: Option<Role>,
    pub ends_at: jiff::Timestamp,
}

struct Pass<'a> {
    token: &'a TokenHash,
    kind: &'static str,
    holder: (InstanceId, PersonId),
    ends_at: Millis,
    doc: String,
}

impl Pass<'_> {
    async fn commit(self, mut transaction: Connection, now: Millis) -> Result<()> {
        let sweep = "DELETE FROM passes WHERE token_hash IN (SELECT token_hash FROM passes WHERE ends_at <= $1 LIMIT $2)";
        transaction.query(sweep, values![now, SWEPT]).await?;
        let Self { token, kind, holder: (instance, person), ends_at, doc } = self;
        let insert = "INSERT INTO passes (token_hash, kind, instance, person, ends_at, doc) VALUES ($1, $2, $3, $4, $5, $6)";
        transaction.query(insert, values![token, kind, instance, person, ends_at, doc]).await?;
        transaction.commit().await
    }
}

impl Store {
    /// A sign-in link takes the place of its holder's last one.
    pub async fn add_link(&self, token: &TokenHash, link: &Link, now: Millis, ends_at: Millis) -> Result<()> {
        let mut transaction = self.db.begin().await?;
        let (kind, holder) = match link {
            Link::SignIn(principal) => {
                let (instance, person) = principal.holder();
                let last = "DELETE FROM passes WHERE person = $2 AND instance = $1 AND kind = 'sign_in'";
                transaction.query(last, values![instance, person]).await?;
                ("sign_in", (instance, person))
            }
            Link::SignUp => ("invite", (NO_INSTANCE, NOBODY)),
            Link::Join { instance, by, .. } => {
                let open = "SELECT kind FROM passes WHERE instance = $1 AND kind = 'invite' AND ends_at > $2";
                if transaction.query(open, values![*instance, now]).await?.len() >= OPEN_INVITES {
                    return Err(
                        Problem::new(Code::Conflict, "An instance may have 50 open invitations.").into()
                    );
                }
                ("invite", (*instance, by.person().unwrap_or(NOBODY)))
            }
        };
        Pass { token, kind, holder, ends_at, doc: json::encode(link) }.commit(transaction, now).await
    }

    /// Only for its `invites`, which are the provider's.
    pub fn sign_ups(&self) -> Tenant {
        self.tenant(NO_INSTANCE)
    }

    /// Looks without using it up.
    pub async fn link(&self, token: &TokenHash, now: Millis) -> Result<Option<Link>> {
        let sql = "SELECT doc FROM passes WHERE token_hash = $1 AND kind <> 'session' AND ends_at > $2";
        link_in(&self.db.reader().await?.query(sql, values![token, now]).await?)
    }

    /// Of any number of callers, one gets it.
    pub async fn take_link(&self, token: &TokenHash, now: Millis) -> Result<Option<Link>> {
        let take =
            "DELETE FROM passes WHERE token_hash = $1 AND kind <> 'session' AND ends_at > $2 RETURNING doc";
        link_in(&self.write(take, values![token, now]).await?)
    }

    pub async fn add_session(&self, token: &TokenHash, session: &Session, now: Millis) -> Result<()> {
        let Session { principal, ends_at } = session;
        let pass = Pass {
            token,
            kind: "session",
            holder: principal.holder(),
            ends_at: *ends_at,
            doc: json::encode(principal),
        };
        pass.commit(self.db.begin().await?, now).await
    }

    pub async fn session(&self, token: &TokenHash, now: Millis) -> Result<Option<Session>> {
        let sql =
            "SELECT doc, ends_at FROM passes WHERE token_hash = $1 AND kind = 'session' AND ends_at > $2";
        let read = |row: &Row| {
            Ok(Session { principal: parse("passes", row.get(0)?)?, ends_at: Millis(row.get(1)?) })
        };
        self.db.reader().await?.query(sql, values![token, now]).await?.first().map(read).transpose()
    }

    pub async fn extend_session(&self, token: &TokenHash, ends_at: Millis) -> Result<()> {
        self.write("UPDATE passes SET ends_at = $2 WHERE token_hash = $1", values![token, ends_at])
            .await
            .map(drop)
    }

    pub async fn end_session(&self, token: &TokenHash) -> Result<()> {
        self.write("DELETE FROM passes WHERE token_hash = $1 AND kind = 'session'", values![token])
            .await
            .map(drop)
    }

    /// And their sign-in link.
    pub async fn end_sessions_of(&self, principal: &Principal) -> Result<()> {
        let (instance, person) = principal.holder();
        let end = "DELETE FROM passes WHERE person = $2 AND instance = $1 AND kind <> 'invite'";
        self.write(end, values![instance, person]).await.map(drop)
    }
}

impl Tenant {
    /// The latest 50.
    pub async fn invites(&self, now: Millis) -> Result<Vec<Invite>> {
        let filters = [("kind =", Some("invite".into())), ("ends_at + 0 >", Some(now.into()))];
        let rows = self
            .select("token_hash, doc, ends_at FROM passes", filters, "ends_at + 0 DESC", OPEN_INVITES)
            .await?;
        let read = |row: &Row| {
            let role =
                if let Link::Join { role, .. } = parse("passes", row.get(1)?)? { Some(role) } else { None };
            Ok(Invite { id: row.get(0)?, role, ends_at: Millis(row.get(2)?).into() })
        };
        rows.iter().map(read).collect()
    }

    pub async fn revoke_invite(&self, id: &str) -> Result<()> {
        let revoke = "DELETE FROM passes WHERE instance = $1 AND token_hash = $2 AND kind = 'invite'";
        self.store.write(revoke, values![self.id, id]).await.map(drop)
    }
}

fn link_in(rows: &[Row]) -> Result<Option<Link>> {
    rows.first().map(|row| parse("passes", row.get(0)?)).transpose()
}
