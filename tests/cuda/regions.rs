//! Contiguous regions in their array's memory on a GPU.

use stf_core::Result;
use stf_core::prelude::*;
use stf_kernels::{axpy, fill};

use crate::common::{mixed_settings, on, settings};

const CAP: usize = 256 << 10;

/// Where `data` is on the flow's first device, for writing.
fn address<const N: usize>(flow: &Flow, data: &Data<u64, N>) -> Result<usize> {
    Ok(flow.freeze_mut_on(data, flow.device(0)?)?.view().as_mut_ptr().addr())
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn bands_and_reshapes_are_in_an_array_that_fills_most_of_the_gpu() {
    on(settings(1, 2).memory_cap([CAP]), |flow| {
        let a = flow.array([24, 1024], vec![0; 24 * 1024])?;
        let (start, flat) = (address(flow, &a)?, a.reshape([24 * 1024])?);
        for _ in 0..2 {
            for rows in [0..20, 4..24] {
                let band = a.slice([rows.clone(), 0..1024])?;
                flow.parallel_for([1, 1], fill(rows.end as u64, band.write()))?;
                assert_eq!(address(flow, &band)?, start + 8 * 1024 * rows.start);
            }
            assert_eq!([address(flow, &flat)?, address(flow, &a)?], [start; 2]);
            let found = flow.wait(&a)?;
            assert_eq!([found[0], found[1], found[4 * 1024]], [20, 0, 24]);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_tile_that_was_filled_elsewhere_moves_into_its_array() {
    on(settings(1, 2), |flow| {
        let x = flow.data(vec![1; 8]);
        let tail = x.slice(4..8)?;
        flow.parallel_for(1, fill(2, tail.rw()))?;
        flow.parallel_for(8, axpy(1, &x, flow.data(vec![0; 8]).rw()))?;
        assert_eq!(address(flow, &tail)?, address(flow, &x)? + 32);
        assert_eq!(flow.wait(&x)?, [1, 1, 1, 1, 2, 1, 1, 1]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_tile_leaves_its_array_when_its_task_has_no_room_beside_that() {
    on(settings(1, 2).memory_cap([CAP]), |flow| {
        let len = CAP / 8 * 3 / 4;
        let (x, other) = (flow.unwritten([len]), flow.data(vec![10_u64; len]));
        flow.parallel_for(len, fill(1, x.write()))?;
        let tiles = x.tiles([len / 8])?;
        flow.parallel_for(len / 8, fill(2, tiles[0].rw()))?;
        flow.parallel_for(len / 8, axpy(1, &tiles[0], other.rw()))?;
        let counting =
            |first, rest| (0..len).map(move |at| if at < len / 8 { first } else { rest });
        assert!(flow.take(x)?.into_iter().eq(counting(2, 1)));
        assert!(flow.take(other)?.into_iter().eq(counting(12, 10)));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn borrowed_memory_gets_the_results_when_a_download_has_had_to_go_elsewhere() {
    on(mixed_settings(1), |flow| {
        let (mut values, gpu) = ([1_u64; 8], flow.device(1)?);
        flow.scope(|scope| {
            let x = scope.borrow_mut(&mut values);
            flow.parallel_for(8, axpy(1, &x, flow.data(vec![0; 8]).rw()).on(gpu))?;
            flow.parallel_for(4, fill(2, x.slice(4..8)?.rw()).on(gpu))?;
            flow.task(x.slice(0..2)?.rw(), |head| head[0] = 3)?;
            // The array is valid only on the GPU after this merge, while its head is modified on the host.
            assert_eq!(flow.wait(&x.slice(3..5)?)?, [1, 2]);
            // A part's private copy is combined on the host, which takes a download of the array.
            flow.task(x.slice(2..3)?.accumulate::<op::Add>(), |one| one[0] += 1)?;
            assert_eq!(flow.wait(&x.slice(2..4)?)?, [2, 1]);
            flow.task(x.rw(), |x| x[7] += x[0])?;
            Ok(())
        })?;
        assert_eq!(values, [3, 1, 2, 1, 2, 2, 2, 5]);
        Ok(())
    });
}
