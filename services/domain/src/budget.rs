//! The per-thread wake budget: the last guard against a loop between a platform and an agent.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::time::Millis;

/// Wakes in the last hour, counted by the minute so that the row stays small.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WakeBudget {
    minutes: VecDeque<(i64, u32)>,
    exhausted: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Spend {
    Granted,
    /// The first refusal since the last grant, which is the one to tell the thread about.
    JustExhausted,
    Exhausted,
}

impl WakeBudget {
    pub fn spend(&mut self, per_hour: u32, now: Millis) -> Spend {
        let minute = now.0 / 60_000;
        self.minutes.retain(|&(then, _)| minute - then <= 60);
        if self.minutes.iter().map(|&(_, wakes)| wakes).sum::<u32>() >= per_hour {
            let already = std::mem::replace(&mut self.exhausted, true);
            return if already { Spend::Exhausted } else { Spend::JustExhausted };
        }
        match self.minutes.back_mut() {
            Some((then, wakes)) if *then == minute => *wakes += 1,
            _ => self.minutes.push_back((minute, 1)),
        }
        self.exhausted = false;
        Spend::Granted
    }
}

#[cfg(test)]
mod tests {
    use super::Spend::*;
    use super::*;

    #[test]
    fn the_window_slides_and_the_thread_is_told_once() {
        let mut budget = WakeBudget::default();
        let spent = [0, 30, 31, 59, 61, 62, 91].map(|minute| budget.spend(2, Millis(minute * 60_000)));
        assert_eq!(spent, [Granted, Granted, JustExhausted, Exhausted, Granted, JustExhausted, Granted]);
    }
}
