//! What only the console needs: people, their roles, their sessions and links, and figures to show them.

mod figures;
mod members;
mod passes;
mod people;

pub use self::figures::{Day, VitalSigns};
pub(crate) use self::members::found;
pub use self::members::{Founder, Member, Membership, Role};
pub use self::passes::{Invite, Link, Principal, Session};
pub use self::people::{Identity, Issuer, Person, PersonId};

pub(crate) const TABLES: [(&str, &[&str]); 2] = [("members", &["person"]), ("passes", &["token_hash"])];
