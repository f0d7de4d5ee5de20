//! A chain is all that follows from one comment with no further word from a person. These limits end any loop.

use std::time::Duration;

use super::Pass;
use super::notice::Notice;
use super::posting::Origin;
use super::wake::Sender;
use crate::record::{Chain, ReceiptKey, Seen, Spent, ThreadKey};

/// A bot that speaks after this long a silence is not answering the last run.
pub(super) const CHAIN_COOLS_AFTER: Duration = Duration::from_hours(1);

impl Pass<'_> {
    /// A person begins a chain. A bot may be answering an agent, so it continues the thread's latest.
    pub(super) fn chain_for(&mut self, sender: &Sender) -> Result<Chain, &'static str> {
        match sender.is_bot().then(|| self.latest_chain(&sender.place.thread_key())).flatten() {
            Some(chain) => self.next_hop(&chain, sender.origin()),
            None => Ok(Chain { correlation: sender.incoming.id.clone(), hop: 0 }),
        }
    }

    /// That of the thread's latest run, unless it ended long ago.
    pub(super) fn latest_chain(&self, thread: &ThreadKey) -> Option<Chain> {
        let thread = self.rows.threads.get(thread)?;
        let run = self.rows.runs.get(thread.open.iter().chain(&thread.ended).max()?)?;
        run.ended_at.is_none_or(|at| self.now < at + CHAIN_COOLS_AFTER).then(|| run.chain.clone())
    }

    /// Takes one more step in a chain. The thread is told of the first refusal.
    pub(super) fn next_hop(&mut self, chain: &Chain, origin: Origin) -> Result<Chain, &'static str> {
        let next = self.take_hop(chain);
        if next.is_err() && !self.spent(chain).told {
            self.post_notice(origin, &Notice::HopLimit, None);
            self.save_spent(chain, Spent { told: true, ..self.spent(chain) });
        }
        next
    }

    /// The chain one step on, if that is within its depth and its total.
    pub(super) fn hop_after(&self, chain: &Chain) -> Result<Chain, &'static str> {
        let settings = self.catalog.settings();
        if chain.hop >= settings.hop_limit {
            Err("hop_limit")
        } else if self.spent(chain).handoffs >= settings.handoff_limit {
            Err("handoff_limit")
        } else {
            Ok(Chain { hop: chain.hop + 1, ..chain.clone() })
        }
    }

    pub(super) fn take_hop(&mut self, chain: &Chain) -> Result<Chain, &'static str> {
        let (next, spent) = (self.hop_after(chain)?, self.spent(chain));
        self.save_spent(chain, Spent { handoffs: spent.handoffs + 1, ..spent });
        Ok(next)
    }

    pub(super) fn spent(&self, chain: &Chain) -> Spent {
        match self.seen(&ReceiptKey::chain(&chain.correlation)) {
            Some(Seen::Chain(spent)) => spent.clone(),
            _ => Spent::default(),
        }
    }

    pub(super) fn save_spent(&mut self, chain: &Chain, spent: Spent) {
        self.note(ReceiptKey::chain(&chain.correlation), Seen::Chain(spent));
    }
}
