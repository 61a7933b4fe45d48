//! Integers as formulas in what is known only when a task runs.
//!
//! A term stands for one value of the running kernel, in the current turn of each loop around it. So
//! what a condition says of a term holds wherever that term is used under the condition.

use std::collections::HashMap;

use super::interval::{IntegerType, Interval, Operator};

/// A position in `Terms`. A term comes after its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Term(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Formula {
    /// A constant, or some value in a constant range.
    Within(Interval),
    /// Of the kernel's point.
    Coordinate {
        axis: usize,
    },
    /// The integer at this offset, in bytes, in a leaf that is a value.
    Argument {
        leaf: usize,
        offset: usize,
    },
    /// Of a leaf that is a view.
    Extent {
        leaf: usize,
        axis: usize,
    },
    /// The width of a launch that is this one among those given for `_`. The extents of dynamic
    /// scratch memory follow those.
    Width(usize),
    Cast(Term),
    Binary(Operator, Term, Term),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Definition {
    pub formula: Formula,
    pub ty: IntegerType,
    /// Whether the points of a row are known to have the same value.
    pub is_uniform: bool,
}

#[derive(Default)]
pub(super) struct Terms {
    pub definitions: Vec<Definition>,
    /// The terms whose formula gives one value, so that they can be shared.
    known: HashMap<(Formula, IntegerType), Term>,
}

impl Terms {
    pub fn ty(&self, term: Term) -> IntegerType {
        self.definitions[term.0].ty
    }

    pub fn is_uniform(&self, term: Term) -> bool {
        self.definitions[term.0].is_uniform
    }

    /// Whether it has one value for a whole task.
    pub fn is_fixed(&self, term: Term) -> bool {
        match self.definitions[term.0].formula {
            Formula::Within(range) => range.single().is_some(),
            Formula::Argument { .. } | Formula::Extent { .. } | Formula::Width(_) => true,
            Formula::Cast(operand) => self.is_fixed(operand),
            Formula::Coordinate { .. } | Formula::Binary(..) => false,
        }
    }

    /// Its range, if that depends on no task.
    pub fn constant_range(&self, term: Term) -> Option<Interval> {
        if let Formula::Within(range) = self.definitions[term.0].formula {
            Some(range)
        } else {
            None
        }
    }

    /// Whether nothing but a type of at least 32 bits bounds it, as for an index that is read from an array.
    pub fn is_unbounded(&self, term: Term) -> bool {
        match self.definitions[term.0].formula {
            Formula::Within(range) => range.high - range.low >= u32::MAX.into(),
            Formula::Cast(inner) => {
                self.ty(term).values().high >= i32::MAX.into() && self.is_unbounded(inner)
            }
            _ => false,
        }
    }

    pub fn constant(&mut self, value: i128, ty: IntegerType) -> Term {
        self.leaf(Formula::Within(Interval::only(value)), ty)
    }

    /// A formula that has one value for a whole task.
    pub fn leaf(&mut self, formula: Formula, ty: IntegerType) -> Term {
        self.shared(Definition { formula, ty, is_uniform: true })
    }

    /// Of a point that has `rank` axes.
    pub fn coordinate(&mut self, axis: usize, rank: usize) -> Term {
        let (formula, is_uniform) = (Formula::Coordinate { axis }, axis + 1 < rank);
        self.shared(Definition { formula, ty: IntegerType::I64, is_uniform })
    }

    /// The axis and the offsets, if it is a coordinate of the point plus a constant, modulo 2^64.
    pub fn as_offset(&self, term: Term) -> Option<(usize, Interval)> {
        let Definition { formula, ty, .. } = self.definitions[term.0];
        let moved = |from: Term, operator, by: Term| {
            let by = self.constant_range(by)?;
            let (axis, offsets) = self.as_offset(from)?;
            Some((axis, offsets.apply(operator, by, ty)?))
        };
        match formula {
            _ if ty.bits < 64 => None,
            Formula::Coordinate { axis } => Some((axis, Interval::only(0))),
            Formula::Cast(operand) => self.as_offset(operand),
            Formula::Binary(Operator::Add, a, b) => {
                moved(a, Operator::Add, b).or_else(|| moved(b, Operator::Add, a))
            }
            Formula::Binary(Operator::Sub, a, b) => moved(a, Operator::Sub, b),
            _ => None,
        }
    }

    /// For each term from `first` on, whether it depends on some value that was new after that.
    pub fn varying_since(&self, first: usize) -> Vec<bool> {
        let mut varies = Vec::new();
        for (at, mut definition) in self.definitions.iter().copied().enumerate().skip(first) {
            let is_new =
                self.known.get(&(definition.formula, definition.ty)).is_none_or(|it| it.0 != at);
            let operands = definition.formula.operands();
            varies.push(is_new || operands.iter().any(|it| it.0 >= first && varies[it.0 - first]));
        }
        varies
    }

    /// Whether it is known to change by one from each point of a row to the next.
    pub fn is_consecutive(&self, term: Term) -> bool {
        use Operator::{Add, AtLeast, AtMost, Sub, Through, Until};
        match self.definitions[term.0].formula {
            Formula::Coordinate { .. } => !self.is_uniform(term),
            Formula::Cast(a) | Formula::Binary(AtLeast(_) | AtMost(_) | Until | Through, a, _) => {
                self.is_consecutive(a)
            }
            Formula::Binary(Add | Sub, a, b) if self.is_uniform(b) => self.is_consecutive(a),
            Formula::Binary(Add | Sub, a, b) if self.is_uniform(a) => self.is_consecutive(b),
            _ => false,
        }
    }

    /// Some value of the type.
    pub fn any(&mut self, ty: IntegerType, is_uniform: bool) -> Term {
        self.unique(Definition { formula: Formula::Within(ty.values()), ty, is_uniform })
    }

    pub fn cast(&mut self, term: Term, ty: IntegerType) -> Term {
        if self.ty(term) == ty {
            return term;
        }
        let is_uniform = self.is_uniform(term);
        match self.constant_range(term).filter(|&range| ty.values().contains(range)) {
            Some(range) => self.within(range, ty, is_uniform),
            None => self.shared(Definition { formula: Formula::Cast(term), ty, is_uniform }),
        }
    }

    /// The result has the type of `first`, or for `Excess` that of a length.
    pub fn binary(&mut self, operator: Operator, first: Term, second: Term) -> Term {
        let ty = if operator == Operator::Excess { IntegerType::USIZE } else { self.ty(first) };
        let is_uniform = self.is_uniform(first) && self.is_uniform(second);
        let ranges = self.constant_range(first).zip(self.constant_range(second));
        let range = ranges.and_then(|(first, second)| first.apply(operator, second, ty));
        let definition =
            Definition { formula: Formula::Binary(operator, first, second), ty, is_uniform };
        match range.filter(|&range| ty.values().contains(range)) {
            Some(range) => self.within(range, ty, is_uniform),
            None if matches!(operator, Operator::Either | Operator::Until | Operator::Through) => {
                self.unique(definition)
            }
            None => self.shared(definition),
        }
    }

    /// Notes that the choices behind the terms made since there were `count` differ between points.
    pub fn mark_varying(&mut self, count: usize) {
        self.definitions[count..].iter_mut().for_each(|it| it.is_uniform = false);
    }

    fn within(&mut self, range: Interval, ty: IntegerType, is_uniform: bool) -> Term {
        match range.single() {
            Some(value) => self.constant(value, ty),
            None => self.unique(Definition { formula: Formula::Within(range), ty, is_uniform }),
        }
    }

    fn shared(&mut self, definition: Definition) -> Term {
        *self.known.entry((definition.formula, definition.ty)).or_insert_with(|| {
            self.definitions.push(definition);
            Term(self.definitions.len() - 1)
        })
    }

    fn unique(&mut self, definition: Definition) -> Term {
        self.definitions.push(definition);
        Term(self.definitions.len() - 1)
    }

    /// Keeps only what the `roots` need, and renumbers them. Equal formulas become one term, since
    /// from now on only their ranges matter, and each task pays for every term.
    pub fn pruned(self, mut roots: Vec<&mut Term>) -> Self {
        let mut is_needed = vec![false; self.definitions.len()];
        roots.iter().for_each(|root| is_needed[root.0] = true);
        for (at, mut definition) in self.definitions.iter().copied().enumerate().rev() {
            if is_needed[at] {
                definition.formula.operands().into_iter().for_each(|it| is_needed[it.0] = true);
            }
        }
        let (mut pruned, mut renamed) = (Self::default(), vec![Term(0); is_needed.len()]);
        for (at, mut definition) in self.definitions.into_iter().enumerate() {
            if is_needed[at] {
                definition.formula.operands().into_iter().for_each(|it| *it = renamed[it.0]);
                renamed[at] = pruned.shared(definition);
            }
        }
        roots.iter_mut().for_each(|root| **root = renamed[root.0]);
        Self { known: HashMap::new(), ..pruned }
    }
}

impl Formula {
    fn operands(&mut self) -> Vec<&mut Term> {
        match self {
            Self::Cast(operand) => vec![operand],
            Self::Binary(_, first, second) => vec![first, second],
            _ => Vec::new(),
        }
    }
}
