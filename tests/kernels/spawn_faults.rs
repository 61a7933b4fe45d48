//! Scopes of threads that fail. Each is an error, and none a hang.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Result};

use crate::common::{cpu_settings, eagerly, expect_error, settings};
use crate::spawning::{fibonacci, with_workers};

const HOARD: u32 = 0;
const RECURSE: u32 = 1;
const FAILING_CHILD: u32 = 2;
const FAIL: u32 = 3;
const IDLE: u32 = 4;
const JOIN_TWICE: u32 = 5;
const TOO_WIDE: u32 = 6;
const NO_SUCH_MUTEX: u32 = 7;
const UNLOCK_UNHELD: u32 = 8;
const KEEP_MUTEX: u32 = 9;
const CROSS_LOCKS: u32 = 10;
const LONELY_BARRIER: u32 = 11;
const NEVER_NOTIFIED: u32 = 12;
const YIELD_FOR_EVER: u32 = 13;

/// One function, so that a GPU compiles one scheduler.
#[spawnable]
async fn misbehave(th: DeviceThread<Shared<u32>>, how: u32) {
    match how {
        HOARD => loop {
            th.spawn(misbehave(IDLE));
        },
        RECURSE => th.call(misbehave(RECURSE)).await,
        FAILING_CHILD => {
            th.spawn(misbehave(YIELD_FOR_EVER)).detach();
            th.spawn(misbehave(FAIL)).join().await;
        }
        FAIL => th.data()[5] = 1,
        JOIN_TWICE => {
            let child = th.spawn(misbehave(IDLE));
            child.join().await;
            // This one takes the same record.
            th.spawn(misbehave(IDLE));
            child.join().await;
        }
        TOO_WIDE => th.call(misbehave(IDLE).width(33)).await,
        NO_SUCH_MUTEX => th.mutex(1024).lock().await,
        UNLOCK_UNHELD => th.mutex(4).unlock(),
        KEEP_MUTEX => th.mutex(0).lock().await,
        CROSS_LOCKS => {
            th.mutex(th.lane()).lock().await;
            th.sync().await;
            th.mutex(1 - th.lane()).lock().await;
        }
        LONELY_BARRIER if th.lane() == 1 => th.sync().await,
        NEVER_NOTIFIED => {
            th.mutex(th.lane()).lock().await;
            th.condvar(0).wait(th.mutex(th.lane())).await;
        }
        YIELD_FOR_EVER => loop {
            th.yield_now().await;
        },
        _ => {}
    }
}

#[test]
fn a_fault_ends_the_scope_and_poisons_its_data() {
    with_workers(|flow, workers| {
        let cases: [(_, _, &[&str]); 8] = [
            (HOARD, ErrorKind::Resources, &["pool of 200 lanes", "`max_lanes`"]),
            (RECURSE, ErrorKind::Resources, &["more than 50 deep", "`max_depth`"]),
            (FAILING_CHILD, ErrorKind::Index, &["index 5", "spawn_faults.rs", "`misbehave`"]),
            (JOIN_TWICE, ErrorKind::Usage, &["joined or detached already", "spawn_faults.rs"]),
            (TOO_WIDE, ErrorKind::Mapping, &["1 to 32 lanes, not 33"]),
            (NO_SUCH_MUTEX, ErrorKind::Index, &["none is 1024"]),
            (UNLOCK_UNHELD, ErrorKind::Usage, &["mutex 4 is not held"]),
            (KEEP_MUTEX, ErrorKind::Usage, &["with a mutex held"]),
        ];
        for (how, kind, phrases) in cases {
            let cells = flow.data(vec![0]);
            let scope = ThreadScope::new(cells.rw()).named("doomed").workers(workers);
            let threads = flow.open(scope.max_lanes(200).max_depth(50))?;
            expect_error(threads.spawn(misbehave(how))?.join(), kind, phrases);
            expect_error(threads.spawn(misbehave(IDLE)), kind, &["`doomed`"]);
            expect_error(threads.close().wait(), kind, phrases);
            assert_eq!(flow.take(cells).expect_err("it is poisoned").root_cause().kind(), kind);
        }
        let threads = flow.open(ThreadScope::new(()))?;
        assert_eq!(threads.spawn(fibonacci(5))?.join()?, 5);
        Ok(())
    });
}

#[test]
fn a_deadlock_is_an_error_once_the_host_cannot_end_it() {
    with_workers(|flow, workers| {
        for how in [CROSS_LOCKS, LONELY_BARRIER, NEVER_NOTIFIED] {
            let open = || flow.open(ThreadScope::new(flow.data(vec![0]).rw()).workers(workers));
            let phrases = ["deadlock", "`misbehave`", "spawn_faults.rs"];
            let (joined, closed) = (open()?, open()?);
            let stuck = misbehave(how).width(2);
            expect_error(joined.spawn(stuck)?.join(), ErrorKind::Deadlock, &phrases);
            closed.spawn(stuck)?;
            expect_error(closed.close().wait(), ErrorKind::Deadlock, &phrases);
        }
        Ok(())
    });
}

#[test]
fn a_scope_whose_input_has_failed_runs_no_thread() {
    with_workers(|flow, _| {
        let cells = flow.data(vec![0]);
        flow.task(cells.rw(), |_| panic!("no input"))?;
        let threads = flow.open(ThreadScope::new(cells.rw()))?;
        let error = threads.spawn(misbehave(YIELD_FOR_EVER)).and_then(|it| it.join()).unwrap_err();
        assert!(error.root_cause().to_string().contains("no input"), "{error}");
        Ok(())
    });
}

#[test]
fn too_many_open_scopes_are_refused() {
    eagerly(cpu_settings(1, 1), |flow| {
        let open = || flow.open(ThreadScope::new(()));
        let mut scopes = (0..256).map(|_| open()).collect::<Result<Vec<_>>>()?;
        expect_error(open(), ErrorKind::Resources, &["256 scopes"]);
        scopes.pop();
        assert_eq!(open()?.spawn(fibonacci(5))?.join()?, 5);
        Ok(())
    });
}

#[test]
fn bad_settings_are_refused_at_once() {
    eagerly(settings(1, 1), |flow| -> Result<()> {
        let scope = || ThreadScope::<()>::new(());
        expect_error(flow.open(scope().workers(0)), ErrorKind::Config, &["one worker"]);
        expect_error(flow.open(scope().max_lanes(0)), ErrorKind::Config, &["`max_lanes` is 0"]);
        expect_error(flow.open(scope().max_depth(1 << 31)), ErrorKind::Config, &["at most"]);
        let sum = ThreadScope::<Reduce<op::Add, u32>>::new(flow.scalar().write());
        expect_error(flow.open(sum), ErrorKind::Usage, &["`Reduce`"]);
        let threads = flow.open(scope())?;
        expect_error(threads.spawn(fibonacci(1).width(0)), ErrorKind::Mapping, &["not 0"]);
        assert_eq!(threads.spawn(fibonacci(1))?.join()?, 1);
        Ok(())
    });
}
