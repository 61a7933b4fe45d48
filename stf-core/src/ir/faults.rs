//! Where a kernel can fail, and which of its waits have to look for threads that did.
//!
//! On a GPU a thread that faults exits, and the others find it missing at their next barrier or warp
//! operation. If no check lies between that wait and the last, nobody can be missing.

use std::collections::{BTreeSet, HashMap};

use super::{Expr, Op, Program, SiteKind, Statement, any_expression, for_each_statement};

impl Program {
    /// The sites of the indices that `known_indices` lists.
    pub fn known_sites(&self) -> BTreeSet<usize> {
        let (mut known, mut others) = (BTreeSet::new(), BTreeSet::new());
        for function in &self.functions {
            any_expression(&function.body, &mut |part| {
                if let Op::Intrinsic { name, site: Some(site) } = part.op {
                    if name == "known_position" { &mut known } else { &mut others }.insert(site);
                }
                false
            });
        }
        &known - &others
    }

    /// Whether a check or a loop can fail, even though the known indices are in bounds.
    pub fn may_fail(&self) -> bool {
        let known = self.known_sites();
        let is_check = &mut |part: &Expr| match part.op {
            Op::Intrinsic { site: Some(site), .. } => {
                self.can_exit_at(site) && !known.contains(&site)
            }
            _ => false,
        };
        self.functions.iter().any(|function| {
            let mut may_time_out = false;
            for_each_statement(&function.body, &mut |statement| {
                may_time_out |= matches!(statement, Statement::Loop { idle_site: Some(_), .. });
            });
            may_time_out || any_expression(&function.body, is_check)
        })
    }

    /// Whether some loop reads what other blocks may write meanwhile.
    pub fn polls(&self) -> bool {
        let mut polls = false;
        for function in &self.functions {
            for_each_statement(&function.body, &mut |statement| {
                polls |= matches!(statement, Statement::Loop { polls: true, .. });
            });
        }
        polls
    }

    /// For a kernel that `waits_uniformly`, the sites of the waits that no thread can be missing from.
    pub fn complete_waits(&self) -> BTreeSet<usize> {
        let mut walk = Walk { program: self, calls: HashMap::new(), wary: BTreeSet::new() };
        walk.call(self.kernel, Missing::None);
        let is_wait = |site: &usize| self.sites[*site].kind.is_wait();
        (0..self.sites.len()).filter(|site| is_wait(site) && !walk.wary.contains(site)).collect()
    }

    fn can_exit_at(&self, site: usize) -> bool {
        !self.sites[site].kind.is_wait() && !self.proven_sites.contains(&site)
    }
}

/// Which threads may have exited without the current one having noticed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Missing {
    None,
    OfOtherWarps,
    Any,
}

struct Walk<'a> {
    program: &'a Program,
    /// The state after each function, by the state before it.
    calls: HashMap<(usize, Missing), Missing>,
    /// The waits at which a thread may be missing.
    wary: BTreeSet<usize>,
}

impl Walk<'_> {
    fn call(&mut self, function: usize, before: Missing) -> Missing {
        if let Some(&after) = self.calls.get(&(function, before)) {
            return after;
        }
        let mut jumps = Missing::None;
        let after =
            self.block(&self.program.functions[function].body, before, &mut jumps).max(jumps);
        self.calls.insert((function, before), after);
        after
    }

    /// `jumps` takes the worst state at any `break`, `continue` or `return`. Where each leads is not
    /// followed, so it counts for every place that one could lead to.
    fn block(&mut self, block: &[Statement], mut state: Missing, jumps: &mut Missing) -> Missing {
        for statement in block {
            let values = statement.contents().0;
            state = values.into_iter().fold(state, |state, value| self.evaluate(value, state));
            match statement {
                Statement::If(_, yes, no) => {
                    state = self.block(yes, state, jumps).max(self.block(no, state, jumps));
                }
                Statement::Labelled { body, .. } => {
                    let mut own = Missing::None;
                    state = self.block(body, state, &mut own).max(own);
                    *jumps = own.max(*jumps);
                }
                Statement::Loop { body, .. } | Statement::For { body, .. } => {
                    // A loop that polls exits when another thread has failed.
                    if matches!(statement, Statement::Loop { polls: true, .. }) {
                        state = Missing::Any;
                    }
                    state = self.repeat(body, state, jumps);
                }
                Statement::Break(_) | Statement::Continue(_) | Statement::Return(_) => {
                    *jumps = state.max(*jumps);
                }
                Statement::Let(..) | Statement::Assign(..) | Statement::Evaluate(_) => {}
            }
        }
        state
    }

    fn repeat(&mut self, body: &[Statement], mut state: Missing, jumps: &mut Missing) -> Missing {
        loop {
            let mut own = Missing::None;
            let after = self.block(body, state, &mut own).max(own);
            *jumps = own.max(*jumps);
            if after <= state {
                return state;
            }
            state = after;
        }
    }

    fn evaluate(&mut self, value: &Expr, state: Missing) -> Missing {
        let state = value.operands.iter().fold(state, |state, it| self.evaluate(it, state));
        let site = match value.op {
            Op::Call(function) => return self.call(function, state),
            Op::Intrinsic { site: Some(site), .. } => site,
            _ => return state,
        };
        let after = match self.program.sites[site].kind {
            SiteKind::Barrier(_) => Missing::None,
            SiteKind::Warp => state.min(Missing::OfOtherWarps),
            _ => return if self.program.can_exit_at(site) { Missing::Any } else { state },
        };
        self.wary.extend((after < state).then_some(site));
        after
    }
}
