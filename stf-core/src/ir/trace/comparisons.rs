//! Comparing structs, enums, tuples and arrays field by field, as a derived `PartialEq` or `PartialOrd` does.

use super::places::part;
use super::{Operand, Tracer};
use crate::ir::{Expr, Type};

/// A comparison is written out for each number, so that of a larger value is refused.
const MAX_COMPARED_NUMBERS: usize = 1024;

impl Tracer {
    /// The trace of a function that applies the operator `name` to its two parameters, unless there is a
    /// `refusal`.
    pub(crate) fn comparison(&self, name: &'static str, refusal: Option<String>) -> Operand {
        self.function(name);
        let operands = [self.parameter("left", false), self.parameter("right", false)];
        self.step(|state| {
            let [left, right] = operands.map(|operand| state.get(operand));
            let too_large = (count_numbers(&left.ty) > MAX_COMPARED_NUMBERS).then(|| {
                format!("it compares values of over {MAX_COMPARED_NUMBERS} numbers: use a loop")
            });
            if let Some(reason) = refusal.or(too_large) {
                return state.refuse(reason);
            }
            let result = match name {
                "eq" => equal(&left, &right),
                "ne" => Expr::apply("invert", vec![equal(&left, &right)], Type::Bool),
                "lt" => less(&left, &right),
                "gt" => less(&right, &left),
                "le" => join("bit_or", vec![less(&left, &right), equal(&left, &right)]),
                _ => join("bit_or", vec![less(&right, &left), equal(&left, &right)]),
            };
            // The CPU calls the type's own comparison, so the analysis must draw nothing from this one.
            Expr::apply("opaque", vec![result], Type::Bool)
        })
    }
}

fn count_numbers(ty: &Type) -> usize {
    match ty {
        Type::Array(item, len) => count_numbers(item).saturating_mul(*len),
        Type::Record(_) => ty.parts().into_iter().map(count_numbers).fold(0, usize::saturating_add),
        _ => 1,
    }
}

pub(super) fn equal(left: &Expr, right: &Expr) -> Expr {
    if matches!(left.ty, Type::Bool | Type::Number(_)) {
        return Expr::apply("eq", vec![left.clone(), right.clone()], Type::Bool);
    }
    let of_part = |at| match is_absent(left, at) {
        Some(is_absent) => join("bit_or", vec![is_absent, of_parts(equal, left, right, at)]),
        None => of_parts(equal, left, right, at),
    };
    join("bit_and", (0..left.ty.parts().len()).map(of_part).collect())
}

/// The first part that is not equal decides.
fn less(left: &Expr, right: &Expr) -> Expr {
    if matches!(left.ty, Type::Bool | Type::Number(_)) {
        return Expr::apply("lt", vec![left.clone(), right.clone()], Type::Bool);
    }
    let parts = Vec::from_iter(0..left.ty.parts().len());
    less_in(left, right, &parts).0
}

/// Whether those parts are less, and whether they are equal. Halving them keeps the expressions shallow.
fn less_in(left: &Expr, right: &Expr, parts: &[usize]) -> (Expr, Expr) {
    match *parts {
        [] => (join("bit_or", Vec::new()), join("bit_and", Vec::new())),
        [at] => {
            let (is_less, is_equal) =
                (of_parts(less, left, right, at), of_parts(equal, left, right, at));
            let Some(is_absent) = is_absent(left, at) else { return (is_less, is_equal) };
            let is_present = Expr::apply("invert", vec![is_absent.clone()], Type::Bool);
            (join("bit_and", vec![is_present, is_less]), join("bit_or", vec![is_absent, is_equal]))
        }
        _ => {
            let (first, later) = parts.split_at(parts.len() / 2);
            let (first, later) = (less_in(left, right, first), less_in(left, right, later));
            let is_less_later = join("bit_and", vec![first.1.clone(), later.0]);
            (join("bit_or", vec![first.0, is_less_later]), join("bit_and", vec![first.1, later.1]))
        }
    }
}

fn of_parts(compare: fn(&Expr, &Expr) -> Expr, left: &Expr, right: &Expr, at: usize) -> Expr {
    compare(&part(left.clone(), at), &part(right.clone(), at))
}

/// For a field of a variant, whether `value` is another variant.
fn is_absent(value: &Expr, field: usize) -> Option<Expr> {
    let variant = value.ty.as_enum()?.variants.iter().find(|it| it.fields.contains(&field))?;
    let tag = part(value.clone(), 0);
    let own = Expr::constant(variant.tag, tag.ty.clone());
    Some(Expr::apply("ne", vec![tag, own], Type::Bool))
}

/// `operator` is `bit_and` or `bit_or`. It does not short-circuit, for the subject's own checks may be
/// folded into a test.
pub(super) fn join(operator: &'static str, mut tests: Vec<Expr>) -> Expr {
    match tests.len() {
        0 => Expr::constant((operator == "bit_and").into(), Type::Bool),
        1 => tests.remove(0),
        count => {
            let later = tests.split_off(count.div_ceil(2));
            Expr::apply(operator, vec![join(operator, tests), join(operator, later)], Type::Bool)
        }
    }
}
