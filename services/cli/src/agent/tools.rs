//! The tools. Their comments are both the command line's help and what a model reads.

use std::path::{Path, PathBuf};

use agenthub_protocol::action::{Action, ActionAccepted, ActionType, ActivityKind, File};
use agenthub_protocol::content::Content;
use agenthub_protocol::limits;
use agenthub_protocol::problem::Code;
use agenthub_protocol::question::{Question, QuestionKind, QuestionState};
use agenthub_sdk::{Error, RunClient};
use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::VariantNames;

use super::{read_up_to, thread};
use crate::options::one_of;

#[derive(clap::Subcommand, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Tool {
    /// As an agent: post a reply in the thread now. The final answer is posted without this
    Reply {
        /// Markdown. On the command line, `-` reads it from standard input
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// As an agent: set the status of the thread
    Status {
        /// A value that the platform knows, such as `in_review`
        value: String,
    },
    /// As an agent: show progress in the thread, which is not kept
    Activity {
        /// What kind of progress this is
        #[arg(value_parser = one_of::<ActivityKind>(ActivityKind::VARIANTS))]
        kind: ActivityKind,
        /// A line or two
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// As an agent: attach a file of up to 750 KiB to the thread
    Attach {
        /// The file, in the working copy
        path: PathBuf,
    },
    /// As an agent: ask the people in the thread a question, and wait for their answer
    Ask {
        /// Markdown. On the command line, `-` reads it from standard input
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// As an agent: read the thread's comments that this run was given
    Thread {},
    /// As an agent: open a file that is attached to a comment
    Attachment {
        /// The attachment's name
        name: String,
        /// The id of its comment, where several have a file of this name
        #[arg(long)]
        comment: Option<String>,
    },
}

/// Which files `attach` may read.
pub enum Reach {
    /// As any other command, which is under its CLI's own permission checks.
    Anywhere,
    /// MCP calls need no approval, so they must not reach further than the agent does without one.
    Within(PathBuf),
}

pub enum Output {
    Done(ActionAccepted, &'static str),
    Document(Value),
    File(File),
}

/// What a platform must have declared for the tool of this name to work.
pub fn needs(tool: &str) -> Option<ActionType> {
    match tool {
        "attach" => Some(ActionType::Attachment),
        "ask" => Some(ActionType::Reply),
        "attachment" => None,
        action => action.parse().ok(),
    }
}

impl Tool {
    pub async fn call(self, client: &RunClient, reach: &Reach) -> Result<Output> {
        let (action, done) = match self {
            Self::Reply { text } => (Action::Reply { text }, "Replied."),
            Self::Status { value } => (Action::Status { value }, "Status set."),
            Self::Activity { kind, text } => (Action::Activity { kind, text }, "Shown."),
            Self::Attach { path } => {
                let file = read(&path, reach).with_context(|| format!("cannot attach {}", path.display()))?;
                (Action::Attachment(file), "Attached.")
            }
            Self::Ask { text } => return ask(client, text).await.map(Output::Document),
            Self::Thread {} => {
                return Ok(Output::Document(thread::show(&client.fetch().await.map_err(explain)?)));
            }
            Self::Attachment { name, comment } => {
                let run = client.fetch().await.map_err(explain)?;
                return thread::attachment(run, &name, comment.as_deref()).map(Output::File);
            }
        };
        action.validate()?;
        Ok(Output::Done(client.act(&action).await.map_err(explain)?, done))
    }
}

async fn ask(client: &RunClient, text: String) -> Result<Value> {
    // The daemon lowers the time to its owner's setting.
    let question = Question { kind: QuestionKind::Question, text, timeout_secs: Question::MAX_TIMEOUT_SECS };
    question.validate()?;
    let status = client.ask(&question).await.map_err(explain)?;
    ensure!(
        status.state == QuestionState::Answered,
        "nobody answered in time. Go on as best you can, or end your turn: a later answer starts another"
    );
    Ok(json!({"answers": thread::comments(&status.messages)}))
}

fn read(path: &Path, reach: &Reach) -> Result<File> {
    let real = path.canonicalize()?;
    if let Reach::Within(root) = reach {
        ensure!(real.starts_with(root), "it is outside the working copy");
    }
    ensure!(real.is_file(), "it is not a file");
    Ok(File {
        name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        media_type: mime_guess::from_path(path).first_or_octet_stream().to_string(),
        data: Content(read_up_to(std::fs::File::open(real)?, "data", limits::ATTACHMENT)?),
    })
}

fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Refused(problem) if problem.code == Code::Unauthorized => {
            anyhow!("{problem}. A run's token stops working when the run ends or is cancelled")
        }
        other => other.into(),
    }
}
