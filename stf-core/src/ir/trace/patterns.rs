//! Taking values apart, and comparing them with patterns.

use std::panic::Location;

use super::comparisons::{equal, join};
use super::places::{address, field_position, part, referent};
use super::{Operand, State, Tracer};
use crate::ir::{Class, Expr, NumberType, Op, Record, Type};

impl Tracer {
    /// A value that patterns are about to look at.
    pub fn subject(&self, value: Operand) -> Operand {
        self.step(|state| {
            let value = state.get(value);
            if value.op == Op::Aggregate { value } else { state.hold(value) }
        })
    }

    /// An item of a tuple or an array. A negative position counts from the end.
    pub fn item(&self, whole: Operand, at: isize) -> Operand {
        self.project(whole, |whole| {
            let at = at.rem_euclid(whole.ty.parts().len() as isize);
            part(whole, at as usize)
        })
    }

    /// Whether `subject` is the variant `name`, which has fields with these names. A struct always is.
    #[track_caller]
    pub fn is_variant(&self, subject: Operand, name: &str, fields: &[&str]) -> Operand {
        let location = Location::caller();
        self.step(|state| {
            let subject = referent(state.get(subject));
            let Some(record) = subject.ty.as_enum() else { return Expr::constant(1, Type::Bool) };
            let Some(variant) = find_variant(record, name, fields) else {
                return state.refuse_variant(&subject.ty, name, location);
            };
            let tag = state.read(part(subject.clone(), 0));
            let own = Expr::constant(record.variants[variant].tag, tag.ty.clone());
            Expr::apply("eq", vec![tag, own], Type::Bool)
        })
    }

    /// The same for a path such as `Cell::Empty`, which looks like a variant but may be a constant.
    #[track_caller]
    pub fn is_unit_variant(&self, subject: Operand, name: &str) -> Operand {
        let location = Location::caller();
        self.step(|state| match referent(state.get(subject)).ty.clone() {
            Type::Record(record) if record.is_enum() || record.fields.is_empty() => Expr::unit(),
            ty => state.refuse_variant(&ty, name, location),
        });
        self.is_variant(subject, name, &[])
    }

    /// A field of a struct, or of the `variant` of an enum that `is_variant` has accepted.
    pub fn member(&self, whole: Operand, variant: &str, name: &str) -> Operand {
        self.project(whole, |whole| {
            let at = match whole.ty.as_enum() {
                Some(record) => payload(record, variant).find(|&at| record.fields[at].0 == name),
                None => Some(field_position(&whole.ty, name)),
            };
            part(whole, at.expect("the variant has that field"))
        })
    }

    /// The same for a field without a name. A negative position counts from the end.
    pub fn positional_member(&self, whole: Operand, variant: &str, at: isize) -> Operand {
        self.project(whole, |whole| {
            let fields = match whole.ty.as_enum() {
                Some(record) => payload(record, variant),
                None => 0..whole.ty.parts().len(),
            };
            part(whole, fields.start + at.rem_euclid(fields.len() as isize) as usize)
        })
    }

    /// As in Rust, a pattern on a reference gives references to the parts.
    fn project(&self, whole: Operand, pick: impl FnOnce(Expr) -> Expr) -> Operand {
        self.step(|state| match state.get(whole) {
            whole if matches!(whole.ty, Type::Reference(_)) => address(pick(referent(whole))),
            whole => pick(whole),
        })
    }

    /// A literal in a pattern for `subject`, as each type that it may have.
    pub fn literal_for(&self, subject: Operand, integer: i128, real: (u32, u64)) -> Operand {
        self.step(|state| {
            let ty = referent(state.get(subject)).ty.clone();
            let bits = match ty {
                Type::Number(NumberType { class: Class::Real, bytes: 4, .. }) => real.0.into(),
                Type::Number(NumberType { class: Class::Real, .. }) => real.1,
                Type::Number(NumberType { bytes: 16, .. }) => {
                    let halves = vec![integer as u64, (integer >> 64) as u64];
                    return Expr::new(Op::Constant(halves), Vec::new(), ty);
                }
                _ => integer as u64,
            };
            Expr::constant(bits, ty)
        })
    }

    /// `comparison` is `eq`, or for numbers `ge`, `le` or `lt`.
    pub fn compare(
        &self,
        comparison: &'static str,
        subject: Operand,
        constant: Operand,
    ) -> Operand {
        self.step(|state| {
            let subject = state.read(referent(state.get(subject)));
            match comparison {
                "eq" => equal(&subject, &state.get(constant)),
                _ => Expr::apply(comparison, vec![subject, state.get(constant)], Type::Bool),
            }
        })
    }

    pub fn all_of(&self, tests: &[Operand]) -> Operand {
        self.step(|state| join("bit_and", state.all(tests)))
    }

    pub fn any_of(&self, tests: &[Operand]) -> Operand {
        self.step(|state| join("bit_or", state.all(tests)))
    }
}

impl State {
    pub(super) fn refuse_variant(&mut self, ty: &Type, name: &str, at: &Location<'_>) -> Expr {
        let owner = ty.as_enum().map_or("its type".to_owned(), |it| format!("`{}`", it.name));
        self.refuse(format!(
            "`{name}` at {at} is not the name of a variant of {owner}: write a variant under its \
             own name, and a constant in capitals"
        ))
    }
}

/// The variant of that name, if it has all these fields.
pub(super) fn find_variant(record: &Record, name: &str, fields: &[&str]) -> Option<usize> {
    let at = record.variants.iter().position(|variant| variant.name == name)?;
    let own = &record.fields[record.variants[at].fields.clone()];
    fields.iter().all(|&name| own.iter().any(|field| field.0 == name)).then_some(at)
}

fn payload(record: &Record, variant: &str) -> std::ops::Range<usize> {
    let at = find_variant(record, variant, &[]).expect("`is_variant` has found it");
    record.variants[at].fields.clone()
}
