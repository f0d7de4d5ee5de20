//! Commands that need no approval: those that the owner listed, and those that only look at the
//! worktree or speak in the run's own thread.
//!
//! Codex reads files with nothing but its shell, and nobody could approve each `cat`. Whatever is not
//! understood here in full is asked about.

use std::path::Path;

/// A program's first words, its short flags, and its long ones. None of them writes, runs a program,
/// follows links, or reads the names of further files.
const READERS: [(&str, &str, &[&str]); 15] = [
    ("cat", "n", &[]),
    ("head", "nc", &[]),
    ("tail", "nc", &[]),
    ("nl", "ba", &[]),
    ("wc", "lwc", &[]),
    ("pwd", "", &[]),
    ("ls", "laAhRFtrd", &[]),
    ("sort", "nru", &[]),
    ("grep", "nirlcvwoEFABCHhIem", &["include", "exclude", "exclude-dir"]),
    ("rg", "nilcvwoFSABCHgtem", &["files", "hidden", "glob", "type", "line-number", "no-heading"]),
    ("git status", "sb", &["short", "branch", "porcelain"]),
    ("git diff", "U", &["stat", "cached", "staged", "name-only", "name-status", "check"]),
    ("git log", "np", &["oneline", "stat", "decorate", "name-only"]),
    ("git show", "", &["oneline", "stat", "name-only"]),
    ("git ls-files", "", &[]),
];
const THREAD_VERBS: [&str; 4] = ["reply", "status", "ask", "thread"];

/// An entry of `allowed_commands`, if it is one plain command.
pub fn first_words(entry: &str) -> Option<Vec<String>> {
    let [words] = commands(entry)?.try_into().ok()?;
    Some(words).filter(|words: &Vec<String>| !words.is_empty())
}

pub fn need_no_approval(line: &str, listed: &[String], dir: &Path, worktree: &Path) -> bool {
    let is_listed = |words: &[String]| {
        listed.iter().filter_map(|it| first_words(it)).any(|first| words.starts_with(&first))
    };
    let is_own = |path: &str| {
        let path = dir.join(path);
        // What does not exist is a pattern or a revision, or else cannot be read.
        let existing = path.ancestors().find_map(|it| it.canonicalize().ok());
        existing.is_some_and(|it| it.starts_with(worktree)) && !path.iter().any(|part| part == "..")
    };
    // Git would take such a directory for a repository, whose settings can start programs.
    let is_bare =
        || dir.ancestors().take_while(|it| it.starts_with(worktree)).any(|it| it.join("HEAD").exists());
    let only_reads = |words: &[&str]| match words {
        ["agenthub", verb, ..] => THREAD_VERBS.contains(verb),
        ["sed", "-n", range, files @ ..] => {
            range.strip_suffix('p').is_some_and(|it| it.chars().all(|c| c.is_ascii_digit() || c == ','))
                && files.iter().all(|file| !file.starts_with('-') && is_own(file))
        }
        ["git", ..] if is_bare() => false,
        _ => READERS.iter().any(|(program, short, long)| {
            let program: Vec<_> = program.split(' ').collect();
            words
                .strip_prefix(&*program)
                .is_some_and(|args| args.iter().all(|arg| is_own(arg) && has_only_flags(arg, short, long)))
        }),
    };
    dir.is_dir()
        && is_own("")
        && commands(line).is_some_and(|commands| {
            commands.iter().all(|words| {
                is_listed(words) || only_reads(&words.iter().map(String::as_str).collect::<Vec<_>>())
            })
        })
}

fn has_only_flags(arg: &str, short: &str, long: &[&str]) -> bool {
    match (arg.strip_prefix("--"), arg.strip_prefix('-')) {
        (Some(name), _) => name.is_empty() || long.contains(&name.split('=').next().unwrap_or(name)),
        (_, Some(letters)) => letters.chars().all(|c| c.is_ascii_digit() || short.contains(c)),
        _ => true,
    }
}

/// The words of each command, if the shell would expand nothing, and redirect nothing but `2>&1`.
fn commands(line: &str) -> Option<Vec<Vec<String>>> {
    let (mut parts, mut quote) = (vec![String::new()], None);
    let mut chars = line.trim().chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('"'), '$' | '`' | '!') => return None,
            (Some('"'), '\\') if chars.peek().is_some_and(|next| "\"\\\n".contains(*next)) => return None,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(c),
            (None, '>')
                if parts.last()?.ends_with(" 2")
                    && matches!(&*chars.clone().take(3).collect::<String>(), "&1" | "&1 ") =>
            {
                parts.last_mut()?.pop();
                chars.nth(1);
                continue;
            }
            (None, '|' | ';' | '&') => {
                if c == '&' && chars.next() != Some('&') {
                    return None;
                }
                parts.push(String::new());
                continue;
            }
            // zsh expands a word that begins with `=` to a program's path.
            (None, ' ') if chars.peek() == Some(&'=') => return None,
            (None, _) if c.is_alphanumeric() || " -_./,:=+@".contains(c) => {}
            (None, _) => return None,
        }
        parts.last_mut()?.push(c);
    }
    parts.iter().map(|part| shlex::split(part)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sh;

    fn is_harmless(line: &str, dir: &Path, worktree: &Path) -> bool {
        need_no_approval(line, &[], dir, worktree)
    }

    #[test]
    fn a_listed_command_cannot_carry_another() {
        let listed = ["cargo test".to_owned(), "make".to_owned(), " ".to_owned()];
        let root = tempfile::tempdir().unwrap();
        let worktree = root.path().canonicalize().unwrap();
        for (line, expected) in [
            ("cargo test", true),
            ("cargo  test -p 'my shop' 2>&1", true),
            ("git status && make 2>&1 | tail -n 5", true),
            ("cargo", false),
            ("cargo tester", false),
            ("cargo test; rm -r x", false),
            ("cargo test | sh", false),
            ("cargo test $(rm x)", false),
            ("cargo test `rm x`", false),
            ("cargo test >x", false),
            ("cargo test 2>&1x", false),
            ("cargo test\nrm x", false),
            ("RUSTC=./evil cargo test", false),
            ("", false),
        ] {
            assert_eq!(need_no_approval(line, &listed, &worktree, &worktree), expected, "{line}");
        }
        assert_eq!(["cargo test *", "npm run test:*", "a && b"].map(first_words), [None, None, None]);
    }

    #[test]
    fn only_plain_reads_of_the_worktree_pass() {
        let root = tempfile::tempdir().unwrap();
        sh(
            root.path(),
            "mkdir -p w/src w/bare; touch private w/a w/bare/HEAD; ln -s .. w/out; ln -s ../private w/-1",
        );
        let worktree = root.path().canonicalize().unwrap().join("w");
        for line in [
            "cat a",
            "nl -ba a | sed -n '1,200p'",
            r#"rg -n "refund|re\w+" src --glob '*.rs' && git status --short; ls -la"#,
            "git log --oneline -5",
            "agenthub reply 'It costs `$5`;\nok'",
        ] {
            assert!(is_harmless(line, &worktree, &worktree), "{line}");
        }
        for line in [
            "",
            "cat ../private",
            "cat out/private",
            "cat -- -1",
            "cat /etc/passwd",
            "cat ~/private",
            "cat */private",
            "cat $HOME/private",
            "cat a >b",
            "cat a & touch b",
            "cat a\ntouch b",
            "cat a | sh",
            "cat 'a",
            r#"cat "a\" '"; touch b; echo \'"#,
            "./cat a",
            "X=1 cat a",
            "sed -n '1w b' a",
            "sed -n 1p -i a",
            "sort -o b a",
            "rg --pre ./a x",
            "rg -nL x",
            "grep -R x .",
            "git diff --output=b",
            "git -c core.pager=./a log",
            "agenthub runs",
            "agenthub attach ../private",
            "agenthub reply - <../private",
            "agenthub reply \"$(cat ../private)\"",
            "cat ../private | agenthub reply -",
        ] {
            assert!(!is_harmless(line, &worktree, &worktree), "{line}");
        }
        assert!(!is_harmless("ls", &worktree.join("out"), &worktree));
        assert!(!is_harmless("git status", &worktree.join("bare"), &worktree));
    }
}
