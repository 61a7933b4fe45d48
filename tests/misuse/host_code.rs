use stf_core::prelude::*;

fn on_the_host(x: f32) -> f32 {
    x
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Mass(f32);

impl Mass {
    fn doubled(self) -> f32 {
        self.0 * 2.0
    }
}

#[kernel]
fn function(i: Point, y: ViewMut<f32>) {
    y[i] = on_the_host(y[i]);
}

#[kernel]
fn method(i: Point, mass: Mass, y: ViewMut<f32>) {
    y[i] = mass.doubled();
}

#[kernel]
fn misspelt(i: Point, x: View<f32>, y: ViewMut<f32>) {
    for k in 0..x.length() {
        y[i] += x[k];
    }
}

async fn meet(_: thread_hierarchy![.., con]) -> u32 {
    0
}

#[kernel]
async fn waiting(th: thread_hierarchy![par, con(32)], y: Shared<u32>) {
    y[th.rank()] = meet(th.inner()).await;
}

#[kernel]
fn nested_sum(_: Point, total: Reduce<op::Add, [[f32; 3]; 3]>) {
    total.combine([[1.0; 3]; 3]);
}

static TABLE: std::sync::LazyLock<[f32; 2]> = std::sync::LazyLock::new(|| [1.0, 2.0]);

#[kernel]
fn lazy(i: Point, y: ViewMut<f32>) {
    y[i] = TABLE[1];
}

fn main() {}
