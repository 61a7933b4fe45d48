//! Telling another rank that data has come, and waiting to be told.

use std::cmp::Ordering;
use std::future::poll_fn;
use std::panic::Location;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::task::Poll;
use std::thread;
use std::time::Instant;

use stf_macros::{device, intrinsics};

use super::{Remote, RemoteFault};
use crate::comm::{Operation, Signal, Update};
use crate::data::Element;
use crate::ir::Class;
use crate::kernel::split::declined_twins;
use crate::kernel::{AtomicNumber, Integer, fault};
use crate::unwind;

/// The comparison that [`Remote::wait_until`] waits for, such as [`Is::AT_LEAST`].
#[device]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Is {
    /// A bit each for less, equal and greater.
    accepted: u32,
}

impl Is {
    /// `<`
    pub const LESS: Self = Self { accepted: 1 };
    /// `==`
    pub const EQUAL: Self = Self { accepted: 2 };
    /// `<=`
    pub const AT_MOST: Self = Self { accepted: 3 };
    /// `>`
    pub const GREATER: Self = Self { accepted: 4 };
    /// `!=`
    pub const UNEQUAL: Self = Self { accepted: 5 };
    /// `>=`
    pub const AT_LEAST: Self = Self { accepted: 6 };

    fn accepts(self, order: Option<Ordering>) -> bool {
        order.is_some_and(|order| self.accepted >> (order as i32 + 1) & 1 != 0)
    }
}

#[intrinsics]
impl<T: Element> Remote<T> {
    /// Does a [`put_slice`](Self::put_slice), and then sets element `index` of `signals`, on the
    /// rank that gets the data, to `value`. A thread that sees the signal sees the data.
    #[track_caller]
    pub fn put_with_signal(self, source: Self, signals: Remote<u64>, index: usize, value: u64) {
        self.put_and_signal(source, signals.on(self.rank).signal(index, Operation::Swap, value));
    }

    /// Like [`put_with_signal`](Self::put_with_signal), but adds `value` to the signal.
    #[track_caller]
    pub fn put_with_signal_add(self, source: Self, signals: Remote<u64>, index: usize, value: u64) {
        self.put_and_signal(source, signals.on(self.rank).signal(index, Operation::Add, value));
    }
}

impl Remote<u64> {
    #[track_caller]
    fn signal(self, index: usize, operation: Operation, value: u64) -> Signal {
        (self.element(index), Update::new(operation, Class::Unsigned, value, 0))
    }
}

#[intrinsics]
impl<T: AtomicNumber + Integer> Remote<T> {
    /// Waits until an element on the caller's rank compares with `value` as `is` says, and returns
    /// the element. The task fails once the flow's [patience](crate::Builder::patience) has run
    /// out.
    #[track_caller]
    pub fn wait_until(self, index: usize, is: Is, value: T) -> impl Future<Output = T> {
        self.require_own();
        self.element(index);
        let (site, mut start) = (Location::caller(), None);
        let look =
            move || Some(self.get(index)).filter(|found| is.accepts(found.partial_cmp(&value)));
        poll_fn(move |_| {
            let endpoint = &self.epoch().endpoint;
            let served = || {
                endpoint.help();
                look()
            };
            if let Some(found) = look().or_else(served) {
                fence(SeqCst);
                return Poll::Ready(found);
            }
            if start.get_or_insert_with(Instant::now).elapsed() > endpoint.terms.patience {
                let seconds = endpoint.terms.patience.as_secs() as usize;
                unwind::raise(fault::located(RemoteFault::NoSignal { seconds }.error(), site));
            }
            thread::yield_now();
            Poll::Pending
        })
    }
}

impl<T: AtomicNumber + Integer> Remote<T> {
    declined_twins!(__split_wait_until __suspend_wait_until [] (usize, Is, T) -> T;);
}
