//! Whether a task can run in strips with those before it, whatever the caches.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::data::Mode;
use crate::executor::Affinity;
use crate::plan::member::{Locality, Member};
use crate::plan::optimiser::Cause;

/// How the members so far use one array.
#[derive(Clone, Copy, Default)]
struct Summary {
    is_written: bool,
    is_far: bool,
    is_reduced: bool,
    /// Whether a failure in this turn can poison it.
    is_suspect: bool,
}

#[derive(Default)]
pub(super) struct Conflicts {
    /// By the slot whose memory it is.
    arrays: HashMap<u32, Summary>,
    swaps: Swaps,
    affinity: Option<Affinity>,
}

impl Conflicts {
    /// After an error, the group ends before `member`.
    pub fn add(&mut self, member: &Member<'_>) -> Result<(), Cause> {
        let Some(kernel) = member.kernel else {
            self.swaps.add(member);
            let is_reduced = |slot| self.summary(slot).is_some_and(|it| it.is_reduced);
            let reduced = member.operands.iter().find(|it| is_reduced(it.slot));
            return reduced.map_or(Ok(()), |it| Err(Cause::Reduces(it.slot)));
        };
        if *self.affinity.get_or_insert(kernel.affinity) != kernel.affinity {
            return Err(Cause::IsElsewhere);
        }
        let mut may_fail = kernel.may_fail;
        for operand in &member.operands {
            let Some(earlier) = self.summary(operand.slot) else { continue };
            let is_far = earlier.is_far || operand.locality == Locality::Far;
            if earlier.is_reduced != (operand.locality == Locality::Reduction) {
                return Err(Cause::Reduces(operand.slot));
            }
            if is_far && (earlier.is_written || operand.mode.writes()) {
                return Err(Cause::IsFar(operand.slot));
            }
            // After a failure, a `write()` starts from zeros. But its first strips may have run before the failure.
            if earlier.is_suspect && operand.mode == Mode::Write {
                return Err(Cause::WritesAfterFailure(operand.slot));
            }
            may_fail |= earlier.is_suspect && operand.mode.reads();
        }
        for operand in &member.operands {
            let summary = self.arrays.entry(self.swaps.home(operand.slot)).or_default();
            summary.is_far |= operand.locality == Locality::Far;
            summary.is_reduced |= operand.locality == Locality::Reduction;
            if operand.mode.writes() {
                (summary.is_written, summary.is_suspect) = (true, may_fail);
            }
        }
        Ok(())
    }

    /// A failure ends a loop, so it reaches no task of the next turn.
    pub fn end_turn(&mut self) {
        self.arrays.values_mut().for_each(|it| it.is_suspect = false);
    }

    fn summary(&self, slot: u32) -> Option<Summary> {
        self.arrays.get(&self.swaps.home(slot)).copied()
    }
}

/// Which slot's memory each slot has, after the swaps so far.
#[derive(Default)]
pub(super) struct Swaps(SmallVec<[(u32, u32); 4]>);

impl Swaps {
    pub fn home(&self, slot: u32) -> u32 {
        self.0.iter().find(|it| it.0 == slot).map_or(slot, |it| it.1)
    }

    pub fn add(&mut self, swap: &Member<'_>) {
        let [one, other] = [0, 1].map(|at| swap.operands[at].slot);
        let swapped = [(one, self.home(other)), (other, self.home(one))];
        self.0.retain(|it| it.0 != one && it.0 != other);
        self.0.extend(swapped);
    }
}
