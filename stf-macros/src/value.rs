//! What every struct and enum that kernel code can hold has in common.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Fields, Generics, Ident, Result, parse_quote};

use crate::enums::Enum;
use crate::paths::{core, generated, private};
use crate::syntax::member_name;

pub fn struct_fields<'a>(input: &'a DeriveInput, derive: &str) -> Result<&'a Fields> {
    match &input.data {
        Data::Struct(data) => Ok(&data.fields),
        _ => Err(Error::new(input.ident.span(), format!("only a struct can derive `{derive}`"))),
    }
}

/// The fields of a struct, or of all variants of an enum.
pub fn all_fields(input: &DeriveInput) -> Vec<&Field> {
    match &input.data {
        Data::Struct(data) => data.fields.iter().collect(),
        Data::Enum(data) => data.variants.iter().flat_map(|variant| &variant.fields).collect(),
        Data::Union(_) => Vec::new(),
    }
}

/// The generics of `input`, demanding that each field has the trait `of_fields`. A bound that is `optional` may
/// be false, and then only leaves the impl out.
pub fn bounded(
    input: &DeriveInput,
    of_fields: impl Fn(Span) -> TokenStream,
    optional: bool,
) -> Generics {
    let mut generics = input.generics.clone();
    let predicates = &mut generics.make_where_clause().predicates;
    let binder = optional.then(|| quote!(for<'optional>));
    predicates.push(parse_quote!(for<'optional> Self: ::core::marker::Copy + 'static));
    for ty in all_fields(input).into_iter().map(|field| &field.ty) {
        let bound = of_fields(generated(ty.span()));
        let predicate = quote_spanned!(generated(ty.span())=> #binder #ty: #bound);
        predicates.push(parse_quote!(#predicate));
    }
    generics
}

/// For `bounded`: the trait of `stf_core` that has this name.
pub fn of_core(name: &str) -> impl Fn(Span) -> TokenStream {
    move |span| {
        let (core, name) = (core(span), Ident::new(name, span));
        quote_spanned!(span=> #core::#name)
    }
}

/// The bodies of the methods that list a value's numbers.
pub struct Methods {
    pub ty: TokenStream,
    pub numbers: TokenStream,
    pub from_numbers: TokenStream,
}

/// The name and the type of each field, for the tracer.
pub fn described(fields: &Fields) -> TokenStream {
    let (core, types) = (core(Span::mixed_site()), fields.iter().map(|field| &field.ty));
    let names = fields.members().map(|member| member_name(&member));
    quote!(&[#((#names, <#types as #core::Value>::__type())),*][..])
}

fn of_struct(name: &str, fields: &Fields, layout: TokenStream) -> Methods {
    let (core, private) = (core(Span::mixed_site()), private(Span::mixed_site()));
    let (members, described) = (Vec::from_iter(fields.members()), described(fields));
    Methods {
        ty: quote!(#private::Type::record(#name, #described, #layout)),
        numbers: quote!(#(#core::Value::__numbers(self.#members, _numbers);)*),
        from_numbers: quote!(Self { #(#members: #core::Plain::__from_numbers(_numbers)),* }),
    }
}

/// Implements `Value`, given the `layout` of an element. Being `Copy` rules out `Drop`, and overlapping impls
/// rule out `Deref` and `IntoFuture`. Through any of those, the compiler would call host code with the value.
pub fn implement(
    input: &DeriveInput,
    field_trait: &str,
    layout: Option<TokenStream>,
) -> Result<TokenStream> {
    let (core, private, name) =
        (core(Span::mixed_site()), private(Span::mixed_site()), &input.ident);
    let (declared, named, own_bounds) = input.generics.split_for_impl();
    let bounds = bounded(input, of_core(field_trait), false).where_clause;
    let mut plain = bounded(input, of_core("Plain"), true).where_clause;
    plain
        .iter_mut()
        .for_each(|it| it.predicates.push(parse_quote!(for<'optional> Self: #core::Value)));
    let (text, layout) =
        (name.unraw().to_string(), layout.unwrap_or(quote!(::core::option::Option::None)));
    let (Methods { ty, numbers, from_numbers }, cast) = match &input.data {
        Data::Struct(data) => (of_struct(&text, &data.fields, layout), None),
        Data::Enum(data) => {
            let enumeration = Enum::new(input, data)?;
            (enumeration.methods(layout), enumeration.cast())
        }
        Data::Union(data) => {
            return Err(Error::new_spanned(
                data.union_token,
                "kernel code has no unions: use an enum",
            ));
        }
    };
    let cast = cast.map(|body| {
        quote! {
            impl #declared #core::Castable for #name #named #bounds {
                #[inline(always)]
                fn __cast<Target: #private::NumberMath>(self) -> Target {
                    #body
                }
            }
        }
    });
    // Each impl would report a type that is not `Copy`, so their bound may be false, and this reports it once.
    let must_be_copy = input.generics.params.is_empty().then(|| {
        quote_spanned!(generated(name.span())=> let _ = <#name as #core::requirements::CopyValue>::IS_COPY;)
    });
    Ok(quote! {
        unsafe impl #declared #core::Value for #name #named #bounds {
            fn __type() -> #private::Type {
                #ty
            }

            fn __numbers(self, _numbers: &mut ::std::vec::Vec<u64>) {
                #numbers
            }
        }

        unsafe impl #declared #core::Plain for #name #named #plain {
            fn __from_numbers(_numbers: &mut dyn ::core::iter::Iterator<Item = u64>) -> Self {
                #from_numbers
            }
        }

        #cast

        #[allow(dead_code)]
        const _: () = {
            #must_be_copy

            trait KernelValuesCannotImplementDeref {}
            impl<T: ::core::ops::Deref> KernelValuesCannotImplementDeref for T {}
            impl #declared KernelValuesCannotImplementDeref for #name #named #own_bounds {}

            trait KernelValuesCannotBeAwaited {}
            impl<T: ::core::future::IntoFuture> KernelValuesCannotBeAwaited for T {}
            impl #declared KernelValuesCannotBeAwaited for #name #named #own_bounds {}
        };
    })
}
