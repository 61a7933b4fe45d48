// `f16` and `bf16`. As on the CPU, each operation is done in `f32` and then rounded.

namespace stf {

STF_INLINE u32 shift_to_nearest_even(u32 bits, u32 by) {
    return (bits + (1u << (by - 1)) - 1 + (bits >> by & 1)) >> by;
}

struct HalfFormat {
#ifdef __CUDA_ARCH__
    STF_INLINE static f32 widen(u16 bits) {
        f32 value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }

    STF_INLINE static u16 narrow(f32 value) {
        u16 bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    }
#else
    // The simulator's compiler may have no such type.
    static f32 widen(u16 bits) {
        const u32 moved = u32(bits & 0x8000) << 16 | u32(bits & 0x7fff) << 13;
        const bool is_finite = (bits & 0x7c00) != 0x7c00;
        return is_finite ? from_bits<f32>(moved) * 0x1p112f : from_bits<f32>(moved | 0x7f800000);
    }

    static u16 narrow(f32 value) {
        const f32 magnitude = stf::abs(value);
        const u32 sign = to_bits(value) >> 16 & 0x8000;
        if (is_nan(value)) return 0x7fff;
        if (magnitude < 0x1p-14f) return sign | u32(round_ties_even(magnitude * 0x1p24f));
        return sign | stf::min(shift_to_nearest_even(to_bits(magnitude * 0x1p-112f), 13), 0x7c00u);
    }
#endif
};

struct BrainFormat {
    STF_INLINE static f32 widen(u16 bits) { return from_bits<f32>(u32(bits) << 16); }

    STF_INLINE static u16 narrow(f32 value) {
#if __CUDA_ARCH__ >= 800
        u16 bits;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
#else
        return is_nan(value) ? 0x7fff : shift_to_nearest_even(to_bits(value), 16);
#endif
    }
};

#define STF_HALF_ARITHMETIC(op) \
    STF_INLINE Half operator op(Half other) const { return Half(wide() op other.wide()); }
#define STF_HALF_COMPARISON(op) \
    STF_INLINE bool operator op(Half other) const { return wide() op other.wide(); }

template <class Format> struct Half {
    u16 bits;

    Half() = default;
    STF_INLINE explicit Half(f32 value) : bits(Format::narrow(value)) {}
    STF_INLINE f32 wide() const { return Format::widen(bits); }

    STF_INLINE Half operator-() const { return from_bits<Half>(bits ^ 0x8000); }
    STF_HALF_ARITHMETIC(+)
    STF_HALF_ARITHMETIC(-)
    STF_HALF_ARITHMETIC(*)
    STF_HALF_ARITHMETIC(/)
    STF_HALF_COMPARISON(==)
    STF_HALF_COMPARISON(!=)
    STF_HALF_COMPARISON(<)
    STF_HALF_COMPARISON(<=)
    STF_HALF_COMPARISON(>)
    STF_HALF_COMPARISON(>=)
};

template <class Format> constexpr bool is_real<Half<Format>> = true;
template <class Format> constexpr bool is_half<Half<Format>> = true;

template <class Format> STF_INLINE Half<Format> abs(Half<Format> a) {
    return from_bits<Half<Format>>(a.bits & 0x7fff);
}

template <class Format> STF_INLINE Half<Format> signum(Half<Format> a) {
    return a != a ? a : Half<Format>(signum(a.wide()));
}

#define STF_IN_F32(name)                                                                   \
    template <class Format> STF_INLINE Half<Format> name(Half<Format> a, Half<Format> b) { \
        return Half<Format>(name(a.wide(), b.wide()));                                     \
    }
STF_IN_F32(rem)
STF_IN_F32(div_euclid)
STF_IN_F32(rem_euclid)

}  // namespace stf

using f16 = stf::Half<stf::HalfFormat>;
using bf16 = stf::Half<stf::BrainFormat>;
