//! `as` between numbers, in a form that the loop vectoriser can use.

/// Gives what `self as To` does.
pub trait Cast<To> {
    fn cast_to(self) -> To;
}

macro_rules! plain {
    ([$($from:ident)*] => $to:tt) => {
        $(plain!($from => $to);)*
    };
    ($from:ident => [$($to:ident)*]) => {$(
        impl Cast<$to> for $from {
            #[inline(always)]
            fn cast_to(self) -> $to {
                self as $to
            }
        }
    )*};
}
plain!([u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize] => [u8 u16 u32 u64 usize i8 i16 i32 i64 isize]);
plain!([u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64] => [u128 i128 f32 f64]);

/// On x86, LLVM converts one lane at a time for `as`, but has vector code for these steps.
macro_rules! saturating {
    ($real:ident => [$($integer:ident)*]) => {$(
        impl Cast<$integer> for $real {
            #[inline(always)]
            fn cast_to(self) -> $integer {
                // Both are exact, as 0 or a power of two.
                const LEAST: $real = $integer::MIN as $real;
                const BEYOND: $real = ($integer::MAX as u128 + 1) as $real;
                let number = if self.is_nan() { 0.0 } else { self };
                let raised = if number > LEAST { number } else { LEAST };
                let inside = if raised < BEYOND { raised } else { 0.0 };
                // SAFETY: `inside` is at least `LEAST` and less than `BEYOND`, so its whole part fits.
                let whole = unsafe { inside.to_int_unchecked() };
                if raised < BEYOND { whole } else { $integer::MAX }
            }
        }
    )*};
}
saturating!(f32 => [u8 u16 u32 u64 usize i8 i16 i32 i64 isize]);
saturating!(f64 => [u8 u16 u32 u64 usize i8 i16 i32 i64 isize]);
