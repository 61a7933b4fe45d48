//! Copies between a slice on any rank and one on the caller's own.

use stf_macros::intrinsics;

use super::{Remote, RemoteFault, go_on};
use crate::comm::{Signal, Transfer};
use crate::data::{Element, Value};
use crate::kernel::levels::{Levels, Role};
use crate::kernel::{Threads, Warp};

/// A group of threads that share one transfer of a [`Remote`]: a [`Warp`], or the [`Threads`] of a
/// level.
///
/// Only stf implements this trait: its supertrait `Leader` is internal.
pub trait Group: Value + sealed::Leader {}

mod sealed {
    pub trait Leader {
        fn leads(self) -> bool;
    }
}

impl Group for Warp {}

impl sealed::Leader for Warp {
    fn leads(self) -> bool {
        self.rank() == 0
    }
}

impl<L: Levels, R: Role> Group for Threads<L, R> {}

impl<L: Levels, R: Role> sealed::Leader for Threads<L, R> {
    fn leads(self) -> bool {
        self.rank() == 0
    }
}

macro_rules! transfers {
    ($($(#[$doc:meta])* $name:ident, $by:ident ($own:ident), $is_put:literal, $is_blocking:literal;)*) => {
        #[intrinsics]
        impl<T: Element> Remote<T> {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(self, $own: Self) {
                self.transfer($own, Transfer { is_put: $is_put, is_blocking: $is_blocking, signal: None });
            }

            #[doc = concat!("One [`", stringify!($name), "`](Self::", stringify!($name), ") that all threads")]
            /// of `group` call alike, and share. It does not wait for them: a barrier before it makes
            /// sure that the slice is ready, and one after it that all have done their part.
            #[track_caller]
            pub fn $by(self, group: impl Group, $own: Self) {
                if group.leads() {
                    self.$name($own);
                }
            }
        )*}
    };
}

transfers! {
    /// Copies `source` into these elements. `source` must be on the caller's rank, and have the
    /// same length.
    put_slice, put_slice_by(source), true, true;
    /// Copies these elements into `target`, which must be on the caller's rank and have the same
    /// length.
    get_slice, get_slice_by(target), false, true;
    /// Like [`put_slice`](Self::put_slice), but `source` may be read until the next `quiet`.
    start_put, start_put_by(source), true, false;
    /// Like [`get_slice`](Self::get_slice), but `target` may be written until the next `quiet`.
    start_get, start_get_by(target), false, false;
}

impl<T: Element> Remote<T> {
    #[track_caller]
    fn transfer(self, own: Self, how: Transfer) {
        own.require_own();
        if self.len != own.len {
            RemoteFault::Lengths { remote: self.len, own: own.len }.raise();
        }
        go_on(self.epoch().transfer(self.place(), own.place(), how));
    }

    #[track_caller]
    pub(super) fn put_and_signal(self, source: Self, signal: Signal) {
        self.transfer(source, Transfer { is_put: true, is_blocking: true, signal: Some(signal) });
    }
}
