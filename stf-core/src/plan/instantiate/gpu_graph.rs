//! The stage of a GPU's graph, with its fused kernels and its overlaid temporaries.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{Instantiation, staged};
use crate::backend::{Fused, Fusion, Joining, Overlaid};
use crate::data::Mode;
use crate::executor::Options;
use crate::graph::Uses;
use crate::plan::optimiser::Optimiser;
use crate::plan::overlay::overlay;
use crate::plan::stages::{Joined, Work};
use crate::plan::unit::{GpuGraph, for_each_task};
use crate::plan::{Task, resolve};
use crate::task::{Body, DeviceTask};

impl Instantiation<'_> {
    pub(super) fn graph(
        &mut self,
        GpuGraph { device, items, kernels }: GpuGraph<'_>,
        mut uses: Uses,
    ) -> u32 {
        let (label, tasks) = (items[0].label.clone(), items[0].tasks.clone());
        let gpus = self.gpus.expect("only their tasks are joined");
        let mut members = HashMap::new();
        let mut joined = Joined { name: self.name.clone(), tasks: Vec::new(), fused: Vec::new() };
        for_each_task(&items, &mut |item, task| {
            joined.tasks.push(item.tasks.start);
            members.extend(
                (!kernels.is_empty()).then(|| (item.tasks.start, (task, item.uses.clone()))),
            );
        });
        let mut overlaid = Vec::new();
        if let Some(optimiser @ Optimiser { data, .. }) = self.optimiser {
            let mut compiled = Vec::new();
            for kernel in &kernels {
                let tasks = kernel
                    .tasks
                    .iter()
                    .map(|it| (members[it].0, resolve(&members[it].1, data)))
                    .collect();
                let temporaries =
                    kernel.in_registers.iter().map(|&slot| &*data[slot as usize]).collect();
                // Each task has been compiled by itself, so one that cannot be fused still runs.
                if let Ok((body, accesses)) = gpus.fuse(&Fusion { tasks, temporaries }) {
                    joined.fused.push(Fused { tasks: kernel.tasks.clone(), body, accesses });
                    compiled.push(kernel);
                }
            }
            let overlay = overlay(&items, &compiled, optimiser);
            uses.retain(|it| !overlay.contains_key(&it.slot));
            // No task reads what a block of memory held before.
            let owners = BTreeSet::from_iter(overlay.values().flatten().copied());
            uses.iter_mut()
                .filter(|it| owners.contains(&it.slot))
                .for_each(|it| it.mode = Mode::Overwrite);
            overlaid.extend(overlay.iter().map(|(&slot, &owner)| Overlaid {
                slot,
                datum: Arc::clone(&data[slot as usize]),
                owner,
            }));
        }
        let items = items.into_iter().map(|item| item.map(device_body)).collect();
        let body = gpus.join(Joining {
            name: self.name.clone(),
            device,
            items,
            uses: &uses,
            fused: &joined.fused,
            overlaid,
        });
        let mut stage = staged(Work::Device(body), label, uses, tasks);
        stage.1.joined = Some(Box::new(joined));
        self.add(stage, Options::default().for_issuing())
    }
}

fn device_body(task: &Task) -> Arc<dyn DeviceTask> {
    let Body::Device(body) = &task.body else { unreachable!("only tasks for a GPU are fused") };
    Arc::clone(body)
}
