//! The C interfaces of the driver and of NVRTC, which are loaded at run time.
//!
//! cudarc is not used for them. It cannot be told which file to load, and its version features are
//! not additive, so a program's own cudarc would conflict with this crate's. The tests compare each
//! declaration with cudarc's.

#![allow(non_snake_case, non_camel_case_types, reason = "the names are CUDA's")]

/// Declares a struct with a method for each C function. A function that the library lacks returns
/// `$missing`, since older versions lack some that are called only if the version allows it.
macro_rules! functions {
    ($table:ident, $missing:expr; $(fn $name:ident($($parameter:ident: $type:ty),*);)*) => {
        pub struct $table {
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
            _library: libloading::Library,
        }

        #[allow(clippy::too_many_arguments, reason = "the signatures are CUDA's")]
        impl $table {
            /// # Safety
            ///
            /// `library` is the one that these functions are declared for.
            #[allow(clippy::missing_transmute_annotations, reason = "the fields have the types")]
            pub unsafe fn new(library: libloading::Library) -> Self {
                // One look-up for all types of function, since each type would compile it again.
                // SAFETY: the caller's contract, and the table keeps the library loaded.
                let find = |name: &str| unsafe { library.get::<fn()>(name) }.ok().map(|it| *it);
                Self {
                    // SAFETY: this gives the function its declared type, before any call.
                    $($name: unsafe { std::mem::transmute(find(stringify!($name))) },)*
                    _library: library,
                }
            }

            $(
                #[inline]
                pub unsafe fn $name(&self, $($parameter: $type),*) -> c_int {
                    // SAFETY: the caller follows the function's documentation.
                    self.$name.map_or($missing, |function| unsafe { function($($parameter),*) })
                }
            )*
        }

        /// This compiles only if cudarc's function has as many parameters, of the same sizes.
        #[cfg(test)]
        #[allow(clippy::missing_transmute_annotations, clippy::useless_transmute)]
        const _: () = {$(
            // SAFETY: the closure is never called.
            let _ = |$($parameter: $type),*| unsafe {
                reference::$name($(std::mem::transmute($parameter)),*)
            };
        )*};
    };
}

/// Declares constants, each with the path of the same in cudarc.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr, in $($enum:ident)?;)*) => {
        $(pub const $name: $type = $value;)*

        #[test]
        fn constants_have_cudarcs_values() {
            $(assert_eq!($name as i64, reference::$($enum::)?$name as i64, stringify!($name));)*
        }
    };
}

mod driver;
mod nvrtc;

pub use self::driver::*;
pub use self::nvrtc::*;
