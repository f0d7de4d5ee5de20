//! `agenthub deliveries`.

use agenthub_protocol::id::DeliveryId;
use agenthub_protocol::owner::{Delivery, DeliveryQuery, DeliveryState};
use anyhow::Result;

use super::connection::Connection;
use super::listing::{ListByDefault, Paging, Record, joined, local_time, or_list, removed, show};
use crate::output::Format;

pub type Args = ListByDefault<Verb, Filter>;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the callbacks that have not arrived, oldest first (the default)
    List(Filter),
    /// Show one delivery
    Show { id: DeliveryId },
    /// Queue a dead letter again, or try a pending delivery now
    Resend { id: DeliveryId },
    /// Erase a delivery, which unblocks its thread
    Remove { id: DeliveryId },
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Filter {
    /// Only dead letters, which the hub no longer tries
    #[arg(long)]
    dead: bool,
    #[command(flatten)]
    paging: Paging,
}

pub async fn run(args: Args, hub: &Connection, format: Format) -> Result<()> {
    let owner = &hub.owner;
    match args.verb_or(Verb::List)? {
        Verb::List(Filter { dead, paging }) => {
            let state = dead.then_some(DeliveryState::Dead);
            let fetch = async |cursor, limit| owner.deliveries(&DeliveryQuery { state, cursor, limit }).await;
            paging.list(format, fetch).await
        }
        Verb::Show { id } => show(&owner.delivery(&id).await.map_err(or_list::<Delivery>)?, format),
        Verb::Resend { id } => show(&owner.resend_delivery(&id).await.map_err(or_list::<Delivery>)?, format),
        Verb::Remove { id } => {
            owner.delete_delivery(&id).await.map_err(or_list::<Delivery>)?;
            removed(id, format)
        }
    }
}

impl Record for Delivery {
    const NOUN: &str = "delivery";
    const LIST_COMMAND: &str = "deliveries";
    const COLUMNS: &[&str] = &["id", "state", "type", "platform", "thread", "tries", "error"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("id", self.id.to_string()),
            ("state", self.state.to_string()),
            ("type", self.kind.to_string()),
            ("platform", self.platform.to_string()),
            ("thread", self.thread.to_string()),
            ("agent", self.agent.to_string()),
            ("run", joined(&self.run)),
            ("tries", self.attempts.to_string()),
            ("error", joined(&self.last_error)),
            ("created", local_time(self.created_at)),
            ("next-try", local_time(self.next_attempt_at)),
        ]
    }
}
