//! Functions and their calls, and the methods that back ends provide.

use std::mem;
use std::panic::Location;

use super::places::{address, referent};
use super::{Frame, Operand, State, Trace, Tracer, here};
use crate::ir::code::{Effect, Role};
use crate::ir::simplify::simplify;
use crate::ir::{Class, Expr, Function, Op, ScratchUse, Site, SiteKind, Statement, Type, ViewKind};

/// How a method takes `self` by reference.
#[derive(Clone, Copy, PartialEq)]
pub enum Borrow {
    Shared,
    Mutable,
}

/// What a method is called on, before it is known which of the two the method takes.
#[derive(Clone, Copy)]
pub struct Receiver {
    place: Operand,
    value: Operand,
}

/// A function traced for some types of arguments.
#[derive(Clone)]
pub(super) struct Instance {
    trace: Trace,
    arguments: Vec<Type>,
    pub function: usize,
    receiver: Option<Borrow>,
    contended_reads: usize,
    /// The call that it reports its failures at, if it has `#[track_caller]`.
    tracked_caller: Option<&'static Location<'static>>,
}

/// How a function comes to run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entry {
    Kernel,
    CalledAt(&'static Location<'static>),
    Other,
}

const ATOMICS: [&str; 11] = [
    "load",
    "store",
    "swap",
    "compare_and_swap",
    "fetch_add",
    "fetch_sub",
    "fetch_min",
    "fetch_max",
    "fetch_and",
    "fetch_or",
    "fetch_xor",
];

impl Tracer {
    /// The first call of every trace.
    pub fn function(&self, name: &'static str) {
        self.0.borrow_mut().frame.name = name;
    }

    pub fn track_caller(&self) {
        self.0.borrow_mut().frame.tracks_caller = true;
    }

    pub fn cannot_split(&self, reason: &'static str) {
        self.0.borrow_mut().program.obstacle.get_or_insert(reason);
    }

    pub fn parameter(&self, name: &'static str, mutable: bool) -> Operand {
        self.step(|state| {
            let ty = state.frame.arguments[state.frame.parameters.len()].clone();
            // Calling a closure changes only variables that it has the address of.
            let is_closure = matches!(&ty, Type::Record(record) if record.closure.is_some());
            let role = if mutable && !is_closure { Role::Mutable } else { Role::Immutable };
            let (variable, place) = state.new_variable(name, ty, role);
            state.frame.parameters.push(variable);
            place
        })
    }

    /// The parameter `&self` or `&mut self`.
    pub fn borrowed_self(&self, borrow: Borrow) -> Operand {
        let mut state = self.0.borrow_mut();
        state.frame.receiver = Some(borrow);
        let ty = &mut state.frame.arguments[0];
        if !matches!(ty, Type::Reference(_)) {
            *ty = Type::Reference(ty.clone().into());
        }
        drop(state);
        self.parameter("self", false)
    }

    pub fn receiver(&self, place: Operand) -> Receiver {
        let place = self.deref(place);
        Receiver { place, value: self.read(place) }
    }

    /// Calls `callee`, or with none the intrinsic `name`, which returns a `result`.
    #[track_caller]
    pub(crate) fn call_of(
        &self,
        (callee, result): (Option<Trace>, Type),
        name: &'static str,
        receiver: Option<Receiver>,
        arguments: &[Operand],
    ) -> Operand {
        if self.has_left() {
            return Operand::NEVER;
        }
        let place = receiver.map(|receiver| self.0.borrow().get(receiver.place));
        let operands = receiver.iter().map(|receiver| &receiver.value).chain(arguments);
        let arguments: Vec<_> = operands.map(|&operand| self.0.borrow().get(operand)).collect();
        match (callee, arguments.first().map(|first| &first.ty)) {
            (Some(callee), _) => self.call_function(callee, place, arguments),
            (None, _) if let Some(operator) = builtin_operator(name, &arguments) => self.operator(
                operator,
                &Vec::from_iter(arguments.into_iter().map(|it| self.step(|_| it))),
            ),
            (None, _) if name == "clone" => self.step(|_| arguments[0].clone()),
            (None, Some(Type::Record(record))) if let Some(closure) = record.closure => {
                self.call_function(closure, None, arguments)
            }
            (None, Some(Type::Reduce { accumulator, code, .. })) => {
                let ty = Type::Reference(accumulator.clone());
                let partial = Expr::apply("partial", vec![arguments[0].clone()], ty);
                self.call_function(code.add, None, vec![partial, arguments[1].clone()])
            }
            (None, _) => {
                let site = here(SiteKind::Check);
                self.step(|state| state.intrinsic(name, place, arguments, result, site))
            }
        }
    }

    #[track_caller]
    pub(super) fn call_function(
        &self,
        callee: Trace,
        place: Option<Expr>,
        mut arguments: Vec<Expr>,
    ) -> Operand {
        let types = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let caller = self.0.borrow().blamed(Location::caller());
        let instance = self.instance(callee, types, Entry::CalledAt(caller));
        self.step(|state| {
            state.frame.contended_reads += instance.contended_reads;
            let mut put_back = None;
            if let Some((place, borrow)) = place.zip(instance.receiver) {
                // As on the CPU, a method of an element works on a copy.
                arguments[0] = if place.any(&mut |part| part.op == Op::Item) {
                    let is_stored = borrow == Borrow::Mutable && state.is_assignable(&place);
                    let value =
                        if is_stored { state.read(place.clone()) } else { arguments[0].clone() };
                    let copy = state.define("copy", Role::Mutable, value);
                    put_back = is_stored.then(|| (place, copy.clone()));
                    address(copy)
                } else {
                    state.borrow(place)
                };
            }
            let callee = &state.program.functions[instance.function];
            let (suspends, has_result) = (callee.suspends, callee.has_result());
            let call = Expr::new(Op::Call(instance.function), arguments, callee.result.clone());
            state.frame.suspends |= suspends;
            let value = if suspends && has_result {
                // Unlike a temporary, this is never folded into another statement.
                let result = state.define("result", Role::Mutable, call);
                state.read(result)
            } else {
                state.evaluate(call, Effect::Writes)
            };
            if let Some((place, copy)) = put_back {
                state.store(place, copy);
            }
            value
        })
    }

    pub(super) fn instance(&self, trace: Trace, arguments: Vec<Type>, entry: Entry) -> Instance {
        let caller = if let Entry::CalledAt(location) = entry { Some(location) } else { None };
        let is_same = |known: &&Instance| {
            (known.trace == trace && known.arguments == arguments)
                && (known.tracked_caller.is_none() || known.tracked_caller == caller)
        };
        if let Some(known) = self.0.borrow().instances.iter().find(is_same) {
            return known.clone();
        }
        let is_kernel = entry == Entry::Kernel;
        let frame = Frame { arguments: arguments.clone(), is_kernel, caller, ..Frame::default() };
        let outer = mem::replace(&mut self.0.borrow_mut().frame, frame);
        self.give(trace.0(self));

        let state = &mut *self.0.borrow_mut();
        let mut frame = mem::replace(&mut state.frame, outer);
        frame.block.pop_if(|last| matches!(last, Statement::Return(None)));
        let Frame { name, parameters, variables, block: body, receiver, contended_reads, .. } =
            frame;
        let (result, suspends) = (frame.result.unwrap_or(Type::Never), frame.suspends);
        let (loops, is_operator) = (frame.loops, false);
        let mut function =
            Function { name, parameters, result, variables, body, loops, suspends, is_operator };
        simplify(&mut function);
        state.program.functions.push(function);
        let function = state.program.functions.len() - 1;
        let tracked_caller = caller.filter(|_| frame.tracks_caller);
        let instance =
            Instance { trace, arguments, function, receiver, contended_reads, tracked_caller };
        state.instances.push(instance.clone());
        instance
    }

    /// The trace of a `scratch` call, whose one parameter is the group.
    pub(crate) fn scratch(&self, scratch: ScratchUse, element: Type) -> Operand {
        self.function("scratch");
        let group = self.parameter("group", false);
        self.step(|state| {
            let known = &mut state.program.scratch;
            let index =
                known.iter().position(|known| known.key == scratch.key).unwrap_or_else(|| {
                    known.push(scratch);
                    known.len() - 1
                });
            scratch.call(state.get(group), index, element)
        })
    }
}

/// The operator that a call such as `a.add(b)` stands for, as generic code may write it.
fn builtin_operator(method: &'static str, arguments: &[Expr]) -> Option<&'static str> {
    matches!(arguments.first()?.ty, Type::Bool | Type::Number(_)).then_some(())?;
    Some(match method {
        "add" | "sub" | "mul" | "div" | "rem" | "shl" | "shr" | "neg" => method,
        "bitand" => "bit_and",
        "bitor" => "bit_or",
        "bitxor" => "bit_xor",
        "not" => "invert",
        _ => return None,
    })
}

impl State {
    /// Whether a place is more than a part of some temporary value.
    fn is_assignable(&self, place: &Expr) -> bool {
        match place.op {
            _ if place.memory().is_some() => true,
            Op::Field(_) | Op::Item => self.is_assignable(&place.operands[0]),
            Op::Variable(variable) => self.frame.variables[variable].role == Role::Mutable,
            _ => place.op == Op::Deref,
        }
    }

    fn remote_method(
        &mut self,
        name: &'static str,
        arguments: Vec<Expr>,
        result: Type,
        site: Site,
    ) -> Expr {
        let kind = match name {
            "rank" | "ranks" | "len" | "is_empty" | "is_addressable" | "overlaps" | "counters"
            | "workspace" => {
                return self.read(Expr::apply(name, arguments, result));
            }
            "on" | "slice" => SiteKind::Check,
            _ => SiteKind::Remote,
        };
        // In a `macro_rules!`, its index errors must not take the name of an array beside it.
        crate::ir::array_names::note(site.location, None);
        if name == "wait_until" {
            self.program.obstacle.get_or_insert("it waits for a signal");
        }
        self.frame.contended_reads += usize::from(kind == SiteKind::Remote);
        self.at_site(Site { kind, ..site }, name, arguments, result)
    }

    fn intrinsic(
        &mut self,
        name: &'static str,
        place: Option<Expr>,
        arguments: Vec<Expr>,
        result: Type,
        site: Site,
    ) -> Expr {
        let mut arguments: Vec<_> = arguments.into_iter().map(referent).collect();
        if arguments.is_empty() && name == "no_items" {
            return Expr::apply(name, arguments, result);
        }
        if matches!(result, Type::Spawn(_)) && place.is_none() {
            return Expr::apply("bind", arguments, result);
        }
        if arguments[0].ty.is_of_a_scope() {
            return self.thread_method(name, arguments, result, site);
        }
        if matches!(arguments[0].ty, Type::Remote(_)) {
            return self.remote_method(name, arguments, result, site);
        }
        if let Some(place) = place.filter(|_| ATOMICS.contains(&name)) {
            self.program.uses_atomics = true;
            self.frame.contended_reads += 1;
            arguments[0] = place;
            return self.evaluate(Expr::apply(name, arguments, result), Effect::Writes);
        }
        match (&arguments[0].ty, name, &result) {
            (Type::View { kind: ViewKind::ViewMut, .. }, "row" | "column", _) => {
                let name = if name == "row" { "own_row" } else { "own_column" };
                return self.at_site(site, name, arguments, result);
            }
            (_, "slice", &Type::SubView { rank, .. }) => {
                arguments[1] = Expr::apply("new", vec![arguments[1].clone()], Type::Shape(rank));
            }
            _ => {}
        }
        // Only generated code can write the names with underscores.
        let name = name.trim_start_matches("__");
        // In this form, `versioning` can see how the item changes from turn to turn.
        if let ("range_item", [range, at]) = (name, &arguments[..])
            && let Op::Intrinsic { name: "span", .. } = range.op
        {
            let at = if at.ty == result {
                at.clone()
            } else {
                Expr::apply("cast", vec![at.clone()], result.clone())
            };
            return Expr::apply("add", vec![range.operands[0].clone(), at], result);
        }
        self.program.uses_warps |= result == Type::Warp;
        let kind = match (&arguments[0].ty, name) {
            (Type::Array(_, len), "len") => return Expr::constant(*len as u64, result),
            (Type::Threads(levels), "sync") => SiteKind::Barrier(levels.len()),
            (
                Type::Threads(_),
                "rank_at" | "size_at" | "rank_within" | "size_within" | "partition",
            )
            | (_, "clamp" | "step_by") => SiteKind::Check,
            (Type::Warp, _) if !matches!(name, "rank" | "size") => SiteKind::Warp,
            (
                Type::Number(number),
                "div_euclid" | "rem_euclid" | "div_ceil" | "is_multiple_of" | "ilog2",
            ) if number.class != Class::Real => SiteKind::Check,
            _ => return self.read(Expr::apply(name, arguments, result)),
        };
        self.at_site(Site { kind, ..site }, name, arguments, result)
    }
}
