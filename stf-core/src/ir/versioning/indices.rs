//! The indices of one loop: which can lose their checks, and which loads can be made ahead.

use std::collections::{BTreeSet, HashMap};

use super::{Versioner, may_end_early};
use crate::ir::code::Role;
use crate::ir::{
    Block, Class, Expr, Function, Op, Statement, Type, for_each_mut, for_each_statement,
};

/// An index with more operations keeps its check. Substituting variables could otherwise double its
/// size at each one.
const MAX_INDEX_SIZE: usize = 64;

/// These cannot fail if they have no site, and depend on nothing but their operands and the thread.
const PURE: [&str; 27] = [
    "add",
    "sub",
    "mul",
    "div",
    "rem",
    "neg",
    "wrapping_add",
    "wrapping_sub",
    "wrapping_mul",
    "shl",
    "shr",
    "bit_and",
    "bit_or",
    "bit_xor",
    "min",
    "max",
    "cast",
    "span",
    "index",
    "offset",
    "coords",
    "len",
    "extents",
    "inner",
    "rank",
    "size",
    "widths",
];

/// A function that only reads one element of a view. A loop looks through calls of it.
pub(super) struct Accessor {
    parameters: Vec<usize>,
    load: Expr,
}

impl Accessor {
    pub fn of(function: &Function) -> Option<Self> {
        let [Statement::Return(Some(load))] = &function.body[..] else { return None };
        matches!(load.op, Op::Intrinsic { name: "load_constant", .. })
            .then(|| Self { parameters: function.parameters.clone(), load: load.clone() })
    }

    fn applied_to(&self, arguments: &[Expr]) -> Expr {
        self.load.replace(&mut |part| {
            let at = self.parameters.iter().position(|&it| part.op == Op::Variable(it))?;
            Some(arguments[at].clone())
        })
    }
}

pub(super) struct Indices {
    item: usize,
    range: Expr,
    /// The immutable variables of the body.
    definitions: HashMap<usize, Expr>,
    /// The variables that can differ from turn to turn.
    changing: BTreeSet<usize>,
    /// The sites of the checks that pass in every turn of the range.
    proven: BTreeSet<usize>,
    /// What must hold for the checks that have been dropped.
    pub tests: Vec<Expr>,
    /// Whether one of those was of a view or scratch memory, and not just of a local array.
    pub reaches_memory: bool,
}

impl Indices {
    pub fn new(versioner: &Versioner<'_>, item: usize, body: &[Statement], range: Expr) -> Self {
        // A proof may rest on a turn having ended early, and then does not cover a load made ahead.
        let proven = if may_end_early(body) { BTreeSet::new() } else { versioner.proven.clone() };
        let (definitions, tests) = Default::default();
        let changing = versioner.borrowed.clone();
        let mut indices =
            Self { item, range, definitions, changing, proven, tests, reaches_memory: false };
        indices.learn_definitions(versioner, body);
        indices
    }

    pub fn learn_definitions(&mut self, versioner: &Versioner<'_>, body: &[Statement]) {
        for_each_statement(body, &mut |statement| match statement {
            Statement::Let(variable, Some(value))
                if versioner.variables[*variable].role != Role::Mutable =>
            {
                self.definitions.insert(*variable, value.clone());
            }
            Statement::Let(variable, _) => _ = self.changing.insert(*variable),
            Statement::Assign(place, _) => self.changing.extend(place.root()),
            _ => {}
        });
    }

    pub fn drop_checks(&mut self, body: &mut Block) {
        for_each_mut(body, &mut |statement| {
            for value in statement.parts().0 {
                *value = value.replace(&mut |part| self.without_check(part));
            }
        });
    }

    /// Adds the test that can stand in for `check`, if there is one.
    fn without_check(&mut self, check: &Expr) -> Option<Expr> {
        let (Op::Intrinsic { name: name @ ("position" | "own_position"), site }, [bounds, index]) =
            (&check.op, &check.operands[..])
        else {
            return None;
        };
        let (bounds, index) = self.expand_access(bounds, index)?;
        let in_turn = |turn| {
            index.replace(&mut |part| {
                (part.op == Op::Variable(self.item))
                    .then(|| Expr::apply(turn, vec![self.range.clone()], part.ty.clone()))
            })
        };
        let (first, second) = (in_turn("first_item"), in_turn("second_item"));
        if *name == "own_position" {
            if index.op != Op::Variable(self.item) {
                return None;
            }
            // All points of a partition belong to one shape, so the first stands for the rest.
            self.tests.push(Expr::apply("is_own", vec![bounds.clone(), first.clone()], Type::Bool));
        }
        self.reaches_memory |= bounds.ty != Type::USIZE;
        let operands = vec![bounds, self.range.clone(), first, second];
        if site.is_none_or(|site| !self.proven.contains(&site)) {
            self.tests.push(Expr::apply("stays_inside", operands, Type::Bool));
        }
        let op = Op::Intrinsic { name: "proven_position", site: *site };
        Some(Expr::new(op, check.operands.clone(), check.ty.clone()))
    }

    /// Expands both, if the bounds stay the same and the index changes by the same step in each turn.
    fn expand_access(&self, bounds: &Expr, index: &Expr) -> Option<(Expr, Expr)> {
        let mut budget = MAX_INDEX_SIZE;
        let (bounds, index) = (self.expand(bounds, &mut budget)?, self.expand(index, &mut budget)?);
        (!self.moves(&bounds) && self.is_affine(&index)).then_some((bounds, index))
    }

    /// Like `expand`, for an element of a view, or a field of one, whose check has been dropped.
    pub fn expand_place(&self, place: &Expr) -> Option<Expr> {
        let operands = match (&place.op, &place.operands[..]) {
            (Op::Field(_), [whole]) => vec![self.expand_place(whole)?],
            (Op::Item, [array, at]) if matches!(at.op, Op::Constant(_)) => {
                vec![self.expand_place(array)?, at.clone()]
            }
            (Op::Item, [view, position]) if matches!(view.ty, Type::View { .. }) => {
                let Op::Intrinsic { name: "proven_position", .. } = position.op else {
                    return None;
                };
                let (view, index) = self.expand_access(view, &position.operands[1])?;
                vec![view.clone(), Expr::new(position.op.clone(), vec![view, index], Type::USIZE)]
            }
            _ => return None,
        };
        Some(Expr::new(place.op.clone(), operands, place.ty.clone()))
    }

    /// For a checked load of a whole element at any index that can be worked out ahead: the element
    /// without its check, and the test that stands in for that.
    pub fn expand_gather(
        &self,
        accessors: &[Option<Accessor>],
        load: &Expr,
    ) -> Option<(Expr, Expr)> {
        let mut budget = MAX_INDEX_SIZE;
        let load = match load.op {
            Op::Intrinsic { name: "load_constant", .. } => load.clone(),
            Op::Call(function) => {
                let accessor = accessors[function].as_ref()?;
                let arguments = load.operands.iter().map(|it| self.expand(it, &mut budget));
                accessor.applied_to(&arguments.collect::<Option<Vec<_>>>()?)
            }
            _ => return None,
        };
        let (Op::Item, [_, position]) = (&load.operands[0].op, &load.operands[0].operands[..])
        else {
            return None;
        };
        let (Op::Intrinsic { name: "position", site }, [view, index]) =
            (&position.op, &position.operands[..])
        else {
            return None;
        };
        if !matches!(view.ty, Type::View { .. }) {
            return None;
        }
        let access = vec![self.expand(view, &mut budget)?, self.expand(index, &mut budget)?];
        let unchecked = Op::Intrinsic { name: "proven_position", site: *site };
        let position = Expr::new(unchecked, access.clone(), Type::USIZE);
        let place = Expr::new(Op::Item, vec![access[0].clone(), position], load.ty.clone());
        Some((place, Expr::apply("is_inside", access, Type::Bool)))
    }

    /// `value` in terms of the item and of what the loop leaves alone, if it can be worked out
    /// before the loop.
    fn expand(&self, value: &Expr, budget: &mut usize) -> Option<Expr> {
        *budget = budget.checked_sub(1)?;
        let is_pure = match &value.op {
            Op::Variable(variable) if self.changing.contains(variable) => false,
            Op::Variable(variable) if self.definitions.contains_key(variable) => {
                return self.expand(&self.definitions[variable], budget);
            }
            Op::Variable(_) | Op::Constant(_) | Op::Field(_) | Op::Aggregate | Op::Variant(_) => {
                true
            }
            Op::Item => matches!(value.operands[1].op, Op::Constant(_)),
            Op::Intrinsic { name, site: None } => PURE.contains(name),
            Op::Intrinsic { .. } => value.constant_level().is_some(),
            Op::Deref | Op::Address | Op::Call(_) => false,
        };
        if !is_pure || value.ty.is_of_a_scope() {
            return None;
        }
        let operands = value.operands.iter().map(|operand| self.expand(operand, budget));
        Some(Expr::new(value.op.clone(), operands.collect::<Option<_>>()?, value.ty.clone()))
    }

    fn moves(&self, value: &Expr) -> bool {
        value.any(&mut |part| part.op == Op::Variable(self.item))
    }

    /// Whether each turn adds the same to `value`, modulo 2^64. Narrower arithmetic could wrap on
    /// the way, which the items of a range themselves do not.
    fn is_affine(&self, value: &Expr) -> bool {
        let is_wide = value.ty.number().is_some_and(|it| it.bytes == 8 && it.class != Class::Real);
        let moving = value.operands.iter().filter(|operand| self.moves(operand)).count();
        let keeps_steps = match value.op {
            _ if moving == 0 => return true,
            Op::Intrinsic {
                name: "add" | "sub" | "neg" | "wrapping_add" | "wrapping_sub", ..
            } => is_wide,
            Op::Intrinsic { name: "mul" | "wrapping_mul" | "cast", .. } => is_wide && moving == 1,
            Op::Intrinsic { name: "index" | "offset", .. } | Op::Aggregate => true,
            _ => false,
        };
        keeps_steps && value.operands.iter().all(|operand| self.is_affine(operand))
    }
}
