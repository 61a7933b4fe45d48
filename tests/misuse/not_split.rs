use stf_core::prelude::*;

#[kernel(split)]
async fn waits_in_a_guard(th: thread_hierarchy![con(32)], x: View<u32>, y: Shared<u32>) {
    match (x[0], 1) {
        (0, step) if th.warp().shuffle_up(x[th.rank()], step).await > 0 => y[th.rank()] = 1,
        _ => {}
    }
}

#[kernel(fast)]
fn misspelt(_: Point) {}

fn main() {}
