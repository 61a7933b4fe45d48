//! `#[kernel]`: a type that holds the body, and a function that binds arguments to it.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{
    Attribute, Error, FnArg, GenericParam, Generics, Ident, ItemFn, Pat, PatType, Result,
    ReturnType, Signature, Type, parse_quote, parse_quote_spanned,
};

use crate::body::{self, Setting};
use crate::overload;
use crate::paths::{core, generated, nested_pairs, private};
use crate::split::{self, Obstacle};
use crate::twin::Twin;

pub struct Options {
    must_split: bool,
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        match input.parse::<Option<Ident>>()? {
            Some(other) if other != "split" => Err(Error::new(other.span(), "expected `split`")),
            option => Ok(Self { must_split: option.is_some() }),
        }
    }
}

pub fn expand(Options { must_split }: Options, function: ItemFn) -> Result<TokenStream> {
    let ItemFn { attrs, vis, sig, mut block } = overload::with_device_bounds(function);
    let (thread, parameters) = parameters(&sig)?;
    let text = sig.ident.unraw().to_string();
    let (mut forms, mut refusal) = (quote!(), None);
    let split = |body: &_| match split::kernel(&sig, body, must_split) {
        Ok(split) => {
            forms = split;
            None
        }
        Err(_) if sig.asyncness.is_none() => None,
        Err(Obstacle { span, reason }) => {
            let error = Error::new(span, format!("the kernel cannot be split, because {reason}"));
            refusal = must_split.then(|| error.into_compile_error());
            Some(reason.to_owned())
        }
    };
    let traced = match check_signature(&sig, thread) {
        Ok(()) => body::translate(&text, (&sig, &mut block), Setting::Free, false, split),
        Err(error) => body::fail(&sig, &mut block, &error),
    };

    let span = Span::mixed_site();
    let (core, private) = (core(span), private(span));
    let Signature { ident: name, inputs, asyncness, .. } = &sig;
    let body: Signature = parse_quote_spanned!(span=> #asyncness fn body(#inputs));
    let lockstep = traced.lockstep.as_ref().map(|form| form.for_kernel());
    let twin = Twin::new(&[], quote!(), &body).definition(quote!(Self::), traced);
    let wait = asyncness.map(|_| quote!(.await));
    let kernel = format_ident!("__kernel_{text}", span = generated(name.span()));
    let generics = with_static_bounds(&sig.generics);
    let (declared, named, bounds) = generics.split_for_impl();
    let marker = marker_struct(&kernel, &generics);

    let thread = &thread.ty;
    let names: Vec<_> = parameters.iter().enumerate().map(argument_name).collect();
    let types: Vec<_> = parameters.iter().map(|parameter| &*parameter.ty).collect();
    let (name_list, type_list) = (nested_pairs(names.iter()), nested_pairs(types.iter()));
    let bind = bind_arguments(&names, &types, quote!(#core::Work));
    let waits = asyncness.is_some();
    let finished = (!waits).then(|| quote!(; ::core::future::ready(())));
    let (lints, outer) = split_lints(&attrs);

    Ok(quote_spanned! {span=>
        #refusal
        #outer
        #vis fn #name #declared(#(#names: impl #core::Arg<#types>),*) -> #core::Work<#kernel #named>
        #bounds
        {
            #bind
        }

        #[doc(hidden)]
        #[allow(non_camel_case_types)]
        #vis #marker

        impl #declared #kernel #named #bounds {
            #lints
            #[inline(always)]
            #body #block

            #twin
        }

        #[allow(non_snake_case)]
        unsafe impl #declared #core::Kernel for #kernel #named #bounds {
            type Thread = #thread;
            type Params = #type_list;
            const NAME: &'static str = #text;
            const WAITS: bool = #waits;
            const MUST_SPLIT: bool = #must_split && #waits;
            #forms
            #lockstep
            #core::__entry_points!();

            fn trace() -> #private::Trace {
                #private::kernel_trace(|thread: Self::Thread, #name_list: Self::Params| async move {
                    Self::__device_body(thread, #(#names),*) #wait
                })
            }

            #[inline(always)]
            fn run(
                thread: Self::Thread,
                #name_list: Self::Params,
            ) -> impl ::core::future::Future<Output = ()> {
                Self::body(thread, #(#names),*) #finished
            }
        }
    })
}

/// The attributes for the body, and those for the function that takes its name.
pub fn split_lints(attributes: &[Attribute]) -> (TokenStream, TokenStream) {
    let (lints, others): (Vec<_>, Vec<_>) = attributes.iter().partition(|attribute| {
        ["allow", "expect", "warn", "deny"].iter().any(|name| attribute.path().is_ident(name))
    });
    let allowed = lints.iter().filter(|attribute| attribute.path().is_ident("allow"));
    let many = quote!(#[allow(clippy::too_many_arguments)]);
    (quote!(#(#lints)* #many), quote!(#(#others)* #(#allowed)* #many))
}

/// The body of a function that gathers its arguments in a `holder`.
pub fn bind_arguments(names: &[Ident], types: &[&Type], holder: TokenStream) -> TokenStream {
    let span = Span::mixed_site();
    let bind = |(name, ty)| quote_spanned!(span=> arguments.bind::<#ty>(#name));
    let (private, bound) = (private(span), nested_pairs(names.iter().zip(types).map(bind)));
    quote_spanned! {span=>
        #[allow(unused_mut)]
        let mut arguments = #private::Arguments::default();
        #holder::__new(#bound, arguments)
    }
}

fn parameters(signature: &Signature) -> Result<(&PatType, Vec<&PatType>)> {
    let mut parameters = signature.inputs.iter().map(|input| match input {
        FnArg::Receiver(_) => Err(Error::new_spanned(input, "a kernel is a free function")),
        FnArg::Typed(parameter) => match &*parameter.ty {
            Type::Reference(_) | Type::ImplTrait(_) => Err(Error::new_spanned(
                &parameter.ty,
                "a kernel takes values and views: use `View<T>` to read an array, or `ViewMut<T>` \
                 to write one",
            )),
            _ => Ok(parameter),
        },
    });
    let Some(thread) = parameters.next() else {
        return Err(Error::new(signature.paren_token.span.join(), FIRST_PARAMETER));
    };
    Ok((thread?, parameters.collect::<Result<_>>()?))
}

const FIRST_PARAMETER: &str =
    "a kernel's first parameter is a `Point` or a `thread_hierarchy![..]`";

fn check_signature(signature: &Signature, thread: &PatType) -> Result<()> {
    if let ReturnType::Type(_, ty) = &signature.output {
        let message = "a kernel returns nothing: write results to a `ViewMut` or a `Reduce`";
        return Err(Error::new_spanned(ty, message));
    }
    // Any other name may be an alias, which the compiler checks when the kernel is submitted.
    let Type::Path(path) = &*thread.ty else { return Ok(()) };
    match path.path.segments.last().map(|last| last.ident.to_string()).as_deref() {
        Some("Point") if signature.asyncness.is_some() => Err(Error::new_spanned(
            signature.asyncness,
            "points are independent and cannot wait: remove `async`, or take a \
             `thread_hierarchy![..]`",
        )),
        Some("DeviceThread") => {
            Err(Error::new_spanned(path, "a thread's function is `#[spawnable]`, not `#[kernel]`"))
        }
        Some(
            "usize" | "View" | "ViewMut" | "RowsMut" | "ColumnsMut" | "Shared" | "Atomic"
            | "Reduce",
        ) => Err(Error::new_spanned(path, FIRST_PARAMETER)),
        _ => Ok(()),
    }
}

pub fn argument_name((at, parameter): (usize, &&PatType)) -> Ident {
    match &*parameter.pat {
        Pat::Ident(binding) => binding.ident.clone(),
        other => format_ident!("argument{at}", span = generated(other.span())),
    }
}

pub fn with_static_bounds(generics: &Generics) -> Generics {
    let mut generics = generics.clone();
    generics.type_params_mut().for_each(|parameter| parameter.bounds.push(parse_quote!('static)));
    generics
}

pub fn marker_struct(name: &Ident, generics: &Generics) -> TokenStream {
    let parameters = generics.params.iter().map(|parameter| match parameter {
        GenericParam::Type(syn::TypeParam { ident, .. }) => quote!(#ident),
        other => quote!(#other),
    });
    let types = generics.type_params().map(|parameter| &parameter.ident);
    quote!(struct #name<#(#parameters),*>(::core::marker::PhantomData<fn(#(#types),*)>);)
}
