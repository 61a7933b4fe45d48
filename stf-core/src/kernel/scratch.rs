//! Memory that the threads of one group share while a launch runs.

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::panic::Location;
use std::ptr::NonNull;

use super::block::Block;
use super::check::{Checker, Watched};
use super::point::checked_position;
use super::slot::{InScratch, Slot};
use super::view::sized;
use super::{ViewIndex, fault};
use crate::data::{Datum, Element, Value};
use crate::error::Result;
use crate::hierarchy::{MAX_RANK, Reach, Shape};
use crate::ir::{Type, scratch_len};
use crate::sync::Mutex;

/// A temporary array with `N` axes that a group of threads shares, like CUDA's shared memory; see
/// [`Threads::scratch`](crate::Threads::scratch).
///
/// It is indexed like a [`Shared`](crate::Shared), and its elements have the operations of an
/// [`Atomic`](crate::Atomic).
///
/// [`thread_hierarchy!`](crate::thread_hierarchy) has an example.
#[derive(Clone, Copy, Debug)]
pub struct Scratch<T, const N: usize = 1> {
    pub(super) start: *mut T,
    pub(super) extents: [usize; N],
    pub(super) memory: InScratch,
    pub(super) watched: Option<NonNull<Watched>>,
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<T: Element, const N: usize> Value for Scratch<T, N> {
    fn __type() -> Type {
        Type::Scratch(T::__type().into(), N)
    }
}

sized!([T: Element, const N: usize] Scratch<T, N>, N, |scratch| scratch.extents);

#[doc(hidden)]
impl<T: Element, const N: usize> Scratch<T, N> {
    #[inline(always)]
    #[track_caller]
    pub fn __at(self, index: impl ViewIndex<N>) -> Slot<T, InScratch> {
        let position = checked_position(index, self.extents);
        // SAFETY: the position is in bounds, and one block runs on one OS thread at a time.
        unsafe { Slot::new(self.start.add(position), self.memory, self.watched) }
    }

    #[inline(always)]
    #[track_caller]
    pub fn __at_mut(self, index: impl ViewIndex<N>) -> Slot<T, InScratch> {
        self.__at(index)
    }
}

/// What all blocks of a launch have in common.
pub(super) struct GridScratch {
    /// Those of each dynamic buffer, followed by zeros.
    pub dynamic_extents: [usize; MAX_RANK],
    /// The buffers that span blocks, by key and group.
    buffers: Mutex<HashMap<(TypeId, usize), Buffer>>,
}

impl GridScratch {
    pub fn new(dynamic_extents: [usize; MAX_RANK]) -> Self {
        Self { dynamic_extents, buffers: Mutex::default() }
    }
}

#[derive(Default)]
pub(super) struct BlockScratch(RefCell<Vec<Known>>);

#[derive(Clone, Copy)]
struct Found {
    start: *mut u8,
    spans_blocks: bool,
    watched: Option<NonNull<Watched>>,
}

struct Known {
    key: TypeId,
    found: Found,
    /// `None` if the buffer is the grid's.
    own: Option<Buffer>,
}

struct Buffer {
    datum: Datum,
    watched: Option<Box<Watched>>,
}

// SAFETY: it is watched only in a flow that has one worker.
unsafe impl Send for Buffer {}

impl Buffer {
    #[track_caller]
    fn zeroed<T: Element>(
        extents: &[usize],
        spans_blocks: bool,
        checker: Option<&Checker>,
    ) -> Result<Self> {
        let datum = Datum::unallocated::<T, 1>([scratch_len(extents)]);
        let site = Location::caller();
        datum.set_name("scratch".into());
        // SAFETY: nobody else has the datum.
        let start = unsafe { datum.allocate().map(|()| datum.start())? };
        let watch = |checker| Watched::of_scratch::<T>(checker, start, extents, spans_blocks, site);
        Ok(Self { datum, watched: checker.map(watch) })
    }

    fn found(&self, spans_blocks: bool) -> Found {
        // SAFETY: the allocation never changes after `zeroed`.
        let start = unsafe { self.datum.start() };
        Found { start, spans_blocks, watched: self.watched.as_deref().map(NonNull::from) }
    }
}

impl BlockScratch {
    /// The block's own buffers serve the next block as they are.
    #[inline]
    pub fn leave_group(&self) {
        self.0.borrow_mut().retain(|known| {
            known.own.iter().flat_map(|own| &own.watched).for_each(|watched| watched.forget());
            known.own.is_some()
        });
    }
}

impl<T: Element, const N: usize> Scratch<T, N> {
    /// The buffer of the group at level `slot`. `key` stands for this level, `T` and `extents`.
    #[inline(always)]
    #[track_caller]
    pub(super) fn find(block: &Block, key: TypeId, slot: usize, extents: [usize; N]) -> Self {
        let known = |known: &Known| (known.key == key).then_some(known.found);
        let found = block.scratch.0.borrow().iter().find_map(known);
        let Found { start, spans_blocks, watched } = match found {
            Some(found) => found,
            None => match Self::first_use(block, key, slot, extents) {
                Ok(found) => found,
                Err(error) => fault::raise(error),
            },
        };
        Self { start: start.cast(), extents, memory: InScratch { spans_blocks }, watched }
    }

    #[cold]
    #[track_caller]
    fn first_use(block: &Block, key: TypeId, slot: usize, extents: [usize; N]) -> Result<Found> {
        let (level, checker) = (block.grid().geometry.level(slot), block.checker());
        let known = if level.reach == Reach::Block {
            let own = Buffer::zeroed::<T>(&extents, false, checker)?;
            Known { key, found: own.found(false), own: Some(own) }
        } else {
            let group = block.position.get().index / level.group_blocks;
            let found = match block.grid().scratch.buffers.lock().entry((key, group)) {
                Entry::Occupied(buffer) => buffer.get().found(true),
                Entry::Vacant(entry) => {
                    entry.insert(Buffer::zeroed::<T>(&extents, true, checker)?).found(true)
                }
            };
            Known { key, found, own: None }
        };
        Ok(block.scratch.0.borrow_mut().push_mut(known).found)
    }
}
