//! One table's rows in memory: as they are stored, as a pass has changed them, and those that it missed.

use std::cell::RefCell;
use std::hash::Hash;

use foldhash::{HashMap, HashSet};

/// With more than this, a table keeps nothing for the next commit.
const MOST_KEPT: usize = 2048;

#[derive(Debug)]
pub struct Table<K, V> {
    /// From earlier commits.
    kept: HashMap<K, Box<V>>,
    /// `None` is a key known to have no row.
    loaded: HashMap<K, Option<Box<V>>>,
    changed: HashMap<K, Change<V>>,
    missed: RefCell<HashSet<K>>,
    /// As JSON, of any row that it has had.
    largest_bytes: usize,
}

#[derive(Debug)]
pub struct Change<V> {
    /// `None` is a deletion.
    pub row: Option<Box<V>>,
    /// It is known that no row is stored under its key.
    pub is_new: bool,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            kept: HashMap::default(),
            loaded: HashMap::default(),
            changed: HashMap::default(),
            missed: RefCell::default(),
            largest_bytes: 0,
        }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Table<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        match self.changed.get(key) {
            Some(change) => change.row.as_deref(),
            None => self.as_stored(key),
        }
    }

    /// Like [`Self::get`], but without this transaction's change.
    pub(crate) fn as_stored(&self, key: &K) -> Option<&V> {
        self.stored(key).unwrap_or_else(|| {
            self.missed.borrow_mut().insert(key.clone());
            None
        })
    }

    /// Like [`Self::get`], but a row that is not loaded is not asked for.
    pub(crate) fn peek(&self, key: &K) -> Option<&V> {
        self.changed.get(key).map_or_else(|| self.stored(key)?, |change| change.row.as_deref())
    }

    /// `None` where that is not known.
    fn stored(&self, key: &K) -> Option<Option<&V>> {
        self.kept.get(key).map(|row| Some(&**row)).or_else(|| self.loaded.get(key).map(Option::as_deref))
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        if !self.changed.contains_key(key) {
            self.put(key.clone(), self.as_stored(key)?.clone());
        }
        self.changed.get_mut(key)?.row.as_deref_mut()
    }

    pub(crate) fn get_or_default(&mut self, key: &K) -> &mut V
    where
        V: Default,
    {
        self.get_mut(key);
        self.change(key.clone()).get_or_insert_default()
    }

    pub fn put(&mut self, key: K, row: V) {
        *self.change(key) = Some(Box::new(row));
    }

    pub fn delete(&mut self, key: K) {
        *self.change(key) = None;
    }

    /// For a key that was only just made up, which spares the database a look for its row.
    pub(crate) fn note_new(&mut self, key: &K) {
        self.changed.entry(key.clone()).or_insert(Change { row: None, is_new: true });
    }

    fn change(&mut self, key: K) -> &mut Option<Box<V>> {
        let is_new = |key: &K| matches!(self.loaded.get(key), Some(None));
        &mut self.changed.entry(key).or_insert_with_key(|key| Change { row: None, is_new: is_new(key) }).row
    }

    pub(crate) fn is_changed(&self, key: &K) -> bool {
        self.changed.contains_key(key)
    }

    /// The keys to load. Each counts as having no row until [`Self::loaded`] gives it one.
    pub fn take_missed(&mut self) -> Vec<K> {
        let missed = self.missed.get_mut().drain().filter(|key| !self.loaded.contains_key(key));
        let missed: Vec<K> = missed.collect();
        self.loaded.extend(missed.iter().map(|key| (key.clone(), None)));
        missed
    }

    pub fn loaded(&mut self, key: K, row: V) {
        self.loaded.insert(key, Some(Box::new(row)));
    }

    /// Of a row that was loaded or written.
    pub fn note_size(&mut self, bytes: usize) {
        self.largest_bytes = self.largest_bytes.max(bytes);
    }

    pub fn changes(&self) -> impl Iterator<Item = (&K, &Change<V>)> {
        self.changed.iter()
    }

    /// The table as it is once its changes are committed, with only the rows that are `wanted`.
    pub(super) fn keeping(self, wanted: impl Fn(&V) -> bool) -> Self {
        let Self { mut kept, loaded, changed, largest_bytes, .. } = self;
        for (key, row) in loaded.into_iter().chain(changed.into_iter().map(|(key, it)| (key, it.row))) {
            match row.filter(|row| wanted(row)) {
                Some(row) => kept.insert(key, row),
                None => kept.remove(&key),
            };
        }
        match kept.len() {
            1..=MOST_KEPT => Self { kept, largest_bytes, ..Self::default() },
            _ => Self::default(),
        }
    }
}

pub(super) trait AnyTable {
    fn forget_changes(&mut self);
    fn assume_absent(&mut self);
    fn missed_any(&mut self) -> bool;
    fn changed_any(&self) -> bool;
    fn kept_bytes(&self) -> usize;
}

impl<K: Clone + Eq + Hash, V: Clone> AnyTable for Table<K, V> {
    fn assume_absent(&mut self) {
        self.take_missed();
    }

    fn forget_changes(&mut self) {
        self.changed.clear();
    }

    fn missed_any(&mut self) -> bool {
        !self.missed.get_mut().is_empty()
    }

    fn changed_any(&self) -> bool {
        !self.changed.is_empty()
    }

    fn kept_bytes(&self) -> usize {
        self.kept.len() * self.largest_bytes
    }
}
