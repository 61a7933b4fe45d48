//! Check mode: finding the accesses that nothing orders, and reads of what nothing wrote.
//!
//! Only barriers order threads, and their groups nest. So two accesses are ordered exactly if a
//! group that holds both threads has met in between, and one clock is enough to tell.
//!
//! Views carry a pointer to their [`Watched`]. Where the code runs at full speed, that pointer is a
//! constant `None`, and all that depends on it is compiled away.

mod history;
mod report;
mod stamp;
mod watched;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::panic::Location;
use std::ptr::{self, NonNull};

pub(crate) use self::stamp::Touch;
use self::stamp::{SITES, Stamp};
pub(crate) use self::watched::{Watch, Watched};
use crate::data::{Datum, Element};
use crate::error::{Error, Result};
use crate::hierarchy::{MAX_BLOCK_THREADS, Shape, WARP_LANES};

type Site = &'static Location<'static>;

/// For one run of a kernel.
pub struct Checker {
    /// It advances whenever a block starts or goes on, and whenever a group meets.
    now: Cell<u64>,
    block: Cell<usize>,
    /// The first and the last of those that the running code stands for.
    threads: Cell<(usize, usize)>,
    /// When the block started, or went on after a wider barrier.
    resumed: Cell<u64>,
    /// Each such moment, with its block.
    resumptions: RefCell<Vec<(u64, usize)>>,
    warp_met: [Cell<u64>; MAX_BLOCK_THREADS / WARP_LANES],
    block_met: Cell<u64>,
    /// By the size of a group of blocks, and then by its number.
    groups_met: RefCell<Vec<(usize, HashMap<usize, u64>)>>,
    all_met: Cell<u64>,
    /// Whether some block has let others run without having come to a barrier.
    has_given_way: Cell<bool>,
    sites: [Cell<Option<Site>>; SITES],
    /// For `parallel_for`, in which each point counts as a block: the start and the extents.
    points: Option<(Vec<i64>, Vec<usize>)>,
    #[expect(clippy::vec_box, reason = "views point to them")]
    arrays: RefCell<Vec<Box<Watched>>>,
    race: RefCell<Option<Error>>,
    /// It may yet turn out to be half of a race, which makes the better report.
    unwritten: RefCell<Option<Error>>,
}

// SAFETY: a flow in check mode has one worker.
unsafe impl Sync for Checker {}

/// How far apart two threads are. An earlier access that is `Ordered` no longer matters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    Ordered,
    InWarp,
    InBlock,
    Beyond,
}

impl Checker {
    pub(crate) fn new() -> Box<Self> {
        Box::new(Self {
            now: Cell::new(0),
            block: Cell::new(0),
            threads: Cell::new((0, 0)),
            resumed: Cell::new(0),
            resumptions: RefCell::default(),
            warp_met: Default::default(),
            block_met: Cell::new(0),
            groups_met: RefCell::default(),
            all_met: Cell::new(0),
            has_given_way: Cell::new(false),
            sites: [const { Cell::new(None) }; SITES],
            points: None,
            arrays: RefCell::default(),
            race: RefCell::default(),
            unwritten: RefCell::default(),
        })
    }

    pub(crate) fn for_points<const N: usize>(shape: Shape<N>) -> Box<Self> {
        let mut checker = Self::new();
        checker.points = Some((shape.start().into(), shape.extents().into()));
        checker
    }

    /// Starts to watch an argument of the running task, unless nothing can go wrong with it.
    pub(crate) fn watch<T: Element>(
        &self,
        datum: &Datum,
        is_written: bool,
        may_race: bool,
    ) -> Option<NonNull<Watched>> {
        let watched = Watched::of_array(self, datum, Watched::unit::<T>(), is_written, may_race)?;
        Some(NonNull::from(&**self.arrays.borrow_mut().push_mut(watched)))
    }

    fn tick(&self) -> u64 {
        self.now.set(self.now.get() + 1);
        self.now.get()
    }

    /// Points come in the order of their positions.
    #[inline]
    pub(crate) fn enter_point(&self) {
        self.resumed.set(self.tick());
        self.block_met.set(self.now.get());
    }

    pub(crate) fn enter_block(&self, block: usize) {
        self.enter_point();
        self.block.set(block);
        self.resumptions.borrow_mut().push((self.now.get(), block));
    }

    /// A block that spins lets others run. Its barriers from before that are forgotten, so all that
    /// it has done until then counts as ordered for its own threads.
    pub(crate) fn give_way(&self) {
        self.has_given_way.set(true);
    }

    #[inline]
    pub(crate) fn enter_threads(&self, first: usize, last: usize) {
        self.threads.set((first, last));
    }

    pub(crate) fn meet_warp(&self, first_thread: usize) {
        self.warp_met[first_thread / WARP_LANES].set(self.tick());
    }

    #[inline]
    pub(crate) fn meet_block(&self) {
        self.block_met.set(self.tick());
    }

    /// Group number `group` of those that have `size` of all `blocks`.
    pub(crate) fn meet_blocks(&self, group: usize, size: usize, blocks: usize) {
        if size >= blocks {
            return self.all_met.set(self.tick());
        }
        let mut sizes = self.groups_met.borrow_mut();
        let at = sizes.iter().position(|it| it.0 == size).unwrap_or_else(|| {
            sizes.push((size, HashMap::new()));
            sizes.len() - 1
        });
        sizes[at].1.insert(group, self.tick());
    }

    fn block_at(&self, moment: u64) -> usize {
        let resumptions = self.resumptions.borrow();
        let later = resumptions.partition_point(|&(start, _)| start <= moment);
        later.checked_sub(1).map_or(moment.saturating_sub(1) as usize, |at| resumptions[at].1)
    }

    /// From an `earlier` access to one that `thread` of the current block makes now.
    #[inline(always)]
    fn distance(&self, earlier: Stamp, thread: usize) -> Distance {
        let (moment, warp) = (earlier.moment(), thread / WARP_LANES % self.warp_met.len());
        if moment < self.resumed.get() {
            let is_ordered = moment < self.all_met.get()
                || (!self.groups_met.borrow().is_empty() && self.has_met_since(moment))
                || (self.has_given_way.get() && self.block_at(moment) == self.block.get());
            if is_ordered { Distance::Ordered } else { Distance::Beyond }
        } else if moment < self.block_met.get() || earlier.thread() == thread {
            Distance::Ordered
        } else if earlier.thread() / WARP_LANES != warp {
            Distance::InBlock
        } else if moment < self.warp_met[warp].get() {
            Distance::Ordered
        } else {
            Distance::InWarp
        }
    }

    fn has_met_since(&self, moment: u64) -> bool {
        let (own, other) = (self.block.get(), self.block_at(moment));
        self.groups_met.borrow().iter().any(|(size, met)| {
            own / size == other / size && met.get(&(own / size)).is_some_and(|&met| moment < met)
        })
    }

    /// Its position in `sites`, if that is the first to try.
    #[inline(always)]
    fn usual_number(&self, site: Site) -> Option<usize> {
        let at = ptr::from_ref(site).addr() / 8 % SITES;
        self.sites[at].get().is_some_and(|known| ptr::eq(known, site)).then_some(at)
    }

    /// Its position in `sites`. Should they ever all be taken, reports name a wrong line.
    #[inline(always)]
    fn number(&self, site: Site) -> usize {
        let mut at = ptr::from_ref(site).addr() / 8 % SITES;
        for _ in 0..SITES {
            match self.sites[at].get() {
                Some(known) if ptr::eq(known, site) => break,
                Some(_) => at = (at + 1) % SITES,
                None => self.sites[at].set(Some(site)),
            }
        }
        at
    }

    /// What has been found goes before the kernel's own `outcome`, which it may have caused.
    pub(crate) fn conclude<R>(&self, outcome: Result<R>) -> Result<R> {
        self.arrays.take().into_iter().for_each(|array| array.finish());
        self.race.take().or(self.unwritten.take()).map_or(outcome, Err)
    }
}
