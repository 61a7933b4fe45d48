//! Random numbers that are a function of their position, and so the same on any place.

#[cfg(feature = "half")]
use half::{bf16, f16};
use stf_core::prelude::*;

/// Computes 128 random bits from a `counter` and a `key`, with the generator Philox4x32-10.
///
/// The generator is from "Parallel random numbers: as easy as 1, 2, 3" by Salmon, Moraes, Dror and
/// Shaw (2011). It is not for cryptography.
#[device]
pub fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let (first, second) = (0xd251_1f53 * counter[0] as u64, 0xcd9e_8d57 * counter[2] as u64);
        let mixed = [
            (second >> 32) as u32 ^ counter[1] ^ key[0],
            (first >> 32) as u32 ^ counter[3] ^ key[1],
        ];
        counter = [mixed[0], second as u32, mixed[1], first as u32];
        key = [key[0] + 0x9e37_79b9, key[1] + 0xbb67_ae85];
    }
    counter
}

/// A type whose values [`random`] and [`fill_random`](fill_random()) can draw uniformly.
///
/// A draw is a `bool`, any value of an integer type, a float in `0.0..1.0`, or an array or vector
/// of such numbers. An element of your own can implement this trait with `#[device]`.
#[device]
pub trait Uniform: Element {
    /// Makes a value from 128 random bits.
    fn from_random_bits(bits: [u32; 4]) -> Self;
}

macro_rules! uniform {
    ($($($number:ident)* => |$word:ident| $value:expr;)*) => {$($(
        #[device]
        impl Uniform for $number {
            fn from_random_bits(bits: [u32; 4]) -> Self {
                let $word = (bits[1] as u64) << 32 | bits[0] as u64;
                $value
            }
        }
    )*)*};
}
uniform! {
    u8 u16 u32 u64 usize i8 i16 i32 i64 isize => |word| word as Self;
    bool => |word| word & 1 == 1;
    f32 => |word| (word >> 40) as f32 * (f32::EPSILON / 2.0);
    f64 => |word| (word >> 11) as f64 * (f64::EPSILON / 2.0);
}
#[cfg(feature = "half")]
uniform! {
    f16 => |word| f16::from_f32((word >> 53) as f32 / 2048.0);
    bf16 => |word| bf16::from_f32((word >> 56) as f32 / 256.0);
}

/// The 128 bits serve four small numbers or two large ones, and are scrambled again for each further
/// group.
#[device]
impl<T: Uniform + Number, const N: usize> Uniform for [T; N] {
    fn from_random_bits(bits: [u32; 4]) -> Self {
        let words = const { size_of::<T>().div_ceil(4) };
        std::array::from_fn(|at| {
            let (group, first) = (at * words / 4, at * words % 4);
            let bits = if group == 0 { bits } else { philox(bits, [group as u32, 0]) };
            T::from_random_bits([bits[first], bits[(first + words - 1) % 4], 0, 0])
        })
    }
}

/// Returns the random value at `index` in the sequence that `seed` picks.
///
/// Kernels and the host can both call this function.
#[device]
pub fn random<T: Uniform>(seed: u64, index: u64) -> T {
    let counter = [index as u32, (index >> 32) as u32, 0, 0];
    T::from_random_bits(philox(counter, [seed as u32, (seed >> 32) as u32]))
}

/// A kernel that fills `y`, in row-major order, with the start of the random sequence that `seed`
/// picks.
///
/// ```
/// # use stf_core::prelude::*;
/// use stf_kernels::{fill_random, random};
///
/// # let flow = Flow::new()?;
/// let x = flow.unwritten::<f32, 1>([100]);
/// flow.parallel_for(x.shape(), fill_random(42, x.write()))?;
/// assert_eq!(flow.take(x)?[7], random::<f32>(42, 7));
/// # Ok::<(), stf_core::Error>(())
/// ```
#[kernel]
pub fn fill_random<T: Uniform, const N: usize>(i: Point<N>, seed: u64, y: ViewMut<T, N>) {
    let mut index = 0;
    for axis in 0..N {
        index = index * y.extents()[axis] + i.coords()[axis] as usize;
    }
    y[i] = random(seed, index as u64);
}
