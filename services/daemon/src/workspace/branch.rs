//! The name of a session's branch.

use agenthub_protocol::id::SessionId;
use agenthub_protocol::name::{self, Key, Name};

use super::git::{Git, GitError};
use crate::text;

pub const NAMESPACE: &str = "agenthub";
/// In bytes, for each part: a ref is stored as a file.
const LONGEST_PART: usize = 48;

/// `agenthub/<agent>/<thread>-<hash of the session>`. The hash tells apart threads whose keys differ
/// only in punctuation, and one thread's sessions on two platforms.
pub fn name(agent: &Name, thread: &Key, session: &SessionId) -> String {
    // A name is a valid part of a ref already, unless it ends in `.lock`.
    let agent = shorten(agent.as_str()).replace(".lock", "-lock");
    let thread = name::fold(thread.as_str());
    let words: Vec<_> =
        thread.split(|c| !name::is_letter_or_digit(c)).filter(|word| !word.is_empty()).collect();
    let slug = if words.is_empty() { "thread".to_owned() } else { words.join("-") };
    format!("{NAMESPACE}/{agent}/{}-{}", shorten(&slug), text::short_hash(session.as_str(), 10))
}

/// `name`, or the first of `name-2`, `name-3`… that no branch has.
pub async fn unused(git: &Git<'_>, name: &str) -> Result<String, GitError> {
    let (mut branch, mut number) = (name.to_owned(), 1);
    while git.tip(&branch).await?.is_some() {
        number += 1;
        branch = format!("{name}-{number}");
    }
    Ok(branch)
}

fn shorten(part: &str) -> &str {
    part[..part.floor_char_boundary(LONGEST_PART)].trim_end_matches(['-', '_', '.'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn branch(agent: &str, thread: &str, session: &str) -> String {
        name(&agent.parse().unwrap(), &thread.parse().unwrap(), &SessionId::from_suffix(session))
    }

    #[test]
    fn a_name_is_readable_and_belongs_to_one_session() {
        assert!(branch("gpt-5.5", "issue:MUL-42", "1").starts_with("agenthub/gpt-5.5/issue-mul-42-"));
        assert!(branch("小助手", "工单/7", "1").starts_with("agenthub/小助手/工单-7-"));
        assert_ne!(branch("a", "t", "1"), branch("a", "t", "2"));
    }

    #[test]
    fn git_accepts_the_name_for_any_agent_and_thread() {
        let long = "𠀀".repeat(64);
        for agent in
            ["a.lock", &long, &format!("{}.b", "a".repeat(47)), &format!("{}.locker", "a".repeat(43))]
        {
            for thread in
                ["../../x", "--force", "@{-1}", "a.lock", "🎉", " \n\u{7f}~^:?*[\\", "\u{301}", &long]
            {
                let name = branch(agent, thread, "1");
                let check = std::process::Command::new("git").args(["check-ref-format", &name]).status();
                assert!(check.unwrap().success(), "{name}");
                assert!(name.split('/').count() == 3 && name.len() < 120, "{name}");
            }
        }
    }
}
