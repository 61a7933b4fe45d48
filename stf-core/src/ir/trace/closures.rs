//! Closures that are passed to functions. One is a record of what it has captured, whose type has its code.

use std::sync::Arc;

use super::places::{part, referent};
use super::{Operand, Trace, Tracer};
use crate::ir::{Expr, Op, Record, Type};

impl Tracer {
    /// `code` takes the closure, and then its arguments.
    pub(crate) fn closure_of(&self, code: Trace, captures: &[(&str, Operand)]) -> Operand {
        self.step(|state| {
            let values = Vec::from_iter(captures.iter().map(|it| state.get(it.1)));
            let field =
                |(capture, value): (&(&str, _), &Expr)| (capture.0.to_owned(), value.ty.clone());
            let fields = captures.iter().zip(&values).map(field).collect();
            let record =
                Record { name: "closure", fields, closure: Some(code), ..Record::default() };
            Expr::new(Op::Aggregate, values, Type::Record(Arc::new(record)))
        })
    }

    /// The address of a variable, even of one that is a reference.
    pub fn address(&self, variable: Operand) -> Operand {
        self.step(|state| state.borrow(state.get(variable)))
    }

    /// What stands for a variable inside the closure that has captured its value, or else its address.
    pub fn captured(&self, closure: Operand, at: usize, is_address: bool) -> Operand {
        self.step(|state| {
            let capture = part(state.get(closure), at);
            if is_address { referent(capture) } else { capture }
        })
    }
}
