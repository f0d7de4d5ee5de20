//! The owner's rules for triggers: their conditions, their templates, and what is checked when they
//! are saved. `crate::rules` carries out what they decide.
//!
//! Conditions are compiled and tried before the commit, which other instances share. The commit only
//! checks that the rules are still the same.

mod book;
mod check;
mod condition;
pub(crate) mod cost;
mod facts;
mod render;
mod template;

pub use self::book::{Effort, Matches, Routed, RuleBook};
pub(crate) use self::book::{NO_ROUTE_FITS, chosen_route};
pub(crate) use self::check::Reference;
pub(crate) use self::condition::NEEDS_TEXT;
pub(crate) use self::facts::Facts;
pub(crate) use self::render::{EMPTY_TEXT, Rendering, approval_of};
pub(crate) use self::template::NO_SUCH_FIELD;
