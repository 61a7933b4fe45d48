//! Shared memory, residency and the size of arguments.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{eagerly, expect_error, mixed_settings, on, settings};

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_block_can_have_more_than_48_kib() {
    #[kernel]
    async fn fill_up<const LEN: usize>(
        th: thread_hierarchy![par(3), con(64)],
        sum: Reduce<op::Add, u64>,
    ) {
        let (block, words) = (th.inner(), th.inner().scratch::<u64, LEN>());
        for at in block.partition(LEN) {
            words[at] = at.index() as u64;
        }
        block.sync().await;
        sum.combine(words[LEN - 1 - block.rank()]);
    }
    on(mixed_settings(1), |flow| {
        let (sum, gpu) = (flow.scalar(), flow.all_devices());
        flow.launch(fill_up::<8000>(sum.write()).on(gpu))?;
        assert_eq!(flow.wait(&sum)?, 3 * (7936..8000).sum::<u64>());
        let refused = flow.launch(fill_up::<100_000>(sum.write()).on(gpu));
        expect_error(refused, ErrorKind::Resources, &["`fill_up`", "800032 bytes of scratch"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn automatic_widths_are_as_many_as_can_be_resident() {
    #[kernel]
    async fn automatic(th: thread_hierarchy![con, con], widths: Shared<[usize; 2], 0>) {
        th.sync().await;
        widths[()] = [th.size_at(0), th.inner().size()];
    }
    #[kernel]
    async fn given(th: thread_hierarchy![con(_), con(256)]) {
        th.sync().await;
    }
    on(mixed_settings(1), |flow| {
        let (widths, gpu) = (flow.scalar(), flow.all_devices());
        flow.launch(automatic(widths.write()).on(gpu))?;
        let [blocks, threads] = flow.wait(&widths)?;
        assert!(blocks >= 8 && threads == 256, "{blocks} x {threads}");
        flow.launch(given().widths([blocks / 2]).on(gpu))?.wait()?;
        let refused = flow.launch(given().widths([4 * blocks]).on(gpu));
        expect_error(refused, ErrorKind::Mapping, &[&(1024 * blocks).to_string(), "resident"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn arguments_and_data_that_do_not_fit_are_refused() {
    #[kernel]
    fn pick<const LEN: usize>(i: Point, table: [u64; LEN], out: ViewMut<u64>) {
        out[i] = table[LEN - 1];
    }
    eagerly(mixed_settings(1), |flow| {
        let (out, gpu) = (flow.unwritten([1]), flow.all_devices());
        flow.parallel_for(1, pick([7; 600], out.write()).on(gpu))?;
        let refused = flow.parallel_for(1, pick([7; 5000], out.write()).on(gpu));
        expect_error(refused, ErrorKind::Resources, &["32764", "as data"]);

        let huge = flow.unwritten([1 << 40]).named("huge");
        let failed = flow.parallel_for(1, pick([7; 600], huge.write()).on(gpu))?.wait();
        expect_error(failed, ErrorKind::Resources, &["cannot allocate", "`huge` on cuda0", "free"]);
        assert_eq!(flow.take(out)?, [7]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn large_arrays_are_reduced_item_by_item() {
    #[kernel]
    fn over_points(
        i: Point,
        x: View<[f32; 1024]>,
        greatest: Reduce<op::Max, [f32; 1024]>,
        count: Reduce<op::Add, u32>,
        sums: Reduce<op::Add, [f32; 1024]>,
    ) {
        greatest.combine(x[i]);
        count.combine(1);
        sums.combine(x[i]);
    }
    #[kernel]
    fn over_threads(th: thread_hierarchy![par(3), con(37)], marks: Reduce<op::Add, [u8; 300]>) {
        let mut own = [0; 300];
        own[th.rank() * 2] = 1;
        marks.combine(own);
    }
    for devices in [1, 3] {
        on(settings(devices, 2), |flow| {
            let (rows, all) = (300, flow.all_devices());
            let row = |row: usize| std::array::from_fn(|at| ((row * 7 + at) % 301) as f32);
            let (x, count) = (flow.data((0..rows).map(row).collect()), flow.scalar());
            let (greatest, sums) = (flow.scalar(), flow.value([0.5; 1024]));
            let work = over_points(&x, greatest.write(), count.write(), sums.rw());
            flow.parallel_for(rows, work.on(all))?;
            let column = |at: usize| (0..rows).map(move |it| ((it * 7 + at) % 301) as f32);
            assert_eq!(flow.wait(&count)?, 300);
            assert_eq!(
                flow.wait(&greatest)?,
                std::array::from_fn(|at| column(at).fold(0.0, f32::max))
            );
            assert_eq!(flow.wait(&sums)?, std::array::from_fn(|at| 0.5 + column(at).sum::<f32>()));

            let marks = flow.scalar();
            flow.launch(over_threads(marks.write()).on(all))?;
            assert_eq!(
                flow.wait(&marks)?,
                std::array::from_fn(|at| u8::from(at < 222 && at % 2 == 0))
            );
            Ok(())
        });
    }
}
