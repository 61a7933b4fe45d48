//! Reducing a row in vectors.

use stf_macros::device;

use super::{Accumulator, Reduction, SubView, SubViewMut};
use crate::data::Element;

/// Element `k` goes to lane `k % ROW_LANES`. They make several vectors.
const ROW_LANES: usize = 64;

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
                // With a constant width, the compiler would unroll the loop over it into scalar code.
                let width = len.min(ROW_LANES);
                let chunks = len / width.max(1);
                for run in 0..=chunks / RUN {
                    let mut lanes = [Op::identity(); ROW_LANES];
                    for chunk in run * RUN..chunks.min(run * RUN + RUN) {
                        for lane in 0..width {
                            lanes[lane] = Op::combine(lanes[lane], self[chunk * width + lane]);
                        }
                    }
                    if run == chunks / RUN {
                        for lane in 0..(len - chunks * width).min(ROW_LANES) {
                            lanes[lane] = Op::combine(lanes[lane], self[chunks * width + lane]);
                        }
                    }
                    total.combine(fold::<Op, T>(lanes));
                }
                total.total()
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
