//! Enums and options as values, the ways to match them, and elements that are not plain bits.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::as_rust::as_rust;
use crate::common::{
    cpu_settings, eagerly, everywhere, everywhere_and_on_ranks, expect_error, output,
};

as_rust! {
    tests: variants, discriminants, ways_to_match, let_chains, question_marks, option_methods, changed_in_place, tables;
    shared: {
        const SHAPES: [Figure; 5] = [
            Figure::Dot, Figure::Circle(1.5), Figure::Box { wide: 2, is_filled: true, high: 0.25 }, Figure::Ring(3.0, 7), Figure::Circle(-1.0),
        ];
        const MAYBE: [Option<(u8, Figure)>; 4] = [None, Some((1, Figure::Dot)), Some((2, Figure::Ring(0.5, 2))), None];
    }

    #[derive(Clone, Copy, Debug, PartialEq, Element)]
    #[repr(u8)]
    pub enum Figure {
        Dot,
        Circle(f32),
        Box { wide: u8, is_filled: bool, high: f64 },
        Ring(f32, u16),
    }

    #[derive(Clone, Copy, PartialEq)]
    #[allow(clippy::enum_clike_unportable_variant, reason = "stf is for 64-bit targets")]
    enum Direction {
        Back = -2,
        Still,
        Ahead = 1 << 40,
    }

    #[derive(Clone, Copy)]
    enum Maybe<T> {
        Nothing,
        Just(T),
    }

    pub fn figure(seed: u32) -> Figure {
        match seed % 4 {
            0 => Figure::Dot,
            1 => Figure::Circle(seed as f32 / 8.0),
            2 => Figure::Box { high: seed as f64, is_filled: seed % 3 == 0, wide: seed as u8 % 5 },
            _ => Figure::Ring(seed as f32, seed as u16 % 9),
        }
    }

    impl Figure {
        pub fn size(&self) -> f64 {
            match *self {
                Self::Dot => 0.0,
                Self::Circle(radius) | Self::Ring(radius, 0..=2) if radius > 4.0 => radius as f64,
                Self::Box { is_filled: true, wide: wide @ (1 | 3), high } => wide as f64 * high,
                Self::Box { high, .. } => -high,
                Self::Ring(.., count) => count as f64,
                Self::Circle(_) => 0.5,
            }
        }

        fn grow(&mut self) {
            match self {
                Figure::Circle(radius) | Figure::Ring(radius, _) => *radius *= 2.0,
                Figure::Box { is_filled, .. } => *is_filled = !*is_filled,
                Figure::Dot => *self = Figure::Circle(9.0),
            }
        }
    }

    pub fn variants(seed: u32) -> [f64; 4] {
        let maybe = if seed % 5 < 2 { Maybe::Nothing } else { Maybe::Just(figure(seed / 5)) };
        let inner = match maybe {
            Maybe::Nothing => -1.0,
            Maybe::Just(Figure::Dot) => -2.0,
            Maybe::Just(figure) => figure.size(),
        };
        [figure(seed).size(), inner, (figure(seed) == figure(seed % 8)) as u8 as f64, 0.0]
    }

    pub fn discriminants(seed: u32) -> [f64; 4] {
        let direction = [Direction::Back, Direction::Still, Direction::Ahead][seed as usize % 3];
        [direction as i64 as f64, direction as u8 as f64, (direction == Direction::Still) as u8 as f64, 0.0]
    }

    fn halved(value: u32) -> Option<u32> {
        if value > 0 && value.is_multiple_of(2) { Some(value / 2) } else { None }
    }

    pub fn ways_to_match(seed: u32) -> [f64; 4] {
        let (mut rest, mut steps) = (seed, 0);
        while let Some(half) = halved(rest) {
            (rest, steps) = (half, steps + 1);
        }
        let radius = if let Figure::Circle(radius) = figure(seed) { radius } else if let Some(2) = halved(seed) { -2.0 } else { -1.0 };
        let is_ring = matches!(figure(seed), Figure::Ring(_, count) if count > 3);
        let Figure::Box { mut wide, high, .. } = figure(seed) else {
            return [steps as f64, radius as f64, is_ring as u8 as f64, 0.0];
        };
        wide += 1;
        [steps as f64, radius as f64, wide as f64, high]
    }

    pub fn let_chains(seed: u32) -> [f64; 4] {
        let quarter = if let Some(half) = halved(seed) && half > 10 && let Some(quarter) = halved(half) { quarter } else { 1000 + seed };
        let (mut rest, mut found) = (seed, 0);
        if seed > 20 && let Some(half) = halved(seed) {
            found = half;
        }
        while rest > 5 && let Some(half) = halved(rest) {
            rest = half;
        }
        [quarter as f64, found as f64, rest as f64, 0.0]
    }

    fn eighth(value: u32) -> Option<u32> {
        halved(halved(halved(value)?)?)
    }

    pub fn question_marks(seed: u32) -> [f64; 4] {
        let both = |a: u32, b: u32| Some(halved(a)? + halved(b)?);
        [eighth(seed).unwrap_or(0) as f64, both(seed, seed / 3).unwrap_or(1) as f64, 0.0, 0.0]
    }

    pub fn option_methods(seed: u32) -> [f64; 4] {
        let (mut a, b) = (halved(seed), halved(seed / 3));
        let first = a.map(|x| x * seed).filter(|&x| x % 3 > 0).or(b).map_or(-1.0, |x| x as f64);
        let second = a.and_then(halved).xor(b).or_else(|| Some(seed)).unwrap() + a.zip(b).map_or_else(|| 7, |(a, b)| a - b);
        let flags = [a.is_some(), b.is_none(), a.is_some_and(|x| x > 50), b.is_none_or(|x| x < 9), a.and(b).is_some()];
        let taken = a.take().unwrap_or_default() + a.replace(3).unwrap_or_else(|| 5) + a.expect("it has been replaced");
        let nested = (seed > 9).then(|| halved(seed)).flatten();
        [first, second as f64, flags.iter().fold(0.0, |all, &it| 2.0 * all + it as u8 as f64), (taken + nested.unwrap_or(0)) as f64]
    }

    pub fn changed_in_place(seed: u32) -> [f64; 4] {
        let mut all = [figure(seed), figure(seed + 1)];
        all[seed as usize % 2].grow();
        let first = &mut all[0];
        first.grow();
        [all[0].size(), all[1].size(), 0.0, 0.0]
    }

    pub fn tables(seed: u32) -> [f64; 4] {
        let entry = MAYBE[seed as usize % 4].map_or(-1.0, |(weight, figure)| weight as f64 + figure.size());
        [SHAPES[seed as usize % 5].size(), entry, 0.0, 0.0]
    }
}

use device::{Figure, figure};

#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
#[repr(C)]
enum Tile {
    Wall = 3,
    #[default]
    Floor = 0,
    Door,
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C)]
enum Cell<T> {
    Empty,
    Small(u8),
    Full(T, Tile),
}

/// It has padding after `id` and after `is_live`.
#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C)]
struct Particle {
    id: u16,
    figure: Figure,
    cell: Cell<f64>,
    is_live: bool,
}

#[device]
fn particle(seed: u32) -> Particle {
    let cell = [Cell::Empty, Cell::Small(seed as u8), Cell::Full(seed as f64, Tile::Wall)]
        [seed as usize % 3];
    Particle { id: seed as u16, figure: figure(seed), cell, is_live: seed % 2 == 1 }
}

#[test]
fn enums_bools_and_padded_structs_are_elements_and_parameters() {
    #[kernel]
    fn shift(
        i: Point,
        outside: Particle,
        old: View<Particle>,
        new: ViewMut<Particle>,
        is_open: ViewMut<bool>,
    ) {
        new[i] = if i.index() == 0 { outside } else { old[i.offset(-1)] };
        new[i].is_live ^= is_open[i];
        is_open[i] = matches!(old[i].cell, Cell::Full(_, Tile::Wall)) && old[i].is_live;
    }

    everywhere_and_on_ranks(|flow| {
        let (old, new) = (flow.data((1..=100).map(particle).collect()), flow.unwritten([100]));
        let is_open = flow.data((0..100).map(|at| at % 5 == 0).collect());
        flow.parallel_for(
            100,
            shift(particle(0), &old, new.write(), is_open.rw()).on(flow.all_devices()),
        )?;
        let expected =
            (0..100).map(|at| Particle { is_live: (at % 2 == 1) ^ (at % 5 == 0), ..particle(at) });
        assert_eq!(flow.take(new)?, Vec::from_iter(expected));
        assert_eq!(flow.take(is_open)?, Vec::from_iter((1..=100).map(|at| at % 6 == 5)));
        Ok(())
    });
}

#[test]
fn they_go_through_scratch_memory_and_a_split_kernel_matches_them() {
    #[kernel(split)]
    async fn reverse(
        th: thread_hierarchy![par(2), con(16)],
        wanted: Figure,
        all: Shared<Particle>,
    ) {
        let (block, tile) = (th.inner(), th.inner().scratch::<Particle, 16>());
        let Figure::Ring(_, mut rounds) = wanted else { return };
        while let Some(left) = (rounds > 0).then(|| rounds - 1) {
            tile[block.rank()] = all[th.rank()];
            block.sync().await;
            match tile[15 - block.rank()] {
                Particle { cell: Cell::Small(0..10), .. } => {}
                other => all[th.rank()] = other,
            }
            block.sync().await;
            rounds = left;
        }
        if let Cell::Full(mass, _) = all[th.rank()].cell {
            if mass > 20.0 {
                return;
            }
            all[th.rank()].id = mass as u16 + 1000;
        }
    }

    everywhere(|flow| {
        let all = flow.data((0..32).map(particle).collect());
        flow.launch(reverse(Figure::Ring(0.0, 1), all.rw()))?;
        let expected = (0..32).map(|at| {
            let moved = particle(if (at ^ 15) % 3 == 1 && at ^ 15 < 10 { at } else { at ^ 15 });
            let is_marked = moved.id % 3 == 2 && moved.id <= 20;
            Particle { id: moved.id + 1000 * u16::from(is_marked), ..moved }
        });
        assert_eq!(flow.take(all)?, Vec::from_iter(expected));
        Ok(())
    });
}

#[test]
fn they_are_reduced_and_passed_to_threads() {
    enum Largest {}

    #[device]
    impl Reduction<Figure> for Largest {
        fn identity() -> Figure {
            Figure::Dot
        }

        fn combine(a: Figure, b: Figure) -> Figure {
            if b.size() > a.size() { b } else { a }
        }
    }

    #[kernel]
    fn largest(i: Point, result: Reduce<Largest, Figure>) {
        result.combine(figure(i.index() as u32));
    }

    #[spawnable]
    async fn nested(th: DeviceThread, given: Particle, depth: u32) -> Particle {
        let Some(rest) = (depth > 0).then(|| depth - 1) else { return given };
        Particle {
            is_live: !given.is_live,
            ..th.call(nested(particle(given.id as u32 + 1), rest)).await
        }
    }

    everywhere(|flow| {
        let result = flow.scalar();
        flow.parallel_for(100, largest(result.write()))?;
        assert_eq!(flow.wait(&result)?, figure(78));
        let threads = flow.open(ThreadScope::<()>::new(()))?;
        assert_eq!(threads.spawn(nested(particle(4), 3))?.join()?, particle(7));
        threads.close().wait()
    });
}

#[test]
fn stray_bits_become_values() {
    everywhere(|flow| {
        let (queue, flags, tiles) = (
            flow.queue(flow.device(0)?)?,
            flow.unwritten::<bool, 1>([3]),
            flow.unwritten::<Tile, 1>([3]),
        );
        queue.set_bytes(&flags, 7)?;
        queue.set_bytes(&tiles, 7)?;
        assert_eq!((flow.take(flags)?, flow.take(tiles)?), (vec![true; 3], vec![Tile::Door; 3]));
        assert_eq!(flow.take(queue.allocate::<Tile, 1>([2])?)?, [Tile::Floor; 2]);
        Ok(())
    });
}

/// The `bool` of one variant lies on the number of the other, and the tag is in another word.
#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C)]
enum Overlap {
    Flag(bool),
    Number(u32),
}

#[test]
fn a_race_on_an_enum_gives_only_values() {
    #[kernel]
    fn race(i: Point, cell: Shared<Overlap>, worst: Reduce<op::Max, u32>) {
        for _ in 0..50 {
            cell[0] =
                if i.index() % 2 == 0 { Overlap::Flag(true) } else { Overlap::Number(0xfefe) };
            if let Overlap::Flag(flag) = cell[0] {
                worst.combine([0, 1][flag as usize] + flag as u32);
            }
        }
    }

    everywhere(|flow| {
        let (cell, worst) = (flow.data(vec![Overlap::Number(9)]), flow.scalar());
        flow.parallel_for(2000, race(cell.rw(), worst.write()))?;
        assert_eq!(flow.wait(&worst)?, 2);
        match flow.wait(&cell) {
            Ok(last) => assert!(matches!(last[0], Overlap::Flag(true) | Overlap::Number(_))),
            failure => drop(expect_error(failure, ErrorKind::Race, &["element 0", "Overlap"])),
        }
        Ok(())
    });
}

#[test]
fn check_mode_asks_for_no_padding() {
    #[kernel]
    fn by_fields(i: Point, all: ViewMut<Particle>) {
        let new = particle(i.index() as u32);
        (all[i].id, all[i].figure, all[i].cell, all[i].is_live) =
            (new.id, new.figure, new.cell, new.is_live);
    }

    #[kernel]
    fn sizes(i: Point, all: View<Particle>, out: ViewMut<f64>) {
        let own = all[i];
        out[i] = own.figure.size();
    }

    eagerly(cpu_settings(1, 1).check(1), |flow| {
        let all = flow.unwritten([8]);
        flow.parallel_for(8, by_fields(all.overwrite()))?;
        let found = output(flow, 8, |out| flow.parallel_for(8, sizes(&all, out.write())))?;
        assert_eq!(found, Vec::from_iter((0..8).map(|at| figure(at).size())));
        Ok(())
    });
}

#[test]
fn unwrapping_none_fails_at_the_call() {
    #[kernel]
    fn first_even(i: Point, out: ViewMut<usize>) {
        out[i] = (i.index()..4).find(|it| it % 2 == 0).unwrap();
    }

    let place = format!("enums.rs:{}:", line!() - 3);
    everywhere(move |flow| {
        let result = output(flow, 4, |out| flow.parallel_for(4, first_even(out.write())));
        expect_error(result, ErrorKind::Assertion, &["`unwrap` of `None`", &place]);
        Ok(())
    });
}

#[test]
fn a_renamed_variant_is_refused() {
    use Figure::Circle as Round;

    #[kernel]
    fn radius(i: Point, out: ViewMut<f32>) {
        if let Round(radius) = figure(1) {
            out[i] = radius;
        }
    }

    everywhere(|flow| {
        let result = output(flow, 1, |out| flow.parallel_for(1, radius(out.write())));
        expect_error(result, ErrorKind::Usage, &["`Round`", "variant of `Figure`"]);
        Ok(())
    });
}
