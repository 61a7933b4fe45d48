// Each thread combines into accumulators of its own, and each warp leaves a partial result. A
// second kernel merges those in a fixed order.

namespace stf {

// Lane 0 gets the result of the first `lanes`, which all call this.
template <class Partial> STF_INLINE void merge_lanes(Thread& thread, Partial& partial, u32 lanes) {
    const u32 mask = ~0u >> (32 - lanes), lane = (threadIdx.y * blockDim.x + threadIdx.x) % 32;
    if (config::may_fail && __ballot_sync(mask, true) != mask) follow_missing_threads(thread.task);
#pragma unroll 1
    for (u32 distance = 16; distance > 0; distance /= 2) {
        const bool has_partner = lane + distance < lanes;
        auto words = bit_cast<Array<u32, sizeof(Partial) / 4>>(partial);
        for (u32& word : words.items)
            word = __shfl_sync(mask, word, has_partner ? lane + distance : lane);
        if (has_partner && lane < distance) partial.merge(thread, bit_cast<Partial>(words));
    }
}

// Of the block's thread with that `index`, among all warps of the task.
STF_INLINE u64 warp_number(const Task& task, u32 index) {
    const u64 block = u64(blockIdx.y) * gridDim.x + blockIdx.x;
    return task.first_partial + block * ((blockDim.x * blockDim.y + 31) / 32) + index / 32;
}

// Only the first `threads` of the block are still there.
template <class Partial, class Accumulators>
STF_INLINE void deposit(Thread& thread, Accumulators& accumulators, u32 threads) {
    thread.order = MERGING, thread.warp_operations = 0;
    Partial partial = accumulators.total(thread);
    const u32 index = threadIdx.y * blockDim.x + threadIdx.x, first = index & ~31u;
    if (index < threads) merge_lanes(thread, partial, stf::min(32u, threads - first));
    if (index == first) ((Partial*)thread.task.partials)[warp_number(thread.task, index)] = partial;
}

STF_INLINE bool has_failed(const Task& task) {
    for (const Stamp& stamp : task.stamps) {
        if (stamp.is_written && (*stamp.word & ~SKIPPED) == task.serial) return true;
    }
    return false;
}

// For one block of whole warps. Returns whether this is the thread that has the result.
template <class Accumulators, class Partial>
STF_INLINE bool merge_deposits(Thread& thread, Partial& total) {
    Partial* const partials = (Partial*)thread.task.partials;
    const u64 count = thread.task.partial_count;
    const u32 warps = blockDim.x / 32;
    thread.order = MERGING;
    Accumulators share = Accumulators::start(thread);
    for (u64 at = threadIdx.x; at < count; at += blockDim.x) share.add(thread, partials[at]);
    total = share.total(thread);
    merge_lanes(thread, total, 32);
    if (threadIdx.x % 32 == 0) partials[count + threadIdx.x / 32] = total;
    if (block_barrier() != blockDim.x) follow_missing_threads(thread.task);
    if (threadIdx.x >= warps) return false;
    total = partials[count + threadIdx.x];
    merge_lanes(thread, total, warps);
    return threadIdx.x == 0;
}

// The reduction of an array of `N` items that is too large for registers. Each thread has an
// accumulator for each item in the workspace. They follow the partial results, and the `Before`
// bytes for each warp of earlier such reductions.
template <class Accumulator, u64 N, u64 Before, auto Combine, auto Start, auto Add, auto Total>
struct Items {
    using OfWarp = Accumulator[N][32];

    STF_INLINE static OfWarp* all(const Task& task) {
        const u64 partials = (task.partial_count + 32) * config::partial_bytes;
        return (OfWarp*)((u8*)task.partials + partials + task.partial_count * Before);
    }

    // Returns the thread's accumulator for the first item. Lanes that a warp lacks get some too.
    STF_INLINE static Accumulator* start(Thread& thread) {
        const u32 index = threadIdx.y * blockDim.x + threadIdx.x;
        const u32 lanes = stf::min(32u, blockDim.x * blockDim.y - (index & ~31u));
        OfWarp& own = all(thread.task)[warp_number(thread.task, index)];
        for (u32 lane = index % 32; lane < 32; lane += lanes) {
#pragma unroll 4
            for (u32 item = 0; item < N; item++) own[item][lane] = Start(thread);
        }
        return &own[0][index % 32];
    }

    template <class T> struct alignas(aligned_for<T, 4>) Item {
        T value;
        STF_INLINE void merge(Thread& thread, const Item& other) {
            value = Combine(thread, value, other.value);
        }
    };

    // For one block of whole warps, each of which takes an item at a time.
    template <class T> STF_INLINE static void merge(Thread& thread, Result<Array<T, N>> result) {
        for (u32 item = threadIdx.x / 32; item < N; item += blockDim.x / 32) {
            Accumulator sum = Start(thread);
#pragma unroll 4
            for (u64 warp = 0; warp < thread.task.partial_count; warp++)
                Add(thread, &sum, Total(thread, &all(thread.task)[warp][item][threadIdx.x % 32]));
            Item<T> total = {Total(thread, &sum)};
            merge_lanes(thread, total, 32);
            T& place = result.scalar->items[item];
            if (threadIdx.x % 32 == 0)
                place = result.keeps_old ? Combine(thread, place, total.value) : total.value;
        }
    }
};

template <auto Add, class Accumulator, class T, u64 N>
STF_INLINE void add_items(Thread& thread, Accumulator* first, const Array<T, N>& values) {
#pragma unroll 8
    for (u32 item = 0; item < N; item++) Add(thread, first + 32 * item, values.items[item]);
}

}  // namespace stf
