use stf_core::prelude::*;

#[spawnable]
fn takes_a_view(_: DeviceThread, _values: View<u32>) {}

#[spawnable]
fn no_thread() {}

#[spawnable]
fn needs_data(th: DeviceThread<Shared<u32>>) {
    th.data()[0] = 1;
}

#[spawnable]
async fn forgets_to_wait(th: DeviceThread) {
    th.mutex(0).lock();
}

fn main() {
    let flow = Flow::new().unwrap();
    let threads = flow.open(ThreadScope::<()>::new(())).unwrap();
    threads.spawn(needs_data()).unwrap();
}
