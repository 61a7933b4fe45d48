//! The ranks, sizes and scratch memory of a `launch`, as terms.

use super::interval::{IntegerType, Operator};
use super::term::{Formula, Term, Terms};
use super::value::Value;
use super::walk::Walker;
use crate::hierarchy::{LevelSpec, Width};
use crate::ir::{Expr, Op, Type};

const USIZE: IntegerType = IntegerType::USIZE;

/// One level of the kernel's hierarchy. Each term is made once, so that a condition on it holds for
/// all its uses.
pub(super) struct Level {
    widths: Vec<Term>,
    coords: Vec<Term>,
    /// How many widths the launch gives to this level and those outside it.
    given_widths: usize,
    /// The thread's rank and the size, over the levels from this one to each that is further in.
    spans: Vec<(Term, Term)>,
}

impl Terms {
    pub(super) fn levels(&mut self, specs: &[LevelSpec]) -> Vec<Level> {
        let (zero, mut given) = (self.constant(0, USIZE), 0..);
        let mut levels = Vec::<Level>::new();
        for spec in specs {
            let mut widths = Vec::from_iter(spec.widths.iter().map(|width| match *width {
                Width::Fixed(width) => self.constant(width as i128, USIZE),
                Width::AtLaunch => self.leaf(Formula::Width(given.next().unwrap_or(0)), USIZE),
            }));
            if widths.is_empty() {
                widths.push(self.any(USIZE, true));
            }
            let size = widths[1..].iter().fold(widths[0], |a, &b| self.binary(Operator::Mul, a, b));
            let coords =
                Vec::from_iter(widths.iter().map(|&it| self.binary(Operator::Until, zero, it)));
            let member = match coords[..] {
                [only] => only,
                _ => self.binary(Operator::Until, zero, size),
            };
            for Level { spans, .. } in &mut levels {
                let (rank, outer_size) = spans[spans.len() - 1];
                let first = self.binary(Operator::Mul, rank, size);
                let rank = self.binary(Operator::Add, first, member);
                spans.push((rank, self.binary(Operator::Mul, outer_size, size)));
            }
            levels.push(Level {
                widths,
                coords,
                given_widths: given.start,
                spans: vec![(member, size)],
            });
        }
        levels
    }
}

impl Walker<'_> {
    /// The result of a method of a group of threads, if it is known and the call cannot fail.
    pub fn of_threads(&mut self, name: &str, call: &Expr, values: &[Value]) -> Option<Value> {
        let Type::Threads(specs) = &call.operands.first()?.ty else { return None };
        let level = &self.levels[self.levels.len().checked_sub(specs.len())?];
        let all = level.spans[specs.len() - 1];
        Some(match (name, &call.ty) {
            ("rank", _) => Value::Integer(all.0),
            ("size", _) => Value::Integer(all.1),
            ("rank_at", _) => Value::Integer(level.spans[call.constant_level()?].0),
            ("size_at", _) => Value::Integer(level.spans[call.constant_level()?].1),
            ("coords", &Type::Array(_, len)) if len == level.coords.len() => {
                Value::integers(level.coords.clone())
            }
            ("widths", &Type::Array(_, len)) if len == level.widths.len() => {
                Value::integers(level.widths.clone())
            }
            // Scratch memory is known by its extents.
            ("scratch", _) => match &values[2..] {
                [] => Value::integers([level.spans[0].1]),
                extents => Value::parts(extents.iter().cloned()),
            },
            // A proof is given these after the widths.
            ("dynamic_extent", _) => {
                let Op::Constant(axis) = &call.operands[1].op else { return None };
                let at = self.levels.last()?.given_widths + axis[0] as usize;
                Value::Integer(self.terms.leaf(Formula::Width(at), USIZE))
            }
            // A thread's part is known by the whole shape.
            ("partition", Type::Points(item)) => {
                let (Type::Point(rank) | Type::Coord(rank)) = **item else { return None };
                if specs.iter().filter_map(|it| it.partitioner?.axis).any(|axis| axis >= rank) {
                    return None;
                }
                self.new_shape(&values[1], &call.operands[1].ty).unwrap_or(Value::Unknown)
            }
            _ => return None,
        })
    }

    /// The result of a method of a scratch buffer with `rank` axes, if it is known.
    pub fn of_scratch(&mut self, name: &str, scratch: &Value, rank: usize) -> Option<Value> {
        let extent = |axis| match self.terms.part(scratch, Some(axis)) {
            Value::Integer(extent) => Some(extent),
            _ => None,
        };
        let extents = (0..rank).map(extent).collect::<Option<Vec<_>>>()?;
        match name {
            "extents" => Some(Value::integers(extents)),
            "shape" => {
                let start = vec![self.terms.constant(0, IntegerType::I64); rank];
                Some(Value::parts([start, extents].map(Value::integers)))
            }
            "len" => {
                let len = extents.into_iter().reduce(|a, b| self.binary(Operator::Mul, a, b));
                len.map(Value::Integer)
            }
            _ => None,
        }
    }
}
