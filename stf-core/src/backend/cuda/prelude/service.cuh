// The kernels that carry failures from stamp to stamp, and out of a graph; see graphs/mod.rs.

// One for each task and each loop. Those of a loop's body come right after the loop's own.
struct Record {
    // A task's `Report`. For a loop, `abort` is 1 once it has failed, `details[0]` if it would read
    // poisoned data, `details[1]` if it would write some, and `cause` if it has then made no turn.
    u64 abort, cause, details[14];
    // The end of a task's `Control`.
    u64 control[3];
    u64 turns;
};

// For a whole warp.
STF_INLINE bool has_fault(const Record* records, u64 count) {
    bool is_found = false;
    for (u64 at = threadIdx.x; at < count; at += 32) is_found |= records[at].cause != 0;
    return __ballot_sync(~0u, is_found) != 0;
}

struct Relays {
    u64 count;
    struct {
        const u64* from;
        u64 failed;
        u64* to;
        u64 stamp;
    } all[32];
};

// clang-format off
extern "C" __global__ void __launch_bounds__(32)
relay(const __grid_constant__ Relays relays) {
    // clang-format on
    if (threadIdx.x >= relays.count) return;
    const auto& own = relays.all[threadIdx.x];
    // The highest bit of a stamp says that its task was skipped.
    if ((*own.from << 1 >> 1) == own.failed) *own.to = own.stamp;
}

struct Wipe {
    const u64* stamp;
    u64 failed, bytes;
    u8* elements;
};

// Comes before a `write()`, which starts from zeros if the last writer has failed. That is rare,
// so one block does it.
// clang-format off
extern "C" __global__ void __launch_bounds__(256)
wipe(const __grid_constant__ Wipe own) {
    // clang-format on
    // Partial poison from outside a graph leaves the contents as they are.
    const u64 outside_in_part = 1ull | 1ull << 63;
    if ((*own.stamp << 1 >> 1) != own.failed || *own.stamp == outside_in_part) return;
    for (u64 at = threadIdx.x; at < own.bytes; at += blockDim.x) own.elements[at] = 0;
}

struct Collection {
    const Record* records;
    u64 count, room;
    u64* reports[16];
};

// Copies the first faults to the host. The first word of each becomes twice its record's number,
// plus 1 if later ones have been left out.
// clang-format off
extern "C" __global__ void __launch_bounds__(32)
collect(const __grid_constant__ Collection all) {
    // clang-format on
    if (!has_fault(all.records, all.count) || threadIdx.x != 0) return;
    for (u64 at = 0, found = 0; at < all.count; at++) {
        const Record& record = all.records[at];
        if (record.cause == 0) continue;
        if (found == all.room) {
            *(volatile u64*)all.reports[found - 1] |= 1;
            break;
        }
        volatile u64* const report = all.reports[found++];
        report[0] = 2 * at, report[1] = record.cause;
        for (int word = 0; word < 14; word++) report[2 + word] = record.details[word];
    }
    __threadfence_system();
}
