//! What an instance's key signs: hashes of text, and run tokens.

use std::time::Duration;

use agenthub_protocol::credential::{Token, TokenKind};
use agenthub_protocol::frame::Attempt;
use agenthub_protocol::id::RunId;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::hmac;
use serde::{Deserialize, Serialize};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::time::Millis;

const RUN_TOKEN_LIFETIME: Duration = Duration::from_hours(24);
const TAG_BYTES: usize = 32;

/// A key for one purpose, so that no two purposes share one.
pub fn derive(instance_key: &[u8], purpose: &str) -> [u8; 32] {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, instance_key), purpose.as_bytes());
    tag.as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// A keyed hash of text. Without the key, it confirms no guess about the text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextHash(pub String);

/// The keys for text hashes, run tokens and watch tokens. They go with an instance when it moves, and the
/// key that encrypts its rows does not.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyMaterial([[u8; 32]; 3]);

impl std::fmt::Debug for KeyMaterial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("KeyMaterial(…)")
    }
}

#[derive(Debug)]
pub struct Keys {
    material: KeyMaterial,
    text: hmac::Key,
    run_token: hmac::Key,
    watch_token: hmac::Key,
}

impl Keys {
    pub fn new(instance_key: &[u8]) -> Self {
        Self::of(KeyMaterial(
            ["text hash", "run token", "watch token"].map(|purpose| derive(instance_key, purpose)),
        ))
    }

    pub fn of(material: KeyMaterial) -> Self {
        let [text, run_token, watch_token] = material.0.map(|key| hmac::Key::new(hmac::HMAC_SHA256, &key));
        Self { material, text, run_token, watch_token }
    }

    pub fn material(&self) -> KeyMaterial {
        self.material.clone()
    }

    /// Tells these keys from any others, and gives nothing away.
    pub fn lineage(&self) -> String {
        self.hash_verbatim("\0lineage").0
    }

    /// Ignores what platforms change when they store a comment: white space and Unicode form.
    pub fn hash_text(&self, text: &str) -> TextHash {
        let mut normal = String::with_capacity(text.len() + 1);
        text.split_whitespace().for_each(|word| normal.extend([word, " "]));
        if !normal.is_ascii() && !is_nfc(&normal) {
            normal = normal.nfc().collect();
        }
        self.hash_verbatim(&normal)
    }

    /// Ignores only white space at the ends: inside code, it can be the whole point of a correction.
    pub fn hash_verbatim(&self, text: &str) -> TextHash {
        TextHash(hex::encode(&hmac::sign(&self.text, text.trim().as_bytes()).as_ref()[..16]))
    }

    /// Run tokens are signed rather than stored, so any hub can offer the same run again.
    pub fn run_token(&self, attempt: &Attempt, issued: Millis) -> Token {
        sign(&self.run_token, TokenKind::Run, &format!("{} {} {}", attempt.run, attempt.attempt, issued.0))
    }

    /// The attempt that a token is for. Whether that attempt still runs is the caller's question.
    pub fn check_run_token(&self, token: &Token, now: Millis) -> Option<Attempt> {
        let claims = verify(&self.run_token, TokenKind::Run, token)?;
        let mut claims = claims.split(' ');
        let attempt = Attempt { run: claims.next()?.parse().ok()?, attempt: claims.next()?.parse().ok()? };
        let issued = Millis(claims.next()?.parse().ok()?);
        (now < issued + RUN_TOKEN_LIFETIME).then_some(attempt)
    }

    pub fn watch_token(&self, run: &RunId) -> Token {
        sign(&self.watch_token, TokenKind::Watch, run.as_str())
    }

    pub fn check_watch_token(&self, token: &Token) -> Option<RunId> {
        verify(&self.watch_token, TokenKind::Watch, token)?.parse().ok()
    }
}

fn sign(key: &hmac::Key, kind: TokenKind, claims: &str) -> Token {
    let signed = [hmac::sign(key, claims.as_bytes()).as_ref(), claims.as_bytes()].concat();
    Token::new(&format!("{}{}", kind.prefix(), BASE64_URL_SAFE_NO_PAD.encode(signed)))
}

fn verify(key: &hmac::Key, kind: TokenKind, token: &Token) -> Option<String> {
    let signed = BASE64_URL_SAFE_NO_PAD.decode(token.expose().strip_prefix(kind.prefix())?).ok()?;
    let (tag, claims) = signed.split_at_checked(TAG_BYTES)?;
    hmac::verify(key, claims, tag).ok()?;
    String::from_utf8(claims.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_hash_survives_what_platforms_do_to_text() {
        let keys = Keys::new(b"a");
        assert_eq!(keys.hash_text("caf\u{e9}\nok"), keys.hash_text(" cafe\u{301}\r\n\r\nok\n"));
        assert_ne!(keys.hash_text("a b"), keys.hash_text("ab"));
        assert_ne!(keys.hash_text("ok"), Keys::new(b"b").hash_text("ok"));
    }

    #[test]
    fn a_run_token_works_for_a_day_in_its_own_instance() {
        let keys = Keys::new(b"a");
        let attempt = Attempt { run: "run_1".parse().unwrap(), attempt: 2 };
        let token = keys.run_token(&attempt, Millis(0));
        assert_eq!(keys.check_run_token(&token, Millis(86_399_999)), Some(attempt));
        assert_eq!(keys.check_run_token(&token, Millis(86_400_000)), None);
        assert_eq!(Keys::new(b"b").check_run_token(&token, Millis(0)), None);
        assert_eq!(keys.check_run_token(&Token::new("ahr_AAAA"), Millis(0)), None);
    }
}
