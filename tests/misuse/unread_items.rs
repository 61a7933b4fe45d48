use stf_core::prelude::*;

#[device]
trait Step: Copy {
    fn step(self, _x: View<u64>) -> u64 {
        1
    }
}

macro_rules! step {
    () => {
        fn step(self, _x: View<u64>) -> u64 {
            2
        }
    };
}

#[device]
impl Step for u8 {
    step!();
}

#[device]
trait Other: Copy {
    step!();
}

#[device]
impl Step for u16 {
    #[cfg_attr(all(), cfg(any()))]
    fn step(self, _x: View<u64>) -> u64 {
        3
    }
}

#[device]
#[rustversion::stable]
fn rewritten(_x: View<u64>) {}

#[device]
#[rustversion::stable]
impl Step for u32 {}

#[kernel]
fn conditional(i: Point, y: Atomic<u32>) {
    #[cfg(any())]
    y[i].fetch_add(1);
}

#[kernel]
fn expanding(i: Point, y: ViewMut<u32>) {
    #[rustversion::stable]
    const ONE: u32 = 1;
    y[i] = ONE;
}

#[device]
#[derive(Clone, Copy)]
struct Holder(View<u64>);

impl IntoFuture for Holder {
    type Output = u64;
    type IntoFuture = std::future::Ready<u64>;

    fn into_future(self) -> Self::IntoFuture {
        std::future::ready(0)
    }
}

fn main() {}
