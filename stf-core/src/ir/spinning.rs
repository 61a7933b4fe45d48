//! Finding the loops in which a thread may be waiting for another.
//!
//! Such a loop ends on a value that it reads from memory which other threads write. A loop that is
//! wrongly taken for one only runs slower, so the analysis leans that way. It does rule out the
//! common loops that wait for nobody: searches, retries of an update, and drawing tickets.

use std::collections::BTreeSet;

use super::{Expr, Op, Program, SiteKind, Statement, Type, ViewKind, for_each_statement};

/// Whom the threads of a kernel may spin for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spinning {
    #[default]
    Never,
    /// Each such loop has a barrier, at which the other threads of the block get their turn.
    ForOtherBlocks,
    ForAnyThread,
}

impl Program {
    /// `con_depth` is the number of levels from the outermost `con` one inwards.
    pub(super) fn find_spinning(&self, con_depth: usize) -> Spinning {
        let mut analysis = Analysis { program: self, con_depth, callees: Vec::new() };
        let mut spinning = Spinning::Never;
        for function in &self.functions {
            for_each_statement(&function.body, &mut |statement| {
                if let Statement::Loop { label, body, .. } = statement {
                    spinning = spinning.max(analysis.of_loop(*label, body));
                }
            });
            analysis.callees.push(analysis.of_block(&function.body));
        }
        spinning
    }
}

/// What some code does, with all that it calls.
#[derive(Clone, Copy, Default)]
struct Summary {
    /// It has an atomic or remote operation whose result can show another thread's progress.
    polls: bool,
    /// It has a `fetch_add` or a `fetch_sub`. Each alone only counts, but both make a semaphore.
    adds: bool,
    subtracts: bool,
    /// It has a plain read of `Shared` data or scratch memory.
    reads: bool,
    /// How many levels its widest barrier has in view, or 0.
    barrier_depth: usize,
}

impl Summary {
    fn include(&mut self, other: Self) {
        self.polls |= other.polls;
        self.adds |= other.adds;
        self.subtracts |= other.subtracts;
        self.reads |= other.reads;
        self.barrier_depth = self.barrier_depth.max(other.barrier_depth);
    }
}

struct Analysis<'a> {
    program: &'a Program,
    con_depth: usize,
    callees: Vec<Summary>,
}

impl Analysis<'_> {
    fn of_loop(&self, label: usize, body: &[Statement]) -> Spinning {
        let whole = self.of_block(body);
        let is_semaphore = whole.adds && whole.subtracts;
        if whole.barrier_depth >= self.con_depth {
            return Spinning::Never;
        }
        let mut flow = DataFlow::default();
        flow.collect(body, &mut vec![], &mut vec![label], label);
        let polls = |value: &Expr| {
            let Summary { polls, adds, subtracts, .. } = self.of_operation(value);
            polls || (is_semaphore && (adds || subtracts))
        };
        let reads = |value: &Expr| self.of_operation(value).reads;
        if whole.barrier_depth > 0 {
            // One thread may look, and tell the rest through memory, so any read can be the news.
            let is_news = |value: &Expr| polls(value) || reads(value);
            let waits = flow.exit_tests.iter().any(|test| flow.depends(test, &is_news, true));
            return if waits { Spinning::ForOtherBlocks } else { Spinning::Never };
        }
        if flow.is_retry(body) {
            return Spinning::Never;
        }
        let advancing = flow.advancing();
        let advances =
            |value: &Expr| matches!(value.op, Op::Variable(it) if advancing.contains(&it));
        // Plain reads are no way to wait, so they count only where nothing else can end the test.
        let waits = |test: &&Expr| {
            flow.depends(test, &polls, true)
                || (flow.depends(test, &reads, true) && !flow.depends(test, &advances, false))
        };
        if flow.exit_tests.iter().any(waits) { Spinning::ForAnyThread } else { Spinning::Never }
    }

    fn of_block(&self, block: &[Statement]) -> Summary {
        let mut summary = Summary::default();
        for_each_statement(block, &mut |statement| {
            for value in statement.contents().0 {
                value.any(&mut |part| {
                    summary.include(self.of_operation(part));
                    false
                });
            }
        });
        summary
    }

    /// Leaves out its operands.
    fn of_operation(&self, value: &Expr) -> Summary {
        let nothing = Summary::default();
        match value.op {
            Op::Call(function) => self.callees[function],
            Op::Intrinsic { site: Some(site), .. } => match self.program.sites[site].kind {
                SiteKind::Barrier(barrier_depth) => Summary { barrier_depth, ..nothing },
                kind => Summary { polls: kind == SiteKind::Remote, ..nothing },
            },
            Op::Intrinsic { name, site: None } => {
                let is_zero = |operand: &Expr| operand.op == Op::Constant(vec![0]);
                match name {
                    "load" if !is_atomic_load(value) => Summary { reads: true, ..nothing },
                    "fetch_add" | "fetch_sub" if !is_zero(&value.operands[1]) => Summary {
                        adds: name == "fetch_add",
                        subtracts: name == "fetch_sub",
                        ..nothing
                    },
                    "load" | "swap" | "compare_and_swap" => Summary { polls: true, ..nothing },
                    _ => Summary { polls: name.starts_with("fetch_"), ..nothing },
                }
            }
            _ => nothing,
        }
    }
}

/// A plain read is a `load` too: of a `Shared`, or with the scratch memory as its first operand.
fn is_atomic_load(load: &Expr) -> bool {
    let is_shared = |memory: &Expr| matches!(memory.ty, Type::View { kind: ViewKind::Shared, .. });
    load.operands[0].memory().is_some_and(|memory| !is_shared(memory))
}

/// A statement of a loop that gives a variable, or a part of it, a value.
struct Definition<'a> {
    variable: usize,
    value: &'a Expr,
    /// The conditions within the loop under which it runs.
    guards: Vec<&'a Expr>,
}

/// How the values in one loop depend on each other, regardless of their order.
#[derive(Default)]
struct DataFlow<'a> {
    definitions: Vec<Definition<'a>>,
    /// The conditions that decide whether the loop makes another turn.
    exit_tests: Vec<&'a Expr>,
    /// Those of them that decide it alone.
    sole_tests: Vec<&'a Expr>,
}

impl<'a> DataFlow<'a> {
    /// `inner` has the labels that a jump can go to without leaving the loop `own`.
    fn collect(
        &mut self,
        block: &'a [Statement],
        guards: &mut Vec<&'a Expr>,
        inner: &mut Vec<usize>,
        own: usize,
    ) {
        for statement in block {
            let mut define = |variable: Option<usize>, value| {
                let definition = |variable| Definition { variable, value, guards: guards.clone() };
                self.definitions.extend(variable.map(definition));
            };
            let (values, blocks) = statement.contents();
            // A callee may write whatever it is lent.
            for value in &values {
                value.any(&mut |part| {
                    if part.op == Op::Address || matches!(part.ty, Type::Reference(_)) {
                        let has_call = value.any(&mut |it| matches!(it.op, Op::Call(_)));
                        define(part.root().filter(|_| has_call), value);
                    }
                    false
                });
            }
            let outer_guards = guards.len();
            match statement {
                Statement::Let(variable, Some(value)) => define(Some(*variable), value),
                Statement::Assign(place, value) => define(place.root(), value),
                Statement::If(condition, ..) => guards.push(condition),
                Statement::For { label, item, over, .. } => {
                    define(Some(*item), over);
                    guards.push(over);
                    inner.push(*label);
                }
                Statement::Loop { label, .. } | Statement::Labelled { label, .. } => {
                    inner.push(*label);
                }
                Statement::Break(to) | Statement::Continue(to)
                    if *to != own && inner.contains(to) => {}
                Statement::Break(_) | Statement::Continue(_) | Statement::Return(_) => {
                    self.exit_tests.extend(guards.iter());
                    self.sole_tests.extend(guards.iter().filter(|_| guards.len() == 1));
                }
                Statement::Let(_, None) | Statement::Evaluate(_) => {}
            }
            blocks.into_iter().for_each(|block| self.collect(block, guards, inner, own));
            guards.truncate(outer_guards);
        }
    }

    /// Whether `value` is computed from an operation that `is_source`; or, `through_guards`, chosen
    /// by one.
    fn depends(
        &self,
        value: &Expr,
        is_source: &dyn Fn(&Expr) -> bool,
        through_guards: bool,
    ) -> bool {
        let (mut pending, mut seen) = (vec![value], BTreeSet::new());
        while let Some(value) = pending.pop() {
            let is_found = value.any(&mut |part| {
                if let Op::Variable(variable) = part.op
                    && seen.insert(variable)
                {
                    for definition in self.definitions_of(variable) {
                        pending.push(definition.value);
                        pending.extend(definition.guards.iter().filter(|_| through_guards));
                    }
                }
                is_source(part)
            });
            if is_found {
                return true;
            }
        }
        false
    }

    fn definitions_of(&self, variable: usize) -> impl Iterator<Item = &Definition<'a>> {
        self.definitions.iter().filter(move |it| it.variable == variable)
    }

    /// The variables that are computed from their own earlier values, as an index is.
    fn advancing(&self) -> BTreeSet<usize> {
        let uses_itself = |it: &&Definition<'_>| {
            self.depends(it.value, &|part| part.op == Op::Variable(it.variable), false)
        };
        self.definitions.iter().filter(uses_itself).map(|it| it.variable).collect()
    }

    /// Whether each turn tries a `compare_and_swap` on the very value that was last seen, and its
    /// success is enough to end the loop. That fails only if another thread has made progress.
    fn is_retry(&self, body: &[Statement]) -> bool {
        let skips_the_rest = |statement: &Statement| {
            let mut continues = false;
            for_each_statement(std::slice::from_ref(statement), &mut |it| {
                continues |= matches!(it, Statement::Continue(_));
            });
            continues
        };
        let retries = &mut |part: &Expr| {
            matches!(part.op, Op::Intrinsic { name: "compare_and_swap", .. })
                && self.is_seen(&part.operands[1], self.definitions.len())
        };
        let last = body.iter().position(skips_the_rest).map_or(body.len(), |at| at + 1);
        body[..last].iter().flat_map(|it| it.contents().0).any(|value| value.any(retries))
            && self.sole_tests.iter().any(|test| self.tests_success(test, self.definitions.len()))
    }

    /// Whether `test` only compares two values that were seen in memory, after at most `copies`.
    fn tests_success(&self, test: &Expr, copies: usize) -> bool {
        match (&test.op, &test.operands[..]) {
            (Op::Intrinsic { name: "eq" | "ne", .. }, both) => {
                both.iter().all(|it| self.is_seen(it, copies))
            }
            (Op::Intrinsic { name: "not", .. }, [inner]) => self.tests_success(inner, copies),
            (&Op::Variable(variable), _) if copies > 0 => {
                let mut definitions = self.definitions_of(variable).peekable();
                definitions.peek().is_some()
                    && definitions.all(|it| self.tests_success(it.value, copies - 1))
            }
            _ => false,
        }
    }

    /// Whether `value` is what an operation of the loop found in memory, after at most `copies`.
    fn is_seen(&self, value: &Expr, copies: usize) -> bool {
        match value.op {
            Op::Intrinsic { name: "to_bits", .. } => self.is_seen(&value.operands[0], copies),
            Op::Intrinsic { name, .. } => matches!(name, "load" | "compare_and_swap"),
            Op::Variable(variable) if copies > 0 => {
                let mut definitions = self.definitions_of(variable).peekable();
                definitions.peek().is_some()
                    && definitions.all(|it| self.is_seen(it.value, copies - 1))
            }
            _ => false,
        }
    }
}
