//! Finding the `ViewMut`s that a `parallel_for` sets at every point, so that `write()` need not fetch
//! their old contents.
//!
//! This is definite assignment over the kernel's own body. A `ViewMut` can be indexed only by the
//! thread's own point, so any assignment of a whole element sets that point. Whatever is not
//! understood counts as a read: giving the view to a helper, say. Assignments in loops do not count.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::code::Role;
use super::{Block, Expr, Function, Op, Program, Statement, Type, ViewKind};

/// Positions among the leaves of the kernel's parameters after the first.
type Leaves = BTreeSet<usize>;

/// These take a view, and look at none of its elements.
const GEOMETRY: [&str; 5] = ["own_position", "shape", "extents", "len", "is_empty"];

/// The leaves whose element every point sets, on every path, before it reads it.
pub(crate) fn overwritten_leaves(program: &Program) -> Leaves {
    let kernel = &program.functions[program.kernel];
    let (mut aliases, mut leaves) = (HashMap::new(), Vec::new());
    for &parameter in &kernel.parameters[1..] {
        aliases.insert(parameter, leaves.len());
        leaves.extend(kernel.variables[parameter].ty.leaves());
    }
    let is_view_mut =
        |&leaf: &usize| matches!(leaves[leaf], Type::View { kind: ViewKind::ViewMut, .. });
    let candidates: Leaves = (0..leaves.len()).filter(is_view_mut).collect();
    let mut analysis = Assignments { kernel, aliases, unset: candidates.clone(), candidates };
    analysis.block(&kernel.body);
    &analysis.candidates - &analysis.unset
}

struct Assignments<'a> {
    kernel: &'a Function,
    /// The first leaf of each parameter, and of each immutable variable that is a part of one.
    aliases: HashMap<usize, usize>,
    /// The leaves that some path to this place has not set.
    unset: Leaves,
    /// The leaves that no path so far has read, or returned from, while they were unset.
    candidates: Leaves,
}

impl Assignments<'_> {
    fn block(&mut self, block: &Block) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(variable, Some(value)) => match self.leaves(value) {
                Some(leaves) if self.kernel.variables[*variable].role != Role::Mutable => {
                    self.aliases.insert(*variable, leaves.start);
                }
                _ => self.evaluate(value),
            },
            Statement::Assign(place, value) => {
                self.evaluate(value);
                self.assign(place);
            }
            Statement::Evaluate(value) => self.evaluate(value),
            Statement::If(condition, yes, no) => {
                self.evaluate(condition);
                let before = self.unset.clone();
                self.block(yes);
                let after_yes = std::mem::replace(&mut self.unset, before);
                self.block(no);
                self.unset.extend(after_yes);
            }
            Statement::For { over, body, .. } => {
                self.evaluate(over);
                self.skippable(body);
            }
            Statement::Loop { body, .. } | Statement::Labelled { body, .. } => self.skippable(body),
            Statement::Return(value) => {
                value.iter().for_each(|value| self.evaluate(value));
                self.candidates = &self.candidates - &self.unset;
            }
            Statement::Let(_, None) | Statement::Break(_) | Statement::Continue(_) => {}
        }
    }

    /// For a block that control may leave at any place.
    fn skippable(&mut self, block: &Block) {
        let before = self.unset.clone();
        self.block(block);
        self.unset = before;
    }

    fn assign(&mut self, place: &Expr) {
        if let (Op::Item, [view, position]) = (&place.op, &place.operands[..])
            && matches!(view.ty, Type::View { .. })
            && let Some(leaves) = self.leaves(view)
        {
            self.evaluate(position);
            self.unset.remove(&leaves.start);
        } else {
            self.evaluate(place);
        }
    }

    fn evaluate(&mut self, value: &Expr) {
        if let Some(leaves) = self.leaves(value) {
            self.unset.range(leaves).for_each(|leaf| _ = self.candidates.remove(leaf));
            return;
        }
        let is_geometry =
            matches!(value.op, Op::Intrinsic { name, .. } if GEOMETRY.contains(&name));
        for operand in &value.operands {
            if !(is_geometry && self.leaves(operand).is_some()) {
                self.evaluate(operand);
            }
        }
    }

    /// The leaves that `value` stands for, if it is a parameter or a field of a bundle among them.
    fn leaves(&self, value: &Expr) -> Option<Range<usize>> {
        let first = match (&value.op, &value.operands[..]) {
            (Op::Variable(variable), _) => *self.aliases.get(variable)?,
            (Op::Field(field), [bundle]) if bundle.ty.is_bundle() => {
                let earlier = bundle.ty.parts().into_iter().take(*field);
                self.leaves(bundle)?.start + earlier.map(|ty| ty.leaves().len()).sum::<usize>()
            }
            _ => return None,
        };
        Some(first..first + value.ty.leaves().len())
    }
}
