//! Variables, fields and elements: naming, reading, writing and borrowing them.

use std::panic::Location;

use super::{Operand, State, Tracer};
use crate::ir::code::{Effect, Role};
use crate::ir::{Expr, Op, Site, SiteKind, Statement, Type, ViewKind};

impl Tracer {
    pub fn bind(&self, name: &'static str, mutable: bool, value: Operand) -> Operand {
        let role = if mutable { Role::Mutable } else { Role::Immutable };
        self.step(|state| state.define(name, role, state.get(value)))
    }

    /// A variable that is assigned later.
    pub(crate) fn declare_as(&self, name: &'static str, ty: Type) -> Operand {
        self.step(|state| {
            let (variable, place) = state.new_variable(name, ty, Role::Mutable);
            state.emit(Statement::Let(variable, None));
            place
        })
    }

    /// The value that `place` holds now.
    pub fn read(&self, place: Operand) -> Operand {
        self.step(|state| state.read(state.get(place)))
    }

    pub fn assign(&self, place: Operand, value: Operand) -> Operand {
        self.step(|state| {
            state.store(state.get(place), state.get(value));
            Expr::unit()
        })
    }

    pub fn deref(&self, reference: Operand) -> Operand {
        self.step(|state| referent(state.get(reference)))
    }

    /// No parameter is a reference to a reference, so the compiler has coerced such an argument.
    pub fn borrow(&self, place: Operand) -> Operand {
        self.step(|state| state.borrow(referent(state.get(place))))
    }

    /// A value that is used as a place. Changing that must not change where the value came from.
    pub fn temporary(&self, value: Operand) -> Operand {
        self.step(|state| match state.get(value) {
            value if matches!(value.op, Op::Constant(_) | Op::Intrinsic { .. }) => value,
            value => state.evaluate(value, Effect::Reads),
        })
    }

    pub fn field(&self, base: Operand, name: &str) -> Operand {
        self.step(|state| {
            let base = referent(state.get(base));
            let at = field_position(&base.ty, name);
            part(base, at)
        })
    }

    /// Comes before the index is evaluated: an array stays a place, and a view is a value.
    pub fn indexed(&self, base: Operand) -> Operand {
        self.step(|state| {
            let base = referent(state.get(base));
            if matches!(base.ty, Type::Array(..)) { base } else { state.read(base) }
        })
    }

    #[track_caller]
    pub fn index(&self, base: Operand, index: Operand) -> Operand {
        self.index_at(Location::caller(), base, index)
    }

    pub(super) fn index_at(
        &self,
        location: &'static Location<'static>,
        base: Operand,
        index: Operand,
    ) -> Operand {
        let site = Site { kind: SiteKind::Check, location };
        self.step(|state| {
            let (mut base, mut index) = (state.get(base), state.get(index));
            if index.ty.number().is_some() && index.ty != Type::USIZE {
                index = Expr::apply("cast", vec![index], Type::USIZE);
            }
            let is_own_point = matches!(base.ty, Type::View { kind: ViewKind::ViewMut, .. });
            if let Type::SubView { view, .. } = base.ty.clone() {
                let Type::View { rank, .. } = *view else { unreachable!("it is part of a view") };
                let sub = state.hold(base);
                index = state.at_site(site, "locate", vec![sub.clone(), index], Type::Coord(rank));
                base = Expr::apply("whole_view", vec![sub], Type::clone(&view));
            }
            let (name, bounds, element) = match &base.ty {
                Type::Array(item, len) => match &index.op {
                    Op::Constant(bits) if bits[0] < *len as u64 => {
                        return part(base.clone(), bits[0] as usize);
                    }
                    _ => ("position", Expr::constant(*len as u64, Type::USIZE), item),
                },
                Type::View { element, .. } if is_own_point => {
                    ("own_position", base.clone(), element)
                }
                Type::View { element, .. } if state.learn_index(&base, &index) => {
                    ("known_position", base.clone(), element)
                }
                Type::View { element, .. } | Type::Scratch(element, _) => {
                    ("position", base.clone(), element)
                }
                other => unreachable!("an index into {other:?}"),
            };
            let element = Type::clone(element);
            let position = state.at_site(site, name, vec![bounds, index], Type::USIZE);
            Expr::new(Op::Item, vec![base, position], element)
        })
    }
}

impl State {
    pub(super) fn read(&mut self, place: Expr) -> Expr {
        let value = self.load(&place);
        let variables = &self.frame.variables;
        let changes = place.any(&mut |part| match part.op {
            Op::Variable(variable) => variables[variable].role == Role::Mutable,
            _ => part.op == Op::Deref || part.memory().is_some(),
        });
        if changes && !place.ty.is_unit() { self.evaluate(value, Effect::Reads) } else { value }
    }

    fn load(&mut self, place: &Expr) -> Expr {
        let Some(memory) = place.memory() else { return place.clone() };
        let (name, operands) = match memory.ty {
            Type::View { kind: ViewKind::ViewMut, .. } => return place.clone(),
            Type::View { kind: ViewKind::View, .. } => ("load_constant", vec![place.clone()]),
            Type::View { .. } => {
                self.frame.contended_reads += 1;
                ("load", vec![place.clone()])
            }
            _ => ("load", vec![memory.clone(), place.clone()]),
        };
        Expr::apply(name, operands, place.ty.clone())
    }

    pub(super) fn store(&mut self, place: Expr, value: Expr) {
        let store = |operands| Statement::Evaluate(Expr::apply("store", operands, Type::tuple([])));
        self.emit(match place.memory().map(|memory| (memory.clone(), &memory.ty)) {
            None | Some((_, Type::View { kind: ViewKind::ViewMut, .. })) => {
                Statement::Assign(place, value)
            }
            Some((_, Type::View { .. })) => store(vec![place, value]),
            Some((scratch, _)) => store(vec![scratch, place, value]),
        });
    }

    /// Anything but a local place is copied to one first.
    pub(super) fn borrow(&mut self, place: Expr) -> Expr {
        let mut root = &place;
        while matches!(root.op, Op::Field(_) | Op::Item) {
            root = &root.operands[0];
        }
        let is_local = match root.op {
            Op::Variable(at) => !matches!(self.frame.variables[at].role, Role::Temporary(_)),
            _ => root.op == Op::Deref,
        };
        if is_local && place.memory().is_none() {
            return address(place);
        }
        let value = self.load(&place);
        address(self.define("copy", Role::Mutable, value))
    }
}

pub(super) fn address(place: Expr) -> Expr {
    let ty = Type::Reference(place.ty.clone().into());
    match place.op {
        Op::Deref => place.operands[0].clone(),
        _ => Expr::new(Op::Address, vec![place], ty),
    }
}

/// What `value` refers to, or `value` itself.
pub(super) fn referent(value: Expr) -> Expr {
    match (&value.ty, &value.op) {
        (Type::Reference(_), Op::Address) => value.operands[0].clone(),
        (Type::Reference(ty), _) => Expr::new(Op::Deref, vec![value.clone()], Type::clone(ty)),
        _ => value,
    }
}

/// A field of a record, or an item of an array.
pub(super) fn part(whole: Expr, at: usize) -> Expr {
    match &whole.ty {
        _ if whole.op == Op::Aggregate => whole.operands[at].clone(),
        Type::Record(record) => {
            Expr::new(Op::Field(at), vec![whole.clone()], record.fields[at].1.clone())
        }
        Type::Array(item, _) => {
            let position = Expr::constant(at as u64, Type::USIZE);
            Expr::new(Op::Item, vec![whole.clone(), position], Type::clone(item))
        }
        other => unreachable!("a part of {other:?}"),
    }
}

pub(super) fn field_position(ty: &Type, name: &str) -> usize {
    let Type::Record(record) = ty else { unreachable!("a field of {ty:?}") };
    record.fields.iter().position(|field| field.0 == name).expect("the field exists")
}
