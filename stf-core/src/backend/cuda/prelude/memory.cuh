// Views, scratch memory and the parameters of a kernel.

namespace stf {

// What this device may use of an axis, if any is dealt out: runs of `len` from `start` on, one in
// each `period`. In its memory they lie `stride` apart from `offset` on, and the axis has `extent`.
struct Window {
    u64 axis, start, len, period, offset, stride, extent;
};

// As in kernel/boundary.rs.
enum class Boundary : u8 { none, periodic, clamped, mirrored, constant };
template <class T> constexpr bool can_be_constant = sizeof(T) <= 40;

// The position of an element that is the boundary's constant.
constexpr u64 OUTSIDE = ~0ull;

template <class T, u64 N> struct View {
    static constexpr u64 rank = N;
    T* items;
    Array<u64, N> extents;
    Window window;
    // A `Boundary` for each axis, from the lowest byte on.
    u64 boundaries;
    u64 constant[can_be_constant<T> ? (sizeof(T) + 7) / 8 : 1];
};

// In a fused kernel, a view can stand for a variable that holds the point's own element. Every view
// there is made by one of the next two functions, so the compiler knows which kind it is.
constexpr u64 IN_VARIABLE = ~1ull;

template <class T, u64 N> STF_INLINE View<T, N> in_variable(View<T, N> view, T* variable) {
    return view.items = variable, view.window.axis = IN_VARIABLE, view;
}

template <class T, u64 N> STF_INLINE View<T, N> in_memory(View<T, N> view) {
    return view.window.axis = 0, view;
}

STF_INLINE bool is_variable(const Window* window) {
    return config::is_fused && window && window->axis == IN_VARIABLE;
}

template <class T, u64 N> STF_INLINE T zeros_like(const View<T, N>&) { return {}; }

// An address, or an offset into shared memory. Through a pointer, the compiler would lose track of
// which memory it is when buffers are swapped in a loop.
template <class T> struct ScratchItems {
    u64 start;
    bool spans_blocks;

    STF_INLINE bool is_global() const { return config::has_global_scratch && spans_blocks; }
    STF_INLINE T& operator[](u64 at) const {
        return is_global() ? ((T*)start)[at]
                           : ((T*)((uint4*)shared_memory() + u32(start) / 16))[at];
    }
};

template <class T, u64 N> struct Scratch {
    ScratchItems<T> items;
    Array<u64, N> extents;
};

template <class Accumulator> struct Reduce {
    Accumulator* partial;
};

// A parameter that is a value, or a scalar that earlier tasks compute.
template <class T> struct Source {
    const T* stored;
    u64 given[(sizeof(T) + 7) / 8];
};

template <class T> struct Result {
    T* scalar;
    u64 keeps_old;
};

template <class T> STF_INLINE T* partial(Reduce<T> reduce) { return reduce.partial; }
template <class T, u64 N> STF_INLINE Shape<N> shape(const View<T, N>& view) {
    return {{}, view.extents};
}
template <class T, u64 N> STF_INLINE Array<u64, N> extents(const View<T, N>& view) {
    return view.extents;
}

template <class T, u64 N> STF_INLINE u64 len(const View<T, N>& view) {
    Count elements = 1;
    STF_EACH_AXIS(axis, N) elements *= Count(view.extents.items[axis]);
    return narrow(elements);
}

template <class Whole> STF_INLINE bool is_empty(const Whole& whole) { return len(whole) == 0; }

// The index that stands for one outside the axis. If there is none, it stays as it is.
STF_INLINE i64 resolve(Boundary boundary, i64 at, i64 extent) {
    if (extent < 1 || extent >= 1ll << 62 || boundary == Boundary::none) return at;
    if (boundary == Boundary::clamped) return at < 0 ? 0 : extent - 1;
    const i64 period = boundary == Boundary::periodic ? extent : 2 * extent;
    // Most indices are just outside, which needs no division.
    if (at < -period || at >= 2 * extent) at %= period;
    at += at < 0 ? period : at >= period ? -period : 0;
    return at < extent ? at : period - 1 - at;
}

template <bool IsChecked, u64 N>
STF_INLINE u64 row_major(const Thread& thread, u32 site, const Array<u64, N>& extents,
                         const Array<i64, N>& coords, const Window* window = nullptr,
                         u64 boundaries = 0, bool is_near_point = false) {
    const bool is_checked = IsChecked && site != PROVEN;
    u64 position = 0;
    STF_EACH_AXIS(axis, N) {
        u64 at = coords.items[axis], extent = extents.items[axis];
        if (is_checked && config::has_boundaries && at >= extent) {
            const auto boundary = Boundary(boundaries >> 8 * axis);
            if (boundary == Boundary::constant) return OUTSIDE;
            at = resolve(boundary, at, extent);
        }
        if (is_checked && at >= extent)
            fail(thread, site, Cause::out_of_bounds, at, extent, axis, N);
        if (config::several_devices && window && window->axis == axis) {
            u64 along = at - window->start, run = 0;
            if (window->period != 0 && i64(along) >= i64(window->period))
                run = along / window->period, along %= window->period;
            if (is_checked && along >= window->len) fail(thread, site, Cause::past_halo, at, axis);
            at = window->offset + run * window->stride + along, extent = window->extent;
        }
        if (axis + 1 < int(N)) {
            position = Count(position) * Count(extent) + Count(at);
        } else if (config::is_narrow && N > 1 && is_near_point) {
            // The thread's points share the position of its first, and lie constants away from it.
            position = i32(u32(position) * u32(extent) + u32(thread.column)) + (at - thread.column);
        } else {
            position = u64(Count(position)) * Count(extent) + at;
        }
    }
    return is_variable(window) ? 0 : position;
}

template <class Index>
STF_INLINE u64 position(const Thread& thread, u32 site, u64 len, const Index& index) {
    return row_major<true>(thread, site, Array<u64, 1>{{len}}, coords(index));
}

template <class T, u64 N, class Index>
STF_INLINE u64 position(const Thread& thread, u32 site, const Scratch<T, N>& scratch,
                        const Index& index) {
    return row_major<true>(thread, site, scratch.extents, coords(index));
}

template <class T, u64 N, class Index>
STF_INLINE u64 position(const Thread& thread, u32 site, const View<T, N>& view,
                        const Index& index) {
    return row_major<true>(thread, site, view.extents, coords(index), &view.window,
                           view.boundaries);
}

// The host checks these for the whole shape. If that fails, this finds the point that is at fault.
template <class T, u64 N, class Index>
STF_INLINE u64 known_position(const Thread& thread, u32 site, const View<T, N>& view,
                              const Index& index) {
    return row_major<!config::known_indices_fit>(thread, site, view.extents, coords(index),
                                                 &view.window, view.boundaries, true);
}

// In a launch, the point has to be from a partition of the view's axes from `first_axis` on.
template <class T, u64 N, u64 P>
STF_INLINE void require_partition(const Thread& thread, u32 site, const View<T, N>& view,
                                  const Point<P>& point, u64 first_axis) {
    STF_EACH_AXIS(axis, config::is_hierarchy ? P : 0) {
        const u64 start = point.shape.start.items[axis], length = point.shape.extents.items[axis];
        const u64 extent = view.extents.items[first_axis + axis];
        if (start != 0 || length != extent)
            fail(thread, site, Cause::not_own, start, length, extent, first_axis + axis);
    }
}

template <class T, u64 N>
STF_INLINE u64 own_position(const Thread& thread, u32 site, const View<T, N>& view,
                            const Point<N>& point) {
    require_partition(thread, site, view, point, 0);
    // The host has worked out the window of a launch from the same rules, but not by the same code.
    constexpr bool is_checked = config::is_hierarchy && config::several_devices;
    return row_major<is_checked>(thread, site, view.extents, point.coords, &view.window, 0,
                                 !config::is_hierarchy);
}

// An element is moved in the widest pieces that its alignment allows, so no number is torn.
template <class T, u64 Widest> using Piece = Word<(alignof(T) < Widest ? alignof(T) : Widest)>;
template <class T, u64 Widest>
using Pieces = Array<Piece<T, Widest>, sizeof(T) / sizeof(Piece<T, Widest>)>;

// Of global memory that nothing writes while the kernel runs.
template <class T> STF_INLINE T load_read_only(const T& place) {
    Pieces<T, 16> pieces;
    auto* from = (const Piece<T, 16>*)&place;
    for (auto& piece : pieces.items) piece = __ldg(from++);
    return bit_cast<T>(pieces);
}

// Whether an element of a `View` may be the constant or a variable, and so not in global memory.
constexpr bool has_other_elements = config::has_boundaries || config::is_fused;

// The element of a `View` at a position. If that may not be in memory, it is a value and no place.
template <class T, u64 N> STF_INLINE decltype(auto) item(const View<T, N>& view, u64 position) {
    if constexpr (has_other_elements && can_be_constant<T>)
        return config::has_boundaries && position == OUTSIDE ? bit_cast<T>(view.constant)
               : is_variable(&view.window)                   ? T(*view.items)
                                                             : load_read_only(view.items[position]);
    else return view.items[position];
}

// Of what `item` has given, or a part of that. A large value stays where it is until it is needed.
template <class T> STF_INLINE decltype(auto) load_constant(const T& place) {
    if constexpr (sizeof(T) > 256) return place;
    else if constexpr (has_other_elements) return T(place);
    else return load_read_only(place);
}

template <class T> STF_INLINE T load(const T& place) {
    Pieces<T, 8> pieces;
    auto* from = (const volatile Piece<T, 8>*)&place;
    for (auto& piece : pieces.items) piece = *from++;
    return bit_cast<T>(pieces);
}

template <class T> STF_INLINE void store(T& place, const T& value) {
    const auto pieces = bit_cast<Pieces<T, 8>>(value);
    auto* to = (volatile Piece<T, 8>*)&place;
    for (const auto& piece : pieces.items) *to++ = piece;
}

// The same for global memory, which other threads of the kernel may use meanwhile.
template <class T> STF_INLINE T load_global(const T& place) {
    Pieces<T, 8> pieces;
    auto* from = (const Piece<T, 8>*)&place;
    for (auto& piece : pieces.items) piece = load_relaxed<Scope(config::scope)>(from++);
    return bit_cast<T>(pieces);
}

template <class T> STF_INLINE void store_global(T& place, const T& value) {
    const auto pieces = bit_cast<Pieces<T, 8>>(value);
    auto* to = (Piece<T, 8>*)&place;
    for (const auto& piece : pieces.items) store_relaxed<Scope(config::scope)>(to++, piece);
}

template <class E, u64 N, class T> STF_INLINE T load(const Scratch<E, N>& scratch, const T& place) {
    return scratch.items.is_global() ? load_global(place) : valid(place);
}

template <class E, u64 N, class T>
STF_INLINE void store(const Scratch<E, N>& scratch, T& place, const T& value) {
    if (scratch.items.is_global()) store_global(place, value);
    else place = value;
}

template <class T, u64 N> STF_INLINE View<T, N> open(const View<T, N>& given) {
    View<T, N> view = given;
    STF_EACH_AXIS(axis, N)
        view.extents.items[axis] = narrow(bit_cast<Count>(given.extents.items[axis]));
    return view;
}

template <class T> STF_INLINE T open(const Source<T>& source) {
    return source.stored ? load_read_only(*source.stored) : bit_cast<T>(source.given);
}

// A function's arguments for a thread to start with. Each starts on a word.
template <u64 N> struct Spawn {
    u64 width, words[N > 0 ? N : 1];
};

STF_INLINE u64* put(u64* words, Unit) { return words; }
template <class T> STF_INLINE u64* put(u64* words, const T& value) {
    memcpy(words, &value, sizeof(T));
    return words + (sizeof(T) + 7) / 8;
}

STF_INLINE void unpack(Unit&, const u64*) {}
template <class T> STF_INLINE void unpack(T& value, const u64* words) {
    memcpy(&value, words, sizeof(T));
}

template <class Call, class... Arguments> STF_INLINE Call bind(const Arguments&... arguments) {
    Call call = {1};
    [[maybe_unused]] u64* words = call.words;
    ((words = put(words, arguments)), ...);
    return call;
}

template <u64 N> STF_INLINE Spawn<N> width(Spawn<N> call, u64 lanes) {
    return call.width = lanes, call;
}

#define STF_ATOMIC(function, ...) \
    (config::several_devices ? function##_system(__VA_ARGS__) : function(__VA_ARGS__))

template <class T> STF_INLINE T compare_and_swap(T& place, T current, T value) {
    return bit_cast<T>(
        STF_ATOMIC(atomicCAS, (Word<sizeof(T)>*)&place, to_bits(current), to_bits(value)));
}

template <class T> STF_INLINE T swap(T& place, T value) {
    return bit_cast<T>(STF_ATOMIC(atomicExch, (Word<sizeof(T)>*)&place, to_bits(value)));
}

template <class T, class Change> STF_INLINE T fetch_update(T& place, Change change) {
    for (T old = load(place);;) {
        const T found = compare_and_swap(place, old, change(old));
        if (to_bits(found) == to_bits(old)) return old;
        old = found;
    }
}

template <class T> STF_INLINE T fetch_add(T& place, T value) {
    if constexpr (is_real<T>) return STF_ATOMIC(atomicAdd, &place, value);
    else return T(STF_ATOMIC(atomicAdd, (Word<sizeof(T)>*)&place, to_bits(value)));
}

template <class T> STF_INLINE T fetch_sub(T& place, T value) {
    return fetch_add(place, neg(value));
}

template <class T> STF_INLINE T fetch_min(T& place, T value) {
    if constexpr (is_real<T>)
        return fetch_update(place, [=](T old) { return stf::min(old, value); });
    else return STF_ATOMIC(atomicMin, &place, value);
}

template <class T> STF_INLINE T fetch_max(T& place, T value) {
    if constexpr (is_real<T>)
        return fetch_update(place, [=](T old) { return stf::max(old, value); });
    else return STF_ATOMIC(atomicMax, &place, value);
}

#define STF_FETCH_BITS(name, function)                                           \
    template <class T> STF_INLINE T name(T& place, T bits) {                     \
        return T(STF_ATOMIC(function, (Word<sizeof(T)>*)&place, to_bits(bits))); \
    }
STF_FETCH_BITS(fetch_and, atomicAnd)
STF_FETCH_BITS(fetch_or, atomicOr)
STF_FETCH_BITS(fetch_xor, atomicXor)

}  // namespace stf
