//! Generated kernels give the same results and errors with and without the interior loop. Check mode
//! has none, and is the reference.

use stf_core::prelude::*;
use stf_core::{Bounded, ErrorKind, Kernel, Result, Work};

use crate::common::{cpu_settings, everywhere, expect_error, settings, within_timeout};
use crate::output;

const STEPS: [i64; 4] = [0, -1, 2, 1];
const GRID: [usize; 2] = [9, 37];

#[derive(Clone, Copy, Bundle)]
struct Arrays {
    grid: View<u64, 2>,
    line: View<u64>,
    short: View<u64>,
}

#[device]
fn shifted(index: i64, by: i64) -> i64 {
    if by > 2 {
        return index - by;
    }
    index + 1
}

#[device]
fn read(view: View<u64, 2>, index: [i64; 2]) -> u64 {
    view[index]
}

#[device]
fn peek(value: &u64) -> u64 {
    *value
}

#[device]
fn read_and_move(view: View<u64>, index: &mut i64, by: i64) -> u64 {
    if *index < 0 || *index >= view.len() as i64 {
        return 0;
    }
    *index += by;
    view[[*index]]
}

#[device]
fn advance(index: &mut i64) {
    *index += 3;
}

/// Its fields have three sizes.
#[device]
#[derive(Clone, Copy)]
struct Mixed {
    is_odd: bool,
    count: u16,
    mean: f64,
}

#[device]
fn mixed_of(x: i64) -> Mixed {
    Mixed { is_odd: false, count: x as u16, mean: 0.5 }
}

#[device]
impl Mixed {
    fn absorb(&mut self, value: u64) {
        self.count += self.is_odd as u16;
        (self.is_odd, self.mean) = (value % 2 == 1, 0.5 * (self.mean + (value % 999) as f64));
    }
}

#[device]
fn window(view: View<u64, 2>, centre: Coord<2>, reach: i64, mut sum: u64) -> u64 {
    if reach == 0 {
        return 7;
    }
    for by in -reach..=reach {
        sum = sum * 3 + view[centre.offset([0, by])];
    }
    sum
}

/// The flow that is tested, and the reference. Each has three devices.
type Flows = [Flow; 2];

/// How many runs have had each kind of outcome.
#[derive(Debug, Default)]
struct Seen {
    borders: usize,
    failures_beside_an_interior: usize,
    without_interior: usize,
    in_lockstep: usize,
}

fn is_on_gpus() -> bool {
    std::env::var_os("STF_TEST_GPUS").is_some()
}

/// Most lie around the arrays' ends. The others make arithmetic wrap around.
fn number(random: &mut fastrand::Rng) -> i64 {
    match random.u8(..10) {
        0 => [i64::MIN, i64::MAX, 1 << 62, 1 << 32, 256][random.usize(..5)],
        1 => random.i64(-40..40),
        _ => random.i64(-2..4),
    }
}

fn bounded<'a, const N: usize>(
    data: &'a Data<u64, N>,
    random: &mut fastrand::Rng,
) -> Bounded<'a, u64, N> {
    let all = [Boundary::None, Boundary::Periodic, Boundary::Clamped, Boundary::Mirrored];
    match random.u8(..4) {
        0 | 1 => data.boundary([Boundary::None; N]),
        2 => data.boundary([(); N].map(|()| all[random.usize(..4)])),
        _ => data.boundary([(); N].map(|()| all[random.usize(..4)])).constant(77),
    }
}

type Bind<'a, K> =
    &'a mut dyn FnMut([i64; 3], Bundled<Arrays>, &Data<u64, 2>, &Data<f32, 0>) -> Work<K>;

fn compare<K: Kernel<Thread = Point<2>>>(
    text: &str,
    bind: Bind<'_, K>,
    flows: &Flows,
    seen: &mut Seen,
) -> Result<()> {
    let is_on_gpus = is_on_gpus();
    for seed in 0..60 {
        let mut explanation = String::new();
        let [found, expected] = flows.each_ref().map(|flow| {
            let random = &mut fastrand::Rng::with_seed(seed);
            let grid = flow.array(GRID, (0..333).map(|at| at * 37 % 101).collect())?;
            let (line, short) = (flow.data((100..440).collect()), flow.data((0..12).collect()));
            let (out, total) = (flow.array(GRID, vec![0; 333])?, flow.scalar());
            let (shape, numbers) = (
                GRID.map(|it| random.usize(..3)..it - random.usize(..3)),
                [(); 3].map(|()| number(random)),
            );
            let (mut read, is_spread) =
                (bounded(&grid, random), !is_on_gpus && random.u8(..3) == 0);
            if is_spread {
                read = read.halo(random.usize(..4));
            }
            let short = if is_on_gpus { short.clamped() } else { bounded(&short, random) };
            let work =
                bind(numbers, Arrays::bundle(read, bounded(&line, random), short), &out, &total);
            explanation = work.explain(shape.clone()).to_string();
            let place = if is_spread { flow.all_devices() } else { flow.device(0)? };
            flow.parallel_for(shape, work.on(place))?.wait()?;
            let total = flow.wait(&total)?;
            Ok((flow.take(out)?, if is_on_gpus { 0 } else { total.to_bits() }))
        });
        let cause = |outcome: Result<_>| outcome.map_err(|error| error.to_string());
        let (found, expected) = (cause(found), cause(expected));
        assert_eq!(found, expected, "seed {seed}: {text}\n{explanation}");
        let has_interior = !explanation.contains("interior: none");
        seen.borders +=
            usize::from(has_interior && found.is_ok() && !explanation.contains("has 0 points"));
        seen.failures_beside_an_interior += usize::from(has_interior && found.is_err());
        seen.in_lockstep +=
            usize::from(found.is_ok() && explanation.contains("with the points in lockstep"));
        seen.without_interior += usize::from(!has_interior);
    }
    Ok(())
}

#[test]
fn generated_kernels_agree_with_the_checked_loop() {
    within_timeout(|| {
        let flows = [settings(3, 2).build()?, cpu_settings(3, 1).check(1).build()?];
        let mut seen = Seen::default();
        // Each variant of a kernel takes the simulated driver a second to compile.
        let count = if is_on_gpus() { 8 } else { usize::MAX };
        generated::compare_all(count, &flows, &mut seen)?;
        let least = seen.borders.min(seen.failures_beside_an_interior).min(seen.without_interior);
        assert!(least > 0, "{seen:?}");
        Ok(())
    });
}

#[test]
fn generated_kernels_in_lockstep_agree_with_the_checked_loop() {
    within_timeout(|| {
        let flows = [cpu_settings(3, 2).build()?, cpu_settings(3, 1).check(1).build()?];
        let mut seen = Seen::default();
        counted_loops::compare_all(usize::MAX, &flows, &mut seen)?;
        assert!(seen.in_lockstep > 30, "{seen:?}");
        Ok(())
    });
}

#[device]
fn guarded(index: &mut usize, x: View<u64>) -> u64 {
    match *index {
        at if at >= x.len() => 0,
        _ if {
            *index = 100;
            false
        } =>
        {
            1
        }
        at => x[at],
    }
}

#[kernel]
fn saturated_length(i: Point, side: usize, long: View<u64>, _: View<u64>, y: ViewMut<u64>) {
    y[i] = long[Shape::new([side, side]).len() - side * side];
}

#[kernel]
fn view_that_changes(i: Point, _: usize, long: View<u64>, short: View<u64>, y: ViewMut<u64>) {
    let mut view = long;
    y[i] = view[0]
        + peek(
            &view[{
                view = short;
                7
            }],
        );
}

#[kernel]
fn guard_that_assigns(i: Point, _: usize, long: View<u64>, _: View<u64>, y: ViewMut<u64>) {
    let mut index = i.index();
    y[i] = guarded(&mut index, long);
}

#[test]
fn misleading_indices_keep_their_checks() {
    everywhere(|flow| {
        let (long, short) = (flow.data(vec![0; 8]), flow.data(vec![0; 2]));
        macro_rules! expect {
            ($($kernel:ident: $cause:literal;)*) => {$(
                let run = |y: &_| flow.parallel_for(4, $kernel(1 << 32, &long, &short, Data::write(y)));
                expect_error(output(flow, 4, run), ErrorKind::Index, &[$cause]);
            )*};
        }
        expect! {
            saturated_length: "index -1 is";
            view_that_changes: "index 7 is";
            guard_that_assigns: "index 100 is";
        }
        Ok(())
    });
}

#[kernel]
fn add_pointwise(i: Point<3>, scale: View<u64, 0>, x: View<u64, 3>, y: ViewMut<u64, 3>) {
    y[i] += scale[()] * x[i];
}

/// An optimised build takes some of these as one long row.
#[test]
fn short_rows_get_their_own_elements() {
    everywhere(|flow| {
        let (scale, extents) = (flow.value(2), [3000, 5, 3]);
        for (wider, shape) in [
            (0, [0..3000, 0..5, 0..3]),
            (0, [7..2990, 0..5, 0..3]),
            (0, [0..3000, 1..5, 0..3]),
            (1, [0..3000, 0..5, 0..3]),
        ] {
            let columns = 3 + wider;
            let x = flow.array([3001, 5, columns], (0..15_005 * columns as u64).collect())?;
            let (y, shape) = (flow.array(extents, vec![1; 45_000])?, Shape::new(shape));
            flow.parallel_for(shape, add_pointwise(&scale, &x, y.rw()))?;
            let expected = |at @ [a, b, c]: [i64; 3]| {
                1 + if shape.contains(at) {
                    2 * ((a * 5 + b) * columns as i64 + c) as u64
                } else {
                    0
                }
            };
            assert!(flow.wait(&y)?.into_iter().eq(y.shape().into_iter().map(expected)), "{shape}");
        }
        Ok(())
    });
}

#[allow(unused, clippy::all, reason = "the code is random")]
mod generated {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/points.rs"));
}

#[allow(unused, clippy::all, reason = "the code is random")]
mod counted_loops {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/counted_loops.rs"));
}
