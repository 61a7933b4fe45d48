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
    // The first `idle_columns` threads along a row have no point, which aligns the accesses of the
    // rest.
    u32 walks_down, idle_columns;
    // Unless `period` is 0, it has runs of `len` along `axis`, less the first `skipped` points.
    u64 axis, len, period, skipped;
};

template <u64 N, class Kernel>
STF_INLINE void visit(Thread& thread, const Domain& domain, const Kernel& kernel, Point<N> point,
                      u64 position, u32 down, u64 column) {
    thread.order = position + down * domain.extents[N > 0 ? N - 1 : 0] + column;
    if constexpr (N > 1) point.coords.items[N - 2] += down;
    if constexpr (N > 0) point.coords.items[N - 1] += column;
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
    const u64 columns = domain.extents[N > 0 ? N - 1 : 0], strips = N > 1 ? domain.strips : 1;
    const u64 rows = N > 1 ? domain.extents[N > 1 ? N - 2 : 0] : 1;
    const u32 across = N > 1 ? blockDim.x : wide, tile = across * Along;
    const u32 idle = Down > 1 ? domain.idle_columns : 0;
    const u64 first_strip =
        N > 1 ? u64(blockIdx.z * gridDim.y + blockIdx.y) * blockDim.y + threadIdx.y : 0;
    for (u64 strip = first_strip; strip < strips;
         strip = stride(strip, N > 1 ? gridDim.y * blockDim.y : 1)) {
        const u64 strips_in_plane = (rows + Down - 1) / Down;
        const u64 plane = N > 2 ? strip / strips_in_plane : 0;
        const u64 row = (strip - plane * strips_in_plane) * Down;
        Point<N> point = {};
        u64 rest = plane;
#pragma unroll
        for (int axis = int(N) - 1; axis >= 0; axis--) {
            point.coords.items[axis] = domain.start[axis] + (axis == int(N) - 2 ? row : 0);
            if (axis >= int(N) - 2) continue;
            point.coords.items[axis] += axis > 0 ? rest % domain.extents[axis] : rest;
            if (axis > 0) rest /= domain.extents[axis];
        }
        const u64 position = domain.first_position + (plane * rows + row) * columns;
        for (u64 first = u64(blockIdx.x) * tile; first < columns + idle;
             first = stride(first, u64(gridDim.x) * tile)) {
            const u64 column = first + threadIdx.x - idle;
            if (column >= columns) continue;
            const bool is_whole =
                Down > 1 ? row + Down <= rows : across == wide && first + tile <= columns;
            if (Down * Along == 1 || is_whole) {
#pragma unroll
                for (u32 turn = 0; turn < Down * Along; turn++) {
                    visit(thread, domain, kernel, point, position, turn % Down,
                          column + turn / Down * wide);
                }
                continue;
            }
#pragma unroll 1
            for (u32 turn = 0; turn < Down * Along; turn++) {
                const u64 own = column + turn / Down * across;
                if (own >= columns || row + turn % Down >= rows) break;
                visit(thread, domain, kernel, point, position, turn % Down, own);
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
