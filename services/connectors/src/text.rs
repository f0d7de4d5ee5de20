//! An agent's Markdown on its way to a platform.

use std::sync::LazyLock;

use pulldown_cmark::{Event, Parser, Tag};
use regex::{Captures, Regex};

/// Breaks a mention, and is not seen.
pub(crate) const UNSEEN: char = '\u{200b}';
/// Longer ones are not repeated at the start of the next part.
const LONGEST_FENCE: usize = 64;

pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("it is a constant")
}

/// Those of every platform: everybody, Discourse's groups, a forge's teams, and Zulip's forms.
static BROADCAST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)(?:@|&#0*64;|&#x0*40;|&commat;)(",
        r"(?:\*\*)?(?:all|channel|here|everyone|stream|topic|staff|admins|moderators|trust_level_\d)(?:[^a-z0-9]|$)",
        r"|[a-z0-9_-]+/[a-z0-9_]|\*[^*])",
    ))
});

/// Breaks every mention of a crowd, apart from those in code, which no platform acts on and people copy.
pub(crate) fn without_broadcasts(markdown: &str) -> String {
    if !BROADCAST.is_match(markdown) {
        return markdown.to_owned();
    }
    let defuse = |prose: &str| {
        let once = |text: &str| {
            BROADCAST.replace_all(text, |it: &Captures| format!("@{UNSEEN}{}", &it[1])).into_owned()
        };
        // A match takes the character after it, which may begin the next.
        once(&once(prose))
    };
    let (mut safe, mut done) = (String::new(), 0);
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        // Platforms differ on indented code, and on spans over several lines.
        let is_code = match event {
            Event::Code(_) => !markdown[range.clone()].contains('\n'),
            Event::Start(Tag::CodeBlock(kind)) => {
                kind.is_fenced() && markdown[range.clone()].starts_with('`')
            }
            _ => false,
        };
        if is_code && range.start >= done {
            safe.extend([&*defuse(&markdown[done..range.start]), &markdown[range.clone()]]);
            done = range.end;
        }
    }
    safe + &defuse(&markdown[done..])
}

/// Parts of at most `most_bytes`. A fence that is cut is closed, and opened again in the next part.
pub(crate) fn split(markdown: &str, most_bytes: usize) -> Vec<String> {
    if markdown.len() <= most_bytes {
        return vec![markdown.to_owned()];
    }
    let fences = Parser::new(markdown).into_offset_iter().filter_map(|(event, range)| {
        matches!(event, Event::Start(Tag::CodeBlock(kind)) if kind.is_fenced()).then_some(range)
    });
    let fences: Vec<_> = fences.collect();
    let (mut parts, mut start, mut opening) = (Vec::new(), 0, "");
    while start < markdown.len() {
        let end = start + cut(&markdown[start..], most_bytes - 2 * LONGEST_FENCE - 2);
        let mut part = format!("{opening}{}", &markdown[start..end]);
        let cut_fence = fences.get(fences.partition_point(|it| it.end <= end)).filter(|it| it.start < end);
        let line = cut_fence.and_then(|fence| markdown[fence.start..end].split_inclusive('\n').next());
        opening = line.filter(|line| line.ends_with('\n') && line.len() <= LONGEST_FENCE).unwrap_or_default();
        if !opening.is_empty() {
            part.push_str(if part.ends_with('\n') { "" } else { "\n" });
            part.extend(opening.trim_start().chars().take_while(|c| "`~".contains(*c)));
        }
        parts.extend((!part.trim().is_empty()).then_some(part));
        start = end;
    }
    parts
}

/// After a paragraph, a line or a word, where one ends in the second half of the room.
fn cut(text: &str, room: usize) -> usize {
    if text.len() <= room {
        return text.len();
    }
    let head = &text[..text.floor_char_boundary(room)];
    let gaps = ["\n\n", "\n", "。", " "].into_iter().filter_map(|gap| Some(head.rfind(gap)? + gap.len()));
    gaps.into_iter().find(|end| *end > room / 2).unwrap_or(head.len())
}

/// For platforms that hide HTML comments. It goes first, where no open fence can show it.
pub(crate) fn marked(text: &str, marker: &str) -> String {
    format!("<!-- agenthub:{marker} -->\n{text}")
}

pub(crate) fn unmarked(body: &str) -> (String, Option<String>) {
    let parts = body.strip_prefix("<!-- agenthub:").and_then(|rest| rest.split_once(" -->"));
    parts.map_or((body.to_owned(), None), |(marker, text)| {
        (text.trim_start_matches(['\r', '\n']).to_owned(), Some(marker.to_owned()))
    })
}

/// A link to a file, whose name stays text.
pub(crate) fn link(name: &str, url: &str) -> String {
    let name: String = name.chars().map(|c| if "[]\\<>`@".contains(c) { '_' } else { c }).collect();
    format!("[{name}]({})", url.replace(' ', "%20").replace('(', "%28").replace(')', "%29"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

    use super::*;

    #[test]
    fn a_crowd_is_not_pinged_and_code_stays_as_it_is() {
        for crowd in [
            "@all",
            "hi @Channel.",
            "@here@all",
            "_@all_",
            "@**everyone**",
            "@*support*",
            "@acme/devs",
            "&#64;all",
        ] {
            let safe = without_broadcasts(crowd);
            assert!(safe.contains(UNSEEN) && !BROADCAST.is_match(&safe), "{crowd}: {safe}");
        }
        for harmless in ["@allan and @**Bob**", "`@all`", "```ruby\n@all = 1\n```"] {
            assert_eq!(without_broadcasts(harmless), harmless);
        }
    }

    #[test]
    fn parts_fit_keep_every_character_and_close_their_fences() {
        let block = prop_oneof![
            "[a-z 退款🙂]{1,600}".prop_map(|prose| format!("x{prose}\n\n")),
            "([a-z退]{1,300}\n){1,8}".prop_map(|code| format!("```RS\n{code}```\n")),
        ];
        let mut runner = TestRunner::new_with_rng(
            Config::with_cases(100),
            TestRng::deterministic_rng(RngAlgorithm::ChaCha),
        );
        let words = |text: &str| text.replace("```RS", "").replace(['`', '\n', ' '], "");
        let holds = |(blocks, most): (Vec<String>, usize)| {
            let (text, parts) = (blocks.concat(), split(&blocks.concat(), most));
            for part in &parts {
                prop_assert!(part.len() <= most);
                prop_assert_eq!(
                    part.lines().filter(|line| line.starts_with("```")).count() % 2,
                    0,
                    "{}",
                    part
                );
            }
            prop_assert_eq!(words(&parts.concat()), words(&text));
            Ok(())
        };
        runner.run(&(prop::collection::vec(block, 1..12), 400..2000_usize), holds).unwrap();
    }
}
