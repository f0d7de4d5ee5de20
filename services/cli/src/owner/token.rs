//! `agenthub token`.

use agenthub_protocol::credential::Token;
use anyhow::Result;

use super::connection::{Connection, Credentials, Keeper, refuse_inside_a_run};
use crate::options::Overlap;
use crate::output::{Format, remark};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Print a new owner token, and put it wherever this machine keeps the old one
    Rotate(Overlap),
}

pub async fn run(Verb::Rotate(overlap): Verb, hub: &Connection, format: Format) -> Result<()> {
    let rotated = hub.owner.rotate_owner_token(&overlap.rotation()).await?;
    // The token is shown once, so a keeper that fails must stop neither the others nor the printing.
    let mut outcome = Ok(());
    let others = refuse_inside_a_run().and_then(|()| Keeper::all()).unwrap_or_default();
    for keeper in hub.keeper.iter().chain(&others) {
        outcome = outcome.and(replace(keeper, &hub.token, &rotated.token));
    }
    format.print(&rotated, rotated.token.expose())?;
    remark(format_args!("{} Update every other copy of it.", overlap.fate_of("owner token")));
    outcome
}

fn replace(keeper: &Keeper, old: &Token, new: &Token) -> Result<()> {
    if let Some(kept) = keeper.read()?.filter(|kept| kept.token == *old) {
        keeper.write(&Credentials { token: new.clone(), ..kept })?;
        remark(format_args!("Saved the new token in {keeper}."));
    }
    Ok(())
}
