//! The stages that give temporaries their memory, and take it back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::{Instantiation, bare};
use crate::executor::Options;
use crate::graph::Uses;
use crate::plan::optimiser::Optimiser;
use crate::plan::overlay::LEAST_GPU_BYTES;
use crate::plan::recycling::{LifetimeStart, Temporary};
use crate::plan::stages::Work;
use crate::plan::temporaries::Lifetime;
use crate::plan::unit::Unit;
use crate::task::Body;

/// What has to be done for temporaries before a unit, and after it.
#[derive(Default)]
pub(super) struct MemorySteps {
    starts: Vec<LifetimeStart>,
    uses: Vec<Arc<Temporary>>,
}

pub(super) fn is_within(lifetime: &Lifetime, tasks: &Range<usize>) -> bool {
    tasks.start <= lifetime.tasks.start && lifetime.tasks.end <= tasks.end
}

/// Whether the unit itself finds the memory for all of a lifetime.
fn holds(unit: &Unit<'_>, lifetime: &Lifetime) -> bool {
    match unit {
        Unit::Loop(it) => is_within(lifetime, &it.tasks),
        Unit::Group(it) => it.schedule.temporaries.contains(&lifetime.id()),
        Unit::Task(_) | Unit::Graph(..) => false,
    }
}

impl Instantiation<'_> {
    /// By the position of the unit, for the lifetimes that are `wanted` and that no unit holds.
    pub(super) fn memory_steps(
        &mut self,
        units: &[Unit<'_>],
        wanted: impl Fn(&Lifetime) -> bool,
    ) -> HashMap<usize, MemorySteps> {
        let Some(temporaries) = self.optimiser.map(|it| it.temporaries).filter(|it| !it.is_empty())
        else {
            return HashMap::new();
        };
        // Each lifetime with the units that use it, and whether any task does so on the host.
        let mut found = BTreeMap::<_, (&Lifetime, Vec<usize>, bool)>::new();
        for (at, unit) in units.iter().enumerate() {
            unit.for_each_task(&mut |item, task| {
                let lifetimes = item
                    .uses
                    .iter()
                    .filter_map(|it| temporaries.lifetime(it.slot, item.tasks.start));
                for lifetime in lifetimes.filter(|it| wanted(it) && !holds(unit, it)) {
                    let (_, users, is_on_host) =
                        found.entry(lifetime.id()).or_insert((lifetime, Vec::new(), false));
                    users.extend((users.last() != Some(&at)).then_some(at));
                    *is_on_host |= !matches!(task.body, Body::Device(_));
                }
            });
        }
        // A graph that is given new memory has to be updated, so that is done only where another can use the old.
        let Optimiser { data, tuning, .. } = self.optimiser.expect("it has found them");
        found.retain(|id, (.., is_on_host)| {
            *is_on_host || tuning.joins_all || data[id.0 as usize].bytes() >= LEAST_GPU_BYTES
        });
        let gpu_starts = BTreeSet::from_iter(found.values().filter(|it| !it.2).map(|it| it.1[0]));
        found.retain(|_, (.., is_on_host)| *is_on_host || gpu_starts.len() > 1);

        let mut memory_steps = HashMap::<usize, MemorySteps>::new();
        for (lifetime, users, is_on_host) in found.into_values() {
            let temporary =
                self.temporaries.entry(lifetime.slot).or_insert_with(|| Temporary::new(lifetime));
            users.iter().for_each(|&at| {
                memory_steps.entry(at).or_default().uses.push(Arc::clone(temporary))
            });
            let (temporary, zeros_outside) = (Arc::clone(temporary), lifetime.zeros_outside);
            let start = LifetimeStart { temporary, users: users.len(), is_on_host, zeros_outside };
            memory_steps.entry(users[0]).or_default().starts.push(start);
        }
        memory_steps
    }

    /// Returns the last stage.
    pub(super) fn with_memory_steps(
        &mut self,
        MemorySteps { starts, uses: used }: MemorySteps,
        unit: Unit<'_>,
        uses: Uses,
    ) -> u32 {
        if !starts.is_empty() {
            // Memory is taken as late as can be, so that there is some to take.
            let start = self.add(bare(Work::LifetimeStarts(starts.into())), Options::default());
            self.edges.push((start, start + 1));
        }
        let exit = self.unit(unit, uses);
        if used.is_empty() {
            return exit;
        }
        let end = self.join(&[exit], bare(Work::EndOfUse(used.into())));
        self.options[end as usize].priority = i32::MAX;
        end
    }
}
