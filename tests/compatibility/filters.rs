//! An edge detector: grey, a separable blur, Sobel, and a threshold from the histogram.

use stf_core::Result;
use stf_core::prelude::*;
use stf_kernels::Algorithms;

const SIDE: usize = 16;
const PADDED: usize = SIDE + 2;
const TAPS: [f32; 5] = [0.0625, 0.25, 0.375, 0.25, 0.0625];

#[derive(Clone, Copy, Element)]
#[repr(C)]
pub struct Rgb {
    pub r: u8,
    pub g: u8,
    pub b: u8,
}

#[device]
impl Rgb {
    pub fn luma(self) -> f32 {
        0.299 * self.r as f32 + 0.587 * self.g as f32 + 0.114 * self.b as f32
    }
}

#[kernel]
fn rgb_to_grey(i: Point<2>, frame: View<Rgb, 2>, grey: ViewMut<f32, 2>) {
    grey[i] = frame[i].luma();
}

#[device]
fn clamped(image: View<f32, 2>, y: i64, x: i64) -> f32 {
    let [rows, columns] = image.extents();
    image[[y.clamp(0, rows as i64 - 1), x.clamp(0, columns as i64 - 1)]]
}

#[kernel]
fn blur_along<const DY: i64, const DX: i64>(i: Point<2>, old: View<f32, 2>, new: ViewMut<f32, 2>) {
    let [y, x] = i.coords();
    let mut sum = 0.0;
    for k in -2..=2 {
        sum += TAPS[(k + 2) as usize] * clamped(old, y + k * DY, x + k * DX);
    }
    new[i] = sum;
}

#[kernel(split)]
async fn sobel_by_tiles(
    th: thread_hierarchy![par(_, _), con(SIDE, SIDE)],
    image: View<f32, 2>,
    strength: Shared<u8, 2>,
) {
    let block = th.inner();
    let tile = block.scratch::<f32, { PADDED * PADDED }>();
    let [top, left] = [th.coords()[0] * SIDE, th.coords()[1] * SIDE];
    for cell in block.partition([PADDED, PADDED]) {
        let [y, x] = cell.coords();
        let value = clamped(image, top as i64 + y - 1, left as i64 + x - 1);
        tile[y as usize * PADDED + x as usize] = value;
    }
    block.sync().await;

    let [y, x] = block.coords();
    let [rows, columns] = strength.extents();
    if top + y < rows && left + x < columns {
        let (a, b, c) = (y * PADDED + x, (y + 1) * PADDED + x, (y + 2) * PADDED + x);
        let gx = (tile[a + 2] - tile[a]) + 2.0 * (tile[b + 2] - tile[b]) + (tile[c + 2] - tile[c]);
        let gy =
            (tile[c] - tile[a]) + 2.0 * (tile[c + 1] - tile[a + 1]) + (tile[c + 2] - tile[a + 2]);
        strength[[top + y, left + x]] = (gx * gx + gy * gy).sqrt() as u8;
    }
}

#[kernel]
fn mark_edges(i: Point<2>, strength: View<u8, 2>, threshold: u8, edges: ViewMut<u8, 2>) {
    edges[i] = (strength[i] > threshold) as u8;
}

/// The lowest level that at most a tenth of the pixels exceed.
fn ninth_decile(counts: &[u64]) -> u8 {
    let (total, mut seen) = (counts.iter().sum::<u64>(), 0);
    let reached = counts.iter().position(|count| {
        seen += count;
        10 * seen >= 9 * total
    });
    reached.unwrap_or(0) as u8
}

/// Submits the chain for one frame and waits for nothing, so frames overlap.
pub fn find_edges(flow: &Flow, frame: &Data<Rgb, 2>, place: Place) -> Result<Data<u8, 2>> {
    let shape = frame.shape();
    let (grey, half) = (flow.unwritten(shape), flow.unwritten(shape));
    let (strength, edges) = (flow.unwritten(shape), flow.unwritten(shape));
    let (counts, threshold) = (flow.unwritten(256), flow.scalar());

    flow.parallel_for(shape, rgb_to_grey(frame.halo(0), grey.write()).on(place))?;
    flow.parallel_for(shape, blur_along::<0, 1>(grey.halo(0), half.write()).on(place))?;
    flow.parallel_for(shape, blur_along::<1, 0>(half.halo(2), grey.write()).on(place))?;
    let tiles = frame.extents().map(|extent| extent.div_ceil(SIDE));
    flow.launch(sobel_by_tiles(&grey, strength.write()).widths(tiles).on(place))?;
    Algorithms::new(flow).on(place).histogram(&strength, &counts)?;
    flow.task((&counts, threshold.write()), |(counts, level)| *level = ninth_decile(counts))?;
    flow.parallel_for(shape, mark_edges(strength.halo(0), &threshold, edges.write()).on(place))?;
    Ok(edges)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::outcome_within_timeout;

    // Neither is a multiple of the tile's side.
    const ROWS: usize = 37;
    const COLUMNS: usize = 45;

    fn pixels(seed: u64) -> Vec<Rgb> {
        let pixel = |n| stf_kernels::random::<u32>(seed, n as u64).to_le_bytes();
        (0..ROWS * COLUMNS).map(pixel).map(|[r, g, b, _]| Rgb { r, g, b }).collect()
    }

    /// Maps each pixel by a function that reads its neighbours by their offsets.
    fn stencil<T>(image: &[f32], f: impl Fn(&dyn Fn(isize, isize) -> f32) -> T) -> Vec<T> {
        let moved = |at: usize, by, extent: usize| at.saturating_add_signed(by).min(extent - 1);
        let points = (0..ROWS).flat_map(|y| (0..COLUMNS).map(move |x| (y, x)));
        let read = |y, x, dy, dx| image[moved(y, dy, ROWS) * COLUMNS + moved(x, dx, COLUMNS)];
        points.map(|(y, x)| f(&|dy, dx| read(y, x, dy, dx))).collect()
    }

    fn reference(frame: &[Rgb]) -> Vec<u8> {
        let grey: Vec<_> = frame.iter().map(|pixel| pixel.luma()).collect();
        let half = stencil(&grey, |at| (-2..).zip(TAPS).map(|(k, tap)| tap * at(0, k)).sum());
        let blurred = stencil(&half, |at| (-2..).zip(TAPS).map(|(k, tap)| tap * at(k, 0)).sum());
        let strength = stencil(&blurred, |at| {
            let (across, down) = (|y| at(y, 1) - at(y, -1), |x| at(1, x) - at(-1, x));
            let gx = across(-1) + 2.0 * across(0) + across(1);
            let gy = down(-1) + 2.0 * down(0) + down(1);
            (gx * gx + gy * gy).sqrt() as u8
        });
        let mut sorted = strength.clone();
        sorted.sort_unstable();
        let threshold = sorted[(9 * sorted.len()).div_ceil(10) - 1];
        strength.iter().map(|&level| u8::from(level > threshold)).collect()
    }

    #[test]
    fn several_frames_are_in_flight() -> Result<()> {
        outcome_within_timeout(|| {
            let flow = Flow::new()?;
            let submit = |seed| {
                find_edges(&flow, &flow.array([ROWS, COLUMNS], pixels(seed))?, flow.device(0)?)
            };
            let results = (0..4).map(submit).collect::<Result<Vec<_>>>()?;
            for (seed, edges) in (0..).zip(results) {
                assert_eq!(flow.take(edges)?, reference(&pixels(seed)));
            }
            flow.wait_all()
        })
    }

    #[test]
    fn three_devices_stay_within_their_halos() -> Result<()> {
        outcome_within_timeout(|| {
            let flow = Flow::builder().devices("cpu:3").build()?;
            let frame = flow.array([ROWS, COLUMNS], pixels(7))?;
            let edges = find_edges(&flow, &frame, flow.all_devices())?;
            assert_eq!(flow.take(edges)?, reference(&pixels(7)));
            flow.wait_all()
        })
    }
}
