//! `/history` and `/search`, over what the session was asked and has answered.
//!
//! Both show only what was written in the thread that asks. A session can span threads, and the
//! readers of one need not be allowed to read another.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use agenthub_protocol::frame::Assignment;
use agenthub_protocol::name::{Key, fold};
use serde::{Deserialize, Serialize};

use super::{Notes, arguments};
use crate::{state, text};

const FILE: &str = "exchanges.jsonl";
/// Past this the older half goes.
const FILE_BYTES: u64 = 2 << 20;
const KEPT_OF_EACH: usize = 16 << 10;
const SHOWN_OF_EACH: usize = 600;
const DEFAULT_COUNT: usize = 10;
const MOST_SHOWN: usize = 50;

#[derive(Serialize, Deserialize)]
struct Said {
    thread: Key,
    by: String,
    text: String,
}

impl Notes {
    pub fn remember_request(&self, run: &Assignment) {
        // What caused a run, such as a handoff's summary, was not written in the thread.
        let written =
            run.messages.iter().flatten().skip(run.cause.iter().count()).filter(|_| run.attempt == 1);
        self.remember(
            run,
            written.map(|it| (it.author.name.as_deref().unwrap_or(it.author.id.as_str()), &*it.text)),
        );
    }

    /// `answer` is as it was posted.
    pub fn remember_answer(&self, run: &Assignment, answer: Option<&str>) {
        self.remember(run, answer.map(|answer| (run.agent.as_str(), answer)).into_iter());
    }

    /// It is worth neither a wait for the disk nor the run.
    fn remember<'a>(&self, run: &Assignment, said: impl Iterator<Item = (&'a str, &'a str)>) {
        if let Err(error) = self.append(run, said) {
            tracing::warn!(%error, "cannot keep a comment for `/history`");
        }
    }

    fn append<'a>(&self, run: &Assignment, said: impl Iterator<Item = (&'a str, &'a str)>) -> io::Result<()> {
        let mut lines = Vec::new();
        for (by, text) in said {
            let text = text::fit(text, KEPT_OF_EACH).unwrap_or_default();
            serde_json::to_writer(&mut lines, &Said { thread: run.thread.clone(), by: by.to_owned(), text })?;
            lines.push(b'\n');
        }
        let path = self.dir.join(FILE);
        let mut file = File::options().append(true).create(true).mode(0o600).open(&path)?;
        file.write_all(&lines)?;
        if file.metadata()?.len() > FILE_BYTES {
            let all = fs::read(&path)?;
            state::replace_file(&path, &all[all.len() - FILE_BYTES as usize / 2..])?;
        }
        Ok(())
    }

    /// Oldest first. A line that a crash or the trimming cut is left out.
    fn said_in(&self, thread: &Key) -> io::Result<Vec<Said>> {
        let all = state::read_if_present(&self.dir.join(FILE))?;
        let said =
            all.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Said>(line).ok());
        Ok(said.filter(|said| said.thread == *thread).collect())
    }

    pub(super) fn history(&self, run: &Assignment) -> io::Result<String> {
        let count = match arguments(run) {
            "" => Some(DEFAULT_COUNT),
            count => count.parse().ok().filter(|count| (1..=MOST_SHOWN).contains(count)),
        };
        let Some(count) = count else {
            return Ok(format!("Write `/history`, or `/history COUNT` for 1 to {MOST_SHOWN} comments."));
        };
        Ok(quoted(&self.said_in(&run.thread)?, count)
            .unwrap_or("This session has no history in this thread yet.".to_owned()))
    }

    pub(super) fn search(&self, run: &Assignment) -> io::Result<String> {
        let wanted = fold(arguments(run));
        let words: Vec<_> = wanted
            .split(|c: char| c.is_whitespace() || "\"`".contains(c))
            .filter(|it| !it.is_empty())
            .collect();
        if words.is_empty() {
            return Ok("Write `/search WORDS`.".to_owned());
        }
        let mut found = self.said_in(&run.thread)?;
        found.retain_mut(|said| {
            let whole = fold(&said.text);
            let is_found = words.iter().all(|word| whole.contains(word));
            let lines = said.text.lines().filter(|line| words.iter().any(|word| fold(line).contains(word)));
            said.text = lines.collect::<Vec<_>>().join("\n");
            is_found
        });
        Ok(quoted(&found, DEFAULT_COUNT)
            .unwrap_or("Nothing of this session in this thread has those words.".to_owned()))
    }
}

/// The last `count`, each as code: old mentions must not ping anyone, nor a cut link or fence run on.
fn quoted(all: &[Said], count: usize) -> Option<String> {
    let shown = &all[all.len().saturating_sub(count)..];
    let mut answer = format!("The last {} of {}:\n", shown.len(), all.len());
    for Said { by, text, .. } in shown {
        answer.push('\n');
        let text = format!("{by}: {}", text::fit(text, SHOWN_OF_EACH).unwrap_or_default());
        text.split(['\n', '\r']).for_each(|line| _ = writeln!(answer, "    {line}"));
    }
    (!shown.is_empty()).then_some(answer)
}
