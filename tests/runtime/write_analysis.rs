//! Which kernels are seen to set every element, so that `write()` fetches nothing. They only go
//! through dry runs.

use stf_core::prelude::*;
use stf_core::{Kernel, Machine, Work};
use stf_kernels::fill;

use crate::partial_writes::{increment, set_even};

#[derive(Clone, Copy, Bundle)]
struct Pair {
    first: ViewMut<u32>,
    second: ViewMut<u32>,
}

#[device]
fn put(y: ViewMut<u32>, i: Point) {
    y[i] += 1;
}

#[kernel]
fn sets_in_both_branches(i: Point, n: u32, y: ViewMut<u32>) {
    let (own, same) = (y.len() as u32, y);
    if n > 0 {
        y[i] = own;
    } else {
        same[i] = 2;
    }
    y[i] += 1;
}

#[kernel]
fn sets_both_at_once(i: Point, other: ViewMut<u32>, y: ViewMut<u32>) {
    (other[i], y[i]) = (1, 2);
}

#[kernel]
fn may_return_first(i: Point, n: u32, y: ViewMut<u32>) {
    if n > 0 {
        return;
    }
    y[i] = 1;
}

#[kernel]
fn may_make_no_turn(i: Point, n: u32, y: ViewMut<u32>) {
    for turn in 0..n {
        y[i] = turn;
    }
}

#[kernel]
fn may_read_first(i: Point, n: u32, y: ViewMut<u32>) {
    let old = if n > 0 { y[i] } else { 0 };
    y[i] = old;
}

#[kernel]
fn may_read_in_a_helper(i: Point, n: u32, y: ViewMut<u32>) {
    put(y, i);
    y[i] += n;
}

#[kernel]
fn may_set_another(i: Point, n: u32, other: ViewMut<u32>, y: ViewMut<u32>) {
    let mut target = y;
    if n > 0 {
        target = other;
    }
    target[i] = 1;
}

#[kernel]
fn sets_the_second(i: Point, n: u32, pair: Pair) {
    pair.second[i] = pair.first[i] + n;
}

#[kernel]
fn sets_one_number(i: Point, y: ViewMut<[u32; 2]>) {
    y[i][0] = 1;
}

/// Whether a GPU is sent the old contents of `y`, for that work over that many points.
fn fetches<T: Element + Default, K: Kernel<Thread = Point>>(
    points: usize,
    work: impl Fn(&Data<T>, &Data<T>) -> Work<K>,
) -> bool {
    let schedule = Machine::h100s(1).dry_run(|flow| {
        let [other, y] = ["other", "y"].map(|name| flow.data(vec![T::default(); 8]).named(name));
        flow.parallel_for(points, work(&other, &y))
    });
    schedule.unwrap().transfers().iter().any(|transfer| transfer.data() == "y")
}

#[test]
fn old_contents_are_fetched_unless_every_element_is_seen_to_be_set_first() {
    assert!(!fetches(8, |_, y| fill(1, y.write())));
    assert!(!fetches(8, |_, y| sets_in_both_branches(1, y.write())));
    assert!(!fetches(8, |other, y| sets_the_second(1, Pair::bundle(other.write(), y.write()))));
    assert!(!fetches(8, |other, y| sets_both_at_once(other.write(), y.write())));
    assert!(!fetches(8, |_, y| set_even(1, y.overwrite())));

    assert!(fetches(7, |_, y| fill(1, y.write())));
    assert!(fetches(8, |_, y| set_even(1, y.write())));
    assert!(fetches(8, |_, y| increment(y.write())));
    assert!(fetches(8, |_, y| may_return_first(1, y.write())));
    assert!(fetches(8, |_, y| may_make_no_turn(1, y.write())));
    assert!(fetches(8, |_, y| may_read_first(1, y.write())));
    assert!(fetches(8, |_, y| may_read_in_a_helper(1, y.write())));
    assert!(fetches(8, |other, y| may_set_another(1, other.write(), y.write())));
    assert!(fetches(8, |other, y| sets_the_second(1, Pair::bundle(y.write(), other.write()))));
    assert!(fetches(8, |_, y| sets_one_number(y.write())));
}
