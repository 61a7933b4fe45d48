
// The driver supplies it when it loads the module.
extern "C" __device__ void cudaGraphSetConditional(u64 handle, u32 value);

struct Turn {
    u64 handle, is_first;
    Record* loop;
    u64 records_inside, count, condition_bytes;
    // If there is none, the loop makes `count` turns.
    const u8* condition;
};

// Runs before a loop, and at the end of each turn.
// clang-format off
extern "C" __global__ void __launch_bounds__(32)
decide(const __grid_constant__ Turn turn) {
    // clang-format on
    const bool has_failed = has_fault(turn.loop + 1, turn.is_first ? 0 : turn.records_inside);
    if (threadIdx.x != 0) return;
    Record& loop = *turn.loop;
    loop.abort |= has_failed;
    loop.turns = turn.is_first ? 0 : loop.turns + 1;
    bool goes_on = loop.turns < turn.count;
    for (u64 at = 0; at < turn.condition_bytes; at++) goes_on |= turn.condition[at] != 0;
    if (turn.is_first && loop.abort == 0) {
        loop.abort = goes_on && loop.details[0] != 0;
        loop.cause = !goes_on && (loop.details[0] | loop.details[1]) != 0;
    }
    cudaGraphSetConditional(turn.handle, goes_on && loop.abort == 0);
}
