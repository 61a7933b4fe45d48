//! Proving that all threads of a block reach each barrier and warp operation together.
//!
//! A value is *uniform* if it is the same for all threads of a block, and *varying* otherwise.
//! Control *diverges* under a varying condition, and whatever is assigned there is varying too.
//! Anything that is not understood counts as varying.

use std::collections::{BTreeSet, HashMap};

use super::{Expr, Function, Op, Program, SiteKind, Spinning, Statement, Type, ViewKind};

impl Program {
    /// Whether no thread can wait at another place than the rest of its block, unless it faults.
    pub fn waits_uniformly(&self) -> bool {
        // Threads that spin, or use remote data, wait in ways that this does not follow.
        if self.spinning != Spinning::Never
            || self.sites.iter().any(|it| it.kind == SiteKind::Remote)
        {
            return false;
        }
        let parameters = vec![false; self.functions[self.kernel].parameters.len()];
        !Calls { program: self, known: HashMap::new() }
            .summarise(self.kernel, parameters)
            .waits_apart
    }
}

/// What a call does, if all threads make it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Summary {
    returns_varying: bool,
    waits: bool,
    /// It has a wait where control has diverged.
    waits_apart: bool,
}

struct Calls<'a> {
    program: &'a Program,
    /// By function, and by which of its arguments are varying.
    known: HashMap<(usize, Vec<bool>), Summary>,
}

impl Calls<'_> {
    fn summarise(&mut self, index: usize, arguments: Vec<bool>) -> Summary {
        let key = (index, arguments);
        if let Some(&summary) = self.known.get(&key) {
            return summary;
        }
        let function = &self.program.functions[index];
        let parameters = function.parameters.iter().zip(&key.1).filter(|it| *it.1).map(|it| *it.0);
        let varying = function.borrowed_variables().into_iter().chain(parameters).collect();
        let summary = Analysis {
            calls: self,
            function,
            varying,
            left_apart: BTreeSet::new(),
            has_returned_apart: false,
            summary: Summary::default(),
        }
        .run();
        self.known.insert(key, summary);
        summary
    }
}

struct Analysis<'a, 'b> {
    calls: &'b mut Calls<'a>,
    function: &'a Function,
    /// The variables that are varying anywhere in the function.
    varying: BTreeSet<usize>,
    /// The labels of the loops and blocks that some threads leave, or continue, before others.
    left_apart: BTreeSet<usize>,
    /// Whether some threads may have returned before this statement.
    has_returned_apart: bool,
    summary: Summary,
}

impl Analysis<'_, '_> {
    /// A later statement of a loop affects an earlier one, so this repeats until it finds nothing new.
    fn run(mut self) -> Summary {
        loop {
            let found = self.varying.len() + self.left_apart.len();
            self.has_returned_apart = false;
            self.block(&self.function.body, false);
            if found == self.varying.len() + self.left_apart.len() {
                return self.summary;
            }
        }
    }

    fn block(&mut self, block: &[Statement], diverges: bool) {
        for statement in block {
            self.statement(statement, diverges || self.has_returned_apart);
        }
    }

    fn statement(&mut self, statement: &Statement, diverges: bool) {
        let mut varies = false;
        for value in statement.contents().0 {
            varies |= self.is_varying(value, diverges);
        }
        let apart = varies || diverges;
        match statement {
            Statement::Let(variable, _) => self.varying.extend(varies.then_some(*variable)),
            Statement::Assign(place, _) => self.varying.extend(place.root().filter(|_| apart)),
            Statement::Evaluate(_) => {}
            Statement::If(_, yes, no) => {
                self.block(yes, apart);
                self.block(no, apart);
            }
            Statement::For { label, item, body, .. } => {
                self.varying.extend(varies.then_some(*item));
                self.repeat(*label, body, apart);
            }
            Statement::Loop { label, body, .. } => self.repeat(*label, body, diverges),
            Statement::Labelled { label, body } => {
                self.block(body, diverges || self.left_apart.contains(label));
            }
            Statement::Break(label) | Statement::Continue(label) => {
                self.left_apart.extend(diverges.then_some(*label));
            }
            Statement::Return(_) => {
                self.summary.returns_varying |= apart;
                self.has_returned_apart |= diverges;
            }
        }
    }

    fn repeat(&mut self, label: usize, body: &[Statement], diverges: bool) {
        self.block(body, diverges || self.left_apart.contains(&label));
        self.left_apart.extend(self.has_returned_apart.then_some(label));
    }

    /// This also notes the waits in `value`.
    fn is_varying(&mut self, value: &Expr, diverges: bool) -> bool {
        let operands =
            Vec::from_iter(value.operands.iter().map(|it| self.is_varying(it, diverges)));
        let has_varying_operand = operands.contains(&true);
        let own = match value.op {
            Op::Call(function) => self.calls.summarise(function, operands),
            Op::Variable(variable) => return self.varying.contains(&variable),
            _ => Summary {
                returns_varying: has_varying_operand || is_source_of_variation(value),
                waits: matches!(value.op, Op::Intrinsic { site: Some(site), .. }
                    if self.calls.program.sites[site].kind.is_wait()),
                waits_apart: false,
            },
        };
        self.summary.waits |= own.waits;
        self.summary.waits_apart |= own.waits_apart || (own.waits && diverges);
        own.returns_varying
    }
}

/// Whether the operation can give threads different results for the same operands.
fn is_source_of_variation(value: &Expr) -> bool {
    match (&value.op, value.operands.first().map(|first| &first.ty)) {
        // Other threads may write any memory but a `View` meanwhile.
        (Op::Item, Some(Type::View { kind, .. })) => *kind != ViewKind::View,
        (Op::Item, Some(Type::Scratch(..))) | (Op::Deref, _) => true,
        (Op::Intrinsic { .. }, Some(Type::Warp | Type::Reduce { .. })) => true,
        // A block lies within one group of the innermost level.
        (Op::Intrinsic { name, .. }, Some(Type::Threads(levels))) => match *name {
            "size" | "size_at" | "size_within" | "widths" | "inner" | "group" | "scratch" => false,
            "dynamic_extent" => false,
            "rank_at" => value.constant_level().is_none_or(|level| level + 1 == levels.len()),
            "coords" => levels.len() == 1,
            _ => true,
        },
        _ => false,
    }
}
