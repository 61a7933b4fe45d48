// What a running task knows, and how it fails.
//
// A thread that faults records the fault and exits. It never traps, which would end the context.
// Its block notices at the next barrier, and whoever spins for it polls the abort word.

namespace stf {

enum class Cause : u32 {
    none,
    out_of_bounds,
    not_own,
    no_level,
    level_inside,
    division_by_zero,
    division_overflow,
    clamp,
    logarithm,
    step,
    assertion,
    no_axis,
    divergent_threads,
    divergent_blocks,
    past_halo,
    threads,
    remote,
    endless_loop,
    timeout,
    missing_threads,
};

// What a thread was waiting for when it ran out of patience.
enum class Awaited : u64 { blocks, devices, proxy, lock };

constexpr u64 REPORTED_NUMBERS = 12;

// In host memory, so that a task that does not fail costs no copy.
struct Report {
    u64 abort, cause, site, order, values[REPORTED_NUMBERS];
};

struct SystemBarrier {
    u64 words[2][64];
};

// Of a stream, whose tasks run one at a time.
struct Control {
    SystemBarrier system_barrier;
    u64 device_barrier[2];
    u64 failed_task, order;
    u32 lock;
};

// A word after each array holds the serial number of the last task that failed to write it.
struct Stamp {
    u64* word;
    // The task that wrote it, unless the host already knows that one not to fail.
    u64 producer;
    u64 is_written;
};

struct Task {
    u64 serial;
    Control* control;
    Report* report;
    u64* abort;
    void* partials;
    u64 first_partial, partial_count;
    // In seconds.
    u64 patience;
    // How many stamps have a producer. Those come first.
    u64 producers;
    Stamp stamps[config::stamps];
    // An offset into shared memory, unless that is a constant, or an address. After those of the
    // buffers come the addresses of the `LogCounts` and the `Log`, if the kernel has them.
    u64 scratch[config::scratch_buffers + config::log_addresses];
};

// A count that the host has found to be below 2^30 if the launch `is_narrow`. The compiler then
// does most of the arithmetic on indices in 32 bits.
using Count = Word<config::is_narrow ? 4 : 8>;

STF_INLINE Count narrow(u64 count) {
    if constexpr (config::is_narrow) __builtin_assume(i32(count) >= 0);
    return Count(count);
}

// What the host has worked out, so that dividing by some number takes only a multiplication.
struct Reciprocal {
    u32 factor, shift;
};

STF_INLINE Count divide(Count count, Count divisor, Reciprocal reciprocal) {
    return config::is_narrow ? Count(u64(count) * reciprocal.factor >> reciprocal.shift)
                             : count / divisor;
}

enum class Reach : u64 { block, device, system };
enum class Rule { automatic, blocked, cyclic, tiled };

struct Level {
    int rank = 1;
    Rule rule = Rule::automatic;
    u64 tile = 0;
    int axis = -1;
    bool is_in_block = true;
    // 0 for a width that the launch gives.
    Count dims[3] = {1, 1, 1};
    // Of each width that the launch gives.
    const Reciprocal* reciprocals[3] = {};
    Count width = 1, member = 0;
    Reach reach = Reach::block;
};

struct Grid;

// In a `launch`, an order is the block, the warp operations since its last barrier, whether the
// fault is a divergence, and the thread.
constexpr u64 DIVERGENCE = 1 << 10, WARP_STEP = 1 << 11, BLOCK_STEP = 1 << 23;
constexpr u64 WARP_STEPS = BLOCK_STEP - WARP_STEP;

// Merging partial results comes after every block. A fault that any other could explain comes last.
constexpr u64 MERGING = ~1ull, LAST_RESORT = ~0ull;

// Everything is inlined, so this lives in registers, and most of it is constant or unused.
struct Thread {
    const Task& task;
    // Of all faults, the one that running in order would meet first is reported.
    mutable u64 order = 0;
    // Since the last barrier. This joins the order only at a fault, so that it costs little till
    // then.
    mutable u32 warp_operations = 0;
    // In a `parallel_for`, the last coordinate of the first of the points that are visited
    // together.
    i64 column = 0;
    const Grid* grid = nullptr;
    u32 block_threads = 0, phase = 0;
    // The innermost is last.
    Level levels[3] = {};

    STF_INLINE u64 fault_order() const {
        const u64 steps = warp_operations * WARP_STEP;
        return order | (steps < WARP_STEPS ? steps : WARP_STEPS);
    }
};

// Where a block goes on after its part of the work `at`. That is past any end if the grid covers
// all.
STF_INLINE Count stride(Count at, Count step) { return config::strides ? at + step : ~Count(0); }

STF_INLINE bool is_aborted(const Task& task) { return *(const volatile u64*)task.abort != 0; }

// The clock of one wait. It starts at the first look, so a short wait never reads the time.
struct Timer {
    u64 start = 0;

    STF_INLINE bool has_passed(u64 seconds) {
        const u64 now = nanoseconds();
        if (start == 0) start = now;
        return i64(now - start) > i64(seconds * 1000000000);
    }
};

// How many turns a spin makes between looks at the abort word, which is across the bus.
constexpr u32 TURNS_PER_LOOK = 4096, DOZES_PER_LOOK = 16;

// Records the fault unless an earlier one is known, and exits. `write_values` adds its details.
template <class Write>
[[noreturn]] STF_INLINE void record_first(const Task& task, u64 order, Cause cause, u32 site,
                                          Write write_values) {
    volatile Control& control = *task.control;
    const auto is_first = [&] {
        const bool has_failed = control.failed_task == task.serial;
        __threadfence();
        return !has_failed || order < control.order;
    };
    // A thread that gives up on the lock leaves the task to fail with the fault of the holder.
    for (Timer timer; is_first() && !timer.has_passed(task.patience);) {
        if (atomicCAS(&task.control->lock, 0u, 1u) != 0u) {
            spin();
            continue;
        }
        __threadfence();
        if (is_first()) {
            volatile Report& report = *task.report;
            report.cause = u64(cause), report.site = site, report.order = order;
            write_values(report);
            for (const Stamp& stamp : task.stamps) {
                if (stamp.is_written) *(volatile u64*)stamp.word = task.serial;
            }
            *(volatile u64*)task.abort = 1;
            control.order = order;
            __threadfence_system();
            control.failed_task = task.serial;
        }
        __threadfence_system();
        atomicExch(&task.control->lock, 0u);
    }
    exit_thread();
}

[[noreturn]] __device__ __noinline__ void record_fault(const Task& task, u64 order, Cause cause,
                                                       u32 site, u64 a, u64 b, u64 c, u64 d) {
    record_first(task, order, cause, site, [=](volatile Report& report) {
        report.values[0] = a, report.values[1] = b, report.values[2] = c, report.values[3] = d;
    });
}

// In place of the site of a check that is known to pass.
constexpr u32 PROVEN = ~0u;

[[noreturn]] STF_INLINE void fail(const Thread& thread, u32 site, Cause cause, u64 a = 0, u64 b = 0,
                                  u64 c = 0, u64 d = 0) {
    if (site == PROVEN) __builtin_unreachable();
    record_fault(thread.task, thread.fault_order(), cause, site, a, b, c, d);
}

[[noreturn]] STF_INLINE void assertion(const Thread& thread, u32 site) {
    fail(thread, site, Cause::assertion);
}

// For a thread that finds others missing from a barrier or from its warp. They should have left
// only because the task has failed. If it has not, it fails now, or its output would be left
// unwritten.
[[noreturn]] __device__ __noinline__ void follow_missing_threads(const Task& task) {
    __threadfence_system();
    if (is_aborted(task)) exit_thread();
    record_fault(task, LAST_RESORT, Cause::missing_threads, 0, 0, 0, 0, 0);
}

// One run of a loop that may be waiting for another thread. Each turn calls one of the methods, in
// which the thread leaves if the task has failed.
struct Spin {
    u32 turns = 0;
    Timer timer;

    // For a loop of the user's that may be doing work. Returns whether it has looked.
    STF_INLINE bool poll(const Task& task, u32 turns_per_look = TURNS_PER_LOOK) {
        spin();
        if (++turns % turns_per_look != 0) return false;
        if (is_aborted(task)) exit_thread();
        return true;
    }

    // For a loop of the user's that only another thread can end.
    STF_INLINE void idle(const Thread& thread, u32 site) {
        if (poll(thread.task) && timer.has_passed(thread.task.patience)) {
            fail(thread, site, Cause::endless_loop, thread.task.patience);
        }
    }

    // For a wait of stf's own. It lasts a second longer, so that a user's endless loop which holds
    // it up is the fault that gets reported.
    STF_INLINE void await(const Task& task, Awaited what, u32 turns_per_look = TURNS_PER_LOOK) {
        if (poll(task, turns_per_look) && timer.has_passed(task.patience + 1)) {
            record_fault(task, LAST_RESORT, Cause::timeout, 0, u64(what), task.patience, 0, 0);
        }
    }
};

constexpr u64 SKIPPED = 1ull << 63;

// It is not inlined, because a short kernel spends much of its time fetching instructions.
[[noreturn]] __device__ __noinline__ void skip_task(const Task& task) {
    const bool is_first = (threadIdx.x | threadIdx.y | blockIdx.x | blockIdx.y | blockIdx.z) == 0;
    if (is_first || config::several_devices) {
        if (config::several_devices && config::meets) *(volatile u64*)task.abort = 1;
        for (const Stamp& stamp : task.stamps) {
            if (stamp.is_written) *stamp.word = task.serial | SKIPPED;
        }
    }
    exit_thread();
}

// A task was enqueued before its producers ran. If one has failed, it passes that on and does not
// run. Every block decides alike, whatever the others have stamped meanwhile. Of several devices,
// only those that were given elements from a device that failed are sure to notice.
STF_INLINE void skip_if_poisoned(const Task& task) {
    if (u32(task.producers) == 0) return;
    bool is_poisoned = false;
    if ((threadIdx.x | threadIdx.y) == 0) {
#pragma unroll
        for (u32 at = 0; at < config::stamps; at++) {
            if (at >= u32(task.producers)) break;
            const Stamp& stamp = task.stamps[at];
            const u64 word = *stamp.word;
            is_poisoned |= (word & ~SKIPPED) == stamp.producer || word == (task.serial | SKIPPED);
        }
    }
    if (any_in_block(is_poisoned)) skip_task(task);
}

}  // namespace stf
