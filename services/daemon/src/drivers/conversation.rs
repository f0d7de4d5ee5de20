//! Resumes the session's conversation where it can, and starts a new one where that repeats nothing.

use agenthub_protocol::action::{ActionType, ActivityKind};
use agenthub_protocol::frame::{Finish, TokenUsage};
use tracing::warn;

use super::Turn;
use super::record::Record;
use super::transcript::Transcript;
use super::trouble::{Fault, Trouble};
use super::wire::Ending;
use crate::error::Halt;
use crate::process::Exit;
use crate::{Driver, text};

const STARTED_FRESH: &str =
    "(The earlier conversation could not be resumed, so this answer was written without it.)";

pub async fn hold(turn: &Turn<'_>, finish: &mut Finish) -> Result<String, Halt> {
    let mut record = Record::load(turn).await;
    if record.handle.is_some() {
        let (ending, answer) = converse(turn, &mut record, true, finish).await?;
        let cause = ending.trouble.as_ref().map(|trouble| trouble.cause);
        if record.used_tools || !matches!(cause, Some(Fault::HistoryLost | Fault::ContextFull)) {
            return conclude(turn, record, ending, answer).await;
        }
        warn!(?cause, "cannot resume the session's conversation; starting a new one");
    } else if record.used_tools {
        return Err(fail(turn, record, Fault::HistoryLost.saying(""), None).await);
    }
    let (ending, answer) = converse(turn, &mut record, false, finish).await?;
    conclude(turn, record, ending, answer).await
}

async fn converse(
    turn: &Turn<'_>,
    record: &mut Record,
    resume: bool,
    finish: &mut Finish,
) -> Result<(Ending, String), Halt> {
    let transcript = Transcript::new(turn, record.clone(), resume);
    // These futures are large, and each `await` above them would copy them on the stack.
    let ending = match turn.config().driver {
        Driver::Claude => Box::pin(super::claude::converse(&transcript)).await,
        Driver::Codex => Box::pin(super::codex::converse(&transcript)).await,
        _ => Box::pin(super::acp::converse(&transcript)).await,
    };
    let has_begun = transcript.has_begun();
    let (answer, usage);
    (*record, answer, usage) = transcript.close();
    finish.resume = record.handle.as_deref().map(|handle| text::short_hash(handle, 16));
    finish.usage = Some(finish.usage.unwrap_or_default() + usage).filter(|it| *it != TokenUsage::default());

    let mut ending = ending?;
    // CLIs have no common word for an unknown conversation, and a damaged one may simply crash them.
    if let Some(trouble) = &mut ending.trouble
        && resume
        && !has_begun
        && matches!(trouble.cause, Fault::Model | Fault::Crashed)
    {
        trouble.cause = Fault::HistoryLost;
    }
    Ok((ending, answer))
}

async fn conclude(
    turn: &Turn<'_>,
    mut record: Record,
    ending: Ending,
    answer: String,
) -> Result<String, Halt> {
    let owes_answer = turn.assignment.declares(ActionType::Reply)
        && !turn.launcher.relay.has_replied()
        && !turn.is_command();
    let is_mute = owes_answer && answer.trim().is_empty();
    if let Some(trouble) = ending.trouble.or(is_mute.then(|| Fault::NoOutput.saying(""))) {
        return Err(fail(turn, record, trouble, Some(ending.exit)).await);
    }
    turn.report(ActivityKind::Response, &answer);
    if !std::mem::take(&mut record.is_loss_untold) {
        return Ok(answer);
    }
    // At worst, the next answer says it again.
    let _ = record.save(turn).await;
    Ok(format!("{STARTED_FRESH}\n\n{answer}"))
}

async fn fail(turn: &Turn<'_>, mut record: Record, trouble: Trouble, exit: Option<Exit>) -> Halt {
    // The thread is told now, so whoever asks again, or retries this run, means to start over.
    if matches!(trouble.cause, Fault::HistoryLost | Fault::ContextFull) {
        record.used_tools = false;
        record.handle.take_if(|_| trouble.cause == Fault::ContextFull);
        let _ = record.save(turn).await;
    }
    let status = exit.as_ref().and_then(|exit| exit.status);
    if let Some(exit) = exit {
        turn.launcher.keep_diagnostics(exit, &trouble.details).await;
    }
    let cli = match (turn.config().driver, turn.config().preset) {
        (Driver::Claude, _) => "Claude Code",
        (Driver::Codex, _) => "Codex",
        (_, preset) => preset.map_or("The agent", |preset| preset.product()),
    };
    trouble.notice(cli, status, turn.assignment.attempt)
}
