use stf_core::prelude::*;

#[kernel]
fn clear(i: Point, y: ViewMut<f32>) {
    y[i] = 0.0;
}

#[kernel]
fn sum(i: Point, x: View<f32>, total: Reduce<op::Add, f32>) {
    total.combine(x[i]);
}

fn main() -> stf_core::Result<()> {
    let flow = Flow::new()?;
    let y = flow.data(vec![1.0_f32; 4]);
    flow.parallel_for(y.shape(), clear(&y))?;
    flow.launch(clear(y.rw()))?;
    flow.parallel_for(y.shape(), sum(&y, flow.value(0.0_f32).accumulate::<op::Max>()))?;
    Ok(())
}
