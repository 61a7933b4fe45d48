//! Going through a plan's stages in a dry run.

use super::captured::resolve;
use super::stages::{Source, StageTable, Work};
use crate::backend::Fused;
use crate::data::{Access, Datum, Mode};
use crate::executor::Workers;
use crate::graph::Turns;

/// What a dry run has come to.
pub(crate) enum Estimated<'a> {
    /// A stage, which has more than one task if they have been joined.
    Stage { tasks: Vec<usize>, fused: &'a [Fused], accesses: &'a [Access<'a>] },
    /// The end of a temporary's lifetime.
    Freed(&'a Datum),
}

impl StageTable {
    /// # Safety
    ///
    /// A run has begun, and the flow is a dry run.
    pub(super) unsafe fn estimate(
        &self,
        workers: &Workers<'_>,
        mut note: impl FnMut(Estimated<'_>),
    ) {
        let data = &self.current().data;
        // The members of the last group, and the slots that it keeps in strip buffers.
        let (mut members, mut in_buffers) = (0..0, &[][..]);
        for (at, stage) in self.stages.iter().enumerate() {
            let is_member = members.contains(&at);
            let is_in_memory = |datum: &Datum| {
                !is_member || in_buffers.iter().all(|&it| *data[it as usize] != *datum)
            };
            let bring = |Access { datum, mode }: &Access| match is_in_memory(datum) {
                // SAFETY: stages go one at a time, and nothing touches the memory.
                true => unsafe { datum.bring_home(*mode).map(|()| datum.pretend_to_allocate()) },
                false => Ok(()),
            };
            let Source { tasks, joined, moves_memory, .. } = &self.sources[at];
            match &stage.work {
                Work::Host(body, _) if *moves_memory => {
                    // SAFETY: as above.
                    self.attempt(stage, workers, |all| unsafe { body.call(workers, all) });
                }
                Work::Host(..) => {
                    _ = self.attempt(stage, workers, |all| all.iter().try_for_each(bring))
                }
                // SAFETY: as above.
                Work::Device(body) => unsafe { self.issue(stage, &**body, workers) },
                Work::Head(end) | Work::Tail(end) => {
                    let Turns::While { slot, .. } = end.turns else { continue };
                    let access = Access { datum: &data[slot as usize], mode: Mode::Read };
                    self.attempt(stage, workers, |_| bring(&access));
                }
                Work::Group(group) => {
                    (members, in_buffers) = (group.members.clone(), &group.in_buffers);
                    continue;
                }
                Work::LifetimeStarts(starts) => {
                    // SAFETY: as above.
                    starts.iter().for_each(|it| unsafe {
                        it.begin(&data[it.temporary.slot as usize], workers)
                    });
                    continue;
                }
                Work::EndOfUse(temporaries) => {
                    let temporaries = temporaries.iter().map(|it| (it, &*data[it.slot as usize]));
                    // SAFETY: as above.
                    let ended = temporaries.filter(|(it, datum)| unsafe { it.end_use(datum) });
                    ended.for_each(|(_, datum)| note(Estimated::Freed(datum)));
                    continue;
                }
                Work::Start | Work::End => continue,
            }
            let tasks = match (joined, &stage.work) {
                (Some(joined), _) => joined.tasks.clone(),
                (_, Work::Tail(_)) => Vec::from_iter(tasks.clone().last()),
                _ => Vec::from_iter(tasks.clone().next()),
            };
            if tasks.is_empty() {
                continue;
            }
            let fused = joined.as_ref().map_or(&[][..], |it| &it.fused);
            note(Estimated::Stage { tasks, fused, accesses: &resolve(&stage.uses, data).0 });
        }
    }
}
