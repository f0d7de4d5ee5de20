//! Finds commands, such as `@claude /approve K7Q2MX`.
//!
//! Only the rendered comment shows whether a `/name` is prose, and only its source has the arguments
//! as they were typed. So each one is swapped for a numbered mark before rendering, and those marks
//! that are still there afterwards count.

use std::borrow::Cow;
use std::ops::Range;

use agenthub_protocol::name::Name;
use ring::digest::{SHA256, digest};

use super::{AT_SIGNS, Mentions};

const LONGEST_NAME: usize = 32;
/// From the private use area, so it means nothing to Markdown.
const MARK: char = '\u{e000}';
const MAX_CANDIDATES: usize = 64;

#[derive(Debug, Clone)]
pub struct Invocation {
    /// The mentions just before it. There are none where it opens the comment.
    pub to: Mentions,
    pub name: Name,
    /// What follows, up to the next command or the next line that opens with a mention.
    pub arguments: String,
    /// How much of that is on the command's own line.
    first_line: usize,
}

impl Invocation {
    /// The command with its own line alone, and whether more followed.
    pub fn first_line(&self) -> (Self, bool) {
        let arguments = self.arguments[..self.first_line].to_owned();
        (Self { arguments, ..self.clone() }, self.first_line < self.arguments.len())
    }
}

/// Each `/name` that opens a comment or follows what may be a mention.
pub(super) struct Candidates<'a> {
    text: &'a str,
    places: Vec<(Range<usize>, Name)>,
    /// Holds a hash of the text, so that no author can type a mark that stands for a command in a quote.
    mark: String,
}

impl<'a> Candidates<'a> {
    pub(super) fn in_text(text: &'a str) -> Self {
        let place = |(at, _): (usize, &str)| {
            if at > 0 && !text[..at].ends_with(char::is_whitespace) {
                return None;
            }
            let word = text[at + 1..].split(char::is_whitespace).next()?;
            let name = word.trim_end_matches(['.', ',', '!', '?', ':']);
            let before = text[..at].trim_end_matches([' ', '\t', '\u{a0}', '\u{3000}']);
            let is_addressed =
                before.trim_end().is_empty() || before.rsplit(char::is_whitespace).next()?.contains(AT_SIGNS);
            let is_word = name.len() <= LONGEST_NAME
                && name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            (is_addressed && is_word).then_some(())?;
            Some((at..at + 1 + word.len(), name.parse().ok()?))
        };
        let places: Vec<_> = text.match_indices('/').filter_map(place).take(MAX_CANDIDATES).collect();
        let hashed = if places.is_empty() { "" } else { text };
        let mark = format!("{MARK}{}", hex::encode(digest(&SHA256, hashed.as_bytes())));
        Self { text, places, mark }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub(super) fn marked_text(&self) -> Cow<'a, str> {
        if self.is_empty() {
            return self.text.into();
        }
        let (mut marked, mut copied) = (String::with_capacity(self.text.len()), 0);
        for (number, (place, _)) in self.places.iter().enumerate() {
            marked += &format!("{}{}{number}", &self.text[copied..place.start], self.mark);
            copied = place.end;
        }
        (marked + &self.text[copied..]).into()
    }

    /// The candidate that a word of the rendered text stands for.
    pub(super) fn number_of(&self, word: &str) -> Option<usize> {
        word.strip_prefix(&self.mark)?.parse().ok().filter(|number| *number < self.places.len())
    }

    /// Whether the rest of this candidate's line is words for later, or to look for, which wake nobody now.
    pub(super) fn quotes_its_line(&self, number: usize) -> bool {
        matches!(self.places[number].1.as_str(), "cron" | "search")
    }

    /// Reads the candidates that turned out to be commands, given in order with their addressees.
    pub(super) fn invocations(&self, found: Vec<(usize, Mentions)>) -> Vec<Invocation> {
        let starts: Vec<_> = found.iter().map(|(number, _)| self.places[*number].0.start).collect();
        let read = |(index, (number, to)): (usize, (usize, Mentions))| {
            let (place, name) = self.places[number].clone();
            let rest = match starts.get(index + 1) {
                Some(&next) => {
                    self.text[place.end..next].rsplit_once(['\n', '@', '＠']).map_or("", |(own, _)| own)
                }
                None => &self.text[place.end..],
            };
            let opens_with_mention =
                |line: &&str| line.trim_start_matches([' ', '\t', '*', '_', '[']).starts_with(AT_SIGNS);
            let mut lines = rest.split_inclusive('\n');
            let first = lines.next().unwrap_or_default();
            let own: String =
                [first].into_iter().chain(lines.take_while(|line| !opens_with_mention(line))).collect();
            Invocation { to, name, arguments: own.trim().to_owned(), first_line: first.trim().len() }
        };
        found.into_iter().enumerate().map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::mention::{Addressing, Mentions};

    /// The plain mentions, then each command as `agents/name(arguments)`.
    fn read(text: &str) -> String {
        let names = |mentions: &Mentions| {
            let agents = mentions.agents(|name| name.parse().ok());
            agents.iter().map(|name| name.as_str()).collect::<Vec<_>>().join("+")
        };
        let Addressing { mentions, commands } = Addressing::in_markdown(text);
        let commands = commands.iter().map(|it| format!(" {}/{}({})", names(&it.to), it.name, it.arguments));
        names(&mentions) + &commands.collect::<String>()
    }

    #[test]
    fn a_command_follows_its_mentions_or_opens_the_comment() {
        for (text, expected) in [
            ("@claude /approve K7", " claude/approve(K7)"),
            ("Fine.\r\n\r\nok **@Claude**: /Approve `K7`\r\n", " claude/approve(`K7`)"),
            (
                "[@claude](https://example.test/u)\u{a0}/deny K7 use *staging*",
                " claude/deny(K7 use *staging*)",
            ),
            ("@claude @codex /deny.", " claude+codex/deny()"),
            ("\n /approve K7", " /approve(K7)"),
            ("@claude /approve A\n@claude /deny B", " claude/approve(A) claude/deny(B)"),
            ("@claude /dir docs\n@claude fix it", "claude claude/dir(docs)"),
            ("@claude /search @codex\n@lint look", "lint claude/search(@codex)"),
            ("@codex look. @claude /deny B", "codex claude/deny(B)"),
        ] {
            assert_eq!(read(text), expected, "{text}");
        }
    }

    #[test]
    fn code_quotes_and_paths_are_no_commands() {
        for (text, expected) in [
            ("`@claude /approve K7`", ""),
            ("> @claude /approve K7\n\n@claude /deny K7", " claude/deny(K7)"),
            ("> @claude /approve K7\n\n@claude \u{e000}0", "claude"),
            ("> @claude /approve K7\n\n@claude &#xe000;0", "claude"),
            ("<!-- @claude /approve K7 -->", ""),
            ("@claude `/approve K7`", "claude"),
            ("@claude /approve/list is broken", "claude"),
            ("@claude /etc/hosts is wrong", "claude"),
            ("@claude /notes.md is wrong", "claude"),
            ("@claude please do not /approve K7", "claude"),
            ("@claude\n\n/approve K7", "claude"),
            ("jane@claude.com /approve K7", ""),
        ] {
            assert_eq!(read(text), expected, "{text}");
        }
    }
}
