//! One check for each numbered requirement, and one file for each group.

mod actions;
mod callbacks;
mod commands;
mod daemons;
mod events;
mod general;
mod handoffs;
mod ledger;
mod limits;
mod mentions;
mod owner;
mod policy;
mod questions;
mod triggers;

use futures_util::future::LocalBoxFuture;

use crate::Error;
use crate::scene::Scene;
use crate::stop::Checked;

pub struct Requirement {
    pub id: &'static str,
    pub title: &'static str,
    pub check: for<'a> fn(&'a Scene<'a>) -> LocalBoxFuture<'a, Checked>,
}

/// Declares a group's `ALL`, from each requirement's id, check and title.
macro_rules! requirements {
    ($($id:ident $check:ident $title:literal,)+) => {
        pub const ALL: &[super::Requirement] = &[$(
            super::Requirement { id: stringify!($id), title: $title, check: |scene| Box::pin($check(scene)) },
        )+];
    };
}

use requirements;

fn all() -> impl Iterator<Item = &'static Requirement> {
    [
        general::ALL,
        events::ALL,
        mentions::ALL,
        commands::ALL,
        triggers::ALL,
        policy::ALL,
        callbacks::ALL,
        daemons::ALL,
        actions::ALL,
        handoffs::ALL,
        questions::ALL,
        owner::ALL,
        ledger::ALL,
        limits::ALL,
    ]
    .into_iter()
    .flatten()
}

impl Requirement {
    fn is_called(&self, word: &str) -> bool {
        let group = self.id.trim_end_matches(char::is_numeric);
        word.eq_ignore_ascii_case(self.id) || word.eq_ignore_ascii_case(group)
    }
}

pub fn chosen(only: &[String]) -> Result<Vec<&'static Requirement>, Error> {
    match only.iter().find(|word| !all().any(|requirement| requirement.is_called(word))) {
        Some(unknown) => Err(Error::UnknownRequirement(unknown.clone())),
        None => {
            Ok(all().filter(|it| only.is_empty() || only.iter().any(|word| it.is_called(word))).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;

    #[test]
    fn the_protocol_and_the_suite_have_the_same_ids() {
        let id = Regex::new(r"\*\*([A-Z]\d+)\*\*").unwrap();
        let protocol = include_str!("../../../../docs/protocol.md");
        let mut numbered: Vec<_> = id.captures_iter(protocol).map(|it| it.extract::<1>().1[0]).collect();
        let mut checked: Vec<_> = all().map(|requirement| requirement.id).collect();
        numbered.sort_unstable();
        checked.sort_unstable();
        checked.dedup();
        assert_eq!(numbered, checked);
        assert_eq!(checked.len(), all().count(), "two checks have one id");
    }

    #[test]
    fn requirements_are_chosen_by_id_or_by_group() {
        let ids = |words: &[&str]| {
            let only: Vec<_> = words.iter().map(ToString::to_string).collect();
            chosen(&only).ok().map(|chosen| chosen.iter().map(|it| it.id).collect::<Vec<_>>())
        };
        assert_eq!(ids(&["q", "E1"]).unwrap(), ["E1", "Q1", "Q2", "Q3"]);
        assert_eq!(ids(&["E1", "E99"]), None);
    }
}
