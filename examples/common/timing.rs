//! Timing a plan with the optimiser and without.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use stf_core::{Flow, Plan};

pub struct Times {
    optimised: Duration,
    unoptimised: Duration,
}

/// Runs a plan, and adds to the time.
pub type Timer<'a> = &'a mut dyn FnMut(&Plan) -> stf_core::Result<()>;

/// Calls `program` on a flow of each kind, and fails unless both give the same.
pub fn with_and_without_optimiser<R: PartialEq>(
    explain: bool,
    program: impl Fn(&Flow, Timer<'_>) -> stf_core::Result<R>,
) -> Result<(R, Times)> {
    let run = |optimise| -> Result<_> {
        let (flow, mut time) = (Flow::builder().optimise(optimise).build()?, Duration::ZERO);
        let result = program(&flow, &mut |plan| {
            if explain && optimise {
                eprint!("{}", plan.explain());
            }
            flow.wait_all()?;
            let start = Instant::now();
            flow.run(plan)?.wait().map(|()| time += start.elapsed())
        })?;
        Ok((result, time))
    };
    let ((result, optimised), (expected, unoptimised)) = (run(true)?, run(false)?);
    ensure!(result == expected, "the optimiser has changed the result");
    Ok((result, Times { optimised, unoptimised }))
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "milliseconds: {:.1}", 1e3 * self.optimised.as_secs_f64())?;
        writeln!(
            f,
            "milliseconds without the optimiser: {:.1}",
            1e3 * self.unoptimised.as_secs_f64()
        )
    }
}
