//! The library's small vectors and matrices: known values on the host, and the same bits in kernels.

use stf_core::prelude::*;
use stf_kernels::{Mat2, Mat3, Mat4, Vec2, Vec3, Vec4, fill_random, random};

use crate::common::{everywhere, on, output, settings};

#[test]
fn operators_apply_to_each_component() {
    let (a, b) = (Vec3::new(1.0_f64, 2.0, 4.0), Vec3::from([8.0, -2.0, 1.0]));
    let found = [a + b, a - b, a * b, a / b, -a, a + 1.0, a - 1.0, a * 2.0, a / 2.0];
    let expected = [
        [9.0, 0.0, 5.0],
        [-7.0, 4.0, 3.0],
        [8.0, -4.0, 4.0],
        [0.125, -1.0, 4.0],
        [-1.0, -2.0, -4.0],
        [2.0, 3.0, 5.0],
        [0.0, 1.0, 3.0],
        [2.0, 4.0, 8.0],
        [0.5, 1.0, 2.0],
    ];
    assert_eq!(found.map(<[f64; 3]>::from), expected);
    let two = Vec3::splat(2.0);
    assert_eq!([2.0 + a, 2.0 - a, 2.0 * a, 2.0 / a], [two + a, two - a, two * a, two / a]);
    let mut c = a;
    c += b;
    c *= a;
    c -= 1.0;
    c /= 2.0;
    assert_eq!(c, ((a + b) * a - 1.0) / 2.0);
    assert_eq!(Vec2::new(250_u8, 7) + 10, Vec2::new(4, 17), "integers wrap, as in a kernel");
    assert_eq!(format!("{:?}", Vec2::<i32>::default()), "Vec2 { x: 0, y: 0 }");
}

#[test]
fn vectors_have_their_geometry() {
    let (a, b) = (Vec3::new(2.0_f32, -3.0, 6.0), Vec3::new(1.0, 5.0, -4.0));
    assert_eq!([a.dot(b), a.length(), a.distance(Vec3::ZERO)], [-37.0, 7.0, 7.0]);
    assert_eq!([a.min_element(), a.max_element(), a.element_sum()], [-3.0, 6.0, 5.0]);
    assert_eq!(
        (a.cross(b), Vec3::X.cross(Vec3::Y)),
        (Vec3::new(-18.0, 14.0, 13.0), Vec3::<i32>::Z)
    );
    assert!(a.normalize().distance(a / 7.0) < 1e-6 && a.normalize() == a.normalize_or_zero());
    assert_eq!(Vec3::<f32>::ZERO.normalize_or_zero(), Vec3::ZERO);
    let found = [
        a.min(b),
        a.max(b),
        a.abs(),
        a.lerp(b, 0.25),
        a.reflect(Vec3::Y),
        a.clamp(-Vec3::ONE, Vec3::splat(3.0)),
    ];
    let expected = [
        [1.0, -3.0, -4.0],
        [2.0, 5.0, 6.0],
        [2.0, 3.0, 6.0],
        [1.75, -1.0, 3.5],
        [2.0, 3.0, 6.0],
        [2.0, -1.0, 3.0],
    ];
    assert_eq!(found.map(Vec3::to_array), expected);
    assert_eq!(a.truncate().extend(1.0).extend(9.0).map(|it| it as i8), Vec4::new(2, -3, 1, 9));
    assert_eq!([a, b].into_iter().sum::<Vec3<f32>>(), a + b);
}

/// By expansion along the first column.
fn determinant(columns: Vec<Vec<f64>>) -> f64 {
    let Some((first, others)) = columns.split_first() else { return 1.0 };
    let without = |row| others.iter().map(|it| [&it[..row], &it[row + 1..]].concat()).collect();
    (0..first.len()).map(|row| [1.0, -1.0][row % 2] * first[row] * determinant(without(row))).sum()
}

#[test]
fn matrices_match_plain_loops() {
    macro_rules! check {
        ($matrix:ident, $vector:ident, $len:literal) => {
            for seed in 0..20 {
                // Small whole numbers make all but the inverse exact.
                let draw = |at| random::<[i8; $len]>(seed, at as u64).map(f64::from);
                let entries = |entry: &dyn Fn(usize, usize) -> f64| {
                    $matrix::from(std::array::from_fn(|column| {
                        std::array::from_fn(|row| entry(row, column))
                    }))
                };
                let sum = |term: &dyn Fn(usize) -> f64| (0..$len).map(term).sum::<f64>();
                let (a, b) = (
                    |row: usize, column| draw(column)[row],
                    |row: usize, column| draw(4 + column)[row],
                );
                let (m, n, u, v) = (entries(&a), entries(&b), draw(8), draw(9));
                assert_eq!(m.x_axis.to_array(), draw(0));
                assert_eq!(m * n, entries(&|row, column| sum(&|k| a(row, k) * b(k, column))));
                assert_eq!(
                    (m * $vector::from(v)).to_array(),
                    std::array::from_fn(|row| sum(&|k| a(row, k) * v[k]))
                );
                assert_eq!(
                    2.0 * m - n / 2.0 + -m * 3.0,
                    entries(&|row, column| -a(row, column) - b(row, column) / 2.0)
                );
                assert_eq!(m.transpose(), entries(&|row, column| a(column, row)));
                assert_eq!(
                    $vector::from(u).outer(v.into()),
                    entries(&|row, column| u[row] * v[column])
                );
                assert_eq!($matrix::from_diagonal(u.into()) * $vector::ONE, u.into());
                assert_eq!(m.trace(), sum(&|k| a(k, k)));
                assert_eq!(
                    m.determinant(),
                    determinant((0..$len).map(|it| draw(it).to_vec()).collect())
                );
                let residual: [[f64; $len]; $len] = (m * m.inverse() - $matrix::IDENTITY).into();
                assert!(residual.as_flattened().iter().all(|it| it.abs() < 1e-11));
            }
            assert!(!$matrix::<f32>::ZERO.inverse().trace().is_finite());
        };
    }
    check!(Mat2, Vec2, 2);
    check!(Mat3, Vec3, 3);
    check!(Mat4, Vec4, 4);
    let moved = Mat4 { w_axis: Vec4::new(1, 2, 3, 1), ..Mat4::IDENTITY * 2 };
    assert_eq!(moved.transform_point3(Vec3::ONE), Vec3::new(3, 4, 5));
    assert_eq!(moved.transform_vector3(Vec3::ONE), Vec3::splat(2));
}

#[device]
fn medley<T: Real>(m: Mat4<T>, v: Vec4<T>) -> Vec4<T> {
    let (a, b) = (m.x_axis.truncate(), Vec3::from([v.w, v.x, v.y]));
    let mut solid = a.outer(b) + Mat3::from_diagonal(a.abs().max(b) + 1.0);
    solid *= -solid.transpose() / 2.0;
    let flat = Mat2::from_cols(a.truncate(), Vec2::Y - b.truncate()).inverse();
    let mut c = (solid.inverse() * a.cross(b)).normalize().lerp(b, 0.25).map(|it| it * v.z);
    c -= a.min(b).reflect(Vec3::X) / b.length();
    let [x, y, z]: [T; 3] = c.into();
    let is_same = (a == b) as u8 as T;
    m.inverse() * Vec4::new(x, y, z, flat.trace())
        + (m * m).determinant()
        + is_same
        + Vec4::default()
}

#[test]
fn kernels_give_the_bits_of_the_host() {
    #[kernel]
    fn apply(i: Point, m: Mat4<f32>, v: ViewMut<Vec4<f32>>) {
        v[i] = 2.0 / medley(m, v[i]);
        v[i].y += 1.0;
        v[i] *= 0.5;
    }

    everywhere(|flow| {
        let (m, v) = (Mat4::from([0, 1, 2, 3].map(|at| random(1, at))), flow.unwritten([100]));
        flow.parallel_for(100, fill_random(2, v.write()))?;
        flow.parallel_for(100, apply(m, v.rw()))?;
        let expected = (0..100).map(|at| (2.0_f32 / medley(m, random(2, at)) + Vec4::Y) * 0.5);
        assert_eq!(flow.take(v)?, Vec::from_iter(expected));
        Ok(())
    });
}

#[test]
fn they_are_reduced() {
    #[kernel]
    fn survey(
        i: Point,
        x: View<Vec3<f32>>,
        sum: Reduce<op::Add, Vec3<f32>>,
        low: Reduce<op::Min, Vec3<f32>>,
        high: Reduce<op::Max, Vec2<i32>>,
        moments: Reduce<op::Add, Mat3<f32>>,
    ) {
        sum.combine(x[i]);
        low.combine(x[i]);
        high.combine(x[i].truncate().map(|it| it as i32));
        moments.combine(x[i].outer(x[i]));
    }

    on(settings(3, 2), |flow| {
        let points = Vec::from_iter(
            (0..1000).map(|at| Vec3::new(at % 7, -1 - at % 5, 3).map(|it| it as f32)),
        );
        let x = flow.data(points.clone());
        let (sum, low, high, moments) =
            (flow.scalar(), flow.scalar(), flow.scalar(), flow.scalar());
        let work = survey(&x, sum.write(), low.write(), high.write(), moments.write());
        flow.parallel_for(1000, work.on(flow.all_devices()))?;
        assert_eq!(flow.wait(&sum)?, points.iter().copied().sum());
        assert_eq!(
            (flow.wait(&low)?, flow.wait(&high)?),
            (Vec3::new(0.0, -5.0, 3.0), Vec2::new(6, -1))
        );
        assert_eq!(
            flow.wait(&moments)?,
            points.iter().fold(Mat3::ZERO, |all, &it| all + it.outer(it))
        );
        Ok(())
    });
}

#[test]
fn a_kernel_that_holds_them_across_a_barrier_is_split() {
    #[kernel(split)]
    async fn turn(th: thread_hierarchy![par(2), con(8)], m: Mat2<f64>, out: Shared<Vec2<f64>>) {
        let (block, tile) = (th.inner(), th.inner().scratch::<Vec2<f64>, 8>());
        let own = m.inverse() * Vec2::new(th.rank() as f64, 1.0);
        tile[block.rank()] = own;
        block.sync().await;
        out[th.rank()] = own + 2.0 * tile[7 - block.rank()];
    }

    on(settings(1, 2), |flow| {
        let quarter_turn = Mat2::from_cols(Vec2::Y, -Vec2::X);
        let found = output(flow, 16, |out| flow.launch(turn(quarter_turn, out.write())))?;
        assert_eq!(
            found,
            Vec::from_iter((0..16).map(|at| Vec2::new(3.0, f64::from(-at - 2 * (at ^ 7)))))
        );
        Ok(())
    });
}
