//! The ring of commands that kernels fill and the proxy serves. `prelude/remote.cuh` has the same.
//!
//! A thread takes the next *ticket*, which names a slot and a lap. The slot's `turn` is four times
//! the lap plus its phase: vacant, filled, or answered. The proxy vacates a slot that wants no reply,
//! and the thread one that does. So a full ring holds back whoever comes next.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Update;

pub(super) const SLOTS: usize = 1024;

/// A warp's elements of 8 bytes.
pub(super) const INLINE_BYTES: usize = 256;

const FILLED: u64 = 1;
const ANSWERED: u64 = 2;
const LAP: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
pub(super) enum Kind {
    /// Of `words`.
    Put,
    /// Into `words`.
    Get,
    Update,
    /// With an `operation`, a signal follows it.
    PutSlice,
    GetSlice,
    Fence,
    Quiet,
}

/// Sizes and offsets are in bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Command {
    pub kind: Kind,
    pub wants_reply: u64,
    pub rank: usize,
    pub window: usize,
    pub offset: usize,
    pub bytes: usize,
    pub operation: u64,
    /// For an update or a signal, its operand and the expected value. For a slice, the window and the
    /// offset of the local side come next, and then those of the signal.
    pub words: [u64; INLINE_BYTES / 8],
}

impl Command {
    #[inline]
    pub fn new(kind: Kind) -> Self {
        let words = [0; INLINE_BYTES / 8];
        Self { kind, wants_reply: 0, rank: 0, window: 0, offset: 0, bytes: 0, operation: 0, words }
    }

    pub fn update(&self) -> Update {
        Update { code: self.operation, operand: self.words[0], expected: self.words[1] }
    }

    pub fn set_update(&mut self, Update { code, operand, expected }: Update) {
        (self.operation, self.words[0], self.words[1]) = (code, operand, expected);
    }

    pub fn payload(&mut self) -> &mut [u8] {
        &mut bytemuck::bytes_of_mut(&mut self.words)[..self.bytes]
    }
}

#[repr(C)]
struct Slot {
    turn: AtomicU64,
    command: UnsafeCell<Command>,
}

#[derive(Clone, Copy)]
pub(super) struct Ring(*const Slot);

// SAFETY: a slot's turn says who may use its command.
unsafe impl Send for Ring {}
// SAFETY: as above.
unsafe impl Sync for Ring {}

impl Ring {
    pub const BYTES: usize = SLOTS * size_of::<Slot>();

    /// # Safety
    ///
    /// `start` has that many zeroed and aligned bytes, for as long as the ring is used. Each ticket
    /// has one holder, and there is one proxy.
    pub unsafe fn new(start: *mut u8) -> Self {
        Self(start.cast())
    }

    pub fn address(self) -> u64 {
        self.0.expose_provenance() as u64
    }

    fn slot(&self, ticket: u64) -> (&Slot, u64) {
        // SAFETY: the contract of `new`.
        (unsafe { &*self.0.add(ticket as usize % SLOTS) }, ticket / SLOTS as u64 * LAP)
    }

    /// If the slot is in that `phase`, it is the caller's turn, and `work` has it.
    fn in_phase<R>(
        &self,
        ticket: u64,
        phase: u64,
        work: impl FnOnce(&mut Command) -> (R, u64),
    ) -> Option<R> {
        let (slot, lap) = self.slot(ticket);
        (slot.turn.load(Acquire) == lap + phase).then(|| {
            // SAFETY: only one side waits for each phase.
            let (result, next) = work(unsafe { &mut *slot.command.get() });
            slot.turn.store(lap + next, Release);
            result
        })
    }

    /// For the ticket's holder, like `collect`. Returns whether the slot was vacant.
    pub fn fill(&self, ticket: u64, command: &Command) -> bool {
        self.in_phase(ticket, 0, |slot| (*slot = *command, FILLED)).is_some()
    }

    pub fn collect(&self, ticket: u64, reply: &mut [u8]) -> bool {
        let mut read = |slot: &mut Command| {
            reply.copy_from_slice(&bytemuck::bytes_of(&slot.words)[..reply.len()])
        };
        self.in_phase(ticket, ANSWERED, |slot| (read(slot), LAP)).is_some()
    }

    /// For the proxy, like `answer`.
    pub fn take(&self, ticket: u64) -> Option<Command> {
        self.in_phase(ticket, FILLED, |slot| {
            (*slot, if slot.wants_reply == 0 { LAP } else { FILLED })
        })
    }

    pub fn answer(&self, ticket: u64, reply: &[u8]) {
        let write = |slot: &mut Command| {
            bytemuck::bytes_of_mut(&mut slot.words)[..reply.len()].copy_from_slice(reply)
        };
        self.in_phase(ticket, FILLED, |slot| (write(slot), ANSWERED));
    }
}
