//! What operators, enums, iterators and closures cost, on data that fits the cache.

use anyhow::{Result, ensure};
use stf_core::prelude::*;

use crate::spellings::*;
use crate::{Run, noise};

const SIDE: usize = 200;

/// Times the peer's spelling, and checks that the other gives the same bits.
macro_rules! compare {
    ($run:ident, $shape:expr, $extents:expr, $natural:ident, $written_out:ident, $x:expr, $y:expr) => {{
        let (flow, shape) = (&$run.flow, Shape::new($shape));
        let [first, second] = [(); 2].map(|()| flow.unwritten($extents));
        let (natural, written_out) =
            ($natural($x, $y, first.write()), $written_out($x, $y, second.write()));
        flow.parallel_for(shape, natural.clone())?;
        flow.parallel_for(shape, written_out.clone())?;
        match $run.peer {
            "stf" => $run.time_kernel(200, shape, natural)?,
            "written-out" => $run.time_kernel(200, shape, written_out)?,
            _ => return $run.unknown(),
        }
        let [first, second] = [first, second].map(|it| flow.take(it));
        ensure!(first? == second?, "the two spellings differ");
        Ok(())
    }};
}

pub fn run(run: &Run<'_>) -> Result<()> {
    let len = SIDE * SIDE;
    let values = |start: usize, len| {
        Vec::from_iter((start..start + len).map(|at| f32::from(noise(at)) / 64.0))
    };
    let (x, y) = (&run.flow.data(values(0, len)), &run.flow.data(values(len, len)));
    match run.workload {
        "operators" => compare!(run, len, [len], by_operators, without_operators, x, y),
        "enums" => compare!(run, len, [len], by_enums, without_enums, x, y),
        "iterators" => compare!(run, len, [len], by_iterators, without_iterators, x, y),
        "closures" => compare!(run, len, [len], by_closures, without_closures, x, y),
        _ => {
            let (x, weights) = (&x.reshape([SIDE; 2])?, &run.flow.data(values(len, SIDE)));
            compare!(run, SIDE, [SIDE; 2], by_zipping, without_zipping, x, weights)
        }
    }
}
