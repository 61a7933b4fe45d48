//! Branches, loops and jumps.

use std::mem;
use std::panic::Location;

use super::{Operand, State, Tracer};
use crate::ir::code::{Effect, Role};
use crate::ir::{Block, Expr, LoopSource, LoopTreatment, Op, Site, SiteKind, Statement, Type};

/// Something that `break` can leave.
#[derive(Clone, Copy)]
pub struct Label(usize);

/// Where several ways through the code come together.
#[derive(Default)]
pub(super) struct Target {
    is_reached: bool,
    /// The variable for the value that each way brings.
    result: Option<(usize, Expr)>,
}

type Code<'a> = &'a dyn Fn() -> Operand;

impl Tracer {
    pub fn branch(&self, condition: Operand, yes: Code<'_>, no: Code<'_>) -> Operand {
        self.construct(|end| {
            let arm = |code: Code<'_>| self.nested(|| self.arrive(end, code()));
            let (yes, no) = (arm(yes), arm(no));
            Statement::If(self.0.borrow().get(condition), yes, no)
        })
    }

    /// `operator` is `and` or `or`.
    pub fn short_circuit(&self, operator: &'static str, left: Operand, right: Code<'_>) -> Operand {
        if self.has_left() {
            return Operand::NEVER;
        }
        let mut value = None;
        let mut block = self.nested(|| value = Some(right()).filter(|_| !self.has_left()));
        self.step(|state| {
            let (left, right) = (state.get(left), value.map(|value| state.get(value)));
            if let Some(right) = right.clone().filter(|_| state.only_reads_variables(&block)) {
                state.frame.block.append(&mut block);
                return Expr::apply(operator, vec![left, right], Type::Bool);
            }
            let result = state.define("t", Role::Mutable, left);
            block.extend(right.map(|right| Statement::Assign(result.clone(), right)));
            let (yes, no) = if operator == "and" { (block, vec![]) } else { (vec![], block) };
            state.emit(Statement::If(result.clone(), yes, no));
            state.read(result)
        })
    }

    pub fn labelled(&self, body: &dyn Fn(Label) -> Operand) -> Operand {
        self.construct(|end| Statement::Labelled {
            label: end.0,
            body: self.nested(|| self.arrive(end, body(end))),
        })
    }

    /// `is_idle` is as for `TurnCounter::count`.
    #[track_caller]
    pub fn repeat_forever(
        &self,
        is_idle: bool,
        treatment: LoopTreatment,
        body: &dyn Fn(Label) -> Operand,
    ) -> Operand {
        let location = Location::caller();
        let site = Site { kind: SiteKind::Check, location };
        let contended_reads = || self.0.borrow().frame.contended_reads;
        self.construct(|end| {
            self.0.borrow_mut().frame.loops.insert(end.0, LoopSource { location, treatment });
            let before = contended_reads();
            let body = self.nested(|| _ = body(end));
            let idle_site = is_idle.then(|| self.0.borrow_mut().site_index(site));
            Statement::Loop { label: end.0, polls: contended_reads() > before, idle_site, body }
        })
    }

    #[track_caller]
    pub fn for_each(
        &self,
        name: &'static str,
        treatment: LoopTreatment,
        over: Operand,
        body: &dyn Fn(Label, Operand) -> Operand,
    ) -> Operand {
        let location = Location::caller();
        let source = LoopSource { location, treatment };
        let (over, view) = self.indices_of(self.dereferenced(over));
        self.construct(|end| {
            self.0.borrow_mut().frame.loops.insert(end.0, source);
            let over = self.0.borrow().get(over);
            let ty = match &over.ty {
                Type::Array(item, _)
                | Type::Points(item)
                | Type::Span(item)
                | Type::Steps(item) => Type::clone(item),
                Type::Shape(rank) => Type::Coord(*rank),
                other => unreachable!("a loop over {other:?}"),
            };
            let own_name = if view.is_some() { "at" } else { name };
            let (item, value) = self.0.borrow_mut().new_variable(own_name, ty, Role::Immutable);
            let body = self.nested(|| {
                let mut item = self.step(|_| value);
                if let Some(view) = view {
                    item = self.bind(name, false, self.read(self.index_at(location, view, item)));
                }
                body(end, item);
            });
            self.arrive(end, self.unit());
            Statement::For { label: end.0, item, over, version: None, body }
        })
    }

    /// A loop over a view runs over its indices. Returns those and the view, or else `over` alone.
    fn indices_of(&self, over: Operand) -> (Operand, Option<Operand>) {
        let is_view = |ty: &Type| {
            matches!(ty, Type::View { .. } | Type::SubView { .. } | Type::Scratch { .. })
        };
        if self.has_left() || !is_view(&self.0.borrow().get(over).ty) {
            return (over, None);
        }
        let view = self.subject(over);
        let len = self.step(|state| Expr::apply("len", vec![state.get(view)], Type::USIZE));
        (self.operator("span", &[self.constant_of(Type::USIZE, vec![0]), len]), Some(view))
    }

    /// `break`.
    pub fn leave(&self, label: Label, value: Operand) -> Operand {
        self.arrive(label, value);
        self.jump(|_| Statement::Break(label.0))
    }

    /// `continue`.
    pub fn go_on(&self, label: Label) -> Operand {
        self.jump(|_| Statement::Continue(label.0))
    }

    /// `return`.
    pub fn give(&self, value: Operand) -> Operand {
        self.jump(|state| {
            let value = state.get(value);
            state.frame.result = Some(value.ty.clone());
            Statement::Return(Some(value).filter(|value| !value.ty.is_unit()))
        })
    }

    /// Where no arm of a `match` has applied.
    pub fn impossible(&self) -> Operand {
        self.0.borrow_mut().frame.has_left = true;
        Operand::NEVER
    }

    fn jump(&self, statement: impl FnOnce(&mut State) -> Statement) -> Operand {
        self.step(|state| {
            let statement = statement(state);
            state.emit(statement);
            state.frame.has_left = true;
            Expr::unit()
        })
    }

    /// Emits the statement that `build` makes, and returns the value that arrives at its end.
    fn construct(&self, build: impl FnOnce(Label) -> Statement) -> Operand {
        if self.has_left() {
            return Operand::NEVER;
        }
        let end = Label(self.0.borrow().frame.targets.len());
        self.0.borrow_mut().frame.targets.push(Target::default());
        let statement = build(end);
        self.step(|state| {
            let Target { is_reached, result } = mem::take(&mut state.frame.targets[end.0]);
            state.frame.block.extend(result.iter().map(|result| Statement::Let(result.0, None)));
            state.emit(statement);
            state.frame.has_left = !is_reached;
            result.map_or_else(Expr::unit, |(_, value)| value)
        })
    }

    fn arrive(&self, label: Label, value: Operand) {
        self.step(|state| {
            let (value, mut target) =
                (state.get(value), mem::take(&mut state.frame.targets[label.0]));
            target.is_reached = true;
            if !value.ty.is_unit() {
                // Nothing assigns it again before its value is used.
                let new = || state.new_variable("result", value.ty.clone(), Role::Immutable);
                let result = target.result.get_or_insert_with(new).1.clone();
                state.emit(Statement::Assign(result, value));
            }
            state.frame.targets[label.0] = target;
            Expr::unit()
        });
    }

    /// Collects what `trace` emits in a block of its own.
    fn nested(&self, trace: impl FnOnce()) -> Block {
        let outer = mem::take(&mut self.0.borrow_mut().frame.block);
        self.0.borrow_mut().frame.depth += 1;
        trace();
        let frame = &mut self.0.borrow_mut().frame;
        frame.depth -= 1;
        frame.has_left = false;
        mem::replace(&mut frame.block, outer)
    }
}

impl State {
    fn only_reads_variables(&self, block: &Block) -> bool {
        block.iter().all(|statement| {
            let Statement::Let(variable, Some(value)) = statement else { return false };
            self.frame.variables[*variable].role == Role::Temporary(Effect::Reads)
                && !value.any(&mut |part| part.op == Op::Item)
        })
    }
}
