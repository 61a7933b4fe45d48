//! Measuring errors in units in the last place (ULPs) of the exact result.

use std::fmt;

use stf_core::Real;

pub fn widen<T: Real>(x: T) -> f64 {
    x.to_f64().unwrap()
}

pub fn narrow<T: Real>(x: f64) -> T {
    T::from(x).unwrap()
}

/// The sign and the payload of a NaN are not promised.
pub fn have_same_bits<T: Real>(a: T, b: T) -> bool {
    widen(a).to_bits() == widen(b).to_bits() || (a.is_nan() && b.is_nan())
}

/// It is infinite for a wrong sign, even of zero, and for a wrong NaN or infinity.
pub fn ulps<T: Real>(found: T, exact: f64) -> f64 {
    let rounded: T = narrow(exact);
    if !rounded.is_finite() || !found.is_finite() {
        return if have_same_bits(found, rounded) { 0.0 } else { f64::INFINITY };
    }
    if found.is_sign_negative() != exact.is_sign_negative() {
        return f64::INFINITY;
    }
    let binade = f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits());
    (widen(found) - exact).abs() / binade.max(widen(T::min_positive_value())) / widen(T::EPSILON)
}

/// The largest error so far, and its arguments.
#[derive(Default)]
pub struct Worst {
    pub ulps: f64,
    at: (f64, f64),
}

impl Worst {
    pub fn note<T: Real>(&mut self, ulps: f64, x: T, y: T) {
        assert!(!ulps.is_nan());
        if ulps > self.ulps {
            *self = Self { ulps, at: (widen(x), widen(y)) };
        }
    }
}

impl fmt::Display for Worst {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} ULP at {:?}", self.ulps, self.at)
    }
}
