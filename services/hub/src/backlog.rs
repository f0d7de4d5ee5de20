//! Commands that wait for a commit, taken from each instance in turn so that none can starve another.

use std::collections::{HashMap, VecDeque};

use agenthub_domain::record::InstanceId;

pub(crate) struct Backlog<T> {
    lines: HashMap<InstanceId, VecDeque<T>>,
    turns: VecDeque<InstanceId>,
    len: usize,
}

impl<T> Backlog<T> {
    pub(crate) fn new() -> Self {
        Self { lines: HashMap::new(), turns: VecDeque::new(), len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn len_of(&self, instance: InstanceId) -> usize {
        self.lines.get(&instance).map_or(0, VecDeque::len)
    }

    pub(crate) fn push(&mut self, instance: InstanceId, item: T) {
        let line = self.lines.entry(instance).or_default();
        if line.is_empty() {
            self.turns.push_back(instance);
        }
        line.push_back(item);
        self.len += 1;
    }

    /// Within an instance, first in is first out.
    pub(crate) fn pop(&mut self) -> Option<T> {
        let instance = self.turns.pop_front()?;
        let line = self.lines.get_mut(&instance)?;
        let item = line.pop_front();
        if line.is_empty() {
            self.lines.remove(&instance);
        } else {
            self.turns.push_back(instance);
        }
        self.len -= 1;
        item
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_instance_does_not_wait_behind_a_busy_one() {
        let mut backlog = Backlog::new();
        for (instance, item) in [(1, 'a'), (1, 'b'), (1, 'c'), (2, 'x'), (2, 'y')] {
            backlog.push(InstanceId(instance), item);
        }
        assert_eq!((backlog.len(), backlog.len_of(InstanceId(2))), (5, 2));
        assert_eq!(std::iter::from_fn(|| backlog.pop()).collect::<String>(), "axbyc");
        assert_eq!(backlog.len(), 0);
    }
}
