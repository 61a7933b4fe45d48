//! What a split kernel calls: one that runs a block as loops over its threads, from one wait to
//! the next. `stf-macros/src/split` writes such code.

#![allow(missing_docs, reason = "only generated code names these")]

mod bounds;
mod cohort;
mod per_thread;
mod prefetch;
mod share;
mod thread_set;
mod waits;

pub use bounds::{Bounds, BoundsOfOperands, Indexed, OverloadedBounds, formula};
pub use cohort::{Cohort, Demand, Optional, Turn};
pub(super) use per_thread::Arena;
pub use per_thread::{PerThread, Room, any};
pub use thread_set::{Comparison, ThreadSet};
pub(super) use waits::Stuck;

/// The split forms of waits that only a future can make.
macro_rules! declined_twins {
    ($($split:ident $suspend:ident $generics:tt $arguments:tt -> $result:ty;)*) => {$(
        declined_twins!(@[] $split $generics $arguments $result);
        declined_twins!(@[async] $suspend $generics $arguments $result);
    )*};
    (@[$($kind:ident)?] $name:ident [$($generics:tt)*] ($($argument:ty),*) $result:ty) => {
        #[doc(hidden)]
        #[allow(clippy::too_many_arguments, reason = "generated code passes them")]
        pub $($kind)? fn $name<$($generics)*>(
            &self,
            cohort: $crate::kernel::split::Cohort<impl $crate::kernel::split::Demand>,
            _: &mut $crate::kernel::split::ThreadSet,
            _: $crate::kernel::split::PerThread<$result>,
            _: $crate::kernel::split::PerThread<Self>,
            $(_: $crate::kernel::split::PerThread<$argument>),*
        ) {
            cohort.declined();
        }
    };
}
pub(crate) use declined_twins;
