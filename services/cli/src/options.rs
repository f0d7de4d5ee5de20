//! Options that several commands share.

use std::collections::BTreeMap;
use std::str::FromStr;

use agenthub_protocol::Access;
use agenthub_protocol::name::fold;
use agenthub_protocol::owner::Rotation;
use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::{Span, SpanRelativeTo, Unit};
use strum::VariantNames;

pub const ACCESS_LEVELS: &[&str] = Access::VARIANTS;

/// Parses one of the protocol's enums, so that help and completions list its words.
pub fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err: std::error::Error + Send + Sync + 'static> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}

/// Parses `90`, `15m` or `7d` as seconds.
pub fn seconds(text: &str) -> Result<u32> {
    const EXPECTED: &str = "expected whole seconds, or a duration such as 15m, 12h or 7d";
    if let Ok(seconds) = text.parse() {
        return Ok(seconds);
    }
    let span: Span = text.parse().ok().context(EXPECTED)?;
    let total = span.total((Unit::Second, SpanRelativeTo::days_are_24_hours())).ok().context(EXPECTED)?;
    ensure!(total.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&total), EXPECTED);
    Ok(total as u32)
}

/// Spells seconds as [`seconds`] reads them.
pub fn duration(seconds: u32) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let fitting = units.into_iter().find(|&(size, _)| seconds > 0 && seconds.is_multiple_of(size));
    let (size, unit) = fitting.unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

#[derive(clap::Args)]
pub struct Overlap {
    /// How long the old credential keeps working; 0 revokes it now
    #[arg(long, value_name = "DURATION", default_value = "1d", value_parser = seconds)]
    overlap: u32,
}

impl Overlap {
    pub fn rotation(&self) -> Rotation {
        Rotation { overlap_secs: self.overlap }
    }

    pub fn fate_of(&self, credential: &str) -> String {
        match self.overlap {
            0 => format!("The old {credential} no longer works."),
            seconds => format!("The old {credential} works for another {}.", duration(seconds)),
        }
    }
}

/// Changes to the access rules of a platform or an agent. Rules that are not named stay.
#[derive(clap::Args)]
pub struct Rules {
    /// Access for a role: none, read or write, or `default` to drop the rule (repeatable)
    #[arg(long = "role", value_name = "ROLE=ACCESS")]
    roles: Vec<Rule<String, Access>>,
    /// Access for one author id, over their role's (repeatable)
    #[arg(long = "user", value_name = "ID=ACCESS")]
    users: Vec<Rule<String, Access>>,
}

/// `SUBJECT=VALUE`, or `SUBJECT=default` to take the subject's rule away.
#[derive(Clone)]
pub struct Rule<S, V> {
    subject: S,
    value: Option<V>,
}

impl<S: FromStr, V: FromStr + VariantNames> FromStr for Rule<S, V> {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let expected = || format!("expected NAME={} or NAME=default", V::VARIANTS.join(", NAME="));
        // From the right, since an author's id may itself contain `=`.
        let (subject, word) =
            text.rsplit_once('=').filter(|(subject, _)| !subject.is_empty()).with_context(expected)?;
        let value = if word == "default" { None } else { Some(word.parse().ok().with_context(expected)?) };
        Ok(Self { subject: subject.parse().ok().with_context(expected)?, value })
    }
}

impl<S: Ord, V> Rule<S, V> {
    pub fn apply(self, rules: &mut BTreeMap<S, V>) {
        rules.remove(&self.subject);
        rules.extend(self.value.map(|value| (self.subject, value)));
    }
}

impl Rules {
    pub fn apply(self, roles: &mut BTreeMap<String, Access>, users: &mut BTreeMap<String, Access>) {
        // The hub keeps role names folded.
        self.roles.into_iter().for_each(|rule| Rule { subject: fold(&rule.subject), ..rule }.apply(roles));
        self.users.into_iter().for_each(|rule| rule.apply(users));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_and_spelt_alike() {
        for (text, value) in [("0s", 0), ("90s", 90), ("15m", 900), ("36h", 129_600), ("7d", 604_800)] {
            assert_eq!(seconds(text).unwrap(), value);
            assert_eq!(duration(value), text);
        }
        assert_eq!(seconds("90").unwrap(), 90);
        for bad in ["", "-1", "-5m", "1.5s", "1mo", "soon", "99999999999"] {
            assert!(seconds(bad).is_err(), "{bad}");
        }
    }
}
