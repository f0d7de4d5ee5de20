//! Finds `@name` in the prose of a Markdown comment.
//!
//! The comment is rendered and then read as a browser would read it, so Markdown and embedded HTML
//! follow one rule: what a reader sees as code or as a quote, or does not see at all, wakes nobody.

mod invocation;

use std::collections::HashSet;

use agenthub_protocol::limits::NAME_CHARS;
use agenthub_protocol::name::{Name, fold, is_letter_or_digit};
use html5gum::{Token, Tokenizer};
use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};
use unicode_script::{Script, UnicodeScript};

use self::invocation::Candidates;
pub use self::invocation::Invocation;

const AT_SIGNS: [char; 2] = ['@', '＠'];
const MAX_NESTING_BYTES: usize = 96;
const NOT_PROSE: [&[u8]; 9] =
    [b"code", b"pre", b"blockquote", b"q", b"tt", b"kbd", b"samp", b"script", b"style"];
/// Tags that do not break a word: `jane<b>@claude</b>.com` is still an address.
const WITHIN_A_WORD: [&[u8]; 9] = [b"em", b"strong", b"b", b"i", b"u", b"s", b"del", b"span", b"mark"];

/// The distinct handles that a comment mentions, folded, in order.
#[derive(Debug, Clone, Default)]
pub struct Mentions(Vec<Handle>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Handle {
    text: String,
    /// False where an address or a path goes on after it.
    ends_cleanly: bool,
}

/// Whom a comment addresses.
#[derive(Debug, Default)]
pub struct Addressing {
    /// Apart from those that only address a command.
    pub mentions: Mentions,
    pub commands: Vec<Invocation>,
}

impl Addressing {
    pub fn in_markdown(text: &str) -> Self {
        let candidates = Candidates::in_text(text);
        if candidates.is_empty() && !text.contains(AT_SIGNS) {
            return Self::default();
        }
        let prose = prose(&candidates.marked_text());
        // Chinese has no spaces, so its punctuation has to end a URL too.
        let is_gap =
            |c: char| c.is_whitespace() || (!c.is_ascii() && "，。、；：！？（）【】「」“”".contains(c));
        let words = prose
            .lines()
            .enumerate()
            .flat_map(|(line, text)| text.split(is_gap).map(move |word| (line, word)));
        let mut quoted_line = None;
        let (mut handles, mut commands) = (Vec::new(), Vec::new());
        // Where the unbroken row of mentions that ends at this word begins.
        let mut chain_start = 0;
        for (position, (line, word)) in
            words.filter(|(_, word)| word.contains(char::is_alphanumeric)).enumerate()
        {
            let before = handles.len();
            match candidates.number_of(word) {
                _ if quoted_line == Some(line) => {}
                Some(number) if position == 0 || chain_start < before => {
                    quoted_line = candidates.quotes_its_line(number).then_some(line);
                    commands.push((number, Mentions::distinct(handles.split_off(chain_start))));
                }
                _ => handles.extend(handles_in(word)),
            }
            if handles.len() <= before {
                chain_start = handles.len();
            }
        }
        Self { mentions: Mentions::distinct(handles), commands: candidates.invocations(commands) }
    }
}

impl Mentions {
    /// Everyone whom an agent's reply addresses. An agent gives no commands, so `@codex /tmp is full` is a mention.
    pub fn in_reply(text: &str) -> Self {
        let Addressing { mentions, commands } = Addressing::in_markdown(text);
        Self::distinct(commands.into_iter().flat_map(|command| command.to.0).chain(mentions.0).collect())
    }

    fn distinct(mut handles: Vec<Handle>) -> Self {
        let mut seen = HashSet::new();
        handles.retain(|handle| seen.insert(handle.clone()));
        Self(handles)
    }

    /// The agents that are mentioned, each once. `agent` looks a name up.
    pub fn agents(&self, agent: impl Fn(&str) -> Option<Name>) -> Vec<Name> {
        let mut seen = HashSet::new();
        let named = self.0.iter().filter_map(|handle| handle.readings().find_map(&agent));
        named.filter(|name| seen.insert(name.clone())).collect()
    }
}

impl Handle {
    /// Where the name may end, longest first. In a script without spaces the sentence goes straight
    /// on, so only the agents' names can tell.
    fn readings(&self) -> impl Iterator<Item = &str> {
        let cuts = self.text.char_indices().rev().filter(|&(_, c)| is_unspaced(c));
        let shorter = cuts.map(|(at, _)| self.text[..at].trim_end_matches(['.', '-']));
        self.ends_cleanly.then_some(self.text.as_str()).into_iter().chain(shorter)
    }
}

fn handles_in(word: &str) -> impl Iterator<Item = Handle> {
    let url_start = word.contains(AT_SIGNS).then(|| url_start(word)).flatten().unwrap_or(word.len());
    // `@claude/@codex` is a list, and `node_modules/@claude` a path.
    let joiners = if word.starts_with(AT_SIGNS) { "_\\@＠=}" } else { "_\\@＠=}/" };
    word[..url_start].match_indices(AT_SIGNS).filter_map(move |(at, sign)| {
        let continues_a_word = |c: char| (is_letter_or_digit(c) && !is_unspaced(c)) || joiners.contains(c);
        if word[..at].ends_with(continues_a_word) { None } else { handle_at(&word[at + sign.len()..]) }
    })
}

/// Where a URL's scheme or host ends, with or without a scheme.
fn url_start(word: &str) -> Option<usize> {
    let has_a_domain = |host: &str| {
        host.rsplit_once('.')
            .is_some_and(|(_, last)| last.len() > 1 && last.bytes().all(|byte| byte.is_ascii_alphabetic()))
    };
    let path = word.find(['/', '?', '#']).filter(|&at| has_a_domain(&word[..at]));
    [word.find("://"), word.find("mailto:"), path].into_iter().flatten().min()
}

fn handle_at(rest: &str) -> Option<Handle> {
    let in_handle = |&(_, c): &(usize, char)| is_letter_or_digit(c) || "-_.".contains(c);
    // Twice the longest name leaves room for marks that folding composes.
    let (last, c) = rest.char_indices().take(2 * NAME_CHARS).take_while(in_handle).last()?;
    let run = &rest[..last + c.len_utf8()];
    let text = run.split("..").next()?.split("--").next()?.trim_end_matches(['.', '-']);
    let after = &rest[text.len()..];
    let ends_cleanly = after.starts_with("/@") || !after.starts_with(['/', '@', '＠']);
    Some(Handle { text: fold(text), ends_cleanly })
}

/// Scripts in which a name runs into the next word.
fn is_unspaced(c: char) -> bool {
    use Script::*;
    !c.is_ascii()
        && (c == 'ー'
            || matches!(c.script(), Han | Hiragana | Katakana | Hangul | Thai | Lao | Khmer | Myanmar))
}

fn prose(markdown: &str) -> String {
    let mut prose = Vec::new();
    // Where each open tag began. Text is dropped only when its tag closes, because people also write
    // `<script>` or `Option<Code>` in the middle of a sentence.
    let mut open = NOT_PROSE.map(|_| Vec::new());
    for Ok(token) in Tokenizer::new(&render(&flatten(markdown))) {
        let tag = match &token {
            Token::String(text) => {
                prose.extend_from_slice(text);
                continue;
            }
            Token::StartTag(tag) => tag.name.as_slice(),
            Token::EndTag(tag) => tag.name.as_slice(),
            _ => continue,
        };
        if let Some(kind) = NOT_PROSE.iter().position(|name| *name == tag) {
            if matches!(token, Token::StartTag(_)) {
                open[kind].push(prose.len());
            } else if let Some(start) = open[kind].pop() {
                prose.truncate(start);
                open.iter_mut().for_each(|starts| starts.truncate(starts.partition_point(|&at| at <= start)));
            }
        }
        if !WITHIN_A_WORD.contains(&tag) {
            prose.push(b' ');
        }
    }
    String::from_utf8_lossy(&prose).into_owned()
}

/// The parser visits every open quote and list for every line, so thousands of them take quadratic
/// time. What is nested deeper than anyone writes becomes one quote.
fn flatten(markdown: &str) -> String {
    let mut flat = String::with_capacity(markdown.len());
    for line in markdown.split_inclusive(['\n', '\r']) {
        let content = line.trim_start_matches(|c: char| c.is_ascii_digit() || " \t>-+*.)".contains(c));
        if line.len() - content.len() > MAX_NESTING_BYTES && !content.trim().is_empty() {
            flat.extend([&line[..MAX_NESTING_BYTES], " > ", content]);
        } else {
            flat.extend([&line[..(line.len() - content.len()).min(MAX_NESTING_BYTES)], content]);
        }
    }
    flat
}

fn render(markdown: &str) -> String {
    // Markdown's own code and quotes are dropped here, so that a stray closing tag cannot reopen them.
    let mut dropped = Vec::new();
    let events = Parser::new_ext(markdown, Options::ENABLE_STRIKETHROUGH).into_offset_iter();
    let events = events.filter_map(|(event, source)| {
        match &event {
            Event::Start(tag @ (Tag::BlockQuote(_) | Tag::CodeBlock(_) | Tag::Image { .. }))
            | Event::Start(tag @ Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. }) => {
                dropped.push(tag.to_end());
            }
            Event::End(end) if dropped.last() == Some(end) => {
                dropped.pop();
                return Some(Event::SoftBreak);
            }
            _ => {}
        }
        match event {
            _ if !dropped.is_empty() => None,
            Event::Code(_) => Some(Event::SoftBreak),
            // Rendering drops the backslash of `\@name`, which its author typed to wake nobody.
            Event::Text(text) if text.starts_with('@') && markdown[..source.start].ends_with('\\') => {
                Some(Event::Text(format!("\\{text}").into()))
            }
            // A link's target is never prose, and one definition can be repeated by every reference.
            Event::Start(Tag::Link { .. }) | Event::End(TagEnd::Link) => Some(Event::SoftBreak),
            other => Some(other),
        }
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn woken(text: &str) -> String {
        let agents = ["claude", "codex", "gpt-5.5", "小助", "小助手", "my_bot"];
        let names = Addressing::in_markdown(text)
            .mentions
            .agents(|name| agents.contains(&name).then(|| name.parse().unwrap()));
        names.iter().map(Name::as_str).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_mention_in_prose_wakes() {
        for text in [
            "@claude",
            "(@Claude)",
            "thanks @claude.",
            "@claude's turn",
            "@claude...any news?",
            "@claude: hi",
            "cc:@claude",
            "请@claude看一下",
            "@claude，你好",
            "@claude.请看",
            "@claude请看src/main.rs",
            "＠claude",
            "＠ＣＬＡＵＤＥ",
            "@claudeさん",
            "**@claude** and _@claude_",
            "- [ ] @claude",
            "# @claude",
            "[@claude](https://example.test/u/1) look",
            "> quoted\n\n@claude",
            "```\ncode\n```\r\n@claude",
            "`code`@claude",
            "<p>@claude hi</p>",
            "<!-- template --> @claude",
            "见https://example.test/a，@claude看",
            "👋@claude",
            "@claude--can you look",
            "awww.@claude",
            "The <script> tag is not escaped. @claude",
            "Option<Code> is wrong, @claude",
            "<script>if (a<b) x</script> @claude",
        ] {
            assert_eq!(woken(text), "claude", "{text:?}");
        }
    }

    #[test]
    fn anything_else_wakes_nobody() {
        for text in [
            "claude",
            "@ claude",
            "`@claude`",
            "```\n@claude\n```",
            "~~~\n@claude",
            "    @claude",
            "> @claude",
            "> quoted\n@claude lazily continued",
            "> </blockquote> @claude",
            "- > > @claude",
            "<!-- @claude -->",
            "a <!--\n@claude --> b",
            "<code>@claude</code>",
            "<blockquote>\n\n@claude\n\n</blockquote>",
            "<a href=\"@claude\" title=\"@claude\">x</a>",
            "[x](@claude \"@claude\")",
            "[x]: @claude",
            "![@claude](x.png)",
            "<https://example.test/?@claude>",
            "https://example.test/@claude",
            "https://example.test/#@claude",
            "jane@claude.com",
            "jane@claude",
            "josé@claude",
            "张三@claude.com",
            "jane<b>@claude</b>",
            "@claude@example.test",
            "@claude-2",
            "@claude2",
            "@claude_x",
            "@claudette",
            "@claudé",
            "@claude/sdk",
            "node_modules/@claude",
            "\\@claude",
            "@all",
            "example.com/#@claude",
            "www.example.com?q=a&@claude",
            "${USER}@claude",
            "<blockquote></code>@claude</blockquote>",
        ] {
            assert_eq!(woken(text), "", "{text:?}");
        }
    }

    #[test]
    fn the_longest_name_wins_and_each_agent_wakes_once() {
        assert_eq!(woken("请@小助手看一下"), "小助手");
        assert_eq!(woken("@小助看一下"), "小助");
        assert_eq!(woken("@codex, @GPT-5.5. @codex @my_bot"), "codex gpt-5.5 my_bot");
        assert_eq!(woken("@claude和@codex"), "claude codex");
        assert_eq!(woken("@claude/@codex look"), "claude codex");
    }

    #[test]
    fn deep_nesting_is_flattened_and_stays_quoted() {
        for marker in [">", "- ", "1. "] {
            let text = format!("@codex\n\n{}> @claude\n\n@my_bot", marker.repeat(10_000));
            assert!(flatten(&text).len() < 200);
            assert_eq!(woken(&text), "codex my_bot");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn nothing_in_a_fence_or_a_quote_wakes(line in "(@claude|＠|[ -_a-}]|看|</code>|</blockquote>){0,30}") {
            prop_assert_eq!(woken(&format!("```\n{line}\n```")), "");
            prop_assert_eq!(woken(&format!("> {line}")), "");
        }

        #[test]
        fn no_later_text_hides_a_first_line_mention(rest in "(\\PC|\n|@|<|`){0,60}") {
            let text = format!("@claude hi\n\n{rest}");
            prop_assert!(woken(&text).starts_with("claude"));
        }
    }
}
