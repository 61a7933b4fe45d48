// Rows, columns and slices of views, as in kernel/sub_view.rs.

namespace stf {

template <class Whole, u64 M> struct SubView {
    static constexpr u64 rank = M;
    Whole view;
    Coord<Whole::rank> origin;
    Array<u64, M> extents;
    // Whether its axes are the view's first ones, and not its last.
    bool is_column, is_slice;
};

template <class Whole, u64 M> STF_INLINE Whole whole_view(const SubView<Whole, M>& sub) {
    return sub.view;
}
template <class Whole, u64 M> STF_INLINE Shape<M> shape(const SubView<Whole, M>& sub) {
    return {{}, sub.extents};
}
template <class Whole, u64 M> STF_INLINE Array<u64, M> extents(const SubView<Whole, M>& sub) {
    return sub.extents;
}

template <class Whole, u64 M> STF_INLINE u64 len(const SubView<Whole, M>& sub) {
    return len(shape(sub));
}

template <class Sub, class T, u64 N, class Index>
STF_INLINE Sub row(const View<T, N>& view, const Index& index) {
    Sub sub = {view};
    STF_EACH_AXIS(axis, N - Sub::rank) sub.origin.coords.items[axis] = coords(index).items[axis];
    STF_EACH_AXIS(axis, Sub::rank)
        sub.extents.items[axis] = view.extents.items[N - Sub::rank + axis];
    return sub;
}

template <class Sub, class T, u64 N, class Index>
STF_INLINE Sub column(const View<T, N>& view, const Index& index) {
    Sub sub = {view};
    STF_EACH_AXIS(axis, N - Sub::rank)
        sub.origin.coords.items[Sub::rank + axis] = coords(index).items[axis];
    STF_EACH_AXIS(axis, Sub::rank) sub.extents.items[axis] = view.extents.items[axis];
    sub.is_column = true;
    return sub;
}

template <class Sub, class T, u64 N, u64 P>
STF_INLINE Sub own_row(const Thread& thread, u32 site, const View<T, N>& view,
                       const Point<P>& point) {
    require_partition(thread, site, view, point, 0);
    return row<Sub>(view, point);
}

template <class Sub, class T, u64 N, u64 P>
STF_INLINE Sub own_column(const Thread& thread, u32 site, const View<T, N>& view,
                          const Point<P>& point) {
    require_partition(thread, site, view, point, Sub::rank);
    return column<Sub>(view, point);
}

// The coordinates in the whole view of what lies `by` away from the origin.
template <class Whole, u64 M>
STF_INLINE Coord<Whole::rank> moved(const SubView<Whole, M>& sub, const Array<i64, M>& by) {
    Coord<Whole::rank> column = sub.origin, row = sub.origin;
    STF_EACH_AXIS(axis, M) {
        i64 &first = column.coords.items[axis], &last = row.coords.items[Whole::rank - M + axis];
        first = add(first, by.items[axis]), last = add(last, by.items[axis]);
    }
    return sub.is_column ? column : row;
}

template <class Whole, u64 M>
STF_INLINE SubView<Whole, M> slice(const SubView<Whole, M>& sub, const Shape<M>& shape) {
    return {sub.view, moved(sub, shape.start), shape.extents, sub.is_column, true};
}

template <class T, u64 N>
STF_INLINE SubView<View<T, N>, N> slice(const View<T, N>& view, const Shape<N>& shape) {
    return {view, {shape.start}, shape.extents, false, true};
}

template <class Whole, u64 M, class Index>
STF_INLINE Coord<Whole::rank> locate(const Thread& thread, u32 site, const SubView<Whole, M>& sub,
                                     const Index& index) {
    if (sub.is_slice) row_major<true>(thread, site, sub.extents, coords(index));
    return moved(sub, coords(index));
}

}  // namespace stf
