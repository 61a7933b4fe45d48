//! Expressions, statements and functions.
//!
//! Whatever can fail or has an effect is the whole value of a statement when it is traced, so the
//! order of evaluation is the order of the statements.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Deref;
use std::panic::Location;
use std::sync::Arc;

use super::{Channel, Message, ReductionCode, ScratchUse, Spinning, Type};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    /// As `Value::__numbers` lists them.
    Constant(Vec<u64>),
    Variable(usize),
    Field(usize),
    /// Of an array, a view or scratch memory, at a position that is in bounds.
    Item,
    Deref,
    Address,
    /// A record or an array, from its parts.
    Aggregate,
    /// That variant of an enum, from its fields.
    Variant(usize),
    /// An operation that the back end provides. One with a site can fail or wait.
    Intrinsic {
        name: &'static str,
        site: Option<usize>,
    },
    Call(usize),
}

#[derive(Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub operands: Vec<Expr>,
    pub ty: Type,
}

#[derive(Clone, Debug)]
pub(crate) struct Expr(Arc<Node>);

impl Expr {
    pub fn new(op: Op, operands: Vec<Expr>, ty: Type) -> Self {
        Self(Arc::new(Node { op, operands, ty }))
    }

    pub fn constant(bits: u64, ty: Type) -> Self {
        Self::new(Op::Constant(vec![bits]), Vec::new(), ty)
    }

    pub fn unit() -> Self {
        Self::new(Op::Aggregate, Vec::new(), Type::tuple([]))
    }

    /// An intrinsic that cannot fail.
    pub fn apply(name: &'static str, operands: Vec<Expr>, ty: Type) -> Self {
        Self::new(Op::Intrinsic { name, site: None }, operands, ty)
    }

    pub fn any(&self, test: &mut impl FnMut(&Expr) -> bool) -> bool {
        test(self) || self.operands.iter().any(|operand| operand.any(test))
    }

    /// The variable that this place, or reference to one, is part of. Memory is part of none.
    pub fn root(&self) -> Option<usize> {
        match self.op {
            _ if self.memory().is_some() => None,
            Op::Variable(variable) => Some(variable),
            Op::Field(_) | Op::Item | Op::Deref | Op::Address => self.operands[0].root(),
            _ => None,
        }
    }

    /// A copy in which `change` has replaced some parts. It sees the outer ones first.
    pub fn replace(&self, change: &mut impl FnMut(&Expr) -> Option<Expr>) -> Expr {
        change(self).unwrap_or_else(|| {
            let operands = self.operands.iter().map(|operand| operand.replace(change)).collect();
            Self::new(self.op.clone(), operands, self.ty.clone())
        })
    }

    /// The level that a call such as `rank_at(1)` asks about, if that is a constant and in view.
    pub fn constant_level(&self) -> Option<usize> {
        let (Op::Intrinsic { name: "rank_at" | "size_at", .. }, [threads, level]) =
            (&self.op, &self.operands[..])
        else {
            return None;
        };
        let (Type::Threads(levels), Op::Constant(bits)) = (&threads.ty, &level.op) else {
            return None;
        };
        Some(bits[0] as usize).filter(|&level| level < levels.len())
    }

    /// The view or scratch memory that this place lies in.
    pub fn memory(&self) -> Option<&Expr> {
        let base = self.operands.first().filter(|_| matches!(self.op, Op::Field(_) | Op::Item))?;
        if matches!(base.ty, Type::View { .. } | Type::Scratch(..)) {
            Some(base)
        } else {
            base.memory()
        }
    }
}

impl Deref for Expr {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

/// What computing a value does besides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    Reads,
    MayFail,
    Writes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Temporary(Effect),
    Immutable,
    Mutable,
}

#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub name: &'static str,
    pub ty: Type,
    pub(super) role: Role,
}

pub(crate) type Block = Vec<Statement>;

/// A version of a `for` loop that has fewer checks; see `versioning`. It takes the first turns,
/// and the loop as it was written takes any that are left.
#[derive(Clone, Debug)]
pub(crate) struct Version {
    /// It takes no turn unless this holds.
    pub test: Option<Expr>,
    /// Each turn starts by giving these variables their values. Those are loads that depend on no
    /// earlier turn and cannot fail, so they can be made any number of turns ahead.
    pub loads: Vec<(usize, Expr)>,
    /// The same for loads at indices that those give, which can be made once `gather_tests` hold.
    pub gathers: Vec<(usize, Expr)>,
    pub gather_tests: Vec<Expr>,
    pub label: usize,
    pub body: Block,
}

#[derive(Clone, Debug)]
pub(crate) enum Statement {
    Let(usize, Option<Expr>),
    Assign(Expr, Expr),
    Evaluate(Expr),
    If(Expr, Block, Block),
    /// With `polls`, it may be waiting for a thread that has failed.
    Loop {
        label: usize,
        polls: bool,
        /// The site at which it fails in the end, if only another thread can end it.
        idle_site: Option<usize>,
        body: Block,
    },
    For {
        label: usize,
        item: usize,
        over: Expr,
        version: Option<Box<Version>>,
        body: Block,
    },
    Labelled {
        label: usize,
        body: Block,
    },
    Break(usize),
    Continue(usize),
    Return(Option<Expr>),
}

impl Statement {
    /// The expressions that it evaluates first and once, and the blocks inside it. A loop's
    /// `Version` is in neither, so analyses come before `version_loops`.
    pub fn contents(&self) -> (Vec<&Expr>, Vec<&Block>) {
        match self {
            Self::Let(_, value) | Self::Return(value) => (value.iter().collect(), vec![]),
            Self::Assign(place, value) => (vec![value, place], vec![]),
            Self::Evaluate(value) => (vec![value], vec![]),
            Self::If(condition, yes, no) => (vec![condition], vec![yes, no]),
            Self::For { over, body, .. } => (vec![over], vec![body]),
            Self::Loop { body, .. } | Self::Labelled { body, .. } => (vec![], vec![body]),
            Self::Break(_) | Self::Continue(_) => (vec![], vec![]),
        }
    }

    /// Like `contents`, for changing them.
    pub fn parts(&mut self) -> (Vec<&mut Expr>, Vec<&mut Block>) {
        match self {
            Self::Let(_, value) | Self::Return(value) => (value.iter_mut().collect(), vec![]),
            Self::Assign(place, value) => (vec![value, place], vec![]),
            Self::Evaluate(value) => (vec![value], vec![]),
            Self::If(condition, yes, no) => (vec![condition], vec![yes, no]),
            Self::For { over, body, .. } => (vec![over], vec![body]),
            Self::Loop { body, .. } | Self::Labelled { body, .. } => (vec![], vec![body]),
            Self::Break(_) | Self::Continue(_) => (vec![], vec![]),
        }
    }
}

/// Visits each statement of `block` before those inside it.
pub(crate) fn for_each_statement<'a>(
    block: &'a [Statement],
    visit: &mut impl FnMut(&'a Statement),
) {
    for statement in block {
        visit(statement);
        statement.contents().1.into_iter().for_each(|inner| for_each_statement(inner, visit));
    }
}

/// Like `for_each_statement`, for changing them.
pub(crate) fn for_each_mut(block: &mut [Statement], visit: &mut impl FnMut(&mut Statement)) {
    for statement in block {
        visit(statement);
        statement.parts().1.into_iter().for_each(|inner| for_each_mut(inner, visit));
    }
}

/// Whether `test` holds for a part of some expression in `block`.
pub(crate) fn any_expression(block: &[Statement], test: &mut impl FnMut(&Expr) -> bool) -> bool {
    block.iter().any(|statement| {
        let (values, blocks) = statement.contents();
        values.into_iter().any(|value| value.any(test))
            || blocks.into_iter().any(|inner| any_expression(inner, test))
    })
}

/// What the macro has made of a loop for the CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoopTreatment {
    Plain,
    /// It can join a gang.
    Gang,
    /// It is unrolled if it has fewer than `SHORT_LOOP_TURNS` turns.
    Unrolled,
}

/// Where a loop is written, and how.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LoopSource {
    pub location: &'static Location<'static>,
    pub treatment: LoopTreatment,
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub name: &'static str,
    pub parameters: Vec<usize>,
    pub result: Type,
    pub variables: Vec<Variable>,
    pub body: Block,
    /// By their labels.
    pub loops: HashMap<usize, LoopSource>,
    /// Whether a spawned thread may stop in it. A call of it is then the whole value of a statement.
    pub suspends: bool,
    /// Whether an operator on a user's type calls it.
    pub is_operator: bool,
}

impl Function {
    /// The mutable variables that it takes a reference to, which can change without an assignment.
    pub(super) fn borrowed_variables(&self) -> BTreeSet<usize> {
        let mut borrowed = BTreeSet::new();
        any_expression(&self.body, &mut |part| {
            borrowed.extend(part.root().filter(|_| part.op == Op::Address));
            false
        });
        borrowed.retain(|&variable| self.variables[variable].role == Role::Mutable);
        borrowed
    }

    pub fn has_result(&self) -> bool {
        self.result != Type::Never && !self.result.is_unit()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SiteKind {
    Check,
    Assertion(&'static str),
    /// An assertion whose text has values in it.
    Failure(Message),
    Print(Channel, Message),
    /// Of the level that has this many levels in view.
    Barrier(usize),
    Warp,
    /// A spawned thread calls its scheduler, and goes on.
    Scheduler,
    Suspension,
    /// A one-sided operation.
    Remote,
}

impl SiteKind {
    /// Whether the threads of a `launch` meet there.
    pub fn is_wait(self) -> bool {
        matches!(self, Self::Barrier(_) | Self::Warp)
    }
}

/// A place in the source where a thread can fail or wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Site {
    pub kind: SiteKind,
    pub location: &'static Location<'static>,
}

/// Every point of a `parallel_for` indexes this parameter at this offset from itself, so one check
/// of the shape covers them all.
#[derive(Clone, Debug)]
pub(crate) struct KnownIndex {
    pub leaf: usize,
    pub offset: Vec<i64>,
}

impl KnownIndex {
    /// Whether it is moved along the second last axis.
    pub fn is_in_another_row(&self) -> bool {
        self.offset.iter().nth_back(1).is_some_and(|&rows| rows != 0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Spawned {
    pub key: TypeId,
    pub function: usize,
}

/// A kernel with all that it calls. Callees come before their callers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub functions: Vec<Function>,
    pub kernel: usize,
    /// For a scope of threads, in place of the kernel.
    pub spawned: Vec<Spawned>,
    /// For each `Reduce` among the leaves.
    pub reductions: Vec<ReductionCode<usize>>,
    /// For those that have `items`, by their `add`.
    pub item_reductions: BTreeMap<usize, ReductionCode<usize>>,
    pub sites: Vec<Site>,
    pub scratch: Vec<ScratchUse>,
    pub known_indices: Vec<KnownIndex>,
    /// For generating code: the sites of the checks that are known to pass; see `analysis/proof.rs`.
    pub proven_sites: BTreeSet<usize>,
    /// And those of the waits that no thread can be missing from; see `faults.rs`.
    pub complete_sites: BTreeSet<usize>,
    pub uses_atomics: bool,
    pub uses_warps: bool,
    pub prints: bool,
    /// Only threads under a `con` level count, since no others may wait for each other.
    pub spinning: Spinning,
    /// Why the CPU cannot split it at its waits.
    pub obstacle: Option<&'static str>,
    /// Why no back end may run it, although it has compiled.
    pub refusal: Option<String>,
}
