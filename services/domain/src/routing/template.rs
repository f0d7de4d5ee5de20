//! `{{ field }}` in a rule's strings. There is no logic, since what matters is where a stranger's
//! words end up: each use says how they are set into the owner's.

use std::borrow::Cow;
use std::fmt::{self, Display};

use super::facts::{Facts, Field};

pub(crate) const NO_SUCH_FIELD: &str = "no_such_field";
pub(super) const TOO_LARGE: &str = "too_large";

/// What is wrong with a condition or a template, and where in it.
#[derive(Debug)]
pub(super) struct Flaw {
    pub line: usize,
    pub column: usize,
    pub why: String,
}

impl Flaw {
    pub(super) fn at(source: &str, offset: usize, why: impl Display) -> Self {
        let before = &source[..source.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        Self { line: before.matches('\n').count() + 1, column, why: why.to_string() }
    }
}

impl Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: {}", self.line, self.column, self.why)
    }
}

pub(super) struct Slot<'t> {
    /// As written, such as `data.branch`.
    pub path: &'t str,
    pub field: Field,
    pub members: Vec<&'t str>,
    pub offset: usize,
}

impl Slot<'_> {
    pub(super) fn value<'a>(&self, facts: Facts<'a>) -> Option<Cow<'a, str>> {
        facts.text(self.field, &self.members)
    }
}

pub(super) struct Template<'t> {
    /// Each with the text before it.
    pub slots: Vec<(&'t str, Slot<'t>)>,
    rest: &'t str,
}

impl<'t> Template<'t> {
    pub(super) fn parse(source: &'t str) -> Result<Self, Flaw> {
        let (mut slots, mut rest) = (Vec::new(), source);
        while let Some((before, after)) = rest.split_once("{{") {
            let offset = source.len() - rest.len() + before.len();
            let flaw = |why| Flaw::at(source, offset, why);
            let (path, after) = after.split_once("}}").ok_or_else(|| flaw("`{{` has no `}}`".to_owned()))?;
            let mut names = path.trim().split('.');
            let field = Field::named(names.next().unwrap_or_default()).map_err(flaw)?;
            let members: Vec<_> = names.collect();
            if members
                .iter()
                .any(|it| it.is_empty() || it.contains(|c: char| c.is_whitespace() || "|()[]{}".contains(c)))
            {
                return Err(flaw(
                    "only a field's name can stand here, as in `{{ data.labels.0 }}`".to_owned(),
                ));
            }
            members.first().map_or(Ok(()), |member| field.check_member(member)).map_err(flaw)?;
            slots.push((before, Slot { path: path.trim(), field, members, offset }));
            rest = after;
        }
        Ok(Self { slots, rest })
    }
}

/// `source` with each slot as `fill` gives it, in at most `limit` bytes.
pub(super) fn render<'a>(
    source: &str,
    limit: usize,
    fill: impl Fn(&Slot) -> Option<Cow<'a, str>>,
) -> Result<String, &'static str> {
    let template = Template::parse(source).map_err(|_| NO_SUCH_FIELD)?;
    let mut text = String::new();
    for (before, slot) in &template.slots {
        text.extend([*before, &fill(slot).ok_or(NO_SUCH_FIELD)?]);
        if text.len() > limit {
            break;
        }
    }
    text.push_str(template.rest);
    if text.len() > limit { Err(TOO_LARGE) } else { Ok(text) }
}

/// Markdown that shows `text` as it is: no link, image, tag or mention of its own. It escapes no more
/// than it must, since some platforms show the backslashes.
pub(super) fn as_markdown(text: &str) -> String {
    let (mut safe, mut chars) = (String::with_capacity(text.len()), text.chars().peekable());
    let (mut before, mut opens_line) = (' ', true);
    while let Some(c) = chars.next() {
        let after = chars.peek().copied().unwrap_or('.');
        let c = if c == '＠' { '@' } else { c };
        let is_markup = match c {
            '\\' | '`' | '*' | '[' | ']' | '<' | '@' | '~' | '|' => true,
            '_' => !(before.is_alphanumeric() && after.is_alphanumeric()),
            '&' => !after.is_whitespace(),
            // These two could complete markup that the template begins or ends.
            '!' => chars.peek().is_none(),
            '#' | '>' | '=' | '(' => opens_line,
            _ => false,
        };
        safe.extend(is_markup.then_some('\\').into_iter().chain([c]));
        (before, opens_line) = (c, matches!(c, '\n' | '\r') || (opens_line && c.is_whitespace()));
    }
    safe
}

/// A checked URL that can stand alone or as a link's target, and cannot end that link.
pub(super) fn as_link(url: &str) -> String {
    let escaped = |(c, before): (char, char)| {
        // Many sites need the `@` of `/@name` as it is, and there no platform takes it for a mention.
        let is_markup = "()[]\\*\"'".contains(c) || (c == '@' && before != '/');
        if is_markup { format!("%{:02X}", c as u32) } else { c.to_string() }
    };
    url.chars().zip([' '].into_iter().chain(url.chars())).map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use pulldown_cmark::{Event, Options, Parser, Tag};

    use super::*;
    use crate::mention::Mentions;

    #[test]
    fn ordinary_titles_stay_as_they_are() {
        for title in ["Fix snake_case in v1.4 (#12)", "R & D: 3 > 2, done!?", "退款错误"] {
            assert_eq!(as_markdown(title), title);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_strangers_words_make_no_mention_link_or_tag(
            pieces in prop::collection::vec(prop::sample::select(vec![
                "@claude", "＠claude", "&#64;claude", "[", "]", "(http://a.test)", "!", "<b>", "<http://a.test>", "\\", "`",
                "\n", " ", "_", "*", "a", "#", "]: http://a.test",
            ]), 1..12),
        ) {
            let post = format!("New: {} here", as_markdown(&pieces.concat()));
            prop_assert_eq!(Mentions::in_reply(&post).agents(|name| name.parse().ok()), []);
            for event in Parser::new_ext(&post, Options::empty()) {
                let is_markup = matches!(
                    event,
                    Event::Start(Tag::Link { .. } | Tag::Image { .. } | Tag::Emphasis | Tag::Heading { .. })
                        | Event::Html(_) | Event::InlineHtml(_) | Event::Code(_)
                );
                prop_assert!(!is_markup, "{:?} in {:?}", event, post);
            }
        }
    }
}
