//! Long-lived credentials: how they are made, stored and rotated.

use agenthub_protocol::credential::{Token, TokenKind};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rand::Rng;
use rand::seq::IndexedRandom;
use ring::digest;
use serde::{Deserialize, Serialize};

use crate::time::Millis;

/// A callback is signed with every live secret, so their number is bounded.
const MAX_RETIRING: usize = 4;

pub fn new_token(kind: TokenKind, random: [u8; 32]) -> Token {
    Token::new(&format!("{}{}", kind.prefix(), BASE64_URL_SAFE_NO_PAD.encode(random)))
}

/// A code for people to type, without the characters that look alike.
pub fn new_code(rng: &mut impl Rng, length: usize) -> String {
    b"23456789ABCDEFGHJKMNPQRSTVWXYZ"
        .choose_iter(rng)
        .into_iter()
        .flatten()
        .take(length)
        .map(|c| char::from(*c))
        .collect()
}

/// All that is stored of a token. Tokens have 256 random bits, so a fast hash is enough.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TokenHash(String);

impl TokenHash {
    pub fn of(token: &Token) -> Self {
        Self(hex::encode(digest::digest(&digest::SHA256, token.expose().as_bytes())))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Of a code, however it was typed.
    pub fn of_code(code: &Token) -> Self {
        Self::of(&Token::new(&code.expose().replace(['-', ' '], "").to_ascii_uppercase()))
    }
}

/// For a hash that one role has passed to another.
impl From<String> for TokenHash {
    fn from(hash: String) -> Self {
        Self(hash)
    }
}

/// A credential, with those it replaced that still work for a while.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rotating<T> {
    current: T,
    retiring: Vec<(T, Millis)>,
}

impl<T> Rotating<T> {
    pub fn new(current: T) -> Self {
        Self { current, retiring: Vec::new() }
    }

    pub fn current(&self) -> &T {
        &self.current
    }

    /// Every older credential ends by `until`, so a rotation with no overlap revokes them all.
    pub fn rotate(&mut self, new: T, now: Millis, until: Millis) {
        self.retiring.insert(0, (std::mem::replace(&mut self.current, new), until));
        self.retiring.retain_mut(|(_, end)| {
            *end = until.min(*end);
            now < *end
        });
        self.retiring.truncate(MAX_RETIRING);
    }

    /// The credentials that work at `now`, the current one first, each with its end if it has one.
    pub fn live(&self, now: Millis) -> impl Iterator<Item = (&T, Option<Millis>)> {
        let retiring = self.retiring.iter().filter(move |(_, end)| now < *end);
        [(&self.current, None)].into_iter().chain(retiring.map(|(old, end)| (old, Some(*end))))
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.live(Millis(i64::MIN)).map(|(credential, _)| credential)
    }
}

impl Rotating<TokenHash> {
    /// Without those that have ended.
    pub fn as_of(&self, now: Millis) -> Self {
        Self {
            current: self.current.clone(),
            retiring: self.retiring.iter().filter(|(_, end)| now < *end).cloned().collect(),
        }
    }

    /// Has another hub's tokens work here too, until they would have ended there or ours is rotated.
    pub fn also_accept(&mut self, theirs: &Self, now: Millis) {
        for (hash, end) in theirs.live(now).take(1 + MAX_RETIRING) {
            if !self.accepts(hash, now) {
                self.retiring.push((hash.clone(), end.unwrap_or(Millis::NEVER)));
            }
        }
        self.retiring.drain(..self.retiring.len().saturating_sub(2 * MAX_RETIRING));
    }

    pub fn accepts(&self, hash: &TokenHash, now: Millis) -> bool {
        self.live(now).any(|(live, _)| live == hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn live(credential: &Rotating<char>, now: i64) -> String {
        credential.live(Millis(now)).map(|(c, _)| c).collect()
    }

    #[test]
    fn old_credentials_work_until_their_overlap_ends() {
        let mut credential = Rotating::new('a');
        credential.rotate('b', Millis(0), Millis(10));
        credential.rotate('c', Millis(5), Millis(20));
        assert_eq!([9, 10, 20].map(|now| live(&credential, now)), ["cba", "cb", "c"]);
    }

    #[test]
    fn no_overlap_revokes_every_old_credential() {
        let mut credential = Rotating::new('a');
        credential.rotate('b', Millis(0), Millis(100));
        credential.rotate('c', Millis(5), Millis(5));
        assert_eq!(live(&credential, 5), "c");
    }
}
