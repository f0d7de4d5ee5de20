//! AgentHub's rules, as plain functions: time and randomness are arguments, and nothing here waits.
//!
//! Start at [`rules::decide`]. It turns [`command::Command`]s and the [`rows::Rows`] of one instance
//! into changed rows, ledger entries and [`effect::Effect`]s for the hub to carry out.

mod addressed;
pub mod budget;
pub mod catalog;
mod checks;
pub mod command;
pub mod credential;
pub mod cron;
pub mod effect;
pub mod explain;
pub mod keys;
pub mod ledger;
pub mod mention;
pub mod policy;
pub mod record;
pub mod replay;
pub mod retry;
pub mod routing;
pub mod rows;
pub mod rules;
mod schema;
pub mod tenancy;
pub mod time;
pub mod transfer;
pub mod view;
