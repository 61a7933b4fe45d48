//! Taking bounds checks out of loops.
//!
//! A check in a loop costs little itself, but a GPU's compiler moves no load past it, so each turn
//! waits for memory alone. An index that changes by the same step in each turn is in bounds throughout
//! if it is in the first turn and the last. So an innermost `for` loop with such indices gets a test
//! of those two, and a second version without their checks. If the test fails the loop runs as it was
//! written, and faults where it would have. The unchecked version also lists its loads from views, so
//! that a back end can make those of several turns together. A check that is proven needs no test, and
//! a load at an index that was itself loaded is tested for several turns at once.

use std::collections::{BTreeSet, HashMap};

use super::code::Role;
use super::{
    Block, Class, Expr, Function, Op, Program, Site, SiteKind, Statement, Type, Variable, Version,
    any_expression, for_each_mut, for_each_statement,
};

/// An index with more operations keeps its check. Substituting variables could otherwise double its
/// size at each one.
const MAX_INDEX_SIZE: usize = 64;

/// The most bytes of one turn that are loaded ahead, since they have to stay in registers.
const MAX_BYTES_AHEAD: usize = 48;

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

impl Program {
    pub fn version_loops(&mut self) {
        let (mut are_straight, mut accessors) = (Vec::new(), Vec::new());
        for function in &mut self.functions {
            accessors.push(Accessor::of(function));
            let is_straight = |block: &[Statement]| is_straight(block, &self.sites, &are_straight);
            let own = is_straight(&function.body);
            version_function(function, &self.proven_sites, &accessors, &is_straight);
            are_straight.push(own);
        }
    }
}

/// Whether `block` has neither loops nor waits, given the same for each function that it can call.
/// Threads may take different versions of a loop, and must not wait in them.
fn is_straight(block: &[Statement], sites: &[Site], callees: &[bool]) -> bool {
    let mut has_loop = false;
    for_each_statement(block, &mut |statement| {
        has_loop |= matches!(statement, Statement::Loop { .. } | Statement::For { .. });
    });
    let may_wait = &mut |part: &Expr| match part.op {
        Op::Call(function) => !callees[function],
        Op::Intrinsic { site: Some(site), .. } => {
            !matches!(sites[site].kind, SiteKind::Check | SiteKind::Assertion(_))
        }
        _ => false,
    };
    !has_loop && !any_expression(block, may_wait)
}

fn may_end_early(turn: &[Statement]) -> bool {
    let mut jumps = false;
    for_each_statement(turn, &mut |statement| match statement {
        Statement::Break(_) | Statement::Continue(_) | Statement::Return(_) => jumps = true,
        Statement::Evaluate(value) => jumps |= value.ty == Type::Never,
        _ => {}
    });
    jumps
}

fn label_of(statement: &Statement) -> Option<usize> {
    match statement {
        Statement::Loop { label, .. }
        | Statement::For { label, .. }
        | Statement::Labelled { label, .. } => Some(*label),
        _ => None,
    }
}

fn version_function(
    function: &mut Function,
    proven: &BTreeSet<usize>,
    accessors: &[Option<Accessor>],
    is_straight: &dyn Fn(&[Statement]) -> bool,
) {
    let mut labels = 0;
    for_each_statement(&function.body, &mut |statement| {
        labels = label_of(statement).map_or(labels, |label| labels.max(label + 1));
    });
    let borrowed = function.borrowed_variables();
    let mut versioner = Versioner {
        variables: &mut function.variables,
        borrowed,
        proven,
        accessors,
        labels,
        is_straight,
    };
    versioner.block(&mut function.body);
}

/// A function that only reads one element of a view. A loop looks through calls of it.
struct Accessor {
    parameters: Vec<usize>,
    load: Expr,
}

impl Accessor {
    fn of(function: &Function) -> Option<Self> {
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

struct Versioner<'a> {
    variables: &'a mut Vec<Variable>,
    borrowed: BTreeSet<usize>,
    /// The sites of the checks that are known to pass.
    proven: &'a BTreeSet<usize>,
    /// By function.
    accessors: &'a [Option<Accessor>],
    /// The function's own labels are below this. New ones are those plus a multiple of it.
    labels: usize,
    is_straight: &'a dyn Fn(&[Statement]) -> bool,
}

impl Versioner<'_> {
    fn block(&mut self, block: &mut Block) {
        for statement in block {
            match self.versions(statement) {
                Some(versions) => *statement = versions,
                None => statement.parts().1.into_iter().for_each(|inner| self.block(inner)),
            }
        }
    }

    fn versions(&mut self, statement: &Statement) -> Option<Statement> {
        let Statement::For { label, item, over, body, .. } = statement else { return None };
        if matches!(over.ty, Type::Array(..)) || !(self.is_straight)(body) {
            return None;
        }
        // Working out the range may fail, so that is done once, unless it is a constant.
        let is_constant = super::constant_turns(over).is_some();
        let held = Expr::new(Op::Variable(self.variables.len()), Vec::new(), over.ty.clone());
        let range = if is_constant { over.clone() } else { held };

        let mut indices = Indices::new(self, *item, body, range.clone());
        let mut unchecked = body.clone();
        indices.drop_checks(&mut unchecked);
        if !indices.reaches_memory {
            return None;
        }
        let both = |a, b| Expr::apply("and", vec![a, b], Type::Bool);
        let test = indices.tests.iter().cloned().reduce(both);
        let hold = Statement::Let(self.variables.len(), Some(over.clone()));
        if !is_constant {
            self.declare("range", over.ty.clone());
        }
        let mut bytes = 0;
        let loads = self.take_loads(&mut unchecked, &mut bytes, &mut |_, load| {
            let Op::Intrinsic { name: "load_constant", .. } = load.op else { return None };
            indices.expand_place(&load.operands[0])
        });
        // A turn that ends early may be passing over an index that is out of bounds on purpose.
        let (mut gather_tests, may_gather) =
            (Vec::new(), !loads.is_empty() && !may_end_early(body));
        indices.learn_definitions(self, &unchecked);
        let gathers = self.take_loads(&mut unchecked, &mut bytes, &mut |accessors, load| {
            let (place, test) = indices.expand_gather(accessors, load).filter(|_| may_gather)?;
            gather_tests.push(test);
            Some(place)
        });
        self.relabel(*label, &mut unchecked);
        let version = Version {
            test,
            loads,
            gathers,
            gather_tests,
            label: label + self.labels,
            body: unchecked,
        };
        let (label, item, version, body) = (*label, *item, Some(Box::new(version)), body.clone());
        let both = Statement::For { label, item, over: range, version, body };
        if is_constant {
            return Some(both);
        }
        Some(Statement::Labelled { label: label + 2 * self.labels, body: vec![hold, both] })
    }

    fn declare(&mut self, name: &'static str, ty: Type) -> usize {
        self.variables.push(Variable { name, ty, role: Role::Immutable });
        self.variables.len() - 1
    }

    /// Replaces the loads that can be made ahead by variables. `place_of` gives the element that such a
    /// one reads. Those under a condition stay, since they might be rare.
    fn take_loads(
        &mut self,
        body: &mut Block,
        bytes: &mut usize,
        place_of: &mut dyn FnMut(&[Option<Accessor>], &Expr) -> Option<Expr>,
    ) -> Vec<(usize, Expr)> {
        let mut loads = Vec::new();
        for value in body.iter_mut().flat_map(|statement| statement.parts().0) {
            *value = value.replace(&mut |part| {
                let all = Some(*bytes + part.ty.bytes()).filter(|&it| it <= MAX_BYTES_AHEAD)?;
                let place = place_of(self.accessors, part)?;
                let variable = self.declare("loaded", part.ty.clone());
                *bytes = all;
                loads.push((variable, Expr::apply("load_constant", vec![place], part.ty.clone())));
                Some(Expr::new(Op::Variable(variable), Vec::new(), part.ty.clone()))
            });
        }
        loads
    }

    /// Gives the copy of the body of the loop with that `label` labels of its own.
    fn relabel(&self, label: usize, copy: &mut Block) {
        let mut own = BTreeSet::from([label]);
        for_each_statement(copy, &mut |it| own.extend(label_of(it)));
        for_each_mut(copy, &mut |statement| {
            if let Statement::Labelled { label, .. }
            | Statement::Break(label)
            | Statement::Continue(label) = statement
                && own.contains(label)
            {
                *label += self.labels;
            }
        });
    }
}

/// The indices of one loop.
struct Indices {
    item: usize,
    range: Expr,
    /// The immutable variables of the body.
    definitions: HashMap<usize, Expr>,
    /// The variables that can differ from turn to turn.
    changing: BTreeSet<usize>,
    /// The sites of the checks that pass in every turn of the range.
    proven: BTreeSet<usize>,
    /// What must hold for the checks that have been dropped.
    tests: Vec<Expr>,
    /// Whether one of those was of a view or scratch memory, and not just of a local array.
    reaches_memory: bool,
}

impl Indices {
    fn new(versioner: &Versioner<'_>, item: usize, body: &[Statement], range: Expr) -> Self {
        // A proof may rest on a turn having ended early, and then does not cover a load made ahead.
        let proven = if may_end_early(body) { BTreeSet::new() } else { versioner.proven.clone() };
        let (definitions, tests) = Default::default();
        let changing = versioner.borrowed.clone();
        let mut indices =
            Self { item, range, definitions, changing, proven, tests, reaches_memory: false };
        indices.learn_definitions(versioner, body);
        indices
    }

    fn learn_definitions(&mut self, versioner: &Versioner<'_>, body: &[Statement]) {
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

    fn drop_checks(&mut self, body: &mut Block) {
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
    fn expand_place(&self, place: &Expr) -> Option<Expr> {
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
    fn expand_gather(&self, accessors: &[Option<Accessor>], load: &Expr) -> Option<(Expr, Expr)> {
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
            Op::Variable(_) | Op::Constant(_) | Op::Field(_) | Op::Aggregate => true,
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
