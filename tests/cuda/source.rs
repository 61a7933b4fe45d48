//! Printing a kernel, which needs no GPU.

use stf_core::prelude::*;

use crate::common::settings;

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Particle {
    position: [f32; 2],
    double: f32,
}

const WEIGHTS: [f32; 9] = [0.1, 0.2, 0.3, 0.4, 0.5, 0.4, 0.3, 0.2, 0.1];

#[device]
impl Particle {
    fn push(&mut self, by: f32) {
        self.position[0] += by * self.double;
    }
}

#[kernel]
fn smooth(i: Point, scale: f32, field: View<f32>, particles: ViewMut<Particle>) {
    let mut größe = field[i.offset(1)] - field[i];
    'search: for k in 0..WEIGHTS.len() {
        assert!(k < 10, "*/ this text stays on the host");
        while größe > 1.0 && k % 2 == 0 {
            größe *= WEIGHTS[k];
            if größe.is_nan() {
                continue 'search;
            }
        }
    }
    particles[i].push(match i.index() {
        0 | 1 => 0.0,
        _ => scale * größe,
    });
}

#[test]
fn a_kernel_prints_as_readable_code_that_includes_nothing() -> stf_core::Result<()> {
    let flow = settings(1, 1).build()?;
    let work = smooth(1.0, &flow.data(vec![0.0]), flow.unwritten([0]).rw());
    flow.compile(&work)?;
    let source = work.cuda_source();
    assert!(!source.contains("#include") && source.is_ascii());
    insta::assert_snapshot!(source.split_once("// The kernel.\n").unwrap().1);
    Ok(())
}

#[test]
fn only_barriers_that_all_threads_reach_together_are_aligned() -> stf_core::Result<()> {
    macro_rules! is_uniform {
        ($flow:ident, |$block:ident, $x:ident| $body:block) => {{
            #[kernel]
            async fn waiting(th: thread_hierarchy![par(_), con(64)], $x: View<usize>) {
                let ($block, _) = (th.inner(), $x.len());
                $body
            }
            let work = waiting(&$flow.data(vec![0])).widths([1]);
            $flow.compile(&work)?;
            work.cuda_source().contains("is_uniform = true")
        }};
    }
    let flow = settings(1, 1).build()?;
    assert!(is_uniform!(flow, |block, x| {
        for _ in 0..x[0] {
            if x[block.rank()] > 0 {
                assert!(block.rank() > 0);
            }
            stf_kernels::block_reduce::<op::Add, usize>(block, block.rank()).await;
        }
    }));
    assert!(!is_uniform!(flow, |block, x| {
        if x[block.rank()] > 0 {
            return;
        }
        block.sync().await;
    }));
    assert!(!is_uniform!(flow, |block, x| {
        let (mut turns, mut next) = (3, 3);
        while turns > 0 {
            block.sync().await;
            turns = next;
            if block.rank() == 0 {
                next = 0;
            }
        }
    }));
    assert!(!is_uniform!(flow, |block, x| {
        for turn in 0..3 {
            block.sync().await;
            if block.rank() == turn {
                break;
            }
        }
    }));
    assert!(!is_uniform!(flow, |block, x| {
        if block.scratch::<u8, 1>()[0] == 0 {
            block.sync().await;
        }
    }));
    Ok(())
}

#[test]
fn a_loop_over_a_range_gets_a_version_without_checks() -> stf_core::Result<()> {
    #[kernel]
    fn gather(i: Point, picks: View<u32>, x: View<f32>, out: ViewMut<f32>) {
        let weights = [0.5, 1.0, 2.0];
        for at in i.index()..picks.len() {
            out[i] += weights[at % 3] * x[picks[at] as usize];
        }
    }
    let flow = settings(1, 1).build()?;
    let work = gather(&flow.data(vec![0]), &flow.data(vec![0.0]), flow.data(vec![0.0]).rw());
    flow.compile(&work)?;
    let source = work.cuda_source();
    let (_, kernel) = source.split_once("namespace fn {\n\n").unwrap();
    insta::assert_snapshot!(kernel.split_once("\n}  // namespace fn").unwrap().0);
    Ok(())
}

#[test]
fn transcendental_functions_have_no_checks_and_hinder_no_analysis() -> stf_core::Result<()> {
    #[device]
    fn all_of(x: f64) -> f64 {
        let powers = x.cbrt().hypot(x).powf(x).exp().exp2().exp_m1().ln().ln_1p().log2().log10();
        let angles = powers.sin().cos().tan().asin().acos().atan().atan2(x);
        angles.sinh().cosh().tanh().asinh().acosh().atanh().erf().erfc()
    }
    #[kernel(split)]
    async fn transcend(th: thread_hierarchy![par(1), con(64)], limit: f64, x: View<f64>) {
        let mut _sum = 0.0;
        for at in 0..x.len() {
            _sum += all_of(x[at]);
        }
        if all_of(limit) > 0.5 {
            th.inner().sync().await;
        }
    }
    let flow = settings(1, 1).build()?;
    let work = transcend(1.0, &flow.data(vec![0.0]));
    flow.compile(&work)?;
    let source = work.cuda_source();
    let (_, functions) = source.split_once("namespace fn {").unwrap();
    let (maths, kernel) = functions.split_once(" all_of_").unwrap();
    // Only an operation that can fail takes the thread, to report where.
    let takes_thread =
        |call: &str| call.split_once('(').is_some_and(|it| it.1.starts_with("thread"));
    let mut intrinsics = maths.split("stf::").filter(|text| text.starts_with(char::is_lowercase));
    assert!(maths.contains(" reduce_large_") && !intrinsics.any(takes_thread));
    assert!(kernel.contains("stays_inside"), "{kernel}");
    assert!(source.contains("is_uniform = true"));
    Ok(())
}
