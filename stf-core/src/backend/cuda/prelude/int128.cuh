// 128-bit integers. Only a kernel that has one gets this file, and the option that NVRTC needs for
// it.

using u128 = unsigned __int128;
using i128 = __int128;

namespace stf {

template <> struct UnsignedOf<16> {
    using Type = u128;
};

}  // namespace stf
