//! What every struct that kernel code can hold has in common.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Fields, Generics, Ident, Result, parse_quote};

use crate::paths::{core, generated, private};
use crate::syntax::member_name;

pub fn struct_fields<'a>(input: &'a DeriveInput, derive: &str) -> Result<&'a Fields> {
    match &input.data {
        Data::Struct(data) => Ok(&data.fields),
        _ => Err(Error::new(input.ident.span(), format!("only a struct can derive `{derive}`"))),
    }
}

/// `generics`, demanding that each field has `stf_core`'s trait `field_trait`.
pub fn bounded(generics: &Generics, fields: &Fields, field_trait: &str) -> Generics {
    let mut generics = generics.clone();
    let predicates = &mut generics.make_where_clause().predicates;
    predicates.push(parse_quote!(Self: ::core::marker::Copy + 'static));
    for ty in fields.iter().map(|field| &field.ty) {
        let core = core(generated(ty.span()));
        let field_trait = Ident::new(field_trait, Span::call_site());
        let predicate = quote_spanned!(generated(ty.span())=> #ty: #core::#field_trait);
        predicates.push(parse_quote!(#predicate));
    }
    generics
}

/// Implements `Value`. Being `Copy` rules out `Drop`, and overlapping impls rule out `Deref` and
/// `IntoFuture`. Through any of those, the compiler would call host code with the value.
pub fn implement(
    name: &Ident,
    generics: &Generics,
    fields: &Fields,
    field_trait: &str,
) -> TokenStream {
    let core = core(Span::mixed_site());
    let (declared, named, own_bounds) = generics.split_for_impl();
    let bounds = bounded(generics, fields, field_trait).where_clause;
    let (text, private) = (name.unraw().to_string(), private(Span::mixed_site()));
    let (members, types) = (fields.members(), fields.iter().map(|field| &field.ty));
    let names = fields.members().map(|member| member_name(&member));
    let alignment = match field_trait {
        "Element" => quote!(Some(::core::mem::align_of::<Self>())),
        _ => quote!(None),
    };
    quote! {
        unsafe impl #declared #core::Value for #name #named #bounds {
            fn __type() -> #private::Type {
                let fields = [#((#names, <#types as #core::Value>::__type())),*];
                #private::Type::record(#text, &fields, ::core::option::Option::#alignment)
            }

            fn __numbers(self, _numbers: &mut ::std::vec::Vec<u64>) {
                #(#core::Value::__numbers(self.#members, _numbers);)*
            }
        }

        const _: () = {
            #[allow(dead_code)]
            trait KernelValuesCannotImplementDeref {}
            impl<T: ::core::ops::Deref> KernelValuesCannotImplementDeref for T {}
            impl #declared KernelValuesCannotImplementDeref for #name #named #own_bounds {}

            #[allow(dead_code)]
            trait KernelValuesCannotBeAwaited {}
            impl<T: ::core::future::IntoFuture> KernelValuesCannotBeAwaited for T {}
            impl #declared KernelValuesCannotBeAwaited for #name #named #own_bounds {}
        };
    }
}
