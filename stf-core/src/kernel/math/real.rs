//! Methods of `f32` and `f64` that are a few steps of device code.

use stf_macros::device;

use crate::kernel::Real;

#[device]
pub fn log<T: Real>(x: T, base: T) -> T {
    x.ln() / base.ln()
}

#[device]
pub fn midpoint<T: Real>(a: T, b: T) -> T {
    // Halving first would lose the last bit of a tiny number.
    if (a + b).is_finite() { (a + b) * 0.5 } else { a * 0.5 + b * 0.5 }
}

#[device]
pub fn next_up<T: Real>(x: T) -> T {
    // -0 is followed by the least positive number, as 0 is.
    let bits = if x < 0 { x.to_bits() - 1 } else { x.abs().to_bits() + 1 };
    if x < T::INFINITY { T::from_bits(bits) } else { x }
}

#[device]
pub fn next_down<T: Real>(x: T) -> T {
    -next_up(-x)
}

#[device]
pub fn is_normal<T: Real>(x: T) -> bool {
    x.is_finite() & has_exponent(x)
}

#[device]
pub fn is_subnormal<T: Real>(x: T) -> bool {
    (x != 0) & !has_exponent(x)
}

#[device]
fn has_exponent<T: Real>(x: T) -> bool {
    x.to_bits() & T::INFINITY.to_bits() != 0
}
