//! Contiguous regions use the memory of their array, and are ordered with all that reads it.

use std::sync::mpsc;
use std::time::Duration;

use stf_core::prelude::*;
use stf_core::{ColumnMajor, ErrorKind, Flat, Machine, Result, Schedule};
use stf_kernels::{axpy, fill};

use crate::common::{TIMEOUT, cpu_settings, eagerly, everywhere, expect_error, on, settings};
use crate::partial_writes::{increment, store_and_fail};

const MIB: usize = 1 << 20;

/// Where a host task that writes `data` finds it.
fn address<const N: usize>(flow: &Flow, data: &Data<u32, N>) -> Result<usize> {
    flow.task(Flat(data.rw()), |all| all.as_ptr().addr())?.wait()
}

#[test]
fn slices_bands_planes_and_reshapes_are_in_their_array_s_memory() {
    on(cpu_settings(1, 2), |flow| {
        let values = vec![0; 24];
        let (start, cube) = (values.as_ptr().addr(), flow.array([2, 3, 4], values)?);
        for _ in 0..2 {
            assert_eq!(address(flow, &cube.slice([1..2, 0..3, 0..4])?)?, start + 4 * 12);
            assert_eq!(address(flow, &cube.slice([1..2, 1..3, 0..4])?)?, start + 4 * 16);
            assert_eq!(address(flow, &cube.reshape([24])?.tiles([5])?[3])?, start + 4 * 15);
            assert_eq!(address(flow, &cube.reshape([4, 6])?)?, start);
            assert_eq!(address(flow, &cube)?, start);
        }
        let apart = address(flow, &cube.slice([0..2, 0..3, 0..2])?)?;
        assert!(!(start..start + 4 * 24).contains(&apart));
        let taken = flow.take(cube)?;
        assert_eq!(taken.as_ptr().addr(), start);

        let by_columns = flow.array(ColumnMajor([3, 4]), vec![0; 12])?;
        let columns = address(flow, &by_columns.slice([0..3, 2..4])?)?;
        assert_eq!(columns, address(flow, &by_columns)? + 4 * 6);
        Ok(())
    });
}

#[test]
fn tiles_that_overwrite_an_unwritten_array_write_into_it() {
    on(cpu_settings(1, 2), |flow| {
        let x = flow.unwritten::<u32, 1>([6]);
        for _ in 0..2 {
            let tiles = x.tiles([2])?;
            let write = |at: usize| flow.task(tiles[at].overwrite(), |it| it.as_ptr().addr());
            let written = [write(0)?.wait()?, write(2)?.wait()?];
            let start = address(flow, &x)?;
            assert_eq!(written, [start, start + 16]);
        }
        Ok(())
    });
}

#[test]
fn a_tile_of_an_unwritten_array_that_cannot_be_allocated_has_memory_of_its_own() {
    everywhere(|flow| {
        let tile = flow.unwritten([1 << 60]).slice(5..7)?;
        flow.task(tile.write(), |tile| tile[1] = 1_u8)?;
        assert_eq!(flow.wait(&tile)?, [0, 1]);
        Ok(())
    });
}

#[test]
fn borrowed_and_frozen_regions_are_in_place_too() {
    on(cpu_settings(1, 2), |flow| {
        let (mut values, constants) = ([0; 8], [7; 8]);
        let starts = [values.as_ptr().addr(), constants.as_ptr().addr()];
        flow.scope(|scope| {
            let (x, y) = (scope.borrow_mut(&mut values), scope.borrow(&constants));
            let task = flow.task((&y.slice(1..3)?, x.slice(6..8)?.rw()), |(y, x)| {
                x.copy_from_slice(y);
                [x.as_ptr().addr(), y.as_ptr().addr()]
            });
            assert_eq!(task?.wait()?, [starts[0] + 24, starts[1] + 4]);
            Ok(())
        })?;
        assert_eq!(values, [0, 0, 0, 0, 0, 0, 7, 7]);

        let x = flow.data(vec![1; 8]);
        let start = address(flow, &x)?;
        let mut tail = flow.freeze_mut(&x.slice(4..8)?)?;
        assert_eq!(tail.as_ptr().addr(), start + 16);
        flow.parallel_for(2, fill(2, x.slice(0..4)?.step_by([2])?.write()))?;
        assert_eq!(flow.wait(&x.slice(0..3)?)?, [2, 1, 2]);
        tail.fill(3);
        drop(tail);
        assert_eq!(flow.wait(&x)?, [2, 1, 2, 1, 3, 3, 3, 3]);
        Ok(())
    });
}

#[test]
fn a_plan_s_regions_are_in_the_array_that_it_is_bound_to() {
    eagerly(cpu_settings(1, 2), |flow| {
        let [x, y] = [0; 2].map(|_| flow.data(vec![0_usize; 6]));
        let note_address = |part: &mut [usize]| part[0] = part.as_ptr().addr();
        let plan = flow.record(|| {
            flow.task(x.slice(1..4)?.rw(), note_address)?;
            flow.task(x.rw(), note_address)?;
            flow.task(Flat(x.reshape([3, 2])?.slice([2..3, 0..2])?.overwrite()), note_address)?;
            flow.task(x.slice(2..4)?.rw(), note_address)
        })?;
        for array in [&x, &y] {
            flow.run(&plan.with(&x, array)?.repeat(2)?)?;
            let found = flow.wait(array)?;
            assert_eq!([1, 2, 4].map(|at| found[at] - found[0]), [8, 16, 32]);
        }
        Ok(())
    });
}

/// Submits a reader that gives a writer which does not follow it the time to get ahead, and that then
/// adds up what it finds in `sum`.
fn read_slowly(flow: &Flow, data: &Data<u32>, sum: &Data<u32, 0>) -> Result<()> {
    let read = |(data, sum): (&[u32], &mut u32)| {
        std::thread::sleep(Duration::from_millis(5));
        *sum += data.iter().sum::<u32>();
    };
    flow.submit(Task::new((data, sum.rw()), read).blocking()).map(drop)
}

#[test]
fn a_writer_follows_the_readers_of_its_elements_through_any_other_datum() {
    // The last of each writes, after the first has been read. One between them writes other elements.
    let cases = [vec![0..8, 2..4], vec![2..4, 0..8], vec![1..5, 3..7], vec![1..5, 0..2, 4..6]];
    on(cpu_settings(1, 2), move |flow| {
        for (case, arrangement) in cases.iter().flat_map(|it| (0..5).map(move |at| (it, at))) {
            let (x, sum) = (flow.data(vec![1; 8]), flow.value(0));
            let read = || read_slowly(flow, &x.slice(case[0].clone())?, &sum);
            let write = || {
                case[1..].iter().try_for_each(|bounds| {
                    flow.task(x.slice(bounds.clone())?.overwrite(), |x| x.fill(100)).map(drop)
                })
            };
            match arrangement {
                0 => read().and_then(|()| write())?,
                1 => drop(flow.run(&flow.record(|| read().and_then(|()| write()))?)?),
                2 => drop(read().and_then(|()| flow.run(&flow.record(write)?))?),
                3 => flow.run(&flow.record(read)?).and_then(|_| write())?,
                _ => {
                    let [read, write] = [flow.record(read)?, flow.record(write)?];
                    flow.run(&flow.record(|| flow.run(&read).and_then(|_| flow.run(&write)))?)?;
                }
            }
            assert_eq!(flow.wait(&sum)? as usize, case[0].len(), "{case:?}, {arrangement}");
        }
        Ok(())
    });
}

/// The simulated driver runs streams as far out of order as it may.
#[test]
fn kernels_follow_the_readers_of_their_elements_on_other_streams() {
    on(settings(1, 2), |flow| {
        for (read, written) in [(0..8, 2..4), (2..4, 0..8), (1..5, 3..7)] {
            let x = flow.unwritten([8]);
            let (read, written) = (x.slice(read)?, x.slice(written)?);
            let sums = [0; 8].map(|_| flow.data(vec![0; read.len()]));
            for sum in &sums {
                flow.parallel_for(8, fill(1, x.write()))?;
                flow.parallel_for(read.len(), axpy(1, &read, sum.rw()))?;
                flow.parallel_for(read.len(), axpy(1, &read, sum.rw()))?;
                flow.parallel_for(written.len(), fill(100, written.write()))?;
            }
            flow.wait(&x)?;
            for sum in &sums {
                assert_eq!(flow.wait(sum)?, vec![2; read.len()]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_plan_s_first_writer_follows_the_readers_of_its_last_run() {
    on(cpu_settings(1, 2), |flow| {
        for read in [0..8, 3..7] {
            let (x, sum) = (flow.data(vec![0; 8]), flow.value(0));
            let step = flow.record(|| {
                flow.parallel_for(4, increment(x.slice(0..4)?.rw()))?;
                read_slowly(flow, &x.slice(read.clone())?, &sum)
            })?;
            flow.run(&flow.record(|| flow.run(&step).and_then(|_| flow.run(&step)))?)?;
            flow.run(&step.repeat(2)?)?;
            assert_eq!(flow.wait(&sum)? as usize, (1 + 2 + 3 + 4) * (4 - read.start));
        }
        Ok(())
    });
}

#[test]
fn a_scope_ends_after_the_readers_of_its_regions() {
    on(cpu_settings(1, 2), |flow| {
        let (mut values, sum) = ([1; 8], flow.value(0));
        flow.scope(|scope| read_slowly(flow, &scope.borrow(&values).slice(2..6)?, &sum))?;
        std::hint::black_box(&mut values).fill(100);
        assert_eq!(flow.wait(&sum)?, 4);
        Ok(())
    });
}

#[test]
fn a_tile_waits_neither_for_the_readers_nor_for_the_writers_of_another() {
    eagerly(settings(1, 2), |flow| {
        let (x, (open, gate)) = (flow.data(vec![1_u32; 8]), mpsc::channel());
        flow.task(&x, |_| ())?;
        let tiles = x.tiles([2])?;
        // The first tile is held up by a reader of some of it, and the second by that writer.
        let hold = move |_: &[u32]| gate.recv_timeout(TIMEOUT).unwrap();
        flow.submit(Task::new(&x.slice(0..1)?, hold).blocking())?;
        flow.task(tiles[0].rw(), |_| ())?;
        flow.task((&tiles[0], &tiles[1]), |_| ())?;
        flow.task(tiles[1].rw(), |_| ())?;
        flow.task(&tiles[2], |_| ())?.wait()?;
        flow.parallel_for(2, increment(tiles[2].rw()))?.wait()?;
        flow.parallel_for(2, fill(5, tiles[3].write()))?.wait()?;
        open.send(()).unwrap();
        assert_eq!(flow.wait(&x)?, [1, 1, 1, 1, 2, 2, 5, 5]);
        Ok(())
    });
}

#[test]
fn a_tile_survives_the_failure_of_its_array_s_last_writer() {
    everywhere(|flow| {
        let y = flow.data(vec![7; 8]);
        let tiles = y.tiles([4])?;
        // On a GPU the failure is not yet known when the tiles are issued.
        let failed = flow.parallel_for(8, store_and_fail(y.rw()))?;
        flow.parallel_for(4, fill(1, tiles[0].write()))?;
        flow.parallel_for(1, increment(y.slice(4..6)?.write()))?;
        let skipped = flow.parallel_for(1, increment(y.slice(6..7)?.rw()))?;
        flow.parallel_for(1, increment(y.write()))?;
        assert_eq!(flow.wait(&y)?, [2, 1, 1, 1, 1, 0, 0, 0]);
        expect_error(failed.wait(), ErrorKind::Assertion, &["injected"]);
        expect_error(skipped.wait(), ErrorKind::Poisoned, &["injected"]);
        Ok(())
    });
}

#[test]
fn a_region_keeps_its_elements_when_its_array_is_swapped_or_released() {
    everywhere(|flow| {
        let (x, y) = (flow.data(vec![1, 2, 3, 4]), flow.data(vec![5, 6, 7, 8]));
        let (tail, sum) = (x.slice(2..4)?, flow.data(vec![0; 2]));
        let step = flow.record(|| {
            flow.swap(&x, &y)?;
            flow.parallel_for(2, increment(tail.rw()))?;
            flow.parallel_for(2, axpy(1, &tail, sum.rw()))
        })?;
        flow.run(&step.repeat(3)?)?;
        assert_eq!((flow.wait(&x)?, flow.take(y)?), (vec![5, 6, 9, 10], vec![1, 2, 4, 5]));
        flow.parallel_for(2, axpy(100, &tail, sum.rw()))?;
        drop((step, tail));
        flow.queue(flow.device(0)?)?.release(x)?;
        assert_eq!(flow.wait(&sum)?, [921, 1024]);
        Ok(())
    });
}

#[test]
fn check_mode_follows_unwritten_elements_into_a_region_and_back() {
    eagerly(cpu_settings(1, 1).check(1), |flow| {
        let y = flow.data(vec![0; 8]);
        flow.parallel_for(3, fill(1, y.slice(4..8)?.overwrite()))?;
        flow.parallel_for(7, increment(y.rw()))?.wait()?;
        let read = flow.parallel_for(2, increment(y.slice(6..8)?.rw()))?.wait();
        expect_error(read, ErrorKind::Unwritten, &["element 1"]);
        Ok(())
    });
}

/// Goes between an array of 4 MiB, bands of it that overlap, and a reshape.
fn back_and_forth(flow: &Flow, a: &Data<u32, 2>) -> Result<()> {
    let flat = a.reshape([MIB])?;
    flow.parallel_for(a.shape(), fill(1, a.rw()))?;
    for rows in [0..600, 400..1024] {
        let band = a.slice([rows, 0..1024])?;
        flow.parallel_for(band.shape(), fill(2, band.rw()))?;
    }
    flow.parallel_for(MIB, increment(flat.rw()))?;
    flow.parallel_for(1000, fill(3, flat.slice(24..1024)?.write())).map(drop)
}

fn transfers(schedule: &Schedule) -> Vec<(&str, &str, usize)> {
    schedule.transfers().iter().map(|it| (it.from(), it.to(), it.bytes())).collect()
}

/// In whole MiB, which leaves out the few words that a GPU keeps for each datum and stream.
fn peaks(schedule: &Schedule) -> Vec<usize> {
    schedule.peak_memory().map(|(_, bytes)| bytes.saturating_sub(MIB / 64).div_ceil(MIB)).collect()
}

#[test]
fn a_dry_run_shows_no_copy_and_no_more_memory() {
    for (is_plan, has_gpu) in [(false, false), (true, false), (false, true), (true, true)] {
        let machine = if has_gpu { Machine::h100s(1) } else { Machine::cpu(2) };
        let schedule = machine.dry_run(|flow| {
            let a = flow.array([1024, 1024], vec![0; MIB])?;
            match is_plan {
                true => drop(flow.run(&flow.record(|| back_and_forth(flow, &a))?.repeat(3)?)?),
                false => (0..3).try_for_each(|_| back_and_forth(flow, &a))?,
            }
            flow.task(&a, |_| ())
        });
        let schedule = schedule.unwrap();
        let there_and_back = [("host", "cuda0", 4 * MIB), ("cuda0", "host", 4 * MIB)];
        assert_eq!(transfers(&schedule), there_and_back[..2 * usize::from(has_gpu)], "{schedule}");
        assert_eq!(peaks(&schedule), [4, 4][..1 + usize::from(has_gpu)], "{schedule}");
    }
}

#[test]
fn a_reshape_takes_its_array_to_the_gpu_in_its_place() {
    let schedule = Machine::h100s(1).dry_run(|flow| {
        let (x, y) = (flow.data(vec![0; MIB]), flow.unwritten([MIB]));
        let [a, b] = [x.reshape([1024, 1024])?, y.reshape([1024, 1024])?];
        flow.parallel_for(b.shape(), fill(1, b.write()))?;
        flow.parallel_for(a.shape(), axpy(2, &b, a.rw()))?;
        flow.parallel_for(1000, increment(y.slice(0..1000)?.rw()))?;
        flow.parallel_for(MIB, axpy(2, &x, y.rw()))
    });
    let schedule = schedule.unwrap();
    assert_eq!(transfers(&schedule), [("host", "cuda0", 4 * MIB)], "{schedule}");
    assert_eq!(peaks(&schedule), [4, 8], "{schedule}");
}

#[test]
fn tiles_do_not_take_their_array_to_a_gpu() {
    let schedule = Machine::h100s(1).dry_run(|flow| {
        let (x, y) = (flow.data(vec![0; MIB]), flow.unwritten([1 << 30]));
        let [from, to] = [x.slice(0..MIB / 4)?, y.slice(0..MIB / 4)?];
        flow.parallel_for(to.shape(), fill(1, to.write()))?;
        flow.parallel_for(to.shape(), axpy(2, &from, to.rw()))
    });
    let schedule = schedule.unwrap();
    assert_eq!(transfers(&schedule), [("host", "cuda0", MIB)], "{schedule}");
    assert_eq!(peaks(&schedule), [4, 2], "{schedule}");
}

#[test]
fn a_copy_does_not_upload_an_array_in_which_a_host_task_may_be_writing() {
    let program = |flow: &Flow| {
        let x = flow.data(vec![1_u32; 8]);
        // The plan's copies are placed on the GPU, which the array has left when it runs.
        flow.parallel_for(8, increment(x.rw()))?;
        let plan = flow.record(|| {
            flow.task(x.slice(0..4)?.rw(), |head| head[0] = 5)?;
            flow.task(x.slice(5..8)?.step_by([2])?.rw(), |odd| odd[1] = 7)?;
            flow.task(x.slice(6..8)?.rw(), |tail| tail[0] += tail[1])
        })?;
        flow.task(x.rw(), |x| x[1] = 0)?;
        flow.run(&plan).map(|_| x)
    };
    let schedule = Machine::h100s(1).dry_run(program).unwrap();
    assert!(schedule.to_string().contains("merge: copy on cuda0"), "{schedule}");
    assert_eq!(transfers(&schedule), [("host", "cuda0", 32), ("cuda0", "host", 32)], "{schedule}");
    on(settings(1, 2), move |flow| {
        assert_eq!(flow.wait(&program(flow)?)?, [5, 0, 2, 2, 2, 2, 9, 7]);
        Ok(())
    });
}
