//! What an agent can do during its run. Each tool is defined once, and is both a verb and an MCP tool.

mod mcp;
mod thread;
mod tools;

use std::io::{self, Write};

use agenthub_protocol::credential::Token;
use agenthub_protocol::limits;
use agenthub_sdk::{Hub, RunClient};
use anyhow::{Context, Result, bail};

use self::tools::{Output, Reach, Tool};
use crate::environment::{RUN_TOKEN, URL, variable};
use crate::files::read_up_to;
use crate::output::{self, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Tool(Tool),
    /// As an agent: list the tools of this run, with their schemas
    Tools,
    /// As an agent: serve the tools of this run over MCP, on standard input and output
    Mcp,
}

/// The client of the run that this process belongs to.
pub fn run_client() -> Result<RunClient> {
    let (Some(url), Some(token)) = (variable(URL), variable(RUN_TOKEN)) else {
        bail!("this command is for an agent during a run, where the daemon sets {URL} and {RUN_TOKEN}");
    };
    Ok(RunClient::new(Hub::new(&url)?, Token::new(&token)))
}

pub async fn run(command: Command, format: Format) -> Result<()> {
    let client = run_client()?;
    let mut tool = match command {
        Command::Tool(tool) => tool,
        Command::Tools => return output::print(serde_json::to_string_pretty(&mcp::offered(&client).await?)?),
        Command::Mcp => return mcp::serve(client).await,
    };
    if let Tool::Reply { text }
    | Tool::Ask { text }
    | Tool::Suggest { text, .. }
    | Tool::Handoff { summary: text, .. } = &mut tool
        && text == "-"
    {
        *text = read_standard_input()?;
    }
    match tool.call(&client, &Reach::Anywhere).await? {
        Output::Done(accepted, words) => format.print(&accepted, words),
        Output::Document(document) => output::print(serde_json::to_string_pretty(&document)?),
        Output::File(file) => Ok(io::stdout().write_all(&file.data.0)?),
    }
}

fn read_standard_input() -> Result<String> {
    let text = String::from_utf8(read_up_to(io::stdin(), "text", limits::REPLY_TEXT)?);
    Ok(text.context("standard input is not UTF-8 text")?.trim_end_matches(['\r', '\n']).to_owned())
}
