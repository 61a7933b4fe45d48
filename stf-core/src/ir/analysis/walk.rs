//! Following a kernel's statements and calls, with what is known of each variable on the way.

use std::collections::{BTreeSet, HashMap};
use std::panic::Location;

use super::hierarchy::Level;
use super::interval::{IntegerType, Operator};
use super::term::{Term, Terms};
use super::value::{Test, Value, integer_type};
use super::{Analysis, Check, Condition, LoopSummary, Obstacle};
use crate::ir::code::Role;
use crate::ir::{
    Expr, Function, Op, Program, Statement, Type, ViewKind, any_expression, for_each_statement,
};

/// Each call is followed anew, which can take exponential time. After this many steps, further
/// calls count as unknown indices.
const MAX_STEPS: usize = 1 << 20;
const TOO_LONG: &str = "code that is too long to analyse";

/// What a gather, an atomic operation or the like counts as. It may well miss the cache.
const SLOW_COST: usize = 100;

pub(super) struct Walker<'a> {
    pub program: &'a Program,
    pub terms: Terms,
    /// Those of a launch. They are left out if its ranks and scratch memory are not to be followed.
    pub levels: Vec<Level>,
    pub conditions: Vec<Condition>,
    pub checks: Vec<Check>,
    /// Each site with one of the `checks` that it has made.
    site_checks: Vec<(usize, usize)>,
    pub loops: Vec<LoopSummary>,
    pub scalar_operations: Vec<Obstacle>,
    pub gathers: Vec<&'static Location<'static>>,
    pub accesses: Vec<ViewAccess>,
    pub tally: Tally,
    has_method_with_effects: bool,
    has_impure_operator: bool,
    pub frame: Frame<'a>,
    steps: usize,
}

/// An index into a view. A `ViewMut`'s own point has no `coords` here.
pub(super) struct ViewAccess {
    pub view: Value,
    pub coords: Vec<Term>,
    pub may_write: bool,
}

/// What some code does.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub cost: usize,
    /// How many elements of a `ViewMut`, or of a row or column, it assigns.
    pub stores: usize,
    pub uses_memory: bool,
    pub reduces_floats: bool,
    /// How often it uses memory that the kernel can write, or a `Reduce`.
    pub effects: usize,
    /// The length of the longest local array that it indexes by anything but a constant.
    pub indexed_items: usize,
}

impl Tally {
    pub fn add_cost(&mut self, operations: usize) {
        self.cost = self.cost.saturating_add(operations);
    }
}

/// One call of a function.
pub(super) struct Frame<'a> {
    pub function: &'a Function,
    /// The variables of which nothing is known: those that can change through a reference, and those
    /// that are given another view. The CPU may look at a view again within one access.
    opaque: BTreeSet<usize>,
    pub state: State,
    /// For each labelled block, the state in which `break`s have left it.
    exits: HashMap<usize, State>,
    result: Value,
    /// Whether the points of a row agree on the condition of the innermost `if`.
    pub is_uniform_branch: bool,
}

/// What is known at one place in a function.
#[derive(Clone)]
pub(super) struct State {
    pub variables: Vec<Value>,
    /// Terms that conditions have narrowed, each with the term to use in its place.
    facts: Vec<(Term, Term)>,
    is_reached: bool,
}

impl Analysis {
    /// `parameters` start with the point or the hierarchy.
    pub fn new(program: &Program, parameters: &[Type]) -> Self {
        let mut walker = Walker::new(program, parameters);
        walker.block(&walker.frame.function.body);
        walker.finish()
    }

    /// Follows the ranks of a launch too, and the functions that a back end calls by itself. It also
    /// returns each site with the position of each check that it makes.
    pub(super) fn of_all_code(
        program: &Program,
        parameters: &[Type],
    ) -> (Self, Vec<(usize, usize)>) {
        let mut walker = Walker::new(program, parameters);
        if let Type::Threads(levels) = &parameters[0] {
            walker.levels = walker.terms.levels(levels);
        }
        if program.spawned.is_empty() {
            walker.block(&walker.frame.function.body);
        }
        let reductions = program.reductions.iter().chain(program.item_reductions.values());
        let reductions = reductions.flat_map(|it| it.functions());
        for index in reductions.chain(program.spawned.iter().map(|it| it.function)) {
            let function = &program.functions[index];
            let arguments = vec![Value::Unknown; function.parameters.len()];
            walker.frame = Frame::new(function, arguments, Vec::new());
            walker.block(&function.body);
        }
        if walker.steps > MAX_STEPS {
            walker.unknown_check(Location::caller(), TOO_LONG, false);
            let unknown = walker.checks.len() - 1;
            walker.site_checks.extend((0..program.sites.len()).map(|site| (site, unknown)));
        }
        let site_checks = std::mem::take(&mut walker.site_checks);
        (walker.finish(), site_checks)
    }
}

impl<'a> Frame<'a> {
    fn new(function: &'a Function, arguments: Vec<Value>, facts: Vec<(Term, Term)>) -> Self {
        let mut variables = vec![Value::Unset; function.variables.len()];
        function.parameters.iter().zip(arguments).for_each(|(&at, value)| variables[at] = value);
        let mut opaque = function.borrowed_variables();
        let is_of_views = |it: &usize| {
            let variable = &function.variables[*it];
            variable.role == Role::Mutable && variable.ty.has_views()
        };
        for_each_statement(&function.body, &mut |statement| {
            if let Statement::Assign(place, _) = statement {
                opaque.extend(place.root().filter(is_of_views));
            }
        });
        Self {
            function,
            opaque,
            state: State { variables, facts, is_reached: true },
            exits: HashMap::new(),
            result: Value::Unset,
            is_uniform_branch: false,
        }
    }
}

impl<'a> Walker<'a> {
    fn new(program: &'a Program, parameters: &[Type]) -> Self {
        let (mut terms, mut leaves) = (Terms::default(), 0);
        let mut arguments = vec![match parameters[0] {
            Type::Point(rank) => {
                Value::integers((0..rank).map(|axis| terms.coordinate(axis, rank)))
            }
            _ => Value::Unknown,
        }];
        arguments.extend(parameters[1..].iter().map(|ty| terms.parameter(ty, &mut leaves)));
        Self {
            program,
            terms,
            levels: Vec::new(),
            conditions: Vec::new(),
            checks: Vec::new(),
            site_checks: Vec::new(),
            loops: Vec::new(),
            scalar_operations: Vec::new(),
            gathers: Vec::new(),
            accesses: Vec::new(),
            tally: Tally::default(),
            has_method_with_effects: false,
            has_impure_operator: false,
            frame: Frame::new(&program.functions[program.kernel], arguments, Vec::new()),
            steps: 0,
        }
    }

    fn finish(self) -> Analysis {
        let Self {
            terms, conditions: mut all, mut checks, loops, scalar_operations, gathers, ..
        } = self;
        for condition in &mut all {
            if let Condition::InView { leaf, axis, index } = *condition
                && let Some((along, offsets)) = terms.as_offset(index)
            {
                *condition = Condition::OffsetInView { leaf, axis, along, offsets };
            }
        }
        let terms = terms.pruned(all.iter_mut().flat_map(Condition::terms_mut).collect());
        let (mut conditions, mut positions) = (Vec::new(), HashMap::new());
        for at in checks.iter_mut().flat_map(|check| &mut check.conditions) {
            *at = *positions.entry(all[*at]).or_insert_with(|| {
                conditions.push(all[*at]);
                conditions.len() - 1
            });
        }
        let cost =
            self.tally.cost.saturating_add(SLOW_COST * (gathers.len() + scalar_operations.len()));
        Analysis {
            terms,
            conditions,
            checks,
            loops,
            scalar_operations,
            gathers,
            cost,
            stores: self.tally.stores,
            is_pointwise: is_pointwise(self.program),
            has_method_with_effects: self.has_method_with_effects,
            has_impure_operator: self.has_impure_operator,
        }
    }

    /// Notes a check, unless it has no conditions and so cannot fail.
    pub fn check(
        &mut self,
        location: &'static Location<'static>,
        subject: &'static str,
        is_uniform: bool,
        conditions: Vec<Condition>,
    ) {
        let first = self.conditions.len();
        self.conditions.extend(conditions);
        let conditions = Vec::from_iter(first..self.conditions.len());
        if !conditions.is_empty() {
            self.checks.push(Check { location, subject, is_uniform, conditions });
        }
    }

    /// Notes that `site` has made the checks from `first` on.
    pub fn note_site(&mut self, site: Option<usize>, first: usize) {
        self.site_checks.extend((first..self.checks.len()).filter_map(|it| Some((site?, it))));
    }

    pub fn block(&mut self, block: &[Statement]) {
        for statement in block {
            if self.frame.state.is_reached {
                self.statement(statement);
            }
        }
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(variable, value) => {
                let value = value.as_ref().map_or(Value::Unset, |value| self.evaluate(value));
                self.frame.state.variables[*variable] = value;
            }
            Statement::Assign(place, value) => {
                let value = self.evaluate(value);
                self.assign(place, &value);
            }
            Statement::Evaluate(value) => {
                self.evaluate(value);
                self.frame.state.is_reached = value.ty != Type::Never;
            }
            Statement::If(condition, yes, no) => self.branch(condition, yes, no),
            Statement::Loop { .. } | Statement::For { .. } => self.repeat(statement),
            Statement::Labelled { label, body } => {
                self.block(body);
                if let Some(exit) = self.frame.exits.remove(label) {
                    self.merge(exit);
                }
            }
            Statement::Break(label) => {
                if let Some(earlier) = self.frame.exits.remove(label) {
                    self.merge(earlier);
                }
                self.frame.exits.insert(*label, self.frame.state.clone());
                self.frame.state.is_reached = false;
            }
            Statement::Continue(_) => self.frame.state.is_reached = false,
            Statement::Return(value) => {
                let value = value.as_ref().map_or(Value::Uniform, |value| self.evaluate(value));
                self.frame.result = self.terms.join(&self.frame.result, &value);
                self.frame.state.is_reached = false;
            }
        }
    }

    fn branch(&mut self, condition: &Expr, yes: &[Statement], no: &[Statement]) {
        if let Op::Constant(bits) = &condition.op {
            return self.block(if bits[0] == 0 { no } else { yes });
        }
        let test = self.evaluate(condition);
        let is_uniform = self.terms.agree_on(&test);
        let outer = std::mem::replace(&mut self.frame.is_uniform_branch, is_uniform);
        let before = self.frame.state.clone();
        self.assume(&test, true);
        self.block(yes);
        let after_yes = std::mem::replace(&mut self.frame.state, before);
        self.assume(&test, false);
        self.block(no);
        let terms = self.terms.definitions.len();
        self.merge(after_yes);
        if !is_uniform {
            self.terms.mark_varying(terms);
        }
        self.frame.is_uniform_branch = outer;
    }

    /// Joins another way to this place.
    fn merge(&mut self, other: State) {
        let own = &mut self.frame.state;
        self.steps += own.variables.len() / 8;
        if !own.is_reached {
            *own = other;
        } else if other.is_reached {
            let shared = own.facts.iter().zip(&other.facts).take_while(|(a, b)| a == b).count();
            own.facts.truncate(shared);
            for (own, other) in own.variables.iter_mut().zip(&other.variables) {
                *own = self.terms.join(own, other);
            }
        }
    }

    /// Goes on in the knowledge that the `bool` has this value.
    fn assume(&mut self, value: &Value, is_true: bool) {
        let Value::Test(test) = value else { return };
        match &test.test {
            Test::Not(inner) => self.assume(inner, !is_true),
            Test::Both(first, second) if is_true => {
                self.assume(first, true);
                self.assume(second, true);
            }
            Test::Both(..) => {}
            &Test::Below(a, b, gap) => {
                let (less, more, gap) = if is_true { (a, b, gap) } else { (b, a, 1 - gap) };
                self.narrow(less, Operator::AtMost(gap), more);
                self.narrow(more, Operator::AtLeast(gap), less);
            }
        }
    }

    fn narrow(&mut self, term: Term, operator: Operator, limit: Term) {
        // Narrowing an extent or an argument would only hide that it has one value.
        if !self.terms.is_fixed(term) {
            let narrowed = self.binary(operator, term, limit);
            self.frame.state.facts.push((term, narrowed));
        }
    }

    /// The term, with all that conditions have shown of it.
    pub fn narrowed(&self, term: Term) -> Term {
        self.frame.state.facts.iter().rfind(|fact| fact.0 == term).map_or(term, |fact| fact.1)
    }

    pub fn binary(&mut self, operator: Operator, first: Term, second: Term) -> Term {
        self.terms.binary(operator, self.narrowed(first), self.narrowed(second))
    }

    pub fn cast(&mut self, term: Term, ty: IntegerType) -> Term {
        if self.terms.ty(term) == ty { term } else { self.terms.cast(self.narrowed(term), ty) }
    }

    /// The term of an integer of that type.
    pub fn integer(&mut self, value: &Value, ty: IntegerType) -> Term {
        match value {
            Value::Integer(term) => *term,
            _ => self.terms.any(ty, *value == Value::Uniform),
        }
    }

    /// The position in a local array that `index` stands for, if that is a constant.
    fn item_position(&mut self, array: &Expr, index: &Value) -> Option<usize> {
        let position = match index {
            Value::Integer(term) => self.terms.constant_range(*term).and_then(|it| it.single()),
            _ => None,
        };
        let is_table =
            array.root().is_none() && array.any(&mut |it| matches!(it.op, Op::Constant(_)));
        if let (None, Type::Array(_, len), false) = (position, &array.ty, is_table) {
            self.tally.indexed_items = self.tally.indexed_items.max(*len);
        }
        position?.try_into().ok()
    }

    fn assign(&mut self, mut place: &Expr, value: &Value) {
        if place.memory().is_some() {
            self.evaluate(place);
            self.tally.stores += 1;
            return;
        }
        let mut path = Vec::new();
        while let Op::Field(_) | Op::Item = place.op {
            path.push(match place.op {
                Op::Field(at) => Some(at),
                _ => {
                    let index = self.evaluate(&place.operands[1]);
                    self.item_position(&place.operands[0], &index)
                }
            });
            place = &place.operands[0];
        }
        path.reverse();
        match place.op {
            Op::Variable(variable) => {
                let own = &mut self.frame.state.variables[variable];
                *own = self.terms.assigned(own, &path, value);
            }
            // What a reference can change is among the `opaque` variables of some frame.
            _ => _ = self.evaluate(place),
        }
    }

    /// An integer always gives a term.
    pub fn evaluate(&mut self, expr: &Expr) -> Value {
        self.steps += 1;
        let operands = Vec::from_iter(expr.operands.iter().map(|it| self.evaluate(it)));
        let value = match &expr.op {
            Op::Constant(numbers) => self.terms.literal(&expr.ty, &mut numbers.iter().copied()),
            Op::Variable(variable) if self.frame.opaque.contains(variable) => Value::Unknown,
            Op::Variable(variable) => self.frame.state.variables[*variable].clone(),
            Op::Field(at) => self.terms.part(&operands[0], Some(*at)),
            Op::Item if matches!(expr.operands[0].ty, Type::Array(..)) => {
                let (terms, is_uniform) =
                    (self.terms.definitions.len(), self.terms.agree_on(&operands[1]));
                let position = self.item_position(&expr.operands[0], &operands[1]);
                let item = self.terms.part(&operands[0], position);
                if !is_uniform {
                    self.terms.mark_varying(terms);
                }
                if item == Value::Uniform { Value::unknown(is_uniform) } else { item }
            }
            Op::Item => {
                self.tally.uses_memory = true;
                self.tally.add_cost(1 + expr.ty.bytes() / 4);
                let is_constant =
                    matches!(expr.operands[0].ty, Type::View { kind: ViewKind::View, .. });
                self.tally.effects += usize::from(!is_constant);
                Value::unknown(is_constant && self.terms.agree_on(&operands[1]))
            }
            // A term stands for one value, and what a `&mut` refers to can change. Its other values are
            // `Unknown` already, since their variables are opaque.
            Op::Address if matches!(operands[0], Value::Integer(_)) => Value::Unknown,
            // While a shared reference lives, what it refers to keeps its value.
            Op::Deref | Op::Address => operands[0].clone(),
            Op::Aggregate if matches!(expr.ty, Type::Array(..)) => self.terms.array(operands),
            Op::Aggregate => Value::parts(operands),
            Op::Variant(_) => self.terms.variant(expr.ty.as_enum().expect("an enum"), operands),
            &Op::Intrinsic { name, site } => {
                self.tally.add_cost(1);
                let location = site.map(|site| self.program.sites[site].location);
                let first = self.checks.len();
                let value = self.intrinsic(name, location, expr, &operands);
                self.note_site(site, first);
                value
            }
            &Op::Call(function) => self.call(function, expr, operands),
        };
        match (integer_type(&expr.ty), value) {
            (Some(ty), value) => Value::Integer(self.integer(&value, ty)),
            (None, Value::Unset) => Value::Unknown,
            (None, value) => value,
        }
    }

    fn call(&mut self, mut function: usize, call: &Expr, mut arguments: Vec<Value>) -> Value {
        let first = call.operands.first().map(|first| &first.op);
        if let Some(Op::Intrinsic { name: "partial", .. }) = first {
            self.tally.effects += 1;
            // Of a `Reduce`, only the operation is the user's code.
            let reduction = self.program.reductions.iter().find(|it| it.add == function);
            function = reduction.map_or(function, |it| it.combine);
            arguments.fill(Value::Unknown);
            self.tally.uses_memory = true;
            self.tally.reduces_floats |= call.operands[1].ty.has_floats();
        }
        if self.steps > MAX_STEPS {
            let location = self.program.sites.first().map_or(Location::caller(), |it| it.location);
            let conditions = vec![Condition::INTO_ANY_VIEW, Condition::Unknown];
            self.check(location, TOO_LONG, false, conditions);
            return Value::Unknown;
        }
        let function = &self.program.functions[function];
        let frame = Frame::new(function, arguments, self.frame.state.facts.clone());
        let (caller, effects) = (std::mem::replace(&mut self.frame, frame), self.tally.effects);
        let checks = self.checks.len();
        self.block(&function.body);
        self.has_impure_operator |=
            function.is_operator && (self.tally.effects > effects || self.checks.len() > checks);
        let is_method =
            function.parameters.first().is_some_and(|&it| function.variables[it].name == "self");
        self.has_method_with_effects |= is_method && self.tally.effects > effects;
        std::mem::replace(&mut self.frame, caller).result
    }
}

/// Whether the kernel's point is the index of every view that has axes, and has no other use.
fn is_pointwise(program: &Program) -> bool {
    let is_point = |value: &Expr| matches!(value.ty, Type::Point(_));
    let is_other_use = &mut |part: &Expr| match (&part.op, &part.operands[..]) {
        (
            Op::Intrinsic { name: "position" | "known_position" | "own_position", .. },
            [bounds, index],
        ) => matches!(bounds.ty, Type::View { rank: 1.., .. }) && !is_point(index),
        (Op::Intrinsic { .. }, operands) => operands.iter().any(|it| it.ty.has_points()),
        _ => false,
    };
    !program.functions.iter().any(|function| any_expression(&function.body, is_other_use))
}
