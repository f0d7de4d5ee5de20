//! Everything that the commands print. Results go to standard output, remarks to standard error.
//!
//! Thread keys, names and errors come from platforms, so all text passes through [`printable`].

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints `value` for a program, or `text` for a person.
    pub fn print(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        match self {
            Self::Text => print(text),
            Self::Json => print(serde_json::to_string(value)?),
        }
    }
}

/// Ends a command that has already said what is wrong, with this exit status.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct Reported(pub u8);

/// A reader that has gone, as `head` does, is not an error.
pub fn print(text: impl Display) -> Result<()> {
    print_if_read(text).map(drop)
}

/// Says whether the reader is still there.
pub fn print_if_read(text: impl Display) -> Result<bool> {
    is_read(write_lines(io::stdout().lock(), text))
}

/// Prints an export, byte for byte unless a terminal would show it. Says whether the reader is still there.
pub fn pass_on(bytes: &[u8]) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    let shown = stdout
        .is_terminal()
        .then(|| String::from_utf8_lossy(bytes).split('\n').map(printable).collect::<Vec<_>>().join("\n"));
    is_read(stdout.write_all(shown.as_ref().map_or(bytes, String::as_bytes)))
}

fn is_read(written: io::Result<()>) -> Result<bool> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write to standard output"),
    }
}

/// One word of a command that the user is to paste into a shell.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

pub fn remark(text: impl Display) {
    // With standard error closed, there is nowhere left to complain.
    let _ = write_lines(io::stderr().lock(), text);
}

fn write_lines(mut stream: impl Write, text: impl Display) -> io::Result<()> {
    let lines: String = text.to_string().lines().map(|line| printable(line) + "\n").collect();
    stream.write_all(lines.as_bytes())
}

/// Aligns cells in columns, without borders, so that `grep` and `awk` can read them too.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Spells out the characters that steer a terminal or reorder its text. The spelling is JSON's, so
/// a JSON document keeps its meaning.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEERING: &str = "a\u{1b}[2J\u{9b}\u{202e}\n退款";

    #[test]
    fn a_cell_stays_on_its_line_and_cannot_steer_the_terminal() {
        assert_eq!(table([vec![STEERING.to_owned()]]), r"a\u001b[2J\u009b\u202e\u000a退款");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let printed = printable(&serde_json::to_string(STEERING).unwrap());
        assert!(!printed.contains(['\u{9b}', '\u{202e}']));
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), STEERING);
    }
}
