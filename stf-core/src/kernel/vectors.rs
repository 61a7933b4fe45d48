//! Vector instructions for host code.

use super::simd::{Sources, Width, enter};

/// Calls a host closure that is compiled for the widest vector instructions of this processor.
///
/// `work` gets the vectors' width in bits: 512 for AVX-512, 256 for AVX2 with FMA, and otherwise
/// 128. It is compiled once for each width, with that width as a constant. The instructions reach
/// only code that is inlined, so mark the closure and the functions that it calls
/// `#[inline(always)]`.
///
/// ```
/// let (x, mut y) = ([1.5_f32; 100], [1.0_f32; 100]);
/// stf_core::with_vectors(
///     #[inline(always)]
///     |_bits| y.iter_mut().zip(x).for_each(|(y, x)| *y = x.mul_add(2.0, *y)),
/// );
/// assert_eq!(y, [4.0; 100]);
/// ```
#[inline]
pub fn with_vectors<R>(work: impl FnOnce(usize) -> R) -> R {
    let none = Sources::default();
    // SAFETY: the processor has the width that has just been detected.
    unsafe {
        match Width::detect() {
            Width::Avx512 => enter!(
                HostCode::run_avx512,
                none,
                #[inline(always)]
                |_| work(512)
            ),
            Width::Avx2 => enter!(
                HostCode::run_avx2,
                none,
                #[inline(always)]
                |_| work(256)
            ),
            Width::Baseline => work(128),
        }
    }
}

/// Its entry points.
struct HostCode;

impl HostCode {
    crate::__for_each_width!(crate::__entry_points);
}
