// Types, and the few operations that need PTX.

#define STF_INLINE __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using usize = u64;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using isize = i64;
using f32 = float;
using f64 = double;

namespace stf {

struct Unit {};

template <class T, u64 N> struct Array {
    T items[N > 0 ? N : 1];
};

template <u64 Bytes> struct WordOf;
template <> struct WordOf<1> {
    using Type = u8;
};
template <> struct WordOf<2> {
    using Type = u16;
};
template <> struct WordOf<4> {
    using Type = u32;
};
template <> struct WordOf<8> {
    using Type = u64;
};
template <> struct WordOf<16> {
    using Type = uint4;
};
template <u64 Bytes> using Word = typename WordOf<Bytes>::Type;

// Of several `alignas` on one struct, g++ follows only the last.
template <class T, u64 Least> constexpr u64 aligned_for = alignof(T) > Least ? alignof(T) : Least;

// Which threads see an access to global memory without further ado.
enum class Scope { block, gpu, system };

// The value in a place. Any byte but 0 is true, since memory may hold any.
template <class T> STF_INLINE const T& valid(const T& place) { return place; }
STF_INLINE bool valid(const bool& place) { return *(const u8*)&place != 0; }

template <class To, class From> STF_INLINE To bit_cast(const From& from) {
    static_assert(sizeof(To) <= sizeof(From));
    To to;
    memcpy(&to, &from, sizeof(To));
    return valid(to);
}

// A value that the analysis knows nothing of.
template <class T> STF_INLINE T opaque(T value) { return value; }

template <class Empty> STF_INLINE Empty no_items() { return {}; }

#ifdef __CUDA_ARCH__
// Barriers and warp operations do not wait for a thread that has exited.
[[noreturn]] STF_INLINE void exit_thread() {
    asm volatile("exit;");
    __builtin_unreachable();
}

// How many threads came. Unlike __syncthreads, this allows them to come from different places.
STF_INLINE u32 block_barrier() {
    u32 count;
    asm volatile("{ .reg .pred p; setp.eq.u32 p, 0, 0; barrier.red.popc.u32 %0, 0, p; }"
                 : "=r"(count)
                 :
                 : "memory");
    return count;
}

// The same for threads that have all come by one path to this `site`, which only the simulator
// checks.
STF_INLINE u32 aligned_block_barrier(u32 /* site */) { return __syncthreads_count(true); }

// The same if none can be missing.
STF_INLINE void plain_block_barrier(u32 /* site */) { __syncthreads(); }

// For all threads of a block.
STF_INLINE bool any_in_block(bool vote) { return __syncthreads_or(vote); }

#define STF_RELAXED(Type, name, Register, letter, scope, scope_name)                    \
    template <> STF_INLINE Type load_relaxed<Scope::scope>(const Type* place) {         \
        Register value;                                                                 \
        asm volatile("ld.relaxed." scope_name ".global." name " %0, [%1];"              \
                     : "=" letter(value)                                                \
                     : "l"(__cvta_generic_to_global(place))                             \
                     : "memory");                                                       \
        return value;                                                                   \
    }                                                                                   \
    template <> STF_INLINE void store_relaxed<Scope::scope>(Type * place, Type value) { \
        asm volatile("st.relaxed." scope_name ".global." name " [%0], %1;"              \
                     :                                                                  \
                     : "l"(__cvta_generic_to_global(place)), letter(Register(value))    \
                     : "memory");                                                       \
    }
#define STF_RELAXED_IN(...)                        \
    STF_RELAXED(u8, "u8", u32, "r", __VA_ARGS__)   \
    STF_RELAXED(u16, "u16", u16, "h", __VA_ARGS__) \
    STF_RELAXED(u32, "u32", u32, "r", __VA_ARGS__) \
    STF_RELAXED(u64, "u64", u64, "l", __VA_ARGS__)

// Accesses to global memory that other threads may race with.
template <Scope, class T> STF_INLINE T load_relaxed(const T* place);
template <Scope, class T> STF_INLINE void store_relaxed(T* place, T value);
STF_RELAXED_IN(block, "cta")
STF_RELAXED_IN(gpu, "gpu")
STF_RELAXED_IN(system, "sys")

STF_INLINE void add_release(u64* word, u64 addend) {
    asm volatile("red.release.gpu.global.add.u64 [%0], %1;"
                 :
                 : "l"(__cvta_generic_to_global(word)), "l"(addend)
                 : "memory");
}

STF_INLINE u64 load_acquire(const u64* word) {
    u64 value;
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];"
                 : "=l"(value)
                 : "l"(__cvta_generic_to_global(word))
                 : "memory");
    return value;
}

STF_INLINE void store_release_system(u64* word, u64 value) {
    asm volatile("st.release.sys.global.u64 [%0], %1;"
                 :
                 : "l"(__cvta_generic_to_global(word)), "l"(value)
                 : "memory");
}

STF_INLINE u64 load_acquire_system(const u64* word) {
    u64 value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];"
                 : "=l"(value)
                 : "l"(__cvta_generic_to_global(word))
                 : "memory");
    return value;
}

// The thread is waiting for another.
STF_INLINE void spin() {}

// The thread has nothing to do for now.
STF_INLINE void doze() { asm volatile("nanosleep.u32 500;"); }

STF_INLINE u64 nanoseconds() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

STF_INLINE u8* shared_memory() {
    extern __shared__ __align__(16) u8 bytes[];
    return bytes;
}
#endif

}  // namespace stf
