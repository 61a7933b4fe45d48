//! How generated code names `stf_core`, and the spans that it carries.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env;
use std::ffi::OsString;

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote_spanned;

/// By the name that the user's manifest gives it.
pub fn core(span: Span) -> TokenStream {
    thread_local! {
        /// For each package, since an editor expands the macros of many in one process.
        static NAMES: RefCell<HashMap<Option<OsString>, String>> = RefCell::default();
    }
    let find = || match crate_name("stf-core") {
        Ok(FoundCrate::Name(name)) => name,
        Ok(FoundCrate::Itself) | Err(_) => "stf_core".to_owned(),
    };
    let package = env::var_os("CARGO_MANIFEST_DIR");
    let name =
        NAMES.with_borrow_mut(|names| Ident::new(names.entry(package).or_insert_with(find), span));
    quote_spanned!(span=> ::#name)
}

pub fn private(span: Span) -> TokenStream {
    let core = core(span);
    quote_spanned!(span=> #core::__private)
}

/// The items that errors name.
pub fn requirements(span: Span) -> TokenStream {
    let core = core(span);
    quote_spanned!(span=> #core::requirements)
}

/// Errors point at `span`, while lints know that the user did not write the tokens, and variables
/// cannot clash with the user's.
///
/// A call that can fail at run time keeps the user's own span instead: `Location::caller` would
/// report this one as the line of the attribute.
pub fn generated(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}

/// `(a, (b, ()))`, as a type, a value or a pattern.
pub fn nested_pairs(items: impl DoubleEndedIterator<Item = impl quote::ToTokens>) -> TokenStream {
    items.rfold(quote::quote!(()), |rest, item| quote::quote!((#item, #rest)))
}
