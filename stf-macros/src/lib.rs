//! The procedural macros of stf, which turn Rust functions into kernels for the CPU and for GPUs.
//!
//! Do not depend on this crate: the code that it generates needs `stf-core`, which re-exports every
//! macro. The API reference of `stf-core` introduces stf, and has an example for each macro.
//!
//! | To | Use |
//! |---|---|
//! | write a *kernel*, a function that runs many times in parallel | [`macro@kernel`] |
//! | give a kernel blocks of threads, with barriers | [`thread_hierarchy!`] |
//! | use your own functions and types in a kernel | [`macro@device`] |
//! | write a function that is spawned as a thread, and can recurse | [`macro@spawnable`] |
//! | store your own struct or enum in an array | [`Element`] |
//! | pass several arrays to a kernel as one parameter | [`Bundle`] |
//!
//! This crate has no Cargo features. The manual is in the folder `docs/` of stf's repository, where
//! `kernel-language.md` describes the subset of Rust that the macros accept.

// A function goes through `valid`, which refuses what is not in the kernel language, and
// `desugar`. Then `trace` describes it for the GPU, and `lower` rewrites it to run on the CPU.
// `kernel`, `spawnable` or `device` adds what calls it.

mod array_name;
mod assertion;
mod attributes;
mod body;
mod bundle;
mod desugar;
mod device;
mod element;
mod enums;
mod format;
mod format_string;
mod fragments;
mod hierarchy;
mod kernel;
mod lockstep;
mod loops;
mod lower;
mod message;
mod overload;
mod paths;
mod scope;
mod spawnable;
mod split;
mod syntax;
mod trace;
mod twin;
mod valid;
mod value;
mod witness;

use proc_macro::TokenStream;
use syn::parse::Nothing;
use syn::{Error, parse_macro_input};

use self::fragments::parse_item;

/// A `#[kernel]` function does the work of one point of a shape, or of one thread of a hierarchy.
///
/// The first parameter says which. With a `Point`, `Flow::parallel_for` calls the kernel once for
/// each point of a shape. With a `thread_hierarchy!`, `Flow::launch` calls it once for each thread;
/// such a kernel is `async` if it waits at barriers. The caller passes the other parameters:
///
/// | Parameter | The kernel may | The caller passes |
/// |---|---|---|
/// | an element, such as `f32` | use the value | a value, or `&scalar` |
/// | `View<T, N>` | read anywhere | `&x` |
/// | `ViewMut<T, N>` | read and write at its own points | `y.rw()` or `y.write()` |
/// | `RowsMut<T, N>`, `ColumnsMut<T, N>` | read and write its own row or column | the same |
/// | `Shared<T, N>` | read and write anywhere | the same |
/// | `Atomic<T, N>` | use atomic operations anywhere | the same |
/// | `Reduce<Op, T>` | combine values into one result | the same |
/// | `Remote<T>` | put and get on any rank of a cluster | `x.remote()` |
/// | an array of views | pick a view by index | an array of arguments |
/// | a struct with `#[derive(Bundle)]` | use its fields | `&Name::bundle(..)` |
///
/// The body is in the *kernel language*, the subset of Rust that `docs/kernel-language.md`
/// describes. It has no heap, and can call only built-in methods and `#[device]` code.
///
/// On the CPU, a kernel with barriers is *split* into loops over the threads of a block. The few
/// kernels that cannot be split run as one future for each thread, which is far slower. Write
/// `#[kernel(split)]` to make that an error.
#[proc_macro_attribute]
pub fn kernel(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let options = parse_macro_input!(arguments);
    parse_item(item.into())
        .and_then(|item| kernel::expand(options, item))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// A `#[device]` item can be used by kernels, on the CPU and on GPUs, and also by the host.
///
/// | On | It means |
/// |---|---|
/// | a function | kernel code can call it; it is `async` if it waits at a barrier |
/// | an `impl` block or a trait | kernel code can call its functions |
/// | a `Copy` struct or enum | kernel code can have local values of that type |
///
/// To store a type in a flow's data, use `#[derive(Element)]` instead. To give kernel code an
/// operator, put `#[device]` on the `impl` of its trait. That also works for `PartialEq`,
/// `PartialOrd`, `Ord`, `From` and `Default`.
///
/// Function bodies are in the kernel language (`docs/kernel-language.md`), and keep that language's
/// meaning when the host calls them. A block or a trait may hold functions, constants and types,
/// but no call of a macro. Put the attribute of another macro above `#[device]`.
#[proc_macro_attribute]
pub fn device(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    parse_item(item.into()).map_or_else(Error::into_compile_error, device::expand).into()
}

/// A `#[spawnable]` function is the body of a thread, which the host or another thread spawns.
///
/// The first parameter is a `DeviceThread`, and the caller passes the others. Those parameters and
/// the result are elements, such as numbers. The body is in the kernel language, and is `async` if
/// it waits. Unlike a kernel, the function can recurse, by spawning or `call`ing itself.
/// `docs/threads.md` describes such threads and their limits.
#[proc_macro_attribute]
pub fn spawnable(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    parse_item(item.into())
        .and_then(spawnable::expand)
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// A `thread_hierarchy!` lists one to three levels of threads, outermost first.
///
/// Each *member* of a level contains all the levels further in, and a level's *width* is its number
/// of members. So `thread_hierarchy![par(_), con(256)]` is a CUDA grid of blocks of 256 threads.
///
/// | A level | Means |
/// |---|---|
/// | `par` | independent members, which may run in any order; stf chooses the width |
/// | `con` | concurrent members, which can meet at barriers; stf chooses the width |
/// | `con(256)`, `con(16, 16)` | a constant width, in up to three dimensions |
/// | `par(_)`, `par(_, _)` | a width that `Work::widths` gives at launch |
/// | `par in device`, `con in block \| thread` | the hardware that the level must span |
/// | `par by cyclic`, `par by tiled(8) along 1` | how `partition` divides a shape at this level |
///
/// A `#[device]` function can take just the innermost levels, with a parameter such as
/// `thread_hierarchy![.., con]`. Pass it `th.inner()` or `th.group()`. A level that has no width
/// there accepts any width. `docs/hierarchies.md` has the details.
#[proc_macro]
pub fn thread_hierarchy(input: TokenStream) -> TokenStream {
    hierarchy::expand(&parse_macro_input!(input)).into()
}

/// A type with `#[derive(Element)]` can be stored in a flow's data, and passed to kernels by value.
///
/// The type must be `Copy`, have only elements as its fields, and have `#[repr(C)]`. An enum may
/// have `#[repr(u8)]` or the like instead. Memory starts as zeros, so an enum needs a variant whose
/// discriminant is 0.
///
/// The macro also implements `bytemuck`'s `Zeroable`, and its `Pod` if the type contains no
/// padding, `bool` or enum.
#[proc_macro_derive(Element)]
pub fn derive_element(item: TokenStream) -> TokenStream {
    element::expand(&parse_macro_input!(item)).unwrap_or_else(Error::into_compile_error).into()
}

/// A struct with `#[derive(Bundle)]` is a kernel parameter that is made of other parameters.
///
/// The struct must be `Copy`. It gets an associated function `bundle`, which takes an argument for
/// each field, as a kernel would, and returns a `Bundled`. Pass a reference to that to any number
/// of kernels.
#[proc_macro_derive(Bundle)]
pub fn derive_bundle(item: TokenStream) -> TokenStream {
    bundle::expand(&parse_macro_input!(item)).unwrap_or_else(Error::into_compile_error).into()
}

/// For `stf_core` alone: lets kernel code call the methods of an `impl` block, whose bodies are
/// ordinary Rust and which every other back end provides in its own way.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn intrinsics(_: TokenStream, item: TokenStream) -> TokenStream {
    // Anywhere else, this would hand views to host code.
    if std::env::var_os("CARGO_PKG_NAME").is_some_and(|package| package != "stf-core") {
        let message = "`#[intrinsics]` is only for `stf-core`: use `#[device]`";
        return Error::new(proc_macro2::Span::call_site(), message).into_compile_error().into();
    }
    twin::intrinsics(parse_macro_input!(item)).into()
}
