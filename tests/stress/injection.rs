//! Random graphs in which tasks panic, allocations fail and, on the simulated driver, calls fail.
//!
//! Which task an injected failure hits is not known beforehand. So each graph is replayed afterwards,
//! with the outcomes that the handles gave, and everything that was observed is compared with that.

use std::collections::BTreeMap;
use std::env;
use std::ffi::c_char;
use std::ops::Range;
use std::panic::resume_unwind;

use fastrand::Rng;
use libloading::Library;
use stf_core::prelude::*;
use stf_core::{Error, ErrorKind, Handle, Result};

use crate::allocator::doom;
use crate::alone;
use crate::common::devices;

/// Nothing but the data is allocated with that many zeroed words.
const LENGTH: usize = 517;

#[kernel]
fn fold_in(i: Point, salt: u64, fails: bool, a: View<u64>, b: View<u64>, out: ViewMut<u64>) {
    assert!(!fails || i.index() != 7, "injected");
    out[i] = a[i] * 31 + b[LENGTH - 1 - i.index()] + salt;
}

fn folded(salt: u64, a: &[u64], b: &[u64]) -> Vec<u64> {
    a.iter()
        .zip(b.iter().rev())
        .map(|(a, b)| a.wrapping_mul(31).wrapping_add(*b).wrapping_add(salt))
        .collect()
}

enum Submitted {
    Kernel(Handle),
    /// It returns what it has written.
    Host(Handle<Vec<u64>>),
}

struct Step {
    inputs: [usize; 2],
    output: usize,
    salt: u64,
    fails: bool,
    is_on_gpu: bool,
    submitted: Result<Submitted>,
}

#[derive(Clone)]
struct Model {
    /// `None` if it is poisoned or unwritten.
    values: Option<Vec<u64>>,
    /// If so, a failure of the driver can have lost it.
    is_on_gpu: bool,
}

/// With 0, nothing fails.
fn fail_driver_call(number: u64) {
    if env::var_os("SIM_HOME").is_some() {
        // SAFETY: it is the simulated driver, and that is the function's type.
        unsafe {
            let driver = Box::leak(Box::new(Library::new("libcuda.so").unwrap()));
            driver.get::<extern "C" fn(*const c_char, u64)>("sim_fail").unwrap()(
                c"*".as_ptr(),
                number,
            );
        }
    }
}

fn submit(flow: &Flow, random: &mut Rng, data: &mut Vec<Data<u64>>) -> Step {
    let inputs = [(); 2].map(|()| random.usize(..data.len()));
    let output =
        Some(random.usize(..2 * data.len())).filter(|it| *it < data.len() && !inputs.contains(it));
    let output = output.unwrap_or_else(|| {
        data.push(flow.unwritten([LENGTH]));
        data.len() - 1
    });
    let ([a, b], out) = (inputs.map(|at| &data[at]), &data[output]);
    let (salt, fails) = (random.u64(..), random.u8(..60) == 0);
    let place = flow.device(random.usize(..=flow.devices())).ok();
    let is_on_gpu = place.as_ref().is_some_and(|it| it.is_gpu());
    let submitted = match place {
        Some(place) => flow
            .parallel_for(LENGTH, fold_in(salt, fails, a, b, out.write()).on(place))
            .map(Submitted::Kernel),
        None => flow
            .task((a, b, out.overwrite()), move |(a, b, out)| {
                if fails {
                    // Unlike `panic!`, this prints nothing.
                    resume_unwind(Box::new("injected"));
                }
                out.copy_from_slice(&folded(salt, a, b));
                out.to_vec()
            })
            .map(Submitted::Host),
    };
    Step { inputs, output, salt, fails, is_on_gpu, submitted }
}

/// Whether an injected failure can explain `error`, for work that has or has not to do with a GPU.
fn is_injected(error: &Error, is_on_gpu: bool) -> bool {
    match error.root_cause().kind() {
        ErrorKind::Resources => error.to_string().contains("cannot allocate"),
        ErrorKind::Device => is_on_gpu && error.to_string().contains("simulated error"),
        _ => false,
    }
}

fn run(seed: u64, tally: &mut BTreeMap<String, usize>) -> Result<()> {
    let mut random = Rng::with_seed(seed);
    let devices = devices(1 + seed as usize % 2);
    let devices = if devices.starts_with("cuda") { format!("{devices}+cpu") } else { devices };
    let flow = Flow::builder().devices(devices).workers([1, 2, 8][seed as usize % 3]).build()?;
    let first = Vec::from_iter((0..6).map(|_| Vec::from_iter((0..LENGTH).map(|_| random.u64(..)))));
    let mut data = Vec::from_iter(first.iter().map(|values| flow.data(values.clone())));
    doom(8 * LENGTH, random.usize(1..40));
    fail_driver_call(random.u64(1..2000));
    let steps = Vec::from_iter((0..100).map(|_| submit(&flow, &mut random, &mut data)));

    let mut models =
        Vec::from_iter(first.into_iter().map(|it| Model { values: Some(it), is_on_gpu: false }));
    models.resize(data.len(), Model { values: None, is_on_gpu: false });
    let mut count = |what: String| *tally.entry(what).or_default() += 1;
    for Step { inputs, output, salt, fails, is_on_gpu, submitted } in steps {
        let [a, b] = inputs.map(|at| &models[at]);
        let touches_gpu = is_on_gpu || a.is_on_gpu || b.is_on_gpu;
        let expected = a
            .values
            .as_ref()
            .zip(b.values.as_ref())
            .filter(|_| !fails)
            .map(|(a, b)| folded(salt, a, b));
        let outcome = match submitted {
            Ok(Submitted::Kernel(handle)) => handle.wait(),
            Ok(Submitted::Host(handle)) => {
                handle.wait().map(|seen| assert!(Some(seen) == expected, "seed {seed}"))
            }
            Err(refusal) => {
                assert!(
                    expected.is_none() || is_injected(&refusal, is_on_gpu),
                    "seed {seed}: {refusal}"
                );
                count("tasks refused".to_owned());
                continue;
            }
        };
        match &outcome {
            Ok(()) => assert!(expected.is_some(), "seed {seed}: a task has run on poison"),
            Err(error) => assert!(
                expected.is_none() || is_injected(error, touches_gpu),
                "seed {seed}: {error}"
            ),
        }
        count(
            outcome.as_ref().err().map_or("tasks run".to_owned(), |error| {
                format!("tasks failed, {:?}", error.kind())
            }),
        );
        models[output] = Model { values: expected.filter(|_| outcome.is_ok()), is_on_gpu };
    }
    for (datum, Model { values, is_on_gpu }) in data.iter().zip(models) {
        match flow.wait(datum) {
            Ok(found) => assert!(Some(found) == values, "seed {seed}: a wrong value"),
            Err(error) if values.is_some() => {
                assert!(
                    is_on_gpu && is_injected(&error, true),
                    "seed {seed}: a result is lost: {error}"
                );
                count("results lost with their GPU".to_owned());
            }
            Err(_) => {}
        }
    }
    fail_driver_call(0);
    doom(0, 0);
    _ = flow.wait_all();
    Ok(())
}

fn run_all(seeds: Range<u64>) {
    alone(move || {
        let mut tally = BTreeMap::new();
        seeds.into_iter().try_for_each(|seed| run(seed, &mut tally))?;
        println!("{tally:#?}");
        let on_gpus = env::var_os("SIM_HOME").map(|_| "Device");
        for kind in ["Panic", "Assertion", "Resources", "Poisoned"].into_iter().chain(on_gpus) {
            assert!(tally.contains_key(&format!("tasks failed, {kind}")), "no {kind} was injected");
        }
        Ok(())
    });
}

#[test]
fn injected_failures_leave_all_else_intact() {
    run_all(1000..1040);
}

#[test]
#[ignore = "long: `scripts/test-all stress`"]
fn injected_failures_leave_all_else_intact_in_a_thousand_graphs() {
    run_all(0..1000);
}
