//! Making the driver's graph from a layout, and pointing it at other data.

use smallvec::SmallVec;

use super::layout::{Kernels, Layout, WORKSPACES, count, walk};
use crate::backend::cuda::codegen::Report;
use crate::backend::cuda::driver::{
    Body, Dimensions, ExecutableGraph, Gpu, KernelNode, Launch, Node, Relay, ServiceKernels, Wipe,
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
}

pub(super) struct Instantiated {
    pub graph: ExecutableGraph,
    /// For each datum, the stamp that its last writer leaves if it fails, or 0 if it cannot.
    pub writers: Vec<u64>,
    addresses: Vec<u64>,
    patches: Vec<Patch>,
}

/// Where an item reports its fault, and the stamp that it leaves then.
struct Record {
    address: u64,
    serial: u64,
}

struct Builder<'a> {
    layout: &'a Layout,
    service: ServiceKernels,
    memory: u64,
    accesses: &'a [Access],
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
        builder.sequence(graph.body(), &layout.items)?;
        let Builder { writers, patches, .. } = builder;
        graph.instantiate()?;
        Ok(Self { graph, writers, addresses: addresses.to_vec(), patches })
    }

    /// After a failure, the graph is of no further use.
    pub fn point_at(&mut self, addresses: &[u64]) -> Result<()> {
        if self.addresses == addresses {
            return Ok(());
        }
        let mut needs_refresh = false;
        for Patch { node, places } in &mut self.patches {
            if places.iter().any(|&(_, at)| addresses[at] != self.addresses[at]) {
                let words = &mut node.launch.words;
                let end = words.len();
                places.iter().for_each(|&(back, at)| words[end - back] = addresses[at]);
                // SAFETY: the node is this graph's, and has as many words as before.
                unsafe { self.graph.update(node) }?;
                needs_refresh |= node.is_in_loop;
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

    fn launch(
        &mut self,
        body: Body<'a>,
        after: &[Node<'a>],
        launch: Launch,
        places: Places,
    ) -> Result<Node<'a>> {
        // SAFETY: each caller has encoded the words for the kernel that it launches.
        let node = unsafe { body.launch(after, &launch) }?;
        if !places.is_empty() {
            self.patches
                .push(Patch { node: KernelNode::new(node, launch, self.loops > 0), places });
        }
        Ok(node)
    }

    /// Returns the nodes that nothing follows.
    fn sequence(&mut self, body: Body<'a>, items: &Kernels) -> Result<Vec<Node<'a>>> {
        // Tasks take turns with a workspace or the barriers as if those were data.
        let (mut uses, mut workspaces) = (Vec::<Uses>::new(), Vec::new());
        for item in items {
            let (mut needs_workspace, mut needs_barriers) = (false, false);
            walk(std::slice::from_ref(item), &mut |item| {
                if let Kind::Task(plan) = &item.kind {
                    needs_workspace |= plan.workspace_bytes > 0;
                    needs_barriers |= plan.is_cooperative();
                }
            });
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
        let (mut ends, mut is_followed) = (Vec::new(), vec![false; items.len()]);
        let earlier = predecessors(uses.iter().map(|uses| &uses[..]));
        for ((item, earlier), workspace) in items.iter().zip(earlier).zip(workspaces) {
            earlier.iter().for_each(|&at| is_followed[at as usize] = true);
            let after: Vec<_> = earlier.iter().map(|&at| ends[at as usize]).collect();
            let record = self.memory + self.layout.record(self.records);
            let serial = self.records as u64 + 2;
            self.records += 1;
            let own = Record { address: record, serial };
            let may_be_poisoned = |it: &Use| it.mode.reads() && self.writers[it.slot as usize] != 0;
            let may_fail = match &item.kind {
                Kind::Task(plan) => plan.may_fail || item.uses.iter().any(may_be_poisoned),
                Kind::Loop(..) => self.may_fail,
            };
            ends.push(match &item.kind {
                Kind::Task(plan) => self.task(body, after, plan, &item.uses, own, workspace)?,
                Kind::Loop(turns, items) => {
                    self.repeat(body, after, *turns, items, &item.uses, own)?
                }
            });
            for written in item.uses.iter().filter(|it| it.mode.writes()) {
                self.writers[written.slot as usize] = if may_fail { serial } else { 0 };
            }
        }
        Ok(ends.into_iter().zip(is_followed).filter(|it| !it.1).map(|it| it.0).collect())
    }

    fn task(
        &mut self,
        body: Body<'a>,
        mut after: Vec<Node<'a>>,
        plan: &LaunchPlan,
        uses: &[Use],
        Record { address: record, serial }: Record,
        workspace: u64,
    ) -> Result<Node<'a>> {
        after = self.wipe(body, after, uses)?;
        // A task with no wide barrier touches only the end of its `Control`.
        let mut control = record + size_of::<Report>() as u64 - BARRIER_BYTES as u64;
        if plan.is_cooperative() {
            control = self.memory;
            after = vec![body.zero(&after, control, BARRIER_BYTES)?];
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
        plan.encode(part, header, stamp, |at| self.addresses[position(at)], &mut words);
        let places: Places = plan.address_words().map(|(back, at)| (back, position(at))).collect();
        for (function, dimensions) in
            [(part.loaded.run, part.dimensions)].into_iter().chain(plan.finish())
        {
            let launch = Launch { function, dimensions, words: words.to_vec() };
            after = vec![self.launch(body, &after, launch, places.clone())?];
        }
        Ok(after[0])
    }

    fn relay(
        &mut self,
        body: Body<'a>,
        mut after: Vec<Node<'a>>,
        relays: &[Relay],
    ) -> Result<Vec<Node<'a>>> {
        for words in Relay::launches(relays) {
            let launch =
                Launch { function: self.service.relay, dimensions: Dimensions::ONE_WARP, words };
            after = vec![self.launch(body, &after, launch, Places::new())?];
        }
        Ok(after)
    }

    /// Clears what each `write()` among `uses` would keep of a failed task's results.
    fn wipe(
        &mut self,
        body: Body<'a>,
        mut after: Vec<Node<'a>>,
        uses: &[Use],
    ) -> Result<Vec<Node<'a>>> {
        for &Use { slot, mode } in uses {
            let at = slot as usize;
            if mode == Mode::Write && self.writers[at] != 0 {
                let wipe = Wipe {
                    stamp: self.stamp(slot),
                    failed: self.writers[at],
                    bytes: self.accesses[at].datum.bytes(),
                    address: self.addresses[at],
                };
                let (function, words) = (self.service.wipe, wipe.words().into());
                let launch = Launch { function, dimensions: Wipe::DIMENSIONS, words };
                after = vec![self.launch(body, &after, launch, Places::from_slice(&[(1, at)]))?];
            }
        }
        Ok(after)
    }

    /// From outside, a loop is one task: it is skipped if an input has failed, and a failure inside
    /// it stamps all that it writes. One that makes no turn leaves its data as it was, poisoned or not.
    fn repeat(
        &mut self,
        body: Body<'a>,
        after: Vec<Node<'a>>,
        turns: Turns,
        items: &Kernels,
        uses: &[Use],
        Record { address: record, serial }: Record,
    ) -> Result<Node<'a>> {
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
        let after = self.relay(body, after, &Vec::from_iter(inputs))?;
        // Stamps are not cleared between turns, so this is done once, before them.
        let after = self.wipe(body, after, &summarise(items.iter().map(|item| &item.uses[..])))?;

        let handle = body.condition()?;
        let (ending, places) = match turns {
            Turns::Count(count) => ([count, 0, 0], Places::new()),
            Turns::While { slot, bytes } => {
                let slot = slot as usize;
                ([0, bytes.into(), self.addresses[slot]], Places::from_slice(&[(1, slot)]))
            }
        };
        let function = self.service.decide.expect("loops are fused only where there are any");
        let decide = |is_first: bool| {
            let words =
                [&[handle, is_first.into(), record, count(items) as u64], &ending[..]].concat();
            Launch { function, dimensions: Dimensions::ONE_WARP, words }
        };
        let first = self.launch(body, &after, decide(true), places.clone())?;
        let (node, inside) = body.repeat_while(&[first], handle)?;

        uses.iter().for_each(|it| self.writers[it.slot as usize] = 0);
        self.loops += 1;
        let ends = self.sequence(inside, items)?;
        self.launch(inside, &ends, decide(false), places)?;
        self.loops -= 1;
        uses.iter().zip(&outside).for_each(|(it, &writer)| self.writers[it.slot as usize] = writer);

        if !self.may_fail {
            return Ok(node);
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
        let after = self.relay(body, vec![node], &clears)?;
        Ok(self.relay(body, after, &outputs)?[0])
    }
}
