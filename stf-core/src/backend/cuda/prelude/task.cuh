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
};

// In host memory, so that a task that does not fail costs no copy.
struct Report {
    u64 abort, cause, site, order, values[4];
};

// Of a stream, whose tasks run one at a time.
struct Control {
    u64 device_barrier[2];
    u64 system_barrier[2][64];
    u64 failed_task, order;
    u32 lock;
};

// A word after each array holds the serial number of the last task that failed to write it.
struct Stamp {
    u64* word;
    // The task that wrote it, unless the host already knows that one to have succeeded.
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
    Stamp stamps[config::stamps];
    // An offset into shared memory, or an address.
    u64 scratch[config::scratch_buffers];
};

enum class Reach : u64 { block, device, system };
enum class Rule { automatic, blocked, cyclic, tiled };

struct Level {
    int rank = 1;
    Rule rule = Rule::automatic;
    u64 tile = 0;
    int axis = -1;
    bool is_in_block = true;
    // 0 for a width that the launch gives.
    u64 dims[3] = {1, 1, 1};
    u64 width = 1, member = 0;
    Reach reach = Reach::block;
};

struct Grid;

// In a `launch`, an order is the block, the warp operations since its last barrier, whether the
// fault is a divergence, and the thread. Merging partial results comes after every block.
constexpr u64 DIVERGENCE = 1 << 10, WARP_STEP = 1 << 11, BLOCK_STEP = 1 << 23, MERGING = ~0ull;
constexpr u64 WARP_STEPS = BLOCK_STEP - WARP_STEP;

// Everything is inlined, so this lives in registers, and most of it is constant or unused.
struct Thread {
    const Task& task;
    // Of all faults, the one that running in order would meet first is reported.
    mutable u64 order = 0;
    const Grid* grid = nullptr;
    u64 block = 0;
    u32 block_threads = 0, phase = 0;
    // The innermost is last.
    Level levels[3] = {};
};

[[noreturn]] __device__ __noinline__ void record_fault(const Task& task, u64 order, Cause cause,
                                                       u32 site, u64 a, u64 b, u64 c, u64 d) {
    volatile Control& control = *task.control;
    const auto is_first = [&] {
        const bool has_failed = control.failed_task == task.serial;
        __threadfence();
        return !has_failed || order < control.order;
    };
    while (is_first()) {
        if (atomicCAS(&task.control->lock, 0u, 1u) != 0u) {
            spin();
            continue;
        }
        __threadfence();
        if (is_first()) {
            volatile Report& report = *task.report;
            report.cause = u64(cause), report.site = site, report.order = order;
            report.values[0] = a, report.values[1] = b, report.values[2] = c, report.values[3] = d;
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

[[noreturn]] STF_INLINE void fail(const Thread& thread, u32 site, Cause cause, u64 a = 0, u64 b = 0,
                                  u64 c = 0, u64 d = 0) {
    record_fault(thread.task, thread.order, cause, site, a, b, c, d);
}

[[noreturn]] STF_INLINE void assertion(const Thread& thread, u32 site) {
    fail(thread, site, Cause::assertion);
}

// Called on each turn of a loop that may wait for a thread that has failed.
STF_INLINE void poll(const Thread& thread, u32& turns) {
    spin();
    if (++turns % 4096 == 0 && *(const volatile u64*)thread.task.abort != 0) exit_thread();
}

constexpr u64 SKIPPED = 1ull << 63;

// A task was enqueued before its producers ran. If one has failed, it passes that on and does not
// run. Every thread decides alike, whatever the others have stamped meanwhile. Of several devices,
// only those that were given elements from a device that failed are sure to notice.
STF_INLINE bool has_poisoned_input(const Task& task) {
    bool is_poisoned = false;
#pragma unroll
    for (const Stamp& stamp : task.stamps) {
        if (stamp.producer != 0) {
            const u64 word = *stamp.word;
            is_poisoned |= (word & ~SKIPPED) == stamp.producer || word == (task.serial | SKIPPED);
        }
    }
    const bool is_first = (threadIdx.x | threadIdx.y | blockIdx.x | blockIdx.y) == 0;
    if (is_poisoned && (is_first || config::several_devices)) {
        if (config::several_devices && config::meets) *(volatile u64*)task.abort = 1;
#pragma unroll
        for (const Stamp& stamp : task.stamps) {
            if (stamp.is_written) *stamp.word = task.serial | SKIPPED;
        }
    }
    return is_poisoned;
}

}  // namespace stf
