//! The constants and polynomials for `f64`.
//!
//! `scripts/maths_constants.py` writes this file, so make changes there.

#![allow(clippy::approx_constant, reason = "the script derives them all alike")]

use stf_macros::device;

use super::format::Format;
use super::wide::Wide;

/// 2/π times the last place of `LARGE_ANGLE`, with two bits before the point.
pub const TWO_OVER_PI_WORDS: [u64; 19] = [
    0x0000145f306dc9c8,
    0x82a53f84eafa3ea6,
    0x9bb81b6c52b32788,
    0x72083fca2c757bd7,
    0x78ac36e48dc74849,
    0xba5c00c925dd413a,
    0x32439fc3bd639625,
    0x34e7dd1046bea5d7,
    0x68909d338e04d68b,
    0xefc827323ac7306a,
    0x673e93908bf177bf,
    0x250763ff12fffbc0,
    0xb301fde5e2316b41,
    0x4da3eda6cfd9e4f9,
    0x6136e9e8c7ecd3cb,
    0xfd45aea4f758fd7c,
    0xbe2f67a0e73ef14a,
    0x525d4d7f6bf623f1,
    0xaba10ac06608df8f,
];

#[device]
impl Format for f64 {
    const FRACTION_BITS: u32 = 52;
    const BIAS: Self = 1023.0;
    const ROUNDER: Self = 6755399441055744.0;
    const LEAST_NORMAL: Self = 2.2250738585072014e-308;
    const SAFE_TO_SQUARE: Self = 3.940200619639448e115;
    const EXP_LIMIT: Self = 747.0;
    const ERF_LIMIT: Self = 6.0;
    const LARGE_ANGLE: Self = 34359738368.0;
    const SQRT_HALF: Self = 0.7071067811865476;
    const CBRT_2: Self = 1.2599210498948732;
    const TWO_OVER_PI: Self = 0.6366197723675814;
    const HALF_PI_REST: Self = -1.4973849048591698e-33;
    const HALF_PI: Wide<Self> = Wide { high: 1.5707963267948966, low: 6.123233995736766e-17 };
    const LN_2: Wide<Self> = Wide { high: 0.6931471805599453, low: 2.3190468138462996e-17 };
    const LOG2_E: Wide<Self> = Wide { high: 1.4426950408889634, low: 2.0355273740931033e-17 };
    const LOG10_E: Wide<Self> = Wide { high: 0.4342944819032518, low: 1.098319650216765e-17 };
    const THIRD: Wide<Self> = Wide { high: 0.3333333333333333, low: 1.850371707708594e-17 };

    /// The fit adds a relative error of 2^-57.6.
    fn exp_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = 2.5027991964081563e-8;
        let sum = sum.mul_add(square, x.mul_add(2.7631478385462734e-7, 2.7557497479195075e-6));
        let sum = sum.mul_add(square, x.mul_add(2.4801489318727205e-5, 0.00019841269607174817));
        let sum = sum.mul_add(square, x.mul_add(0.0013888888947727362, 0.00833333333344726));
        let sum = sum.mul_add(square, x.mul_add(0.041666666666511976, 0.16666666666666488));
        sum.mul_add(x, 0.5000000000000013)
    }

    /// The fit adds a relative error of 2^-61.5.
    fn exp_m1_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(2.0886684693563505e-9, 2.5109185938735996e-8);
        let sum = sum.mul_add(square, x.mul_add(2.755736178023577e-7, 2.7557243776384498e-6));
        let sum = sum.mul_add(square, x.mul_add(2.4801587227621047e-5, 0.00019841269886570426));
        let sum = sum.mul_add(square, x.mul_add(0.0013888888888928337, 0.008333333333321443));
        let sum = sum.mul_add(square, x.mul_add(0.0416666666666666, 0.16666666666666677));
        sum.mul_add(x, 0.5)
    }

    /// The fit adds a relative error of 2^-58.9.
    fn ln_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(-0.023926919109516782, 0.056560433872072685);
        let sum = sum.mul_add(square, x.mul_add(-0.06274701736862416, 0.054312815558982624));
        let sum = sum.mul_add(square, x.mul_add(-0.053301435211093, 0.05815360775318826));
        let sum = sum.mul_add(square, x.mul_add(-0.0626905488627478, 0.06675362912316894));
        let sum = sum.mul_add(square, x.mul_add(-0.0714207704964141, 0.07691702112174933));
        let sum = sum.mul_add(square, x.mul_add(-0.08333341275641372, 0.09090934026606945));
        let sum = sum.mul_add(square, x.mul_add(-0.10000000537045223, 0.11111110499129255));
        let sum = sum.mul_add(square, x.mul_add(-0.12499999979010433, 0.14285714294225016));
        let sum = sum.mul_add(square, x.mul_add(-0.16666666666944266, 0.1999999999994127));
        let sum = sum.mul_add(square, x.mul_add(-0.24999999999998812, 0.33333333333333476));
        sum.mul_add(x, -0.5)
    }

    /// The fit adds a relative error of 2^-66.2.
    fn atanh_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(0.06600140078338881, 0.06628177148019006);
        let sum = sum.mul_add(square, x.mul_add(0.07693389605222627, 0.09090891919198704));
        let sum = sum.mul_add(square, x.mul_add(0.11111111263380967, 0.142857142850276));
        sum.mul_add(x, 0.20000000000001183)
    }

    /// The fit adds a relative error of 2^-30.6.
    fn cbrt_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = 0.010501305567592831;
        let sum = sum.mul_add(square, x.mul_add(-0.01822039054021006, 0.019938434915576373));
        let sum = sum.mul_add(square, x.mul_add(-0.023321472983924823, 0.030105028392408587));
        let sum = sum.mul_add(square, x.mul_add(-0.04115585863231689, 0.061730428667092864));
        let sum = sum.mul_add(square, x.mul_add(-0.11111108060018411, 0.3333333182464521));
        sum.mul_add(x, 0.9999999999404423)
    }

    /// The fit adds a relative error of 2^-57.8.
    fn sin_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = 1.5894218712271795e-10;
        let sum = sum.mul_add(square, x.mul_add(-2.5050712885000112e-8, 2.7557313395918456e-6));
        let sum = sum.mul_add(square, x.mul_add(-0.00019841269828923763, 0.008333333333321247));
        sum.mul_add(x, -0.16666666666666627)
    }

    /// The fit adds a relative error of 2^-63.6.
    fn cos_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(-1.1356611871495988e-11, 2.087566244606825e-9);
        let sum = sum.mul_add(square, x.mul_add(-2.75573138848699e-7, 2.4801587287775836e-5));
        let sum = sum.mul_add(square, x.mul_add(-0.0013888888888871204, 0.04166666666666658));
        sum.mul_add(x, -0.5)
    }

    /// The fit adds a relative error of 2^-55.8.
    fn asin_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = 0.031810453403294824;
        let sum = sum.mul_add(square, x.mul_add(-0.01607383790383481, 0.01943131839174411));
        let sum = sum.mul_add(square, x.mul_add(0.006563739590418124, 0.012160885731621687));
        let sum = sum.mul_add(square, x.mul_add(0.013886506972986382, 0.017359576505477373));
        let sum = sum.mul_add(square, x.mul_add(0.022371766438304318, 0.030381958797878136));
        let sum = sum.mul_add(square, x.mul_add(0.044642856836047275, 0.0750000000032883));
        sum.mul_add(x, 0.16666666666665433)
    }

    /// The fit adds a relative error of 2^-57.6.
    fn atan_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = 0.0100826203482549;
        let sum = sum.mul_add(square, x.mul_add(-0.027383355414861636, 0.04183099742305275));
        let sum = sum.mul_add(square, x.mul_add(-0.051207143392301445, 0.05857988006782397));
        let sum = sum.mul_add(square, x.mul_add(-0.06663761134535458, 0.07692068653857718));
        let sum = sum.mul_add(square, x.mul_add(-0.09090895876504297, 0.11111110643283645));
        let sum = sum.mul_add(square, x.mul_add(-0.1428571427595821, 0.199999999998974));
        sum.mul_add(x, -0.33333333333332954)
    }

    /// The fit adds a relative error of 2^-61.7.
    fn sinh_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(2.5109198472375955e-8, 2.75572437437406e-6);
        let sum = sum.mul_add(square, x.mul_add(0.00019841269886597393, 0.008333333333321436));
        sum.mul_add(x, 0.16666666666666677)
    }

    /// The fit adds a relative error of 2^-58.0.
    fn cosh_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(2.763154466284506e-7, 2.4801489146022835e-5);
        let sum = sum.mul_add(square, x.mul_add(0.0013888888947870132, 0.04166666666651161));
        sum.mul_add(x, 0.5000000000000013)
    }

    /// The fit adds a relative error of 2^-56.3.
    fn erf_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(6.684830822627492e-11, -1.1830590465705277e-9);
        let sum = sum.mul_add(square, x.mul_add(1.4786548418167036e-8, -1.637063829093387e-7));
        let sum = sum.mul_add(square, x.mul_add(1.646308709483387e-6, -1.4925738504204218e-5));
        let sum = sum.mul_add(square, x.mul_add(0.00012055337777810952, -0.0008548327189606624));
        let sum = sum.mul_add(square, x.mul_add(0.005223977629095658, -0.02686617064561954));
        let sum = sum.mul_add(square, x.mul_add(0.11283791670958743, -0.37612638903183876));
        sum.mul_add(x, 0.1283791670955126)
    }

    /// The fit adds a relative error of 2^-54.7.
    fn erf_tail_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = x.mul_add(1.6757005581620653e-11, -3.5007088310939586e-10);
        let sum = sum.mul_add(square, x.mul_add(3.090356541266722e-9, -1.3283002334566941e-8));
        let sum = sum.mul_add(square, x.mul_add(6.002303446216087e-9, 3.0150446452334395e-7));
        let sum = sum.mul_add(square, x.mul_add(-2.263002051492008e-6, 9.801395122266382e-6));
        let sum = sum.mul_add(square, x.mul_add(-2.729292469451169e-5, 2.6345130739857264e-5));
        let sum = sum.mul_add(square, x.mul_add(0.0002372986220147167, -0.0019778968066000075));
        let sum = sum.mul_add(square, x.mul_add(0.010033824477778504, -0.04156109795920868));
        let sum = sum.mul_add(square, x.mul_add(0.15689274363742373, -0.6389675142347175));
        sum.mul_add(x, -0.8496055099332485)
    }

    /// The fit adds a relative error of 2^-55.7.
    fn erfc_series(x: Self) -> Self {
        let square = x * x;
        let sum: Self = -1.1219360189765591e-7;
        let sum = sum.mul_add(square, x.mul_add(2.1911051138685282e-7, 3.195041229602638e-7));
        let sum = sum.mul_add(square, x.mul_add(-4.278346434136516e-7, -9.136490085129635e-7));
        let sum = sum.mul_add(square, x.mul_add(-5.544725417243977e-7, 1.4978905240989038e-6));
        let sum = sum.mul_add(square, x.mul_add(5.163428319599909e-6, 3.7295425102032175e-6));
        let sum = sum.mul_add(square, x.mul_add(-1.3478778428004996e-5, -3.643135478298461e-5));
        let sum = sum.mul_add(square, x.mul_add(-1.5114066138558158e-6, 0.0001510409207026127));
        let sum = sum.mul_add(square, x.mul_add(0.00020636719238155245, -0.00045434104971331396));
        let sum = sum.mul_add(square, x.mul_add(-0.0014568139200517554, 0.0012713389816522234));
        let sum = sum.mul_add(square, x.mul_add(0.008722653872542202, -0.00803401508302424));
        let sum = sum.mul_add(square, x.mul_add(-0.0542200009918753, 0.1640512800334523));
        let sum = sum.mul_add(square, x.mul_add(-0.16603039761529287, -0.09276382658574606));
        sum.mul_add(x, 0.27697838155252874)
    }
}
