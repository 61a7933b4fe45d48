//! How a trace learns the types, constants and callees of a body from the compiler.
//!
//! A function's twin holds a second copy of the body, after a `return`. That copy never runs, but
//! its types are inferred exactly as in the first, and it links some of its values to witnesses.
//! The trace is a closure that captures only those witnesses. It has no size, so its type is all
//! that a caller needs, and that is part of the twin's return type.

#![allow(missing_docs, reason = "only generated code names these")]

use std::marker::PhantomData;

use crate::data::Value;
use crate::ir::{Operand, Receiver, Trace, Tracer, Type};

/// Each thread of a block has its own, on the CPU as on a GPU.
const MAX_LOCAL_ARRAY_BYTES: usize = 128 << 10;

pub struct Witness<T>(PhantomData<fn(T) -> T>);

impl<T> Clone for Witness<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Witness<T> {}

impl<T> Witness<T> {
    #[expect(clippy::new_without_default, reason = "only generated code makes one")]
    #[inline(always)]
    pub fn new() -> Self {
        Self(PhantomData)
    }

    #[inline(always)]
    pub fn link(self, _: &T) {}

    #[inline(always)]
    pub fn linked(self, value: T) -> T {
        value
    }
}

/// The trace of a device function, as a type: the description from which stf builds its typed code.
pub trait Traced {
    /// `None` for an intrinsic.
    #[doc(hidden)]
    const TRACE: Option<Trace>;
}

pub enum Intrinsic {}

impl Traced for Intrinsic {
    const TRACE: Option<Trace> = None;
}

impl<F: Fn(&Tracer) -> Operand + Copy> Traced for F {
    const TRACE: Option<Trace> = Some(Trace(|tracer| {
        const { assert!(size_of::<F>() == 0, "a trace captures nothing but witnesses") };
        // SAFETY: the closure holds only witnesses, which anyone can make.
        let trace: F = unsafe { std::mem::zeroed() };
        trace(tracer)
    }));
}

/// The result `R` of a call of device code, together with the [trace](Traced) `B` of that code.
pub struct Called<R, B> {
    #[doc(hidden)]
    pub value: R,
    body: PhantomData<fn() -> B>,
}

impl<R, B> Called<R, B> {
    #[inline(always)]
    pub(super) fn new(value: R) -> Self {
        Self { value, body: PhantomData }
    }
}

#[inline(always)]
pub fn called<R, B: Fn(&Tracer) -> Operand + Copy>(value: R, _trace: B) -> Called<R, B> {
    Called { value, body: PhantomData }
}

pub enum Holds {}

pub enum Fails {}

pub trait NoType {}

/// A trait for the results that kernel code can hold. There is one for each message.
macro_rules! results {
    ($($(#[$attribute:meta])* $name:ident;)*) => {$(
        $(#[$attribute])*
        pub trait $name<Way>: Sized {
            #[doc(hidden)]
            type Value: Value;
            #[doc(hidden)]
            type Body: Traced;

            #[doc(hidden)]
            fn into_value(self) -> Self::Value;

            #[doc(hidden)]
            #[inline(always)]
            fn returned(self) -> Called<Self::Value, impl Checked<Self::Value>> {
                Called::<_, PhantomData<Self::Body>>::new(self.into_value())
            }
        }

        #[diagnostic::do_not_recommend]
        impl<T: Value> $name<Holds> for T {
            type Value = T;
            type Body = Intrinsic;

            #[inline(always)]
            fn into_value(self) -> T {
                self
            }
        }

        /// With a second candidate, a result that fits none gets the compiler's error type, and no further errors.
        #[diagnostic::do_not_recommend]
        impl<T: NoType> $name<Fails> for T {
            type Value = ();
            type Body = Intrinsic;

            fn into_value(self) {}
        }
    )*};
}
results! {
    /// A value that kernel code can use as a constant, or build with a struct literal.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` is not a value that kernel code can hold",
        note = "a struct or an enum needs `#[derive(Element)]`, `#[derive(Bundle)]` or `#[device]`",
        note = "a function is passed as a closure, such as `|x| square(x)`",
        note = "a table is a `const` array, or else a `View` that the kernel takes"
    )]
    Usable;
    /// The requirement that a call in kernel code is a call of device code.
    #[diagnostic::on_unimplemented(
        message = "kernel code cannot make this call",
        label = "this gives `{Self}`",
        note = "a function of your own needs `#[device]`; a method needs it on its `impl`, and on its trait if it has one",
        note = "if this waits (a barrier, a warp operation, an `async fn`), add `.await`",
        note = "\"Kernel language\" in the manual lists what kernels have of `std`"
    )]
    DeviceCall;
}

#[diagnostic::do_not_recommend]
impl<R: Value, B: Traced> DeviceCall<Holds> for Called<R, B> {
    type Value = R;
    type Body = B;

    #[inline(always)]
    fn into_value(self) -> R {
        self.value
    }
}

/// What a trace needs of a result `R`.
pub trait Checked<R> {
    const CALLEE: Option<Trace>;
    const TYPE: fn() -> Type;
    const CONSTANT: fn(&Tracer, R) -> Operand;
}

impl<R: Value, B: Traced> Checked<R> for PhantomData<B> {
    const CALLEE: Option<Trace> = B::TRACE;
    const TYPE: fn() -> Type = R::__type;
    const CONSTANT: fn(&Tracer, R) -> Operand = Tracer::pattern_constant;
}

pub fn refers_to_a_value<T: Value>(_: &T) {}

/// The trace of the twin that `call` would call.
pub(super) fn trace_of<R: DeviceCall<Holds>>(_call: impl FnOnce() -> R) -> Trace {
    R::Body::TRACE.expect("only the twins of intrinsics have no trace")
}

pub fn kernel_trace<T, P, F: Future<Output: DeviceCall<Holds>>>(
    _call: impl FnOnce(T, P) -> F,
) -> Trace {
    trace_of(|| -> F::Output { unreachable!("it is there for its type") })
}

impl Tracer {
    pub fn constant<T: Value>(&self, _: Witness<T>, value: T) -> Operand {
        self.pattern_constant(value)
    }

    /// A table can be large, so it is made only once there is a stack for it.
    pub fn named_constant<T, B: Checked<T>>(
        &self,
        _: Witness<Called<T, B>>,
        constant: fn() -> Called<T, B>,
    ) -> Operand {
        // Listing its numbers copies it at each level of its arrays and structs.
        Self::with_stack_for(8 * size_of::<T>(), || B::CONSTANT(self, constant().value))
    }

    pub fn pattern_constant<T: Value>(&self, value: T) -> Operand {
        let mut numbers = Vec::new();
        value.__numbers(&mut numbers);
        self.constant_of(T::__type(), numbers)
    }

    pub fn declare<T: Value>(&self, _: Witness<T>, name: &'static str) -> Operand {
        self.declare_as(name, T::__type())
    }

    pub fn cast<T: Value>(&self, _: Witness<T>, value: Operand) -> Operand {
        self.cast_to(T::__type(), value)
    }

    pub fn repeat<T, const LEN: usize>(&self, _: Witness<[T; LEN]>, item: Operand) -> Operand {
        const {
            let fits = size_of::<[T; LEN]>() <= MAX_LOCAL_ARRAY_BYTES;
            assert!(fits, "a local array in kernel code has at most 128 KiB: use scratch memory");
        }
        self.repeated(item, LEN)
    }

    pub fn closure<F: Fn(&Tracer) -> Operand + Copy>(
        &self,
        captures: &[(&str, Operand)],
        _code: F,
    ) -> Operand {
        self.closure_of(F::TRACE.expect("it is no intrinsic"), captures)
    }

    #[track_caller]
    pub fn record<T, B: Checked<T>>(
        &self,
        _: Witness<Called<T, B>>,
        name: &str,
        fields: &[(&str, Operand)],
        rest: Option<Operand>,
    ) -> Operand {
        self.record_of(B::TYPE(), name, fields, rest)
    }

    #[track_caller]
    pub fn call<R, B: Checked<R>>(
        &self,
        _: Witness<Called<R, B>>,
        name: &'static str,
        receiver: Option<Receiver>,
        arguments: &[Operand],
    ) -> Operand {
        self.call_of((B::CALLEE, B::TYPE()), name, receiver, arguments)
    }
}
