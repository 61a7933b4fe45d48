// `launch`: ranks, partitions and scratch memory.

namespace stf {

// This device's part of the launch.
struct Grid {
    u64 first_block, blocks;
    u64 device, devices;
    // That of the first device if the links to it have atomics, and else one in the host's memory.
    // Only there is a load or a store of a word then atomic for all GPUs.
    SystemBarrier* system;
    // Of one group of the innermost level.
    u64 group_blocks;
    u64 dims[3][3];
    Reciprocal reciprocals[3][3];
    Reach reach[3];
    // Of each dynamic scratch buffer.
    u64 scratch_extents[4];
};

// The levels from `Slot` in.
template <int Slot> struct Threads {};

template <int Slot> STF_INLINE Threads<Slot + 1> inner(const Thread&, Threads<Slot>) { return {}; }
template <int Slot> STF_INLINE Threads<Slot> group(const Thread&, Threads<Slot>) { return {}; }

struct Ranking {
    u64 rank, size;
};

STF_INLINE Ranking over_slots(const Thread& thread, u64 first, u64 last) {
    Ranking ranking = {0, 1};
#pragma unroll
    for (u64 slot = 0; slot < 3; slot++) {
        const Level& level = thread.levels[slot];
        if (first <= slot && slot <= last) {
            ranking = {narrow(Count(ranking.rank) * level.width + level.member),
                       narrow(Count(ranking.size) * level.width)};
        }
    }
    return ranking;
}

template <int Slot>
STF_INLINE Ranking over_levels(const Thread& thread, u32 site, u64 first, u64 last) {
    if (last >= 3 - Slot) fail(thread, site, Cause::no_level, last, 3 - Slot);
    if (first > last + 1) fail(thread, site, Cause::level_inside, first - 1, last);
    return over_slots(thread, Slot + first, Slot + last);
}

#define STF_RANKING(what)                                                                  \
    template <int Slot> STF_INLINE u64 what(const Thread& thread, Threads<Slot>) {         \
        return over_slots(thread, Slot, 2).what;                                           \
    }                                                                                      \
    template <int Slot>                                                                    \
    STF_INLINE u64 what##_at(const Thread& thread, u32 site, Threads<Slot>, u64 level) {   \
        return over_levels<Slot>(thread, site, 0, level).what;                             \
    }                                                                                      \
    template <int Slot>                                                                    \
    STF_INLINE u64 what##_within(const Thread& thread, u32 site, Threads<Slot>, u64 level, \
                                 u64 outer) {                                              \
        return over_levels<Slot>(thread, site, saturating_add(outer, u64(1)), level).what; \
    }
STF_RANKING(rank)
STF_RANKING(size)

template <class Dims, int Slot> STF_INLINE Dims widths(const Thread& thread, Threads<Slot>) {
    Dims dims;
    STF_EACH_AXIS(dim, sizeof(Dims) / 8) dims.items[dim] = thread.levels[Slot].dims[dim];
    return dims;
}

STF_INLINE Count divide(Count count, const Level& level, int dim) {
    const Reciprocal* const given = level.reciprocals[dim];
    return given ? divide(count, level.dims[dim], *given) : count / level.dims[dim];
}

STF_INLINE u64 coordinate(const Level& level, int dim) {
    Count rest = level.member;
#pragma unroll
    for (int faster = 2; faster > 0; faster--) {
        if (faster > dim && faster < level.rank) rest = divide(rest, level, faster);
    }
    return narrow(dim > 0 ? rest - divide(rest, level, dim) * level.dims[dim] : rest);
}

template <class Dims, int Slot> STF_INLINE Dims coords(const Thread& thread, Threads<Slot>) {
    Dims place;
    STF_EACH_AXIS(dim, sizeof(Dims) / 8) place.items[dim] = coordinate(thread.levels[Slot], dim);
    return place;
}

STF_INLINE u64 divide_up(u64 count, u64 parts) { return count / parts + (count % parts != 0); }

STF_INLINE void keep_blocked(AxisPart& part, u64 first, u64 kept, u64 parts) {
    const u64 chunk = divide_up(part.count, parts),
              before = stf::min(saturating_mul(chunk, first), part.count);
    part.offset += before * part.step;
    part.count = stf::min(saturating_mul(chunk, kept), part.count - before);
}

STF_INLINE void split(AxisPart& part, int slot, Rule rule, u64 tile, u64 index, u64 parts) {
    if (rule == Rule::blocked) {
        keep_blocked(part, index, 1, parts);
    } else if (rule == Rule::cyclic) {
        part.offset += index * part.step;
        part.step *= parts;
        part.count = divide_up(saturating_sub(part.count, index), parts);
    } else {
        const u64 tiles = part.count / tile,
                  ragged = tiles % parts == index ? part.count % tile : 0;
        part.count = divide_up(saturating_sub(tiles, index), parts) * tile + ragged;
        part.tilings[slot] = {tile, tile * parts, part.offset + index * tile * part.step,
                              part.step};
        part.offset = 0, part.step = 1;
    }
}

// As in `hierarchy/geometry.rs`.
template <class Position>
STF_INLINE void split_level(const Thread& thread, Points<Position>& points, int slot, Rule rule) {
    constexpr int N = Position::rank;
    const Level& level = thread.levels[slot];
    u64 index = level.member, parts = level.width;
    if constexpr (N == 0) {
        points.is_vacant |= index != 0;
    } else if (N > 1 && level.rank == N && level.axis < 0) {
        STF_EACH_AXIS(axis, N < 3 ? N : 3) {
            split(points.axes.items[axis], slot, rule, level.tile, coordinate(level, axis),
                  level.dims[axis]);
        }
    } else {
        if (level.rule == Rule::automatic && rule == Rule::cyclic && level.reach != Reach::block) {
            keep_blocked(points.axes.items[0], index - threadIdx.x, thread.block_threads, parts);
            index = threadIdx.x, parts = thread.block_threads;
        }
        const int along = level.axis >= 0 ? level.axis : rule == Rule::cyclic ? N - 1 : 0;
        STF_EACH_AXIS(axis, N) {
            if (axis == along) split(points.axes.items[axis], slot, rule, level.tile, index, parts);
        }
    }
}

template <class Part, int Slot, class Bounds>
STF_INLINE Part partition(const Thread& thread, u32 site, Threads<Slot>, const Bounds& bounds) {
    Part points = whole<decltype(Part().item())>(new_shape(bounds));
#pragma unroll
    for (int slot = Slot; slot < 3; slot++) {
        const Level& level = thread.levels[slot];
        if (level.axis >= int(Part::N)) fail(thread, site, Cause::no_axis, level.axis, Part::N);
        if (level.rule != Rule::automatic) split_level(thread, points, slot, level.rule);
        else if (slot == 2 && blockDim.x > 1) split_level(thread, points, slot, Rule::cyclic);
        else split_level(thread, points, slot, Rule::blocked);
    }
    return points;
}

template <class T, u64 N> STF_INLINE Shape<N> shape(const Scratch<T, N>& scratch) {
    return {{}, scratch.extents};
}

template <class T, u64 N> STF_INLINE Array<u64, N> extents(const Scratch<T, N>& scratch) {
    return scratch.extents;
}

template <class T, u64 N> STF_INLINE u64 len(const Scratch<T, N>& scratch) {
    u64 elements = 1;
    STF_EACH_AXIS(axis, N) elements *= scratch.extents.items[axis];
    return elements;
}

template <int Slot> STF_INLINE u64 dynamic_extent(const Thread& thread, Threads<Slot>, u64 axis) {
    return narrow(thread.grid->scratch_extents[axis]);
}

template <u64 N> STF_INLINE u64 dynamic_len(const Thread& thread) {
    Count elements = 1;
    STF_EACH_AXIS(axis, N) elements *= Count(thread.grid->scratch_extents[axis]);
    return narrow(elements);
}

template <class Buffer, int Slot, class... Others>
STF_INLINE Buffer scratch(const Thread& thread, Threads<Slot>, u64 buffer, u64 extent,
                          Others... others) {
    constexpr auto offsets = config::scratch_offsets;
    const u64 start = offsets.of[buffer] != 0 ? offsets.of[buffer] : thread.task.scratch[buffer];
    return {{start, !thread.levels[Slot].is_in_block}, {{extent, u64(others)...}}};
}

template <class Buffer, int Slot>
STF_INLINE Buffer scratch(const Thread& thread, Threads<Slot> group, u64 buffer) {
    return scratch<Buffer>(thread, group, buffer, thread.levels[Slot].width);
}

// All threads of the group call this. A buffer is padded to a multiple of 16 bytes.
template <int Slot> STF_INLINE void clear_scratch(const Thread& thread, u64 buffer, u64 bytes) {
    const auto words =
        scratch<Scratch<uint4, 1>>(thread, Threads<Slot>{}, buffer, divide_up(bytes, 16));
    const Ranking own = over_slots(thread, Slot, 2);
    u64 first = 0;
    for (; first + own.size <= len(words); first += own.size)
        store(words, words.items[first + own.rank], uint4{});
    if (own.rank < len(words) - first) store(words, words.items[first + own.rank], uint4{});
}

}  // namespace stf
