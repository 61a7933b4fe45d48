//! What the analysis knows of a value of any type.

use std::rc::Rc;

use super::interval::{IntegerType, Operator};
use super::term::{Formula, Term, Terms};
use crate::ir::{Record, Type};

/// The items of a longer array are not told apart.
const MAX_ITEMS: usize = 32;

/// Nothing is known of a larger `Test`. Each use of a `bool` could otherwise double the work.
const MAX_TEST_SIZE: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Value {
    /// Of a variable that has yet to be assigned.
    Unset,
    Unknown,
    /// Unknown, but the same for the points of a row.
    Uniform,
    Integer(Term),
    Test(Rc<CountedTest>),
    /// The fields of a record, the items of an array, the coordinates of a point, or the start and
    /// the extents of a shape.
    Parts(Rc<[Value]>),
    /// An array of which each item is like this one.
    Items(Rc<Value>),
    /// What a `for` loop runs over. Its items are some of those that the operator gives.
    Range(Operator, Term, Term),
    /// One of these leaves of the kernel's parameters.
    View(Rc<[usize]>),
    SubView(Rc<SubView>),
}

/// What a `bool` says about integers.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Test {
    /// The first is less than the second by this much or more.
    Below(Term, Term, u8),
    Not(Value),
    Both(Value, Value),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct CountedTest {
    pub test: Test,
    /// How many tests it is made of, counting each once for each use.
    size: usize,
}

/// As in `kernel/sub_view.rs`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SubView {
    pub view: Value,
    pub origin: Vec<Term>,
    pub first_axis: usize,
    pub extents: Vec<Term>,
    pub is_slice: bool,
}

impl Value {
    pub fn parts(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::Parts(parts.into_iter().collect())
    }

    pub fn integers(terms: impl IntoIterator<Item = Term>) -> Self {
        Self::parts(terms.into_iter().map(Self::Integer))
    }

    pub fn test(test: Test) -> Self {
        let size_of = |value: &Self| if let Self::Test(it) = value { it.size } else { 0 };
        let size = 1 + match &test {
            Test::Below(..) => 0,
            Test::Not(inner) => size_of(inner),
            Test::Both(first, second) => size_of(first) + size_of(second),
        };
        if size > MAX_TEST_SIZE {
            Self::Unknown
        } else {
            Self::Test(Rc::new(CountedTest { test, size }))
        }
    }

    pub fn unknown(is_uniform: bool) -> Self {
        if is_uniform { Self::Uniform } else { Self::Unknown }
    }
}

pub(super) fn integer_type(ty: &Type) -> Option<IntegerType> {
    IntegerType::of(ty.number()?)
}

impl Terms {
    /// The value of a parameter, whose first leaf is `next_leaf`.
    pub fn parameter(&mut self, ty: &Type, next_leaf: &mut usize) -> Value {
        if ty.is_bundle() {
            return Value::parts(
                ty.parts().into_iter().map(|part| self.parameter(part, next_leaf)),
            );
        }
        let leaf = std::mem::replace(next_leaf, *next_leaf + 1);
        match ty {
            Type::View { .. } => Value::View([leaf].into()),
            _ => self.argument(ty, leaf, 0),
        }
    }

    fn argument(&mut self, ty: &Type, leaf: usize, offset: usize) -> Value {
        match (integer_type(ty), ty) {
            (Some(ty), _) => Value::Integer(self.leaf(Formula::Argument { leaf, offset }, ty)),
            (_, Type::Array(_, len)) if *len > MAX_ITEMS => Value::Uniform,
            (_, Type::Array(..) | Type::Record(_)) if ty.as_enum().is_none() => {
                let parts = ty.parts().into_iter().enumerate();
                Value::parts(
                    parts.map(|(at, part)| self.argument(part, leaf, offset + ty.offset_of(at))),
                )
            }
            _ => Value::Uniform,
        }
    }

    /// A value of an enum. What `Some` holds is followed. Of other enums nothing is, since a trace knows
    /// their variants only by name, and a `use` can rename them.
    pub fn variant(&mut self, of: &Record, fields: Vec<Value>) -> Value {
        match (of.name, &fields[..]) {
            ("Option", [] | [_]) if of.fields.len() == 2 => {
                Value::parts([Value::Unknown, fields.into_iter().next().unwrap_or(Value::Unset)])
            }
            _ => Value::Unknown,
        }
    }

    /// A constant, from the bits of its numbers.
    pub fn literal(&mut self, ty: &Type, numbers: &mut impl Iterator<Item = u64>) -> Value {
        if let Some(record) = ty.as_enum() {
            let payload = record.payload(record.variant_with(numbers.next().unwrap_or(0)));
            let fields = payload.map(|field| self.literal(field, numbers)).collect();
            return self.variant(record, fields);
        }
        if matches!(ty, Type::Bool | Type::Number(_)) {
            let pair = integer_type(ty).zip(numbers.take(ty.words()).last());
            let term = pair.map(|(ty, bits)| self.constant(ty.wrap(bits), ty));
            return term.map_or(Value::Uniform, Value::Integer);
        }
        let parts = Vec::from_iter(ty.parts().into_iter().map(|part| self.literal(part, numbers)));
        match ty {
            Type::Array(..) => self.array(parts),
            Type::Record(_) => Value::parts(parts),
            _ => Value::Uniform,
        }
    }

    pub fn array(&mut self, items: Vec<Value>) -> Value {
        if items.len() > MAX_ITEMS {
            Value::Items(self.join_all(&items).into())
        } else {
            Value::parts(items)
        }
    }

    pub fn repeated(item: Value, len: usize) -> Value {
        if len > MAX_ITEMS { Value::Items(item.into()) } else { Value::parts(vec![item; len]) }
    }

    /// A field or an item. With no position it is any item.
    pub fn part(&mut self, whole: &Value, position: Option<usize>) -> Value {
        match (whole, position) {
            (Value::Parts(parts), Some(at)) if at < parts.len() => parts[at].clone(),
            (Value::Parts(parts), _) => self.join_all(parts),
            (Value::Items(item), _) => self.another(item),
            (Value::Uniform, _) => Value::Uniform,
            _ => Value::Unknown,
        }
    }

    /// A value that is like this one, but need not be equal to it.
    fn another(&mut self, value: &Value) -> Value {
        match value {
            Value::Integer(term) => Value::Integer(self.binary(Operator::Either, *term, *term)),
            Value::Parts(parts) => Value::parts(parts.iter().map(|part| self.another(part))),
            Value::Items(_) | Value::View(_) | Value::Uniform => value.clone(),
            _ => Value::Unknown,
        }
    }

    fn join_all(&mut self, values: &[Value]) -> Value {
        values.iter().fold(Value::Unset, |all, value| self.join(&all, value))
    }

    /// A value that is one or the other.
    pub fn join(&mut self, one: &Value, other: &Value) -> Value {
        match (one, other) {
            _ if one == other => one.clone(),
            (Value::Unset, value) | (value, Value::Unset) => value.clone(),
            (Value::Integer(a), Value::Integer(b)) => {
                Value::Integer(self.binary(Operator::Either, *a, *b))
            }
            (Value::Parts(a), Value::Parts(b)) => {
                Value::parts(a.iter().zip(&**b).map(|(a, b)| self.join(a, b)))
            }
            (Value::Items(a), Value::Items(b)) => Value::Items(self.join(a, b).into()),
            (Value::View(a), Value::View(b)) => Value::View(
                a.iter().chain(b.iter().filter(|it| !a.contains(it))).copied().collect(),
            ),
            _ => Value::Unknown,
        }
    }

    /// `whole` after an assignment to the part that `path` leads to, as in `part`.
    pub fn assigned(&mut self, whole: &Value, path: &[Option<usize>], new: &Value) -> Value {
        let Some((&position, rest)) = path.split_first() else { return new.clone() };
        let mut changed = |old: &Value, is_certain: bool| {
            let new = self.assigned(old, rest, new);
            if is_certain { new } else { self.join(old, &new) }
        };
        match whole {
            Value::Parts(parts) => Value::parts(parts.iter().enumerate().map(|(at, old)| {
                let is_other = position.is_some_and(|position| position != at);
                if is_other { old.clone() } else { changed(old, position.is_some()) }
            })),
            Value::Items(item) => Value::Items(changed(item, false).into()),
            _ => Value::Unknown,
        }
    }

    /// Whether the points of a row are known to have the same value.
    pub fn agree_on(&self, value: &Value) -> bool {
        match value {
            Value::Unset | Value::Unknown | Value::SubView(_) => false,
            Value::Uniform | Value::View(_) => true,
            Value::Integer(term) => self.is_uniform(*term),
            Value::Range(_, start, end) => self.is_uniform(*start) && self.is_uniform(*end),
            Value::Parts(parts) => parts.iter().all(|part| self.agree_on(part)),
            Value::Items(item) => self.agree_on(item),
            Value::Test(test) => match &test.test {
                Test::Below(a, b, _) => self.is_uniform(*a) && self.is_uniform(*b),
                Test::Not(test) => self.agree_on(test),
                Test::Both(a, b) => self.agree_on(a) && self.agree_on(b),
            },
        }
    }
}
