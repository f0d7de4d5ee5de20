use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

/// It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(300);

pub async fn until(
    what: &str,
    pause: Duration,
    mut condition: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let wait = async {
        while !condition().await? {
            sleep(pause).await;
        }
        Ok(())
    };
    timeout(PATIENCE, wait).await.with_context(|| format!("gave up waiting for {what}"))?
}
