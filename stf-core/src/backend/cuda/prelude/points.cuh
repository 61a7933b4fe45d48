// `parallel_for`: blocks take tiles of rows along the fastest axis.

namespace stf {

// This device's part of the shape.
struct Domain {
    i64 start[4];
    u64 extents[4];
    u64 first_position, rows;
    // Unless `period` is 0, it has runs of `len` along `axis`, less the first `skipped` points.
    u64 axis, len, period, skipped;
};

template <u64 N, class Kernel>
STF_INLINE void visit(Thread& thread, const Domain& domain, const Kernel& kernel, Point<N> point,
                      u64 row_position, u64 column) {
    thread.order = row_position + column;
    if constexpr (N > 0) point.coords.items[N - 1] += column;
    STF_EACH_AXIS(axis, config::several_devices ? N : 0) {
        if (domain.period == 0 || domain.axis != axis) continue;
        const u64 along = point.coords.items[axis] - domain.start[axis] + domain.skipped;
        point.coords.items[axis] =
            domain.start[axis] + along / domain.len * domain.period + along % domain.len;
    }
    kernel(thread, point);
}

// Returns how many threads the block has.
template <u64 N, class Kernel>
STF_INLINE u32 for_each_point(Thread& thread, const Domain& domain, const Kernel& kernel) {
    constexpr u32 wide = config::max_threads;
    const u64 columns = domain.extents[N > 0 ? N - 1 : 0], rows = N > 1 ? domain.rows : 1;
    const u32 across = N > 1 ? blockDim.x : wide, tile = across * config::points_per_thread;
    const u64 first_row = N > 1 ? blockIdx.y * blockDim.y + threadIdx.y : 0;
    for (u64 row = first_row; row < rows; row += N > 1 ? gridDim.y * blockDim.y : 1) {
        Point<N> point = {};
        u64 rest = row;
#pragma unroll
        for (int axis = int(N) - 1; axis >= 0; axis--) {
            point.coords.items[axis] = domain.start[axis];
            if (axis == int(N) - 1) continue;
            point.coords.items[axis] += axis > 0 ? rest % domain.extents[axis] : rest;
            if (axis > 0) rest /= domain.extents[axis];
        }
        const u64 position = domain.first_position + row * columns;
        for (u64 first = u64(blockIdx.x) * tile; first < columns; first += u64(gridDim.x) * tile) {
            // With no test between them, the loads of several points are in flight together.
            if (config::points_per_thread > 1 && across == wide && first + tile <= columns) {
#pragma unroll
                for (u32 turn = 0; turn < config::points_per_thread; turn++) {
                    visit(thread, domain, kernel, point, position,
                          first + threadIdx.x + turn * wide);
                }
                continue;
            }
            const u64 end = stf::min(columns, first + tile);
#pragma unroll 1
            for (u64 column = first + threadIdx.x; column < end; column += across) {
                visit(thread, domain, kernel, point, position, column);
            }
        }
    }
    return wide;
}

}  // namespace stf
