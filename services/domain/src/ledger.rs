//! The hash chain. An entry is sealed in the transaction that makes it: that transaction already
//! holds the instance's lock, so chaining costs one hash and no second write.

use std::fmt;
use std::str::FromStr;

use agenthub_protocol::json;
use agenthub_protocol::ledger::{Decision, Fault, FaultKind};
use ring::digest;
use serde::{Deserialize, Serialize};

const MAX_FAULTS: usize = 100;

/// The end of an instance's chain.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub seq: i64,
    #[serde(with = "hex")]
    pub hash: Vec<u8>,
}

impl Head {
    /// Moves the head over a decision, and returns the exact bytes that the new hash covers:
    /// `SHA-256(previous hash ‖ seq as 8 big-endian bytes ‖ JSON)`.
    pub fn append(&mut self, decision: &Decision) -> String {
        let document = json::encode(decision);
        self.seq += 1;
        self.hash = link(&self.hash, self.seq, document.as_bytes()).as_ref().to_vec();
        document
    }
}

pub fn link(previous: &[u8], seq: i64, document: &[u8]) -> digest::Digest {
    let mut context = digest::Context::new(&digest::SHA256);
    [previous, &seq.to_be_bytes(), document].into_iter().for_each(|part| context.update(part));
    context.finish()
}

/// `SEQ:HASH`
impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, hex::encode(&self.hash))
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(seq, hash): (&str, &str)| {
            Some(Self { seq: seq.parse::<u64>().ok()?.try_into().ok()?, hash: hex::decode(hash).ok()? })
        };
        text.split_once(':').and_then(read).ok_or("must be `SEQ:HASH`, as an earlier verification gave it")
    }
}

/// One stored entry, as it is read back.
pub struct StoredEntry<'a> {
    pub seq: i64,
    pub hash: &'a [u8],
    pub document: &'a [u8],
    /// Whether the columns that searches use still say what the document does.
    pub is_findable: bool,
}

/// Walks a stored chain, and notes where it breaks. After a break it trusts the next stored hash, so that
/// one edit is one fault.
pub struct Audit {
    /// The last entry that was checked.
    pub reached: Head,
    pub checked: i64,
    pub faults: Vec<Fault>,
    /// What the last entry's hash should have been, where it was not.
    due_hash: Option<Vec<u8>>,
    expected: Option<Head>,
}

impl Audit {
    pub fn after(reached: Head, expected: Option<Head>) -> Self {
        Self { reached, checked: 0, faults: Vec::new(), due_hash: None, expected }
    }

    /// Goes on from the last entry that retention has removed, if that is further on.
    pub fn skip_to(&mut self, pruned: &Head) {
        if pruned.seq > self.reached.seq {
            self.arrive_at(pruned.clone());
        }
    }

    /// `end` is the chain's end, as read after the entry.
    pub fn check(&mut self, entry: &StoredEntry, end: &Head) {
        let StoredEntry { seq, hash, document, is_findable } = *entry;
        if seq > end.seq {
            return self.fault(FaultKind::Added, seq, seq);
        } else if seq <= self.reached.seq {
            return;
        }
        let follows = |previous: &[u8]| link(previous, seq, document).as_ref() == hash;
        let has_gap = seq > self.reached.seq + 1;
        if has_gap {
            self.fault(FaultKind::Missing, self.reached.seq + 1, seq - 1);
        }
        let due_before = self.due_hash.take();
        if !has_gap && !follows(&self.reached.hash) && !due_before.is_some_and(|it| follows(&it)) {
            self.due_hash = Some(link(&self.reached.hash, seq, document).as_ref().to_vec());
        }
        if self.due_hash.is_some() || !is_findable || (seq == end.seq && hash != end.hash) {
            self.fault(FaultKind::Changed, seq, seq);
        }
        self.checked += 1;
        self.arrive_at(Head { seq, hash: hash.to_vec() });
    }

    /// `end` is the chain's end, as read before the last entries.
    pub fn finish(&mut self, end: &Head) {
        let last = self.expected.as_ref().map_or(end.seq, |expected| expected.seq.max(end.seq));
        if self.reached.seq < last {
            self.fault(FaultKind::Missing, self.reached.seq + 1, last);
        }
    }

    fn arrive_at(&mut self, head: Head) {
        if self.expected.as_ref().is_some_and(|it| it.seq == head.seq && it.hash != head.hash) {
            self.fault(FaultKind::Rewritten, head.seq, head.seq);
        }
        self.reached = head;
    }

    fn fault(&mut self, kind: FaultKind, seq: i64, to: i64) {
        let has_room = self.faults.len() < MAX_FAULTS;
        match self.faults.last_mut() {
            Some(last) if last.kind == kind && last.to + 1 == seq => last.to = to,
            _ if has_room => self.faults.push(Fault { kind, seq, to }),
            _ => {}
        }
    }
}
