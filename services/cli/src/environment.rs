//! The variables that the protocol names. None of them is config.

pub const URL: &str = "AGENTHUB_URL";
pub const OWNER_TOKEN: &str = "AGENTHUB_TOKEN";
pub const PASSPHRASE: &str = "AGENTHUB_PASSPHRASE";
pub const PROVIDER_TOKEN: &str = "AGENTHUB_PROVIDER_TOKEN";
pub const SECRET: &str = "AGENTHUB_SECRET";
pub const RUN_TOKEN: &str = "AGENTHUB_RUN_TOKEN";
pub const WORKTREE: &str = "AGENTHUB_WORKTREE";

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
