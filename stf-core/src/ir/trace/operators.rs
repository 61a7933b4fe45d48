//! Operators, casts, ranges and assertions.

use std::panic::Location;

use super::places::{part, referent};
use super::{Entry, Operand, Trace, Tracer, here};
use crate::ir::{Class, Expr, Op, SiteKind, Type};

impl Tracer {
    /// `name` is that of the operator's function in `kernel/operators.rs` or `kernel/ranges.rs`.
    #[track_caller]
    pub fn operator(&self, name: &'static str, operands: &[Operand]) -> Operand {
        let site = here(SiteKind::Check);
        self.step(|state| {
            let operands = state.all(operands);
            let first = operands[0].ty.clone();
            let ty = match name {
                "eq" | "ne" | "lt" | "le" | "gt" | "ge" => Type::Bool,
                "span" => Type::Span(first.into()),
                "inclusive" => Type::Steps(first.into()),
                _ => first,
            };
            if matches!(name, "div" | "rem") && may_not_divide(&operands[1]) {
                state.at_site(site, name, operands, ty)
            } else {
                Expr::apply(name, operands, ty)
            }
        })
    }

    /// An operator on a user's type, which calls that function.
    #[track_caller]
    pub(crate) fn overloaded(&self, callee: Trace, operands: &[Operand]) -> Operand {
        if self.has_left() {
            return Operand::NEVER;
        }
        let arguments = self.0.borrow().all(operands);
        let types = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let caller = self.0.borrow().blamed(Location::caller());
        let function = self.instance(callee, types, Entry::CalledAt(caller)).function;
        self.0.borrow_mut().program.functions[function].is_operator = true;
        self.call_function(callee, None, arguments)
    }

    /// What a reference refers to, or any other value itself.
    pub fn dereferenced(&self, value: Operand) -> Operand {
        self.step(|state| {
            let mut value = state.get(value);
            while let Type::Reference(_) = value.ty {
                value = state.read(referent(value));
            }
            value
        })
    }

    /// The same value, of which the analysis knows nothing.
    pub(crate) fn opaque(&self, value: Operand) -> Operand {
        self.step(|state| {
            let value = state.get(value);
            Expr::apply("opaque", vec![value.clone()], value.ty.clone())
        })
    }

    pub(crate) fn cast_to(&self, ty: Type, value: Operand) -> Operand {
        self.step(|state| {
            let mut value = state.get(value);
            if value.ty.as_enum().is_some() {
                value = part(value, 0);
            }
            if value.ty == ty { value } else { Expr::apply("cast", vec![value], ty) }
        })
    }

    #[track_caller]
    pub fn fail(&self, message: &'static str) -> Operand {
        let site = here(SiteKind::Assertion(message));
        self.step(|state| state.at_site(site, "assertion", Vec::new(), Type::Never))
    }
}

fn may_not_divide(divisor: &Expr) -> bool {
    let is_real = divisor.ty.number().is_some_and(|number| number.class == Class::Real);
    !is_real && !matches!(&divisor.op, Op::Constant(bits) if bits[0] as i64 > 0)
}
