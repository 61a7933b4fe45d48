// What g++ needs to compile a generated kernel: CUDA's built-ins, and what the prelude does in PTX.
// One thread runs at a time, so atomics and fences are plain operations, unless they are for the
// host.

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define memcpy __builtin_memcpy
#define __builtin_assume(fact) ((fact) ? void() : __builtin_trap())

struct uint3 {
    unsigned x, y, z;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

namespace sim {

using u64 = unsigned long long;

enum Kind : unsigned {
    exit,
    spin,
    barrier,
    plain_barrier,
    block_vote,
    ballot,
    shuffle,
    shuffle_up,
    shuffle_down,
    match,
    sync_warp,
    active,
    system_store
};

struct Request {
    Kind kind;
    unsigned mask;
    u64 value;
    unsigned lane;
};

struct Identity {
    uint3 thread, block, block_dim, grid_dim;
    unsigned char* shared;
    u64 (*wait)(void* yielder, const Request&);
    void* yielder;
};

struct Export {
    void (*entry)(const Identity*, const void*);
    u64 max_threads;
    // The size of each parameter, and then zeros.
    u64 sizes[16];
};

static const Identity* current;

inline u64 wait(Kind kind, unsigned mask = 0, u64 value = 0, unsigned lane = 0) {
    const Identity* const self = current;
    const u64 answer = self->wait(self->yielder, {kind, mask, value, lane});
    current = self;
    return answer;
}

// Each argument starts at a multiple of 8 bytes.
template <class Parameter> const Parameter& next(const u64*& words) {
    const u64* const own = words;
    words += (sizeof(Parameter) + 7) / 8;
    return *(const Parameter*)own;
}

// Unlike those of a call, the items in braces are worked out in order.
template <auto kernel> struct Call {
    template <class... Parameters> Call(const Parameters&... arguments) { kernel(arguments...); }
};

template <auto kernel, class... Parameters>
constexpr Export describe(void (*)(Parameters...), u64 max_threads) {
    const auto entry = [](const Identity* identity, const void* arguments) {
        current = identity;
        const u64* words = (const u64*)arguments;
        Call<kernel>{next<Parameters>(words)...};
    };
    return {entry, max_threads, {sizeof(Parameters)...}};
}

}  // namespace sim

#define threadIdx (sim::current->thread)
#define blockIdx (sim::current->block)
#define blockDim (sim::current->block_dim)
#define gridDim (sim::current->grid_dim)

namespace stf {
[[noreturn]] inline void exit_thread() { sim::wait(sim::exit), __builtin_trap(); }
inline void spin() { sim::wait(sim::spin); }
inline void doze() { spin(); }
extern "C" int clock_gettime(int clock, long (&time)[2]);
inline sim::u64 nanoseconds() {
    long time[2];
    clock_gettime(1, time);
    return time[0] * 1000000000 + time[1];
}
inline unsigned block_barrier() { return sim::wait(sim::barrier); }
inline unsigned aligned_block_barrier(unsigned site) {
    return sim::wait(sim::barrier, 0, site + 1);
}
inline void plain_block_barrier(unsigned site) { sim::wait(sim::plain_barrier, 0, site + 1); }
inline bool any_in_block(bool vote) { return sim::wait(sim::block_vote, 0, vote); }
enum class Scope;
template <Scope, class T> T load_relaxed(const T* place) { return *(const volatile T*)place; }
template <Scope, class T> void store_relaxed(T* place, T value) { *(volatile T*)place = value; }
inline void add_release(sim::u64* word, sim::u64 addend) { *word += addend; }
inline sim::u64 load_acquire(const sim::u64* word) { return *(const volatile sim::u64*)word; }
inline void store_release_system(sim::u64* word, sim::u64 value) {
    sim::wait(sim::system_store, 0, sim::u64(word));
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}
inline sim::u64 load_acquire_system(const sim::u64* word) {
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}
inline unsigned char* shared_memory() { return sim::current->shared; }
}  // namespace stf

inline unsigned __ballot_sync(unsigned mask, int vote) {
    return sim::wait(sim::ballot, mask, vote);
}
inline unsigned __match_any_sync(unsigned mask, unsigned value) {
    return sim::wait(sim::match, mask, value);
}
inline unsigned __activemask() { return sim::wait(sim::active); }
inline void __syncwarp(unsigned mask) { sim::wait(sim::sync_warp, mask); }
template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
    return sim::wait(sim::shuffle, mask, value, lane);
}

template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
    const unsigned lane = threadIdx.x % 32;
    return sim::wait(sim::shuffle_up, mask, value, lane >= distance ? lane - distance : lane);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned distance) {
    const unsigned lane = threadIdx.x % 32;
    return sim::wait(sim::shuffle_down, mask, value, lane + distance < 32 ? lane + distance : lane);
}

extern "C" inline void cudaGraphSetConditional(sim::u64 handle, unsigned value) {
    *(unsigned*)handle = value;
}

inline void __threadfence() {}
inline void __threadfence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
template <class T> T __ldg(const T* place) { return *place; }

#define SIM_ATOMIC(name, result)                   \
    template <class T> T name(T* place, T value) { \
        const T old = *place;                      \
        *place = result;                           \
        return old;                                \
    }                                              \
    template <class T> T name##_system(T* place, T value) { return name(place, value); }
SIM_ATOMIC(atomicExch, value)
SIM_ATOMIC(atomicAdd, old + value)
SIM_ATOMIC(atomicMin, value < old ? value : old)
SIM_ATOMIC(atomicMax, value > old ? value : old)
SIM_ATOMIC(atomicAnd, old& value)
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicXor, old ^ value)
template <class T> T atomicCAS(T* place, T expected, T value) {
    return atomicExch(place, *place == expected ? value : *place);
}
template <class T> T atomicCAS_system(T* place, T expected, T value) {
    return atomicCAS(place, expected, value);
}

inline int __popcll(sim::u64 a) { return __builtin_popcountll(a); }
inline int __clzll(sim::u64 a) { return a == 0 ? 64 : __builtin_clzll(a); }
inline int __ffsll(sim::u64 a) { return __builtin_ffsll(a); }
inline sim::u64 __umul64hi(sim::u64 a, sim::u64 b) { return (unsigned __int128)a * b >> 64; }

inline sim::u64 __brevll(sim::u64 a) {
    sim::u64 reversed = 0;
    for (int bit = 0; bit < 64; bit++) reversed = reversed << 1 | (a >> bit & 1);
    return reversed;
}

// The standard headers would take longer to compile than most kernels.
#define SIM_MATH(name)               \
    extern "C" float name##f(float); \
    extern "C" double name(double);
#define SIM_MATH2(name)                     \
    extern "C" float name##f(float, float); \
    extern "C" double name(double, double);
SIM_MATH(fabs)
SIM_MATH(floor)
SIM_MATH(ceil)
SIM_MATH(round)
SIM_MATH(rint)
SIM_MATH(trunc)
SIM_MATH(sqrt)
SIM_MATH(cbrt)
SIM_MATH(exp)
SIM_MATH(exp2)
SIM_MATH(expm1)
SIM_MATH(log)
SIM_MATH(log1p)
SIM_MATH(log2)
SIM_MATH(log10)
SIM_MATH(sin)
SIM_MATH(cos)
SIM_MATH(tan)
SIM_MATH(asin)
SIM_MATH(acos)
SIM_MATH(atan)
SIM_MATH(sinh)
SIM_MATH(cosh)
SIM_MATH(tanh)
SIM_MATH(asinh)
SIM_MATH(acosh)
SIM_MATH(atanh)
SIM_MATH2(copysign)
SIM_MATH2(hypot)
SIM_MATH2(pow)
SIM_MATH2(atan2)
SIM_MATH2(fmod)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
