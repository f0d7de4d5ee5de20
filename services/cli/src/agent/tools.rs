//! The tools. Their comments are both the command line's help and what a model reads.

use std::path::{Path, PathBuf};

use agenthub_protocol::action::{Action, ActionAccepted, ActivityKind, Custom, File, Suggestion};
use agenthub_protocol::content::Content;
use agenthub_protocol::frame::Assignment;
use agenthub_protocol::limits;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::Code;
use agenthub_protocol::question::{Question, QuestionKind, QuestionState};
use agenthub_sdk::{Error, RunClient};
use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::VariantNames;

use super::{read_up_to, thread};
use crate::options::{one_of, seconds};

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
    /// As an agent: propose something that a person accepts or rejects. The verdict starts a later turn
    Suggest {
        /// Markdown. On the command line, `-` reads it from standard input
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// JSON that the platform needs in order to apply it, if any
        #[arg(long)]
        data: Option<String>,
    },
    /// As an agent: hand work to another agent. It sees the thread and the summary, and nothing else of yours
    Handoff {
        /// The agent's name
        to: Name,
        /// What it should do, and all that it needs to know. On the command line, `-` reads it from standard input
        #[arg(allow_hyphen_values = true)]
        summary: String,
    },
    /// As an agent: have this session resumed later
    Remind {
        /// How long from now, such as `90s`, `30m`, `12h` or `7d`
        after: String,
        /// What you will be told then
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// As an agent: add a link, such as to a pull request, to this run's result
    Link {
        /// An http or https URL
        url: String,
    },
    /// As an agent: take one of the platform's own actions, which `agenthub tools` lists
    Act {
        /// The action's name
        name: Name,
        /// JSON that fits its schema
        input: String,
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

/// Whether the tool of this name can work in this run.
pub fn is_offered(tool: &str, run: &Assignment) -> bool {
    let needed = match tool {
        "thread" | "attachment" | "remind" | "link" => return true,
        "handoff" => return !run.handoff_to.is_empty(),
        // Each of the platform's actions is a tool of its own.
        "act" => return false,
        "attach" => "attachment",
        "suggest" => "suggestion",
        "ask" => "reply",
        action => action,
    };
    run.actions.iter().any(|action| action == needed)
}

impl Tool {
    pub async fn call(self, client: &RunClient, reach: &Reach) -> Result<Output> {
        let (action, done) = match self {
            Self::Reply { text } => (Action::Reply { text }, "Replied."),
            Self::Status { value } => (Action::Status { value }, "Status set."),
            Self::Activity { kind, text } => (Action::Activity { kind, text }, "Reported."),
            Self::Attach { path } => {
                let file = read(&path, reach).with_context(|| format!("cannot attach {}", path.display()))?;
                (Action::Attachment(file), "Attached.")
            }
            Self::Suggest { text, data } => {
                let data =
                    data.map(|data| serde_json::from_str(&data)).transpose().context("`data` is not JSON")?;
                let accepted = act(client, &Action::Suggestion(Suggestion { text, data })).await?;
                return Ok(Output::Document(json!({"suggestion": accepted.delivery})));
            }
            Self::Handoff { to, summary } => (Action::Handoff { to, summary }, "Handed off."),
            Self::Remind { after, text } => {
                (Action::Reminder { in_secs: seconds(&after)?, text }, "Reminder set.")
            }
            Self::Link { url } => (Action::Link { url }, "Added."),
            Self::Act { name, input } => {
                let input = serde_json::from_str(&input).context("`input` is not JSON")?;
                (Action::Custom(Custom { name, input }), "Passed to the platform.")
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
        Ok(Output::Done(act(client, &action).await?, done))
    }
}

async fn act(client: &RunClient, action: &Action) -> Result<ActionAccepted> {
    action.validate()?;
    client.act(action).await.map_err(explain)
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
