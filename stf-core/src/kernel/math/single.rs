//! The constants and polynomials for `f32`.
//!
//! `scripts/maths_constants.py` writes this file, so make changes there.

#![allow(clippy::approx_constant, reason = "the script derives them all alike")]

use stf_macros::device;

use super::format::Format;
use super::wide::Wide;

/// 2/π times the last place of `LARGE_ANGLE`, with two bits before the point.
pub const TWO_OVER_PI_WORDS: [u32; 7] = [
    0x00517cc1,
    0xb727220a,
    0x94fe13ab,
    0xe8fa9a6e,
    0xe06db14a,
    0xcc9e21c8,
    0x20ff28b1,
];

#[device]
impl Format for f32 {
    const FRACTION_BITS: u32 = 23;
    const BIAS: Self = 127.0;
    const ROUNDER: Self = 12582912.0;
    const LEAST_NORMAL: Self = 1.1754944e-38;
    const SAFE_TO_SQUARE: Self = 281474980000000.0;
    const EXP_LIMIT: Self = 106.0;
    const ERF_LIMIT: Self = 4.0;
    const LARGE_ANGLE: Self = 65536.0;
    const SQRT_HALF: Self = 0.70710677;
    const CBRT_2: Self = 1.2599211;
    const TWO_OVER_PI: Self = 0.63661975;
    const HALF_PI_REST: Self = -1.7151245e-15;
    const HALF_PI: Wide<Self> = Wide { high: 1.5707964, low: -4.371139e-8 };
    const LN_2: Wide<Self> = Wide { high: 0.6931472, low: -1.9046542e-9 };
    const LOG2_E: Wide<Self> = Wide { high: 1.442695, low: 1.925963e-8 };
    const LOG10_E: Wide<Self> = Wide { high: 0.4342945, low: -1.010305e-8 };
    const THIRD: Wide<Self> = Wide { high: 0.33333334, low: -9.934108e-9 };

    /// The fit adds a relative error of 2^-28.0.
    fn exp_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(0.0013744815, 0.0083689615);
        let sum = sum.mul_add(square, x.mul_add(0.041669656, 0.16666518));
        sum.mul_add(x, 0.49999988)
    }

    /// The fit adds a relative error of 2^-31.0.
    fn exp_m1_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = 0.00019742562;
        let sum = sum.mul_add(square, x.mul_add(0.0013933708, 0.0083335675));
        let sum = sum.mul_add(square, x.mul_add(0.041666478, 0.16666666));
        sum.mul_add(x, 0.5)
    }

    /// The fit adds a relative error of 2^-27.7.
    fn ln_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(-0.07479352, 0.12827516);
        let sum = sum.mul_add(square, x.mul_add(-0.1326361, 0.14195393));
        let sum = sum.mul_add(square, x.mul_add(-0.16608179, 0.20001237));
        let sum = sum.mul_add(square, x.mul_add(-0.250016, 0.33333337));
        sum.mul_add(x, -0.49999988)
    }

    /// The fit adds a relative error of 2^-36.7.
    fn atanh_series(x: Self) -> Self {
        let sum: Self = x.mul_add(0.11712307, 0.14273421);
        sum.mul_add(x, 0.20000078)
    }

    /// The fit adds a relative error of 2^-13.6.
    fn cbrt_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = 0.057379078;
        let sum = sum.mul_add(square, x.mul_add(-0.11557895, 0.33369398));
        sum.mul_add(x, 1.0000656)
    }

    /// The fit adds a relative error of 2^-27.8.
    fn sin_series(x: Self) -> Self {
        let sum: Self = x.mul_add(-0.00019509623, 0.008332115);
        sum.mul_add(x, -0.16666654)
    }

    /// The fit adds a relative error of 2^-32.9.
    fn cos_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = 2.4431425e-5;
        let sum = sum.mul_add(square, x.mul_add(-0.0013887305, 0.041666646));
        sum.mul_add(x, -0.5)
    }

    /// The fit adds a relative error of 2^-27.6.
    fn asin_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(0.042108715, 0.024211599);
        let sum = sum.mul_add(square, x.mul_add(0.04546455, 0.07495334));
        sum.mul_add(x, 0.16666752)
    }

    /// The fit adds a relative error of 2^-27.3.
    fn atan_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(-0.051120285, 0.10147061);
        let sum = sum.mul_add(square, x.mul_add(-0.14172162, 0.19993974));
        sum.mul_add(x, -0.33333227)
    }

    /// The fit adds a relative error of 2^-34.1.
    fn sinh_series(x: Self) -> Self {
        let sum: Self = x.mul_add(0.000199593, 0.008333191);
        sum.mul_add(x, 0.16666667)
    }

    /// The fit adds a relative error of 2^-33.2.
    fn cosh_series(x: Self) -> Self {
        let sum: Self = x.mul_add(0.0013935773, 0.041666456);
        sum.mul_add(x, 0.5)
    }

    /// The fit adds a relative error of 2^-29.3.
    fn erf_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(7.842288e-5, -0.0008006793);
        let sum = sum.mul_add(square, x.mul_add(0.0051879627, -0.026853643));
        let sum = sum.mul_add(square, x.mul_add(0.112835824, -0.37612626));
        sum.mul_add(x, 0.12837917)
    }

    /// The fit adds a relative error of 2^-28.5.
    fn erf_tail_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(0.0001709205, -0.0017784741);
        let sum = sum.mul_add(square, x.mul_add(0.009838125, -0.041477446));
        let sum = sum.mul_add(square, x.mul_add(0.1568783, -0.63896686));
        sum.mul_add(x, -0.8496055)
    }

    /// The fit adds a relative error of 2^-26.6.
    fn erfc_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = -0.00021152402;
        let sum = sum.mul_add(square, x.mul_add(-0.0012792748, 0.0011360479));
        let sum = sum.mul_add(square, x.mul_add(0.008670885, -0.008003146));
        let sum = sum.mul_add(square, x.mul_add(-0.054214656, 0.16404852));
        let sum = sum.mul_add(square, x.mul_add(-0.16603045, -0.09276376));
        sum.mul_add(x, 0.27697837)
    }
}
