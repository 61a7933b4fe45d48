// A scope of threads: the records of its lanes, and the lists that they are in. The protocol of
// spawn, join and detach is that of `spawn/lane.rs`.

namespace stf {

// These are as in `spawn/mod.rs` and `backend/cuda/launch/scope`.
constexpr u32 LOCKS = 1024, MAX_FED = 4096, MAX_WORDS = 32;
constexpr u64 MAX_SLEEP = 1ull << 50, NO_TICKET = ~0ull;

enum class ThreadFault : u64 { exhausted, too_deep, width, no_child, no_lock, not_held, holding };
enum State : u32 { live, done, awaited, detached, fed };

// Its arguments or its result follow it, and then its frame.
struct alignas(16) Lane {
    // In one list at a time.
    Lane *earlier, *later;
    Lane *parent, *children, *older, *younger;
    Lane *leader, *next_lane;
    u64 id, ticket, alarm, bytes;
    u32 state, function, depth, slot;
    // One more than the worker in whose queue it is, or 0.
    u32 queue;
    // The site, while it waits for other than a child.
    u32 waits_at;
    u32 index, width, arrived, mutex, held_mutexes;
    // With `is_together`, the lanes of its thread go on side by side in one warp.
    bool is_new, is_together, has_returned;
};

STF_INLINE u64* words_of(Lane& lane) { return (u64*)(&lane + 1); }

template <class T> STF_INLINE T peek(const T& word) { return *(const volatile T*)&word; }

struct List {
    Lane *front, *back;

    STF_INLINE void insert(Lane* lane, Lane* earlier, Lane* later) {
        lane->earlier = earlier, lane->later = later;
        (earlier ? earlier->later : front) = lane;
        (later ? later->earlier : back) = lane;
    }
    STF_INLINE void push_back(Lane* lane) { insert(lane, back, nullptr); }
    STF_INLINE void push_front(Lane* lane) { insert(lane, nullptr, front); }

    STF_INLINE Lane* remove(Lane* lane) {
        if (!lane) return nullptr;
        (lane->earlier ? lane->earlier->later : front) = lane->later;
        (lane->later ? lane->later->earlier : back) = lane->earlier;
        return lane;
    }
};

// A thread that leaves while it holds one has failed its task, so the others leave too.
struct Locked {
    u32& word;

    STF_INLINE Locked(const Thread& thread, u32& word) : word(word) {
        Spin wait;
        do wait.await(thread.task, Awaited::lock);
        while (peek(word) != 0 || atomicCAS(&word, 0u, 1u) != 0u);
        __threadfence();
    }
    STF_INLINE ~Locked() {
        __threadfence();
        atomicExch(&word, 0u);
    }
};

STF_INLINE u32 swap_state(Lane& lane, State state) {
    spin();
    __threadfence();
    const u32 before = atomicExch(&lane.state, u32(state));
    __threadfence();
    return before;
}

// A worker's own. It takes from the back of its queue, and thieves from the front.
struct alignas(64) Desk {
    u32 lock;
    List queue;
    Lane* spare;
    u64 ids;
};

struct Lock {
    Lane* owner;
    List waiters;
};

// What the host reads after each round.
struct Status {
    u64 used, taken, runnable, waiting;
};

// All zeros at first.
struct alignas(64) Board {
    Status status;
    Control control;
    // For `status.waiting`, the barriers and these.
    u32 lock;
    Lock mutexes[LOCKS];
    List condvars[LOCKS];
};
static_assert(sizeof(Board) <= 48 << 10);

// A thread of the host's: first its arguments, and then its result.
struct Slot {
    u64 id, function, width, argument_words, result_words, is_done, words[MAX_WORDS];
};

// In host memory. The host uses it only between rounds.
struct Mailbox {
    Report report;
    Status status;
    u64 lane_bytes, stuck_site, stuck_function;
    // A ring of the slots that have been filled.
    u64 arrivals[MAX_FED];
    Slot slots[MAX_FED];
};

// One launch. All that lasts longer is in device memory.
struct Round {
    Board* board;
    Desk* desks;
    Mailbox* mailbox;
    u8* pool;
    u64 capacity, lane_bytes, arrivals, max_depth, nanoseconds;
    u64 unused[7];
};

enum class Request { join, yield, sync, lock, notice };

// Each thread of the warp has one.
struct Worker : Thread {
    const Round& round;
    const void* data;
    Lane* lane;
    Request request;
    u32 site, condvar;

    STF_INLINE Desk& desk() const { return round.desks[blockIdx.x]; }
    STF_INLINE Status& status() const { return round.board->status; }
};

STF_INLINE Worker& worker_of(Thread& thread) { return static_cast<Worker&>(thread); }

[[noreturn]] STF_INLINE void fail(const Worker& worker, u32 site, ThreadFault fault,
                                  u64 value = 0) {
    fail(worker, site, Cause::threads, u64(fault), value);
}

STF_INLINE void count_runnable(const Worker& worker, i64 lanes) {
    atomicAdd(&worker.status().runnable, u64(lanes));
}

STF_INLINE void enqueue(const Worker& worker, Lane* lane, bool goes_first) {
    Desk& desk = worker.desk();
    const Locked locked(worker, desk.lock);
    lane->queue = blockIdx.x + 1;
    if (goes_first) desk.queue.push_back(lane);
    else desk.queue.push_front(lane);
}

STF_INLINE Lane* dequeue(const Worker& worker, Desk& desk, bool is_own) {
    if (!peek(desk.queue.front)) return nullptr;
    const Locked locked(worker, desk.lock);
    Lane* const lane = desk.queue.remove(is_own ? desk.queue.back : desk.queue.front);
    if (lane) lane->queue = 0;
    return lane;
}

// Takes out a child that has yet to start. Several lanes are left for a whole warp.
STF_INLINE bool claim(const Worker& worker, Lane* child) {
    const u32 queue = peek(child->queue);
    if (queue == 0) return false;
    Desk& desk = worker.round.desks[queue - 1];
    const Locked locked(worker, desk.lock);
    if (child->queue != queue || !child->is_new || child->is_together) return false;
    desk.queue.remove(child)->queue = 0;
    return true;
}

STF_INLINE void release(const Worker& worker, Lane* lane) {
    Desk& desk = worker.desk();
    const Locked locked(worker, desk.lock);
    lane->later = desk.spare, desk.spare = lane;
}

// A record of an earlier pool is too small, and is not used again.
STF_INLINE Lane* take_spare(const Worker& worker, Desk& desk) {
    if (!peek(desk.spare)) return nullptr;
    const Locked locked(worker, desk.lock);
    while (Lane* const lane = desk.spare) {
        desk.spare = lane->later;
        if (lane->bytes == worker.round.lane_bytes) return lane;
    }
    return nullptr;
}

STF_INLINE Lane* allocate(const Worker& worker, u32 site) {
    const Round& round = worker.round;
    if (Lane* const lane = take_spare(worker, worker.desk())) return lane;
    if (const u64 at = atomicAdd(&worker.status().used, 1ull); at < round.capacity) {
        return (Lane*)(round.pool + at * round.lane_bytes);
    }
    for (u32 turn = 0; turn < gridDim.x; turn++) {
        Lane* const lane = take_spare(worker, round.desks[(blockIdx.x + turn) % gridDim.x]);
        if (lane) return lane;
    }
    fail(worker, site, ThreadFault::exhausted, round.capacity);
}

STF_INLINE void adopt(Lane* parent, Lane* child) {
    child->parent = parent, child->younger = nullptr, child->older = parent->children;
    if (child->older) child->older->younger = child;
    parent->children = child;
}

STF_INLINE void disown(Lane* child) {
    child->ticket = NO_TICKET;
    if (child->older) child->older->younger = child->younger;
    (child->younger ? child->younger->older : child->parent->children) = child->older;
}

struct Start {
    u64 id, function, depth, width;
    const u64* words;
    u64 word_count;
};

// Returns lane 0 of a new thread, which counts as runnable. Any others are its children.
STF_INLINE Lane* create(const Worker& worker, u32 site, const Start& start) {
    Lane *leader = nullptr, *last = nullptr;
    for (u32 index = 0; index < start.width; index++) {
        Lane* const lane = allocate(worker, site);
        *lane = {};
        lane->id = start.id, lane->ticket = NO_TICKET, lane->bytes = worker.round.lane_bytes;
        lane->function = start.function, lane->depth = start.depth;
        lane->index = index, lane->width = start.width, lane->is_new = true;
        for (u64 at = 0; at < start.word_count; at++) words_of(*lane)[at] = start.words[at];
        if (leader) adopt(leader, lane), last->next_lane = lane;
        else leader = lane;
        lane->leader = leader, last = lane;
    }
    leader->is_together = start.width > 1;
    count_runnable(worker, start.width);
    return leader;
}

}  // namespace stf
