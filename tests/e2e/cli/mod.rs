//! The command line, as a person or a script uses it.

mod agent_verbs;
mod config;
mod credentials;
mod mcp;
mod owner_verbs;
pub mod shell;
mod up;
mod up_guards;
mod up_session;
