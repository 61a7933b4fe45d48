//! A helper that waits is also compiled split, in case a `launch` calls it. That form needs these
//! twins of a thread's waits, though no `launch` can hold the values that they take.

use super::{Child, DeviceThread, Portable, Spawn, Spawnable, ThreadCondvar, ThreadMutex};
use crate::kernel::Param;
use crate::kernel::split::declined_twins;

impl<D: Param> DeviceThread<D> {
    declined_twins! {
        __split_call __suspend_call [F: Spawnable<Data = D>] (Spawn<F>) -> F::Output;
        __split_yield_now __suspend_yield_now [] () -> ();
        __split_sleep_micros __suspend_sleep_micros [] (u64) -> ();
        __split_sync __suspend_sync [] () -> ();
    }
}

impl<R: Portable> Child<R> {
    declined_twins!(__split_join __suspend_join [] () -> R;);
}

impl ThreadMutex {
    declined_twins!(__split_lock __suspend_lock [] () -> (););
}

impl ThreadCondvar {
    declined_twins!(__split_wait __suspend_wait [] (ThreadMutex) -> (););
}
