//! Reducing a row in vectors.

use stf_macros::device;

use super::{Accumulator, Reduction, SubView, SubViewMut};
use crate::data::Element;

/// An explanation leaves out the loops in this file, which a user cannot change.
pub(crate) const ROW_REDUCTION_FILE: &str = file!();

/// Element `k` of each whole chunk of this many goes to lane `k`. The rest are combined in order.
const ROW_LANES: usize = 32;

/// How many elements a lane takes before the lanes are folded, which keeps long sums accurate.
const RUN: usize = 64;

macro_rules! reducible {
    ($($sub:ident)*) => {$(
        #[device]
        impl<T: Element, const N: usize> $sub<T, N, 1> {
            /// Combines the elements with `Op`, which must be commutative: `x.row(i).reduce::<op::Add>()`.
            /// Unlike a loop that adds floats in order, this runs in vectors. Its bits are the same on
            /// every back end.
            pub fn reduce<Op: Reduction<T>>(self) -> T {
                let (len, mut total) = (self.len(), Accumulator::<Op, T>::new());
                let chunks = len / ROW_LANES;
                for run in 0..chunks.div_ceil(RUN) {
                    let mut lanes = [Op::identity(); ROW_LANES];
                    for chunk in run * RUN..chunks.min(run * RUN + RUN) {
                        let start = chunk * ROW_LANES;
                        // With a constant bound, the compiler would unroll this into scalar code.
                        for lane in 0..ROW_LANES.min(len - start) {
                            lanes[lane] = Op::combine(lanes[lane], self[start + lane]);
                        }
                    }
                    total.combine(fold::<Op, T>(lanes));
                }
                let mut rest = Op::identity();
                for at in chunks * ROW_LANES..len {
                    rest = Op::combine(rest, self[at]);
                }
                if chunks == 0 { rest } else { Op::combine(total.total(), rest) }
            }
        }
    )*};
}
reducible!(SubView SubViewMut);

#[device]
fn fold<Op: Reduction<T>, T: Element>(lanes: [T; ROW_LANES]) -> T {
    let mut sums = [Op::identity(); 8];
    for at in 0..8 {
        for lane in 0..ROW_LANES / 8 {
            sums[at] = Op::combine(sums[at], lanes[8 * lane + at]);
        }
    }
    let [a, b, c, d, e, f, g, h] = sums;
    let halves = [
        Op::combine(Op::combine(a, e), Op::combine(c, g)),
        Op::combine(Op::combine(b, f), Op::combine(d, h)),
    ];
    Op::combine(halves[0], halves[1])
}
