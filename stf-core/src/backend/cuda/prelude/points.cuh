// `parallel_for`: blocks take tiles of rows and columns, where a column is along the fastest axis.
//
// A thread of a small kernel visits several points with no test between them, so that their loads
// are in flight together. Those are either a block's width apart in one row, or below each other,
// in which case a stencil loads what they share only once.

namespace stf {

// This device's part of the shape.
struct Domain {
    i64 start[4];
    u64 extents[4];
    // A strip is the rows that one thread visits.
    u64 first_position, strips;
    Reciprocal of_strips_in_plane;
    // The first `idle_columns` threads along a row have no point, which aligns the accesses of the
    // rest.
    u32 walks_down, idle_columns;
    // Unless `period` is 0, it has runs of `len` along `axis`, less the first `skipped` points.
    u64 axis, len, period, skipped;
};

// The coordinate that is `along` from the start of that axis.
STF_INLINE i64 coordinate(const Domain& domain, int axis, Count along) {
    if constexpr (config::is_narrow) return i32(domain.start[axis]) + i32(along);
    else return domain.start[axis] + u64(along);
}

// Visits the point that is `down` rows below `point` and `right` columns beside it.
template <u64 N, class Kernel>
STF_INLINE void visit(Thread& thread, const Domain& domain, const Kernel& kernel, Point<N> point,
                      u64 position, u32 down, u32 right) {
    thread.order = position + down * domain.extents[N > 0 ? N - 1 : 0] + right;
    if constexpr (N > 1) point.coords.items[N - 2] += down;
    if constexpr (N > 0) point.coords.items[N - 1] += right;
    STF_EACH_AXIS(axis, config::several_devices ? N : 0) {
        if (domain.period == 0 || domain.axis != axis) continue;
        const u64 along = point.coords.items[axis] - domain.start[axis] + domain.skipped;
        point.coords.items[axis] =
            domain.start[axis] + along / domain.len * domain.period + along % domain.len;
    }
    kernel(thread, point);
}

// Each thread visits `Down` rows or `Along` columns at a time.
template <u64 N, u32 Down, u32 Along, class Kernel>
STF_INLINE void visit_strips(Thread& thread, const Domain& domain, const Kernel& kernel) {
    constexpr u32 wide = config::max_threads;
    const Count columns = narrow(domain.extents[N > 0 ? N - 1 : 0]);
    const Count rows = N > 1 ? narrow(domain.extents[N > 1 ? N - 2 : 0]) : 1;
    const Count strips = N > 1 ? narrow(domain.strips) : 1;
    const u32 across = N > 1 ? blockDim.x : wide, tile = across * Along;
    const u32 idle = Down > 1 ? domain.idle_columns : 0;
    const Count first_strip =
        N > 1 ? Count(blockIdx.z * gridDim.y + blockIdx.y) * blockDim.y + threadIdx.y : 0;
    for (Count strip = first_strip; strip < strips;
         strip = stride(strip, N > 1 ? gridDim.y * blockDim.y : 1)) {
        const Count strips_in_plane = (rows + Down - 1) / Down;
        const Count plane = N > 2 ? divide(strip, strips_in_plane, domain.of_strips_in_plane) : 0;
        const Count row = (strip - plane * strips_in_plane) * Down;
        Point<N> point = {};
        if constexpr (N > 1) point.coords.items[N - 2] = coordinate(domain, N - 2, row);
        Count rest = plane;
#pragma unroll
        for (int axis = int(N) - 3; axis >= 0; axis--) {
            const Count extent = domain.extents[axis];
            point.coords.items[axis] = coordinate(domain, axis, axis > 0 ? rest % extent : rest);
            if (axis > 0) rest /= extent;
        }
        const u64 position = domain.first_position + (u64(plane) * rows + row) * columns;
        const auto start_at = [&](Count column) {
            if constexpr (N > 0)
                point.coords.items[N - 1] = thread.column = coordinate(domain, N - 1, column);
            return position + column;
        };
        const auto is_whole = [&](Count column) {
            return Along > 1 ? across == wide && column - threadIdx.x + tile <= columns
                             : column < columns && row + Down <= rows;
        };
        // A thread that comes before the first column has wrapped around.
        Count column = Count(blockIdx.x) * tile + threadIdx.x - idle;
        const Count step = Count(gridDim.x) * tile;
        if (config::strides && threadIdx.x < idle && blockIdx.x == 0) column += step;
        for (; is_whole(column); column += step) {
            const u64 first = start_at(column);
#pragma unroll
            for (u32 turn = 0; turn < Down * Along; turn++)
                visit(thread, domain, kernel, point, first, turn % Down, turn / Down * wide);
            if (!config::strides) return;
        }
        for (; Down * Along > 1 && column < columns; column = stride(column, step)) {
            const u64 first = start_at(column);
#pragma unroll 1
            for (u32 turn = 0; turn < Down * Along; turn++) {
                const u32 down = turn % Down, right = turn / Down * across;
                if (column + right >= columns || row + down >= rows) break;
                visit(thread, domain, kernel, point, first, down, right);
            }
        }
    }
}

// Returns how many threads the block has.
template <u64 N, class Kernel>
STF_INLINE u32 for_each_point(Thread& thread, const Domain& domain, const Kernel& kernel) {
    constexpr u32 points = config::points_per_thread;
    if (N > 1 && points > 1 && domain.walks_down)
        visit_strips<N, points, 1>(thread, domain, kernel);
    else visit_strips<N, 1, config::is_stencil ? 1 : points>(thread, domain, kernel);
    return config::max_threads;
}

}  // namespace stf
