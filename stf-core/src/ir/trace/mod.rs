//! What a trace calls, in the order in which the body evaluates.
//!
//! A trace belongs to a body that has compiled, so its operands always have fitting types.

mod calls;
mod closures;
mod comparisons;
mod control;
mod known;
mod messages;
mod operators;
mod patterns;
mod places;
mod threads;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::panic::Location;

pub use calls::{Borrow, Receiver};

use self::calls::{Entry, Instance};
use self::control::Target;
use super::code::{Effect, Role};
use super::{
    Analysis, Block, Callee, Expr, LoopSource, Op, Program, ReductionCode, Site, SiteKind,
    Statement, Type, Variable,
};
use crate::hierarchy::con_depth;
use crate::stack::StackSize;
use crate::unwind;

/// The values of traces, which nest as deep as a kernel's calls and blocks.
const TRACE_BYTES: usize = 256 << 10;

/// Traces one function, and returns the value of its body.
#[derive(Clone, Copy, Debug)]
pub struct Trace(pub(crate) fn(&Tracer) -> Operand);

// One function can have two addresses, and is then merely traced twice.
impl PartialEq for Trace {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.0, other.0)
    }
}

/// A value or a place of the function being traced.
#[derive(Clone, Copy)]
pub struct Operand(usize);

impl Operand {
    const NEVER: Self = Self(usize::MAX);
}

#[derive(Default)]
pub struct Tracer(RefCell<State>);

#[derive(Default)]
struct State {
    program: Program,
    instances: Vec<Instance>,
    /// What can be spawned. Those past the program's have yet to be traced.
    callees: Vec<Callee>,
    frame: Frame,
}

/// The function being traced.
#[derive(Default)]
struct Frame {
    name: &'static str,
    is_kernel: bool,
    arguments: Vec<Type>,
    parameters: Vec<usize>,
    receiver: Option<Borrow>,
    /// `None` until something is returned.
    result: Option<Type>,
    variables: Vec<Variable>,
    /// The values of immutable variables.
    definitions: HashMap<usize, Expr>,
    operands: Vec<Expr>,
    block: Block,
    /// How many blocks enclose that one.
    depth: usize,
    /// Whether control has left the block. Nothing more is added to it then.
    has_left: bool,
    targets: Vec<Target>,
    loops: HashMap<usize, LoopSource>,
    /// Counts the reads of memory that other blocks of threads may write meanwhile.
    contended_reads: usize,
    suspends: bool,
    /// Where it is called, and whether that is where it fails, as with `#[track_caller]`.
    caller: Option<&'static Location<'static>>,
    tracks_caller: bool,
}

impl Tracer {
    /// Traces and analyses a kernel whose parameters have these types.
    pub(crate) fn program(kernel: Trace, parameters: &[Type]) -> (Program, Analysis) {
        Self::with_stack_for(TRACE_BYTES, || {
            let mut program = Self::trace_kernel(kernel, parameters.to_vec());
            let analysis = Analysis::new(&program, parameters);
            // Split code evaluates an operator once for all threads, or again wherever it is used.
            if analysis.has_impure_operator {
                program.obstacle.get_or_insert("an operator on a struct can fail, or has effects");
            }
            (program, analysis)
        })
    }

    /// Runs a part of a trace whose values take `bytes`, which the caller's stack may not have.
    pub(crate) fn with_stack_for<R>(bytes: usize, trace: impl FnOnce() -> R) -> R {
        StackSize::for_values(bytes)
            .run(|| Ok(trace()))
            .unwrap_or_else(|error| unwind::raise(error))
    }

    /// Traces the functions of `ty`, if it is a `Reduce`.
    fn reduction(&self, ty: &Type) -> Option<ReductionCode<usize>> {
        let Type::Reduce { element, accumulator, code, .. } = ty else { return None };
        let (element, held) = (Type::clone(element), Type::Reference(accumulator.clone()));
        let function = |trace, arguments| self.instance(trace, arguments, Entry::Other).function;
        Some(ReductionCode {
            combine: function(code.combine, vec![element.clone(); 2]),
            start: function(code.start, Vec::new()),
            add: function(code.add, vec![held.clone(), element]),
            total: function(code.total, vec![held]),
        })
    }

    fn trace_kernel(kernel: Trace, parameters: Vec<Type>) -> Program {
        let tracer = Self::default();
        let (mut reductions, mut item_reductions) = (Vec::new(), BTreeMap::new());
        for leaf in parameters.iter().flat_map(Type::leaves) {
            if let (Some(code), Type::Reduce { items, .. }) = (tracer.reduction(leaf), leaf) {
                reductions.push(code);
                let of_items = items.as_ref().and_then(|it| tracer.reduction(it));
                item_reductions.extend(of_items.map(|it| (code.add, it)));
            }
        }
        let con_depth = match &parameters[0] {
            Type::Threads(levels) => con_depth(levels),
            _ => 0,
        };
        let kernel = tracer.instance(kernel, parameters, Entry::Kernel).function;
        let program = tracer.0.into_inner().program;
        Program {
            kernel,
            reductions,
            item_reductions,
            spinning: program.find_spinning(con_depth),
            ..program
        }
    }

    /// Runs one step of a trace, unless it is never reached.
    fn step(&self, step: impl FnOnce(&mut State) -> Expr) -> Operand {
        let state = &mut *self.0.borrow_mut();
        if state.frame.has_left {
            return Operand::NEVER;
        }
        let value = step(state);
        state.frame.operands.push(value);
        Operand(state.frame.operands.len() - 1)
    }

    fn has_left(&self) -> bool {
        self.0.borrow().frame.has_left
    }

    pub fn unit(&self) -> Operand {
        self.step(|_| Expr::unit())
    }

    pub(crate) fn constant_of(&self, ty: Type, numbers: Vec<u64>) -> Operand {
        self.step(|_| Expr::new(Op::Constant(numbers), Vec::new(), ty))
    }

    pub fn tuple(&self, items: &[Operand]) -> Operand {
        self.step(|state| {
            let items = state.all(items);
            let ty = Type::tuple(items.iter().map(|item| item.ty.clone()));
            Expr::new(Op::Aggregate, items, ty)
        })
    }

    /// `items` are not empty.
    pub fn array(&self, items: &[Operand]) -> Operand {
        self.step(|state| {
            let ty = Type::Array(state.get(items[0]).ty.clone().into(), items.len());
            Expr::new(Op::Aggregate, state.all(items), ty)
        })
    }

    pub(crate) fn repeated(&self, item: Operand, len: usize) -> Operand {
        self.step(|state| {
            let item = state.get(item);
            let ty = Type::Array(item.ty.clone().into(), len);
            Expr::apply("repeat", vec![item], ty)
        })
    }

    /// Fields that are not `given` come from `rest`. `name` ends the path of the literal.
    #[track_caller]
    pub(crate) fn record_of(
        &self,
        ty: Type,
        name: &str,
        given: &[(&str, Operand)],
        rest: Option<Operand>,
    ) -> Operand {
        let location = Location::caller();
        self.step(|state| {
            let Type::Record(record) = &ty else { unreachable!("a literal of {ty:?}") };
            let names = Vec::from_iter(given.iter().map(|field| field.0));
            let (op, own) =
                match record.is_enum().then(|| patterns::find_variant(record, name, &names)) {
                    None => (Op::Aggregate, 0..record.fields.len()),
                    Some(Some(at)) if record.variants[at].fields.len() == given.len() => {
                        (Op::Variant(at), record.variants[at].fields.clone())
                    }
                    Some(_) => return state.refuse_variant(&ty, name, location),
                };
            let rest = rest.map(|rest| state.hold(state.get(rest)));
            let field = |(at, (name, _)): (usize, &(String, Type))| match given
                .iter()
                .find(|field| field.0 == name)
            {
                Some(&(_, value)) => state.get(value),
                None => places::part(rest.clone().expect("a field is missing"), at),
            };
            let fields = record.fields[own].iter().enumerate().map(field).collect();
            Expr::new(op, fields, ty.clone())
        })
    }
}

impl State {
    fn get(&self, operand: Operand) -> Expr {
        self.frame.operands[operand.0].clone()
    }

    fn all(&self, operands: &[Operand]) -> Vec<Expr> {
        operands.iter().map(|&operand| self.get(operand)).collect()
    }

    fn emit(&mut self, statement: Statement) {
        self.frame.block.push(statement);
    }

    fn new_variable(&mut self, name: &'static str, ty: Type, role: Role) -> (usize, Expr) {
        let variable = self.frame.variables.len();
        self.frame.variables.push(Variable { name, ty: ty.clone(), role });
        (variable, Expr::new(Op::Variable(variable), Vec::new(), ty))
    }

    fn define(&mut self, name: &'static str, role: Role, value: Expr) -> Expr {
        let (variable, place) = self.new_variable(name, value.ty.clone(), role);
        if role == Role::Immutable {
            self.frame.definitions.insert(variable, value.clone());
        }
        self.emit(Statement::Let(variable, Some(value)));
        place
    }

    /// Computes `value` now.
    fn evaluate(&mut self, value: Expr, effect: Effect) -> Expr {
        if value.ty == Type::Never || value.ty.is_unit() {
            self.frame.has_left = value.ty == Type::Never;
            self.emit(Statement::Evaluate(value));
            return Expr::unit();
        }
        self.define("t", Role::Temporary(effect), value)
    }

    /// Makes a value cheap to use several times.
    fn hold(&mut self, value: Expr) -> Expr {
        match value.op {
            Op::Variable(_) | Op::Constant(_) => value,
            _ => self.evaluate(value, Effect::Reads),
        }
    }

    /// Keeps the kernel from being submitted, and skips the rest of the block.
    fn refuse(&mut self, reason: String) -> Expr {
        self.program.refusal.get_or_insert(reason);
        self.frame.has_left = true;
        Expr::unit()
    }

    /// Where a failure at `location` of this function is reported.
    fn blamed(&self, location: &'static Location<'static>) -> &'static Location<'static> {
        self.frame.caller.filter(|_| self.frame.tracks_caller).unwrap_or(location)
    }

    fn site_index(&mut self, site: Site) -> usize {
        let sites = &mut self.program.sites;
        sites.iter().position(|known| *known == site).unwrap_or_else(|| {
            sites.push(site);
            sites.len() - 1
        })
    }

    /// An intrinsic that can fail or wait, at the place in the source that the trace stands for.
    fn at_site(&mut self, site: Site, name: &'static str, operands: Vec<Expr>, ty: Type) -> Expr {
        let index = self.site_index(Site { location: self.blamed(site.location), ..site });
        let effect = if site.kind == SiteKind::Check { Effect::MayFail } else { Effect::Writes };
        self.evaluate(Expr::new(Op::Intrinsic { name, site: Some(index) }, operands, ty), effect)
    }
}

#[track_caller]
fn here(kind: SiteKind) -> Site {
    Site { kind, location: Location::caller() }
}
