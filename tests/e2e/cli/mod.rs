//! The command line, as a person or a script uses it.

mod agent_verbs;
mod config;
mod connect;
mod credentials;
mod doctor;
mod instances;
mod listen;
mod mcp;
mod network;
mod owner_verbs;
mod service;
pub mod shell;
mod up;
mod up_guards;
mod up_session;
