//! Compares kernel code with rustc's own build of the same text.

/// How many inputs each function gets.
pub const INPUTS: u32 = 300;

/// Declares each item twice: with `#[device]` in the module `device`, and without in `host`. Each of the `tests`
/// is a function from a `u32` to `[f64; 4]`, which has to give the same in both on every back end.
macro_rules! as_rust {
    (tests: $($test:ident),+; shared: { $($shared:item)* } $($item:item)*) => {
        mod device {
            use stf_core::prelude::*;
            $($shared)*
            $(#[device] $item)*
        }

        #[allow(unused_imports, clippy::all, reason = "the other copy is linted")]
        mod host {
            use stf_core::prelude::*;
            $($shared)*
            $($item)*
        }

        $(#[test]
        fn $test() {
            use stf_core::prelude::*;

            #[kernel]
            fn at_points(i: Point, out: ViewMut<[f64; 4]>) {
                out[i] = device::$test(i.index() as u32);
            }

            $crate::common::everywhere(|flow| {
                let len = $crate::as_rust::INPUTS as usize;
                let found = $crate::common::output(flow, len, |out| flow.parallel_for(len, at_points(out.write())))?;
                for (input, found) in (0..).zip(found) {
                    assert_eq!(found.map(f64::to_bits), host::$test(input).map(f64::to_bits), "{found:?} at {input}");
                }
                Ok(())
            });
        })+
    };
}
pub(crate) use as_rust;
