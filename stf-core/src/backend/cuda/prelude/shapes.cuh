// Local arrays, ranges, positions and shapes, and the loops over them.

namespace stf {

template <class Result, class T> STF_INLINE Result repeat(const T& item) {
    Result result;
    for (T& slot : result.items) slot = item;
    return result;
}

template <class T, u64 N> struct ArrayLoop {
    Array<T, N> array;
    u64 at;
    STF_INLINE bool has_item() const { return at < N; }
    STF_INLINE T item() const { return array.items[at]; }
    STF_INLINE void advance() { at++; }
};

template <class T, u64 N> STF_INLINE ArrayLoop<T, N> iterate(const Array<T, N>& array) {
    return {array, 0};
}

template <class T> struct Span {
    T start, end;
    STF_INLINE bool has_item() const { return start < end; }
    STF_INLINE T item() const { return start; }
    STF_INLINE void advance() { start++; }
};

template <class T> struct Steps {
    T first, step;
    // One less than the number of items.
    u64 steps;
    bool is_empty;
    STF_INLINE bool has_item() const { return !is_empty; }
    STF_INLINE T item() const { return first; }
    STF_INLINE void advance() { is_empty = steps-- == 0, first = add(first, step); }
};

template <class T> STF_INLINE Span<T> span(T start, T end) { return {start, end}; }
template <class T> STF_INLINE Span<T> iterate(Span<T> span) { return span; }
template <class T> STF_INLINE Steps<T> iterate(Steps<T> steps) { return steps; }
template <class T> STF_INLINE bool contains(Span<T> span, T item) {
    return span.start <= item && item < span.end;
}

template <class T> STF_INLINE Steps<T> inclusive(T first, T last) {
    return {first, 1, u64(last) - u64(first), first > last};
}

template <class T> STF_INLINE u64 range_len(Span<T> span) {
    return span.start < span.end ? u64(span.end) - u64(span.start) : 0;
}
template <class T> STF_INLINE u64 range_len(Steps<T> steps) {
    return steps.is_empty ? 0 : saturating_add(steps.steps, 1ull);
}
template <class T> STF_INLINE T range_item(Span<T> span, u64 at) { return add(span.start, T(at)); }
template <class T> STF_INLINE T range_item(Steps<T> steps, u64 at) {
    return add(steps.first, mul(steps.step, T(at)));
}

template <class T> STF_INLINE Steps<T> steps_of(Steps<T> steps) { return steps; }

template <class T> STF_INLINE Steps<T> steps_of(Span<T> span) {
    return {span.start, 1, u64(span.end) - u64(span.start) - 1, span.start >= span.end};
}

template <class Range> STF_INLINE auto rev(Range range) {
    auto steps = steps_of(range);
    steps.first = add(steps.first, mul(steps.step, decltype(steps.step)(steps.steps)));
    steps.step = neg(steps.step);
    return steps;
}

template <class Range>
STF_INLINE auto step_by(const Thread& thread, u32 site, Range range, u64 step) {
    if (step == 0) fail(thread, site, Cause::step);
    auto steps = steps_of(range);
    steps.steps /= step;
    steps.step = mul(steps.step, decltype(steps.step)(step));
    return steps;
}

template <u64 N> struct Shape {
    Array<i64, N> start;
    Array<u64, N> extents;
};

template <u64 N> struct Coord {
    static constexpr u64 rank = N;
    Array<i64, N> coords;
};

template <u64 N> struct Point {
    static constexpr u64 rank = N;
    Array<i64, N> coords;
    // In a launch, the shape that was partitioned.
    Shape<N> shape;
};

#define STF_EACH_AXIS(axis, N) _Pragma("unroll") for (int axis = 0; axis < int(N); axis++)

template <u64 N> STF_INLINE Array<i64, N> coords(const Point<N>& point) { return point.coords; }
template <u64 N> STF_INLINE Array<i64, N> coords(const Coord<N>& coord) { return coord.coords; }
template <class T> STF_INLINE Array<i64, 1> coords(T integer) { return {{i64(integer)}}; }
STF_INLINE Array<i64, 0> coords(Unit) { return {}; }

template <class T, u64 N> STF_INLINE Array<i64, N> coords(const Array<T, N>& integers) {
    Array<i64, N> result = {};
    STF_EACH_AXIS(axis, N) result.items[axis] = i64(integers.items[axis]);
    return result;
}

template <class Position> STF_INLINE u64 index(const Position& position) {
    return position.coords.items[0];
}

template <class Position, class By>
STF_INLINE Coord<Position::rank> offset(const Position& position, By by) {
    Coord<Position::rank> moved = {position.coords};
    STF_EACH_AXIS(axis, Position::rank) {
        moved.coords.items[axis] = add(moved.coords.items[axis], coords(by).items[axis]);
    }
    return moved;
}

STF_INLINE Shape<0> new_shape(Unit) { return {}; }
STF_INLINE Shape<1> new_shape(u64 length) { return {{{0}}, {{length}}}; }
template <u64 N> STF_INLINE Shape<N> new_shape(const Shape<N>& shape) { return shape; }

template <class T> STF_INLINE Shape<1> new_shape(Span<T> span) {
    const i64 start = !is_signed<T> && i64(span.start) < 0 ? greatest<i64> : i64(span.start);
    return {{{start}}, {{span.has_item() ? u64(span.end) - u64(span.start) : 0}}};
}

template <class Axis, u64 N> STF_INLINE Shape<N> new_shape(const Array<Axis, N>& axes) {
    Shape<N> shape = {};
    STF_EACH_AXIS(axis, N) {
        const Shape<1> line = new_shape(axes.items[axis]);
        shape.start.items[axis] = line.start.items[0];
        shape.extents.items[axis] = line.extents.items[0];
    }
    return shape;
}

template <u64 N> STF_INLINE Array<i64, N> start(const Shape<N>& shape) { return shape.start; }
template <u64 N> STF_INLINE Array<u64, N> extents(const Shape<N>& shape) { return shape.extents; }

template <u64 N> STF_INLINE u64 len(const Shape<N>& shape) {
    u64 points = 1;
    STF_EACH_AXIS(axis, N) points = saturating_mul(points, shape.extents.items[axis]);
    return points;
}

template <u64 N> STF_INLINE Shape<N> inner(Shape<N> shape, u64 margin) {
    STF_EACH_AXIS(axis, N) {
        i64& start = shape.start.items[axis];
        start = add(start, i64(stf::min(margin, u64(greatest<i64>) - u64(start))));
        shape.extents.items[axis] =
            saturating_sub(shape.extents.items[axis], saturating_add(margin, margin));
    }
    return shape;
}

template <u64 N> STF_INLINE bool contains(const Shape<N>& shape, const Array<i64, N>& point) {
    bool is_inside = true;
    STF_EACH_AXIS(axis, N) {
        const i64 at = point.items[axis], start = shape.start.items[axis];
        is_inside &= at >= start && u64(at) - u64(start) < shape.extents.items[axis];
    }
    return is_inside;
}

// One axis of a part, as in `hierarchy/part.rs`. Each level has a tiling, used if its tile is not
// 0.
struct AxisPart {
    u64 count, offset, step;
    struct {
        u64 tile, period, offset, step;
    } tilings[3];

    STF_INLINE u64 position(u64 local) const {
        u64 at = offset + local * step;
#pragma unroll
        for (int slot = 2; slot >= 0; slot--) {
            const auto& tiling = tilings[slot];
            if (tiling.tile != 0) {
                at = tiling.offset +
                     (at / tiling.tile * tiling.period + at % tiling.tile) * tiling.step;
            }
        }
        return at;
    }
};

// A part of a shape, and a loop's place in it.
template <class Position> struct Points {
    static constexpr u64 N = Position::rank;
    Shape<N> shape;
    Array<AxisPart, N> axes;
    Array<u64, N> next;
    // At rank 0, whether the one point is elsewhere or has been visited.
    bool is_vacant;

    STF_INLINE bool has_item() const {
        return N == 0 ? !is_vacant : next.items[0] < axes.items[0].count;
    }

    STF_INLINE Position item() const {
        Position position = {};
        STF_EACH_AXIS(axis, N) {
            position.coords.items[axis] =
                add(shape.start.items[axis], i64(axes.items[axis].position(next.items[axis])));
        }
        if constexpr (sizeof(Position) == sizeof(Point<N>)) position.shape = shape;
        return position;
    }

    STF_INLINE void advance() {
        bool carries = is_vacant = true;
#pragma unroll
        for (int axis = int(N) - 1; axis >= 0; axis--) {
            next.items[axis] += carries;
            carries = axis > 0 && next.items[axis] == axes.items[axis].count;
            if (carries) next.items[axis] = 0;
        }
    }
};

template <class Position> STF_INLINE Points<Position> whole(const Shape<Position::rank>& shape) {
    Points<Position> points = {shape, {}, {}, false};
    STF_EACH_AXIS(axis, Position::rank)
        points.axes.items[axis] = {shape.extents.items[axis], 0, 1, {}};
    return points;
}

template <class Position> STF_INLINE u64 len(const Points<Position>& points) {
    u64 count = !points.is_vacant;
    STF_EACH_AXIS(axis, Position::rank)
        count = saturating_mul(count, points.axes.items[axis].count);
    return count;
}

template <class Position> STF_INLINE Points<Position> iterate(Points<Position> points) {
    if (Position::rank > 1 && len(points) == 0) points.axes.items[0].count = 0;
    return points;
}

template <u64 N> STF_INLINE Points<Coord<N>> iterate(const Shape<N>& shape) {
    return iterate(whole<Coord<N>>(shape));
}

}  // namespace stf
