//! Any program: the prompt on stdin, the reply on stdout, and success by exit status.

use agenthub_protocol::limits;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};

use super::Turn;
use crate::error::Halt;
use crate::process::Then;
use crate::text;

pub async fn drive(turn: &Turn<'_>) -> Result<String, Halt> {
    let prompt = turn.prompt.to_string();
    let mut reply = Vec::new();
    let exit = turn.launcher.run(&[], &[], |stdin, stdout| talk(stdin, stdout, &prompt, &mut reply)).await?;
    if let Some(status) = exit.status.filter(|status| !status.success()) {
        turn.launcher.keep_diagnostics(exit, "").await;
        let message = format!("The agent's program failed ({status}). The daemon's log has the details.");
        return Err(Halt::failed("exit_status", message));
    }
    Ok(String::from_utf8_lossy(&reply).into_owned())
}

async fn talk(mut stdin: ChildStdin, mut stdout: ChildStdout, prompt: &str, reply: &mut Vec<u8>) -> Then {
    let write = async move { stdin.write_all(prompt.as_bytes()).await };
    let read = async {
        (&mut stdout).take((limits::REPLY_TEXT + text::CUT_MARGIN) as u64).read_to_end(reply).await?;
        io::copy(&mut stdout, &mut io::sink()).await
    };
    // A program need not read its prompt, so a broken pipe is no failure.
    let _ = tokio::join!(write, read);
    Then::AwaitExit
}
