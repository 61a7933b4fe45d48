//! What the analysis knows of each built-in operation, and of the checks that it makes.

use std::panic::Location;
use std::rc::Rc;

use super::interval::{IntegerType, Interval, Operator};
use super::term::{Formula, Term, Terms};
use super::value::{SubView, Test, Value, integer_type};
use super::walk::{ViewAccess, Walker};
use super::{Condition, Obstacle};
use crate::ir::{Expr, Op, Type, ViewKind};

const I64: IntegerType = IntegerType::I64;
const USIZE: IntegerType = IntegerType::USIZE;

type Site = &'static Location<'static>;

impl Walker<'_> {
    /// `values` are those of the operands of `call`.
    pub fn intrinsic(
        &mut self,
        name: &str,
        site: Option<Site>,
        call: &Expr,
        values: &[Value],
    ) -> Value {
        if let Some(value) = self.of_threads(name, call, values) {
            return value;
        }
        // A launch checks that a point is from a partition of the view that it indexes.
        if let (Some(site), "own_position" | "own_row" | "own_column", [_, ..]) =
            (site, name, &self.levels[..])
        {
            self.unknown_check(site, "a point", false);
        }
        let is_uniform = values.iter().all(|value| self.terms.agree_on(value));
        if matches!(name, "rem" | "rem_euclid" | "div_euclid")
            && call.ty.has_floats()
            && !is_uniform
        {
            let cause = "it takes a remainder of floats";
            self.scalar_operations.push(Obstacle { location: None, cause });
        }
        let known = match (site, name) {
            (Some(site), "position" | "known_position" | "own_position" | "locate") => {
                self.index(name, site, call, values)
            }
            (Some(site), _) => {
                self.fallible(name, site, call, values, is_uniform);
                self.operation(name, call, values)
            }
            (None, _) => self.operation(name, call, values),
        };
        known.unwrap_or(Value::unknown(is_uniform))
    }

    pub fn unknown_check(&mut self, site: Site, subject: &'static str, is_uniform: bool) {
        self.check(site, subject, is_uniform, vec![Condition::Unknown]);
    }

    /// The condition that `first <= second`, unless constants decide that.
    fn ordered(&self, first: Term, second: Term) -> Option<Condition> {
        let (first, second) = (self.narrowed(first), self.narrowed(second));
        let ranges = self.terms.constant_range(first).zip(self.terms.constant_range(second));
        ranges.is_none_or(|(a, b)| a.high > b.low).then_some(Condition::Ordered(first, second))
    }

    /// The same for `position < len`.
    fn below(&mut self, position: Term, len: Term) -> Option<Condition> {
        match self.terms.constant_range(len) {
            Some(Interval { low: 1.., .. }) => {
                let one = self.terms.constant(1, USIZE);
                let last = self.binary(Operator::Sub, len, one);
                self.ordered(position, last)
            }
            Some(_) => Some(Condition::Unknown),
            None => Some(Condition::InSlice { index: self.narrowed(position), len }),
        }
    }

    fn fallible(
        &mut self,
        name: &str,
        site: Site,
        call: &Expr,
        values: &[Value],
        is_uniform: bool,
    ) {
        let (subject, checked) = match name {
            "own_row" | "own_column" | "sync" => return,
            _ if call.operands.first().is_some_and(|it| it.ty == Type::Warp) => return,
            // As a check, it keeps the points in their order: out of lockstep, gangs and slabs.
            "print" => return self.unknown_check(site, "the limit on printing", false),
            "assertion" => {
                return self.unknown_check(
                    site,
                    "an assertion or an `unwrap`",
                    self.frame.is_uniform_branch,
                );
            }
            "div" | "rem" | "div_euclid" | "rem_euclid" | "div_ceil" | "is_multiple_of" => {
                let is_constant = matches!(values[1], Value::Integer(it) if self.terms.constant_range(it).is_some_and(|it| it.single().is_some()));
                if !is_uniform && !is_constant {
                    let cause = "it divides integers by a value that is no constant";
                    self.scalar_operations.push(Obstacle { location: Some(site), cause });
                }
                ("a divisor", 1)
            }
            "step_by" => ("a step", 1),
            "ilog2" => ("the operand of `ilog2`", 0),
            "clamp" => ("the bounds of `clamp`", 1),
            _ => return self.unknown_check(site, "the operands of a method", is_uniform),
        };
        let is_uniform = values[checked..].iter().all(|value| self.terms.agree_on(value));
        let condition = match values[checked..] {
            [Value::Integer(low), Value::Integer(high)] => self.ordered(low, high),
            [Value::Integer(positive)] => {
                let one = self.terms.constant(1, self.terms.ty(positive));
                self.ordered(one, positive)
            }
            _ => (!are_ordered_floats(&call.operands[checked..])).then_some(Condition::Unknown),
        };
        self.check(site, subject, is_uniform, Vec::from_iter(condition));
    }

    fn index(&mut self, name: &str, site: Site, call: &Expr, values: &[Value]) -> Option<Value> {
        let ([bounds, index], index_type) = (values.as_array()?, &call.operands[1].ty);
        let (rank, kind) = match call.operands[0].ty {
            Type::View { rank, kind, .. } => (rank, kind),
            Type::SubView { rank, .. } => {
                return self.locate(site, bounds, index, index_type, rank);
            }
            Type::Number(_) => {
                let (len, position) = (self.integer(bounds, USIZE), self.integer(index, USIZE));
                let condition = self.below(position, len);
                let is_uniform = self.terms.is_uniform(position);
                self.check(
                    site,
                    "an index of a local array",
                    is_uniform,
                    Vec::from_iter(condition),
                );
                return Some(index.clone());
            }
            Type::Scratch(_, rank) => {
                let mut conditions = Vec::new();
                for (axis, at) in self.coords(index, index_type, rank).into_iter().enumerate() {
                    let position = self.cast(at, USIZE);
                    conditions.extend(match self.terms.part(bounds, Some(axis)) {
                        Value::Integer(extent) => self.below(position, extent),
                        _ => Some(Condition::Unknown),
                    });
                }
                self.check(site, "an index of scratch memory", false, conditions);
                return None;
            }
            ref other => unreachable!("an index into {other:?}"),
        };
        let cause = match kind {
            ViewKind::Shared => Some("it uses a `Shared`, one number at a time"),
            ViewKind::Atomic => Some("it makes an atomic operation"),
            ViewKind::View | ViewKind::ViewMut => None,
        };
        self.scalar_operations.extend(cause.map(|cause| Obstacle { location: Some(site), cause }));
        // Submission has checked the points of a `ViewMut`.
        if name == "own_position" {
            self.accesses.push(ViewAccess {
                view: bounds.clone(),
                coords: Vec::new(),
                may_write: true,
            });
        } else {
            let coords = self.coords(index, index_type, rank);
            let is_uniform = |term: &Term| self.terms.is_uniform(*term);
            if let Some((last, others)) = coords.split_last()
                && !(others.iter().all(is_uniform)
                    && (is_uniform(last) || self.terms.is_consecutive(*last)))
            {
                self.gathers.push(site);
            }
            let may_write = kind != ViewKind::View;
            self.accesses.push(ViewAccess {
                view: bounds.clone(),
                coords: coords.clone(),
                may_write,
            });
            let conditions = match bounds {
                Value::View(leaves) => Vec::from_iter(leaves.iter().flat_map(|&leaf| {
                    let indices = coords.iter().map(|&index| self.narrowed(index)).enumerate();
                    let terms = &self.terms;
                    indices.map(move |(axis, index)| match terms.is_unbounded(index) {
                        true => Condition::UnknownIndex { leaf_axis: Some((leaf, axis)) },
                        false => Condition::InView { leaf, axis, index },
                    })
                })),
                _ => vec![Condition::INTO_ANY_VIEW; rank.min(1)],
            };
            self.check(site, "an index", self.terms.agree_on(index), conditions);
        }
        None
    }

    /// The index of the whole view that an index of a sub-view stands for.
    fn locate(
        &mut self,
        site: Site,
        sub: &Value,
        index: &Value,
        ty: &Type,
        rank: usize,
    ) -> Option<Value> {
        let Value::SubView(sub) = sub else {
            self.check(site, "an index", false, vec![Condition::INTO_ANY_VIEW]);
            return None;
        };
        let (coords, mut located) = (self.coords(index, ty, rank), sub.origin.clone());
        for (axis, &index) in (sub.first_axis..).zip(&coords) {
            located[axis] = self.binary(Operator::Add, located[axis], index);
        }
        let inside = coords.iter().zip(&sub.extents).filter(|_| sub.is_slice);
        let inside =
            inside.map(|(&index, &len)| Condition::InSlice { index: self.narrowed(index), len });
        self.check(site, "an index", self.terms.agree_on(index), inside.collect());
        Some(Value::integers(located))
    }

    /// The coordinates that an index or an offset stands for.
    fn coords(&mut self, value: &Value, ty: &Type, rank: usize) -> Vec<Term> {
        let coordinate = |axis| {
            let (part, ty) = match ty {
                Type::Number(_) => (value.clone(), integer_type(ty)),
                Type::Array(item, _) => (self.terms.part(value, Some(axis)), integer_type(item)),
                _ => (self.terms.part(value, Some(axis)), None),
            };
            let term = self.integer(&part, ty.unwrap_or(I64));
            self.cast(term, I64)
        };
        (0..rank).map(coordinate).collect()
    }

    /// The start and the extents of a shape.
    pub fn shape(&mut self, shape: &Value, rank: usize) -> (Vec<Term>, Vec<Term>) {
        let [start, extents] = [(0, I64), (1, USIZE)].map(|(field, ty)| {
            let all = self.terms.part(shape, Some(field));
            Vec::from_iter((0..rank).map(|axis| {
                let part = self.terms.part(&all, Some(axis));
                self.integer(&part, ty)
            }))
        });
        (start, extents)
    }

    /// The extents of a view, a sub-view or a shape.
    fn extents(&mut self, value: &Value, ty: &Type) -> Option<Vec<Term>> {
        Some(match (value, ty) {
            (Value::View(leaves), Type::View { rank, .. }) => {
                Vec::from_iter((0..*rank).map(|axis| {
                    let extent =
                        |&leaf: &usize| self.terms.leaf(Formula::Extent { leaf, axis }, USIZE);
                    let all = Vec::from_iter(leaves.iter().map(extent));
                    all[1..].iter().fold(all[0], |a, &b| self.terms.binary(Operator::Either, a, b))
                }))
            }
            (Value::SubView(sub), _) => sub.extents.clone(),
            (_, Type::Shape(rank)) => self.shape(value, *rank).1,
            _ => return None,
        })
    }

    fn operation(&mut self, name: &str, call: &Expr, values: &[Value]) -> Option<Value> {
        let (first, ty) = (values.first()?, &call.operands[0].ty);
        match (name, ty) {
            ("repeat", _) => {
                let Type::Array(_, len) = call.ty else { return None };
                Some(Terms::repeated(first.clone(), len))
            }
            ("new", _) if matches!(call.ty, Type::Shape(_)) => self.new_shape(first, ty),
            (_, Type::Number(_)) => self.arithmetic(name, values, integer_type(&call.ty)),
            (_, Type::Bool) => self.logic(name, values, integer_type(&call.ty)),
            ("coords", Type::Point(_) | Type::Coord(_)) => Some(first.clone()),
            ("index", Type::Point(_) | Type::Coord(_)) => {
                let coordinate = self.coords(first, ty, 1)[0];
                Some(Value::Integer(self.cast(coordinate, USIZE)))
            }
            ("offset", &(Type::Point(rank) | Type::Coord(rank))) => {
                let from = self.coords(first, ty, rank);
                let pairs =
                    from.into_iter().zip(self.coords(&values[1], &call.operands[1].ty, rank));
                Some(Value::integers(pairs.map(|(from, by)| self.binary(Operator::Add, from, by))))
            }
            // The CPU's loops count their turns by the range as it is written.
            ("step_by", Type::Span(_)) if !self.levels.is_empty() => {
                self.stepped(values).or(Some(first.clone()))
            }
            ("range_len", Type::Span(_)) => {
                let Value::Range(_, start, end) = *first else { return None };
                Some(Value::Integer(self.binary(Operator::Excess, end, start)))
            }
            ("range_item", _) => {
                let [Value::Range(operator, start, end), Value::Integer(at)] = *values else {
                    return None;
                };
                Some(Value::Integer(if matches!(ty, Type::Span(_)) {
                    let at = self.cast(at, self.terms.ty(start));
                    self.binary(Operator::Add, start, at)
                } else {
                    self.binary(operator, start, end)
                }))
            }
            (_, &Type::Scratch(_, rank)) => self.of_scratch(name, first, rank),
            ("rev" | "step_by", Type::Span(_) | Type::Steps(_)) => Some(first.clone()),
            ("contains", Type::Span(_)) => {
                let [Value::Range(_, start, end), Value::Integer(item)] = *values else {
                    return None;
                };
                let tests = (Test::Below(start, item, 0), Test::Below(item, end, 1));
                Some(Value::test(Test::Both(Value::test(tests.0), Value::test(tests.1))))
            }
            ("start", Type::Shape(_)) => Some(self.terms.part(first, Some(0))),
            (_, Type::View { .. } | Type::SubView { .. } | Type::Shape(_)) => {
                self.geometry(name, call, values)
            }
            _ => None,
        }
    }

    /// A range of `usize`s that ends at its last step, which for whole tiles is a tile before its end.
    fn stepped(&mut self, values: &[Value]) -> Option<Value> {
        let [Value::Range(Operator::Until, start, end), Value::Integer(step)] = *values else {
            return None;
        };
        let is_fixed = self.terms.is_fixed(start) && self.terms.is_fixed(step);
        if self.terms.ty(start) != USIZE || !is_fixed {
            return None;
        }
        let one = self.terms.constant(1, USIZE);
        let len = self.binary(Operator::Excess, end, start);
        let room = self.binary(Operator::Excess, len, one);
        let steps = self.binary(Operator::Div, room, step);
        let reach = self.binary(Operator::Mul, steps, step);
        Some(Value::Range(Operator::Through, start, self.binary(Operator::Add, start, reach)))
    }

    /// The methods that views, sub-views and shapes have.
    fn geometry(&mut self, name: &str, call: &Expr, values: &[Value]) -> Option<Value> {
        let extents = self.extents(&values[0], &call.operands[0].ty)?;
        let (zero, rank) = (self.terms.constant(0, I64), extents.len());
        let whole = || SubView {
            view: values[0].clone(),
            origin: vec![zero; rank],
            first_axis: 0,
            extents: extents.clone(),
            is_slice: false,
        };
        let sub = match (name, &call.ty) {
            ("extents", _) => return Some(Value::integers(extents)),
            ("shape", _) => {
                return Some(Value::parts([vec![zero; rank], extents].map(Value::integers)));
            }
            // That of a shape or a slice saturates, where a product would wrap.
            ("len", _) if rank == 1 || matches!(call.operands[0].ty, Type::View { .. }) => {
                let product = extents.into_iter().reduce(|a, b| self.binary(Operator::Mul, a, b));
                return product.map(Value::Integer);
            }
            ("whole_view", _) => {
                let Value::SubView(sub) = &values[0] else { return None };
                return Some(sub.view.clone());
            }
            ("row" | "own_row", Type::SubView { rank: kept, .. }) => {
                let mut origin = self.coords(&values[1], &call.operands[1].ty, rank - kept);
                origin.resize(rank, zero);
                let extents = extents[rank - kept..].to_vec();
                SubView { origin, first_axis: rank - kept, extents, ..whole() }
            }
            ("column" | "own_column", Type::SubView { rank: kept, .. }) => {
                let index = self.coords(&values[1], &call.operands[1].ty, rank - kept);
                let origin = [vec![zero; *kept], index].concat();
                SubView { origin, extents: extents[..*kept].to_vec(), ..whole() }
            }
            ("slice", _) => {
                let mut sub =
                    if let Value::SubView(sub) = &values[0] { (**sub).clone() } else { whole() };
                let (start, extents) = self.shape(&values[1], rank);
                for (axis, start) in (sub.first_axis..).zip(start) {
                    sub.origin[axis] = self.binary(Operator::Add, sub.origin[axis], start);
                }
                SubView { extents, is_slice: true, ..sub }
            }
            _ => return None,
        };
        Some(Value::SubView(Rc::new(sub)))
    }

    pub fn new_shape(&mut self, bounds: &Value, ty: &Type) -> Option<Value> {
        let axes = match ty {
            Type::Shape(_) => return Some(bounds.clone()),
            Type::Array(_, len) => {
                (0..*len).map(|axis| self.terms.part(bounds, Some(axis))).collect()
            }
            _ => vec![bounds.clone()],
        };
        let (mut starts, mut extents) = (Vec::new(), Vec::new());
        for axis in axes {
            let (start, extent) = match axis {
                Value::Integer(len) => (self.terms.constant(0, I64), self.cast(len, USIZE)),
                Value::Range(Operator::Until, start, end) => {
                    (self.saturated(start), self.binary(Operator::Excess, end, start))
                }
                _ => return None,
            };
            starts.push(start);
            extents.push(extent);
        }
        Some(Value::parts([starts, extents].map(Value::integers)))
    }

    /// The start of a range as a coordinate, which is at most `i64::MAX`.
    fn saturated(&mut self, mut start: Term) -> Term {
        if self.terms.ty(start) == USIZE {
            let most = self.terms.constant(i64::MAX.into(), USIZE);
            start = self.binary(Operator::Min, start, most);
        }
        self.cast(start, I64)
    }

    fn logic(
        &mut self,
        name: &str,
        values: &[Value],
        result: Option<IntegerType>,
    ) -> Option<Value> {
        let not = |value: &Value| Value::test(Test::Not(value.clone()));
        Some(match (name, values) {
            ("invert", [a]) => not(a),
            ("and" | "bit_and", [a, b]) => Value::test(Test::Both(a.clone(), b.clone())),
            ("or" | "bit_or", [a, b]) => not(&Value::test(Test::Both(not(a), not(b)))),
            ("cast", _) => {
                let result = result?;
                let [no, yes] = [0, 1].map(|value| self.terms.constant(value, result));
                Value::Integer(self.binary(Operator::Either, no, yes))
            }
            _ => return None,
        })
    }

    fn arithmetic(
        &mut self,
        name: &str,
        values: &[Value],
        result: Option<IntegerType>,
    ) -> Option<Value> {
        let term =
            |at: usize| if let Value::Integer(it) = values.get(at)? { Some(*it) } else { None };
        let (a, b) = (term(0)?, term(1));
        let ty = self.terms.ty(a);
        let below = |a, b, gap| Value::test(Test::Below(a, b, gap));
        let equal = |a, b| Value::test(Test::Both(below(a, b, 0), below(b, a, 0)));
        let (operator, first, second) = match name {
            "span" => return Some(Value::Range(Operator::Until, a, b?)),
            "inclusive" => return Some(Value::Range(Operator::Through, a, b?)),
            "lt" => return Some(below(a, b?, 1)),
            "le" => return Some(below(a, b?, 0)),
            "gt" => return Some(below(b?, a, 1)),
            "ge" => return Some(below(b?, a, 0)),
            "eq" => return Some(equal(a, b?)),
            "ne" => return Some(Value::test(Test::Not(equal(a, b?)))),
            "cast" => return Some(Value::Integer(self.cast(a, result?))),
            "add" | "wrapping_add" => (Operator::Add, a, b?),
            "sub" | "wrapping_sub" => (Operator::Sub, a, b?),
            "mul" | "wrapping_mul" => (Operator::Mul, a, b?),
            "neg" | "wrapping_neg" => (Operator::Sub, self.terms.constant(0, ty), a),
            "div" => (Operator::Div, a, b?),
            "div_euclid" => (Operator::DivEuclid, a, b?),
            "rem" => (Operator::Rem, a, b?),
            "rem_euclid" => (Operator::RemEuclid, a, b?),
            "min" => (Operator::Min, a, b?),
            "max" => (Operator::Max, a, b?),
            "clamp" => (Operator::Min, self.binary(Operator::Max, a, b?), term(2)?),
            "saturating_sub" if ty == USIZE => (Operator::Excess, a, b?),
            "bit_and" => (Operator::BitAnd, a, b?),
            "shr" => (Operator::ShiftRight, a, b?),
            "bit_or" => (Operator::BitOr, a, b?),
            "bit_xor" => (Operator::BitXor, a, b?),
            "invert" => (Operator::Sub, self.terms.constant(ty.wrap(u64::MAX), ty), a),
            "div_ceil" => (Operator::DivCeil, a, b?),
            "abs" if ty.is_signed => {
                let zero = self.terms.constant(0, ty);
                (Operator::Max, a, self.binary(Operator::Sub, zero, a))
            }
            "next_power_of_two" => {
                let value = u64::try_from(self.terms.constant_range(a)?.single()?).ok()?;
                let power = ty.wrap(value.checked_next_power_of_two()?);
                return (power > 0).then(|| Value::Integer(self.terms.constant(power, ty)));
            }
            // A product keeps the linear form.
            "shl" => {
                let one = self.terms.constant(1, ty);
                (Operator::Mul, a, self.binary(Operator::ShiftLeft, one, b?))
            }
            _ => return None,
        };
        Some(Value::Integer(self.binary(operator, first, second)))
    }
}

/// Whether these are two constant floats, the lesser first.
fn are_ordered_floats(bounds: &[Expr]) -> bool {
    let float = |bound: &Expr| match (&bound.op, bound.ty.bytes()) {
        (Op::Constant(bits), 4) => f32::from_bits(bits[0] as u32).into(),
        (Op::Constant(bits), 8) => f64::from_bits(bits[0]),
        _ => f64::NAN,
    };
    matches!(bounds, [low, high] if float(low) <= float(high))
}
