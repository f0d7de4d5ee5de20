//! `agenthub reply` and `agenthub status`: what an agent says during its run.

use std::io::{self, Read};

use agenthub_protocol::action::Action;
use agenthub_protocol::credential::Token;
use agenthub_protocol::limits;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_sdk::{Error, Hub, RunClient};
use anyhow::{Context, Result, anyhow, bail};

use crate::environment::{RUN_TOKEN, URL, variable};
use crate::output::Format;

/// The client of the run that this process belongs to.
pub fn run_client() -> Result<RunClient> {
    let (Some(url), Some(token)) = (variable(URL), variable(RUN_TOKEN)) else {
        bail!("this command is for an agent during a run, where the daemon sets {URL} and {RUN_TOKEN}");
    };
    Ok(RunClient::new(Hub::new(&url)?, Token::new(&token)))
}

pub async fn reply(text: String, format: Format) -> Result<()> {
    let client = run_client()?;
    let text = if text == "-" { read_standard_input()? } else { text };
    act(&client, Action::Reply { text }, "Replied.", format).await
}

pub async fn status(value: String, format: Format) -> Result<()> {
    act(&run_client()?, Action::Status { value }, "Status set.", format).await
}

async fn act(client: &RunClient, action: Action, done: &str, format: Format) -> Result<()> {
    action.validate()?;
    let accepted = client.act(&action).await.map_err(|error| match error {
        Error::Refused(problem) if problem.code == Code::Unauthorized => {
            anyhow!("{problem}. A run's token stops working when the run ends or is cancelled")
        }
        other => other.into(),
    })?;
    format.print(&accepted, done)
}

fn read_standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(limits::REPLY_TEXT as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limits::REPLY_TEXT {
        bail!(Problem::too_large("text", limits::REPLY_TEXT));
    }
    let text = String::from_utf8(bytes).context("standard input is not UTF-8 text")?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}
