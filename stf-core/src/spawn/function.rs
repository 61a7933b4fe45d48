//! Functions that run as threads, and calls of them as values.

use std::any::TypeId;
use std::fmt;
use std::sync::{PoisonError, RwLock};

use smallvec::SmallVec;
use stf_macros::intrinsics;

use super::DeviceThread;
use crate::data::bytes::{decode, encode};
use crate::data::{Element, Value};
use crate::error::{Result, bail};
use crate::ir::{Callee, Trace, Tracer, Type};
use crate::kernel::Param;
use crate::static_map::{StaticMap, static_map};

/// The most that the arguments of a thread take, or its result. Each starts on a word.
pub(crate) const MAX_WORDS: usize = 32;

pub(crate) type Words = SmallVec<[u64; 4]>;

/// A type that a spawned thread can take as an argument or return: an [`Element`] or `()`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument or the result of a thread",
    note = "those are numbers, `bool`, arrays of numbers, and structs and enums with `#[derive(Element)]`",
    note = "a thread gets its views from `DeviceThread::data`"
)]
pub trait Portable: Value + sealed::Sealed {
    #[doc(hidden)]
    const WORDS: usize = size_of::<Self>().div_ceil(8);

    #[doc(hidden)]
    fn pack(self, _words: &mut Words) {}

    #[doc(hidden)]
    fn unpack(words: &[u64]) -> Self;
}

mod sealed {
    pub trait Sealed {}

    impl<T: super::Element> Sealed for T {}
    impl Sealed for () {}
}

#[diagnostic::do_not_recommend]
impl<T: Element> Portable for T {
    fn pack(self, words: &mut Words) {
        let start = words.len();
        words.resize(start + Self::WORDS, 0);
        encode(&self, bytemuck::cast_slice_mut(&mut words[start..]));
    }

    fn unpack(words: &[u64]) -> Self {
        decode(bytemuck::cast_slice(words))
    }
}

impl Portable for () {
    fn unpack(_: &[u64]) {}
}

/// The arguments of a thread, as nested pairs.
pub trait Arguments: Copy + 'static {
    const WORDS: usize = 0;

    fn pack(self, _words: &mut Words) {}

    fn unpack(words: &[u64]) -> Self;

    fn list_types(_types: &mut Vec<Type>) {}
}

impl Arguments for () {
    fn unpack(_: &[u64]) {}
}

impl<First: Portable, Rest: Arguments> Arguments for (First, Rest) {
    const WORDS: usize = First::WORDS + Rest::WORDS;

    fn pack(self, words: &mut Words) {
        self.0.pack(words);
        self.1.pack(words);
    }

    fn unpack(words: &[u64]) -> Self {
        (First::unpack(words), Rest::unpack(&words[First::WORDS..]))
    }

    fn list_types(types: &mut Vec<Type>) {
        types.push(First::__type());
        Rest::list_types(types);
    }
}

/// Names the data of a [`DeviceThread`], for the macro.
#[diagnostic::on_unimplemented(message = "a spawnable function starts with a `DeviceThread`")]
pub trait WithData {
    /// That data.
    type Data: Param;
}

impl<D: Param> WithData for DeviceThread<D> {
    type Data = D;
}

/// A function for spawned threads as a type, which [`#[spawnable]`](macro@crate::spawnable) defines
/// for each function that it marks.
///
/// # Safety
///
/// Only that macro may implement this trait: the body must be in the kernel language.
pub unsafe trait Spawnable: Sized + 'static {
    /// The data of the scopes in which the function runs.
    type Data: Param;

    /// The function's result.
    type Output: Portable;

    #[doc(hidden)]
    type Arguments: Arguments;

    /// The function's name.
    const NAME: &'static str;

    /// Nothing runs until the result is polled.
    #[doc(hidden)]
    fn run(
        thread: DeviceThread<Self::Data>,
        arguments: Self::Arguments,
    ) -> impl Future<Output = Self::Output>;

    #[doc(hidden)]
    fn trace() -> Trace;
}

pub(super) fn callee<F: Spawnable>() -> Callee {
    let mut arguments = Vec::new();
    F::Arguments::list_types(&mut arguments);
    Callee { key: TypeId::of::<F>(), trace: F::trace(), arguments }
}

/// An estimate of the values of `F`, or of any function that it can spawn; see
/// `Program::value_bytes`. It fails if one of them cannot run.
pub(super) fn value_bytes<F: Spawnable>() -> Result<usize> {
    static KNOWN: RwLock<StaticMap<TypeId, usize>> = RwLock::new(static_map());
    let key = TypeId::of::<F>();
    if let Some(&bytes) = KNOWN.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
        return Ok(bytes);
    }
    let program = Tracer::scope([callee::<F>()]);
    if let Some(refusal) = &program.refusal {
        bail!(Usage, "the thread cannot run: {refusal}");
    }
    let bytes = program.value_bytes();
    KNOWN.write().unwrap_or_else(PoisonError::into_inner).insert(key, bytes);
    Ok(bytes)
}

/// A function with its arguments, ready to spawn: the result of calling a
/// [`#[spawnable]`](macro@crate::spawnable) function.
///
/// Give it to [`Spawner::spawn`](crate::Spawner::spawn) or [`DeviceThread::spawn`].
#[must_use = "nothing runs until this is given to `spawn` or `call`"]
pub struct Spawn<F: Spawnable> {
    pub(super) arguments: F::Arguments,
    pub(super) width: usize,
}

impl<F: Spawnable> Spawn<F> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn __new(arguments: F::Arguments) -> Self {
        const {
            let fit = F::Arguments::WORDS <= MAX_WORDS && F::Output::WORDS <= MAX_WORDS;
            assert!(fit, "a thread takes at most 256 bytes, and returns at most as many");
        }
        Self { arguments, width: 1 }
    }
}

#[intrinsics]
impl<F: Spawnable> Spawn<F> {
    /// Gives the thread from 1 to 32 lanes in place of one. Each runs the function, and the result is
    /// that of lane 0.
    #[inline(always)]
    pub fn width(self, lanes: usize) -> Self {
        Self { width: lanes, ..self }
    }
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<F: Spawnable> Value for Spawn<F> {
    fn __type() -> Type {
        Type::Spawn(callee::<F>().into())
    }
}

impl<F: Spawnable> Clone for Spawn<F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F: Spawnable> Copy for Spawn<F> {}

impl<F: Spawnable> fmt::Debug for Spawn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawn").field("function", &F::NAME).field("width", &self.width).finish()
    }
}
