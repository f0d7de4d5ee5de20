//! Encryption at rest. The master key wraps each instance's key, and that key seals its secrets and
//! pending text, so erasing one wrapped key erases an instance.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};

use crate::Error;

/// Long enough to choose at random however many rows a key seals.
const NONCE_BYTES: usize = 24;

#[derive(Clone)]
pub struct MasterKey([u8; 32]);

impl MasterKey {
    pub fn generate() -> Self {
        Self(rand::random())
    }

    /// The key in base64, as it is saved and configured.
    pub fn expose(&self) -> String {
        BASE64_STANDARD.encode(self.0)
    }

    pub(crate) fn vault(&self) -> Vault {
        Vault::new(self.0)
    }
}

impl FromStr for MasterKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = BASE64_STANDARD.decode(text.trim()).map_err(|_| Error::InvalidMasterKey)?;
        bytes.try_into().map(Self).map_err(|_| Error::InvalidMasterKey)
    }
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MasterKey(…)")
    }
}

#[derive(Clone)]
pub(crate) struct Vault(XChaCha20Poly1305);

impl Vault {
    pub(crate) fn new(key: [u8; 32]) -> Self {
        Self(XChaCha20Poly1305::new(&key.into()))
    }

    /// `place` names the row, so that a value copied to another row does not open there.
    pub(crate) fn seal(&self, place: &str, plain: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let sealed = self.0.encrypt(&nonce.into(), Payload { msg: plain, aad: place.as_bytes() });
        [&nonce[..], &sealed.expect("no row comes near the cipher's limit of 256 GiB")].concat()
    }

    pub(crate) fn open(&self, place: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.0.decrypt(&XNonce::from(*nonce), Payload { msg, aad: place.as_bytes() }).ok()
    }
}
