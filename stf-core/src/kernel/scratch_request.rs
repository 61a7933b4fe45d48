//! From a scratch call in kernel code to its buffer, and to its trace.

use std::any::TypeId;
use std::array;
use std::marker::PhantomData;

use super::levels::{Inner, Levels};
use super::slot::InScratch;
use super::split::Room;
use super::witness::{Called, Traced, called};
use super::{Scratch, Threads};
use crate::data::Element;
use crate::hierarchy::MAX_RANK;
use crate::ir::{ScratchSize, ScratchUse, Tracer, scratch_len};

/// The size of a buffer with `N` axes. It is a type, because a trace captures no values.
pub trait Sizing<const N: usize>: 'static {
    const SIZE: ScratchSize;
}

pub enum Len<const LEN: usize> {}
pub enum Tile<const ROWS: usize, const COLUMNS: usize> {}
pub enum PerMember {}
pub enum Dynamic {}

impl<const LEN: usize> Sizing<1> for Len<LEN> {
    const SIZE: ScratchSize = ScratchSize::Fixed(&[LEN]);
}

impl<const ROWS: usize, const COLUMNS: usize> Sizing<2> for Tile<ROWS, COLUMNS> {
    const SIZE: ScratchSize = ScratchSize::Fixed(&[ROWS, COLUMNS]);
}

impl Sizing<1> for PerMember {
    const SIZE: ScratchSize = ScratchSize::PerMember;
}

impl<const N: usize> Sizing<N> for Dynamic {
    const SIZE: ScratchSize = {
        assert!(1 <= N && N <= MAX_RANK, "dynamic scratch memory has one to four axes");
        ScratchSize::Dynamic(N)
    };
}

/// A scratch call that has yet to be told which one it is.
pub struct ScratchRequest<L, T, S, const N: usize = 1> {
    group: Threads<L, Inner>,
    marker: PhantomData<(T, S)>,
}

impl<L: Levels, T: Element, S: Sizing<N>, const N: usize> ScratchRequest<L, T, S, N> {
    #[inline(always)]
    pub(super) fn new(group: Threads<L, Inner>) -> Self {
        Self { group, marker: PhantomData }
    }

    /// They are the same in all calls during a launch, so a buffer that is found again still has them.
    #[inline(always)]
    fn extents(&self) -> [usize; N] {
        array::from_fn(
            #[inline(always)]
            |axis| match S::SIZE {
                ScratchSize::Fixed(extents) => extents[axis],
                ScratchSize::PerMember => self.group.width(0),
                ScratchSize::Dynamic(_) => self.group.block().grid().scratch.dynamic_extents[axis],
            },
        )
    }

    /// For a call in a split kernel that runs at most once, and whose group is the block.
    #[inline(always)]
    #[track_caller]
    pub fn in_room<Site: 'static>(self, site: Site, room: &mut Room) -> Scratch<T, N> {
        let extents = self.extents();
        let len = scratch_len(&extents);
        let is_watched = self.group.may_watch && self.group.block().checker().is_some();
        let Some(start) = room.for_values::<T>(len).filter(|_| !is_watched) else {
            return self.at(site).value;
        };
        // SAFETY: the room is large enough, and lasts as long as the block.
        unsafe { start.write_bytes(0, len) };
        Scratch { start, extents, memory: InScratch { spans_blocks: false }, watched: None }
    }

    /// The macro passes a closure, whose type identifies the call.
    #[inline(always)]
    #[track_caller]
    pub fn at<Site: 'static>(self, _: Site) -> Called<Scratch<T, N>, impl Traced> {
        let (key, group) = (TypeId::of::<(Self, Site)>, self.group);
        let slot = Threads::<L, Inner>::SLOT;
        let mut scratch = Scratch::find(group.block(), key(), slot, self.extents());
        // That changes nothing, but where it is constant the atomic accesses are not compiled.
        scratch.memory.spans_blocks &= group.may_cooperate;
        scratch.watched = scratch.watched.filter(|_| group.may_watch);
        called(scratch, move |tracer: &Tracer| {
            let element_bytes = size_of::<T>();
            tracer.scratch(
                ScratchUse { key: key(), depth: L::DEPTH, element_bytes, size: S::SIZE },
                T::__type(),
            )
        })
    }
}

impl<R, B> Called<R, B> {
    /// The macro knows a scratch call only by its name, which a method of the user's may have too.
    #[inline(always)]
    pub fn at<Site>(self, _: Site) -> Self {
        self
    }
}
