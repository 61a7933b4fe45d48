//! Which part of a shape each owner gets.

use std::collections::BTreeSet;

use fastrand::Rng;
use stf_core::{ErrorKind, Partitioner, Shape};

use crate::common::expect_error;

fn parts(partitioner: Partitioner, range: std::ops::Range<i64>, count: usize) -> Vec<Vec<i64>> {
    let part = |index| partitioner.part(Shape::new(range.clone()), index, count).unwrap();
    (0..count).map(|index| part(index).into_iter().map(|[at]| at).collect()).collect()
}

fn sizes(parts: &[Vec<i64>]) -> Vec<usize> {
    parts.iter().map(Vec::len).collect()
}

#[test]
fn blocked_gives_chunks_of_the_ceiling() {
    let blocked = Partitioner::blocked();
    assert_eq!(sizes(&parts(blocked, 0..10, 4)), [3, 3, 3, 1]);
    assert_eq!(sizes(&parts(blocked, 0..9, 4)), [3, 3, 3, 0]);
    assert_eq!(parts(blocked, 5..15, 3), [5..9, 9..13, 13..15].map(Vec::from_iter));
    assert_eq!(parts(blocked, -4..3, 2), [-4..0, 0..3].map(Vec::from_iter));
}

#[test]
fn cyclic_deals_points_in_turn() {
    let expected = [vec![5, 8, 11, 14], vec![6, 9, 12], vec![7, 10, 13]];
    assert_eq!(parts(Partitioner::cyclic(), 5..15, 3), expected);
}

#[test]
fn tiled_deals_tiles_in_turn() {
    let expected = [vec![0, 1, 2, 3, 12, 13, 14, 15], vec![4, 5, 6, 7, 16, 17], vec![8, 9, 10, 11]];
    assert_eq!(parts(Partitioner::tiled(4), 0..18, 3), expected);
    assert_eq!(sizes(&parts(Partitioner::tiled(8), 0..103, 4)), [31, 24, 24, 24]);
}

#[test]
fn blocked_splits_the_slowest_axis_and_cyclic_the_fastest() {
    let second = |partitioner: Partitioner| -> Vec<_> {
        partitioner.part(Shape::new([2, 2]), 1, 2).unwrap().into_iter().collect()
    };
    assert_eq!(second(Partitioner::blocked()), [[1, 0], [1, 1]]);
    assert_eq!(second(Partitioner::cyclic()), [[0, 1], [1, 1]]);
}

#[test]
fn inner_shrinks_every_axis() {
    assert_eq!(Shape::new([10..100, -10..10]).inner(2), Shape::new([12..98, -8..8]));
    assert!(Shape::new([3, 100]).inner(2).is_empty());
    assert!(Shape::new(10).inner(usize::MAX).is_empty());
}

fn partitioners(rng: &mut Rng, rank: usize, longest_tile: usize) -> Vec<Partitioner> {
    let tiled = Partitioner::tiled(rng.usize(1..=longest_tile));
    let with_axes = |rule: Partitioner| (0..rank).map(move |axis| rule.along(axis)).chain([rule]);
    [Partitioner::blocked(), Partitioner::cyclic(), tiled].into_iter().flat_map(with_axes).collect()
}

fn check_cover<const N: usize>() {
    let mut rng = Rng::with_seed(N as u64);
    for _ in 0..60 {
        let axis = |_| {
            let start = rng.i64(-20..20);
            start..start + rng.i64(0..=20 / N.max(1) as i64)
        };
        let shape = Shape::<N>::new(std::array::from_fn(axis));
        let count = rng.usize(1..8);
        for partitioner in partitioners(&mut rng, N, 5) {
            let mut seen = BTreeSet::new();
            for index in 0..count {
                let part = partitioner.part(shape, index, count).unwrap();
                assert_eq!(part.len(), part.into_iter().count());
                for point in part {
                    assert!(seen.insert(point), "{partitioner} gives {point:?} twice");
                    assert_eq!(partitioner.owner(shape, point, count).unwrap(), index);
                }
            }
            assert!(seen.into_iter().eq(shape), "{partitioner} does not cover {shape}");
        }
        assert_eq!(shape.into_iter().count(), shape.len());
    }
}

#[test]
fn parts_cover_the_shape_once_and_owners_agree() {
    check_cover::<0>();
    check_cover::<1>();
    check_cover::<2>();
    check_cover::<3>();
    check_cover::<4>();
}

#[test]
fn extents_past_two_to_the_32_are_exact() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        let (start, extent) = (rng.i64(-(1 << 50)..1 << 50), rng.i64(1 << 32..1 << 58));
        let shape = Shape::new([start..start + extent, -3..4]);
        let count = rng.usize(1..50);
        for partitioner in partitioners(&mut rng, 2, 1 << 60) {
            let parts = (0..count).map(|index| partitioner.part(shape, index, count).unwrap());
            assert_eq!(parts.clone().map(|part| part.len()).sum::<usize>(), shape.len());
            for (index, part) in parts.enumerate() {
                for point in part.into_iter().take(20) {
                    assert_eq!(partitioner.owner(shape, point, count).unwrap(), index);
                }
            }
        }
    }
}

#[test]
fn a_split_that_makes_no_sense_is_an_error() {
    let (shape, blocked) = (Shape::new(10), Partitioner::blocked());
    expect_error(blocked.part(shape, 0, 0), ErrorKind::Shape, &["0 parts"]);
    expect_error(blocked.part(shape, 2, 2), ErrorKind::Shape, &["no part 2"]);
    expect_error(blocked.along(1).part(shape, 0, 2), ErrorKind::Shape, &["axis 1"]);
    expect_error(Partitioner::tiled(0).part(shape, 0, 2), ErrorKind::Shape, &["tile"]);
    expect_error(blocked.owner(shape, [10], 2), ErrorKind::Shape, &["outside 0..10"]);
    expect_error(blocked.part(Shape::new(usize::MAX), 0, 2), ErrorKind::Resources, &["overflows"]);
}
