// Prints and formatted failures. A thread sends the numbers of its values, and the host formats
// them; see codegen/log.rs.

namespace stf {

struct Numbers {
    u64* next;

    template <class T> STF_INLINE void put(T number) { *next++ = u64(number); }
};

constexpr u64 MAX_LINES = 4096, LINE_WORDS = 16;

// In the device's memory, since every print of every thread changes one.
struct LogCounts {
    u64 lines, dropped;
};

// In host memory. A print is its site and then its numbers, in as many lines as those need.
struct Log {
    LogCounts counts;
    u64 lines[MAX_LINES][LINE_WORDS];
};

STF_INLINE Log* log_of(const Task& task) { return (Log*)task.scratch[config::scratch_buffers + 1]; }

// Returns null for a print that is past the limit.
STF_INLINE u64* take_lines(const Task& task, u64 lines) {
    LogCounts* const counts = (LogCounts*)task.scratch[config::scratch_buffers];
    if (*(volatile u64*)&counts->lines < MAX_LINES) {
        const u64 first = atomicAdd(&counts->lines, lines);
        if (first + lines <= MAX_LINES) return (u64*)log_of(task)->lines + first * LINE_WORDS;
    }
    atomicAdd(&counts->dropped, 1ull);
    return nullptr;
}

template <u64 Lines, class Flatten, class... Values>
STF_INLINE void print(const Thread& thread, u32 site, Flatten flatten, Values... values) {
    Numbers numbers = {take_lines(thread.task, Lines)};
    if (!numbers.next) return;
    numbers.put(site);
    flatten(numbers, values...);
}

// It is not inlined, so that code which does not fail only has to keep the values.
template <u64 Most, class Flatten, class... Values>
[[noreturn]] __device__ __noinline__ void record_message(const Task& task, u64 order, u32 site,
                                                         Flatten flatten, Values... values) {
    record_first(task, order, Cause::assertion, site, [&](volatile Report&) {
        Numbers numbers = {task.report->values};
        if constexpr (Most > REPORTED_NUMBERS) numbers.next = (u64*)(log_of(task) + 1);
        flatten(numbers, values...);
    });
}

// The values have at most `Most` numbers.
template <u64 Most, class Flatten, class... Values>
[[noreturn]] STF_INLINE void fail_with(const Thread& thread, u32 site, Flatten flatten,
                                       Values... values) {
    if constexpr (Most > 4) {
        record_message<Most>(thread.task, thread.fault_order(), site, flatten, values...);
    } else {
        u64 all[4] = {};
        Numbers numbers = {all};
        flatten(numbers, values...);
        fail(thread, site, Cause::assertion, all[0], all[1], all[2], all[3]);
    }
}

}  // namespace stf
