//! Methods for types of `core`, written as device code.

/// Declares a device trait and implements it for one type. A method takes `self` by value, and has its generic
/// parameters in square brackets and its `where` clause in braces.
macro_rules! extension {
    ($name:ident<$($parameter:ident: $bound:path),*> for $type:ty {$(
        $(#[$attribute:meta])*
        fn $method:ident $([$($generics:tt)*])? ($this:ident $(, $argument:ident: $argument_type:ty)* $(,)?) -> $result:ty
        $(where {$($bounds:tt)*})? {$($body:tt)*}
    )*}) => {
        #[stf_macros::device]
        pub trait $name<$($parameter: $bound),*>: crate::data::Value {$(
            $(#[$attribute])*
            fn $method $(<$($generics)*>)? ($this $(, $argument: $argument_type)*) -> $result $(where $($bounds)*)?;
        )*}

        #[stf_macros::device]
        impl<$($parameter: $bound),*> $name<$($parameter),*> for $type {$(
            $(#[$attribute])*
            fn $method $(<$($generics)*>)? ($this $(, $argument: $argument_type)*) -> $result $(where $($bounds)*)? {$($body)*}
        )*}
    };
}
