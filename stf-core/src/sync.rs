//! The threading primitives of the runtime: `std`'s, or shuttle's in this crate's unit tests,
//! which therefore model-check the code that ships.

#[cfg(not(test))]
use std as imp;
use std::sync::PoisonError;

pub(crate) use imp::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize, Ordering};
pub(crate) use imp::sync::{Condvar, MutexGuard};
pub(crate) use imp::{thread, thread_local};
#[cfg(test)]
use shuttle as imp;

/// For host tasks: a main thread's usual size. Kernels run on stacks of their own; see `stack.rs`.
pub(crate) const STACK_BYTES: usize = 8 << 20;

pub(crate) fn spawn_scoped<'scope>(
    _settings: thread::Builder,
    scope: &'scope thread::Scope<'scope, '_>,
    run: impl FnOnce() + Send + 'scope,
) -> std::io::Result<()> {
    #[cfg(test)]
    scope.spawn(run);
    #[cfg(not(test))]
    _settings.spawn_scoped(scope, run)?;
    Ok(())
}

/// A mutex without poisoning: no user code runs while the runtime holds one.
#[derive(Default)]
pub(crate) struct Mutex<T>(imp::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(imp::sync::Mutex::new(value))
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
pub(crate) use self::{Mutex as BriefMutex, MutexGuard as BriefGuard};

/// For short stretches of code that never wait. Unlocking is a plain store, and waiters do not sleep.
#[cfg(not(test))]
pub(crate) type BriefMutex<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
#[cfg(not(test))]
pub(crate) type BriefGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

/// Asks for a cache line that this core is about to write.
#[inline(always)]
pub(crate) fn prefetch_to_write(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it accesses no memory, and does nothing on the oldest processors.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
pub(crate) fn prefetch_to_read(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it accesses no memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

pub(crate) use timing::{Spin, nap};

#[cfg(not(test))]
mod timing {
    use std::time::{Duration, Instant};

    /// Past this, a spinner lets other threads have its core between looks.
    const POLITE_AFTER: Duration = Duration::from_micros(10);

    /// A bounded busy wait.
    pub(crate) struct Spin {
        start: Instant,
    }

    impl Spin {
        pub fn start() -> Self {
            Self { start: Instant::now() }
        }

        pub fn is_younger_than(&self, age: Duration) -> bool {
            self.start.elapsed() < age
        }

        /// Pauses for a moment, or returns `false` if `limit` has passed since the start.
        pub fn within(&self, limit: Duration) -> bool {
            let elapsed = self.start.elapsed();
            if elapsed >= limit {
                return false;
            }
            if elapsed < POLITE_AFTER {
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
            }
            true
        }
    }

    /// Sleeps until unparked, for at most `limit`.
    pub(crate) fn nap(limit: Duration) {
        std::thread::park_timeout(limit);
    }
}

// The model has no clock: spins end at once, which leads straight to the sleeping paths.
#[cfg(test)]
mod timing {
    use std::time::Duration;

    pub(crate) struct Spin;

    impl Spin {
        pub fn start() -> Self {
            Self
        }

        pub fn is_younger_than(&self, _age: Duration) -> bool {
            false
        }

        pub fn within(&self, _limit: Duration) -> bool {
            false
        }
    }

    pub(crate) fn nap(_limit: Duration) {
        shuttle::thread::yield_now();
    }
}
