//! `for` loops that the macro unrolls, because the compiler would give up too soon; see `stf-macros`'s
//! `lower/unrolling.rs`.

#![allow(missing_docs, reason = "only generated code names these")]

use super::ranges::Counted;
use crate::ir::SHORT_LOOP_TURNS;

/// Whether that power of two is a part of the `turns` of a loop that is short enough to unroll.
pub const fn has_batch(turns: i128, batch: i128) -> bool {
    0 < turns && turns < SHORT_LOOP_TURNS as i128 && turns & batch != 0
}

pub struct Unrolled<R, F> {
    range: R,
    turn: F,
}

impl<R: Counted, F: FnMut(R::Item)> Unrolled<R, F> {
    #[inline(always)]
    pub fn new(range: R, turn: F) -> Self {
        Self { range, turn }
    }

    #[inline(always)]
    pub fn take_1(&mut self) {
        if let Some(item) = self.range.__next() {
            (self.turn)(item);
        }
    }

    /// Takes the turns that are left, as a loop.
    #[inline(always)]
    pub fn finish(mut self) {
        while let Some(item) = self.range.__next() {
            (self.turn)(item);
        }
    }
}

macro_rules! doublings {
    ($($twice:ident = $half:ident;)*) => {
        impl<R: Counted, F: FnMut(R::Item)> Unrolled<R, F> {$(
            #[inline(always)]
            pub fn $twice(&mut self) {
                self.$half();
                self.$half();
            }
        )*}
    };
}
doublings! {
    take_2 = take_1;
    take_4 = take_2;
    take_8 = take_4;
    take_16 = take_8;
}
