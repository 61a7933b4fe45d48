//! The passes over one function.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Block, Signature, parse_quote};

use crate::desugar::desugar;
use crate::lower::{Purpose, lower};
use crate::paths::private;
use crate::scope::Scopes;
use crate::{lockstep, loops, trace, valid};

/// What surrounds a function.
#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Free,
    Method { in_generic_item: bool },
}

/// What a function's twin needs.
pub struct Traced {
    pub witnesses: TokenStream,
    /// A closure.
    pub trace: TokenStream,
    /// The body again, for the compiler to infer the witnesses from.
    pub for_inference: Option<Block>,
    pub lockstep: Option<lockstep::Form>,
}

/// Checks `body`, and rewrites it to run on the CPU. If it is valid, `split` is given it desugared,
/// and returns why a kernel that runs it cannot be split.
pub fn translate(
    name: &str,
    (signature, body): (&Signature, &mut Block),
    setting: Setting,
    tracks_caller: bool,
    split: impl FnOnce(&Block) -> Option<String>,
) -> Traced {
    if let Err(error) = valid::check(signature, body, setting == Setting::Free) {
        return fail(signature, body, &error);
    }
    let has_type_parameters = signature.generics.type_params().next().is_some();
    let is_generic = has_type_parameters || setting == Setting::Method { in_generic_item: true };
    if let Err(error) = desugar(signature, body, is_generic) {
        return fail(signature, body, &error);
    }
    let obstacle = split(body);
    loops::mark_loops(signature, body);
    let (witnesses, trace) = trace::function(name, signature, body, obstacle, tracks_caller);
    let lockstep =
        (setting == Setting::Free).then(|| lockstep::Form::of(signature, body)).flatten();
    let mut for_inference = body.clone();
    lower(signature, &mut for_inference, Purpose::Inference);
    lower(signature, body, Purpose::Running);
    Traced { witnesses, trace, for_inference: Some(for_inference), lockstep }
}

/// Leaves a body that reports `error` and nothing else.
pub fn fail(signature: &Signature, body: &mut Block, error: &syn::Error) -> Traced {
    let (error, names) = (error.to_compile_error(), Scopes::of_parameters(signature).names());
    *body = parse_quote!({ #(let _ = &#names;)* #error });
    let private = private(Span::mixed_site());
    Traced {
        witnesses: quote!(),
        trace: quote!(#private::Tracer::unit),
        for_inference: None,
        lockstep: None,
    }
}
