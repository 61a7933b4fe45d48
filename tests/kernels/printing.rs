//! Prints from kernel code. Rust's own macros give the expected text.

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Display};
use std::process::Command;
use std::{env, thread};

use stf_core::prelude::*;
use stf_core::{Builder, Cluster, ErrorKind, Machine, Result};

use crate::common::{cpu_settings, eagerly, expect_error, settings};

const MAX_LINES: usize = 4096;

/// What one run of a scenario has written.
#[derive(Debug)]
struct Written {
    out: String,
    err: String,
}

/// Runs the calling test again as a child process, and there `scenario` with each of the `settings`.
/// Returns what each run has written; in the child, nothing.
fn written_with(
    settings: Vec<Builder>,
    scenario: impl Fn(&Flow) -> Result<()> + Clone + Send + 'static,
) -> Vec<Written> {
    const IS_CHILD: &str = "STF_TEST_PRINTS";
    const START: &str = "<run>\n";
    const END: &str = "</run>\n";
    if env::var_os(IS_CHILD).is_some() {
        for (settings, scenario) in settings.into_iter().zip(std::iter::repeat(scenario)) {
            eagerly(settings, move |flow| {
                print!("{START}");
                eprint!("{START}");
                scenario(flow)?;
                print!("{END}");
                eprint!("{END}");
                Ok(())
            });
        }
        return Vec::new();
    }
    let test = thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    let child =
        command.args([&test, "--exact", "--nocapture"]).env(IS_CHILD, "1").output().unwrap();
    let [out, err] = [child.stdout, child.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(child.status.success(), "{err}");
    let [out, err] = [out, err].map(|text| {
        Vec::from_iter(
            text.split(START).skip(1).map(|run| run.split(END).next().unwrap().to_owned()),
        )
    });
    assert_eq!((out.len(), err.len()), (settings.len(), settings.len()));
    out.into_iter().zip(err).map(|(out, err)| Written { out, err }).collect()
}

/// The same on one device and on three, as plans, without splitting, and in check mode.
fn written(scenario: impl Fn(&Flow) -> Result<()> + Clone + Send + 'static) -> Vec<Written> {
    let all = vec![
        settings(1, 2),
        settings(3, 8),
        settings(1, 2).__replay_everything(),
        cpu_settings(1, 2).splitting(false),
        cpu_settings(1, 2).check(1),
    ];
    written_with(all, scenario)
}

/// Requires that each of so many points has printed `expected` of it, in that order. Lines start with `point:`.
#[track_caller]
fn expect_of_each(text: &str, points: usize, expected: impl Fn(usize) -> Vec<String>) {
    let mut found = BTreeMap::<usize, Vec<String>>::new();
    for line in text.lines() {
        let (point, rest) = line.split_once(": ").unwrap();
        found.entry(point.parse().unwrap()).or_default().push(rest.to_owned());
    }
    assert_eq!(found, BTreeMap::from_iter((0..points).map(|point| (point, expected(point)))));
}

#[derive(Clone, Copy, Debug, Element)]
#[repr(C)]
pub struct Body {
    pub position: [f32; 2],
    pub charge: i32,
}

impl Display for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        assert!(self.charge != 13, "an unlucky body");
        write!(f, "<{} at {:?}>", self.charge, self.position)
    }
}

#[device]
impl Body {
    fn recharge(&mut self) {
        println!("{self} {self:?}");
        self.charge += 1;
        println!("{}", self.charge);
    }
}

pub const BODY: Body = Body { position: [0.5, -2.0], charge: -3 };

/// Defines a kernel, and a function that gives the text which Rust makes of the same arguments.
macro_rules! formats {
    (|$($name:ident: $type:ty),*| $(($($format:tt)*))*) => {
        #[kernel]
        fn formats(_: Point<0>, $($name: $type),*) {
            $(println!($($format)*);)*
        }

        fn formatted($($name: $type),*) -> String {
            [$(format!($($format)*) + "\n"),*].concat()
        }
    };
}

formats! {
    |x: f32, y: f64, n: i8, r#type: u64, width: usize, body: Body|
    ("plain {{text}} */ \"größe\" \\")
    ("{x} {y} {n} {type} {}", n < 0)
    ("{1} {0} {} {named} {named:?}", n, x, named = y * 2.0)
    ("{x:8.3}|{y:<+12.2e}|{n:#x}|{n:#010b}|{type:^#24X}|{x:é>9}|{n:}>5}")
    ("{x:width$}|{y:.width$}|{:.*}|{:3$}|{n:0width$}", 2, x, n, 6)
    ("{:?} {:?} {:?} {:?}", -0.0 * x, f32::NAN * x, y / 0.0, f64::MIN_POSITIVE / y)
    ("{:?} {:?} {:5.1?} {:?}", (n, (x, true)), [[n; 2]; 3], [x; 40], ())
    ("{body} {body:?} {body:#?} {BODY} {}", &body.charge)
    ("{} {} {:?}", 5, 2.5, [1, 2])
    ("{:>6}{}{}", "text", '!', stringify!(a + b))
    (concat!("{}", "-{}"), n, i64::MIN)
}

#[test]
fn a_format_string_means_what_it_does_in_rust() {
    let runs = written(|flow| {
        flow.parallel_for((), formats(1.25e-3, 6.02e23, -7, u64::MAX, 9, BODY))?.wait()
    });
    for Written { out, err } in runs {
        assert_eq!(out, formatted(1.25e-3, 6.02e23, -7, u64::MAX, 9, BODY));
        assert_eq!(err, "");
    }
}

#[device]
fn next(counter: &mut u32) -> u32 {
    *counter += 1;
    println!("at {counter}");
    *counter
}

#[device]
fn halved<T: Real>(value: T) -> T {
    assert_ne!(value, 0, "of {value:.1}");
    assert_ne!(-1, value);
    assert_ne!(0.25, value);
    eprintln!("{value:?}");
    value / 2.0
}

#[test]
fn arguments_are_evaluated_once_and_in_order() {
    #[kernel]
    fn chatter(_: Point<0>, mut body: Body) {
        let mut counter = 0;
        print!("{1} {0} {1}", next(&mut counter), next(&mut counter));
        println!();
        assert_eq!(next(&mut counter), 3, "{}", next(&mut counter));
        assert!(counter == 3, "{}", next(&mut counter));
        body.recharge();
        eprint!("{} {}", halved(1.0_f32), halved(0.1_f64));
        eprintln!();
    }

    for Written { out, err } in written(|flow| flow.parallel_for((), chatter(BODY))?.wait()) {
        assert_eq!(out, format!("at 1\nat 2\n2 1 2\nat 3\n{BODY} {BODY:?}\n-2\n"));
        assert_eq!(err, "1.0\n0.1\n0.5 0.05\n");
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(i8)]
enum Cell {
    Empty = -1,
    Wall { is_warm: bool, height: f64 },
    Gas(u16, [f32; 2]),
}

const CELLS: [Cell; 3] =
    [Cell::Empty, Cell::Wall { is_warm: true, height: 2.5 }, Cell::Gas(7, [0.5; 2])];

#[test]
fn enums_are_formatted_by_their_variant_also_in_closures() {
    #[device]
    fn twice(action: impl Fn(usize)) {
        action(0);
        action(1);
    }

    #[kernel]
    fn survey(_: Point<0>, cells: View<Cell>) {
        for (at, cell) in cells.iter().enumerate() {
            println!("{cell:?} {:?} {at}", if at == 1 { None } else { Some((at, *cell)) });
        }
        let mut counts = [1, 2];
        for count in counts.iter_mut() {
            *count += 1;
            println!("{count}");
        }
        let show = |cell: Cell| println!("{cell:?} {counts:?}");
        show(cells[0]);
        twice(|at| println!("{at} {}", counts[at]));
        assert_eq!(Cell::Empty, cells[0]);
        assert_eq!(Some(cells[1]), None, "{}", matches!(cells[2], Cell::Gas(..)));
    }

    let [empty, wall, gas] = CELLS;
    let runs = written(move |flow| {
        let failed = flow.parallel_for((), survey(&flow.data(CELLS.to_vec())))?.wait();
        let text = format!("failed: true\n  left: Some({wall:?})\n right: None");
        expect_error(failed, ErrorKind::Assertion, &[&text]);
        Ok(())
    });
    for Written { out, .. } in runs {
        let cells = format!(
            "{empty:?} Some((0, {empty:?})) 0\n{wall:?} None 1\n{gas:?} Some((2, {gas:?})) 2\n"
        );
        assert_eq!(out, cells + "2\n3\nEmpty [2, 3]\n0 2\n1 3\n");
    }
}

#[test]
fn a_point_shows_its_coordinates() {
    // Without the print, its shape could be taken as one long row.
    #[kernel]
    fn locate(i: Point<2>, y: ViewMut<u32, 2>) {
        y[i] += 1;
        println!("{:?}", (i.offset([0, 0]), y[i]));
    }

    #[kernel]
    fn neighbours(i: Point) {
        println!("{i:3} {}", i.offset(-5));
    }

    let runs = written(|flow| {
        flow.parallel_for([3, 40], locate(flow.array([3, 40], vec![0; 120])?.rw()))?.wait()?;
        flow.parallel_for(2..3, neighbours())?.wait()
    });
    for Written { out, .. } in runs {
        let mut lines = Vec::from_iter(out.lines());
        assert_eq!(lines.pop(), Some("  2 -3"));
        let mut expected =
            Vec::from_iter((0..120).map(|at| format!("{:?}", ([at / 40, at % 40], 1))));
        lines.sort_unstable();
        expected.sort_unstable();
        assert_eq!(lines, expected);
    }
}

#[test]
fn each_print_is_one_piece() {
    #[kernel]
    fn stanza(i: Point) {
        println!("{i}\n{i}\n{:?}", [i.index(); 20]);
    }

    for Written { out, .. } in written(|flow| flow.parallel_for(1500, stanza())?.wait()) {
        let lines = Vec::from_iter(out.lines());
        assert_eq!(lines.len(), 3 * 1500);
        for stanza in lines.chunks(3) {
            let point: usize = stanza[0].parse().unwrap();
            assert_eq!(stanza[1..], [stanza[0], &format!("{:?}", [point; 20])]);
        }
    }
}

#[device]
fn collatz_turns(point: usize) -> u32 {
    let (mut value, mut turns) = (point + 1, 0);
    while value != 1 {
        value = if value % 2 == 0 { value / 2 } else { 3 * value + 1 };
        turns += 1;
    }
    turns
}

#[device]
#[derive(Clone, Copy)]
pub struct Loud(pub usize);

#[device]
impl Loud {
    /// The macros take methods of these two names to have no effect.
    fn len(self) -> usize {
        println!("{}: len", self.0);
        3
    }

    pub fn index(self) -> usize {
        assert_ne!(self.0, 5, "in `index`");
        self.0
    }
}

#[test]
fn loops_that_could_run_in_vectors_print_each_turn_once() {
    #[kernel]
    fn counted(i: Point, x: View<f32>, y: ViewMut<f32>) {
        let len = Loud(i.index()).len();
        for turn in 0..x.len() {
            y[i] += x[turn] * len as f32;
            println!("{i}: {turn} {}", y[i]);
        }
    }

    #[kernel]
    fn open_ended(i: Point, y: ViewMut<f32>) {
        println!("{i}: before");
        y[i] = collatz_turns(i.index()) as f32;
        let mut left = i.index() % 3;
        while left > 0 {
            println!("{i}: {left}");
            left /= 2;
        }
        println!("{i}: {}", y[i]);
    }

    let runs = written(|flow| {
        let (x, y) = (flow.data(vec![1.0; 3]), flow.data(vec![0.0; 601]));
        flow.parallel_for(601, counted(&x, y.rw()))?;
        flow.parallel_for(601, open_ended(y.rw()))?.wait()
    });
    for Written { out, .. } in runs {
        expect_of_each(&out, 601, |point| {
            let first = ["len", "0 3", "1 6", "2 9", "before"].iter();
            let lines = first.chain(&["2", "1"][2 - point % 3..]).map(|line| line.to_string());
            lines.chain([collatz_turns(point).to_string()]).collect()
        });
    }
}

#[test]
fn each_thread_of_a_launch_prints_around_its_waits() {
    #[kernel(split)]
    async fn rounds(th: thread_hierarchy![par(3), con(32)], rounds: usize) {
        let (block, rank) = (th.inner(), th.rank());
        let tile = block.scratch::<usize, 32>();
        for round in 0..rounds {
            tile[block.rank()] = rank + round;
            // All threads agree on this, and yet each has to print it.
            eprintln!("{round}");
            block.sync().await;
            assert_eq!(tile[0] + block.rank(), rank + round, "in round {round}");
            println!("{rank}: {} {}", tile[31], block.warp().shuffle(rank, 1).await);
            block.sync().await;
        }
    }

    for Written { out, err } in written(|flow| flow.launch(rounds(2))?.wait()) {
        expect_of_each(&out, 96, |rank| {
            let first = rank / 32 * 32;
            Vec::from_iter((0..2).map(|round| format!("{} {}", first + 31 + round, first + 1)))
        });
        assert_eq!([err.matches("0\n").count(), err.matches("1\n").count()], [96, 96]);
    }
}

#[spawnable]
async fn count_down(th: DeviceThread<Shared<u32>>, from: u32, repeats: u32) {
    for _ in 0..repeats {
        println!("enter {from}");
    }
    assert!(from < 50, "{:?} is too far", [from; 20]);
    if from > 0 {
        th.spawn(count_down(from - 1, repeats)).join().await;
    }
    println!("leave {from}");
}

fn run_count_down(flow: &Flow, from: u32, repeats: u32) -> Result<()> {
    let threads = flow.open(ThreadScope::new(flow.data(vec![0_u32]).rw()))?;
    let joined = threads.spawn(count_down(from, repeats))?.join();
    threads.close().wait().and(joined)
}

#[test]
fn spawned_threads_print_within_the_limit_of_their_scope() {
    let runs = written(|flow| {
        run_count_down(flow, 1, 1)?;
        let text = format!("assertion failed: {:?} is too far at ", [50; 20]);
        expect_error(run_count_down(flow, 50, 1), ErrorKind::Assertion, &[&text, "`count_down`"]);
        run_count_down(flow, 1, 3000)?;
        flow.wait_all()
    });
    for Written { out, err } in runs {
        let rest = out.strip_prefix("enter 1\nenter 0\nleave 0\nleave 1\nenter 50\n").unwrap();
        assert_eq!(rest, "enter 1\n".repeat(3000) + &"enter 0\n".repeat(MAX_LINES - 3000));
        assert_eq!(err, notice("a scope of threads", 6002 - MAX_LINES));
    }
}

fn notice(who: &str, dropped: usize) -> String {
    format!(
        "stf: {who} has reached the limit of 4096 lines for a task; prints dropped: {dropped}\n"
    )
}

#[test]
fn each_task_has_a_limit_and_says_how_much_it_dropped() {
    #[kernel]
    fn flood(i: Point) {
        println!("{i}");
    }

    // It has 32 numbers, and so counts as three lines.
    #[kernel]
    fn wide(i: Point) {
        println!("{:?}", [i.index() as u8; 32]);
    }

    let runs = written(|flow| {
        for points in [100_000, MAX_LINES, MAX_LINES + 1] {
            flow.parallel_for(points, flood())?.wait()?;
        }
        flow.parallel_for(2000, wide())?.wait()?;
        flow.parallel_for(3, flood())?.wait()
    });
    for Written { out, err } in runs {
        assert_eq!(out.lines().count(), 3 * MAX_LINES + MAX_LINES / 3 + 3);
        let dropped =
            [("`flood`", 100_000 - MAX_LINES), ("`flood`", 1), ("`wide`", 2000 - MAX_LINES / 3)];
        assert_eq!(err, dropped.map(|(who, prints)| notice(who, prints)).concat());
    }
}

#[test]
fn a_task_that_fails_has_printed_by_the_time_its_wait_returns() {
    #[kernel]
    fn last_words(i: Point, y: ViewMut<u32>) {
        println!("dividing by {}", y[i]);
        y[i] = 1 / y[i];
    }

    let runs = written(|flow| {
        let y = flow.data(vec![0]);
        let failing = flow.parallel_for(1, last_words(y.rw()))?;
        let skipped = flow.parallel_for(1, last_words(y.rw()))?;
        expect_error(failing.wait(), ErrorKind::Arithmetic, &["by zero"]);
        println!("waited");
        expect_error(skipped.wait(), ErrorKind::Poisoned, &[]);
        Ok(())
    });
    runs.iter().for_each(|run| assert_eq!(run.out, "dividing by 0\nwaited\n"));
}

#[test]
fn a_plan_prints_once_for_each_point_of_each_turn() {
    #[kernel]
    fn copy_aloud(i: Point, x: View<u32>, out: ViewMut<u32>) {
        out[i] = x[i];
        println!("{i}: {}", x[i]);
    }

    #[kernel]
    fn grow(i: Point, x: View<u32>, out: ViewMut<u32>) {
        out[i] = x[i.offset(-1)].max(x[i.offset(1)]) + 1;
    }

    // There are more turns than a GPU has logs.
    let runs = written_with(vec![settings(1, 2).__tiny_strips(256, 1 << 20)], |flow| {
        let x = flow.data(vec![0; 500]);
        let plan = flow.record(|| {
            let between = flow.unwritten([500]);
            flow.parallel_for(500, copy_aloud(&x, between.write()))?;
            flow.parallel_for(500, grow(between.clamped(), x.write()))
        })?;
        assert!(plan.explain().to_string().contains("it prints"), "{}", plan.explain());
        flow.run(&plan.repeat(40)?)?.wait()
    });
    for Written { out, .. } in runs {
        expect_of_each(&out, 500, |_| (0..40).map(|turn| turn.to_string()).collect());
    }
}

#[test]
fn a_kernel_with_remote_accesses_prints() {
    #[kernel]
    fn peek(_th: thread_hierarchy![con(1)], own: Remote<u64>) {
        println!("{} of {}", own.get(0), own.ranks());
    }

    let runs = written_with(vec![settings(1, 2)], |flow| {
        flow.launch(peek(flow.symmetric(vec![7]).remote()))?.wait()
    });
    runs.iter().for_each(|run| assert_eq!(run.out, "7 of 1\n"));
}

#[kernel]
fn announce(i: Point, y: ViewMut<u32>) {
    y[i] = 1;
    println!("{i}: here");
}

#[test]
fn the_ranks_of_a_cluster_print_each_point_once_and_a_dry_run_none() {
    let runs = written_with(vec![cpu_settings(1, 1)], |_| {
        let submit = |flow: &Flow| {
            let y = flow.unwritten([300]);
            flow.spread(&y)?;
            flow.parallel_for(300, announce(y.write()))
        };
        Cluster::threads(3).settings(|_| settings(1, 2)).run(|flow| submit(flow)?.wait())?;
        Machine::h100s(1).dry_run(|flow| (0..40).try_for_each(|_| submit(flow).map(drop)))?;
        Ok(())
    });
    runs.iter().for_each(|run| expect_of_each(&run.out, 300, |_| vec!["here".to_owned()]));
}

#[test]
fn device_code_that_the_host_calls_prints_without_a_limit() {
    let runs = written_with(vec![cpu_settings(1, 1)], |_| {
        (0..5000).for_each(|mut counter| _ = next(&mut counter));
        Ok(())
    });
    runs.iter().for_each(|run| assert_eq!((run.out.lines().count(), &*run.err), (5000, "")));
}
