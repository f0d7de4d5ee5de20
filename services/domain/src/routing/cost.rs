//! What a condition costs, in units of about one byte read.
//!
//! The CEL interpreter can only count loops, and `text + text` in a loop is cheap by that count. So the
//! cost is worked out from the expression, as a function of the sizes of the trigger's fields.

use std::ops::AddAssign;

use regex_syntax::ast::{self, Ast, ClassSetItem, Flag};
use regex_syntax::hir::{Hir, HirKind};
use strum::EnumCount;

use super::facts::Field;

/// The cost of reading each field once.
pub(super) type Sizes = [u64; Field::COUNT];

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Cost {
    fixed: u64,
    reads: [u64; Field::COUNT],
}

impl Cost {
    /// Of one step of the interpreter, on a literal of this many bytes.
    pub(super) fn step(bytes: usize) -> Self {
        Self { fixed: 64 + bytes as u64, ..Self::default() }
    }

    pub(super) fn read(field: Field) -> Self {
        let mut cost = Self::default();
        cost.reads[field as usize] = 1;
        cost
    }

    pub(super) fn times(self, factor: u64) -> Self {
        Self {
            fixed: self.fixed.saturating_mul(factor),
            reads: self.reads.map(|it| it.saturating_mul(factor)),
        }
    }

    pub(super) fn given(&self, sizes: &Sizes) -> u64 {
        let reads = self.reads.iter().zip(sizes).map(|(count, size)| count.saturating_mul(*size));
        reads.fold(self.fixed, u64::saturating_add)
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.fixed = self.fixed.saturating_add(other.fixed);
        self.reads.iter_mut().zip(other.reads).for_each(|(ours, theirs)| *ours = ours.saturating_add(theirs));
    }
}

/// How many places in a pattern a search can be at, which bounds its work for each byte.
pub(crate) fn places_in(pattern: &Hir) -> u64 {
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(_) => 1,
        HirKind::Literal(literal) => literal.0.len() as u64,
        HirKind::Capture(group) => places_in(&group.sub),
        HirKind::Repetition(it) => places_in(&it.sub).saturating_mul(it.max.unwrap_or(it.min).max(1).into()),
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(places_in).fold(0, u64::saturating_add)
        }
    }
}

/// How many classes a pattern may have to fold across all of Unicode, which takes milliseconds each.
pub(crate) fn costly_classes(pattern: &Ast) -> usize {
    ast::visit(pattern, Classes::default()).unwrap_or_else(|never| match never {})
}

#[derive(Default)]
struct Classes {
    count: usize,
    any_is_wide: bool,
    ignores_case: bool,
}

impl ast::Visitor for Classes {
    type Output = usize;
    type Err = std::convert::Infallible;

    fn finish(self) -> Result<usize, Self::Err> {
        Ok(if self.ignores_case && self.any_is_wide { self.count } else { 0 })
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Self::Err> {
        let flags = match node {
            Ast::Flags(it) => Some(&it.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        self.ignores_case |= flags.is_some_and(|it| it.flag_state(Flag::CaseInsensitive) == Some(true));
        self.any_is_wide |= matches!(node, Ast::ClassUnicode(_));
        self.count += usize::from(matches!(node, Ast::ClassUnicode(_) | Ast::ClassBracketed(_)));
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Self::Err> {
        let is_wide = match item {
            ClassSetItem::Empty(_) | ClassSetItem::Literal(_) | ClassSetItem::Union(_) => false,
            ClassSetItem::Range(range) => !range.end.c.is_ascii(),
            _ => true,
        };
        self.any_is_wide |= is_wide;
        self.count += usize::from(is_wide);
        Ok(())
    }
}
