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

// Only the first `threads` of the block are still there.
template <class Partial, class Accumulators>
STF_INLINE void deposit(Thread& thread, Accumulators& accumulators, u32 threads) {
    thread.order = MERGING, thread.warp_operations = 0;
    Partial partial = accumulators.total(thread);
    const u32 index = threadIdx.y * blockDim.x + threadIdx.x, first = index & ~31u;
    if (index < threads) merge_lanes(thread, partial, stf::min(32u, threads - first));
    const u64 block = u64(blockIdx.y) * gridDim.x + blockIdx.x,
              warps = (blockDim.x * blockDim.y + 31) / 32;
    if (index == first)
        ((Partial*)thread.task.partials)[thread.task.first_partial + block * warps + index / 32] =
            partial;
}

// For one block of whole warps. Returns whether this is the thread that has the result.
template <class Accumulators, class Partial>
STF_INLINE bool merge_deposits(Thread& thread, Partial& total) {
    Partial* const partials = (Partial*)thread.task.partials;
    const u64 count = thread.task.partial_count;
    const u32 warps = blockDim.x / 32;
    thread.order = MERGING;
    for (const Stamp& stamp : thread.task.stamps) {
        if (stamp.is_written && (*stamp.word & ~SKIPPED) == thread.task.serial) return false;
    }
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

}  // namespace stf
