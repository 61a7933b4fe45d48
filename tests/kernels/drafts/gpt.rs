//! One GPT-2 block, forward, as in llm.c.
use stf_core::prelude::*;
use stf_kernels::Algorithms;

use super::noise;
use crate::common::everywhere;

const C: usize = 768;

#[kernel]
fn layernorm(t: Point, x: View<f32, 2>, w: View<f32>, b: View<f32>, out: RowsMut<f32, 2>) {
    let (out, t) = (out.row(t), t.index());
    let mut mean = 0.0;
    for c in 0..C {
        mean += x[[t, c]];
    }
    mean /= C as f32;
    let mut var = 0.0;
    for c in 0..C {
        var += (x[[t, c]] - mean).powi(2);
    }
    let s = 1.0 / (var / C as f32 + 1e-5).sqrt();
    for c in 0..C {
        out[c] = (x[[t, c]] - mean) * s * w[c] + b[c];
    }
}

#[kernel]
fn linear(i: Point<2>, x: View<f32, 2>, w: View<f32, 2>, b: View<f32>, out: ViewMut<f32, 2>) {
    let [t, o] = i.coords();
    let mut s = b[o];
    for k in 0..x.extents()[1] {
        s += x[[t as usize, k]] * w[[o as usize, k]];
    }
    out[i] = s;
}

#[kernel]
fn gelu(i: Point<2>, x: ViewMut<f32, 2>) {
    let v = x[i];
    x[i] =
        0.5 * v * (1.0 + ((2.0 / std::f32::consts::PI).sqrt() * (v + 0.044715 * v * v * v)).tanh());
}

#[kernel]
fn gelu_exact(i: Point<2>, x: ViewMut<f32, 2>) {
    x[i] = 0.5 * x[i] * (1.0 + (x[i] * std::f32::consts::FRAC_1_SQRT_2).erf());
}

#[kernel]
fn widen(i: Point<2>, x: View<half::bf16, 2>, y: ViewMut<f32, 2>) {
    y[i] = x[i].to_f32();
}

fn assert_close(found: &[f32], expected: impl Iterator<Item = f32>) {
    let expected = Vec::from_iter(expected);
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!(
            (found - expected).abs() <= 1e-6 * expected.abs().max(1.0),
            "{found} is not {expected}"
        );
    }
}

#[test]
fn a_layer_is_normalised_and_multiplied() {
    everywhere(|flow| {
        let (x, w, b, weights) = (noise(3 * C, 1), noise(C, 2), noise(C, 3), noise(5 * C, 4));
        let normalised = Vec::from_iter(x.chunks(C).flat_map(|row| {
            let mean = row.iter().sum::<f32>() / C as f32;
            let variance = row.iter().map(|x| (x - mean) * (x - mean)).sum::<f32>() / C as f32;
            let (scale, w, b) = (1.0 / (variance + 1e-5).sqrt(), &w, &b);
            (0..C).map(move |c| (row[c] - mean) * scale * w[c] + b[c])
        }));
        let product = |at: usize| {
            (0..C).fold(b[at % 5], |sum, k| {
                sum + normalised[at / 5 * C + k] * weights[at % 5 * C + k]
            })
        };
        let products = Vec::from_iter((0..15).map(product));

        let (x, w, b, weights) =
            (flow.array([3, C], x)?, flow.data(w), flow.data(b), flow.array([5, C], weights)?);
        let (y, z) = (flow.unwritten([3, C]), flow.unwritten([3, 5]));
        flow.parallel_for(3, layernorm(&x, &w, &b, y.write()))?;
        flow.parallel_for(z.shape(), linear(&y, &weights, &b, z.write()))?;
        assert_eq!((flow.take(y)?, flow.take(z)?), (normalised, products));
        Ok(())
    });
}

#[test]
fn activations_are_those_of_plain_rust() {
    everywhere(|flow| {
        let narrow =
            Vec::from_iter(noise(16, 5).into_iter().map(|x| half::bf16::from_f32(3.0 * x)));
        let (x, values) = (flow.array([4, 4], narrow.clone())?, narrow.iter().map(|x| x.to_f32()));
        let [near, exact] = [(); 2].map(|()| flow.unwritten([4, 4]));
        flow.parallel_for(x.shape(), widen(&x, near.write()))?;
        flow.parallel_for(x.shape(), widen(&x, exact.write()))?;
        flow.parallel_for(x.shape(), gelu(near.rw()))?;
        flow.parallel_for(x.shape(), gelu_exact(exact.rw()))?;
        let scale = (2.0 / std::f32::consts::PI).sqrt();
        let by_tanh = |v: f32| 0.5 * v * (1.0 + (scale * (v + 0.044715 * v * v * v)).tanh());
        assert_close(&flow.take(near)?, values.clone().map(by_tanh));
        assert_close(
            &flow.take(exact)?,
            values.map(|v| 0.5 * v * (1.0 + libm::erff(v / 2_f32.sqrt()))),
        );
        Ok(())
    });
}

#[test]
fn a_product_is_reshaped() {
    everywhere(|flow| {
        let x = flow.array([4, 4], vec![2f32; 16])?;
        let y = flow.unwritten([4, 4]);
        Algorithms::new(flow).matrix_product(&x, &x, &y)?;
        assert_eq!(flow.take(y.reshape([2, 2, 4])?)?, [16.0; 16]);
        Ok(())
    });
}
