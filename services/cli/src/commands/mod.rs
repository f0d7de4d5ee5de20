//! The commands that need no owner token. Each file has its arguments and what it does with them.

pub mod master_key;
pub mod serve;
