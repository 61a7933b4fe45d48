//! Gangs of the points of a batch.
//!
//! The first ones are consecutive points, whose variables are copied in vectors. A gang stops when half
//! of it has finished, and the other half queues up for later gangs.

use std::ops::Range;

use super::turns::{Lanes, SideBySide};
use super::{FEWEST_MEMBERS, MEMBERS};
use crate::kernel::lockstep::MAX_BATCH;

/// Points of a batch, each at most once.
struct Queue {
    points: [u8; MAX_BATCH],
    head: usize,
    tail: usize,
}

impl Queue {
    #[inline(always)]
    fn push(&mut self, point: usize) {
        const { assert!(MAX_BATCH <= 1 << u8::BITS) };
        self.points[self.tail % MAX_BATCH] = point as u8;
        self.tail += 1;
    }

    /// Takes up to a gang, and tells how many. The last is repeated, so that spare lanes too have values
    /// that the loop can have.
    #[inline(never)]
    fn take(&mut self, gang: &mut [u8; MEMBERS]) -> usize {
        let members = MEMBERS.min(self.tail - self.head);
        for (at, point) in gang.iter_mut().enumerate() {
            *point = self.points[(self.head + at.min(members.saturating_sub(1))) % MAX_BATCH];
        }
        self.head += members;
        members
    }
}

/// Takes turns of a loop until almost all `points` are at their last. The closures give a point's variables,
/// take a turn, and keep what has changed.
#[inline(always)]
pub fn form_gangs<C: SideBySide, F: SideBySide>(
    points: Range<usize>,
    variables: impl Fn(usize) -> (C, F),
    turn: impl Fn(&mut C, F) -> bool + Copy,
    keep: impl Fn(usize, C),
) {
    let mut queue = Queue { points: [0; MAX_BATCH], head: 0, tail: 0 };
    let consecutive_end = points.end - points.len() % MEMBERS;
    (consecutive_end..points.end).for_each(|point| queue.push(point));
    let (mut lanes, mut queued) = (Lanes::new(), [0; MEMBERS]);
    for first in (points.start..).step_by(MEMBERS) {
        let is_consecutive = first < consecutive_end;
        let members = if is_consecutive { MEMBERS } else { queue.take(&mut queued) };
        if members < FEWEST_MEMBERS {
            return;
        }
        // It gives the compiler one loop for each case, and the turns themselves stay outside both.
        macro_rules! for_each_member {
            ($count:expr, |$lane:ident, $point:ident| $code:expr) => {
                if is_consecutive {
                    for $lane in 0..MEMBERS {
                        let $point = first + $lane;
                        $code;
                    }
                } else {
                    for $lane in 0..$count {
                        let $point = queued[$lane].into();
                        $code;
                    }
                }
            };
        }
        // SAFETY: all lanes are set before the turns.
        let (rounds, all_rounds) = unsafe {
            for_each_member!(MEMBERS, |lane, point| lanes.set(lane, variables(point)));
            let rounds = lanes.advance(members, members / 2, turn);
            for_each_member!(members, |lane, point| keep(point, lanes.carried(lane)));
            rounds
        };
        let mut going_on = 0_u32;
        for (lane, rounds) in rounds.into_iter().enumerate() {
            going_on |= u32::from(rounds == all_rounds && lane < members) << lane;
        }
        while going_on != 0 {
            let lane = going_on.trailing_zeros() as usize;
            queue.push(if is_consecutive { first + lane } else { queued[lane].into() });
            going_on &= going_on - 1;
        }
    }
}
