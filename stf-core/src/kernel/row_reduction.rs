//! Reducing a row in vectors.

use stf_macros::device;

use super::{Accumulator, Reduction, SubView, SubViewMut};
use crate::data::Element;

/// Element `k` goes to lane `k % LANES`. It is a power of two, and several vectors.
const LANES: usize = 32;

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
                let chunks = len / LANES;
                for run in 0..=chunks / RUN {
                    let mut lanes = [Op::identity(); LANES];
                    for chunk in run * RUN..chunks.min(run * RUN + RUN) {
                        for lane in 0..LANES {
                            lanes[lane] = Op::combine(lanes[lane], self[chunk * LANES + lane]);
                        }
                    }
                    if run == chunks / RUN {
                        for lane in 0..len % LANES {
                            lanes[lane] = Op::combine(lanes[lane], self[chunks * LANES + lane]);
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
fn fold<Op: Reduction<T>, T: Element>(mut lanes: [T; LANES]) -> T {
    for lane in 0..LANES / 4 {
        let low = Op::combine(lanes[lane], lanes[lane + LANES / 2]);
        lanes[lane] =
            Op::combine(low, Op::combine(lanes[lane + LANES / 4], lanes[lane + 3 * LANES / 4]));
    }
    let mut total = lanes[0];
    for lane in 1..LANES / 4 {
        total = Op::combine(total, lanes[lane]);
    }
    total
}
