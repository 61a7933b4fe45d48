//! Kernels: their language, their parameters, and the hierarchies that they run in.

#![forbid(unsafe_code)]
#![allow(mixed_script_confusables, reason = "Greek names are tested")]

mod algorithms;
mod as_rust;
mod barriers;
mod boundaries;
mod captures;
mod checking;
#[path = "../common.rs"]
mod common;
mod cpu_bodies;
mod drafts;
mod enums;
mod explanations;
mod failure_messages;
mod faults;
mod gangs;
mod grids;
mod half_floats;
mod hierarchies;
mod index_errors;
mod interior;
mod iterators;
mod language;
mod library;
mod lockstep;
mod long_sums;
mod meaning;
mod numbers;
mod operators;
mod order;
mod parallel_for;
mod printing;
mod products;
mod random_forms;
mod random_races;
mod scratch;
mod small_vectors;
mod spawn_faults;
mod spawning;
mod spellings;
mod spinning;
mod splitting;
mod stacks;
mod structs;
mod sub_views;
mod warps;
mod wide_integers;

use common::output;

/// Runs one point of a kernel whose body fills `out`. Its inputs arrive at run time, so that the
/// compiler cannot fold them.
macro_rules! evaluate {
    ($flow:expr, ($($name:ident: $type:ty = $value:expr),*) -> [$element:ty] { $($result:expr),+ $(,)? }) => {{
        #[kernel]
        fn evaluate(_: Point<0>, $($name: $type,)* out: Shared<$element>) {
            let results = [$($result),+];
            for at in 0..results.len() {
                out[at] = results[at];
            }
        }
        let len = [$(stringify!($result)),+].len();
        $crate::output($flow, len, |out| $flow.parallel_for((), evaluate($($value,)* out.write())))
    }};
}
use evaluate;
