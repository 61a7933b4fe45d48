// The errors of f64 results in ULPs, against GCC's library of 113-bit floats. See thorough.rs.

#include <float.h>
#include <math.h>
#include <quadmath.h>

static double ulps(double found, __float128 exact) {
    const double rounded = exact;
    if (isnan(rounded) && isnan(found)) return 0;
    if (!isfinite(rounded) || !isfinite(found)) return found == rounded ? 0 : INFINITY;
    if (!signbit(found) != !signbit(rounded)) return INFINITY;
    const int exponent = fabsq(exact) < DBL_MIN ? DBL_MIN_EXP - 1 : ilogbq(exact);
    return scalbnq(fabsq(found - exact), DBL_MANT_DIG - 1 - exponent);
}

#define FUNCTION(name, exact) \
    double ulps_of_##name(double x, double y, double found) { return ulps(found, exact); }
FUNCTION(exp, expq(x))
FUNCTION(ln, logq(x))
FUNCTION(sin, sinq(x))
FUNCTION(cos, cosq(x))
FUNCTION(tan, tanq(x))
FUNCTION(exp2, exp2q(x))
FUNCTION(exp_m1, expm1q(x))
FUNCTION(ln_1p, log1pq(x))
FUNCTION(log2, log2q(x))
FUNCTION(log10, log10q(x))
FUNCTION(cbrt, cbrtq(x))
FUNCTION(asin, asinq(x))
FUNCTION(acos, acosq(x))
FUNCTION(atan, atanq(x))
FUNCTION(sinh, sinhq(x))
FUNCTION(cosh, coshq(x))
FUNCTION(tanh, tanhq(x))
FUNCTION(asinh, asinhq(x))
FUNCTION(acosh, acoshq(x))
FUNCTION(atanh, atanhq(x))
FUNCTION(erf, erfq(x))
FUNCTION(erfc, erfcq(x))
FUNCTION(powf, powq(x, y))
FUNCTION(hypot, hypotq(x, y))
FUNCTION(atan2, atan2q(x, y))
