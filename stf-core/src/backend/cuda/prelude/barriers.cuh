// `launch`: barriers, warps, and the loop over blocks.
//
// The first member of a group says at which site it waits, and the others compare. A thread that
// returns waits at the site RETURNED, so divergence is always found, and a thread is missing from a
// barrier only after a fault. A kernel that `is_uniform` cannot diverge within a block, so it only
// looks for missing threads, and only where a check has come since it last did.

namespace stf {

constexpr u32 RETURNED = 0;

// Marks the site of a wait that no thread can be missing from; see ir/faults.rs.
constexpr u32 COMPLETE = 1u << 31;

// A block that goes on to more work may have lost threads in its earlier work.
STF_INLINE bool is_complete(u32 site) { return (site & COMPLETE) && !config::strides; }

// At the start of shared memory. Barriers use two of each word in turn, because some threads may be
// at the next before all have left this one.
struct Meetings {
    u32 block_site[2];
    u32 device_phase, system_epoch;
    u64 device_barrier[2];
};

STF_INLINE Meetings& meetings() { return *(Meetings*)shared_memory(); }

STF_INLINE u32 lanes_in_warp(const Thread& thread) {
    if (thread.block_threads % 32 == 0) return 32;
    return stf::min(32u, thread.block_threads - (threadIdx.x & ~31u));
}
STF_INLINE u32 lane_mask(const Thread& thread) { return ~0u >> (32 - lanes_in_warp(thread)); }

// A fault of another thread of the block is the likelier cause, so that one is reported.
[[noreturn]] STF_INLINE void diverge(const Thread& thread, u32 site, u32 first, u32 first_site) {
    record_fault(thread.task, thread.fault_order() | DIVERGENCE, Cause::divergent_threads, site,
                 first, first_site, 0, 0);
}

[[noreturn]] STF_INLINE void diverge_from_block(const Thread& thread, u32 site, u64 first,
                                                u32 first_site) {
    record_fault(thread.task, thread.fault_order() | 1ull << 63, Cause::divergent_blocks, site,
                 first, first_site, 0, 0);
}

STF_INLINE u32 meet_warp(const Thread& thread, u32 site) {
    const u32 mask = lane_mask(thread);
    if (is_complete(site) ||
        (config::is_uniform ? __ballot_sync(mask, true) : __match_any_sync(mask, site)) == mask) {
        thread.warp_operations++;
        return mask;
    }
    if (config::is_uniform || __ballot_sync(mask, true) != mask)
        follow_missing_threads(thread.task);
    const u32 first_site = __shfl_sync(mask, site, 0);
    if (site != first_site) diverge(thread, site, threadIdx.x & ~31u, first_site);
    exit_thread();
}

// For a uniform kernel, whose threads all come to this very instruction.
STF_INLINE void meet_together(const Thread& thread, u32 site) {
    if (is_complete(site)) return plain_block_barrier(site & ~COMPLETE);
    if (aligned_block_barrier(site & ~COMPLETE) != thread.block_threads)
        follow_missing_threads(thread.task);
}

STF_INLINE void meet_block(Thread& thread, u32 site) {
    if constexpr (config::is_uniform) {
        meet_together(thread, site);
        thread.warp_operations = 0;
        return;
    }
    // Otherwise these lanes would wait here for those that wait for them in a warp operation.
    if constexpr (config::uses_warps) meet_warp(thread, site);
    volatile u32& first_site = meetings().block_site[thread.phase ^= 1];
    if (threadIdx.x == 0) first_site = site;
    if (block_barrier() != thread.block_threads) follow_missing_threads(thread.task);
    if (const u32 expected = first_site; expected != site) diverge(thread, site, 0, expected);
    thread.warp_operations = 0;
}

// For thread 0. A word counts arrivals in its upper half, and has block 0's site in the lower.
STF_INLINE void meet_device(const Thread& thread, u32 site, Awaited awaited) {
    const u32 phase = meetings().device_phase ^= 1;
    u64* const word = &thread.task.control->device_barrier[phase];
    const u64 before = meetings().device_barrier[phase];
    add_release(word, (1ull << 32) + (blockIdx.x == 0 ? u64(site) - u32(before) : 0));
    u64 now;
    for (Spin wait; u32((now = load_acquire(word)) >> 32) != u32(before >> 32) + gridDim.x;) {
        wait.await(thread.task, awaited);
    }
    meetings().device_barrier[phase] = now;
    if (u32(now) != site) diverge_from_block(thread, site, thread.grid->first_block, u32(now));
}

// For thread 0 of block 0. Each device stores its own word, which has the site in its lowest bits.
// The rest tells this barrier from the earlier ones that used the word, so it need not be cleared.
STF_INLINE void meet_system(const Thread& thread, u32 site) {
    constexpr u64 SITES = 1 << 22;
    const u32 epoch = ++meetings().system_epoch;
    const u64 tag = (4 * thread.task.serial + epoch % 4) * SITES;
    u64* const words = thread.grid->system->words[epoch % 2];
    store_release_system(&words[thread.grid->device], tag | site);
    u64 found_site = 0;
    for (u64 device = thread.grid->devices; device-- > 0;) {
        for (Spin wait; (found_site = load_acquire_system(&words[device]) ^ tag) >= SITES;) {
            wait.await(thread.task, Awaited::devices);
        }
    }
    if (found_site != site) diverge_from_block(thread, site, 0, u32(found_site));
}

STF_INLINE void meet(Thread& thread, u32 site, Reach reach) {
    meet_block(thread, site);
    if (reach == Reach::block) return;
    site &= ~COMPLETE;
    if (threadIdx.x == 0) {
        meet_device(thread, site, Awaited::blocks);
        if (config::several_devices && reach == Reach::system && thread.grid->devices > 1) {
            if (blockIdx.x == 0) meet_system(thread, site);
            meet_device(thread, site, Awaited::devices);
        }
    }
    if constexpr (config::is_uniform) return meet_together(thread, site);
    // Thread 0 rejoins its warp first, or compute-sanitizer takes that warp for a divergent one.
    __syncwarp(lane_mask(thread));
    if (block_barrier() != thread.block_threads) follow_missing_threads(thread.task);
}

template <int Slot> STF_INLINE void sync(Thread& thread, u32 site, Threads<Slot>) {
    meet(thread, site, thread.levels[Slot].reach);
}

struct Warp {};

template <int Slot> STF_INLINE Warp warp(const Thread&, Threads<Slot>) { return {}; }
STF_INLINE u64 rank(const Thread&, Warp) { return threadIdx.x % 32; }
STF_INLINE u64 size(const Thread& thread, Warp) { return lanes_in_warp(thread); }
STF_INLINE void sync(const Thread& thread, u32 site, Warp) { __syncwarp(meet_warp(thread, site)); }

STF_INLINE u32 ballot(const Thread& thread, u32 site, Warp, bool vote) {
    return __ballot_sync(meet_warp(thread, site), vote);
}

STF_INLINE bool any(const Thread& thread, u32 site, Warp warp, bool vote) {
    return ballot(thread, site, warp, vote) != 0;
}
STF_INLINE bool all(const Thread& thread, u32 site, Warp warp, bool vote) {
    return ballot(thread, site, warp, !vote) == 0;
}

template <class T> STF_INLINE T shuffle(const Thread& thread, u32 site, Warp, T value, u64 source) {
    const u32 lane = source < lanes_in_warp(thread) ? u32(source) : threadIdx.x % 32;
    return bit_cast<T>(__shfl_sync(meet_warp(thread, site), Wrapping<T>(to_bits(value)), lane));
}

// The GPU's own shuffles by a distance suit a whole warp. All its lanes must take the same kind.
template <class T>
STF_INLINE T shuffle_up(const Thread& thread, u32 site, Warp warp, T value, u64 distance) {
    if (thread.block_threads % 32 == 0) {
        const Wrapping<T> bits = to_bits(value);
        return bit_cast<T>(
            __shfl_up_sync(meet_warp(thread, site), bits, distance < 32 ? u32(distance) : 0));
    }
    return shuffle(thread, site, warp, value, distance < 32 ? rank(thread, warp) - distance : 32);
}

template <class T>
STF_INLINE T shuffle_down(const Thread& thread, u32 site, Warp warp, T value, u64 distance) {
    if (thread.block_threads % 32 == 0) {
        const Wrapping<T> bits = to_bits(value);
        return bit_cast<T>(
            __shfl_down_sync(meet_warp(thread, site), bits, distance < 32 ? u32(distance) : 0));
    }
    return shuffle(thread, site, warp, value, distance < 32 ? rank(thread, warp) + distance : 32);
}

template <class T>
STF_INLINE T shuffle_xor(const Thread& thread, u32 site, Warp warp, T value, u64 mask) {
    return shuffle(thread, site, warp, value, rank(thread, warp) ^ mask);
}

STF_INLINE Reach widest_reach(const Thread& thread) {
    return config::widest_slot < 3 ? thread.levels[config::widest_slot % 3].reach : Reach::block;
}

// Completes the levels, of which the entry has set what the kernel's type says.
STF_INLINE void join(Thread& thread, const Grid& grid) {
    thread.grid = &grid;
#pragma unroll
    for (int slot = 0; slot < 3; slot++) {
        Level& level = thread.levels[slot];
        STF_EACH_AXIS(dim, 3) {
            if (level.dims[dim] == 0) {
                level.dims[dim] = narrow(grid.dims[slot][dim]);
                level.reciprocals[dim] = &grid.reciprocals[slot][dim];
            }
            level.width *= level.dims[dim];
        }
        if (!level.is_in_block) level.reach = grid.reach[slot];
    }
    if (config::meets && threadIdx.x == 0 && widest_reach(thread) != Reach::block) {
        meetings().device_phase = meetings().system_epoch = 0;
        meetings().device_barrier[0] = meetings().device_barrier[1] = 0;
    }
}

// Returns how many threads of the block go on. The others are past the end of a ragged block, and
// must leave for its barriers to hold; such a launch has a block of the grid for each of its own.
template <int Slot, class Kernel>
STF_INLINE u32 for_each_thread(Thread& thread, const Grid& grid, const Kernel& kernel) {
    join(thread, grid);
    Level(&levels)[3] = thread.levels;
    const Count blocks = narrow(grid.blocks);
    for (Count block = blockIdx.x; block < blocks; block = stride(block, gridDim.x)) {
        const Count own = (config::several_devices ? grid.first_block : 0) + block;
        thread.order = own * BLOCK_STEP | threadIdx.x, thread.warp_operations = 0;
        const Count group_blocks = levels[2].is_in_block ? 1 : grid.group_blocks;
        const Count first = (Slot == 2 ? own : own % group_blocks) * blockDim.x;
        const Count outer = own / group_blocks;
        levels[2].member = (levels[2].is_in_block ? 0 : first) + threadIdx.x;
        if (Slot <= 1) levels[1].member = Slot == 1 ? outer : outer % levels[1].width;
        if (Slot == 0) levels[0].member = outer / levels[1].width;
        thread.block_threads = levels[2].is_in_block
                                   ? levels[2].width
                                   : stf::min(Count(blockDim.x), levels[2].width - first);
        if (!levels[2].is_in_block && threadIdx.x >= thread.block_threads) continue;
        __builtin_assume(threadIdx.x < thread.block_threads);
        const Reach widest = widest_reach(thread);
        // Scratch memory would otherwise show what an earlier task left there.
        if constexpr (config::has_scratch) {
            if (block == blockIdx.x) {
                kernel.clear_scratch(thread);
                meet(thread, config::is_uniform ? RETURNED | COMPLETE : RETURNED, widest);
            }
        }
        kernel(thread, Threads<Slot>{});
        // Threads that cannot diverge meet only to leave their scratch memory to the next block.
        const bool is_free = config::is_uniform && widest == Reach::block &&
                             (!config::has_scratch || stride(block, gridDim.x) >= blocks);
        if (config::meets && !is_free) meet(thread, RETURNED, widest);
    }
    return config::meets ? thread.block_threads : blockDim.x;
}

}  // namespace stf
