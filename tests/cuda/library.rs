//! Bodies, kernels, streams and memory of the user's own.

use std::ffi::c_void;
use std::time::Duration;
use std::{ptr, thread};

use cudarc::driver::sys::{self, CUresult};
use stf_core::prelude::*;
use stf_core::{Cluster, CudaKernel, CudaLaunch, EarliestFinish, ErrorKind, Handle, Result};
use stf_kernels::{axpy, fill};

use crate::common::{eagerly, expect_error, mixed_settings, on, outcome_within_timeout, settings};

const SCALE: &str = r#"extern "C" __global__ void scale(short factor, const int* from, int* to, unsigned long long n) {
    const unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) to[i] = factor * from[i];
}"#;

/// On a GPU it goes by way of a workspace.
fn times_six(flow: &Flow, from: &Data<i32>, to: &Data<i32>, place: Place) -> Result<Handle> {
    let kernel = CudaKernel::from_source("scale", SCALE);
    let task = Task::new((from, to.write()), |(from, to)| {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = 6 * from)
    });
    flow.submit(task.named("six").on(place).cuda(move |cuda, (from, to)| {
        let (n, between) = (from.len(), cuda.workspace(4 * from.len())?);
        let grid = CudaLaunch::new([n.div_ceil(64) as u32, 1, 1], [64, 1, 1]);
        // SAFETY: those are the parameters, and each array has `n` elements.
        unsafe {
            cuda.launch(&kernel, grid, &[&2_i16, &from, &between, &n])?;
            Ok(cuda.launch(&kernel, grid, &[&3_i16, &between, &to, &n])?)
        }
    }))
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn the_body_for_the_place_runs_in_order_with_kernels() {
    on(mixed_settings(2).memory_cap([20_000]), |flow| {
        for len in [0, 1000] {
            let (x, y) = (flow.data(vec![1; len]), flow.unwritten([len]));
            for device in [1, 2, 0, 2] {
                times_six(flow, &x, &y, flow.device(device)?)?;
                flow.parallel_for(len, axpy(1, &y, x.rw()).on(flow.device(1)?))?;
            }
            assert_eq!(flow.wait(&x)?, vec![7_i32.pow(4); len]);
        }
        let (x, y) = (flow.data(vec![1; 2000]), flow.unwritten([2000]));
        expect_error(
            times_six(flow, &x, &y, flow.device(1)?)?.wait(),
            ErrorKind::Resources,
            &["a workspace"],
        );
        expect_error(
            times_six(flow, &x, &y, flow.all_devices()),
            ErrorKind::Mapping,
            &["cuda0-1 is not one GPU"],
        );
        Ok(())
    });
}

fn launch(flow: &Flow, kernel: CudaKernel, x: &Data<i32>) -> Result<()> {
    let task = Task::cuda_only(x.rw(), move |cuda, x| {
        // SAFETY: it takes one array, with an element for each thread.
        Ok(unsafe { cuda.launch(&kernel, CudaLaunch::new([1; 3], [x.len() as u32, 1, 1]), &[&x]) }?)
    });
    flow.submit(task)?.wait()
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn ptx_is_launched_and_a_bad_kernel_fails_only_its_task() {
    on(settings(1, 2), |flow| {
        let (x, fresh) = (flow.data(vec![1, 2, 3]), || flow.data(vec![0]));
        for (kernel, cause) in [
            (CudaKernel::from_source("scale", "int = ;"), "NVRTC cannot compile"),
            (
                CudaKernel::from_source("absent", SCALE),
                "\"absent\": the CUDA driver failed in cuModuleGetFunction",
            ),
            (CudaKernel::from_ptx("increment", "no PTX"), "cuModuleLoadData"),
        ] {
            expect_error(launch(flow, kernel, &fresh()), ErrorKind::Device, &[cause]);
        }
        launch(flow, CudaKernel::from_ptx("increment", include_str!("increment.ptx")), &x)?;
        assert_eq!(flow.wait(&x)?, [2, 3, 4]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn failures_pass_into_and_out_of_a_body() {
    #[kernel]
    fn spoil(i: Point, x: ViewMut<i32>) {
        x[i] /= x[i] - 1;
    }
    /// It would not end on what the failure leaves.
    #[kernel]
    fn wait_for_zero(i: Point, x: Shared<i32>) {
        while x[i] != 0 {}
    }
    on(settings(1, 2), |flow| {
        let (x, y) = (flow.data(vec![1]), flow.unwritten([1]));
        flow.parallel_for(1, spoil(x.rw()))?;
        times_six(flow, &x, &y, flow.device(0)?)?;
        flow.parallel_for(1, wait_for_zero(y.rw()))?;
        expect_error(flow.wait(&y), ErrorKind::Arithmetic, &["task `spoil`"]);

        flow.submit(Task::cuda_only(y.write(), |_, _| Ok("a".parse::<u8>().map(drop)?)))?;
        let error = expect_error(flow.wait(&y), ErrorKind::Task, &["invalid digit"]);
        assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
        flow.submit(Task::cuda_only(y.write(), |_, _| panic!("in the body")))?;
        expect_error(flow.wait(&y), ErrorKind::Panic, &["in the body"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_task_moves_to_the_gpu_once_the_cpu_has_been_found_slow() {
    eagerly(mixed_settings(1).placement(EarliestFinish), |flow| {
        let used_gpu = flow.object(Vec::new());
        for _ in 0..3 {
            let x = flow.data(vec![0_u8; 1 << 16]);
            let task = Task::new((&x, used_gpu.rw()), |(_, used)| {
                thread::sleep(Duration::from_secs(1));
                used.push(false);
            });
            flow.submit(task.cuda(|_, (_, used)| {
                used.push(true);
                Ok(())
            }))?;
            flow.wait_all()?;
        }
        assert_eq!(flow.take_object(used_gpu)?[..2], [false, true]);
        Ok(())
    });
}

/// A stream of the test's own on the flow's first GPU, whose context stays current.
struct OwnStream(sys::CUstream);

fn check(result: CUresult) {
    assert_eq!(result, CUresult::CUDA_SUCCESS);
}

impl OwnStream {
    fn new(flow: &Flow) -> Result<Self> {
        let ordinal = flow.object(0);
        flow.submit(Task::cuda_only(ordinal.rw(), |cuda, ordinal| {
            *ordinal = cuda.ordinal();
            Ok(())
        }))?;
        let (ordinal, mut context, mut stream) =
            (flow.take_object(ordinal)?, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the flow has initialised the driver, and the calls write their results.
        unsafe {
            check(sys::cuDevicePrimaryCtxRetain(&mut context, ordinal as i32));
            check(sys::cuCtxPushCurrent_v2(context));
            check(sys::cuStreamCreate(&mut stream, 1));
        }
        Ok(Self(stream))
    }

    fn raw(&self) -> *mut c_void {
        self.0.cast()
    }

    /// It does not wait.
    fn fill(&self, start: *mut u8, value: u8, len: usize) {
        // SAFETY: the callers own that many bytes.
        check(unsafe { sys::cuMemsetD8Async(start as u64, value, len, self.0) });
    }

    fn read(&self, start: *const u8, len: usize) -> Vec<u8> {
        let (mut pinned, mut event) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the callers may read that many bytes, and the copy has ended when they are read.
        unsafe {
            check(sys::cuMemHostAlloc(&mut pinned, len, 3));
            check(sys::cuMemcpyDtoHAsync_v2(pinned, start as u64, len, self.0));
            check(sys::cuEventCreate(&mut event, 2));
            check(sys::cuEventRecord(event, self.0));
            check(sys::cuEventSynchronize(event));
            std::slice::from_raw_parts(pinned.cast(), len).to_vec()
        }
    }
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_buffer_of_the_callers_follows_its_stream_and_gets_the_results() {
    on(mixed_settings(2), |flow| {
        let (ones, mut address) = (flow.data(vec![1_u8; 99]), 0);
        let own = OwnStream::new(flow)?;
        // SAFETY: the call writes the address.
        check(unsafe { sys::cuMemAllocAsync(&mut address, 99, own.0) });
        for last in [flow.device(1)?, flow.device(2)?, flow.device(0)?, flow.all_devices()] {
            own.fill(address as *mut u8, 5, 99);
            let copy = flow.scope(|scope| {
                // SAFETY: the buffer has that size, and only the stream has used it.
                let x = unsafe {
                    scope.borrow_from_gpu(flow.device(1)?, [99], address as *mut u8, own.raw())
                }?;
                flow.parallel_for(99, axpy(1, &ones, x.rw()).on(flow.device(1)?))?;
                flow.parallel_for(99, axpy(2, &ones, x.rw()).on(last))?;
                flow.take(x)
            })?;
            assert_eq!((copy, own.read(address as *const u8, 99)), (vec![8; 99], vec![8; 99]));
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn regions_of_a_buffer_of_the_callers_are_written_in_place() {
    on(settings(2, 2), |flow| {
        let (own, mut address) = (OwnStream::new(flow)?, 0);
        // SAFETY: the call writes the address.
        check(unsafe { sys::cuMemAllocAsync(&mut address, 6, own.0) });
        own.fill(address as *mut u8, 5, 6);
        flow.scope(|scope| {
            // SAFETY: the buffer has that size, and only the stream has used it.
            let x = unsafe {
                scope.borrow_from_gpu(flow.device(0)?, [6], address as *mut u8, own.raw())
            }?;
            let pairs = x.tiles([2])?;
            let check_address = Task::cuda_only(pairs[1].rw(), move |_, pair| {
                assert_eq!(pair.as_mut_ptr().addr() as u64, address + 2);
                Ok(())
            });
            flow.submit(check_address)?.wait()?;
            flow.parallel_for(2, axpy(1, &pairs[0], pairs[1].rw()))?;
            flow.parallel_for(2, axpy(2, &pairs[1], pairs[2].rw()).on(flow.device(1)?))?;
            flow.task(x.slice(0..1)?.rw(), |first| first[0] = 1).map(drop)
        })?;
        assert_eq!(own.read(address as *const u8, 6), [1, 5, 10, 10, 25, 25]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn kernels_on_other_gpus_can_use_a_buffer_of_the_callers() {
    #[kernel]
    fn add_mirrored(i: Point, x: Shared<u8>) {
        x[x.len() - 1 - i.index()] += i.index() as u8;
    }
    on(settings(3, 2), |flow| {
        let (own, mut address) = (OwnStream::new(flow)?, 0);
        // SAFETY: the call writes the address.
        check(unsafe { sys::cuMemAllocAsync(&mut address, 99, own.0) });
        own.fill(address as *mut u8, 5, 99);
        flow.scope(|scope| {
            // SAFETY: the buffer has that size, and only the stream has used it.
            let x = unsafe {
                scope.borrow_from_gpu(flow.device(0)?, [99], address as *mut u8, own.raw())
            }?;
            for place in [flow.all_devices(), flow.device(0)?, flow.all_devices()] {
                flow.parallel_for(99, add_mirrored(x.rw()).on(place))?;
            }
            Ok(())
        })?;
        let expected = (0..99_u8).rev().map(|i| i.wrapping_mul(3).wrapping_add(5));
        assert_eq!(own.read(address as *const u8, 99), Vec::from_iter(expected));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn data_that_is_frozen_on_a_gpu_stays_there_and_later_tasks_follow_the_callers_stream() {
    on(settings(2, 2).memory_cap([40_000]), |flow| {
        let (own, x, gpu) =
            (OwnStream::new(flow)?, flow.unwritten([20_000]).named("x"), || flow.device(0));
        flow.parallel_for(20_000, fill(3_u8, x.write()).on(flow.device(1)?))?;
        let frozen = flow.freeze_on(&x, gpu()?)?;
        let crowded = flow.parallel_for(1, fill(0_u8, flow.unwritten([20_000]).write()))?;
        expect_error(crowded.wait(), ErrorKind::Resources, &["cuda0"]);
        assert!(own.read(frozen.view().as_ptr(), 20_000) == [3; 20_000]);
        drop(frozen);

        let lent = flow.freeze_mut_on(&x, gpu()?)?;
        own.fill(lent.view().as_mut_ptr(), 9, 20_000);
        // SAFETY: the stream is of that GPU.
        unsafe { lent.thaw_after(own.raw()) };
        flow.parallel_for(1, fill(0_u8, flow.unwritten([20_000]).write()))?;
        flow.parallel_for(1, fill(1, x.rw()).on(flow.device(1)?))?;
        assert!(flow.wait(&x)?[..3] == [1, 9, 9]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn ranks_compare_what_they_have_written_on_a_gpu() {
    let run = |is_borrowed: bool, values: [u8; 2]| {
        let program = move |flow: &Flow| {
            let (own, gpu, value) = (OwnStream::new(flow)?, flow.device(0)?, values[flow.rank()]);
            if is_borrowed {
                let mut address = 0;
                // SAFETY: the call writes the address.
                check(unsafe { sys::cuMemAllocAsync(&mut address, 3, own.0) });
                let start = address as *mut u8;
                own.fill(start, value, 3);
                // SAFETY: the buffer has that size, and only the stream has used it.
                return flow.scope(|scope| unsafe {
                    flow.wait(&scope.borrow_from_gpu(gpu, [3], start, own.raw())?.named("x"))
                });
            }
            let x = flow.data(vec![0; 3]).named("x");
            let lent = flow.freeze_mut_on(&x, gpu)?;
            own.fill(lent.view().as_mut_ptr(), value, 3);
            // SAFETY: the stream is of that GPU.
            unsafe { lent.thaw_after(own.raw()) };
            flow.wait(&x)
        };
        let cluster = Cluster::threads(2).settings(|_| settings(1, 1));
        outcome_within_timeout(move || cluster.run(program))
    };
    for is_borrowed in [false, true] {
        assert_eq!(run(is_borrowed, [5, 5]).unwrap(), [5; 3]);
        expect_error(run(is_borrowed, [5, 6]), ErrorKind::Cluster, &["holds values", "in `x`"]);
    }
}
