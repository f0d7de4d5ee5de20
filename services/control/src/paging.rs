//! Lists are paged by the key of the last item, so a page costs the same wherever it is.

use std::collections::BTreeMap;
use std::ops::Bound;

use agenthub_protocol::limits::PAGE_ITEMS;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::{NameQuery, Page};
use agenthub_protocol::problem::{Code, Problem};
use axum::body::Body;
use axum::http::Version;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;

use crate::Reply;

pub struct Paging {
    pub limit: usize,
}

impl Paging {
    pub(crate) fn new(limit: Option<u32>) -> Result<Self, Problem> {
        match limit.unwrap_or(100) {
            limit @ 1..=PAGE_ITEMS => Ok(Self { limit: limit as usize }),
            _ => Err(Problem::invalid("limit", format_args!("must be 1 to {PAGE_ITEMS}"))),
        }
    }

    /// One more than the page holds, which tells whether another follows.
    pub fn to_fetch(&self) -> usize {
        self.limit + 1
    }

    pub fn page<T>(&self, fetched: impl IntoIterator<Item = T>, cursor: impl Fn(&T) -> String) -> Page<T> {
        let mut fetched = fetched.into_iter();
        let items: Vec<_> = fetched.by_ref().take(self.limit).collect();
        Page { next: fetched.next().and(items.last()).map(cursor), items }
    }
}

/// The ledger's cursor, which is a `seq`.
pub(crate) fn seq_in(cursor: Option<&Key>) -> Result<Option<i64>, Problem> {
    let seq = cursor.map(|cursor| cursor.as_str().parse()).transpose();
    seq.map_err(|_| Problem::invalid("cursor", "must be the `next` of an earlier page"))
}

/// An answer that is made as it is sent. If that fails midway, the transfer breaks off without its last chunk.
pub(crate) fn export(version: Version, is_paged: bool, content_type: &'static str, body: Body) -> Reply {
    if is_paged {
        return Err(Problem::new(Code::MalformedRequest, "an export has no `limit` or `cursor`").into());
    }
    if version < Version::HTTP_11 {
        let why = "an export needs HTTP/1.1, also from a proxy: HTTP/1.0 cannot show that it was cut short";
        return Err(Problem::new(Code::MalformedRequest, why).into());
    }
    Ok(([(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store")], body).into_response())
}

pub(crate) fn by_name<'a, E, T>(
    entries: &'a BTreeMap<Name, E>,
    query: &NameQuery,
    view: impl Fn(&'a E) -> T,
) -> Result<Page<T>, Problem> {
    let after = query.cursor.as_ref().map_or(Bound::Unbounded, |cursor| Bound::Excluded(cursor.as_str()));
    let page = Paging::new(query.limit)?
        .page(entries.range::<str, _>((after, Bound::Unbounded)), |(name, _)| name.to_string());
    Ok(Page { items: page.items.into_iter().map(|(_, entry)| view(entry)).collect(), next: page.next })
}
