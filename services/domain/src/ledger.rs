//! The hash chain. An entry is sealed in the transaction that makes it: that transaction already
//! holds the instance's lock, so chaining costs one hash and no second write.

use agenthub_protocol::json;
use agenthub_protocol::ledger::Decision;
use ring::digest;

/// The end of an instance's chain.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Head {
    pub seq: i64,
    pub hash: Vec<u8>,
}

impl Head {
    /// Moves the head over a decision, and returns the exact bytes that the new hash covers:
    /// `SHA-256(previous hash ‖ seq as 8 big-endian bytes ‖ JSON)`.
    pub fn append(&mut self, decision: &Decision) -> String {
        let document = json::encode(decision);
        self.seq += 1;
        let mut context = digest::Context::new(&digest::SHA256);
        context.update(&self.hash);
        context.update(&self.seq.to_be_bytes());
        context.update(document.as_bytes());
        self.hash = context.finish().as_ref().to_vec();
        document
    }
}
