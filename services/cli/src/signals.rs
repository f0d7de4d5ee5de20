//! Turns the signals that ask a process to stop into a cancellation.

use std::io::{self, IsTerminal};

use anyhow::Result;
use futures_util::stream::{self, StreamExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

const INTERRUPTED: i32 = 130;

/// The first signal cancels the token. A second one ends the process at once.
pub fn shutdown_token() -> Result<CancellationToken> {
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    // Closing the terminal stops us cleanly too. `nohup` redirects the output, and so keeps working.
    if io::stdout().is_terminal() {
        kinds.push(SignalKind::hangup());
    }
    let mut signals = stream::SelectAll::new();
    for kind in kinds {
        let mut listener = signal(kind)?;
        signals.push(stream::poll_fn(move |context| listener.poll_recv(context)).map(move |()| kind));
    }
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        while let Some(kind) = signals.next().await {
            // A closing terminal and its shell each send a hangup, which is not impatience.
            if trigger.is_cancelled() && kind != SignalKind::hangup() {
                std::process::exit(INTERRUPTED);
            }
            trigger.cancel();
        }
    });
    Ok(shutdown)
}
