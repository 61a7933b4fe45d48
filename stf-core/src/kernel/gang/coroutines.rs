//! Gangs of coroutines.
//!
//! The macro that sees a loop may be in a helper, far from the kernel's points. So each member runs its own
//! points in a coroutine (`backend/cpu/members.rs`), and stops before the loop.

use std::cell::Cell;
use std::panic::Location;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use corosensei::Yielder;

use super::MEMBERS;
use super::turns::{Lanes, SideBySide, TURNS_PER_ROUND, fits_lanes};
use crate::kernel::simd::{HAS_WIDE_COPIES, Sources, Width, enter};

/// About as many operations as joining a gang takes time for.
pub(crate) const JOINING_COST: usize = 128;

/// While there is none in this process, a loop need not look for its own.
static RUNNING_GANGS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The member that is running, or null.
    static MEMBER: Cell<*const Member<'static>> = const { Cell::new(ptr::null()) };
}

/// Loops look for their gang only while one of these exists.
pub(crate) struct RunningGang(());

impl RunningGang {
    pub fn begin() -> Self {
        RUNNING_GANGS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for RunningGang {
    fn drop(&mut self) {
        RUNNING_GANGS.fetch_sub(1, Relaxed);
    }
}

/// A loop that the analysis has found fit for a gang.
#[derive(Clone, Copy)]
pub(crate) struct GangLoop {
    pub location: &'static Location<'static>,
    /// The operations of one turn.
    pub cost: usize,
}

pub(crate) struct Member<'a> {
    yielder: &'a Yielder<(), *mut Request>,
    loops: &'a [GangLoop],
    latest_loop: Cell<*const Location<'static>>,
    /// The operations of one turn of that loop, and how many turns make a gang pay.
    turn_cost: Cell<usize>,
    brief_turns: Cell<usize>,
    /// Whether its latest loop was over too soon for a gang to pay. Neighbouring points are often
    /// alike, so it then starts the next one alone.
    was_brief: Cell<bool>,
    /// The operations that gangs have done for it.
    shared_cost: Cell<usize>,
}

/// A member's wait before a loop. It is on the member's stack.
pub(crate) struct Request {
    /// Takes turns for requests that all have this function, until few enough of them go on.
    pub advance: unsafe fn(requests: &[*mut Request], few_enough: usize),
    /// The loop's `(carried, fixed)` variables.
    variables: *mut (),
    turns: usize,
    /// Whether the next turn leaves the loop.
    pub is_finished: bool,
}

impl<'a> Member<'a> {
    /// Runs `points` as a member, in the coroutine of `yielder`. Returns how many of their operations
    /// were done in a gang.
    pub fn run(
        yielder: &'a Yielder<(), *mut Request>,
        loops: &'a [GangLoop],
        points: impl FnOnce(),
    ) -> usize {
        struct Leave;

        impl Drop for Leave {
            fn drop(&mut self) {
                MEMBER.set(ptr::null());
            }
        }

        let (latest_loop, turn_cost, brief_turns, was_brief, shared_cost) = Default::default();
        let member =
            Self { yielder, loops, latest_loop, turn_cost, brief_turns, was_brief, shared_cost };
        let _leave = Leave;
        MEMBER.set((&raw const member).cast());
        points();
        member.shared_cost.get()
    }

    /// The running member, if the loop at `location` is fit for its gang. It is never inlined, since
    /// other coroutines move between threads.
    #[inline(never)]
    fn at(location: &'static Location<'static>) -> Option<*const Member<'static>> {
        // SAFETY: the pointer is set only while its member runs on this thread.
        let member = unsafe { MEMBER.get().as_ref() }?;
        if !ptr::eq(member.latest_loop.get(), location) {
            let the_loop = member.loops.iter().find(|it| it.location == location)?;
            member.latest_loop.set(location);
            member.turn_cost.set(the_loop.cost);
            member.brief_turns.set(JOINING_COST / the_loop.cost.max(1));
        }
        Some(member)
    }

    /// It is inlined into the kernel, since the processor mispredicts each return after a switch of stacks.
    #[inline(always)]
    fn wait(&self, request: *mut Request) {
        MEMBER.set(ptr::null());
        self.yielder.suspend(request);
        MEMBER.set(ptr::from_ref(self).cast());
    }
}

/// Takes turns of the loop that follows, if this thread is in a gang, and returns the variables that
/// they change. If a `turn` leaves the loop, it changes nothing and gives `false`.
#[inline(always)]
#[track_caller]
pub fn join_gang<C: SideBySide, F: SideBySide, T>(is_long: bool, carried: C, fixed: F, turn: T) -> C
where
    T: Fn(&mut C, F) -> bool + Copy,
{
    if const { size_of::<T>() == 0 && fits_lanes::<C, F>() }
        && is_long
        && RUNNING_GANGS.load(Relaxed) > 0
        && let Some(member) = Member::at(Location::caller())
    {
        // SAFETY: the member is running.
        return take_turns(unsafe { &*member }, (carried, fixed), turn);
    }
    carried
}

#[inline(always)]
fn take_turns<C: SideBySide, F: SideBySide, T>(
    member: &Member<'_>,
    mut variables: (C, F),
    turn: T,
) -> C
where
    T: Fn(&mut C, F) -> bool + Copy,
{
    let brief_turns = member.brief_turns.get();
    if member.was_brief.get() {
        for _ in 0..brief_turns {
            if !turn(&mut variables.0, variables.1) {
                return variables.0;
            }
        }
    }
    let mut shared = variables;
    let mut request = Request {
        advance: advance::<C, F, T>,
        variables: (&raw mut shared).cast(),
        turns: 0,
        is_finished: false,
    };
    member.wait(&raw mut request);
    member.was_brief.set(request.turns < brief_turns);
    let cost = request.turns.saturating_mul(member.turn_cost.get());
    member.shared_cost.update(|earlier| earlier.saturating_add(cost));
    shared.0
}

/// # Safety
///
/// There are 1 to `MEMBERS` requests, from members that wait in `take_turns` with these types.
unsafe fn advance<C: SideBySide, F: SideBySide, T>(requests: &[*mut Request], few_enough: usize)
where
    T: Fn(&mut C, F) -> bool + Copy,
{
    // SAFETY: `join_gang` has seen that the closure has no size, and a member has one.
    let turn: T = unsafe { ptr::dangling::<T>().read() };
    in_vectors(
        #[inline(always)]
        // SAFETY: the caller's contract; every lane is set before it is read.
        move || unsafe {
            let mut lanes = Lanes::<C, F>::new();
            // Spare lanes repeat the last member, so they too have values that the loop can have.
            for lane in 0..MEMBERS {
                let request = requests[lane.min(requests.len() - 1)];
                lanes.set(lane, (*request).variables.cast::<(C, F)>().read());
            }
            let (rounds, all_rounds) = lanes.advance(requests.len(), few_enough, turn);
            for (lane, &request) in requests.iter().enumerate() {
                (*(*request).variables.cast::<(C, F)>()).0 = lanes.carried(lane);
                (*request).turns += rounds[lane] as usize * TURNS_PER_ROUND;
                (*request).is_finished = rounds[lane] < all_rounds;
            }
        },
    );
}

/// The entry points of gangs, whose loops may be in helpers that several kernels share.
struct Gang;

impl Gang {
    crate::__entry_points!();
}

/// Runs `work` as compiled for the processor's widest vectors.
#[inline(always)]
fn in_vectors(work: impl FnOnce()) {
    let none = Sources::default();
    // SAFETY: where there are wide copies, gangs run only if the processor has AVX2.
    unsafe {
        if !HAS_WIDE_COPIES {
            enter!(
                Gang::run_baseline,
                none,
                #[inline(always)]
                |_| work()
            )
        } else if Width::detect() == Width::Avx512 {
            enter!(
                Gang::run_avx512,
                none,
                #[inline(always)]
                |_| work()
            )
        } else {
            enter!(
                Gang::run_avx2,
                none,
                #[inline(always)]
                |_| work()
            )
        }
    }
}
