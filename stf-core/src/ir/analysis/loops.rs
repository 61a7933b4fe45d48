//! Following a loop, and telling how the CPU will run it.

use std::collections::BTreeSet;
use std::panic::Location;

use super::interval::{IntegerType, Operator};
use super::term::Term;
use super::value::Value;
use super::walk::{Tally, Walker};
use super::{Analysis, Obstacle};
use crate::ir::code::{Function, Role, Variable};
use crate::ir::{LoopTreatment, Op, Program, Statement, Type, any_expression, for_each_statement};

/// About the most operations that the compiler unrolls a loop into.
const MAX_UNROLLED_COST: usize = 600;

/// A `for` loop joins a gang only if it has more turns, and the macro unrolls one only if it has fewer.
/// The running code has to draw the line where the analysis does.
pub(crate) const SHORT_LOOP_TURNS: usize = 32;

pub(crate) const CARRIES_FLOATS: &str = "it carries a float from one iteration to the next";

const NOT_INTERCHANGED: &str = "data may decide whether a point starts or ends it, or the code that \
     leads to it has a method, a call in a loop, a reference or a `let` without a value";

pub(crate) struct LoopSummary {
    pub location: &'static Location<'static>,
    pub form: LoopForm,
    /// The operations of one turn.
    pub cost: usize,
    /// Whether it ends on a condition, so that nothing bounds its turns.
    pub is_open: bool,
    /// Why the points of a row would not gain by taking it in lockstep.
    pub lockstep_obstacle: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LoopForm {
    /// Nothing is left of it to keep the code around it out of vectors.
    Unrolled,
    /// Its turns can be the lanes of a vector.
    Vector,
    /// Several points can go through it together.
    Gang,
    /// It holds a loop that is not unrolled.
    Outer,
    /// With the cause.
    Scalar(&'static str),
}

/// How often a kernel's lockstep form takes the loops at one place, in each of two ways. A function can be
/// called several times.
pub(crate) struct LockstepUses {
    pub interchanged: usize,
    pub gangs: usize,
}

impl Analysis {
    /// Whether the kernel gains by its lockstep form, and is right in it.
    pub fn lockstep(
        &self,
        program: &Program,
        uses_at: impl Fn(&Location<'_>) -> LockstepUses,
    ) -> Result<(), Obstacle> {
        let remaining = || self.loops.iter().filter(|it| it.form != LoopForm::Unrolled);
        for summary in &self.loops {
            let copies = remaining().filter(|it| it.location == summary.location).count();
            let LockstepUses { interchanged, gangs } = uses_at(summary.location);
            let cause = match summary.form {
                LoopForm::Unrolled if interchanged == 0 => None,
                LoopForm::Gang if gangs >= copies => None,
                _ if interchanged >= copies && gangs == 0 => summary.lockstep_obstacle,
                _ => summary.lockstep_obstacle.or(Some(NOT_INTERCHANGED)),
            };
            cause.map_or(Ok(()), |cause| {
                Err(Obstacle { location: Some(summary.location), cause })
            })?;
        }
        let changes_views = |function: &Function| {
            function.result.has_views()
                || function.variables.iter().any(|it| it.role == Role::Mutable && it.ty.has_views())
        };
        let has_large_flags = |function: &Function| {
            let mut own = function.variables.iter().enumerate();
            own.any(|(at, Variable { ty, .. })| {
                !function.parameters.contains(&at) && ty.has_niche() && ty.bytes() > 24
            })
        };
        let cause = match () {
            () if remaining().next().is_none() => "it has no loop",
            // The form may call a method again, where that looks like `len` or `offset`.
            () if self.has_method_with_effects => {
                "a method uses an array that the kernel can write"
            }
            // The form would keep such a view for each point, which is slow. And it may repeat an index into
            // what a method named `coords` returns.
            () if program.functions.iter().any(changes_views) => {
                "a view is in a `mut` variable, or is a function's result"
            }
            // `PerLane::suits_lockstep` takes such a variable for a view.
            () if program.functions.iter().any(has_large_flags) => {
                "a variable of over 24 bytes holds a `bool` or an enum"
            }
            () => return Ok(()),
        };
        Err(Obstacle { location: None, cause })
    }
}

impl Walker<'_> {
    /// The body is followed once, with nothing known of the variables that it assigns.
    pub fn repeat(&mut self, statement: &Statement) {
        let (terms, view_accesses) = (self.terms.definitions.len(), self.accesses.len());
        let (gathers, mut has_parallel_turns) = (self.gathers.len(), false);
        let (label, body, item, turns) = match statement {
            Statement::For { label, item, over, body, .. } => {
                let items = self.evaluate(over);
                has_parallel_turns = self.terms.agree_on(&items)
                    || matches!(items, Value::Range(_, start, end)
                        if self.terms.is_consecutive(start) && self.terms.is_consecutive(end));
                let (value, turns) = self.item_of(items, &over.ty);
                (*label, body, Some((*item, value)), turns)
            }
            Statement::Loop { label, body, .. } => (*label, body, None, None),
            _ => unreachable!("the statement is a loop"),
        };
        let changed = self.changed_variables(body);
        let ceilings = Vec::from_iter(changed.iter().map(|&it| self.ceiling(it, body)));
        changed.iter().for_each(|&it| self.frame.state.variables[it] = Value::Unknown);
        let (before, outer) = (self.frame.state.clone(), std::mem::take(&mut self.tally));
        let (checks, loops, accesses) =
            (self.checks.len(), self.loops.len(), self.scalar_operations.len());
        let is_open = item.is_none();
        if let Some((variable, value)) = item {
            self.frame.state.variables[variable] = value;
        }
        // One term for each keeps what a condition shows of it, as in `while k < len`.
        changed.iter().zip(ceilings).for_each(|(&it, ceiling)| self.name_integer(it, ceiling));
        self.block(body);
        self.frame.state = before;
        if let Statement::Loop { idle_site: Some(site), .. } = statement {
            self.unknown_check(self.program.sites[*site].location, "a wait", false);
            self.note_site(Some(*site), self.checks.len() - 1);
        }

        let (function, Tally { cost, stores, uses_memory, reduces_floats, effects, indexed_items }) =
            (self.frame.function, self.tally);
        let source = function.loops[&label];
        let is_innermost = self.loops[loops..].iter().all(|it| it.form == LoopForm::Unrolled);
        let may_fail = self.checks.len() > checks;
        let total = turns.map_or(usize::MAX, |turns| cost.saturating_mul(turns));
        let joins_gang = source.treatment == LoopTreatment::Gang
            && turns.is_none_or(|turns| turns > SHORT_LOOP_TURNS);
        let carries_floats = changed.iter().any(|&variable| {
            let ty = &function.variables[variable].ty;
            ty.has_floats() && !matches!(ty, Type::Array(..))
        });
        let form = match () {
            () if !is_innermost => LoopForm::Outer,
            () if joins_gang && !uses_memory && !may_fail => LoopForm::Gang,
            () if source.treatment == LoopTreatment::Unrolled
                && turns.is_some_and(|it| it < SHORT_LOOP_TURNS) =>
            {
                LoopForm::Unrolled
            }
            () if !joins_gang && total <= MAX_UNROLLED_COST => LoopForm::Unrolled,
            () if is_open || leaves_early(label, body) => LoopForm::Scalar(match () {
                () if uses_memory => "it ends on a condition, and uses an array",
                () if may_fail => "it ends on a condition, and holds a check",
                () => {
                    "it ends on a condition, and only counts, uses `self` or a `&mut`, or breaks \
                     with a variable that it declares"
                }
            }),
            () if self.scalar_operations.len() > accesses => {
                LoopForm::Scalar(self.scalar_operations[accesses].cause)
            }
            () if carries_floats || reduces_floats => LoopForm::Scalar(CARRIES_FLOATS),
            () => self
                .obstacle_in(view_accesses, terms, stores > 0)
                .map_or(LoopForm::Vector, LoopForm::Scalar),
        };
        let lockstep_obstacle = match () {
            () if !has_parallel_turns => Some("its number of iterations differs between points"),
            () if self.gathers.len() > gathers => {
                Some("neighbouring points use elements that lie apart")
            }
            () if reduces_floats => Some("each iteration combines a float into a `Reduce`"),
            () if indexed_items > 0 => Some("it indexes a local array"),
            () => self.scalar_operations.get(accesses).map(|it| it.cause),
        };
        self.loops.push(LoopSummary {
            location: source.location,
            form,
            cost,
            is_open,
            lockstep_obstacle,
        });
        let has_constant_indices = form == LoopForm::Unrolled && indexed_items < SHORT_LOOP_TURNS;
        self.tally = Tally {
            cost: outer.cost.saturating_add(total),
            stores: outer.stores.saturating_add(stores.saturating_mul(turns.unwrap_or(1))),
            uses_memory: outer.uses_memory || uses_memory,
            reduces_floats: outer.reduces_floats || reduces_floats,
            effects: outer.effects + effects,
            indexed_items: outer.indexed_items.max(if has_constant_indices {
                0
            } else {
                indexed_items
            }),
        };
    }

    /// Why the accesses from `first_access` on keep a loop scalar, whose terms are those from `first_term` on.
    fn obstacle_in(
        &self,
        first_access: usize,
        first_term: usize,
        stores: bool,
    ) -> Option<&'static str> {
        let (accesses, varies) =
            (&self.accesses[first_access..], self.terms.varying_since(first_term));
        let varies = |term: &Term| term.0 >= first_term && varies[term.0 - first_term];
        if accesses.iter().any(|it| it.coords.iter().rev().skip(1).any(varies)) {
            return Some("it walks along an axis that is not the last");
        }
        let written = || accesses.iter().filter(|it| it.may_write && it.coords.iter().any(varies));
        let has_two_indices =
            written().any(|a| written().any(|b| a.view == b.view && a.coords != b.coords));
        let has_one_element =
            accesses.iter().any(|it| it.may_write && !it.coords.iter().any(varies));
        (has_two_indices || (stores && has_one_element))
            .then_some("an iteration may use what an earlier one has written")
    }

    /// The value that an unsigned variable has now, if `body` only divides it, as for the levels of a tree.
    fn ceiling(&self, variable: usize, body: &[Statement]) -> Option<Term> {
        let Value::Integer(now) = self.frame.state.variables[variable] else { return None };
        let mut only_shrinks = !self.terms.ty(now).is_signed;
        for_each_statement(body, &mut |statement| {
            if let Statement::Assign(place, value) = statement
                && place.root() == Some(variable)
            {
                only_shrinks &= matches!(value.op, Op::Intrinsic { name: "div" | "shr", .. })
                    && value.operands[0].op == Op::Variable(variable);
            }
        });
        only_shrinks.then_some(now)
    }

    fn name_integer(&mut self, variable: usize, ceiling: Option<Term>) {
        let number = self.frame.function.variables[variable].ty.number();
        if let Some(ty) = number.and_then(IntegerType::of) {
            let any = self.terms.any(ty, false);
            let term = ceiling.map_or(any, |it| self.binary(Operator::AtMost(0), any, it));
            self.frame.state.variables[variable] = Value::Integer(term);
        }
    }

    /// Some item of what a loop runs over, and the most turns, if that is a constant.
    fn item_of(&mut self, items: Value, ty: &Type) -> (Value, Option<usize>) {
        match (items, ty) {
            (array, Type::Array(_, len)) => (self.terms.part(&array, None), Some(*len)),
            (Value::Range(operator, start, end), _) => {
                let constant = |term| self.terms.constant_range(term)?.single();
                let last = i128::from(operator == Operator::Through);
                let turns =
                    constant(start).zip(constant(end)).map(|(start, end)| end - start + last);
                let turns = turns.and_then(|turns| turns.max(0).try_into().ok());
                (Value::Integer(self.binary(operator, start, end)), turns)
            }
            (shape, Type::Points(item)) if !self.levels.is_empty() => match **item {
                Type::Point(rank) | Type::Coord(rank) => self.item_of(shape, &Type::Shape(rank)),
                _ => (Value::Unknown, None),
            },
            (shape, &Type::Shape(rank)) => {
                let (start, extents) = self.shape(&shape, rank);
                let zero = self.terms.constant(0, IntegerType::USIZE);
                let coordinate = |(start, extent)| {
                    let along = self.binary(Operator::Until, zero, extent);
                    let along = self.cast(along, IntegerType::I64);
                    self.binary(Operator::Add, start, along)
                };
                (Value::integers(start.into_iter().zip(extents).map(coordinate)), None)
            }
            _ => (Value::Unknown, None),
        }
    }

    /// The variables from outside `body` that it may change.
    fn changed_variables(&self, body: &[Statement]) -> BTreeSet<usize> {
        let (mut changed, mut own) = (BTreeSet::new(), BTreeSet::new());
        for_each_statement(body, &mut |statement| match statement {
            Statement::Let(variable, _) => _ = own.insert(*variable),
            Statement::Assign(place, _) => changed.extend(place.root()),
            _ => {}
        });
        let is_mutable = |it: &usize| self.frame.function.variables[*it].role == Role::Mutable;
        any_expression(body, &mut |part| {
            changed.extend(part.root().filter(|it| part.op == Op::Address && is_mutable(it)));
            false
        });
        &changed - &own
    }
}

/// Whether anything but the end of its range can end the loop with that label and body.
fn leaves_early(label: usize, body: &[Statement]) -> bool {
    let (mut inner, mut leaves) = (BTreeSet::new(), false);
    for_each_statement(body, &mut |statement| match statement {
        Statement::Loop { label, .. }
        | Statement::For { label, .. }
        | Statement::Labelled { label, .. } => _ = inner.insert(*label),
        Statement::Break(target) => leaves |= !inner.contains(target),
        Statement::Continue(target) => leaves |= *target != label && !inner.contains(target),
        Statement::Return(_) => leaves = true,
        _ => {}
    });
    leaves
}
