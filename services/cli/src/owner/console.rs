//! `agenthub console`.

use agenthub_protocol::owner::ConsoleLink;
use anyhow::Result;

use super::connection::Connection;
use super::listing::local_time;
use crate::output::{Format, remark};

pub async fn run((): (), hub: &Connection, format: Format) -> Result<()> {
    show(&hub.owner.console_link().await?, format)
}

pub fn show(link: &ConsoleLink, format: Format) -> Result<()> {
    format.print(link, &link.url)?;
    remark(format_args!("It works once, until {}.", local_time(link.expires_at)));
    Ok(())
}
