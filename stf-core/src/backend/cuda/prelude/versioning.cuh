// The tests that let a loop run without its bounds checks; see ir/versioning.

namespace stf {

constexpr u64 IRREGULAR = ~0ull;

template <class T> STF_INLINE u64 turn_count(Span<T> span) {
    return span.has_item() ? u64(span.end) - u64(span.start) : 0;
}
// A loop over all values of a `u64` is a turn short, which no run lasts long enough to find.
template <class T> STF_INLINE u64 turn_count(Steps<T> steps) {
    return steps.is_empty ? 0 : saturating_add(steps.steps, u64(1));
}
template <class Position> STF_INLINE u64 turn_count(const Points<Position>& points) {
    return len(points);
}

// The number of the loop's last turn along an axis. It is huge if there is none, or if the steps
// differ.
template <class T> STF_INLINE u64 last_turn(Span<T> span, int) { return turn_count(span) - 1; }
template <class T> STF_INLINE u64 last_turn(Steps<T> steps, int) { return steps.steps; }
template <class Position> STF_INLINE u64 last_turn(const Points<Position>& points, int axis) {
    const AxisPart& part = points.axes.items[axis < int(Position::rank) ? axis : 0];
    const bool is_tiled = part.tilings[0].tile | part.tilings[1].tile | part.tilings[2].tile;
    return is_tiled ? IRREGULAR : part.count - 1;
}

template <class Range> STF_INLINE auto first_item(const Range& range) {
    return iterate(range).item();
}

// A step further along every axis. If the loop has no such turn, the step does not matter.
template <class T> STF_INLINE T stepped(Span<T> span) { return add(span.start, T(1)); }
template <class T> STF_INLINE T stepped(Steps<T> steps) { return add(steps.first, steps.step); }
template <class Position> STF_INLINE Position stepped(Points<Position> points) {
    STF_EACH_AXIS(axis, Position::rank) points.next.items[axis] = 1;
    return points.item();
}
template <class Range> STF_INLINE auto second_item(const Range& range) {
    return stepped(iterate(range));
}

// Whether `turns` steps from `first` stay below `extent`. With the limits on the step and the
// turns, an index that leaves the extent cannot wrap around and come back into it.
STF_INLINE bool stays_below(u64 first, u64 step, u64 turns, u64 extent) {
    constexpr u64 LIMIT = 1ull << 31;
    return (turns < LIMIT) & (step + LIMIT < 2 * LIMIT) & (first < extent) &
           (first + step * turns < extent);
}

// `first` and `second` are the index in those two turns. It changes by the same step in each turn.
template <class Range, class Index>
STF_INLINE bool stays_inside(u64 len, const Range& range, const Index& first, const Index& second) {
    const u64 start = coords(first).items[0];
    return stays_below(start, coords(second).items[0] - start, last_turn(iterate(range), 0), len);
}

template <class T, u64 N, class Range, class Index>
STF_INLINE bool stays_inside(const Scratch<T, N>& scratch, const Range& range, const Index& first,
                             const Index& second) {
    bool is_inside = true;
    STF_EACH_AXIS(axis, N) {
        const u64 start = coords(first).items[axis], step = coords(second).items[axis] - start;
        is_inside &=
            stays_below(start, step, last_turn(iterate(range), axis), scratch.extents.items[axis]);
    }
    return is_inside;
}

template <class T, u64 N, class Range, class Index>
STF_INLINE bool stays_inside(const View<T, N>& view, const Range& range, const Index& first,
                             const Index& second) {
    const Window& window = view.window;
    bool is_inside = true;
    STF_EACH_AXIS(axis, N) {
        const u64 start = coords(first).items[axis], step = coords(second).items[axis] - start;
        const u64 turns = last_turn(iterate(range), axis);
        is_inside &= stays_below(start, step, turns, view.extents.items[axis]);
        // On several devices it must also stay in the first run that this one holds.
        if (config::several_devices && window.axis == axis) {
            is_inside &= stays_below(start - window.start, step, turns, window.len);
        }
    }
    return is_inside;
}

template <class T, u64 N, class Index>
STF_INLINE bool is_inside(const View<T, N>& view, const Index& index) {
    bool is_inside = true;
    STF_EACH_AXIS(axis, N) {
        const u64 at = coords(index).items[axis];
        is_inside &= at < view.extents.items[axis];
        if (config::several_devices && view.window.axis == axis)
            is_inside &= at - view.window.start < view.window.len;
    }
    return is_inside;
}

template <class T, u64 N> STF_INLINE bool is_own(const View<T, N>& view, const Point<N>& point) {
    bool is_same = true;
    STF_EACH_AXIS(axis, N) {
        is_same &= point.shape.start.items[axis] == 0;
        is_same &= point.shape.extents.items[axis] == view.extents.items[axis];
    }
    return is_same;
}

// Of a local array.
template <class Bounds, class Index>
STF_INLINE u64 proven_position(const Thread&, u32, const Bounds&, const Index& index) {
    return coords(index).items[0];
}

template <class T, u64 N, class Index>
STF_INLINE u64 proven_position(const Thread& thread, u32 site, const Scratch<T, N>& scratch,
                               const Index& index) {
    return row_major<false>(thread, site, scratch.extents, coords(index));
}

template <class T, u64 N, class Index>
STF_INLINE u64 proven_position(const Thread& thread, u32 site, const View<T, N>& view,
                               const Index& index) {
    return row_major<false>(thread, site, view.extents, coords(index), &view.window);
}

// Takes a whole batch from the turns that are `left`, or if it `is_last` as many as there are.
// Returns how many. A batch of unknown length needs more registers for each turn, and so has at
// most 16.
STF_INLINE u32 take_batch(u64& left, u32 size, bool is_last) {
    const u32 turns = is_last ? stf::min(u32(left), 16u) : left >= size ? size : 0;
    left = is_last && size <= 16 ? 0 : left - turns;
    return turns;
}

}  // namespace stf
