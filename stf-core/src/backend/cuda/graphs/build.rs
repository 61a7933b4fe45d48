//! Making the driver's graph from a layout, and pointing it at other data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smallvec::SmallVec;

use super::layout::{FusedLaunch, Kernels, Layout, WORKSPACES, flatten, plans};
use crate::backend::cuda::codegen::Report;
use crate::backend::cuda::driver::{
    Cursor, Dimensions, ExecutableGraph, Gpu, KernelNode, Launch, Relay, ServiceKernels,
};
use crate::backend::cuda::launch::{BARRIER_BYTES, LaunchPlan, TaskHeader, Words};
use crate::backend::cuda::streams::Workspace;
use crate::data::{Access, Datum, Mode};
use crate::error::Result;
use crate::graph::{Item, Kind, Turns, Use, Uses, predecessors, summarise};

/// The stamp of an input that has failed outside the graph. An item's is its record's number + 2.
pub(super) const OUTSIDE: u64 = 1;

/// The same for partial poison. Only `wipe` in `service.cuh` tells the two apart.
pub(super) const OUTSIDE_IN_PART: u64 = OUTSIDE | 1 << 63;

/// The offsets of a loop's flags in its `Record` of `service.cuh`. A fused task has `READS_POISON` too.
const HAS_FAILED: u64 = 0;
const PASSES_POISON: u64 = 8;
const READS_POISON: u64 = 16;
const WRITES_POISON: u64 = 24;

/// Words that hold the address of data, each counted back from the end, with its position.
type Places = SmallVec<[(usize, usize); 4]>;

/// A node whose arguments hold addresses of data, which change when the data moves or is rebound.
struct Patch {
    node: KernelNode,
    places: Places,
    is_in_loop: bool,
}

pub(super) struct Instantiated {
    pub graph: ExecutableGraph,
    /// For each datum, the stamp that its last writer leaves if it fails, or 0 if it cannot.
    pub writers: Vec<u64>,
    addresses: Vec<u64>,
    patches: Vec<Patch>,
}

struct Builder<'a> {
    layout: &'a Layout,
    service: ServiceKernels,
    memory: u64,
    accesses: &'a [Access<'a>],
    addresses: &'a [u64],
    /// Whether anything can fail in the launches that the graph is for.
    may_fail: bool,
    /// For each datum, the stamp of its last writer so far, or 0 if it is known to be good.
    writers: Vec<u64>,
    records: usize,
    workspaces: u64,
    loops: usize,
    patches: Vec<Patch>,
}

impl Instantiated {
    pub fn new(
        gpu: &'static Gpu,
        layout: &Layout,
        memory: u64,
        accesses: &[Access],
        addresses: &[u64],
        may_fail: bool,
    ) -> Result<Self> {
        let mut builder = Builder {
            layout,
            service: ServiceKernels::of(gpu)?,
            memory,
            accesses,
            addresses,
            may_fail,
            writers: (0..layout.data)
                .map(|at| if may_fail && at < accesses.len() { OUTSIDE } else { 0 })
                .collect(),
            records: 0,
            workspaces: 0,
            loops: 0,
            patches: Vec::new(),
        };
        let mut graph = ExecutableGraph::new(gpu)?;
        builder.sequence(&mut graph.cursor(), &layout.items)?;
        graph.instantiate()?;
        let Builder { writers, patches, .. } = builder;
        Ok(Self { graph, writers, addresses: addresses.to_vec(), patches })
    }

    /// After a failure, the graph is of no further use.
    pub fn point_at(&mut self, addresses: &[u64]) -> Result<()> {
        if self.addresses == addresses {
            return Ok(());
        }
        let mut needs_refresh = false;
        for Patch { node, places, is_in_loop } in &mut self.patches {
            if places.iter().any(|&(_, at)| addresses[at] != self.addresses[at]) {
                let words = &mut node.launch.words;
                let end = words.len();
                places.iter().for_each(|&(back, at)| words[end - back] = addresses[at]);
                // SAFETY: the node is this graph's, and has as many words as before.
                unsafe { self.graph.update(node, *is_in_loop) }?;
                needs_refresh |= *is_in_loop;
            }
        }
        self.addresses.copy_from_slice(addresses);
        if needs_refresh { self.graph.refresh() } else { Ok(()) }
    }
}

impl<'a> Builder<'a> {
    fn stamp(&self, slot: u32) -> u64 {
        self.memory + self.layout.stamp(slot as usize)
    }

    /// The address of the record of the item with that serial number.
    fn record(&self, serial: u64) -> u64 {
        self.memory + self.layout.record(serial as usize - 2)
    }

    fn launch(&mut self, at: &mut Cursor<'_>, launch: Launch, places: Places) -> Result<()> {
        // SAFETY: each caller has encoded the words for the kernel that it launches.
        let node = unsafe { at.launch(launch) }?;
        let is_in_loop = self.loops > 0;
        self.patches.extend((!places.is_empty()).then_some(Patch { node, places, is_in_loop }));
        Ok(())
    }

    /// Fills an empty body, and leaves the cursor after the nodes that nothing follows.
    fn sequence(&mut self, at: &mut Cursor<'_>, items: &Kernels) -> Result<()> {
        let (layout, mut rest, mut nodes) = (self.layout, items, Vec::new());
        while let Some(first) = rest.first() {
            let fused = layout
                .fused
                .get(&first.tasks.start)
                .filter(|_| matches!(first.kind, Kind::Task(_)));
            nodes.extend(
                rest.split_off(..fused.map_or(1, |it| it.tasks)).map(|items| (items, fused)),
            );
        }
        // Tasks take turns with a workspace, the barriers or shared memory as if those were data.
        let (mut uses, mut workspaces) = (Vec::<Uses>::new(), Vec::new());
        for &(items, _) in &nodes {
            let needs_workspace = plans(items).any(|it| it.workspace_bytes > 0);
            let needs_barriers = plans(items).any(LaunchPlan::is_cooperative);
            self.workspaces += u64::from(needs_workspace);
            let own = self.workspaces % WORKSPACES;
            let is_needed = |resource: &u64| match items[0].kind {
                _ if *resource == WORKSPACES => needs_barriers,
                Kind::Task(_) => needs_workspace && *resource == own,
                Kind::Loop(..) => needs_workspace,
            };
            let resources = (0..=WORKSPACES).filter(is_needed);
            let resources =
                resources.map(|it| Use { slot: u32::MAX - it as u32, mode: Mode::Overwrite });
            let in_memory = |it: &Use| Use {
                slot: layout.memory_of(it.slot as usize).map_or(it.slot, |at| at as u32),
                ..*it
            };
            let all = Uses::from_iter(
                items.iter().flat_map(|it| &it.uses).map(in_memory).chain(resources),
            );
            uses.push(summarise([&all[..]]));
            workspaces.push(own);
        }
        let mut ends = Vec::new();
        let mut is_followed = vec![false; nodes.len()];
        let earlier = predecessors(uses.iter().map(|uses| &uses[..]));
        for (((items, fused), earlier), workspace) in nodes.into_iter().zip(earlier).zip(workspaces)
        {
            earlier.iter().for_each(|&it| is_followed[it as usize] = true);
            at.after = earlier.iter().map(|&it| ends[it as usize]).collect();
            match fused {
                Some(launch) => self.fused(at, launch, items, workspace)?,
                None => self.item(at, &items[0], workspace)?,
            }
            ends.push(at.after[0]);
        }
        at.after = ends.into_iter().zip(is_followed).filter(|it| !it.1).map(|it| it.0).collect();
        Ok(())
    }

    /// Gives the next item its serial number.
    fn next_serial(&mut self) -> u64 {
        self.records += 1;
        self.records as u64 + 1
    }

    fn is_suspect(&self, it: &Use) -> bool {
        it.mode.reads() && self.writers[it.slot as usize] != 0
    }

    /// `stamp` is 0 for an item that cannot fail.
    fn note_writes(&mut self, uses: &[Use], stamp: u64) {
        uses.iter()
            .filter(|it| it.mode.writes())
            .for_each(|it| self.writers[it.slot as usize] = stamp);
    }

    fn item(
        &mut self,
        at: &mut Cursor<'_>,
        item: &Item<Arc<LaunchPlan>>,
        workspace: u64,
    ) -> Result<()> {
        let serial = self.next_serial();
        let may_fail = match &item.kind {
            Kind::Task(plan) => {
                self.wipe(at, &item.uses)?;
                self.kernel(at, plan, &item.uses, serial, workspace)?;
                plan.may_fail || item.uses.iter().any(|it| self.is_suspect(it))
            }
            Kind::Loop(turns, items) => {
                self.repeat(at, *turns, items, &item.uses, serial)?;
                self.may_fail
            }
        };
        self.note_writes(&item.uses, if may_fail { serial } else { 0 });
        Ok(())
    }

    /// A fused kernel runs even on poisoned inputs, where it can do no harm. Relays then stamp what the
    /// tasks alone would have, so its other results stay good.
    fn fused(
        &mut self,
        at: &mut Cursor<'_>,
        launch: &FusedLaunch,
        items: &Kernels,
        workspace: u64,
    ) -> Result<()> {
        let all = Uses::from_iter(items.iter().flat_map(|it| it.uses.iter().copied()));
        // A task that writes some of an array which an earlier one has only read starts from zeros too.
        self.wipe(at, &all)?;
        // For each datum that is written, its last writer and the stamps from outside that would poison it.
        let mut written = BTreeMap::<u32, (u64, BTreeSet<(u32, u64)>)>::new();
        let mut serial = 0;
        for item in items {
            serial = self.next_serial();
            let mut causes = BTreeSet::new();
            for it in item.uses.iter().filter(|it| self.is_suspect(it)) {
                match written.get(&it.slot) {
                    Some((_, earlier)) => causes.extend(earlier),
                    None => _ = causes.insert((it.slot, self.writers[it.slot as usize])),
                }
            }
            self.note_writes(&item.uses, if causes.is_empty() { 0 } else { serial });
            written.extend(
                item.uses
                    .iter()
                    .filter(|it| it.mode.writes())
                    .map(|it| (it.slot, (serial, causes.clone()))),
            );
        }
        let uses = Uses::from_iter(
            launch.accesses.iter().map(|&it| Use { mode: Mode::Overwrite, ..all[it] }),
        );
        self.kernel(at, &launch.plan, &uses, serial, workspace)?;

        // An array that is updated in place has one word for both stamps, so they go through a flag.
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (slot, (serial, causes)) in written.into_iter().filter(|it| !it.1.1.is_empty()) {
            let flag = self.record(serial) + READS_POISON;
            inputs.extend(causes.into_iter().map(|(slot, failed)| Relay {
                from: self.stamp(slot),
                failed,
                to: flag,
                stamp: 1,
            }));
            outputs.push(Relay { from: flag, failed: 1, to: self.stamp(slot), stamp: serial });
        }
        self.relay(at, &inputs)?;
        self.relay(at, &outputs)
    }

    fn datum(&self, position: usize) -> &'a Datum {
        self.layout
            .overlaid_at(position)
            .map_or_else(|| self.accesses[position].datum, |it| &it.datum)
    }

    fn kernel(
        &mut self,
        at: &mut Cursor<'_>,
        plan: &LaunchPlan,
        uses: &[Use],
        serial: u64,
        workspace: u64,
    ) -> Result<()> {
        let record = self.record(serial);
        // A task with no wide barrier touches only the end of its `Control`.
        let mut control = record + size_of::<Report>() as u64 - BARRIER_BYTES as u64;
        if plan.is_cooperative() {
            control = self.memory;
            at.zero(control, BARRIER_BYTES)?;
        }
        let own = Workspace { control, scratch: self.memory + self.layout.workspace(workspace) };
        let header = TaskHeader::on_one_device(serial, record, own);
        let stamp = |at: usize| {
            let Use { slot, mode } = uses[at];
            let producer = if mode.reads() { self.writers[slot as usize] } else { 0 };
            [self.stamp(slot), producer, mode.writes().into()]
        };
        let part = &plan.parts[0];
        let memory = |at: usize| self.layout.memory_of(uses[at].slot as usize);
        let mut words = Words::new();
        let data = |at: usize| {
            (self.datum(uses[at].slot as usize), memory(at).map_or(0, |it| self.addresses[it]))
        };
        plan.encode(part, header, stamp, data, &mut words);
        let places: Places =
            plan.address_words().filter_map(|(back, at)| Some((back, memory(at)?))).collect();
        let run = (part.loaded.run, part.dimensions);
        for (function, dimensions) in [run].into_iter().chain(plan.finish()) {
            self.launch(
                at,
                Launch { function, dimensions, words: words[..].into() },
                places.clone(),
            )?;
        }
        Ok(())
    }

    fn relay(&mut self, at: &mut Cursor<'_>, relays: &[Relay]) -> Result<()> {
        self.service.relay_launches(relays).try_for_each(|it| self.launch(at, it, Places::new()))
    }

    /// Clears what each `write()` among `uses` would keep of a failed task's results.
    fn wipe(&mut self, at: &mut Cursor<'_>, uses: &[Use]) -> Result<()> {
        for &Use { slot, mode } in uses {
            let (failed, memory) =
                (self.writers[slot as usize], self.layout.memory_of(slot as usize));
            if let (Mode::Write, 1.., Some(memory)) = (mode, failed, memory) {
                let bytes = self.datum(slot as usize).bytes();
                let wipe =
                    self.service.wipe(self.stamp(slot), failed, bytes, self.addresses[memory]);
                self.launch(at, wipe, Places::from_slice(&[(1, memory)]))?;
            }
        }
        Ok(())
    }

    /// From outside, a loop is one task: it is skipped if an input has failed, and a failure inside
    /// it stamps all that it writes. One that makes no turn leaves its data as it was, poisoned or not.
    fn repeat(
        &mut self,
        at: &mut Cursor<'_>,
        turns: Turns,
        items: &Kernels,
        uses: &[Use],
        serial: u64,
    ) -> Result<()> {
        let record = self.record(serial);
        let outside: Vec<_> = uses.iter().map(|it| self.writers[it.slot as usize]).collect();
        let suspect = || uses.iter().zip(&outside).filter(|(_, failed)| **failed != 0);
        let inputs = suspect().filter(|(it, _)| it.mode.fetches()).map(|(it, &failed)| {
            let flag = match turns {
                Turns::While { slot, .. } if slot == it.slot => HAS_FAILED,
                _ if it.mode.reads() => READS_POISON,
                _ => WRITES_POISON,
            };
            Relay { from: self.stamp(it.slot), failed, to: record + flag, stamp: 1 }
        });
        self.relay(at, &Vec::from_iter(inputs))?;
        // Stamps are not cleared between turns, so this is done once, before them.
        self.wipe(at, &summarise(items.iter().map(|item| &item.uses[..])))?;

        let handle = at.condition()?;
        let (ending, places) = match turns {
            Turns::Count(count) => ([count, 0, 0], Places::new()),
            Turns::While { slot, bytes } => {
                let slot = slot as usize;
                ([0, bytes.into(), self.addresses[slot]], Places::from_slice(&[(1, slot)]))
            }
        };
        let function = self.service.decide.expect("loops are fused only where there are any");
        let decide = |is_first: bool| {
            let start = [handle, is_first.into(), record, flatten(items).len() as u64];
            let words = start.into_iter().chain(ending).collect();
            Launch { function, dimensions: Dimensions::ONE_WARP, words }
        };
        self.launch(at, decide(true), places.clone())?;
        let mut inside = at.repeat_while(handle)?;

        uses.iter().for_each(|it| self.writers[it.slot as usize] = 0);
        self.loops += 1;
        self.sequence(&mut inside, items)?;
        self.launch(&mut inside, decide(false), places)?;
        self.loops -= 1;
        uses.iter().zip(&outside).for_each(|(it, &writer)| self.writers[it.slot as usize] = writer);

        if !self.may_fail {
            return Ok(());
        }

        // An earlier failure's stamp becomes the loop's own if there has been no turn, and else goes.
        let (mut clears, mut outputs) = (Vec::new(), Vec::new());
        for (it, &earlier) in uses.iter().zip(&outside).filter(|(it, _)| it.mode.writes()) {
            let to = self.stamp(it.slot);
            outputs.push(Relay { from: record + HAS_FAILED, failed: 1, to, stamp: serial });
            if earlier != 0 && matches!(turns, Turns::While { .. }) {
                clears.push(Relay { from: record + PASSES_POISON, failed: 0, to, stamp: 0 });
                outputs.push(Relay { from: to, failed: earlier, to, stamp: serial });
            }
        }
        self.relay(at, &clears)?;
        self.relay(at, &outputs)
    }
}
