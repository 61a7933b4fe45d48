// Operators and methods of numbers, with the meaning that they have in Rust.

namespace stf {

template <class T> constexpr bool is_real = sizeof(T) > 1 && T(0.5) != T(0);
template <class T> constexpr bool is_half = false;
template <class T> constexpr bool is_signed = T(-1) < T(0);
template <class T> constexpr u32 bits_of = 8 * sizeof(T);

// A `Word` of 16 bytes is no integer, so `int128.cuh` has that case.
template <u64 Bytes> struct UnsignedOf : WordOf<Bytes> {};
template <class T> using Unsigned = typename UnsignedOf<sizeof(T)>::Type;

// Unsigned, and not promoted to int, so that it wraps.
template <class T> using Wrapping = typename UnsignedOf<(sizeof(T) < 4 ? 4 : sizeof(T))>::Type;

template <class T> constexpr T least = is_signed<T> ? T(Wrapping<T>(1) << (bits_of<T> - 1)) : T(0);
template <class T> constexpr T greatest = T(~least<T>);

template <class T> STF_INLINE Wrapping<T> widened(T a) { return Unsigned<T>(a); }

template <class To, class From> STF_INLINE To cast(From a) {
    if constexpr (is_half<From>) return cast<To>(a.wide());
    else if constexpr (is_half<To>) return To(f32(a));
    else if constexpr (is_real<From> && !is_real<To>) {
        // A power of two. For `u128` it is beyond every `f32`, and the product is infinite.
        const From beyond = From(greatest<To> / 2 + 1) * From(2);
        if (a != a) return 0;
        if (a <= From(least<To>)) return least<To>;
        return a >= beyond ? greatest<To> : To(a);
    } else return To(a);
}

#define STF_WRAPPING(name, op)                       \
    template <class T> STF_INLINE T name(T a, T b) { \
        if constexpr (is_real<T>) return a op b;     \
        else return T(widened(a) op widened(b));     \
    }                                                \
    template <class T> STF_INLINE T wrapping_##name(T a, T b) { return name(a, b); }
STF_WRAPPING(add, +)
STF_WRAPPING(sub, -)
STF_WRAPPING(mul, *)

template <class T> STF_INLINE T neg(T a) {
    if constexpr (is_real<T>) return -a;
    else return sub(T(0), a);
}

template <class T> STF_INLINE T wrapping_neg(T a) { return neg(a); }
template <class T> STF_INLINE T bit_and(T a, T b) { return T(a & b); }
template <class T> STF_INLINE T bit_or(T a, T b) { return T(a | b); }
template <class T> STF_INLINE T bit_xor(T a, T b) { return T(a ^ b); }
template <class T> STF_INLINE T invert(T a) { return T(~a); }
template <class T, class U> STF_INLINE T shl(T a, U by) {
    return T(widened(a) << (u32(by) % bits_of<T>));
}
template <class T, class U> STF_INLINE T shr(T a, U by) { return T(a >> (u32(by) % bits_of<T>)); }

// NaN loses to a number, and the first wins a tie between zeros.
template <class T> STF_INLINE T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> STF_INLINE T max(T a, T b) { return b > a || a != a ? b : a; }

template <class T> STF_INLINE T clamp(const Thread& thread, u32 site, T a, T low, T high) {
    if (!(low <= high)) fail(thread, site, Cause::clamp);
    return a < low ? low : a > high ? high : a;
}

template <class T> STF_INLINE T pow(T base, u32 exponent) {
    T product = 1;
    for (; exponent > 0; exponent >>= 1) {
        if (exponent & 1) product = mul(product, base);
        base = mul(base, base);
    }
    return product;
}

// Every GPU is little-endian.
template <class T> using BytesOf = Array<u8, sizeof(T)>;

template <u64 N> STF_INLINE Array<u8, N> reversed_bytes(const Array<u8, N>& bytes) {
    Array<u8, N> reversed;
#pragma unroll
    for (u32 at = 0; at < N; at++) reversed.items[at] = bytes.items[N - 1 - at];
    return reversed;
}

template <class T> STF_INLINE BytesOf<T> to_le_bytes(T a) { return bit_cast<BytesOf<T>>(a); }
template <class T> STF_INLINE BytesOf<T> to_ne_bytes(T a) { return to_le_bytes(a); }
template <class T> STF_INLINE BytesOf<T> to_be_bytes(T a) { return reversed_bytes(to_le_bytes(a)); }
template <class T> STF_INLINE T from_le_bytes(BytesOf<T> bytes) { return bit_cast<T>(bytes); }
template <class T> STF_INLINE T from_ne_bytes(BytesOf<T> bytes) { return bit_cast<T>(bytes); }
template <class T> STF_INLINE T from_be_bytes(BytesOf<T> bytes) {
    return bit_cast<T>(reversed_bytes(bytes));
}

// Reals. Each of these has one right result; `exp` and the like are device code, in kernel/math.

#define STF_MATH(name, function)                            \
    STF_INLINE f32 name(f32 a) { return ::function##f(a); } \
    STF_INLINE f64 name(f64 a) { return ::function(a); }
#define STF_MATH2(name, function)                                     \
    STF_INLINE f32 name(f32 a, f32 b) { return ::function##f(a, b); } \
    STF_INLINE f64 name(f64 a, f64 b) { return ::function(a, b); }
STF_MATH(abs, fabs)
STF_MATH(floor, floor)
STF_MATH(ceil, ceil)
STF_MATH(round, round)
STF_MATH(round_ties_even, rint)
STF_MATH(trunc, trunc)
STF_MATH(sqrt, sqrt)
STF_MATH2(copysign, copysign)
STF_MATH2(rem, fmod)

STF_INLINE f32 mul_add(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }
STF_INLINE f64 mul_add(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }
STF_INLINE f32 to_degrees(f32 a) { return a * 57.29577951308232f; }
STF_INLINE f64 to_degrees(f64 a) { return a * (180.0 / 3.141592653589793); }
template <class T> STF_INLINE T to_radians(T a) { return a * (T(3.141592653589793) / T(180)); }
template <class T> STF_INLINE Word<sizeof(T)> to_bits(T a) { return bit_cast<Word<sizeof(T)>>(a); }
template <class T> STF_INLINE T from_bits(Word<sizeof(T)> bits) { return bit_cast<T>(bits); }
template <class T> STF_INLINE T fract(T a) { return a - stf::trunc(a); }
template <class T> STF_INLINE T recip(T a) { return T(1) / a; }
template <class T> STF_INLINE bool is_nan(T a) { return a != a; }
template <class T> STF_INLINE bool is_finite(T a) { return a - a == T(0); }
template <class T> STF_INLINE bool is_infinite(T a) { return !is_nan(a) && !is_finite(a); }
template <class T> STF_INLINE bool is_sign_negative(T a) { return to_bits(a) >> (bits_of<T> - 1); }
template <class T> STF_INLINE bool is_sign_positive(T a) { return !is_sign_negative(a); }

template <class T> STF_INLINE T powi(T a, i32 exponent) {
    return exponent < 0 ? recip(stf::pow(a, 0u - u32(exponent))) : stf::pow(a, u32(exponent));
}

template <class T> STF_INLINE T div_euclid(T a, T b) {
    const T quotient = stf::trunc(a / b);
    return rem(a, b) < 0 ? (b > 0 ? quotient - 1 : quotient + 1) : quotient;
}

template <class T> STF_INLINE T rem_euclid(T a, T b) {
    const T rest = rem(a, b);
    return rest < 0 ? rest + stf::abs(b) : rest;
}

// Integers.

template <class T> STF_INLINE bool is_negative(T a) { return is_signed<T> && a < T(0); }
template <class T> STF_INLINE T abs(T a) { return is_negative(a) ? neg(a) : a; }

template <class T> STF_INLINE T signum(T a) {
    if constexpr (is_real<T>) return a != a ? a : stf::copysign(T(1), a);
    else return is_negative(a) ? T(-1) : T(a != 0);
}

// By a positive constant.
template <class T> STF_INLINE T div(T a, T b) { return T(a / b); }
template <class T> STF_INLINE T rem(T a, T b) { return T(a % b); }

template <class T> STF_INLINE void check_division(const Thread& thread, u32 site, T a, T b) {
    if (b == 0) fail(thread, site, Cause::division_by_zero);
    if (is_signed<T> && a == least<T> && b == T(-1)) fail(thread, site, Cause::division_overflow);
}

template <class T> STF_INLINE T div(const Thread& thread, u32 site, T a, T b) {
    check_division(thread, site, a, b);
    return T(a / b);
}

template <class T> STF_INLINE T rem(const Thread& thread, u32 site, T a, T b) {
    check_division(thread, site, a, b);
    return T(a % b);
}

template <class T> STF_INLINE T div_euclid(const Thread& thread, u32 site, T a, T b) {
    const T quotient = div(thread, site, a, b);
    return is_negative(T(a % b)) ? sub(quotient, signum(b)) : quotient;
}

template <class T> STF_INLINE T rem_euclid(const Thread& thread, u32 site, T a, T b) {
    const T rest = rem(thread, site, a, b);
    return is_negative(rest) ? add(rest, stf::abs(b)) : rest;
}

template <class T> STF_INLINE T div_ceil(const Thread& thread, u32 site, T a, T b) {
    const T quotient = div(thread, site, a, b), rest = T(a % b);
    return add(quotient, T(rest != 0 && is_negative(rest) == is_negative(b)));
}

template <class T> STF_INLINE bool is_multiple_of(const Thread& thread, u32 site, T a, T b) {
    return b == 0 ? a == 0 : rem(thread, site, a, b) == 0;
}

// CUDA's functions on bits take up to 64.
template <class T> STF_INLINE u64 high_word(T a) { return u64(widened(a) >> 64); }

template <class T> STF_INLINE u32 count_ones(T a) {
    if constexpr (sizeof(T) == 16) return __popcll(u64(a)) + __popcll(high_word(a));
    else return __popcll(widened(a));
}
template <class T> STF_INLINE u32 count_zeros(T a) { return bits_of<T> - count_ones(a); }
template <class T> STF_INLINE u32 leading_zeros(T a) {
    if constexpr (sizeof(T) == 16)
        return high_word(a) ? __clzll(high_word(a)) : 64 + __clzll(u64(a));
    else return __clzll(widened(a)) - (64 - bits_of<T>);
}
template <class T> STF_INLINE u32 trailing_zeros(T a) {
    if constexpr (sizeof(T) == 16)
        return u64(a) ? __ffsll(u64(a)) - 1 : 64 + trailing_zeros(high_word(a));
    else return a == 0 ? bits_of<T> : __ffsll(widened(a)) - 1;
}
template <class T> STF_INLINE T reverse_bits(T a) {
    if constexpr (sizeof(T) == 16)
        return T(Unsigned<T>(__brevll(u64(a))) << 64 | __brevll(high_word(a)));
    else return T(__brevll(widened(a)) >> (64 - bits_of<T>));
}
template <class T> STF_INLINE bool is_power_of_two(T a) { return a > 0 && count_ones(a) == 1; }

template <class T> STF_INLINE T rotate_left(T a, u32 by) {
    return T(shl(a, by) | widened(a) >> ((0u - by) % bits_of<T>));
}

template <class T> STF_INLINE T rotate_right(T a, u32 by) { return rotate_left(a, 0u - by); }

template <class T> STF_INLINE T swap_bytes(T a) {
    Wrapping<T> swapped = 0;
#pragma unroll
    for (u32 bit = 0; bit < bits_of<T>; bit += 8)
        swapped = swapped << 8 | (widened(a) >> bit & 255);
    return T(swapped);
}

template <class T> STF_INLINE u32 ilog2(const Thread& thread, u32 site, T a) {
    if (a <= 0) fail(thread, site, Cause::logarithm);
    return bits_of<T> - 1 - leading_zeros(a);
}

template <class T> STF_INLINE T next_power_of_two(T a) {
    // In this form the compiler works out that of a constant early, and can unroll a loop from it.
    if (a <= 1) return T(1);
    Wrapping<T> ones = widened(a) - 1;
    ones |= ones >> 1, ones |= ones >> 2, ones |= ones >> 4, ones |= ones >> 8, ones |= ones >> 16;
    if constexpr (sizeof(T) >= 8) ones |= ones >> 32;
    if constexpr (sizeof(T) == 16) ones |= ones >> 64;
    return T(ones + 1);
}

template <class T> STF_INLINE T saturating_add(T a, T b) {
    const T sum = add(a, b);
    return is_negative(b) ? (sum > a ? least<T> : sum) : (sum < a ? greatest<T> : sum);
}

template <class T> STF_INLINE T saturating_sub(T a, T b) {
    const T rest = sub(a, b);
    return is_negative(b) ? (rest < a ? greatest<T> : rest) : (rest > a ? least<T> : rest);
}

// The high half of the product, with both factors taken as unsigned.
template <class T> STF_INLINE T high_product(T a, T b) {
    if constexpr (sizeof(T) == 16) {
        const Unsigned<T> a_low = u64(a), a_high = high_word(a), b_low = u64(b),
                          b_high = high_word(b);
        const Unsigned<T> first = a_high * b_low + high_word(a_low * b_low);
        const Unsigned<T> second = a_low * b_high + u64(first);
        return T(a_high * b_high + high_word(first) + high_word(second));
    } else if constexpr (sizeof(T) == 8) return T(__umul64hi(a, b));
    else return T(u64(widened(a)) * widened(b) >> bits_of<T>);
}

template <class T> STF_INLINE T saturating_mul(T a, T b) {
    const T limit = is_negative(a) != is_negative(b) ? least<T> : greatest<T>;
    const Wrapping<T> x = widened(stf::abs(a)), y = widened(stf::abs(b));
    return high_product(x, y) != 0 || x * y > widened(limit) ? limit : mul(a, b);
}

}  // namespace stf
