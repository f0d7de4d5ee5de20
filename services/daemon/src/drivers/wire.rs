//! Lines of JSON to and from an agent's process.
//!
//! Neither writing nor waiting for an approval holds up reading, so no side can wait on the other's full pipe.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::io::{self, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::{sleep_until, timeout};

use super::transcript::Transcript;
use super::trouble::{Fault, Trouble};
use crate::approvals::Request;
use crate::error::Halt;
use crate::process::{Exit, Then, beside};

/// A longer line is skipped. Only a tool's output, or the content of a file, grows so large.
const LONGEST_LINE: usize = 4 << 20;
/// How each protocol begins a request for permission, which must not go unanswered.
const REQUESTS: [&str; 3] = ["\"control_request\"", "/requestApproval\"", "/request_permission\""];
const OUTBOX: usize = 256;
const MOST_OPEN_REQUESTS: usize = 16;

/// How one process of the agent ended.
pub struct Ending {
    pub trouble: Option<Trouble>,
    pub exit: Exit,
}

/// One protocol's side of a turn.
pub trait Dialogue: Send {
    /// How long the program needs to save its conversation and exit, once its input is closed.
    const FAREWELL: Duration;

    /// Returns when the agent has answered.
    fn speak(self, wire: &mut Wire<'_>) -> impl Future<Output = Result<(), Trouble>> + Send;
}

pub async fn run<D: Dialogue>(
    transcript: &Transcript<'_>,
    args: &[String],
    env: &[(&str, &str)],
    dialogue: D,
) -> Result<Ending, Halt> {
    let mut trouble = Some(Fault::Crashed.saying(""));
    // It outlives the program, which may print while it cleans up.
    let mut open_pipe = None;
    let talk = |stdin, stdout| async {
        let lines = open_pipe.insert(Lines::new(stdout));
        let (outbox, queued) = mpsc::channel(OUTBOX);
        let mut wire = Wire { transcript, lines, outbox: Outbox(outbox), decisions: FuturesUnordered::new() };
        trouble = beside(Box::pin(dialogue.speak(&mut wire)), write(stdin, queued)).await.err();
        match trouble.as_ref().map(|trouble| trouble.cause) {
            Some(Fault::Crashed) => return Then::AwaitExit,
            Some(_) => {}
            None => drop(timeout(D::FAREWELL, io::copy(&mut wire.lines.source, &mut io::sink())).await),
        }
        Then::End
    };
    let exit = transcript.turn.launcher.run(args, env, talk).await?;
    Ok(Ending { trouble, exit })
}

async fn write(mut stdin: ChildStdin, mut queued: mpsc::Receiver<String>) -> io::Result<()> {
    while let Some(line) = queued.recv().await {
        stdin.write_all((line + "\n").as_bytes()).await?;
    }
    Ok(())
}

#[derive(Clone)]
pub struct Outbox(mpsc::Sender<String>);

impl Outbox {
    /// A program that has stopped reading misses the line, and ends as a silent or crashed one.
    pub fn send(&self, line: impl ToString) {
        let _ = self.0.try_send(line.to_string());
    }
}

pub struct Wire<'a> {
    pub transcript: &'a Transcript<'a>,
    pub outbox: Outbox,
    lines: &'a mut Lines<ChildStdout>,
    decisions: FuturesUnordered<BoxFuture<'a, ()>>,
}

impl Wire<'_> {
    /// The agent's next message. Safe to cancel.
    pub async fn next(&mut self) -> Result<Value, Trouble> {
        loop {
            let stall = self.transcript.stall();
            let stalled = async {
                let (deadline, trouble) = stall?;
                sleep_until(deadline).await;
                Some(trouble)
            };
            let message = tokio::select! {
                biased;
                Some(()) = self.decisions.next() => continue,
                message = self.lines.next() => message?,
                Some(trouble) = stalled => return Err(trouble),
            };
            self.transcript.turn.launcher.relay.watchdog.heard();
            return Ok(message);
        }
    }

    /// Decides on a request while reading goes on, and gives the verdict to `answer`.
    pub fn decide(&mut self, request: Request, answer: impl FnOnce(Result<(), String>) + Send + 'static) {
        if self.decisions.len() == MOST_OPEN_REQUESTS {
            return answer(Err("Too many requests are waiting for an approval.".to_owned()));
        }
        self.decisions.push(self.transcript.turn.approvals.decide(request).map(answer).boxed());
    }
}

pub struct Lines<R> {
    source: BufReader<R>,
    line: Vec<u8>,
    is_skipping: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(source: R) -> Self {
        Self { source: BufReader::new(source), line: Vec::new(), is_skipping: false }
    }

    /// The next line that is a JSON object. Safe to cancel.
    pub async fn next(&mut self) -> Result<Value, Trouble> {
        loop {
            // Reading from the buffer never yields, and a flood must not keep a cancellation waiting.
            tokio::task::coop::consume_budget().await;
            let room = (LONGEST_LINE - self.line.len()) as u64;
            let Ok(1..) = (&mut self.source).take(room).read_until(b'\n', &mut self.line).await else {
                return Err(Fault::Crashed.saying(""));
            };
            let was_skipping = std::mem::replace(&mut self.is_skipping, !self.line.ends_with(b"\n"));
            if !was_skipping && self.line.len() == LONGEST_LINE {
                let head = String::from_utf8_lossy(&self.line[..128]);
                if REQUESTS.iter().any(|request| head.contains(request)) {
                    return Err(Fault::Oversize.saying(""));
                }
            }
            let message =
                (!was_skipping && self.line.starts_with(b"{")).then(|| serde_json::from_slice(&self.line));
            self.line.clear();
            if let Some(Ok(message)) = message {
                return Ok(message);
            }
        }
    }
}

/// A JSON string, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON count, or zero.
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn no_part_of_a_long_line_is_taken_for_a_message() {
        let padding = "x".repeat(LONGEST_LINE);
        let output = format!(
            "banner\n{padding}{{\"forged\":1}}\n{{\"a\":1}}\r\n{{\"type\":\"control_request\",\"{padding}\":1}}\n"
        );
        let mut lines = Lines::new(output.as_bytes());
        assert_eq!(lines.next().await.unwrap(), json!({"a": 1}));
        assert_eq!(lines.next().await.unwrap_err().cause, Fault::Oversize);
    }
}
