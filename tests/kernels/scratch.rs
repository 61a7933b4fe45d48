//! Scratch memory: its axes, its sizes, and what it holds before a kernel writes it.

use stf_core::prelude::*;
use stf_core::{Cluster, ErrorKind, Result};

use crate::common::{
    cpu_settings, eagerly, everywhere, everywhere_and_on_ranks, expect_error, mixed_settings, on,
    outcome_within_timeout, settings,
};
use crate::output;

#[test]
fn scratch_memory_never_shows_an_earlier_task() {
    /// Notes what both kinds of scratch memory hold, and then leaves something else there.
    #[kernel]
    async fn peek(th: thread_hierarchy![con(2), con(3)], out: Shared<[u8; 2]>) {
        let block = th.inner();
        let (of_grid, of_block) = (th.scratch::<u8, 6>(), block.member_scratch::<u8>());
        out[th.rank()] = [of_grid[th.rank()], of_block[block.rank()]];
        (of_grid[th.rank()], of_block[block.rank()]) = (9, 9);
        block.sync().await;
    }
    everywhere(|flow| {
        for _ in 0..6 {
            assert_eq!(output(flow, 6, |out| flow.launch(peek(out.rw())))?, [[0; 2]; 6]);
        }
        Ok(())
    });
}

#[test]
fn dynamic_scratch_memory_never_shows_an_earlier_task() {
    #[kernel]
    async fn peek(th: thread_hierarchy![con(2), con(3)], seen: Reduce<op::Max, u32>) {
        let block = th.inner();
        let of_grid = th.dynamic_scratch::<u8, 2>();
        let of_block = block.dynamic_scratch::<[u8; 3], 2>();
        for at in th.partition(of_grid.shape()) {
            seen.combine(of_grid[at] as u32);
            of_grid[at] = 9;
        }
        for at in block.partition(of_block.shape()) {
            seen.combine(of_block[at][2] as u32);
            of_block[at] = [9; 3];
        }
        th.sync().await;
    }
    everywhere(|flow| {
        let seen = flow.scalar();
        for extents in [[9, 11], [7, 3], [9, 11], [1, 1]] {
            flow.launch(peek(seen.write()).dynamic_scratch(extents))?;
            assert_eq!(flow.wait(&seen)?, 0);
        }
        Ok(())
    });
}

/// Transposes the tile of `x` whose first row is `top`.
#[device]
async fn transpose_through(
    block: thread_hierarchy![.., con],
    tile: Scratch<u32, 2>,
    top: usize,
    x: View<u32, 2>,
    out: Shared<u32, 2>,
) {
    for at in block.partition(tile.shape()) {
        tile[at] = x[at.offset([top, 0])];
    }
    block.sync().await;
    let [rows, columns] = tile.extents();
    for at in block.partition([columns, rows]) {
        let [column, row] = at.coords();
        out[at.offset([0, top])] = tile[[row, column]];
    }
}

/// Checks that `submit` transposes an array with those extents.
fn transposes(
    flow: &Flow,
    [rows, columns]: [usize; 2],
    submit: impl FnOnce(&Data<u32, 2>, &Data<u32, 2>) -> Result<stf_core::Handle>,
) -> Result<()> {
    let x = flow.array([rows, columns], (0..(rows * columns) as u32).collect())?;
    let out = flow.array([columns, rows], vec![0; rows * columns])?;
    submit(&x, &out)?;
    let expected = (0..rows * columns).map(|at| (at % rows * columns + at / rows) as u32);
    assert_eq!(flow.take(out)?, Vec::from_iter(expected));
    Ok(())
}

#[kernel(split)]
async fn padded_tiles(
    th: thread_hierarchy![par(_, _), con(4, 4)],
    x: View<u32, 2>,
    out: Shared<u32, 2>,
) {
    let block = th.inner();
    let tile = block.scratch_2d::<u32, 4, 5>();
    let ([down, across], [row, column]) = (th.coords(), block.coords());
    tile[[row, column]] = x[[4 * down + row, 4 * across + column]];
    block.sync().await;
    out[[4 * across + row, 4 * down + column]] = tile[[column, row]];
}

#[kernel(split)]
async fn dynamic_tiles(
    th: thread_hierarchy![par(_), con(8)],
    x: View<u32, 2>,
    out: Shared<u32, 2>,
) {
    let tile = th.inner().dynamic_scratch();
    transpose_through(th.inner(), tile, th.rank_at(0) * tile.extents()[0], x, out).await;
}

#[test]
fn a_tile_has_two_axes() {
    #[kernel(split)]
    async fn by_helper(
        th: thread_hierarchy![par(2), con(8)],
        x: View<u32, 2>,
        out: Shared<u32, 2>,
    ) {
        let tile = th.inner().scratch_2d::<u32, 3, 7>();
        transpose_through(th.inner(), tile, th.rank_at(0) * 3, x, out).await;
    }
    everywhere_and_on_ranks(|flow| {
        transposes(flow, [8, 12], |x, out| flow.launch(padded_tiles(x, out.rw()).widths([2, 3])))?;
        transposes(flow, [6, 7], |x, out| flow.launch(by_helper(x, out.rw())))
    });
}

#[test]
fn each_launch_gives_its_own_extents() {
    everywhere_and_on_ranks(|flow| {
        // The largest is too large for the stack of a split block.
        for [rows, columns] in [[3, 5], [5, 3], [1, 1], [0, 4], [4, 0], [70, 61], [3, 5]] {
            transposes(flow, [3 * rows, columns], |x, out| {
                flow.launch(dynamic_tiles(x, out.rw()).widths([3]).dynamic_scratch([rows, columns]))
            })?;
        }
        Ok(())
    });
}

#[test]
fn buffers_of_all_kinds_have_memory_of_their_own() {
    #[device]
    fn counters(block: thread_hierarchy![.., con]) -> Scratch<u32> {
        block.dynamic_scratch()
    }
    #[kernel]
    async fn mix(th: thread_hierarchy![con(2), con(_)], sum: Reduce<op::Add, u64>) {
        let block = th.inner();
        let (bytes, tile) = (block.dynamic_scratch::<u8, 1>(), block.scratch_2d::<u16, 2, 3>());
        let (own, of_grid) = (block.member_scratch::<u64>(), th.dynamic_scratch::<u64, 1>());
        let counts = counters(block);
        for at in block.partition(bytes.len()) {
            (bytes[at], counts[at]) = (1, 0);
        }
        for at in block.partition(tile.shape()) {
            tile[at] = 10;
        }
        for at in th.partition(of_grid.shape()) {
            of_grid[at] = 1000;
        }
        own[block.rank()] = 100;
        th.sync().await;
        counts[bytes.len() - 1].fetch_add(10_000);
        block.sync().await;
        for at in 0..bytes.len() {
            sum.combine(bytes[at] as u64 + of_grid[at] + counts[at] as u64);
        }
        sum.combine(tile[[1, 2]] as u64 + own[0]);
    }
    everywhere(|flow| {
        let sum = flow.scalar();
        for len in [1, 17, 40] {
            flow.launch(mix(sum.write()).widths([5]).dynamic_scratch([len]))?;
            assert_eq!(flow.wait(&sum)?, 10 * (len as u64 * 1001 + 50_110));
        }
        Ok(())
    });
}

#[test]
fn a_buffer_tells_its_size() {
    #[kernel]
    fn measure(th: thread_hierarchy![con(1)], out: Shared<[usize; 5]>) {
        let (cube, tile) = (th.dynamic_scratch::<u8, 3>(), th.scratch_2d::<u8, 0, 6>());
        let ([a, b, c], [rows, columns]) = (cube.extents(), tile.shape().extents());
        out[0] = [a, b, c, cube.len(), cube.is_empty() as usize];
        out[1] = [rows, columns, tile.len(), tile.is_empty() as usize, cube.shape().len()];
    }
    everywhere(|flow| {
        let sizes =
            output(flow, 2, |out| flow.launch(measure(out.rw()).dynamic_scratch([2, 3, 4])));
        assert_eq!(sizes?, [[2, 3, 4, 24, 0], [0, 6, 0, 1, 24]]);
        Ok(())
    });
}

#[test]
fn each_axis_is_checked() {
    #[kernel]
    async fn reach(
        th: thread_hierarchy![par(2), con(4)],
        is_dynamic: bool,
        row: usize,
        first: usize,
    ) {
        let (block, t) = (th.inner(), th.inner().rank());
        let (fixed, dynamic) = (block.scratch_2d::<u8, 3, 5>(), block.dynamic_scratch::<u8, 2>());
        block.sync().await;
        if is_dynamic {
            dynamic[[row, first + t]] = 1;
        } else {
            fixed[[row, first + t]] = 1;
        }
    }
    everywhere(|flow| {
        for is_dynamic in [false, true] {
            let run = |row, first| {
                flow.launch(reach(is_dynamic, row, first).dynamic_scratch([3, 5]))?.wait()
            };
            run(2, 1)?;
            // That position is inside the buffer.
            expect_error(run(0, 2), ErrorKind::Index, &["index 5", "axis 1"]);
            expect_error(run(3, 0), ErrorKind::Index, &["index 3", "axis 0"]);
            expect_error(run(1 << 32, 0), ErrorKind::Index, &["axis 0"]);
        }
        Ok(())
    });
}

/// The launch's extents decide whether its index is in bounds.
#[kernel]
fn touch(th: thread_hierarchy![par(_), con(_)]) {
    let block = th.inner();
    block.dynamic_scratch::<u64, 2>()[[1, block.rank()]] = 1;
}

#[test]
fn a_proof_for_one_size_does_not_serve_another() {
    everywhere(|flow| {
        let run = |extents| flow.launch(touch().widths([9, 4]).dynamic_scratch(extents))?.wait();
        run([2, 4])?;
        for extents in [[4, 2], [2, 3], [1, 9], [0, 0]] {
            expect_error(run(extents), ErrorKind::Index, &["`touch`"]);
        }
        run([2, 4])
    });
}

#[test]
fn buffers_keep_their_extents_when_they_are_swapped() {
    #[device]
    fn exchange(a: &mut Scratch<u8, 2>, b: &mut Scratch<u8, 2>) {
        (*a, *b) = (*b, *a);
    }
    #[kernel]
    fn swap(th: thread_hierarchy![con(4)], turns: u8) {
        let (mut a, mut b) = (th.scratch_2d::<u8, 2, 4>(), th.dynamic_scratch::<u8, 2>());
        for _ in 0..turns {
            exchange(&mut a, &mut b);
        }
        a[[1, th.rank()]] = 1;
    }
    everywhere(|flow| {
        let run = |turns| flow.launch(swap(turns).dynamic_scratch([4, 3]))?.wait();
        expect_error(run(1), ErrorKind::Index, &["index 3", "axis 1"]);
        run(2)
    });
}

#[test]
fn unsuitable_extents_are_refused() {
    #[kernel]
    fn fixed(th: thread_hierarchy![con(1)]) {
        th.scratch::<u8, 1>()[0] = 1;
    }
    on(settings(1, 2), |flow| {
        let work = || touch().widths([1, 1]);
        let missing = ["`touch`", "give its extents with `.dynamic_scratch(..)`"];
        expect_error(flow.launch(work()), ErrorKind::Mapping, &missing);
        expect_error(flow.compile(&work()), ErrorKind::Mapping, &missing);
        for extents in [&[4][..], &[2; 3], &[2; 9]] {
            let refused = flow.launch(work().dynamic_scratch(extents.iter().copied()));
            expect_error(refused, ErrorKind::Mapping, &["2-dimensional", &format!("{extents:?}")]);
        }
        let unused = flow.launch(fixed().dynamic_scratch([4]));
        expect_error(unused, ErrorKind::Mapping, &["`fixed`", "no dynamic scratch"]);
        for extents in [[1 << 32; 2], [2, 1 << 60], [usize::MAX, 2], [0, usize::MAX]] {
            let refused = flow.launch(work().dynamic_scratch(extents));
            expect_error(refused, ErrorKind::Resources, &["`touch`", "overflows"]);
        }
        let vast = flow.launch(work().dynamic_scratch([2, 1 << 55])).and_then(|it| it.wait());
        expect_error(vast, ErrorKind::Resources, &["`touch`", "scratch"]);
        Ok(())
    });
}

#[test]
fn a_constant_size_that_overflows_is_refused() {
    #[kernel]
    async fn wrap(th: thread_hierarchy![con(2)]) {
        let tile = th.scratch_2d::<u8, { 1 << 32 }, { 1 << 32 }>();
        tile[[1, th.rank()]] = 1;
        th.sync().await;
    }
    everywhere(|flow| {
        let outcome = flow.launch(wrap()).and_then(|it| it.wait());
        expect_error(outcome, ErrorKind::Resources, &["`wrap`", "scratch"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_gpu_gives_a_block_as_much_as_its_shared_memory_holds() {
    on(mixed_settings(1), |flow| {
        let run = |columns| {
            let work = touch().widths([2, 32]).dynamic_scratch([2, columns]);
            flow.launch(work.on(flow.all_devices()))?.wait()
        };
        // That is past the 48 KiB that a kernel gets unless it asks for more.
        run(3500)?;
        expect_error(run(50_000), ErrorKind::Resources, &["`touch`", "800032 bytes of scratch"]);
        run(32)
    });
}

#[test]
fn constants_prove_the_indices_of_a_tile_for_a_gpu() {
    eagerly(settings(1, 1), |flow| {
        let (x, out) = (flow.unwritten([4, 4]), flow.unwritten([4, 4]));
        let source = padded_tiles(&x, out.rw()).cuda_source();
        let positions =
            source.lines().filter(|it| it.contains("stf::position(") && it.contains(", tile"));
        assert_eq!(Vec::from_iter(positions.map(|it| it.contains("stf::PROVEN, tile"))), [true; 2]);
        Ok(())
    });
}

#[test]
fn check_mode_names_the_row_and_the_column() {
    #[kernel]
    async fn careless(th: thread_hierarchy![con(2)], writes: bool, out: Shared<u32>) {
        let tile = th.dynamic_scratch::<u32, 2>();
        th.sync().await;
        if writes {
            tile[[1, 2]] = th.rank() as u32 + 1;
        } else {
            out[th.rank()] = tile[[2, 1]];
        }
    }
    for splitting in [true, false] {
        on(cpu_settings(1, 2).check(1).splitting(splitting), |flow| {
            let run = |writes| {
                let out = flow.data(vec![0; 2]);
                flow.launch(careless(writes, out.rw()).dynamic_scratch([3, 5]))?.wait()
            };
            expect_error(run(true), ErrorKind::Race, &["element [1, 2] of the scratch memory"]);
            let unwritten = run(false).unwrap_err().to_string();
            assert!(unwritten.contains("nothing has written element [2, 1]"), "{unwritten}");
            transposes(flow, [6, 5], |x, out| {
                flow.launch(dynamic_tiles(x, out.rw()).widths([2]).dynamic_scratch([3, 5]))
            })
        });
    }
}

#[test]
fn ranks_must_give_the_same_extents() {
    #[kernel]
    fn measure(th: thread_hierarchy![con(1)], out: Shared<usize>) {
        out[0] = th.dynamic_scratch::<u8, 1>().len();
    }
    let program = |flow: &Flow| {
        let out = flow.data(vec![0]);
        flow.launch(measure(out.rw()).dynamic_scratch([4 + flow.rank()]))?;
        flow.wait(&out)
    };
    let cluster = Cluster::threads(2).settings(|_| settings(1, 2));
    let outcome = outcome_within_timeout(move || cluster.run(program));
    expect_error(outcome, ErrorKind::Cluster, &["scratch memory of [4]", "scratch memory of [5]"]);
}

#[test]
fn a_method_of_the_users_can_be_named_like_a_scratch_call() {
    #[device]
    #[derive(Clone, Copy)]
    struct Budget(usize);

    #[device]
    impl Budget {
        fn dynamic_scratch(self) -> usize {
            2 * self.0
        }
    }
    #[kernel]
    async fn ask(th: thread_hierarchy![con(2)], out: Shared<usize>) {
        th.sync().await;
        out[th.rank()] = Budget(th.rank()).dynamic_scratch();
    }
    on(settings(1, 2), |flow| {
        assert_eq!(output(flow, 2, |out| flow.launch(ask(out.rw())))?, [0, 2]);
        Ok(())
    });
}
