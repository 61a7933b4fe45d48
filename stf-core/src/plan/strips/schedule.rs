//! When each point of a group runs.
//!
//! The keys are cut into *bands*, which run side by side. A worker sweeps through its band a strip at a time, and
//! runs each *step* (a kernel in one turn) a fixed *lag* behind the sweep. The lag is such that whatever a point
//! depends on has run, whether it reads that, or overwrites what was read. Likewise a step starts a fixed *lead*
//! into the band. So a band is a trapezoid, and needs nothing of its neighbours. What is left around the *seam*
//! between two bands is a *wedge*, which runs afterwards, a step at a time.
//!
//! ```text
//!  step 3  \  band  /   wedge    \  band  /
//!  step 2  |         /  wedge  \          |
//!  step 1  |           /    \             |
//!  step 0  |             ||               |
//!          +------------seam---------------> keys
//! ```
//!
//! If a view wraps around the first axis, its two ends are a seam as well.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::conflicts::Swaps;
use super::frame::{Distances, Frame, Key, Keyed};
use crate::data::{Datum, Mode};
use crate::plan::member::{Locality, Member, MemberKernel, Operand};
use crate::plan::optimiser::{Cause, Tuning};
use crate::plan::temporaries::{Block, Lifetime, LifetimeId};

/// Stands for the outer seams of a group that has none.
pub(super) const FAR_AWAY: Key = 1 << 60;

/// A kernel in one turn.
pub(super) struct Step {
    pub member: usize,
    pub turn: usize,
    pub points: Keyed,
    /// As in `MemberKernel`.
    piece: Option<usize>,
    axes: usize,
    pub lag: Key,
    pub lead: Key,
    /// One for each access.
    pub uses: SmallVec<[StepUse; 4]>,
    /// The steps of the same turn whose results it reads.
    pub producers: SmallVec<[usize; 2]>,
}

#[derive(Clone, Copy)]
pub(super) struct StepUse {
    pub array: usize,
    pub mode: Mode,
    is_view: bool,
    /// `None` if the step gets all of the array, which no other step then conflicts with.
    pub distances: Option<Distances>,
}

/// The memory of one slot, or one lifetime of a temporary in one turn.
pub(super) struct Array {
    /// The slot that has the memory when the sweep starts.
    pub slot: u32,
    pub elements: Keyed,
    pub element_bytes: usize,
    /// Set if it lives in strip buffers.
    pub lifetime: Option<Lifetime>,
    pub is_written: bool,
    /// Whether some step reads it round the ends of the first axis.
    pub wraps: bool,
    /// Each step that uses it near its points, with the distance to the first element that a point uses.
    pub users: SmallVec<[(usize, Key); 4]>,
    /// What all its users have taken of it, and what its writers have.
    pub used: Margins,
    written: Margins,
    last_writer: Option<usize>,
    /// No user gets nearer to the sweep than this.
    pub front: Key,
    /// For a temporary, an earlier one whose strip buffer it takes over in each strip.
    pub predecessor: Option<usize>,
}

impl Array {
    pub fn key_bytes(&self) -> usize {
        self.elements.per_key.saturating_mul(self.element_bytes)
    }

    /// How many of its keys one strip leaves in use for the next.
    pub fn kept_keys(&self) -> Key {
        (self.used.behind - self.front).max(0)
    }
}

impl Step {
    /// The uses that are views of any kind, and not scalars or tokens.
    #[inline]
    pub fn views(&self) -> impl Iterator<Item = &StepUse> {
        self.uses.iter().filter(|it| it.is_view)
    }

    /// How many of its points have run once the sweep has come to `key`.
    #[inline]
    pub fn done_at(&self, key: Key) -> usize {
        let count = self.points.count_before(key - self.lag);
        self.piece.filter(|_| count < self.points.len).map_or(count, |piece| count - count % piece)
    }

    /// The position of its first point in the band that starts at `seam`.
    pub fn first_after(&self, seam: Key) -> usize {
        let count = self.points.count_before(seam + self.lead);
        count.next_multiple_of(self.piece.unwrap_or(1)).min(self.points.len)
    }
}

/// How far behind the sweep an array is still in use, and how far past a seam the wedge uses it.
#[derive(Clone, Copy, Default)]
pub(super) struct Margins {
    pub behind: Key,
    pub past: Key,
}

impl Margins {
    const NONE: Self = Self { behind: -FAR_AWAY, past: -FAR_AWAY };

    fn widen(&mut self, other: Self) {
        *self = Self { behind: self.behind.max(other.behind), past: self.past.max(other.past) };
    }

    fn width(self) -> Key {
        (self.behind + self.past).max(0)
    }
}

pub(in crate::plan) struct Schedule {
    pub(super) frame: Frame,
    /// Those of each turn, in order. Any number of whole turns is a schedule too.
    pub(super) steps: Vec<Step>,
    pub(super) arrays: Vec<Array>,
    pub turns: usize,
    /// Those in strip buffers.
    pub temporaries: BTreeSet<LifetimeId>,
    /// Those that the bands cover.
    keys: Range<Key>,
    /// Whether the two ends of `keys` are seams.
    pub(super) wraps: bool,
    /// Around each wedge. Two seams are at least this far apart.
    margins: Margins,
    pub bands: usize,
    /// In keys.
    pub strip: Key,
}

/// The first step that does not fit a schedule.
pub(super) struct Overflow {
    pub member: usize,
    pub turn: usize,
    pub cause: Cause,
}

struct Builder<'a> {
    schedule: Schedule,
    tuning: &'a Tuning,
    swaps: Swaps,
    /// By the slot, and for a temporary in buffers the first task of its lifetime and the turn.
    positions: HashMap<(u32, Option<(usize, usize)>), usize>,
    /// How many users the members have of each lifetime.
    users: HashMap<LifetimeId, usize>,
    /// What a worker keeps in its cache besides one strip, and what a seam keeps of temporaries.
    window_bytes: usize,
    seam_bytes: usize,
}

impl Schedule {
    /// For members that have no conflict in that many `turns`, and of which one is a kernel.
    pub(super) fn new(
        members: &[Member<'_>],
        turns: usize,
        tuning: &Tuning,
    ) -> Result<Self, Overflow> {
        let kernels = || members.iter().filter_map(|it| it.kernel);
        let near = members
            .iter()
            .flat_map(|it| &it.operands)
            .filter(|it| matches!(it.locality, Locality::Near(_)));
        let arrays = near.map(|it| (elements_of(it.datum), it.datum.element_bytes()));
        let frame =
            Frame::new(kernels().map(|it| (it.points, 1)).chain(arrays), tuning.key_bytes());
        let frame = frame.ok_or(Overflow {
            member: members.len() / 2,
            turn: 0,
            cause: Cause::IsTooLarge,
        })?;
        let first = kernels().map(|it| frame.keyed(&it.points).key_at(0)).min().unwrap_or(0);
        let last = kernels()
            .map(|it| frame.keyed(&it.points).key_at(it.points.len() - 1))
            .max()
            .unwrap_or(0);
        let (temporaries, margins) = Default::default();
        let (steps, arrays) =
            (Vec::with_capacity(turns * members.len()), Vec::with_capacity(members.len()));
        let keys = first..last + 1;
        let schedule = Self {
            frame,
            steps,
            arrays,
            turns,
            temporaries,
            keys,
            wraps: false,
            margins,
            bands: 1,
            strip: 1,
        };
        let (swaps, positions, users) =
            (Swaps::default(), HashMap::default(), count_users(members));
        let mut builder =
            Builder { schedule, tuning, swaps, positions, users, window_bytes: 0, seam_bytes: 0 };
        for turn in 0..turns {
            for (at, member) in members.iter().enumerate() {
                builder.add(member, at, turn).map_err(|cause| Overflow {
                    member: at,
                    turn,
                    cause,
                })?;
            }
        }
        Ok(builder.finish())
    }

    /// The key at which that band starts, or at which the last one ends.
    pub(super) fn seam(&self, band: usize) -> Key {
        match band {
            0 if !self.wraps => -FAR_AWAY,
            _ if !self.wraps && band == self.bands => FAR_AWAY,
            _ => self.keys.start + self.length() * band as Key / self.bands as Key,
        }
    }

    fn length(&self) -> Key {
        self.keys.end - self.keys.start
    }

    /// The elements of an array that the points with these `keys` are given.
    #[inline(always)]
    pub(super) fn elements_used(&self, view: &StepUse, keys: &Range<Key>) -> Range<usize> {
        let Array { elements, is_written, .. } = &self.arrays[view.array];
        let Some(Distances { low, high, wraps }) = view.distances.filter(|_| *is_written) else {
            return 0..elements.len;
        };
        let (start, end) = (keys.start + low, keys.end + high);
        match wraps && (start < self.frame.key_of_row(0) || end > elements.end_of_rows()) {
            true => 0..elements.len,
            false => elements.count_before(start)..elements.count_before(end),
        }
    }

    /// The elements of an array that the wedge at a seam may use.
    pub(super) fn around_seam(&self, array: &Array, band: usize) -> Range<usize> {
        let (seam, Margins { behind, past }) = (self.seam(band), array.used);
        let before = |key| array.elements.count_before(key);
        let start = if band == 0 { 0 } else { before(seam - behind) };
        start..if band == self.bands { array.elements.len } else { before(seam + past) }
    }

    /// For each member that is a kernel, its number and its lag in the first turn.
    pub fn lags(&self) -> impl Iterator<Item = (usize, Key)> {
        self.steps.iter().take_while(|it| it.turn == 0).map(|it| (it.member, it.lag))
    }

    /// How many axes the points with one key have: 1 if they are a row.
    pub fn key_axes(&self) -> usize {
        self.steps.iter().map(|it| it.axes.saturating_sub(self.frame.axes)).max().unwrap_or(0)
    }

    /// How many points of its widest kernel have one key.
    fn key_points(&self) -> usize {
        self.steps.iter().map(|it| it.points.per_key).max().unwrap_or(1)
    }
}

fn elements_of(datum: &Datum) -> Block {
    Block::from_parts([0; _], datum.extents())
}

/// A temporary that keeps nothing from one strip to the next needs its buffer only from its first step to its
/// last. Handing that on keeps what a strip uses in the first level of cache.
fn share_buffers(arrays: &mut [Array]) {
    // For each buffer, the array that has it last.
    let mut holders = Vec::<usize>::new();
    for at in 0..arrays.len() {
        let array = &arrays[at];
        if array.lifetime.is_none() || array.kept_keys() > 0 {
            continue;
        }
        let form = |it: &Array| (it.key_bytes(), it.elements.len.saturating_mul(it.element_bytes));
        let is_free = |&it: &usize| {
            form(&arrays[it]) == form(array)
                && arrays[it].users.last().is_some_and(|last| last.0 < array.users[0].0)
        };
        arrays[at].predecessor = holders.iter().rposition(is_free).map(|it| holders.remove(it));
        holders.push(at);
    }
}

/// Leaves out each use that is not near its points, which so keeps its temporary in memory.
fn count_users(members: &[Member<'_>]) -> HashMap<LifetimeId, usize> {
    let mut users = HashMap::default();
    for Member { operands, .. } in members {
        for (at, operand) in operands.iter().enumerate() {
            let is_repeated = operands[..at].iter().any(|it| it.slot == operand.slot);
            let is_near = || {
                operands.iter().all(|it| it.slot != operand.slot || it.locality != Locality::Far)
            };
            if let Some(lifetime) = operand.lifetime.filter(|_| !is_repeated && is_near()) {
                *users.entry(lifetime.id()).or_default() += 1;
            }
        }
    }
    users
}

impl Builder<'_> {
    fn array_of(&mut self, operand: &Operand<'_>, turn: usize) -> usize {
        let is_confined = |it: &&Lifetime| self.users.get(&it.id()) == Some(&it.users);
        let (slot, lifetime) =
            (self.swaps.home(operand.slot), operand.lifetime.filter(is_confined));
        let Schedule { frame, arrays, .. } = &mut self.schedule;
        *self.positions.entry((slot, lifetime.map(|it| (it.tasks.start, turn)))).or_insert_with(
            || {
                arrays.push(Array {
                    slot,
                    elements: frame.keyed(&elements_of(operand.datum)),
                    element_bytes: operand.datum.element_bytes(),
                    lifetime: lifetime.cloned(),
                    is_written: false,
                    wraps: false,
                    users: SmallVec::new(),
                    used: Margins::NONE,
                    written: Margins::NONE,
                    last_writer: None,
                    front: FAR_AWAY,
                    predecessor: None,
                });
                arrays.len() - 1
            },
        )
    }

    fn add(&mut self, member: &Member<'_>, at: usize, turn: usize) -> Result<(), Cause> {
        let Some(kernel) = member.kernel else {
            self.swaps.add(member);
            return Ok(());
        };
        let uses = SmallVec::<[_; 4]>::from_iter(member.operands.iter().map(|operand| {
            let distances = match &operand.locality {
                Locality::Near(footprint) => Some(self.schedule.frame.distances(footprint)),
                _ => None,
            };
            StepUse {
                array: self.array_of(operand, turn),
                mode: operand.mode,
                is_view: operand.is_view,
                distances,
            }
        }));
        let Schedule { frame, steps, arrays, margins, .. } = &mut self.schedule;
        let (mut skew, mut producers) = (Margins::default(), SmallVec::new());
        for &StepUse { array, mode, distances, .. } in &uses {
            let array = &arrays[array];
            producers
                .extend(array.last_writer.filter(|&it| mode.reads() && steps[it].turn == turn));
            let Some(Distances { low, high, wraps }) = distances else { continue };
            let mut earlier = if mode.writes() { array.used } else { array.written };
            // A band writes only its own keys, and leaves it to the wedges to wrap around.
            if mode.writes() || wraps {
                earlier.widen(Margins::default());
            }
            skew.widen(Margins { behind: earlier.behind + high, past: earlier.past - low });
        }
        // A step that runs whole pieces can be up to one piece short of where its lag would have it.
        let (MemberKernel { piece, axes, .. }, points) = (kernel, frame.keyed(&kernel.points));
        let slack = piece.map_or(0, |piece| points.span(piece));
        let (lag, lead, step) = (skew.behind, skew.past, steps.len());
        margins.widen(Margins { behind: lag + slack, past: lead + slack });
        steps.push(Step {
            member: at,
            turn,
            points,
            piece,
            axes,
            lag,
            lead,
            uses: uses.clone(),
            producers,
        });

        for StepUse { array: position, mode, distances, .. } in uses {
            let before = self.bytes_of(position);
            let array = &mut self.schedule.arrays[position];
            array.last_writer = mode.writes().then_some(step).or(array.last_writer);
            let Some(Distances { low, high, wraps }) = distances else { continue };
            let own = Margins { behind: lag + slack - low, past: lead + slack + high };
            array.used.widen(own);
            array.written.widen(if mode.writes() { own } else { Margins::NONE });
            (array.is_written, array.wraps) =
                (array.is_written || mode.writes(), array.wraps || wraps);
            array.front = array.front.min(lag - high);
            array.users.push((step, low));
            self.note_growth(position, before);
        }
        self.check_fit()
    }

    /// What an array takes of `window_bytes` and of `seam_bytes`.
    fn bytes_of(&self, position: usize) -> [usize; 2] {
        let array = &self.schedule.arrays[position];
        let seam = if array.lifetime.is_some() { array.used.width() } else { 0 };
        // What one kernel alone reads again and again is no concern of the group's.
        let window = if array.users.len() > 1 { array.kept_keys() } else { 0 };
        [window, seam].map(|keys| (keys as usize).saturating_mul(array.key_bytes()))
    }

    fn note_growth(&mut self, position: usize, before: [usize; 2]) {
        let [window, seam] = self.bytes_of(position);
        self.window_bytes = self.window_bytes.saturating_add(window - before[0]);
        self.seam_bytes = self.seam_bytes.saturating_add(seam - before[1]);
        let Schedule { frame, arrays, keys, wraps, margins, .. } = &mut self.schedule;
        let array = &arrays[position];
        if array.is_written {
            margins.widen(array.used);
        }
        if array.is_written && array.wraps {
            let period = array.elements.end_of_rows();
            *keys = frame.key_of_row(0)..if *wraps { keys.end.min(period) } else { period };
            *wraps = true;
        }
    }

    fn check_fit(&self) -> Result<(), Cause> {
        let (schedule, tuning) = (&self.schedule, self.tuning);
        let least_bands =
            if tuning.joins_all { usize::from(schedule.wraps) } else { tuning.least_bands() };
        if self.window_bytes.max(self.seam_bytes) > tuning.window_bytes() {
            Err(Cause::FillsCache)
        } else if schedule.margins.width().saturating_mul(least_bands as Key) > schedule.length() {
            Err(Cause::HasFewRows)
        } else {
            Ok(())
        }
    }

    fn finish(self) -> Schedule {
        let Self { mut schedule, tuning, .. } = self;
        share_buffers(&mut schedule.arrays);
        schedule.temporaries = schedule
            .arrays
            .iter()
            .filter_map(|it| it.lifetime.as_ref())
            .map(Lifetime::id)
            .collect();
        let is_of_first_turn =
            |it: &&Array| it.users.first().is_some_and(|it| schedule.steps[it.0].turn == 0);
        let key_bytes = schedule
            .arrays
            .iter()
            .filter(is_of_first_turn)
            .filter(|it| it.predecessor.is_none())
            .map(Array::key_bytes);
        let (length, width) = (schedule.length() as usize, schedule.margins.width() as usize);
        let strip =
            tuning.strip(key_bytes.fold(1, usize::saturating_add), schedule.key_points(), length);
        schedule.strip = strip as Key;
        schedule.bands = tuning.bands(length, width, strip).min(length / width.max(1)).max(1);
        schedule
    }
}
