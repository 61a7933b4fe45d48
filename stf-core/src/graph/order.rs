//! The edges among the tasks of a plan, without those that others imply.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Use, Users};

/// The tasks that one follows, in order. All come before it.
pub(crate) type Earlier = SmallVec<[u32; 4]>;

pub(crate) fn predecessors<'a>(tasks: impl IntoIterator<Item = &'a [Use]>) -> Vec<Earlier> {
    let mut users = HashMap::<u32, Users<u32>>::default();
    let infer = |(uses, task): (&[Use], u32)| {
        let mut earlier = Earlier::new();
        for &Use { slot, mode } in uses {
            let users = users.entry(slot).or_default();
            earlier.extend_from_slice(users.predecessors(mode));
            users.add(task, mode);
        }
        earlier.sort_unstable();
        earlier.dedup();
        earlier
    };
    let mut all: Vec<_> = tasks.into_iter().zip(0..).map(infer).collect();
    reduce(&mut all, PASSES);
    all
}

const WORDS: usize = 4;

/// An implied edge costs a run only a count, so a plan goes over its tasks at most about this often
/// to find them. That finds all of them in a plan of up to 2,048 tasks.
const PASSES: usize = 8;

/// The transitive reduction. It builds no closure, whose size would be quadratic, but follows
/// a few hundred tasks at a time, and only as far as their edges reach. If that would take more than
/// that many `passes` over all tasks, the longest of the implied edges stay.
pub(super) fn reduce(all: &mut [Earlier], passes: usize) {
    // A task's edge from its latest predecessor is never implied.
    let mut reach = vec![0; all.len()];
    for (task, earlier) in all.iter().enumerate() {
        earlier.iter().rev().skip(1).for_each(|&source| reach[source as usize] = task);
    }
    let sources: Vec<_> = (0..all.len()).filter(|&task| reach[task] > 0).collect();
    let (mut bits, mut ancestors) = (vec![None::<u8>; all.len()], vec![[0_u64; WORDS]; all.len()]);
    let batches = sources.chunks(64 * WORDS);
    let horizon = passes.saturating_mul(all.len()) / batches.len().max(1);
    for batch in batches {
        batch.iter().zip(0..=u8::MAX).for_each(|(&source, bit)| bits[source] = Some(bit));
        let (first, last) = (batch[0], batch.iter().map(|&it| reach[it]).max().unwrap_or(0));
        let last = last.min(batch[batch.len() - 1].saturating_add(horizon));
        for task in first..=last {
            let is_near = |source: &u32| *source as usize >= first;
            let mut found = [0; WORDS];
            for source in all[task].iter().copied().filter(is_near) {
                let theirs = ancestors[source as usize];
                found.iter_mut().zip(theirs).for_each(|(word, theirs)| *word |= theirs);
            }
            all[task].retain(|source| {
                let Some(bit) = bits[*source as usize] else { return true };
                let (word, mask) = (&mut found[usize::from(bit / 64)], 1 << (bit % 64));
                std::mem::replace(word, *word | mask) & mask == 0
            });
            ancestors[task] = found;
        }
        batch.iter().for_each(|&source| bits[source] = None);
    }
}
