//! Which checks code can do without, if it has no interior loop to leave them out of.
//!
//! Constants decide some checks. Others depend on a task's extents, widths and arguments, and the host
//! tries to prove those all together, so a kernel is compiled at most twice: with them and without.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::interval::{IntegerType, Operator};
use super::solver::{Solver, coordinates};
use super::term::Formula;
use super::{Analysis, Argument, Condition};
use crate::hierarchy::MAX_RANK;
use crate::ir::{Program, SiteKind, Type};

/// The checks of a program, by their sites.
pub(crate) struct Proof {
    /// Those that pass in every task.
    pub decided: BTreeSet<usize>,
    /// Those that pass in a task for which the proof `holds`.
    pub provable: BTreeSet<usize>,
    /// Only the conditions of the provable ones.
    analysis: Analysis,
}

impl Proof {
    /// The sites in `excluded` do not count as provable.
    pub fn new(program: &Program, parameters: &[Type], excluded: &BTreeSet<usize>) -> Self {
        let (mut analysis, checks) = Analysis::of_all_code(program, parameters);
        let leaves = parameters[1..].iter().flat_map(Type::leaves).count();
        let mut solver = Solver {
            points: [IntegerType::I64.values(); MAX_RANK],
            widths: &[],
            may_shrink: false,
            arguments: &vec![Argument::Other; leaves],
            estimates: &mut SmallVec::new(),
        };
        solver.estimate_all(&analysis.terms);
        let mut open = BTreeMap::<usize, Vec<Condition>>::new();
        for (site, check) in &checks {
            let conditions = analysis.checks[*check].conditions.iter();
            let conditions = conditions.map(|&it| analysis.conditions[it]);
            conditions
                .filter(|&it| !solver.meet(it))
                .for_each(|it| open.entry(*site).or_default().push(it));
        }
        let is_decided =
            |site: &usize| program.sites[*site].kind == SiteKind::Check && !open.contains_key(site);
        let decided = (0..program.sites.len()).filter(is_decided).collect();

        let (is_bounded, is_of_task) = (analysis.bounded_terms(), analysis.task_terms());
        let is_provable = |condition: &Condition| match *condition {
            Condition::OffsetInView { .. } => true,
            Condition::InView { index, .. } => is_bounded[index.0],
            Condition::InSlice { index, len: limit } | Condition::Ordered(index, limit) => {
                is_bounded[index.0] && (is_of_task[index.0] || is_of_task[limit.0])
            }
            Condition::UnknownIndex { .. } | Condition::Unknown => false,
        };
        open.retain(|site, all| !excluded.contains(site) && all.iter().all(is_provable));
        analysis.conditions = open.values().flatten().copied().collect();
        let roots = analysis.conditions.iter_mut().flat_map(Condition::terms_mut).collect();
        analysis.terms = analysis.terms.pruned(roots);
        Self { decided, provable: open.into_keys().collect(), analysis }
    }

    /// For a `parallel_for` over a shape that is not empty, or a launch with those `widths`.
    pub fn holds(
        &self,
        (start, extents): ([i64; MAX_RANK], [usize; MAX_RANK]),
        widths: &[usize],
        arguments: &[Argument<'_>],
    ) -> bool {
        let (points, estimates) = (coordinates(start, extents), &mut SmallVec::new());
        let mut solver = Solver { points, widths, may_shrink: false, arguments, estimates };
        solver.estimate_all(&self.analysis.terms);
        self.analysis.conditions.iter().all(|&it| solver.meet(it))
    }
}

/// One check that is never proved would keep all the others, so these two guess which are worth trying.
impl Analysis {
    /// For each term, whether something keeps it small. Nothing does that for a number from an array.
    fn bounded_terms(&self) -> Vec<bool> {
        use Operator::{
            AtLeast, AtMost, BitAnd, Div, Min, Rem, RemEuclid, ShiftRight, Through, Until,
        };
        let mut all = Vec::<bool>::new();
        for definition in &self.terms.definitions {
            all.push(match definition.formula {
                Formula::Within(range) => range.high - range.low < u16::MAX.into(),
                Formula::Cast(a) | Formula::Binary(AtLeast(_) | Div | ShiftRight, a, _) => all[a.0],
                Formula::Binary(Rem | RemEuclid | Until | Through, _, b) => all[b.0],
                Formula::Binary(AtMost(_) | BitAnd | Min, a, b) => all[a.0] || all[b.0],
                Formula::Binary(_, a, b) => all[a.0] && all[b.0],
                _ => true,
            });
        }
        all
    }

    /// For each term, whether a task's values could show more of it than the constants do.
    fn task_terms(&self) -> Vec<bool> {
        let mut all = Vec::<bool>::new();
        for definition in &self.terms.definitions {
            all.push(match definition.formula {
                Formula::Within(_) => false,
                Formula::Cast(a) => all[a.0],
                Formula::Binary(_, a, b) => all[a.0] || all[b.0],
                _ => true,
            });
        }
        all
    }
}
