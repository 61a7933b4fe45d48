//! Dropping the bounds checks that constants alone decide, as in `tile[t * 15 + item]`.
//!
//! Each unsigned integer gets the range of the values that it can have, from constants, fixed widths
//! and the bounds of loops. An array gets that of its items, and scratch memory that of its length.
//! Nothing is known of mutable variables.

use std::collections::HashMap;

use super::code::Role;
use super::{
    Class, Expr, Function, Op, Program, Statement, Type, for_each_mut, for_each_statement,
};
use crate::hierarchy::{LevelSpec, Width};

/// Both ends are included.
#[derive(Clone, Copy)]
struct Range {
    low: u64,
    high: u64,
}

impl Range {
    const ANY: Self = Self::up_to(u64::MAX);

    const fn up_to(high: u64) -> Self {
        Self { low: 0, high }
    }

    fn only(value: u64) -> Self {
        Self { low: value, high: value }
    }

    fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

impl Program {
    /// Results are found with nothing known of the parameters, callees first. Then each function
    /// is looked at again, after its callers have told it about those.
    pub fn drop_decided_checks(&mut self) {
        let mut results = Vec::new();
        for function in &self.functions {
            results.push(Ranges::new(function, &[], &results).of_result(function));
        }
        // Entry points and spawned functions also get arguments from outside the program.
        let reductions =
            self.reductions.iter().flat_map(|it| [it.combine, it.start, it.add, it.total]);
        let entries =
            self.spawned.iter().map(|it| it.function).chain(reductions).chain([self.kernel]);
        let mut arguments: HashMap<usize, Vec<Range>> =
            entries.map(|it| (it, Vec::new())).collect();
        for (index, function) in self.functions.iter_mut().enumerate().rev() {
            let ranges =
                Ranges::new(function, &arguments.remove(&index).unwrap_or_default(), &results);
            for_each_mut(&mut function.body, &mut |statement| {
                for value in statement.parts().0 {
                    ranges.note_arguments(value, &mut arguments);
                    *value = ranges.without_checks(value);
                }
            });
        }
    }
}

struct Ranges<'a> {
    variables: HashMap<usize, Range>,
    /// The range of the result of each function that this one can call.
    results: &'a [Range],
}

impl<'a> Ranges<'a> {
    fn new(function: &Function, arguments: &[Range], results: &'a [Range]) -> Self {
        let is_fixed = |variable: usize| function.variables[variable].role != Role::Mutable;
        let parameters = function.parameters.iter().copied().zip(arguments.iter().copied());
        let mut ranges =
            Self { variables: parameters.filter(|it| is_fixed(it.0)).collect(), results };
        for_each_statement(&function.body, &mut |statement| match statement {
            Statement::Let(variable, Some(value)) if is_fixed(*variable) => {
                ranges.variables.insert(*variable, ranges.of(value));
            }
            Statement::For { item, over, .. } => {
                if let (Op::Intrinsic { name: "span", .. }, [start, end]) =
                    (&over.op, &over.operands[..])
                    && largest(&start.ty).is_some()
                {
                    let low = ranges.of(start).low;
                    let high = ranges.of(end).high.saturating_sub(1).max(low);
                    ranges.variables.insert(*item, Range { low, high });
                }
            }
            _ => {}
        });
        ranges
    }

    fn of_result(&self, function: &Function) -> Range {
        let mut all = Vec::new();
        for_each_statement(&function.body, &mut |statement| {
            if let Statement::Return(Some(value)) = statement {
                all.push(self.of(value));
            }
        });
        all.into_iter().reduce(Range::union).unwrap_or(Range::ANY)
    }

    fn note_arguments(&self, value: &Expr, arguments: &mut HashMap<usize, Vec<Range>>) {
        value.any(&mut |part| {
            if let Op::Call(callee) = part.op {
                let own = Vec::from_iter(part.operands.iter().map(|it| self.of(it)));
                let known = arguments.entry(callee).or_insert_with(|| own.clone());
                known.iter_mut().zip(own).for_each(|(known, own)| *known = known.union(own));
            }
            false
        });
    }

    fn without_checks(&self, value: &Expr) -> Expr {
        let op = match (&value.op, &value.operands[..]) {
            (Op::Intrinsic { name: "position", site }, [bounds, index])
                if largest(&index.ty).is_some() && self.of(index).high < self.of(bounds).low =>
            {
                Op::Intrinsic { name: "proven_position", site: *site }
            }
            (op, _) => op.clone(),
        };
        Expr::new(
            op,
            value.operands.iter().map(|it| self.without_checks(it)).collect(),
            value.ty.clone(),
        )
    }

    /// For a view, or anything else that has no range, this gives `ANY`.
    fn of(&self, value: &Expr) -> Range {
        let largest = largest(&value.ty);
        let found = match (&value.op, &value.operands[..]) {
            (Op::Variable(variable), _) => self.variables.get(variable).copied(),
            (Op::Call(function), _) => Some(self.results[*function]),
            (Op::Constant(bits), _) if largest.is_some() => Some(Range::only(bits[0])),
            (Op::Item, [array, _]) if matches!(array.ty, Type::Array(..)) => Some(self.of(array)),
            (Op::Intrinsic { name: "scratch", .. }, [_, _, len]) => Some(self.of(len)),
            (Op::Intrinsic { name, .. }, [first, ..]) => match &first.ty {
                Type::Threads(levels) => of_threads(name, levels),
                ty if largest.and(self::largest(ty)).is_some() => self.of_arithmetic(name, value),
                _ => None,
            },
            _ => None,
        };
        // A result past the largest value has wrapped.
        let largest = largest.unwrap_or(u64::MAX);
        found.filter(|range| range.high <= largest).unwrap_or(Range::up_to(largest))
    }

    fn of_arithmetic(&self, name: &str, value: &Expr) -> Option<Range> {
        let (a, b) = (self.of(&value.operands[0]), value.operands.get(1).map(|it| self.of(it)));
        Some(match (name, b) {
            ("cast", _) => a,
            ("add", Some(b)) => Range { high: a.high.checked_add(b.high)?, low: a.low + b.low },
            ("sub", Some(b)) => Range { low: a.low.checked_sub(b.high)?, high: a.high - b.low },
            ("mul", Some(b)) => Range { high: a.high.checked_mul(b.high)?, low: a.low * b.low },
            ("div", Some(b)) => Range::up_to(a.high / b.low.max(1)),
            ("rem", Some(b)) => Range::up_to(a.high.min(b.high.saturating_sub(1))),
            ("min" | "bit_and", Some(b)) => Range::up_to(a.high.min(b.high)),
            ("shr", _) => Range::up_to(a.high),
            _ => return None,
        })
    }
}

/// The largest value of `ty`, if that is an unsigned integer.
fn largest(ty: &Type) -> Option<u64> {
    let number = ty.number().filter(|it| it.class == Class::Unsigned)?;
    Some(u64::MAX >> (64 - 8 * number.bytes))
}

/// For a method of the thread hierarchy, whose levels in view are `levels`.
fn of_threads(name: &str, levels: &[LevelSpec]) -> Option<Range> {
    let sides = |level: &LevelSpec| {
        let fixed =
            |width: &Width| if let Width::Fixed(it) = width { Some(*it as u64) } else { None };
        level.widths.iter().map(fixed).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())
    };
    let size = |levels: &[LevelSpec]| {
        let all = levels.iter().map(sides).collect::<Option<Vec<_>>>()?;
        all.concat().into_iter().try_fold(1, u64::checked_mul)
    };
    Some(match name {
        "rank" => Range::up_to(size(levels)?.checked_sub(1)?),
        "size" => Range::only(size(levels)?),
        "coords" => Range::up_to(sides(&levels[0])?.into_iter().max()?.checked_sub(1)?),
        "scratch" => Range::only(size(&levels[..1])?),
        _ => return None,
    })
}
