//! Commands that wait for a commit, taken from each instance in turn so that none can starve another.

use std::collections::{HashMap, VecDeque};

use agenthub_domain::record::InstanceId;

pub(crate) struct Backlog<T> {
    lines: HashMap<InstanceId, Line<T>>,
    turns: VecDeque<InstanceId>,
    cost: usize,
}

struct Line<T> {
    items: VecDeque<(T, usize)>,
    cost: usize,
}

impl<T> Backlog<T> {
    pub(crate) fn new() -> Self {
        Self { lines: HashMap::new(), turns: VecDeque::new(), cost: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub(crate) fn cost(&self) -> usize {
        self.cost
    }

    pub(crate) fn cost_of(&self, instance: InstanceId) -> usize {
        self.lines.get(&instance).map_or(0, |line| line.cost)
    }

    pub(crate) fn push(&mut self, instance: InstanceId, item: T, cost: usize) {
        let line = self.lines.entry(instance).or_insert_with(|| {
            self.turns.push_back(instance);
            Line { items: VecDeque::new(), cost: 0 }
        });
        line.items.push_back((item, cost));
        line.cost += cost;
        self.cost += cost;
    }

    /// Within an instance, first in is first out.
    pub(crate) fn pop(&mut self) -> Option<T> {
        let instance = self.turns.pop_front()?;
        let line = self.lines.get_mut(&instance)?;
        let (item, cost) = line.items.pop_front()?;
        line.cost -= cost;
        self.cost -= cost;
        if line.items.is_empty() {
            self.lines.remove(&instance);
        } else {
            self.turns.push_back(instance);
        }
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_instance_does_not_wait_behind_a_busy_one() {
        let mut backlog = Backlog::new();
        for (instance, item) in [(1, 'a'), (1, 'b'), (1, 'c'), (2, 'x'), (2, 'y')] {
            backlog.push(InstanceId(instance), item, 10);
        }
        assert_eq!((backlog.cost(), backlog.cost_of(InstanceId(2))), (50, 20));
        assert_eq!(std::iter::from_fn(|| backlog.pop()).collect::<String>(), "axbyc");
        assert!(backlog.is_empty() && backlog.cost() == 0);
    }
}
