use std::sync::mpsc;

use stf_core::prelude::*;

fn main() -> stf_core::Result<()> {
    let flow = Flow::new()?;
    let (x, (keep, _kept)) = (flow.data(vec![1]), mpsc::channel());
    flow.submit(Task::cuda_only(&x, move |_, x| Ok(keep.send(x).unwrap())))?;
    Ok(())
}
