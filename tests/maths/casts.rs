//! Casts from reals to integers, which kernel code does not leave to `as`.

use stf_core::prelude::*;

use crate::common::{eagerly, settings};

#[kernel]
fn cast_each<From: Real, To: Integer>(i: Point, x: ViewMut<From>, out: ViewMut<To>) {
    out[i] = x[i] as To;
}

#[test]
fn casts_agree_with_rust_around_every_power_of_two() {
    eagerly(settings(1, 1), |flow| {
        macro_rules! check {
            ($real:ident: $($integer:ident)*) => {
                let powers = (0..=65).map(|exponent| (1_u128 << exponent) as $real);
                let near = powers.flat_map(|x| [x - 1.0, x - 0.5, x.next_down(), x, x.next_up(), x + 1.0]);
                let sizes = near.chain([$real::MAX, $real::INFINITY, $real::NAN]);
                let values = Vec::from_iter(sizes.flat_map(|x| [x, -x]));
                let x = flow.data(values.clone());
                $(
                    let out = flow.unwritten::<$integer, 1>([values.len()]);
                    flow.parallel_for(values.len(), cast_each(x.rw(), out.write()))?;
                    for (found, &x) in flow.take(out)?.into_iter().zip(&values) {
                        assert_eq!(found, x as $integer, "{x:?} as {}", stringify!($integer));
                    }
                )*
            };
        }
        check!(f32: u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
        check!(f64: u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
        Ok(())
    });
}
