//! A gang's variables side by side, and its turns in vectors.

use std::hint::black_box;
use std::mem::MaybeUninit;

use super::MEMBERS;
use crate::kernel::transposed::Transposed;

/// How many turns a gang takes before it counts the members that go on. It is even.
pub(super) const TURNS_PER_ROUND: usize = 8;

/// A loop with more bytes of variables runs alone.
const MAX_VARIABLE_BYTES: usize = 512;

pub const fn fits_lanes<C, F>() -> bool {
    size_of::<(C, F)>() <= MAX_VARIABLE_BYTES
}

/// Each member's variables: those that the loop carries from turn to turn, and the fixed ones.
pub(super) struct Lanes<C: SideBySide, F: SideBySide> {
    carried: MaybeUninit<C::Lanes>,
    fixed: MaybeUninit<F::Lanes>,
}

impl<C: SideBySide, F: SideBySide> Lanes<C, F> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { carried: MaybeUninit::uninit(), fixed: MaybeUninit::uninit() }
    }

    /// # Safety
    ///
    /// `lane` is below `MEMBERS`.
    #[inline(always)]
    pub unsafe fn set(&mut self, lane: usize, (carried, fixed): (C, F)) {
        // SAFETY: the caller's contract.
        unsafe {
            carried.set(self.carried.as_mut_ptr(), lane);
            fixed.set(self.fixed.as_mut_ptr(), lane);
        }
    }

    /// # Safety
    ///
    /// `lane` is below `MEMBERS`, and has been set.
    #[inline(always)]
    pub unsafe fn carried(&self, lane: usize) -> C {
        // SAFETY: the caller's contract.
        unsafe { C::get(self.carried.as_ptr(), lane) }
    }

    /// Takes rounds of turns until `few_enough` of the first `members` go on. If a `turn` leaves the loop, it
    /// changes nothing and gives `false`. Returns how many whole rounds each lane has taken, and the gang.
    ///
    /// # Safety
    ///
    /// All `MEMBERS` lanes have been set.
    #[inline(always)]
    pub unsafe fn advance(
        &mut self,
        members: usize,
        few_enough: usize,
        turn: impl Fn(&mut C, F) -> bool,
    ) -> ([u32; MEMBERS], u32) {
        let mut between = MaybeUninit::uninit();
        let (carried, between, fixed) =
            (self.carried.as_mut_ptr(), between.as_mut_ptr(), self.fixed.as_ptr());
        let (mut rounds, mut all_rounds, mut goes_on) = ([0_u32; MEMBERS], 0, [0_u32; MEMBERS]);
        loop {
            // If the variables were changed in place, the compiler would use masked stores, which
            // are slow on some processors. It must not unroll this loop and merge the two.
            for _ in 0..black_box(TURNS_PER_ROUND / 2) {
                // SAFETY: the caller's contract, and `between` is set before it is read.
                unsafe {
                    for lane in 0..MEMBERS {
                        let mut own = C::get(carried, lane);
                        turn(&mut own, F::get(fixed, lane));
                        own.set(between, lane);
                    }
                    for (lane, goes_on) in goes_on.iter_mut().enumerate() {
                        let mut own = C::get(between, lane);
                        *goes_on = turn(&mut own, F::get(fixed, lane)).into();
                        own.set(carried, lane);
                    }
                }
            }
            all_rounds += 1;
            let mut going_on = 0;
            for lane in 0..MEMBERS {
                rounds[lane] += goes_on[lane];
                going_on += goes_on[lane] & u32::from((lane as u32) < members as u32);
            }
            if going_on as usize <= few_enough || all_rounds == u32::MAX {
                return (rounds, all_rounds);
            }
        }
    }
}

/// Variables as nested pairs, and the same for all members side by side.
pub trait SideBySide: Copy {
    type Lanes;

    /// # Safety
    ///
    /// `lane` is below `MEMBERS`, and has been set.
    unsafe fn get(lanes: *const Self::Lanes, lane: usize) -> Self;

    /// # Safety
    ///
    /// `lane` is below `MEMBERS`.
    unsafe fn set(self, lanes: *mut Self::Lanes, lane: usize);
}

impl SideBySide for () {
    type Lanes = ();

    #[inline(always)]
    unsafe fn get(_: *const (), _: usize) {}

    #[inline(always)]
    unsafe fn set(self, _: *mut (), _: usize) {}
}

impl<T: Copy, Rest: SideBySide> SideBySide for (T, Rest) {
    type Lanes = (Transposed<T, MEMBERS>, Rest::Lanes);

    #[inline(always)]
    unsafe fn get(lanes: *const Self::Lanes, lane: usize) -> Self {
        // SAFETY: the caller's contract.
        unsafe {
            (Transposed::get(&raw const (*lanes).0, lane), Rest::get(&raw const (*lanes).1, lane))
        }
    }

    #[inline(always)]
    unsafe fn set(self, lanes: *mut Self::Lanes, lane: usize) {
        // SAFETY: the caller's contract.
        unsafe {
            Transposed::set(&raw mut (*lanes).0, lane, &self.0);
            self.1.set(&raw mut (*lanes).1, lane);
        }
    }
}
