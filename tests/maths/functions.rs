//! The functions under test, each with its bound and its reference.

use stf_core::Result;
use stf_core::prelude::*;

/// How `f(-x)` follows from `f(x)`.
#[derive(Clone, Copy, PartialEq)]
pub enum Symmetry {
    Odd,
    Even,
    Neither,
}

type Submit<T> = fn(&Flow, &Data<T>, &Data<T>) -> Result<()>;

/// A function of one argument ignores the second.
pub struct Function<T: Real> {
    pub name: &'static str,
    pub arguments: usize,
    pub symmetry: Symmetry,
    /// The error that the manual promises not to exceed, in ULPs.
    pub bound: f64,
    pub reference: fn(f64, f64) -> f64,
    /// One call from the host, which is never vector code.
    pub on_host: fn(T, T) -> T,
    submit: Submit<T>,
}

impl<T: Real> Function<T> {
    /// The results of a kernel, which is vector code in an optimised build.
    pub fn in_kernel(&self, flow: &Flow, x: &[T], y: &[T]) -> Result<Vec<T>> {
        let (x, y) = (flow.data(x.to_vec()), flow.data(y.to_vec()));
        (self.submit)(flow, &x, &y)?;
        flow.take(x)
    }
}

macro_rules! functions {
    ($($name:ident($($y:ident)?): $bound:literal, $symmetry:ident, $reference:path;)*) => {
        pub fn functions<T: Real>() -> Vec<Function<T>> {
            vec![$({
                #[device]
                fn call<T: Real>(x: T, _y: T) -> T {
                    $(let $y = _y;)?
                    x.$name($($y)?)
                }
                #[kernel]
                fn $name<T: Real>(i: Point, x: ViewMut<T>, y: ViewMut<T>) {
                    x[i] = call(x[i], y[i]);
                }
                Function {
                    name: stringify!($name),
                    arguments: ["x" $(, stringify!($y))?].len(),
                    symmetry: Symmetry::$symmetry,
                    bound: $bound,
                    reference: |x, _y| {
                        $(let $y = _y;)?
                        $reference(x $(, $y)?)
                    },
                    on_host: call,
                    submit: |flow, x, y| flow.parallel_for(x.shape(), $name(x.rw(), y.rw()))?.wait(),
                }
            }),*]
        }
    };
}

// The references are those of `std` where that is accurate. Its inverse hyperbolic functions are
// plain formulas, which lose bits or overflow, and glibc 2.36 is 8 ULP off at the hardest angle.
functions! {
    exp(): 1.0, Neither, f64::exp;
    ln(): 1.0, Neither, f64::ln;
    sin(): 2.0, Odd, libm::sin;
    cos(): 2.0, Even, libm::cos;
    tan(): 2.0, Odd, libm::tan;
    exp2(): 2.0, Neither, f64::exp2;
    exp_m1(): 2.0, Neither, f64::exp_m1;
    ln_1p(): 2.0, Neither, f64::ln_1p;
    log2(): 2.0, Neither, f64::log2;
    log10(): 2.0, Neither, f64::log10;
    cbrt(): 2.0, Odd, f64::cbrt;
    asin(): 2.0, Odd, f64::asin;
    acos(): 2.0, Neither, f64::acos;
    atan(): 2.0, Odd, f64::atan;
    sinh(): 2.0, Odd, f64::sinh;
    cosh(): 2.0, Even, f64::cosh;
    tanh(): 2.0, Odd, f64::tanh;
    asinh(): 2.0, Odd, libm::asinh;
    acosh(): 2.0, Neither, acosh_or_nan;
    atanh(): 2.0, Odd, libm::atanh;
    erf(): 2.0, Odd, libm::erf;
    erfc(): 2.0, Neither, libm::erfc;
    powf(y): 2.0, Neither, f64::powf;
    hypot(y): 2.0, Even, f64::hypot;
    atan2(y): 2.0, Odd, f64::atan2;
}

/// The `acosh` of `libm` gives numbers for some negative arguments.
fn acosh_or_nan(x: f64) -> f64 {
    if x < 1.0 { f64::NAN } else { libm::acosh(x) }
}
