//! Vector instructions for host code.

/// Calls `work`, compiled for the widest vectors that this processor has, and tells it their width in
/// bits: 512 for AVX-512, 256 for AVX2 with FMA, and otherwise 128.
///
/// The instructions reach only code that is inlined, so mark the closure `#[inline(always)]`, and the
/// functions that it calls too. It is compiled once for each width, in which that width is a constant.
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
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! when_supported {
            ($bits:literal; $($feature:tt)+) => {
                if $(is_x86_feature_detected!($feature))&&+ {
                    $(#[target_feature(enable = $feature)])+
                    fn with_features<R>(work: impl FnOnce(usize) -> R) -> R {
                        work($bits)
                    }
                    // SAFETY: the processor has every feature, as just detected.
                    return unsafe { with_features(work) };
                }
            };
        }
        for_each_width!(when_supported);
    }
    work(128)
}
