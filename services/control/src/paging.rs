//! Lists are paged by the key of the last item, so a page costs the same wherever it is.

use std::collections::BTreeMap;
use std::ops::Bound;

use agenthub_protocol::limits::PAGE_ITEMS;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{NameQuery, Page};
use agenthub_protocol::problem::Problem;

pub(crate) struct Paging {
    limit: usize,
}

impl Paging {
    pub(crate) fn new(limit: Option<u32>) -> Result<Self, Problem> {
        match limit.unwrap_or(100) {
            limit @ 1..=PAGE_ITEMS => Ok(Self { limit: limit as usize }),
            _ => Err(Problem::invalid("limit", format_args!("must be 1 to {PAGE_ITEMS}"))),
        }
    }

    /// One more than the page holds, which tells whether another follows.
    pub(crate) fn to_fetch(&self) -> usize {
        self.limit + 1
    }

    pub(crate) fn page<T>(
        &self,
        fetched: impl IntoIterator<Item = T>,
        cursor: impl Fn(&T) -> String,
    ) -> Page<T> {
        let mut fetched = fetched.into_iter();
        let items: Vec<_> = fetched.by_ref().take(self.limit).collect();
        Page { next: fetched.next().and(items.last()).map(cursor), items }
    }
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
