//! Bearer tokens. They redact themselves in `Debug`, so that no log can hold one.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    Owner,
    Daemon,
    Run,
    Provider,
    Watch,
    Spool,
    /// Of a session in the console, or a one-time link to it.
    Console,
}

impl TokenKind {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Owner => "aho_",
            Self::Daemon => "ahd_",
            Self::Run => "ahr_",
            Self::Provider => "ahp_",
            Self::Watch => "ahw_",
            Self::Spool => "ahs_",
            Self::Console => "ahc_",
        }
    }
}

/// A bearer token: `aho_…` for the owner, `ahd_…` for a daemon, `ahr_…` for one attempt of a run.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Token(String);

impl Token {
    /// Surrounding white space is dropped: tokens are pasted and read from files.
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn is(&self, kind: TokenKind) -> bool {
        self.0.starts_with(kind.prefix())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(…)")
    }
}
