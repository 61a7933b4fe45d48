//! The kernels of `peers/kernels.cl`, barrier for barrier.

use anyhow::{Result, bail};
use stf_core::Handle;
use stf_core::prelude::*;

use crate::measure;

const M: usize = 1 << 20;

#[kernel]
pub fn triad(i: Point, out: ViewMut<f64>, b: View<f64>, c: View<f64>) {
    out[i] = b[i] + 3.0 * c[i];
}

#[kernel]
pub fn jacobi(i: Point<2>, out: ViewMut<f64, 2>, x: View<f64, 2>) {
    let row = x[i] + x[i.offset([0, -1])] + x[i.offset([0, 1])];
    out[i] = 0.2 * (row + x[i.offset([-1, 0])] + x[i.offset([1, 0])]);
}

#[kernel]
pub async fn reduce(th: thread_hierarchy![par(_), con(256)], out: Shared<f32>, input: View<f32>) {
    let block = th.inner();
    let (t, s) = (block.rank(), block.scratch::<f32, 256>());
    s[t] = input[th.rank()];
    block.sync().await;
    let mut d = 128;
    while d > 0 {
        if t < d {
            s[t] += s[t + d];
        }
        block.sync().await;
        d /= 2;
    }
    if t == 0 {
        out[th.rank_at(0)] = s[0];
    }
}

#[kernel]
async fn scan(th: thread_hierarchy![par(_), con(256)], out: Shared<u32>, input: View<u32>) {
    let block = th.inner();
    let (t, s) = (block.rank(), block.scratch::<u32, 256>());
    s[t] = input[th.rank()];
    block.sync().await;
    let mut d = 1;
    while d < 256 {
        let left = if t >= d { s[t - d] } else { 0 };
        block.sync().await;
        s[t] += left;
        block.sync().await;
        d *= 2;
    }
    out[th.rank()] = s[t];
}

#[kernel]
async fn histogram(th: thread_hierarchy![par(_), con(256)], out: Atomic<u32>, input: View<u8>) {
    let block = th.inner();
    let (t, bins) = (block.rank(), block.scratch::<u32, 256>());
    bins[t] = 0;
    block.sync().await;
    for k in 0..64 {
        bins[input[(th.rank_at(0) * 64 + k) * 256 + t] as usize].fetch_add(1);
    }
    block.sync().await;
    out[t].fetch_add(bins[t]);
}

#[kernel]
pub async fn matmul(
    th: thread_hierarchy![par(_, _), con(16, 16)],
    out: Shared<f32, 2>,
    a: View<f32, 2>,
    b: View<f32, 2>,
) {
    let block = th.inner();
    let (ta, tb) = (block.scratch::<[f32; 16], 16>(), block.scratch::<[f32; 16], 16>());
    let ([by, bx], [ty, tx]) = (th.coords(), block.coords());
    let (y, x) = (by * 16 + ty, bx * 16 + tx);
    let mut sum = 0.0;
    for base in (0..a.extents()[1]).step_by(16) {
        ta[ty][tx] = a[[y, base + tx]];
        tb[ty][tx] = b[[base + ty, x]];
        block.sync().await;
        for k in 0..16 {
            sum += ta[ty][k] * tb[k][tx];
        }
        block.sync().await;
    }
    out[[y, x]] = sum;
}

#[kernel]
async fn transpose(
    th: thread_hierarchy![par(_, _), con(16, 16)],
    out: Shared<f32, 2>,
    input: View<f32, 2>,
) {
    let block = th.inner();
    let tile = block.scratch::<[f32; 17], 16>();
    let ([by, bx], [ty, tx]) = (th.coords(), block.coords());
    tile[ty][tx] = input[[by * 16 + ty, bx * 16 + tx]];
    block.sync().await;
    out[[bx * 16 + ty, by * 16 + tx]] = tile[tx][ty];
}

#[kernel]
fn empty(_: thread_hierarchy![par(_), con(256)]) {}

pub fn noise(i: usize) -> u8 {
    const K: u64 = 0x9e37_79b9_7f4a_7c15;
    let x = (i as u64 + 1).wrapping_mul(K);
    ((x ^ (x >> 32)).wrapping_mul(K) >> 56) as u8
}

struct Bench<'a> {
    flow: &'a Flow,
    name: &'a str,
}

impl Bench<'_> {
    /// Input number `which` continues the noise where the one before ends.
    fn input<T: Element + From<u8>, const N: usize>(
        &self,
        extents: [usize; N],
        which: usize,
        mask: u8,
    ) -> Result<Data<T, N>> {
        let len: usize = extents.iter().product();
        let values = (which * len..(which + 1) * len).map(|i| T::from(noise(i) & mask));
        Ok(self.flow.array(extents, values.collect())?)
    }

    fn time<T: Number, const N: usize>(
        &self,
        extents: [usize; N],
        expected: u64,
        launch: impl Fn(&Data<T, N>) -> stf_core::Result<Handle>,
    ) -> Result<()> {
        let mut output = vec![T::ZERO; extents.iter().product()];
        let times = measure::repeat(9, || {
            output.fill(T::ZERO);
            let out = self.flow.array(extents, std::mem::take(&mut output))?;
            let seconds = measure::seconds(|| Ok(launch(&out)?.wait()?))?;
            output = self.flow.take(out)?;
            let words = bytemuck::cast_slice::<T, [u8; 8]>(&output).iter();
            let checksum = measure::checksum(words.map(|word| u64::from_le_bytes(*word)));
            measure::verify(self.name, checksum, expected).map(|()| seconds)
        })?;
        measure::report(self.name, &times, "ms", 1e3);
        measure::checksum_row(self.name, expected);
        Ok(())
    }

    fn time_launches(&self, workload: &str, wait_for_each: bool) -> Result<()> {
        let blocks = measure::threads()?;
        let thousand = || {
            for _ in 0..1000 {
                let launched = self.flow.launch(empty().widths([blocks]))?;
                if wait_for_each {
                    launched.wait()?;
                }
            }
            Ok(self.flow.wait_all()?)
        };
        measure::report(workload, &measure::repeat(15, || measure::seconds(thousand))?, "us", 1e3);
        Ok(())
    }

    fn run(&self) -> Result<()> {
        let (flow, matrix, grid) = (self.flow, [1024; 2], [4096; 2]);
        match self.name {
            "triad" => {
                let (b, c) = (self.input([32 * M], 0, 255)?, self.input([32 * M], 1, 255)?);
                self.time([32 * M], 0x970b_fe1f_6d05_8ab4, |out| {
                    flow.parallel_for(out.shape(), triad(out.write(), &b, &c))
                })
            }
            "reduce" => {
                let (input, blocks) = (self.input([16 * M], 0, 255)?, 16 * M / 256);
                self.time([blocks], 0x23bc_50b0_ec93_483f, |out| {
                    flow.launch(reduce(out.overwrite(), &input).widths([blocks]))
                })
            }
            "scan" => {
                let input = self.input([16 * M], 0, 255)?;
                self.time([16 * M], 0x96cf_3588_a61b_836a, |out| {
                    flow.launch(scan(out.overwrite(), &input).widths([16 * M / 256]))
                })
            }
            "histogram" => {
                let input = self.input([64 * M], 0, 255)?;
                self.time([256], 0xd5ee_0073_a94b_e4d1, |out| {
                    flow.launch(histogram(out.rw(), &input).widths([M / 256]))
                })
            }
            "matmul" => {
                let (a, b) = (self.input(matrix, 0, 15)?, self.input(matrix, 1, 15)?);
                self.time(matrix, 0x59f8_de82_c456_24d6, |out| {
                    flow.launch(
                        matmul(out.overwrite(), &a, &b).widths(matrix.map(|side| side / 16)),
                    )
                })
            }
            "transpose" => {
                let input = self.input(grid, 0, 255)?;
                self.time(grid, 0x5498_37d4_0812_9d32, |out| {
                    flow.launch(
                        transpose(out.overwrite(), &input).widths(grid.map(|side| side / 16)),
                    )
                })
            }
            "jacobi" => {
                let input = self.input(grid, 0, 255)?;
                self.time(grid, 0x0b09_24d2_9fc0_12f4, |out| {
                    flow.parallel_for(out.shape().inner(1), jacobi(out.rw(), &input))
                })
            }
            "launch" => {
                self.time_launches("launch-wait", true)?;
                self.time_launches("launch-queued", false)
            }
            unknown => bail!("unknown kernel `{unknown}`"),
        }
    }
}

pub fn run(flow: &Flow, name: &str) -> Result<()> {
    Bench { flow, name }.run()
}
