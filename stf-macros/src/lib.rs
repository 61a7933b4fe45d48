//! The procedural macros of stf. Use them through `stf_core`.
//!
//! A function goes through `valid`, which refuses what is not in the kernel language, and
//! `desugar`. Then `trace` describes it for the GPU, and `lower` rewrites it to run on the CPU.
//! `kernel`, `spawnable` or `device` adds what calls it.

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

/// Makes a function a kernel: calling it then gives `Work` to submit to a flow.
///
/// The first parameter says how it runs. With a `Point`, `Flow::parallel_for` calls it once for
/// each point of a shape. With a `thread_hierarchy!`, `Flow::launch` calls it once for each
/// thread; such a kernel is `async` if it waits at barriers. The caller passes the others:
///
/// | Parameter | The kernel may | The caller passes |
/// |---|---|---|
/// | `T` | use the value | a value, or `&scalar` |
/// | `View<T, N>` | read anywhere | `&x` |
/// | `ViewMut<T, N>` | read and write its own points | `y.rw()` or `y.write()` |
/// | `Shared<T, N>` | read and write anywhere | the same |
/// | `Atomic<T, N>` | use atomic operations anywhere | the same |
/// | `Reduce<Op, T>` | combine | the same |
/// | a struct with `#[derive(Bundle)]` | use its fields | `&bundled` |
///
/// The body is in the subset of Rust that `docs/kernel-language.md` describes.
///
/// On the CPU a kernel that waits is split into loops over a block's threads. The few that cannot
/// be run as a future for each thread, which is slow; `#[kernel(split)]` makes that an error.
#[proc_macro_attribute]
pub fn kernel(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let options = parse_macro_input!(arguments);
    parse_item(item.into())
        .and_then(|item| kernel::expand(options, item))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// Lets kernel code use a function, an `impl` block, a trait, a struct or an enum.
///
/// Bodies are in the kernel language, and keep its meaning when the host calls them. A function
/// that waits is `async`. A struct or an enum must be `Copy`, and serves for local values; for the
/// elements of data use `#[derive(Element)]` instead. An `impl` of an operator's trait, `PartialEq`,
/// `PartialOrd`, `Ord`, `From` or `Default` gives kernel code that operator or method.
///
/// A block or a trait holds functions, constants and types, and no call of a macro. Another macro's
/// attribute goes above this one.
#[proc_macro_attribute]
pub fn device(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    parse_item(item.into()).map_or_else(Error::into_compile_error, device::expand).into()
}

/// Makes a function one that threads run: calling it then gives a `Spawn`, which the host gives to
/// `Spawner::spawn`, and a running thread to `DeviceThread::spawn`.
///
/// The first parameter is a `DeviceThread`, and the caller passes the others. They and the result are
/// elements or `bool`. The body is in the kernel language, is `async` if it waits, and may spawn or
/// `call` the function itself.
#[proc_macro_attribute]
pub fn spawnable(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    parse_item(item.into())
        .and_then(spawnable::expand)
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// The type of a thread in a hierarchy of one to three levels, outermost first.
///
/// | A level | Means |
/// |---|---|
/// | `par`, `con` | independent members, or members that may `sync`; the width is automatic |
/// | `con(256)`, `con(16, 16)` | a constant width, in up to three dimensions |
/// | `par(_)`, `par(_, _)` | a width that `Work::widths` gives at launch |
/// | `par in device`, `con in block \| thread` | the hardware that the level spans |
/// | `par by cyclic`, `par by tiled(8) along 1` | how `partition` splits at this level |
///
/// A helper's parameter can start with `..`, as in `thread_hierarchy![.., con]`. It then takes
/// `th.inner()` or `th.group()`, and a level without a width accepts any.
#[proc_macro]
pub fn thread_hierarchy(input: TokenStream) -> TokenStream {
    hierarchy::expand(&parse_macro_input!(input)).into()
}

/// Lets logical data hold a struct or an enum. It must be `Copy`, with elements as its fields, and have
/// `#[repr(C)]`. An enum may have `#[repr(u8)]` or the like instead, and needs a variant whose
/// discriminant is 0.
///
/// This also implements `bytemuck`'s `Zeroable`, and `Pod` if the type has no padding, `bool` or enum in it.
#[proc_macro_derive(Element)]
pub fn derive_element(item: TokenStream) -> TokenStream {
    element::expand(&parse_macro_input!(item)).unwrap_or_else(Error::into_compile_error).into()
}

/// Makes a `Copy` struct of kernel parameters one parameter.
///
/// The struct gets a function `bundle`, which takes an argument for each field and returns a
/// `Bundled` to pass to kernels.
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
