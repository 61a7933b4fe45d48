//! `#[derive(Bundle)]`.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{DeriveInput, Result};

use crate::paths::{core, nested_pairs};
use crate::value;

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let fields = value::struct_fields(input, "Bundle")?;
    let span = Span::mixed_site();
    let core = core(span);
    let DeriveInput { ident: name, vis, .. } = input;
    let value = value::implement(input, "Param", None)?;
    let generics = value::bounded(input, value::of_core("Param"), true);
    let (declared, named, bounds) = generics.split_for_impl();

    let members = fields.members();
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    let names: Vec<_> = (fields.iter().enumerate())
        .map(|(at, field)| field.ident.clone().unwrap_or_else(|| format_ident!("field{at}")))
        .collect();
    let (name_list, type_list) = (nested_pairs(names.iter()), nested_pairs(types.iter()));
    let body = crate::kernel::bind_arguments(&names, &types, quote!(#core::Bundled));

    Ok(quote_spanned! {span=>
        #value

        unsafe impl #declared #core::Param for #name #named #bounds {
            type Parts = #type_list;

            #[inline(always)]
            fn assemble(#name_list: Self::Parts) -> Self {
                Self { #(#members: #names),* }
            }
        }

        impl #declared #name #named #bounds {
            /// Gathers an argument for each field, to pass to kernels as one.
            #[allow(clippy::too_many_arguments)]
            #vis fn bundle(#(#names: impl #core::Arg<#types>),*) -> #core::Bundled<Self> {
                #body
            }
        }
    })
}
