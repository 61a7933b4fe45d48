//! CPU and GPU tasks in one flow.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::task::{Context, Poll, Wake, Waker};

use stf_core::ErrorKind;
use stf_core::prelude::*;
use stf_kernels::{axpy, fill};

use crate::common::{eagerly, expect_error, mixed_settings, on};

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn data_follows_its_tasks_whatever_its_size() {
    #[kernel]
    fn touch(i: Point, x: Shared<u8>) {
        x[i.index() * 1000] += 1;
    }
    on(mixed_settings(2), |flow| {
        // The last is more than the pinned memory holds, and two threads copy it.
        for len in [1_usize, 999, (37 << 20) + 3] {
            let mut expected: Vec<_> = (0..len).map(|at| (at % 241) as u8).collect();
            let x = flow.data(expected.clone());
            for device in [1, 2, 0, 2, 1] {
                flow.parallel_for(len.div_ceil(1000), touch(x.rw()).on(flow.device(device)?))?;
            }
            expected.iter_mut().step_by(1000).for_each(|x| *x += 5);
            assert!(flow.take(x)? == expected);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn borrowed_memory_is_written_back() {
    on(mixed_settings(1), |flow| {
        let (x, mut y) = ([1, 2, 3], [10; 3]);
        flow.scope(|scope| {
            let (x, y) = (scope.borrow(&x), scope.borrow_mut(&mut y));
            flow.parallel_for(3, axpy(2, &x, y.rw()).on(flow.all_devices())).map(drop)
        })?;
        assert_eq!(y, [12, 14, 16]);

        let failed = flow.scope(|scope| {
            let (x, y) = (scope.borrow(&x[..2]), scope.borrow_mut(&mut y));
            flow.parallel_for(3, axpy(2, &x, y.rw()).on(flow.all_devices())).map(drop)
        });
        expect_error(failed, ErrorKind::Index, &["index 2"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_token_holds_host_tasks_until_the_kernel_has_run() {
    eagerly(mixed_settings(1), |flow| {
        let (token, x, gpu) = (flow.token(), flow.unwritten([10]), flow.all_devices());
        let reader = flow.parallel_for(10, fill(1, x.write()).on(gpu).reading(&token))?;
        assert!(flow.task(token.write(), move |()| reader.is_finished())?.wait()?);

        let short = flow.data(vec![0; 3]);
        flow.parallel_for(10, axpy(1, &short, x.rw()).on(gpu).writing(&token))?;
        let behind = flow.parallel_for(3, fill(1, short.write()).on(gpu).writing(&token))?;
        expect_error(flow.task(&token, |()| ())?.wait(), ErrorKind::Poisoned, &["`axpy`"]);
        expect_error(behind.wait(), ErrorKind::Poisoned, &["`axpy`"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_gpu_task_can_be_awaited_and_its_failure_is_reported_once() {
    struct Signal(Sender<()>);

    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            _ = self.0.send(());
        }
    }

    on(mixed_settings(1), |flow| {
        let (x, y) = (flow.data(vec![1; 99]), flow.data(vec![1; 100]));
        let submit = || flow.parallel_for(100, axpy(1, &x, y.write()).on(flow.all_devices()));
        let (mut handle, (signal, woken)) = (submit()?, mpsc::channel());
        let waker = Waker::from(Arc::new(Signal(signal)));
        let outcome = loop {
            match std::pin::pin!(&mut handle).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(outcome) => break outcome,
                Poll::Pending => woken.recv().unwrap(),
            }
        };
        expect_error(outcome, ErrorKind::Index, &["index 99"]);
        flow.wait_all()?;
        submit()?;
        expect_error(flow.wait_all(), ErrorKind::Index, &["index 99"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_handle_can_outlive_its_flow() {
    crate::common::within_timeout(|| {
        let flow = mixed_settings(1).build()?;
        let x = flow.unwritten([10]);
        let handle = flow.parallel_for(10, fill(1, x.write()).on(flow.all_devices()))?;
        drop(flow);
        assert!(handle.is_finished());
        drop(x);
        handle.wait()
    });
}
