//! A few small kernels with known answers, which a GPU must get right before a flow uses it.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{mem, panic, thread};

use super::{Flow, Handle, Pictures, Work};
use crate::backend::cpu::Cpu;
use crate::backend::{PassRecord, Registration, Settings};
use crate::comm::Network;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::executor::{Pool, PoolConfig};
use crate::kernel::KernelDef;
use crate::submit::{Parts, Sink};
use crate::sync::Mutex;
use crate::task::Place;
use crate::{Kernel, Point, Reduce, Shape, Shared, View, kernel, op, thread_hierarchy};

/// The kernels take microseconds, but may have to share the GPU with other programs.
const PATIENCE: Duration = Duration::from_secs(5);

/// A thread that the hardware holds at a barrier reads no clock, so the host has a deadline too.
const HOST_DEADLINE: Duration = Duration::from_secs(20);

/// Enough for the check, and not subject to the default cap, which a GPU that is nearly full has as 0.
const MEMORY_CAP: usize = 1 << 20;

const BLOCK_THREADS: usize = 64;
const THREADS: usize = 2 * BLOCK_THREADS;
const TERMS: u32 = 10_000;

/// What `exchange` tries, each with the bits in which the ranks of two partners differ.
const EXCHANGES: [(&str, usize); 3] =
    [("a barrier in a block", 32), ("a barrier across blocks", BLOCK_THREADS), ("a shuffle", 5)];

/// Each thread learns the rank of a partner in each of the three ways, and leaves it in `seen`. If
/// `posted` is short, the last threads fault while the others are at the first barrier.
#[kernel]
async fn exchange(
    th: thread_hierarchy![con(2), con(64)],
    posted: Shared<usize>,
    seen: Shared<usize, 2>,
) {
    let (block, own) = (th.inner(), th.rank());
    let scratch = block.scratch::<usize, 64>();
    scratch[block.rank()] = own;
    posted[own] = own;
    block.sync().await;
    seen[[0, own]] = scratch[block.rank() ^ 32];
    th.sync().await;
    seen[[1, own]] = posted[own ^ 64];
    seen[[2, own]] = block.warp().shuffle_xor(own, 5).await;
}

#[kernel]
fn add_up(i: Point, terms: View<u32>, total: Reduce<op::Add, u32>) {
    total.combine(terms[i]);
}

/// The GPUs that have passed or hung in this process. Its lock also keeps ranks from checking at once.
static KNOWN: LazyLock<Mutex<HashMap<usize, Result<()>>>> = LazyLock::new(Mutex::default);

/// Checks the GPU, unless it is known to have passed with this driver, compiler and stf.
pub(super) fn require_pass(backend: &'static Registration, ordinal: usize) -> Result<()> {
    let mut known = KNOWN.lock();
    if let Some(outcome) = known.get(&ordinal) {
        return outcome.clone();
    }
    let outcome = record_of(backend, ordinal)?.require(&|| check_on_own_thread(backend, ordinal));
    let is_final = outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Deadlock);
    let outcome = outcome.map_err(|error| match error.kind() {
        ErrorKind::Config => error,
        _ => {
            Error::new(ErrorKind::Device, format!("GPU {ordinal} fails stf's self-check: {error}"))
        }
    });
    known.extend(is_final.then(|| (ordinal, outcome.clone())));
    outcome
}

/// Checks the GPU, even if it has passed before.
pub(super) fn check_again(backend: &'static Registration, ordinal: usize) -> Result<()> {
    KNOWN.lock().retain(|&other, outcome| other != ordinal || outcome.is_err());
    record_of(backend, ordinal)?.remove();
    require_pass(backend, ordinal)
}

/// The kernels' source holds stf's prelude, so it also tells apart builds that have one version number.
fn record_of(backend: &'static Registration, ordinal: usize) -> Result<Box<dyn PassRecord>> {
    /// The closure only names the kernel, and is not called.
    fn def<K: Kernel>(_: fn(&Flow) -> Work<K>) -> &'static KernelDef {
        KernelDef::of::<K>()
    }
    let kernels = [
        def(|it| exchange(it.unwritten([0]).write(), it.unwritten([0, 0]).write())),
        def(|it| add_up(&it.unwritten([0]), it.scalar().write())),
    ];
    let sources = kernels.map(backend.source).concat();
    (backend.pass_record)(ordinal, &format!("stf {}\n{sources}", env!("CARGO_PKG_VERSION")))
}

/// A flow that no setting or environment variable affects.
fn flow_on(backend: &'static Registration, ordinal: usize) -> Result<Flow> {
    let settings = Settings {
        ordinals: &[ordinal],
        caps: &[MEMORY_CAP],
        patience: PATIENCE,
        network: Some(&Network::Alone(PATIENCE)),
        ..Settings::default()
    };
    let gpus = (backend.open)(settings)?;
    let config = PoolConfig { workers: 1, helping: true, domains: None, patience: PATIENCE };
    let pool = Pool::start(config, None, None)?;
    let parts = Parts {
        tuning: None,
        cpu: Cpu::new(&pool, true, Network::Alone(PATIENCE)),
        pool,
        gpus: Some(gpus),
        places: vec![Place::new(backend.kind, 0..1)],
        placer: None,
        ranks: None,
        sink: Sink::Execute,
        records_graph: false,
    };
    Ok(Flow::from_parts(parts, Pictures::default()))
}

/// The caller may be a task of another flow, in which waiting is refused.
fn check_on_own_thread(backend: &'static Registration, ordinal: usize) -> Result<()> {
    match thread::Builder::new()
        .name("stf-self-check".to_owned())
        .spawn(move || check(backend, ordinal))
    {
        Ok(checker) => checker.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
        Err(error) => bail!(Resources, "cannot start a thread: {error}"),
    }
}

/// Each kernel faults first, so its answers also show that the GPU is still usable after that.
fn check(backend: &'static Registration, ordinal: usize) -> Result<()> {
    let flow = flow_on(backend, ordinal)?;
    let outcome = check_exchanges(&flow).and_then(|()| check_reduction(&flow));
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Deadlock) {
        // Dropping it would wait for a kernel that may never end.
        mem::forget(flow);
        return outcome;
    }
    outcome.and(flow.wait_all())
}

fn check_exchanges(flow: &Flow) -> Result<()> {
    let seen = flow.unwritten([EXCHANGES.len(), THREADS]);
    let launch =
        |posts| flow.submit_launch(exchange(flow.unwritten([posts]).write(), seen.write()), None);
    require_index_error(launch(THREADS - 7)?)?;
    wait_in_time(launch(THREADS)?)?;
    for (seen, (name, bits)) in flow.take(seen)?.chunks(THREADS).zip(EXCHANGES) {
        if let Some((own, found)) = seen.iter().enumerate().find(|(own, it)| **it != own ^ bits) {
            bail!(Device, "after {name}, thread {own} has {found} and not {}", own ^ bits);
        }
    }
    Ok(())
}

fn check_reduction(flow: &Flow) -> Result<()> {
    let (terms, total) = (flow.data((1..=TERMS).collect()), flow.scalar());
    let add = |count: u32| {
        flow.submit_points(Shape::new(count as usize), add_up(&terms, total.write()), None)
    };
    require_index_error(add(TERMS + 1)?)?;
    wait_in_time(add(TERMS)?)?;
    let (found, expected) = (flow.wait(&total)?, TERMS * (TERMS + 1) / 2);
    if found != expected {
        bail!(Device, "a reduction gives {found} and not {expected}");
    }
    Ok(())
}

fn require_index_error(task: Handle) -> Result<()> {
    match wait_in_time(task) {
        Ok(()) => bail!(Device, "an index past the end of an array is not reported"),
        Err(error) if error.kind() == ErrorKind::Index => Ok(()),
        Err(error) => Err(error),
    }
}

fn wait_in_time(task: Handle) -> Result<()> {
    let start = Instant::now();
    while !task.is_finished() {
        if start.elapsed() > HOST_DEADLINE {
            bail!(Deadlock, "a kernel has not ended after {} s", HOST_DEADLINE.as_secs());
        }
        thread::sleep(Duration::from_micros(200));
    }
    task.wait()
}
