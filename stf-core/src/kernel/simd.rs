//! Compiling a kernel's loops for several vector widths, and choosing one at run time.
//!
//! Each kernel has its own *entry point* for each width. That gives it a name in a profile, and lets
//! the compiler know that nothing writes the arrays that it reads.

#![allow(missing_docs, reason = "only generated code names these")]

use std::hint::black_box;
use std::mem::MaybeUninit;

use super::Kernel;

/// Check mode makes users' optimised builds slower, so they have to ask for it.
pub(crate) const HAS_CHECK_MODE: bool = cfg!(any(debug_assertions, feature = "check"));

/// Whether loops have copies for the wider vectors of x86. A debug build would gain nothing by them.
pub(crate) const HAS_WIDE_COPIES: bool = cfg!(all(target_arch = "x86_64", not(debug_assertions)));

/// Rows with fewer points do not fill a vector.
pub(crate) const FEWEST_COLUMNS: usize = 8;

/// The memory of a `View`.
pub type Source<'a> = &'a [MaybeUninit<u8>];

/// Those of a kernel's first `View`s. As parameters of its entry point, they are known to overlap
/// nothing that it writes. Further ones are compared with its outputs at the start of each row.
pub(crate) type Sources<'a> = [Source<'a>; 8];

/// Where an entry point finds its `Sources`.
pub type Starts = [*const u8; 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86 has wider vectors"))]
pub(crate) enum Width {
    Baseline = 128,
    Avx2 = 256,
    Avx512 = 512,
}

/// Calls a macro with the name of each entry point for x86, and the features that it may use.
#[doc(hidden)]
#[macro_export]
macro_rules! __for_each_width {
    ($($macro:ident)::+) => {
        $($macro)::+!(run_avx2: "avx2" "fma" "bmi1" "bmi2" "lzcnt" "popcnt");
        $($macro)::+!(
            run_avx512: "avx512f" "avx512bw" "avx512dq" "avx512vl" "bmi1" "bmi2" "lzcnt" "popcnt"
        );
    };
}

/// Defines the entry points of a kernel, or with a name one of them.
#[doc(hidden)]
#[macro_export]
macro_rules! __entry_points {
    () => {
        $crate::__entry_points!(run_baseline:);
        $crate::__for_each_width!($crate::__entry_points);
    };
    ($name:ident: $($feature:tt)*) => {
        #[doc(hidden)]
        $(#[cfg_attr(target_arch = "x86_64", target_feature(enable = $feature))])*
        #[inline(never)]
        #[allow(clippy::too_many_arguments, reason = "only a parameter can be free of aliases")]
        unsafe fn $name<__R>(
            __a: $crate::__private::Source<'_>,
            __b: $crate::__private::Source<'_>,
            __c: $crate::__private::Source<'_>,
            __d: $crate::__private::Source<'_>,
            __e: $crate::__private::Source<'_>,
            __f: $crate::__private::Source<'_>,
            __g: $crate::__private::Source<'_>,
            __h: $crate::__private::Source<'_>,
            __work: impl ::core::ops::FnOnce($crate::__private::Starts) -> __R,
        ) -> __R {
            __work([
                __a.as_ptr().cast(), __b.as_ptr().cast(), __c.as_ptr().cast(), __d.as_ptr().cast(),
                __e.as_ptr().cast(), __f.as_ptr().cast(), __g.as_ptr().cast(), __h.as_ptr().cast(),
            ])
        }
    };
}

impl Width {
    /// The widest that this processor has.
    #[inline]
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! detect {
                (run_avx2: $($feature:tt)+) => {
                    if !($(is_x86_feature_detected!($feature))&&+) {
                        return Self::Baseline;
                    }
                };
                (run_avx512: $($feature:tt)+) => {
                    if $(is_x86_feature_detected!($feature))&&+ {
                        return Self::Avx512;
                    }
                };
            }
            crate::__for_each_width!(detect);
            Self::Avx2
        }
        #[cfg(not(target_arch = "x86_64"))]
        Self::Baseline
    }

    /// The widest that this processor has, and that this build has copies for.
    #[inline]
    pub fn in_use() -> Self {
        if HAS_WIDE_COPIES { Self::detect() } else { Self::Baseline }
    }
}

/// Makes the compiler interleave several vectors in a loop, so that long chains of dependent operations
/// overlap. LLVM does that for a large loop only if it has a reduction, so this is one that costs almost nothing.
pub(crate) struct Interleaving {
    parity: bool,
    toggle: bool,
}

impl Interleaving {
    #[inline(always)]
    pub fn begin() -> Self {
        Self { parity: false, toggle: black_box(true) }
    }

    #[inline(always)]
    pub fn turn(&mut self) {
        self.parity ^= self.toggle;
    }

    /// Without this call, it has no effect.
    #[inline(always)]
    pub fn end(self) {
        black_box(self.parity);
    }
}

/// Calls an entry point. The work must be an `#[inline(always)]` closure, since target features reach
/// only code that is inlined.
macro_rules! enter {
    ($entry:path, $sources:expr, $work:expr) => {{
        let [a, b, c, d, e, f, g, h] = $sources;
        $entry(a, b, c, d, e, f, g, h, $work)
    }};
}
pub(super) use enter;

/// Runs `work` as compiled for any processor.
#[inline(always)]
pub(crate) fn in_baseline<K: Kernel, R>(
    sources: &Sources<'_>,
    work: impl FnOnce(Starts) -> R,
) -> R {
    // SAFETY: it needs no feature.
    unsafe { enter!(K::run_baseline, *sources, work) }
}

/// Runs `work` as compiled for AVX2.
///
/// # Safety
///
/// The processor has that width.
#[inline(always)]
pub(crate) unsafe fn in_avx2<K: Kernel, R>(
    sources: &Sources<'_>,
    work: impl FnOnce(Starts) -> R,
) -> R {
    // SAFETY: the caller's contract.
    unsafe { enter!(K::run_avx2, *sources, work) }
}

/// Runs `work` as compiled for AVX2 or for AVX-512.
///
/// # Safety
///
/// The processor has that `width`, which is not the baseline.
#[inline(always)]
pub(crate) unsafe fn in_widest<K: Kernel, R>(
    width: Width,
    sources: &Sources<'_>,
    work: impl FnOnce(Starts) -> R,
) -> R {
    // SAFETY: the caller's contract.
    unsafe {
        match width {
            Width::Avx512 => enter!(K::run_avx512, *sources, work),
            _ => enter!(K::run_avx2, *sources, work),
        }
    }
}
