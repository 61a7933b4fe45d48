//! A small library over `f32` and `f64`, whose functions work eagerly and inside `record`.

use stf_core::prelude::*;
use stf_core::{Error, ErrorKind, Result};

/// Running statistics; `squares` sums the squared distances from the mean.
#[derive(Clone, Copy, Debug, Element)]
#[repr(C)]
pub struct Moments<T> {
    pub count: T,
    pub mean: T,
    pub squares: T,
}

/// Chan's formula, which does not cancel as a plain sum of squares does.
struct MergeMoments;

#[device]
impl<T: Real> Reduction<Moments<T>> for MergeMoments {
    fn identity() -> Moments<T> {
        Moments { count: 0.0, mean: 0.0, squares: 0.0 }
    }

    fn combine(a: Moments<T>, b: Moments<T>) -> Moments<T> {
        let (count, gap) = (a.count + b.count, b.mean - a.mean);
        let share = b.count / count.max(1.0);
        let squares = a.squares + b.squares + gap * gap * a.count * share;
        Moments { count, mean: a.mean + gap * share, squares }
    }
}

#[kernel]
fn gather_moments<T: Real>(i: Point, x: View<T>, all: Reduce<MergeMoments, Moments<T>>) {
    all.combine(Moments { count: 1.0, mean: x[i], squares: 0.0 });
}

#[kernel]
fn to_z_scores<T: Real>(i: Point, all: Moments<T>, x: ViewMut<T>) {
    assert!(all.squares > 0.0, "all values are equal");
    x[i] = (x[i] - all.mean) / (all.squares / all.count).sqrt();
}

#[kernel]
fn jacobi_sweep<T: Real>(i: Point, diagonal: T, b: View<T>, old: View<T>, new: ViewMut<T>) {
    let left = if i.index() > 0 { old[i.offset(-1)] } else { 0.0 };
    let right = if i.index() + 1 < old.len() { old[i.offset(1)] } else { 0.0 };
    new[i] = (b[i] + left + right) / diagonal;
}

/// Shifts and scales `x` to mean 0 and variance 1, and gives the moments that it had.
pub fn standardise<T: Real>(flow: &Flow, x: &Data<T>) -> Result<Data<Moments<T>, 0>> {
    if x.len() < 2 {
        return Err(Error::new(ErrorKind::Shape, format!("`{}` needs two values", x.name())));
    }
    flow.section("standardise", || {
        let all = flow.scalar().named("moments");
        flow.parallel_for(x.shape(), gather_moments(x, all.write()))?;
        flow.parallel_for(x.shape(), to_z_scores(&all, x.rw()))?;
        Ok(all)
    })
}

/// Makes two Jacobi sweeps for `diagonal * x[i] - x[i - 1] - x[i + 1] = b[i]`.
pub fn relax<T: Real>(flow: &Flow, diagonal: T, b: &Data<T>, x: &Data<T>) -> Result<()> {
    if b.shape() != x.shape() {
        let message = format!("`{}` and `{}` differ in length", b.name(), x.name());
        return Err(Error::new(ErrorKind::Shape, message));
    }
    if b.overlaps(x) {
        return Err(Error::new(ErrorKind::Overlap, "the solution overlaps the right-hand side"));
    }
    flow.section("relax", || {
        let between = flow.unwritten([x.len()]).named("between");
        for (old, new) in [(x, &between), (&between, x)] {
            let sweep = jacobi_sweep(diagonal, b.halo(0), old.halo(1), new.write());
            flow.parallel_for(x.shape(), sweep.on(flow.all_devices()))?;
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use stf_core::Machine;

    use super::*;
    use crate::common::outcome_within_timeout;

    fn matches_the_reference<T: Real>(tolerance: f64) -> Result<()> {
        let values: Vec<_> = (0..50).map(|n| f64::from(n * n % 17)).collect();
        let mean = values.iter().sum::<f64>() / 50.0;
        let variance = values.iter().map(|v| (v - mean).powi(2)).sum::<f64>() / 50.0;
        let mut expected = vec![0.0; 52]; // with a zero at either end
        for _ in 0..20 {
            let old = expected.clone();
            for (i, value) in values.iter().enumerate() {
                expected[i + 1] = ((value - mean) / variance.sqrt() + old[i] + old[i + 2]) / 4.0;
            }
        }

        let (flow, real) = (Flow::new()?, |v: f64| T::from(v).unwrap());
        let b = flow.data(values.into_iter().map(real).collect());
        let x = flow.data(vec![T::ZERO; 50]);
        let moments = standardise(&flow, &b)?;
        relax(&flow, real(4.0), &b, &x)?;
        // Standardising again changes nothing.
        let (plan, last) =
            flow.record_returning(|| relax(&flow, real(4.0), &b, &x).and(standardise(&flow, &b)))?;
        flow.run(&plan.repeat(9)?)?;

        let is_near = |found: T, expected| (found - real(expected)).abs() < real(tolerance);
        assert!(is_near(flow.wait(&moments)?.mean, mean));
        assert!(is_near(flow.wait(&last)?.squares / real(50.0), 1.0));
        assert!(flow.take(x)?.into_iter().zip(&expected[1..]).all(|(x, &e)| is_near(x, e)));
        flow.wait_all()
    }

    #[test]
    fn both_precisions_work_eagerly_and_recorded() -> Result<()> {
        outcome_within_timeout(|| {
            matches_the_reference::<f32>(1e-4)?;
            matches_the_reference::<f64>(1e-12)
        })
    }

    #[test]
    fn bad_arguments_are_refused() -> Result<()> {
        outcome_within_timeout(|| {
            let flow = Flow::new()?;
            let (one, flat) = (flow.data(vec![1.0]), flow.data(vec![1.0; 4]));
            assert_eq!(standardise(&flow, &one).unwrap_err().kind(), ErrorKind::Shape);
            assert_eq!(relax(&flow, 4.0, &one, &flat).unwrap_err().kind(), ErrorKind::Shape);
            assert_eq!(relax(&flow, 4.0, &flat, &flat).unwrap_err().kind(), ErrorKind::Overlap);
            standardise(&flow, &flat)?;
            assert_eq!(flow.wait(&flat).unwrap_err().kind(), ErrorKind::Assertion);
            Ok(())
        })
    }

    fn program(flow: &Flow) -> Result<()> {
        let [b, x] =
            ["b", "x"].map(|name| flow.data((0..1024).map(f64::from).collect()).named(name));
        standardise(flow, &b)?;
        relax(flow, 4.0, &b, &x)
    }

    #[test]
    fn the_graph_is_a_chain() -> Result<()> {
        outcome_within_timeout(|| {
            let flow = Flow::builder().devices("cpu").workers(2).record_graph(true).build()?;
            program(&flow)?;
            insta::assert_snapshot!(flow.graph()?.reduced(), @r"
        stf snapshot 1
        standardise/gather_moments: parallel_for 0..1024 on cpu0
            read b, reduce moments
        standardise/to_z_scores: parallel_for 0..1024 on cpu0
            read moments, rw b
            after standardise/gather_moments
        relax/jacobi_sweep: parallel_for 0..1024 on cpu0
            read b with halo 0, read x with halo 1, write between
            after standardise/to_z_scores
        relax/jacobi_sweep#2: parallel_for 0..1024 on cpu0
            read b with halo 0, read between with halo 1, write x
            after relax/jacobi_sweep
        ");
            flow.wait_all()
        })
    }

    #[test]
    fn a_second_sweep_on_two_gpus_moves_only_halos() -> Result<()> {
        outcome_within_timeout(|| {
            // Streams and times may change between releases, so only places and copies are kept.
            let text = Machine::h100s(2).dry_run(program)?.to_string();
            let kept = text.lines().filter(|line| line.contains(" on ") || line.contains("copy "));
            insta::assert_snapshot!(kept.collect::<Vec<_>>().join("\n"), @r"
        standardise/gather_moments: parallel_for 0..1024 on cuda0
            copy b from host to cuda0, 8 KiB
        standardise/to_z_scores: parallel_for 0..1024 on cuda0
        relax/jacobi_sweep: parallel_for 0..1024 on cuda0-1
            copy x from host to cuda0, 4.01 KiB
            copy b from cuda0 to cuda1, 4 KiB
            copy x from host to cuda1, 4.01 KiB
        relax/jacobi_sweep#2: parallel_for 0..1024 on cuda0-1
            copy between from cuda1 to cuda0, 8 B
            copy between from cuda0 to cuda1, 8 B
        ");
            Ok(())
        })
    }
}
