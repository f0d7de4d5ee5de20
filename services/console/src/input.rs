//! What a browser sends: forms, queries and the id in a path.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use agenthub_control::Paging;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::{NameQuery, Page};
use agenthub_protocol::problem::Problem;
use agenthub_web::RawBody;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use url::form_urlencoded;

use crate::page::{Failure, not_found};

/// The rows of one page of a list.
pub(crate) const ROWS: u32 = 25;

pub(crate) struct Form<T>(pub T);
pub(crate) struct Query<T>(pub T);
/// The `{id}` of the route.
pub(crate) struct Id<T>(pub T);

#[derive(Deserialize)]
pub(crate) struct Cursor {
    pub cursor: Option<Key>,
}

impl Cursor {
    pub(crate) fn by_name(self) -> NameQuery {
        NameQuery { cursor: self.cursor, limit: Some(ROWS) }
    }

    pub(crate) fn parsed<T: FromStr>(&self) -> Option<T> {
        self.cursor.as_ref()?.as_str().parse().ok()
    }

    /// For a list that is in memory, whose cursor is a position.
    pub(crate) fn page_of<T>(&self, all: impl Iterator<Item = T>) -> Page<T> {
        let start = self.parsed::<u32>().unwrap_or(0) as usize;
        Paging { limit: ROWS as usize }.page(all.skip(start), |_| (start + ROWS as usize).to_string())
    }
}

/// A field is read without the space around it, and an empty one is absent.
fn read<T: DeserializeOwned>(encoded: &[u8]) -> Result<T, Problem> {
    let mut tidy = form_urlencoded::Serializer::new(String::new());
    for (name, value) in form_urlencoded::parse(encoded) {
        let value = value.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if value.contains('\0') {
            return Err(Problem::invalid(name, "contains a NUL character"));
        } else if !value.is_empty() {
            tidy.append_pair(&name, &value.replace("\r\n", "\n"));
        }
    }
    let tidy = tidy.finish();
    serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(tidy.as_bytes()))
        .map_err(agenthub_protocol::json::blame)
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Form<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        Ok(Self(read(&RawBody::from_request(request, state).await.map_err(|it| it.0)?.0)?))
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        Ok(Self(read(parts.uri.query().unwrap_or_default().as_bytes())?))
    }
}

impl<S: Send + Sync, T: FromStr> FromRequestParts<S> for Id<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        in_path(parts, "id").await.map(Self)
    }
}

/// Nothing exists under a name that is not well formed.
pub(crate) async fn in_path<T: FromStr>(parts: &mut Parts, name: &str) -> Result<T, Failure> {
    let path = Path::<HashMap<String, String>>::from_request_parts(parts, &()).await.ok();
    path.and_then(|it| it.get(name).filter(|it| !it.contains('\0'))?.parse().ok()).ok_or_else(not_found)
}

/// For a field in which several are typed, such as `@claude, codex`.
pub(crate) fn list<'de, D, T, List>(deserializer: D) -> Result<List, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
    List: FromIterator<T> + IntoIterator<Item = T>,
{
    let typed = String::deserialize(deserializer)?;
    let items = typed
        .split([',', '，', '、', '\n'])
        .map(|it| it.trim().trim_start_matches('@'))
        .filter(|it| !it.is_empty());
    items.map(|item| item.parse().map_err(D::Error::custom)).collect()
}

#[cfg(test)]
mod tests {
    use agenthub_protocol::name::Name;

    use super::*;

    #[derive(Debug, Deserialize)]
    struct Fields {
        #[serde(deserialize_with = "list")]
        agents: Vec<Name>,
        limit: Option<u32>,
    }

    #[test]
    fn fields_are_read_as_people_type_them() {
        let fields: Fields = read("agents=+%40Claude，codex%2C+&limit=+".as_bytes()).unwrap();
        assert_eq!(
            (Vec::from_iter(fields.agents.iter().map(Name::as_str)), fields.limit),
            (vec!["claude", "codex"], None)
        );
    }

    #[test]
    fn a_refusal_names_its_field() {
        for (form, field) in
            [("agents=+", "agents"), ("agents=a/b", "agents"), ("agents=a&limit=x", "limit"), ("x=%00", "x")]
        {
            assert_eq!(read::<Fields>(form.as_bytes()).unwrap_err().field.as_deref(), Some(field), "{form}");
        }
    }
}
