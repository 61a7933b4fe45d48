//! Making the driver's graph from a layout, and pointing it at other data.

use smallvec::SmallVec;

use super::layout::{Kernels, Layout, WORKSPACES, flatten, plans};
use crate::backend::cuda::codegen::Report;
use crate::backend::cuda::driver::{
    Cursor, Dimensions, ExecutableGraph, Gpu, KernelNode, Launch, Relay, ServiceKernels,
};
use crate::backend::cuda::launch::{BARRIER_BYTES, LaunchPlan, TaskHeader, Words};
use crate::backend::cuda::streams::Workspace;
use crate::data::{Access, Mode};
use crate::error::Result;
use crate::graph::{Kind, Turns, Use, Uses, predecessors, summarise};

/// The stamp of an input that has failed outside the graph. An item's is its record's number + 2.
pub(super) const OUTSIDE: u64 = 1;

/// The same for partial poison. Only `wipe` in `service.cuh` tells the two apart.
pub(super) const OUTSIDE_IN_PART: u64 = OUTSIDE | 1 << 63;

/// The offsets of a loop's flags in its `Record` of `service.cuh`.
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
            writers: vec![if may_fail { OUTSIDE } else { 0 }; layout.data],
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

impl Builder<'_> {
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
        // Tasks take turns with a workspace or the barriers as if those were data.
        let (mut uses, mut workspaces) = (Vec::<Uses>::new(), Vec::new());
        for item in items {
            let inside = || plans(std::slice::from_ref(item));
            let needs_workspace = inside().any(|it| it.workspace_bytes > 0);
            let needs_barriers = inside().any(LaunchPlan::is_cooperative);
            self.workspaces += u64::from(needs_workspace);
            let own = self.workspaces % WORKSPACES;
            let is_needed = |resource: &u64| match item.kind {
                _ if *resource == WORKSPACES => needs_barriers,
                Kind::Task(_) => needs_workspace && *resource == own,
                Kind::Loop(..) => needs_workspace,
            };
            let resources = (0..=WORKSPACES).filter(is_needed);
            let resources =
                resources.map(|it| Use { slot: u32::MAX - it as u32, mode: Mode::Overwrite });
            uses.push(item.uses.iter().copied().chain(resources).collect());
            workspaces.push(own);
        }
        let mut ends = Vec::new();
        let mut is_followed = vec![false; items.len()];
        let earlier = predecessors(uses.iter().map(|uses| &uses[..]));
        for ((item, earlier), workspace) in items.iter().zip(earlier).zip(workspaces) {
            earlier.iter().for_each(|&it| is_followed[it as usize] = true);
            at.after = earlier.iter().map(|&it| ends[it as usize]).collect();
            let serial = self.records as u64 + 2;
            self.records += 1;

            let may_be_poisoned = |it: &Use| it.mode.reads() && self.writers[it.slot as usize] != 0;
            let has_suspect_input = item.uses.iter().any(may_be_poisoned);
            let may_fail = match &item.kind {
                Kind::Task(plan) => {
                    self.task(at, plan, &item.uses, serial, workspace)?;
                    plan.may_fail || has_suspect_input
                }
                Kind::Loop(turns, items) => {
                    self.repeat(at, *turns, items, &item.uses, serial)?;
                    self.may_fail
                }
            };
            ends.push(at.after[0]);
            for written in item.uses.iter().filter(|it| it.mode.writes()) {
                self.writers[written.slot as usize] = if may_fail { serial } else { 0 };
            }
        }
        at.after = ends.into_iter().zip(is_followed).filter(|it| !it.1).map(|it| it.0).collect();
        Ok(())
    }

    fn task(
        &mut self,
        at: &mut Cursor<'_>,
        plan: &LaunchPlan,
        uses: &[Use],
        serial: u64,
        workspace: u64,
    ) -> Result<()> {
        self.wipe(at, uses)?;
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
        let position = |at: usize| uses[at].slot as usize;
        let mut words = Words::new();
        let data = |at| (self.accesses[position(at)].datum, self.addresses[position(at)]);
        plan.encode(part, header, stamp, data, &mut words);
        let places: Places = plan.address_words().map(|(back, at)| (back, position(at))).collect();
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
            let datum = slot as usize;
            let failed = self.writers[datum];
            if mode == Mode::Write && failed != 0 {
                let bytes = self.accesses[datum].datum.bytes();
                let wipe =
                    self.service.wipe(self.stamp(slot), failed, bytes, self.addresses[datum]);
                self.launch(at, wipe, Places::from_slice(&[(1, datum)]))?;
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
