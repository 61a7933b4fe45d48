//! The coroutines of a gang; see `kernel/gang/coroutines.rs`.

use std::ptr;

use corosensei::stack::{DefaultStack, Stack, StackPointer};
use corosensei::{Coroutine, CoroutineResult};
use smallvec::SmallVec;

use crate::error::Result;
use crate::kernel::gang::{FEWEST_MEMBERS, GangLoop, MEMBERS, Member, Request, RunningGang};
use crate::stack::{self, StackSize};

/// Stacks start on page boundaries, so their tops would all share a few sets of the cache. This one
/// starts that many bytes lower.
struct Staggered(DefaultStack, usize);

// SAFETY: it is the same stack, with the same guard page, less a part that is a multiple of 64 bytes.
unsafe impl Stack for Staggered {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.0.base().get() - self.1).expect("a stack is larger than a page")
    }

    fn limit(&self) -> StackPointer {
        self.0.limit()
    }

    #[cfg(windows)]
    fn teb_fields(&self) -> corosensei::stack::StackTebFields {
        self.0.teb_fields()
    }

    #[cfg(windows)]
    fn update_teb_fields(&mut self, stack_limit: usize, guaranteed_stack_bytes: usize) {
        self.0.update_teb_fields(stack_limit, guaranteed_stack_bytes);
    }
}

/// Calls `points` with the number of each member, in a gang, and returns how many of their operations
/// were done in vectors. Nothing has run if this fails.
pub(super) fn run_gang(
    stack_size: StackSize,
    loops: &[GangLoop],
    points: &dyn Fn(usize),
) -> Result<usize> {
    let mut members = SmallVec::<[Coroutine<(), *mut Request, usize, Staggered>; MEMBERS]>::new();
    for member in 0..MEMBERS {
        let stack = Staggered(stack_size.take()?, member * 9 % 64 * 64);
        let body = move |yielder: &_, ()| Member::run(yielder, loops, || points(member));
        // SAFETY: the coroutine ends or is dropped before this function returns.
        members.push(unsafe { Coroutine::with_stack_unchecked(stack, body) });
    }
    // Null for a member that can go on.
    let mut requests = [ptr::null_mut::<Request>(); MEMBERS];
    let (_running, mut shared_cost) = (RunningGang::begin(), 0_usize);
    loop {
        for (member, request) in members.iter_mut().zip(&mut requests) {
            if request.is_null() && !member.done() {
                match member.resume(()) {
                    CoroutineResult::Yield(waiting) => *request = waiting,
                    CoroutineResult::Return(cost) => shared_cost = shared_cost.saturating_add(cost),
                }
            }
        }
        // SAFETY: each request is on the stack of a member that waits.
        if !unsafe { advance_most(&mut requests) } {
            break;
        }
    }
    members.into_iter().for_each(|member| stack::give_back(member.into_stack().0));
    Ok(shared_cost)
}

/// Advances the members at one loop, which is that of the majority if there is one, and clears the
/// requests of those that can go on. Returns `false` if no member waits.
///
/// # Safety
///
/// The requests that are not null are valid.
unsafe fn advance_most(requests: &mut [*mut Request; MEMBERS]) -> bool {
    // SAFETY: the caller's contract.
    let advance_of = |request: *mut Request| unsafe { (*request).advance };
    let (mut chosen, mut lead) = (None, 0);
    for &request in requests.iter().filter(|request| !request.is_null()) {
        let own = advance_of(request);
        let leader = *chosen.insert(chosen.filter(|_| lead > 0).unwrap_or(own));
        lead += if ptr::fn_addr_eq(leader, own) { 1 } else { -1 };
    }
    let Some(advance) = chosen else { return false };
    let (mut group, mut members, mut len) = ([ptr::null_mut(); MEMBERS], [0; MEMBERS], 0);
    for (member, &request) in requests.iter().enumerate() {
        if !request.is_null() && ptr::fn_addr_eq(advance_of(request), advance) {
            (group[len], members[len]) = (request, member);
            len += 1;
        }
    }
    let is_worth_it = len >= FEWEST_MEMBERS;
    if is_worth_it {
        // Those that have finished then fetch their next points, rather than wait for the slowest.
        // SAFETY: the requests are valid, and all have this function.
        unsafe { advance(&group[..len], len / 2) };
    }
    for (&request, member) in group[..len].iter().zip(members) {
        // SAFETY: the caller's contract.
        let goes_on = is_worth_it && !unsafe { (*request).is_finished };
        requests[member] = if goes_on { request } else { ptr::null_mut() };
    }
    true
}
