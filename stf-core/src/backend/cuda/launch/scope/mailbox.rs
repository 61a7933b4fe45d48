//! The host memory through which threads go to a GPU, and their results come back.

use crate::backend::cuda::codegen::Report;
use crate::backend::cuda::driver::{Gpu, Pinned};
use crate::error::Result;
use crate::spawn::{MAX_FED, MAX_WORDS, Order, Words};

/// As in `prelude/lanes.cuh`, like the next two.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Status {
    _used: u64,
    taken: u64,
    runnable: u64,
    pub waiting: u64,
}

#[repr(C)]
struct Slot {
    id: u64,
    function: usize,
    width: usize,
    argument_words: usize,
    result_words: usize,
    is_done: u64,
    words: [u64; MAX_WORDS],
}

/// The report comes first, so the mailbox's address is also that of the abort word.
#[repr(C)]
pub(super) struct Contents {
    pub report: Report,
    pub status: Status,
    pub lane_bytes: usize,
    stuck_site: usize,
    stuck_function: usize,
    arrivals: [usize; MAX_FED],
    slots: [Slot; MAX_FED],
}

/// The host uses the mailbox only between rounds, while no kernel runs.
pub(super) struct Mailbox {
    pub memory: Pinned,
    /// How many threads have been posted.
    pub arrivals: u64,
    vacant: Vec<usize>,
    filled: Vec<usize>,
}

impl Mailbox {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        let memory = Pinned::zeroed(gpu, size_of::<Contents>())?;
        Ok(Self { memory, arrivals: 0, vacant: (0..MAX_FED).rev().collect(), filled: Vec::new() })
    }

    fn pointer(&self) -> *mut Contents {
        self.memory.start().cast()
    }

    pub fn contents(&self) -> &Contents {
        // SAFETY: any bits are valid, and no kernel runs.
        unsafe { &*self.pointer() }
    }

    pub fn status_address(&self) -> *mut u8 {
        self.memory.start().wrapping_add(std::mem::offset_of!(Contents, status))
    }

    /// The function and the site of a lane that waits, if one has been found.
    pub fn stuck(&self) -> Option<(usize, usize)> {
        let Contents { stuck_function, stuck_site, .. } = *self.contents();
        Some((stuck_function, stuck_site.checked_sub(1)?))
    }

    pub fn has_work(&self) -> bool {
        let Status { runnable, taken, .. } = self.contents().status;
        runnable > 0 || taken < self.arrivals
    }

    pub fn post(&mut self, order: &Order, function: usize) {
        let Order { id, width, result_words, ref arguments, .. } = *order;
        let at = self.vacant.pop().expect("the feed admits no more than there are slots");
        let (argument_words, mut words) = (arguments.len(), [0; MAX_WORDS]);
        words[..argument_words].copy_from_slice(arguments);
        // SAFETY: no kernel runs.
        let Contents { slots, arrivals, .. } = unsafe { &mut *self.pointer() };
        slots[at] = Slot { id, function, width, argument_words, result_words, is_done: 0, words };
        arrivals[self.arrivals as usize % MAX_FED] = at;
        self.arrivals += 1;
        self.filled.push(at);
    }

    /// Calls `deliver` with the id, the width and the result of each thread that has ended.
    pub fn collect(&mut self, deliver: impl Fn(u64, usize, Words)) {
        for at in std::mem::take(&mut self.filled) {
            let slot = &self.contents().slots[at];
            if slot.is_done == 0 {
                self.filled.push(at);
            } else {
                deliver(slot.id, slot.width, slot.words[..slot.result_words].into());
                self.vacant.push(at);
            }
        }
    }
}
