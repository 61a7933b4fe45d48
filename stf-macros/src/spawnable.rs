//! `#[spawnable]`: a type that holds the body, and a function that binds arguments to it.
//!
//! That function's result names the body only by the type, so a body may call it on itself.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, FnArg, ItemFn, Result, ReturnType, Signature, parse_quote_spanned};

use crate::body::{self, Setting};
use crate::kernel::{argument_name, marker_struct, split_lints, with_static_bounds};
use crate::overload;
use crate::paths::{core, generated, nested_pairs, private};
use crate::twin::{Twin, generic_arguments};

pub fn expand(function: ItemFn) -> Result<TokenStream> {
    let ItemFn { attrs, vis, sig, mut block } = overload::with_device_bounds(function);
    let inputs = sig.inputs.iter().map(|input| match input {
        FnArg::Typed(parameter) => Ok(parameter),
        FnArg::Receiver(_) => Err(Error::new_spanned(input, "a spawnable function is a free one")),
    });
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let Some((thread, parameters)) = inputs.split_first() else {
        let message = "a spawnable function starts with a `DeviceThread`";
        return Err(Error::new(sig.paren_token.span.join(), message));
    };
    let text = sig.ident.unraw().to_string();
    let setting = Setting::Method { in_generic_item: false };
    let traced = body::translate(&text, (&sig, &mut block), setting, false, |_| None);

    let span = Span::mixed_site();
    let (core, private) = (core(span), private(span));
    let Signature { ident: name, inputs, asyncness, output, .. } = &sig;
    let body: Signature = parse_quote_spanned!(span=> #asyncness fn body(#inputs) #output);
    let twin = Twin::new(&[], quote!(), &body).definition(quote!(Self::), traced);
    let wait = asyncness.map(|_| quote!(.await));
    let function = format_ident!("__spawnable_{text}", span = generated(name.span()));
    let generics = with_static_bounds(&sig.generics);
    let (declared, named, bounds) = generics.split_for_impl();
    let (marker, passed) = (marker_struct(&function, &generics), generic_arguments(&generics));

    let thread = &thread.ty;
    let data = quote_spanned!(generated(thread.span())=> <#thread as #private::WithData>::Data);
    let names: Vec<_> = parameters.iter().enumerate().map(argument_name).collect();
    let types: Vec<_> = parameters.iter().map(|parameter| &*parameter.ty).collect();
    let (name_list, type_list) = (nested_pairs(names.iter()), nested_pairs(types.iter()));
    let result = match output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, ty) => quote!(#ty),
    };
    let call = quote_spanned!(span=> Self::body(thread, #(#names),*));
    let run = if asyncness.is_some() { call } else { quote!(async move { #call }) };
    let (lints, outer) = split_lints(&attrs);
    let binder = quote_spanned!(span=>
        #declared(#(#names: #types),*) -> #core::Spawn<#function #named> #bounds);

    Ok(quote_spanned! {span=>
        #outer
        #[inline(always)]
        #vis fn #name #binder {
            #core::Spawn::__new(#name_list)
        }

        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code)]
        #vis enum #name {}

        impl #name {
            #[inline(always)]
            #[allow(dead_code, clippy::too_many_arguments)]
            #vis fn __device #binder {
                #name::<#passed>(#(#names),*)
            }
        }

        #[doc(hidden)]
        #[allow(non_camel_case_types)]
        #vis #marker

        impl #declared #function #named #bounds {
            #lints
            #[inline(always)]
            #body #block

            #twin
        }

        #[allow(non_snake_case)]
        unsafe impl #declared #core::Spawnable for #function #named #bounds {
            type Data = #data;
            type Output = #result;
            type Arguments = #type_list;
            const NAME: &'static str = #text;

            fn trace() -> #private::Trace {
                #private::kernel_trace(|thread: #thread, #name_list: Self::Arguments| async move {
                    Self::__device_body(thread, #(#names),*) #wait
                })
            }

            #[inline(always)]
            fn run(
                thread: #core::DeviceThread<Self::Data>,
                #name_list: Self::Arguments,
            ) -> impl ::core::future::Future<Output = #result> {
                #run
            }
        }
    })
}
