//! The second name of each function that kernel code may call.
//!
//! The macro cannot see what `x.foo()` resolves to. It calls `x.__device_foo()` instead, which
//! exists only if `foo` is device code. The twin calls `foo`, and its return type carries the trace
//! of `foo`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Attribute, FnArg, GenericParam, Generics, Ident, ImplItem, ItemImpl, Lifetime, Pat, Signature,
    Type, parse_quote, parse_quote_spanned,
};

use crate::body::Traced;
use crate::paths::{generated, private};
use crate::syntax::{is_callable, result_type};

pub fn name(method: &Ident) -> Ident {
    format_ident!("__device_{}", method.unraw(), span = method.span())
}

/// What `return` leaves in the copy of a body that is only for inference.
pub fn body_label() -> Lifetime {
    Lifetime::new("'body", Span::mixed_site())
}

/// Gives each method of the block a twin that has no trace.
pub fn intrinsics(mut block: ItemImpl) -> TokenStream {
    let twins = block.items.iter().filter_map(|item| {
        let ImplItem::Fn(method) = item else { return None };
        let twin = Twin::new(&method.attrs, &method.vis, &method.sig);
        let (head, call) = (twin.head(&twin.signature), twin.call(quote!(Self::)));
        Some(ImplItem::Verbatim(quote!(#[inline(always)] #head { #call })))
    });
    block.items.extend(twins.collect::<Vec<_>>());
    block.into_token_stream()
}

/// Lints have their say in the original.
pub fn quiet() -> TokenStream {
    quote! {
        #[allow(warnings, unused, nonstandard_style, deprecated)]
        #[allow(clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction)]
    }
}

/// A twin's attributes and visibility, from the original's.
pub fn head(attributes: &[Attribute], visibility: impl ToTokens) -> TokenStream {
    let inherited = attributes.iter().filter(|attribute| {
        ["cfg", "track_caller"].iter().any(|name| attribute.path().is_ident(name))
    });
    let quiet = quiet();
    quote!(#(#inherited)* #[doc(hidden)] #quiet #visibility)
}

pub fn generic_arguments(generics: &Generics) -> TokenStream {
    let names = generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(parameter) => Some(&parameter.ident),
        GenericParam::Const(parameter) => Some(&parameter.ident),
        GenericParam::Lifetime(_) => None,
    });
    quote!(#(#names),*)
}

pub struct Twin<'a> {
    original: &'a Signature,
    attributes: TokenStream,
    pub signature: Signature,
    arguments: Vec<Ident>,
    /// Each parameter's own pattern, with its argument.
    patterns: Vec<(Pat, Ident)>,
}

impl<'a> Twin<'a> {
    pub fn new(
        attributes: &[Attribute],
        visibility: impl ToTokens,
        original: &'a Signature,
    ) -> Self {
        let mut signature = Signature { ident: name(&original.ident), ..original.clone() };
        let (mut arguments, mut patterns) = (Vec::new(), Vec::new());
        for (at, input) in signature.inputs.iter_mut().enumerate() {
            arguments.push(match input {
                FnArg::Receiver(receiver) => {
                    if receiver.reference.is_none() {
                        receiver.mutability = None;
                    }
                    receiver.self_token.into()
                }
                FnArg::Typed(parameter) => {
                    let name = format_ident!("argument{at}", span = Span::mixed_site());
                    let own = std::mem::replace(&mut *parameter.pat, parse_quote!(#name));
                    patterns.push((own, name.clone()));
                    name
                }
            });
        }
        let attributes = head(attributes, visibility);
        Self { original, attributes, signature, arguments, patterns }
    }

    /// For a trait's method that has no body.
    pub fn declaration(&self) -> TokenStream {
        let head = self.head(&self.traced_signature());
        quote!(#head;)
    }

    /// `owner` is the path to the original, up to its name.
    pub fn definition(&self, owner: TokenStream, traced: Traced) -> TokenStream {
        let Traced { witnesses, trace, for_inference, .. } = traced;
        let (head, call) = (self.head(&self.traced_signature()), self.call(owner));
        let (private, result, label) =
            (private(Span::mixed_site()), result_type(self.original), body_label());
        // Code after `return` has its types inferred, but is neither borrow-checked nor compiled.
        let never_run = for_inference.map(|body| {
            let (patterns, arguments): (Vec<_>, Vec<_>) = self.patterns.iter().cloned().unzip();
            let referents = self.check_referents();
            quote! {
                #referents
                #(let #patterns = #arguments;)*
                let _: #result = #label: #body;
            }
        });
        quote! {
            #[inline(always)]
            #head {
                #witnesses
                return #private::called(#call, #trace);
                #never_run
            }
        }
    }

    /// A trace takes a reference to a reference for a coercion, so no parameter may be one.
    fn check_referents(&self) -> TokenStream {
        let check = |(input, argument): (&FnArg, &Ident)| match input {
            FnArg::Typed(parameter)
                if matches!(*parameter.ty, Type::Reference(_))
                    && !is_callable(self.original, &parameter.ty) =>
            {
                let span = generated(parameter.ty.span());
                let private = private(span);
                quote_spanned!(span=> #private::refers_to_a_value(&*#argument);)
            }
            _ => quote!(),
        };
        self.original.inputs.iter().zip(&self.arguments).map(check).collect()
    }

    fn head(&self, signature: &Signature) -> TokenStream {
        let attributes = &self.attributes;
        quote!(#attributes #signature)
    }

    fn traced_signature(&self) -> Signature {
        let (private, result) =
            (private(generated(self.original.ident.span())), result_type(self.original));
        // Recursion makes this type contain itself, and is reported at the function's name.
        let span = generated(self.original.ident.span());
        let output =
            parse_quote_spanned!(span=> -> #private::Called<#result, impl #private::Traced>);
        Signature { output, ..self.signature.clone() }
    }

    fn call(&self, owner: TokenStream) -> TokenStream {
        let Signature { ident, generics, asyncness, .. } = self.original;
        let generics = generic_arguments(generics);
        let (arguments, wait) = (&self.arguments, asyncness.map(|_| quote!(.await)));
        quote!(#owner #ident::<#generics>(#(#arguments),*) #wait)
    }
}
