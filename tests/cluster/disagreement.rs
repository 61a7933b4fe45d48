//! Ranks that differ in their data, in a kernel's shape or numbers, or in what they hold on to.

use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Waker};

use stf_core::prelude::*;
use stf_core::{ErrorKind, Result};

use crate::common::{TIMEOUT, expect_error};
use crate::task_flow::add_scaled;
use crate::{cluster, clusters, on_clusters, run};

type Program = fn(&Flow) -> Result<Vec<u64>>;

#[kernel]
pub fn add(i: Point, amount: u64, x: ViewMut<u64>) {
    x[i] += amount;
}

/// 1 on the last rank, and 0 on the others.
fn oddity(flow: &Flow) -> usize {
    usize::from(flow.rank() == flow.ranks() - 1)
}

/// No rank may get a result from `program`.
fn is_refused(program: Program, phrases: &[&str]) {
    for cluster in clusters() {
        let program = move |flow: &Flow| program(flow).inspect(|it| panic!("it gives {it:?}"));
        expect_error(run(cluster, program), ErrorKind::Cluster, phrases);
    }
}

fn add_on_bands(flow: &Flow, x: Data<u64>) -> Result<Vec<u64>> {
    let x = x.named("x");
    flow.spread(&x)?;
    flow.parallel_for(x.shape(), add(1, x.rw()))?;
    flow.wait(&x)
}

#[test]
fn data_that_is_made_with_other_values_is_named() {
    let programs: [Program; _] = [
        |flow| add_on_bands(flow, flow.data(vec![if flow.rank() == 0 { 5 } else { 0 }; 4])),
        |flow| flow.wait(&flow.array([2, 2], vec![1, 2, 3, oddity(flow) as u64])?.named("x")),
        |flow| Ok(vec![flow.wait(&flow.value(oddity(flow) as u64).named("x"))?]),
        |flow| add_on_bands(flow, flow.ndarray(ndarray::arr1(&[7, oddity(flow) as u64]))?),
        |flow| {
            let mut values = vec![0; 100_001];
            values[50_000 + oddity(flow)] = 1;
            add_on_bands(flow, flow.data(values))
        },
        |flow| {
            let values = [oddity(flow) as u64];
            flow.scope(|scope| flow.wait(&scope.borrow(&values).named("x")))
        },
        |flow| {
            let mut values = [oddity(flow) as u64; 4];
            flow.scope(|scope| add_on_bands(flow, scope.borrow_mut(&mut values)))
        },
        |flow| flow.wait(&flow.data(vec![oddity(flow) as u64; 4]).named("x").slice(1..2)?),
        |flow| {
            let x = flow.data(vec![oddity(flow) as u64]).named("x");
            flow.set_owner(&x, 0)?;
            flow.wait(&x)
        },
        |flow| {
            let (amount, y) = (flow.value(1).named("x"), flow.data(vec![0]));
            let plan = flow.record(|| flow.parallel_for(1, add(&amount, y.rw())))?;
            flow.run(&plan.with_value(&amount, oddity(flow) as u64)?)?;
            flow.wait(&y)
        },
    ];
    for program in programs {
        is_refused(program, &["holds values with checksum", "in `x`", "`Flow::data_from`"]);
    }
}

#[test]
fn what_is_written_through_freeze_mut_is_compared() {
    let program = |flow: &Flow| {
        let x = flow.data(vec![0; 4]);
        flow.freeze_mut(&x)?[3] = oddity(flow) as u64;
        add_on_bands(flow, x)
    };
    is_refused(program, &["holds values with checksum", "in `x`"]);
    on_clusters(|flow| {
        let (x, own) = (flow.data(vec![0; 4]), flow.symmetric(vec![0]));
        flow.freeze_mut(&x)?[3] = 7;
        flow.freeze_mut(&own)?[0] = flow.rank();
        assert_eq!(add_on_bands(flow, x)?, [1, 1, 1, 8]);
        assert_eq!(flow.wait(&own)?, [flow.rank()]);
        Ok(())
    });
}

#[test]
fn a_kernel_s_shape_widths_and_halos_are_compared() {
    #[kernel]
    fn count_threads(_th: thread_hierarchy![par(_)], count: Atomic<u64>) {
        count[0].fetch_add(1);
    }

    let shapes = |flow: &Flow| {
        let x = flow.data(vec![0; 4]);
        flow.parallel_for(2 + 2 * oddity(flow), add(1, x.rw()))?;
        flow.wait(&x)
    };
    is_refused(shapes, &["`add`", "over 0..2", "over 0..4"]);
    let recorded = |flow: &Flow| {
        let x = flow.data(vec![0; 4]);
        flow.run(&flow.record(|| flow.parallel_for(oddity(flow)..4, add(1, x.rw())))?)?;
        flow.wait(&x)
    };
    is_refused(recorded, &["`add`", "over 0..4", "over 1..4"]);
    let widths = |flow: &Flow| {
        let count = flow.data(vec![0]);
        flow.launch(count_threads(count.rw()).widths([2 + oddity(flow)]))?;
        flow.wait(&count)
    };
    is_refused(widths, &["`count_threads`", "widths of [2]", "widths of [3]"]);
    let halos = |flow: &Flow| {
        let (x, y) = (flow.data(vec![0; 4]), flow.data(vec![0; 4]));
        flow.parallel_for(4, add_scaled(1, x.halo(oddity(flow)), y.rw()))?;
        flow.wait(&y)
    };
    is_refused(halos, &["`add_scaled`", "halos of [0, _]", "halos of [1, _]"]);
}

#[test]
fn another_instance_of_a_generic_kernel_is_a_difference() {
    #[kernel]
    fn add_constant<const AMOUNT: usize>(i: Point, x: ViewMut<u64>) {
        x[i] += AMOUNT as u64;
    }

    fn add_and_wait<const AMOUNT: usize>(flow: &Flow) -> Result<Vec<u64>> {
        let x = flow.data(vec![0; 4]);
        flow.parallel_for(4, add_constant::<AMOUNT>(x.rw()))?;
        flow.wait(&x)
    }

    let program = |flow: &Flow| [add_and_wait::<1>, add_and_wait::<2>][oddity(flow)](flow);
    is_refused(program, &["`add_constant`", "with other types"]);
}

#[test]
fn the_numbers_of_a_kernel_on_bands_are_compared() {
    let program = |flow: &Flow| {
        let x = flow.data(vec![0; 8]);
        flow.spread(&x)?;
        flow.parallel_for(8, add(oddity(flow) as u64, x.rw()))?;
        flow.wait(&x)
    };
    is_refused(program, &["`add`", "on bands", "numbers with checksum"]);
}

#[test]
fn what_is_meant_to_differ_may() {
    #[kernel]
    fn add_own(i: Point, own: View<u64>, x: ViewMut<u64>) {
        x[i] += own[0];
    }

    on_clusters(|flow| {
        let (rank, ranks) = (flow.rank(), flow.ranks());
        let x = flow.data(vec![0; ranks]);
        flow.parallel_for(ranks, add(10 * rank as u64, x.rw()).on_rank(1))?;

        let own = flow.symmetric(vec![0; ranks]);
        flow.parallel_for(rank + 1, add(rank as u64, own.rw()))?;
        assert_eq!(flow.wait(&own)?.iter().sum::<u64>(), (rank * (rank + 1)) as u64);

        flow.spread(&x)?;
        flow.parallel_for(ranks, add_own(&own, x.rw()))?;
        assert_eq!(flow.wait(&x)?, Vec::from_iter(10..10 + ranks as u64));
        Ok(())
    });
}

#[test]
fn copies_can_be_dropped_while_one_rank_keeps_the_data_frozen() {
    type Call = fn(&Flow, &Data<u64>) -> Result<()>;

    let calls: [Call; _] =
        [Flow::drop_copies, |flow, x| flow.set_owner(x, 0), |flow, x| flow.set_owner(x, 1)];
    for (call, keeper) in calls.into_iter().flat_map(|call| [(call, 0), (call, 1)]) {
        on_clusters(move |flow| {
            let (x, y) = (flow.data(vec![5; 4]), flow.data(vec![0; 4]));
            let kept = Some(flow.freeze(&x)?).filter(|_| flow.rank() == keeper);
            call(flow, &x)?;
            for rank in [0, 1] {
                flow.parallel_for(4, add_scaled(1, &x, y.rw()).on_rank(rank))?;
            }
            assert_eq!((flow.wait(&x)?, flow.wait(&y)?), (vec![5; 4], vec![10; 4]));
            assert!(kept.is_none_or(|kept| *kept == [5; 4]));

            let kept = Some(flow.freeze_mut(&x)?).filter(|_| flow.rank() == keeper);
            call(flow, &x)?;
            assert!(kept.is_none_or(|kept| *kept == [5; 4]));
            assert_eq!(flow.wait(&x)?, [5; 4]);

            // Now that no rank keeps it, the copies do go.
            call(flow, &x)?;
            let before = flow.traffic();
            assert_eq!(flow.wait(&x)?, [5; 4]);
            assert_ne!(flow.traffic(), before);
            Ok(())
        });
    }
}

#[test]
fn a_write_that_one_rank_refuses_is_an_error_on_all() {
    for keeper in [0, 1] {
        let program = move |flow: &Flow| {
            let x = flow.data(vec![5; 4]);
            let _kept = Some(flow.freeze(&x)?).filter(|_| flow.rank() == keeper);
            let outcome = flow.parallel_for(4, add(1, x.rw()));
            assert!(flow.rank() != keeper || outcome.is_err());
            flow.wait(&x).inspect(|it| panic!("it gives {it:?}"))
        };
        expect_error(run(cluster(2), program), ErrorKind::Cluster, &["`add`", "`wait`"]);
    }
}

#[test]
fn an_await_that_one_rank_gives_up_fails_on_the_others() {
    on_clusters(|flow| {
        let (go, gone) = mpsc::channel();
        let stall = Task::new((), move |()| _ = gone.recv_timeout(TIMEOUT));
        let handle = flow.submit(stall.blocking().on_rank(0))?;
        if flow.rank() == 0 {
            assert!(pin!(handle).poll(&mut Context::from_waker(Waker::noop())).is_pending());
            go.send(()).unwrap();
        } else {
            expect_error(handle.wait(), ErrorKind::Cluster, &["rank 0", "stopped awaiting"]);
        }
        Ok(())
    });
}
