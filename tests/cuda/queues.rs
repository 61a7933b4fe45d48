//! What only a queue on a GPU does.

use stf_core::prelude::*;
use stf_core::{CudaKernel, CudaLaunch, ErrorKind};

use crate::common::{eagerly, expect_error, mixed_settings, on};

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_native_function_gets_a_stream_in_the_queue_s_order() {
    const TRIPLE: &str = r#"extern "C" __global__ void triple(int* x) { x[threadIdx.x] *= 3; }"#;
    on(mixed_settings(2), |flow| {
        for (device, expected) in [(0, -2), (1, 6), (2, 6)] {
            let (queue, y) = (flow.queue(flow.device(device)?)?, flow.unwritten([8]));
            let (x, kernel) = (queue.allocate([8])?, CudaKernel::from_source("triple", TRIPLE));
            queue.fill(&x, 2)?;
            let task = Task::new(x.rw(), |x: &mut [i32]| x.iter_mut().for_each(|x| *x = -*x));
            queue.submit(task.cuda(move |cuda, x| {
                assert!(!cuda.stream().is_null());
                // SAFETY: that is the parameter, and it has an element for each thread.
                unsafe { Ok(cuda.launch(&kernel, CudaLaunch::new([1; 3], [8, 1, 1]), &[&x])?) }
            }))?;
            queue.copy_to_host(&x, &y)?;
            queue.release(x)?;
            assert_eq!(flow.wait(&y)?, [expected; 8]);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn the_cpu_and_a_gpu_have_different_clocks() {
    eagerly(mixed_settings(1), |flow| {
        let (start, end) = (Event::new(), Event::new());
        flow.queue(flow.device(0)?)?.record(&start)?;
        flow.queue(flow.device(1)?)?.record(&end)?;
        expect_error(end.elapsed_since(&start), ErrorKind::Usage, &["different clocks"]);
        Ok(())
    });
}
