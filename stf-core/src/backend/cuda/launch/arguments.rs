//! The words that a kernel is launched with: its `Arguments` in `codegen/entry.rs`.

use smallvec::SmallVec;

use super::plan::{LaunchPlan, Part, SYSTEM_WORD, ScratchPlace};
use crate::backend::cuda::codegen::WINDOW_WORDS;
use crate::backend::cuda::streams::Workspace;
use crate::comm::FIRST_WINDOW;
use crate::data::{Access, Datum, Holding};
use crate::kernel::{Leaf, Leaves};

/// A kernel with up to eight arrays needs no allocation.
pub(crate) type Words = SmallVec<[u64; 128]>;

/// What the caller has passed, with data known only by its position among the task's accesses.
#[derive(Default)]
pub(super) struct Arguments {
    words: SmallVec<[u64; 16]>,
    /// The access of each leaf that is data, and then of each token.
    stamped: SmallVec<[Option<u32>; 8]>,
    /// The word that takes the address of each such leaf, and its access.
    addresses: SmallVec<[(u32, u32); 6]>,
    /// The same for the `Window` of each view.
    windows: SmallVec<[(u32, u32); 6]>,
}

/// The arguments that differ from one launch of a part to the next, apart from the data.
pub(crate) struct TaskHeader {
    pub serial: u64,
    pub report: u64,
    pub abort: u64,
    pub own: Workspace,
    pub home: Workspace,
    /// The address of a `SystemBarrier`, which only a launch on several devices needs.
    pub system_barrier: u64,
    /// As `LaunchLog::addresses` gives them, for a kernel that has a log.
    pub log: Option<[u64; 2]>,
}

impl TaskHeader {
    /// For a kernel that has no other parts, so its own report has the abort word.
    pub fn on_one_device(serial: u64, report: u64, own: Workspace) -> Self {
        Self { serial, report, abort: report, own, home: own, system_barrier: 0, log: None }
    }
}

impl LaunchPlan {
    /// `leaves` visits the arguments of the kernel, whose data is that of the first `accesses`.
    pub fn bind(&mut self, leaves: &Leaves<'_>, accesses: &[Access]) {
        let Arguments { words, stamped, addresses, windows } = &mut self.arguments;
        let mut lengths = self.reporter.kernel.leaves.iter();
        let mut remote_windows = FIRST_WINDOW as u64..;
        leaves(&mut |leaf| {
            let (start, length) = (words.len(), lengths.next().copied().unwrap_or(0));
            let access = leaf.is_data().then_some(addresses.len() as u32);
            let datum = || accesses[access.expect("the leaf is data") as usize].datum;
            stamped.push(access);
            addresses.extend(access.map(|access| (start as u32, access)));
            words.resize(start + length, 0);
            let rest = &mut words[start + 1..];
            match leaf {
                Leaf::Given(bytes) => {
                    bytemuck::cast_slice_mut(rest)[..bytes.len()].copy_from_slice(bytes)
                }
                Leaf::Array(boundaries) => {
                    rest.iter_mut()
                        .zip(datum().axes())
                        .for_each(|(word, &axis)| *word = axis as u64);
                    let window = datum().axes().len().max(1);
                    let (own, boundary) = rest[window..].split_at_mut(WINDOW_WORDS);
                    own.copy_from_slice(&Holding::WHOLE.window(Holding::WHOLE, datum()));
                    boundary[0] = u64::from_le_bytes(boundaries.axes);
                    let constant: &mut [u8] = bytemuck::cast_slice_mut(&mut boundary[1..]);
                    constant.copy_from_slice(&boundaries.constant[..constant.len()]);
                    windows.extend(access.map(|access| ((start + 1 + window) as u32, access)));
                }
                Leaf::Reduction { keeps_old, .. } => rest[0] = keeps_old.into(),
                Leaf::Symmetric => {
                    rest.copy_from_slice(&[
                        remote_windows.next().unwrap_or(0),
                        datum().len() as u64,
                    ]);
                }
                Leaf::Stored => {}
            }
        });
        stamped.extend((0..).zip(accesses).filter(|it| it.1.datum.is_token()).map(|it| Some(it.0)));
    }

    /// Each word that holds the address of data, counted back from the end, with its access.
    pub(crate) fn address_words(&self) -> impl Iterator<Item = (usize, usize)> {
        let Arguments { words, addresses, .. } = &self.arguments;
        addresses.iter().map(|&(word, access)| (words.len() - word as usize, access as usize))
    }

    /// For the words from `encode`, in which each view has all of its array.
    pub(super) fn set_windows(
        &self,
        all: &mut [u64],
        window: impl Fn(usize) -> [u64; WINDOW_WORDS],
    ) {
        let start = all.len() - self.arguments.words.len();
        for &(word, access) in &self.arguments.windows {
            all[start + word as usize..][..WINDOW_WORDS].copy_from_slice(&window(access as usize));
        }
    }

    /// For the words from `encode`: puts other points in place of those of the part.
    pub(super) fn set_domain(&self, all: &mut [u64], domain: &[u64]) {
        let end = all.len() - self.arguments.words.len();
        all[end - domain.len()..end].copy_from_slice(domain);
    }

    /// For a task on bands, the window by which it finds its rows in `datum`.
    fn band_window(&self, access: usize, datum: &Datum) -> [u64; WINDOW_WORDS] {
        let Some(rows) = self.rows[access].clone().or_else(|| datum.band()) else {
            return Holding::WHOLE.window(Holding::WHOLE, datum);
        };
        let held = datum.band().unwrap_or(0..datum.axes()[0]);
        let rows = rows.start.clamp(held.start, held.end)..rows.end.min(held.end);
        [0, rows.start, rows.len(), 0, rows.start - held.start, 0, held.len()].map(|it| it as u64)
    }

    /// Fills the empty `words`. `stamp` gives the `Stamp` of an access, and `data` its datum and where
    /// that is.
    pub(crate) fn encode<'a>(
        &self,
        part: &Part,
        TaskHeader { serial, report, abort, own, home, system_barrier, log }: TaskHeader,
        stamp: impl Fn(usize) -> [u64; 3],
        data: impl Fn(usize) -> (&'a Datum, u64),
        words: &mut Words,
    ) {
        let kernel = self.reporter.kernel;
        let stamped = &self.arguments.stamped;
        let partials = self.workspace_bytes - kernel.partial_bytes.for_warps(self.partial_count);
        words.extend_from_slice(&[
            serial,
            own.control,
            report,
            abort,
            home.scratch + partials as u64,
            part.first_partial as u64,
            self.partial_count as u64,
            self.patience.as_secs(),
        ]);
        // The stamps that a producer may set come first, after their count.
        let tokens = stamped.len() - kernel.leaves.len();
        let count = words.len();
        words.resize(count + 1 + 3 * kernel.stamps(tokens), 0);
        let stamps = &mut words[count + 1..].as_chunks_mut().0[..stamped.len()];
        for (words, access) in stamps.iter_mut().zip(stamped) {
            *words = access.map_or([0; 3], |it| stamp(it as usize));
        }
        words[count] = put_produced_first(stamps) as u64;
        words.extend(self.scratch.iter().map(|place| match *place {
            ScratchPlace::SharedMemory(offset) => offset as u64,
            ScratchPlace::OwnWorkspace(offset) => own.scratch + offset as u64,
            ScratchPlace::HomeWorkspace(offset) => home.scratch + offset as u64,
        }));
        words.extend(self.scratch.is_empty().then_some(0));
        words.extend(log.into_iter().flatten());

        let start = words.len();
        words.extend_from_slice(&part.words);
        if kernel.is_hierarchy {
            words[start + SYSTEM_WORD] = system_barrier;
        }
        words.extend_from_slice(&self.arguments.words);
        let end = words.len();
        assert_eq!(8 * end, kernel.argument_bytes(tokens), "the kernel takes other arguments");
        self.address_words().for_each(|(back, access)| words[end - back] = data(access).1);
        if !self.rows.is_empty() {
            self.set_windows(words, |access| self.band_window(access, data(access).0));
        }
    }
}

/// Moves the stamps that have a producer to the front, and returns their number.
fn put_produced_first(stamps: &mut [[u64; 3]]) -> usize {
    stamps.sort_unstable_by_key(|&[_, producer, _]| producer == 0);
    stamps.partition_point(|&[_, producer, _]| producer != 0)
}
