//! The bytes that a group moves to and from memory, and that its tasks would alone.

use foldhash::HashMap;

use super::schedule::{Array, Schedule, Step, StepUse};

impl Schedule {
    pub fn traffic(&self) -> Traffic {
        let (mut alone, mut touched) = (0, vec![0; self.arrays.len()]);
        let mut is_read = vec![None; self.arrays.len()];
        for Step { points, uses, .. } in &self.steps {
            let keys = points.len / points.per_key;
            for (&StepUse { array, mode, .. }, _) in
                uses.iter().filter_map(|it| Some((it, it.distances?)))
            {
                let Array { elements, element_bytes, .. } = &self.arrays[array];
                let count = keys.saturating_mul(elements.per_key).min(elements.len);
                let bytes = count as u128 * *element_bytes as u128;
                alone += bytes * (u128::from(mode.reads()) + u128::from(mode.writes()));
                touched[array] = bytes.max(touched[array]);
                is_read[array].get_or_insert(mode.reads());
            }
        }
        let in_memory = self
            .arrays
            .iter()
            .zip(&touched)
            .zip(is_read)
            .filter(|((it, _), _)| it.lifetime.is_none());
        let together = in_memory.map(|((it, bytes), is_read)| {
            bytes * (u128::from(is_read == Some(true)) + u128::from(it.is_written))
        });
        // The lifetimes of one temporary would have the same memory.
        let by_slot =
            HashMap::from_iter(self.arrays.iter().map(|it| it.slot).zip(touched.iter().copied()));
        let far = self.steps.iter().flat_map(Step::views).filter(|it| it.distances.is_none());
        let far = far
            .map(|it| &self.arrays[it.array])
            .map(|it| it.elements.len as u128 * it.element_bytes as u128);
        Traffic { far: far.sum(), data: by_slot.values().sum(), alone, together: together.sum() }
    }
}

/// In bytes, for all turns of a schedule.
pub(in crate::plan) struct Traffic {
    /// What the members use of their arrays.
    pub data: u128,
    /// What they would read and write, each by itself.
    pub alone: u128,
    /// What of that the group has to take from memory, or leave there.
    pub together: u128,
    /// The arrays that they use far from their points, whole. The other fields leave those out.
    pub far: u128,
}
