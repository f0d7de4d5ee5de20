//! Standard Webhooks `v1` signatures, used in both directions between a platform and its hub.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderValue};
use ring::{digest, hmac};
use serde::{Deserialize, Serialize};

use crate::name::Key;

pub const ID_HEADER: &str = "webhook-id";
pub const TIMESTAMP_HEADER: &str = "webhook-timestamp";
pub const SIGNATURE_HEADER: &str = "webhook-signature";
pub const KEY_HEADER: &str = "agenthub-key";

const PREFIX: &str = "whsec_";
const TOLERANCE_SECS: u64 = 5 * 60;

/// A platform's `whsec_…` secret.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Secret {
    text: String,
    key_id: String,
    key: hmac::Key,
}

#[derive(Debug, thiserror::Error)]
#[error("a platform secret is `whsec_` followed by base64")]
pub struct InvalidSecret;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("the `{0}` header is missing or malformed")]
    Header(&'static str),
    #[error("`webhook-timestamp` is more than 5 minutes from the receiver's clock; send Unix seconds")]
    Stale,
    #[error("`webhook-signature` does not match; sign the exact bytes of the body")]
    Mismatch,
}

impl Secret {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::new(format!("{PREFIX}{}", BASE64_STANDARD.encode(bytes)), bytes)
    }

    fn new(text: String, bytes: &[u8]) -> Self {
        let key_id = hex::encode(&digest::digest(&digest::SHA256, text.as_bytes()).as_ref()[..8]);
        Self { text, key_id, key: hmac::Key::new(hmac::HMAC_SHA256, bytes) }
    }

    pub fn expose(&self) -> &str {
        &self.text
    }

    /// The value of `agenthub-key`, by which a hub finds this secret.
    pub fn key_id(&self) -> &str {
        &self.key_id
    }

    /// One entry of `webhook-signature`.
    pub fn sign(&self, id: &str, timestamp: i64, body: &[u8]) -> String {
        format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(&self.key, &signed_content(id, timestamp, body))))
    }

    /// Checks a request's timestamp and signature, and returns its `webhook-id`.
    pub fn verify(&self, headers: &HeaderMap, body: &[u8], now_secs: i64) -> Result<Key, SignatureError> {
        let id: Key = header(headers, ID_HEADER)?;
        let timestamp: i64 = header(headers, TIMESTAMP_HEADER)?;
        let signatures: String = header(headers, SIGNATURE_HEADER)?;
        if timestamp.abs_diff(now_secs) > TOLERANCE_SECS {
            return Err(SignatureError::Stale);
        }
        let content = signed_content(id.as_str(), timestamp, body);
        signatures
            .split(' ')
            .filter_map(|entry| BASE64_STANDARD.decode(entry.strip_prefix("v1,")?).ok())
            // Each check hashes the whole body, so a sender cannot ask for hundreds.
            .take(8)
            .any(|tag| hmac::verify(&self.key, &content, &tag).is_ok())
            .then_some(id)
            .ok_or(SignatureError::Mismatch)
    }
}

/// The headers of a request signed with every one of `secrets`, which are several during a rotation.
pub fn signed_headers(
    secrets: &[Secret],
    id: &str,
    timestamp: i64,
    body: &[u8],
) -> Result<HeaderMap, SignatureError> {
    let signatures: Vec<_> = secrets.iter().map(|secret| secret.sign(id, timestamp, body)).collect();
    let mut headers = HeaderMap::new();
    let mut set = |name, value: &str| {
        headers.insert(name, HeaderValue::from_str(value).map_err(|_| SignatureError::Header(name))?);
        Ok(())
    };
    set("content-type", "application/json")?;
    set(ID_HEADER, id)?;
    set(TIMESTAMP_HEADER, &timestamp.to_string())?;
    set(SIGNATURE_HEADER, &signatures.join(" "))?;
    if let Some(secret) = secrets.first() {
        set(KEY_HEADER, secret.key_id())?;
    }
    Ok(headers)
}

pub fn header<T: FromStr>(headers: &HeaderMap, name: &'static str) -> Result<T, SignatureError> {
    headers
        .get(name)
        .and_then(|value| str::from_utf8(value.as_bytes()).ok()?.parse().ok())
        .ok_or(SignatureError::Header(name))
}

fn signed_content(id: &str, timestamp: i64, body: &[u8]) -> Vec<u8> {
    [format!("{id}.{timestamp}.").as_bytes(), body].concat()
}

impl FromStr for Secret {
    type Err = InvalidSecret;

    fn from_str(text: &str) -> Result<Self, InvalidSecret> {
        let text = text.trim();
        match text.strip_prefix(PREFIX).map(|encoded| BASE64_STANDARD.decode(encoded)) {
            Some(Ok(bytes)) if !bytes.is_empty() => Ok(Self::new(text.to_owned(), &bytes)),
            _ => Err(InvalidSecret),
        }
    }
}

impl TryFrom<String> for Secret {
    type Error = InvalidSecret;

    fn try_from(text: String) -> Result<Self, InvalidSecret> {
        text.parse()
    }
}

impl From<Secret> for String {
    fn from(secret: Secret) -> Self {
        secret.text
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret({})", self.key_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000;

    #[test]
    fn signs_as_the_official_library_does() {
        let secret = Secret::from_bytes(&[7; 32]);
        let official = standardwebhooks::Webhook::new(secret.expose()).unwrap();
        let body = "{\"text\":\"退款\"}".as_bytes();
        assert_eq!(secret.sign("msg_1", NOW, body), official.sign("msg_1", NOW, body).unwrap());
    }

    #[test]
    fn verifies_either_secret_of_a_rotation_and_nothing_else() {
        let [new, old, other] = [1, 2, 3].map(|byte| Secret::from_bytes(&[byte; 32]));
        let headers = signed_headers(&[new.clone(), old.clone()], "m", NOW, b"{}").unwrap();
        assert_eq!(new.verify(&headers, b"{}", NOW + 300).unwrap().as_str(), "m");
        assert!(old.verify(&headers, b"{}", NOW - 300).is_ok());
        assert_eq!(other.verify(&headers, b"{}", NOW), Err(SignatureError::Mismatch));
        assert_eq!(new.verify(&headers, b"{ }", NOW), Err(SignatureError::Mismatch));
        assert_eq!(new.verify(&headers, b"{}", NOW + 301), Err(SignatureError::Stale));
        assert_eq!(new.verify(&headers, b"{}", NOW - 301), Err(SignatureError::Stale));
    }
}
