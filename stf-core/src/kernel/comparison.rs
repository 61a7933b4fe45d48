//! Derived comparisons.
//!
//! The CPU calls a type's own `PartialEq` or `PartialOrd`, and other back ends compare field by field. No macro
//! can see whether a trait was derived, so the two are tried on samples when the kernel is traced, and a
//! kernel that they differ for is refused.

#![allow(missing_docs, reason = "only generated code names these")]

use std::any::type_name;
use std::cmp::Ordering;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};

use super::operators::Operation;
use crate::data::Plain;
use crate::ir::{Class, Operand, Trace, Tracer, Type};

/// Each is compared with each.
const MAX_SAMPLES: usize = 200;

/// The trace of the comparison that has this number among `==`, `!=`, `<`, `<=`, `>` and `>=`.
pub struct Derived<T, const OPERATOR: u8>(PhantomData<T>);

macro_rules! derived {
    ($($number:literal, $name:literal, $sign:tt, $trait:ident, [$outcomes:pat];)*) => {$(
        impl<T: Plain + $trait> Operation for Derived<T, $number> {
            fn callee() -> Option<Trace> {
                Some(Trace(|tracer| {
                    let names = ($name, stringify!($trait));
                    trace::<T>(tracer, names, |a, b, order| (a $sign b) == matches!(order, $outcomes))
                }))
            }
        }
    )*};
}
derived! {
    0, "eq", ==, PartialEq, [Some(Ordering::Equal)];
    1, "ne", !=, PartialEq, [None | Some(Ordering::Less | Ordering::Greater)];
    2, "lt", <, PartialOrd, [Some(Ordering::Less)];
    3, "le", <=, PartialOrd, [Some(Ordering::Less | Ordering::Equal)];
    4, "gt", >, PartialOrd, [Some(Ordering::Greater)];
    5, "ge", >=, PartialOrd, [Some(Ordering::Greater | Ordering::Equal)];
}

/// `agrees` tells whether two values compare as that order of their fields demands.
fn trace<T: Plain>(
    tracer: &Tracer,
    (operator, trait_name): (&'static str, &str),
    agrees: fn(&T, &T, Option<Ordering>) -> bool,
) -> Operand {
    let (ty, value) =
        (T::__type(), |numbers: &[u64]| T::__from_numbers(&mut numbers.iter().copied()));
    let samples = samples(&ty);
    let all_agree = || {
        samples.iter().all(|a| {
            samples.iter().all(|b| {
                agrees(
                    &value(a),
                    &value(b),
                    order(&ty, &mut a.iter().copied().zip(b.iter().copied())),
                )
            })
        })
    };
    let is_derived = Tracer::with_stack_for(8 * size_of::<T>(), || {
        panic::catch_unwind(AssertUnwindSafe(all_agree)).unwrap_or(false)
    });
    let refusal = (!is_derived).then(|| {
        format!(
            "the `{trait_name}` of `{}` does not go field by field. One that is written by hand needs \
             `#[device]`, and then serves only where that type itself is compared, outside generic code",
            type_name::<T>()
        )
    });
    tracer.comparison(operator, refusal)
}

/// The numbers of some values. Each differs from the first in one place.
fn samples(ty: &Type) -> Vec<Vec<u64>> {
    let mut all = match ty {
        Type::Number(number) if number.class == Class::Real => {
            let sign = 1 << (8 * number.bytes - 1);
            vec![vec![0], vec![1], vec![sign], vec![sign >> 1], vec![sign - 1]]
        }
        Type::Number(_) => [0, 1, u64::MAX].map(|bits| vec![bits; ty.words()]).into(),
        Type::Record(record) if record.is_enum() => {
            let of_variant = |at: usize| {
                let tagged =
                    move |fields: Vec<u64>| [vec![record.variants[at].tag], fields].concat();
                samples_of_all(record.payload(at).collect()).into_iter().map(tagged)
            };
            (0..record.variants.len()).flat_map(of_variant).collect()
        }
        Type::Record(_) | Type::Array(..) => samples_of_all(ty.parts()),
        _ => vec![vec![0], vec![1]],
    };
    // Thinning them out evenly keeps some for the last fields.
    if all.len() > MAX_SAMPLES {
        let step = all.len().div_ceil(MAX_SAMPLES);
        all = all.into_iter().step_by(step).collect();
    }
    all
}

fn samples_of_all(parts: Vec<&Type>) -> Vec<Vec<u64>> {
    let each = Vec::from_iter(parts.into_iter().map(samples));
    let with = |changed: usize, sample: &[u64]| {
        let numbers =
            each.iter().enumerate().map(|(at, own)| if at == changed { sample } else { &own[0] });
        numbers.collect::<Vec<_>>().concat()
    };
    let varied = each.iter().enumerate().step_by(each.len().div_ceil(MAX_SAMPLES).max(1));
    let others = varied.flat_map(|(at, own)| own[1..].iter().map(move |it| with(at, it)));
    [with(usize::MAX, &[])].into_iter().chain(others).collect()
}

/// How two values compare field by field, given their numbers in pairs.
fn order(ty: &Type, pairs: &mut dyn Iterator<Item = (u64, u64)>) -> Option<Ordering> {
    let parts = match ty {
        Type::Record(record) if record.is_enum() => {
            let (a, b) = pairs.next()?;
            if a != b {
                return order(&record.fields[0].1, &mut [(a, b)].into_iter());
            }
            record.payload(record.variant_with(a)).collect()
        }
        Type::Record(_) | Type::Array(..) => ty.parts(),
        _ => {
            let (a, b) = Iterator::take(&mut *pairs, ty.words()).last()?;
            let Some(number) = ty.number() else { return Some(a.cmp(&b)) };
            let unused = 64_usize.saturating_sub(8 * number.bytes);
            let (a, b) = (a << unused, b << unused);
            // A float orders as its sign and its magnitude. The samples' one NaN has all other bits set.
            let real = |bits: u64| {
                let magnitude = (bits << 1 >> 1) as i64;
                let is_nan = magnitude >> unused == i64::MAX >> unused;
                (!is_nan).then_some(if (bits as i64) < 0 { -magnitude } else { magnitude })
            };
            return match number.class {
                Class::Unsigned => Some(a.cmp(&b)),
                Class::Signed => Some((a as i64).cmp(&(b as i64))),
                Class::Real => Some(real(a)?.cmp(&real(b)?)),
            };
        }
    };
    let mut orders = parts.into_iter().map(|part| order(part, pairs));
    orders.find(|&order| order != Some(Ordering::Equal)).unwrap_or(Some(Ordering::Equal))
}
