//! The echo agent, which shows the whole cycle on a machine with no agent CLI. The daemon runs it
//! with the `command` driver, like any other program.

use std::io;

use anyhow::Result;

use crate::agent::run_client;
use crate::output;

pub const SUBCOMMAND: &str = "echo-agent";
const QUOTED_CHARS: usize = 4000;

pub async fn run() -> Result<()> {
    let client = run_client()?;
    // The prompt is written for a model. The run itself has the bare comments.
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let messages = client.fetch().await?.messages.unwrap_or_default();
    let mut text = messages.into_iter().map(|message| message.text).collect::<Vec<_>>().join("\n\n");
    if let Some((end, _)) = text.char_indices().nth(QUOTED_CHARS) {
        text.replace_range(end.., "…");
    }
    let quote: String = text.lines().map(|line| format!("> {line}\n")).collect();
    output::print(format_args!("This is the echo agent, not an AI. You wrote:\n\n{quote}"))
}
