//! `#[derive(Element)]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::{DeriveInput, Error, Fields, Meta, Result, Token};

use crate::paths::{core, generated, private};
use crate::value;

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let fields = value::struct_fields(input, "Element")?;
    let no_padding = check_layout(input, fields)?;
    let (core, private) = (core(Span::mixed_site()), private(Span::mixed_site()));
    let name = &input.ident;
    let value = value::implement(name, &input.generics, fields, "Element");
    let generics = value::bounded(&input.generics, fields, "Element");
    let (declared, named, bounds) = generics.split_for_impl();
    let members = fields.members();
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    Ok(quote_spanned! {Span::mixed_site()=>
        #value
        #no_padding

        unsafe impl #declared #private::Zeroable for #name #named #bounds {}
        unsafe impl #declared #private::Pod for #name #named #bounds {}

        unsafe impl #declared #core::Element for #name #named #bounds {
            const __HAS_F32: bool = #(<#types as #core::Element>::__HAS_F32)||*;
            const __HAS_FLOATS: bool = #(<#types as #core::Element>::__HAS_FLOATS)||*;

            #[inline(always)]
            fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize)) {
                #(<#types as #core::Element>::for_each_number(
                    offset + ::core::mem::offset_of!(Self, #members),
                    visit,
                );)*
            }
        }
    })
}

/// Returns the compile-time check that the struct has no padding, if syntax does not settle it.
fn check_layout(input: &DeriveInput, fields: &Fields) -> Result<TokenStream> {
    let name = &input.ident;
    let mut hints = Vec::new();
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        hints.extend(attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?);
    }
    let has = |hint| hints.iter().any(|meta| meta.path().is_ident(hint));
    let refuse = |message| Err(Error::new(name.span(), message));
    if has("packed") || !(has("C") || has("transparent")) {
        return refuse("an element needs `#[repr(C)]`, without `packed`");
    }
    if fields.is_empty() {
        return refuse("an element needs at least one field");
    }
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    if input.generics.params.is_empty() {
        let empty = format!("a field of `{name}` has no size, which C++ cannot lay out");
        let message = format!("`{name}` has padding: reorder its fields, or fill the gap with one");
        return Ok(quote_spanned! {generated(name.span())=>
            const _: () = ::core::assert!(
                ::core::mem::size_of::<#name>() == 0 #(+ ::core::mem::size_of::<#types>())*,
                #message
            );
            const _: () = ::core::assert!(#(::core::mem::size_of::<#types>() > 0)&&*, #empty);
        });
    }
    let spelled = |ty: &syn::Type| ty.to_token_stream().to_string();
    if has("align") || types.iter().any(|ty| spelled(ty) != spelled(types[0])) {
        return refuse("a generic element could have padding, unless all its fields have one type");
    }
    Ok(quote!())
}
