//! `#[derive(Element)]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::{Data, DeriveInput, Error, Fields, Ident, Meta, Result, Token, parse_quote};

use crate::enums::Enum;
use crate::paths::{core, generated, private};
use crate::syntax::PRIMITIVES;
use crate::value::{self, all_fields, of_core};

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    // The impls stay after this error, so that no use of the type adds another.
    let refusal = check_representation(input).err().map(Error::into_compile_error);
    let (core, private, name) =
        (core(Span::mixed_site()), private(Span::mixed_site()), &input.ident);
    let types = Vec::from_iter(all_fields(input).into_iter().map(|field| &field.ty));
    let (offsets, (items, of_tags), pod) = match &input.data {
        Data::Enum(data) => {
            let enumeration = Enum::new(input, data)?;
            (enumeration.all_offsets(), enumeration.as_element(), None)
        }
        _ => {
            let fields = value::struct_fields(input, "Element")?;
            let members = fields.members();
            (
                quote!(&[#(::core::mem::offset_of!(Self, #members)),*]),
                (struct_items(fields, has_no_padding(input)), quote!()),
                pod(input),
            )
        }
    };
    let (declared, named, _) = input.generics.split_for_impl();
    let empty = format!("a field of `{name}` has no size, which C++ cannot lay out");
    let aligned =
        format!("`{name}` has padding or variants, and so cannot be aligned to more than 16 bytes");
    let is_dense =
        if let Data::Struct(_) = input.data { has_no_padding(input) } else { quote!(false) };
    let assertions = quote_spanned! {generated(name.span())=>
        ::core::assert!(true #(&& ::core::mem::size_of::<#types>() > 0)*, #empty);
        ::core::assert!(::core::mem::align_of::<#name #named>() <= 16 || #is_dense, #aligned);
    };
    // Those of a generic type have to wait for its use.
    let (now, later) = match input.generics.params.is_empty() {
        true => (quote!(const _: () = { #assertions };), quote!()),
        false => (quote!(), quote!(const { #assertions };)),
    };
    let value = value::implement(
        input,
        "Element",
        Some(quote!({ #later #private::RecordLayout::of::<Self>(#offsets) })),
    )?;
    let bounds = value::bounded(input, of_core("Element"), true).where_clause;
    Ok(quote_spanned! {Span::mixed_site()=>
        #refusal
        #value
        const _: () = { #of_tags };
        #now
        #pod

        unsafe impl #declared #private::Zeroable for #name #named #bounds {}

        unsafe impl #declared #core::Element for #name #named #bounds {
            const __HAS_F32: bool = false #(|| <#types as #core::Element>::__HAS_F32)*;
            const __HAS_FLOATS: bool = false #(|| <#types as #core::Element>::__HAS_FLOATS)*;

            #items
        }
    })
}

fn struct_items(fields: &Fields, is_dense: TokenStream) -> TokenStream {
    let (core, members) = (core(Span::mixed_site()), Vec::from_iter(fields.members()));
    let types = Vec::from_iter(fields.iter().map(|field| &field.ty));
    let offsets =
        Vec::from_iter(members.iter().map(|member| quote!(::core::mem::offset_of!(Self, #member))));
    quote_spanned! {Span::mixed_site()=>
        const __IS_POD: bool = #is_dense #(&& <#types as #core::Element>::__IS_POD)*;

        #[inline(always)]
        fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize)) {
            #(<#types as #core::Element>::for_each_number(offset + #offsets, visit);)*
        }

        #[inline(always)]
        unsafe fn __is_valid(place: *const u8) -> bool {
            unsafe { true #(& <#types as #core::Element>::__is_valid(place.add(#offsets)))* }
        }

        #[inline(always)]
        unsafe fn __read(place: *const u8) -> Self {
            unsafe {
                if <Self as #core::Element>::__IS_POD {
                    return place.cast::<Self>().read();
                }
                Self { #(#members: <#types as #core::Element>::__read(place.add(#offsets))),* }
            }
        }

        #[inline(always)]
        unsafe fn __write(self, place: *mut u8) {
            unsafe { #(<#types as #core::Element>::__write(self.#members, place.add(#offsets));)* }
        }
    }
}

fn has_no_padding(input: &DeriveInput) -> TokenStream {
    let (name, named) = (&input.ident, input.generics.split_for_impl().1);
    let types = all_fields(input).into_iter().map(|field| &field.ty);
    quote!(::core::mem::size_of::<#name #named>() == 0 #(+ ::core::mem::size_of::<#types>())*)
}

/// The impl of `Pod` for a struct, whose bounds are false unless it is one. A generic one is known to have no
/// padding only if its fields have one type.
fn pod(input: &DeriveInput) -> Option<TokenStream> {
    let (private, name) = (private(Span::mixed_site()), &input.ident);
    let mut generics = value::bounded(input, |_| quote!(#private::Pod), true);
    let predicates = &mut generics.make_where_clause().predicates;
    predicates.push(parse_quote!(for<'optional> Self: #private::Zeroable));
    if input.generics.params.is_empty() {
        let is_dense = has_no_padding(input);
        predicates
            .push(parse_quote!(for<'optional> #private::Condition<{ #is_dense }>: #private::Holds));
    } else {
        let types =
            Vec::from_iter(all_fields(input).iter().map(|it| it.ty.to_token_stream().to_string()));
        let is_aligned = representation(input).ok()?.iter().any(|hint| hint == "align");
        (!is_aligned && types.iter().all(|ty| *ty == types[0])).then_some(())?;
    }
    let (declared, named, bounds) = generics.split_for_impl();
    Some(quote!(unsafe impl #declared #private::Pod for #name #named #bounds {}))
}

/// The names in its `repr` attributes.
pub fn representation(input: &DeriveInput) -> Result<Vec<Ident>> {
    let mut hints = Vec::new();
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        hints.extend(attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?);
    }
    Ok(hints.iter().filter_map(|hint| hint.path().get_ident().cloned()).collect())
}

fn check_representation(input: &DeriveInput) -> Result<()> {
    let hints = representation(input)?;
    let has = |wanted: &str| hints.iter().any(|hint| hint == wanted);
    let message = match &input.data {
        Data::Enum(_) if has("u128") || has("i128") => "the tag of an element has at most 64 bits",
        Data::Enum(_) if has("C") || PRIMITIVES.into_iter().any(has) => return Ok(()),
        Data::Enum(_) => "an enum that is an element needs `#[repr(u8)]` or `#[repr(C)]`",
        _ if has("packed") || !(has("C") || has("transparent")) => {
            "an element needs `#[repr(C)]`, without `packed`"
        }
        _ if all_fields(input).is_empty() => "an element needs at least one field",
        _ => return Ok(()),
    };
    Err(Error::new(input.ident.span(), message))
}
