//! Enums as values and as elements. To the tracer, one is a tag and the fields of all its variants.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{DataEnum, DeriveInput, Error, Ident, Result, Variant};

use crate::element::representation;
use crate::paths::{core, generated, private};
use crate::syntax::PRIMITIVES;
use crate::value::{Methods, all_fields, described};

pub struct Enum<'a> {
    input: &'a DeriveInput,
    variants: Vec<Case<'a>>,
    /// The integer type of the tag.
    tag: Ident,
    /// Whether the fields of each variant start at one place, as with `repr(C)`.
    has_union: bool,
}

struct Case<'a> {
    variant: &'a Variant,
    /// Its discriminant, as an `i128` and as a constant of the tag's type.
    exact: TokenStream,
    tag: TokenStream,
    /// A variable for each field.
    names: Vec<Ident>,
}

impl Case<'_> {
    /// The variant with these fields, as a pattern or a value.
    fn with(&self, fields: impl IntoIterator<Item = impl quote::ToTokens>) -> TokenStream {
        let (name, members, fields) =
            (&self.variant.ident, self.variant.fields.members(), fields.into_iter());
        quote!(Self::#name { #(#members: #fields),* })
    }

    fn types(&self) -> impl Iterator<Item = &syn::Type> {
        self.variant.fields.iter().map(|field| &field.ty)
    }
}

impl<'a> Enum<'a> {
    pub fn new(input: &'a DeriveInput, data: &'a DataEnum) -> Result<Self> {
        if data.variants.is_empty() {
            return Err(Error::new(
                input.ident.span(),
                "an enum that kernel code holds needs a variant",
            ));
        }
        let hints = representation(input)?;
        let (given, has_union) = (
            hints.iter().find(|hint| PRIMITIVES.iter().any(|name| *hint == name)),
            hints.iter().any(|hint| hint == "C"),
        );
        let is_numbered = data.variants.iter().any(|variant| variant.discriminant.is_some());
        let tag = given.cloned().unwrap_or_else(|| {
            format_ident!("{}", if is_numbered && !has_union { "i64" } else { "i32" })
        });
        let written = given.cloned().unwrap_or(format_ident!("isize"));
        let (mut base, mut since) = (quote!(0), 0_i128);
        let case = |variant: &'a Variant| {
            if let Some((_, value)) = &variant.discriminant {
                (base, since) = (quote!(::core::convert::identity::<#written>(#value) as i128), 0);
            }
            let exact = quote!((#base + #since));
            let tag = quote!((const { #exact as #tag }));
            since += 1;
            let names = (0..variant.fields.len())
                .map(|at| format_ident!("field{at}", span = Span::mixed_site()));
            Case { variant, exact, tag, names: names.collect() }
        };
        let variants = data.variants.iter().map(case).collect();
        Ok(Self { input, variants, tag, has_union })
    }

    /// A `match` with that code for each variant, whose fields are bound to its `names`.
    fn for_each_variant(&self, code: impl Fn(&Case<'_>) -> TokenStream) -> TokenStream {
        let (patterns, codes) =
            (self.variants.iter().map(|it| it.with(&it.names)), self.variants.iter().map(code));
        quote!(match self { #(#patterns => { #codes })* })
    }

    /// The code for the variant that the variable `tag` names, or else for the last one.
    fn by_tag(&self, code: impl Fn(&Case<'_>) -> TokenStream) -> TokenStream {
        let (last, others) = self.variants.split_last().expect("it has a variant");
        let (tags, codes, last) =
            (others.iter().map(|it| &it.tag), others.iter().map(&code), code(last));
        quote!(#(if tag == #tags { #codes } else)* { #last })
    }

    pub fn methods(&self, layout: TokenStream) -> Methods {
        let (core, private, tag) =
            (core(Span::mixed_site()), private(Span::mixed_site()), &self.tag);
        let variants = self.variants.iter().map(|Case { variant, tag, .. }| {
            let (name, fields) = (variant.ident.unraw().to_string(), described(&variant.fields));
            quote!((#name, #tag as u64, #fields))
        });
        let name = self.input.ident.unraw().to_string();
        let from_numbers = self.by_tag(|case| {
            case.with(case.names.iter().map(|_| quote!(#core::Plain::__from_numbers(_numbers))))
        });
        Methods {
            ty: quote!(#private::Type::enumeration(#name, <#tag as #core::Value>::__type(), &[#(#variants),*], #layout)),
            numbers: self.for_each_variant(|Case { tag, names, .. }| {
                quote!(#core::Value::__numbers(#tag, _numbers); #(#core::Value::__numbers(#names, _numbers);)*)
            }),
            from_numbers: quote!(let tag: #tag = #core::Plain::__from_numbers(_numbers); let _ = tag; #from_numbers),
        }
    }

    /// What `as` gives, if no variant has fields.
    pub fn cast(&self) -> Option<TokenStream> {
        let (core, tag) =
            (core(Span::mixed_site()), self.for_each_variant(|case| case.tag.clone()));
        all_fields(self.input).is_empty().then(|| quote!(#core::Castable::__cast(#tag)))
    }

    /// A constant array of the offsets of a variant's fields.
    fn offsets(&self, case: &Case<'_>) -> TokenStream {
        let (private, tag, own) = (private(Span::mixed_site()), &self.tag, case.types());
        let union =
            all_fields(self.input).into_iter().filter(|_| self.has_union).map(|field| &field.ty);
        quote!(const {
            #private::field_offsets(
                ::core::mem::size_of::<#tag>(),
                &[#(::core::alloc::Layout::new::<#union>()),*],
                [#(::core::alloc::Layout::new::<#own>()),*],
            )
        })
    }

    /// Those of the tag and of each field.
    pub fn all_offsets(&self) -> TokenStream {
        let offsets = self.variants.iter().map(|case| self.offsets(case));
        quote!(&[&[0][..], #(&#offsets),*].concat())
    }

    /// The items of `Element` that depend on the layout, and the assertions that they rest on.
    pub fn as_element(&self) -> (TokenStream, TokenStream) {
        let (core, tag, name) = (core(Span::mixed_site()), &self.tag, &self.input.ident);
        let each_field =
            |case: &Case<'_>, code: &dyn Fn(TokenStream, TokenStream, &Ident) -> TokenStream| {
                let (offsets, fields) =
                    (self.offsets(case), case.types().zip(&case.names).enumerate());
                Vec::from_iter(fields.map(|(at, (ty, name))| {
                    code(quote!(<#ty as #core::Element>), quote!(place.add(#offsets[#at])), name)
                }))
            };
        let read = self.by_tag(|case| {
            case.with(each_field(case, &|ty, place, _| quote!(#ty::__read(#place))))
        });
        let is_valid = self.by_tag(|case| {
            let (own, fields) =
                (&case.tag, each_field(case, &|ty, place, _| quote!(#ty::__is_valid(#place))));
            quote!((tag == #own) #(&& #fields)*)
        });
        let write = self.for_each_variant(|case| {
            let (own, fields) = (
                &case.tag,
                each_field(case, &|ty, place, name| quote!(#ty::__write(#name, #place))),
            );
            quote!(place.cast::<#tag>().write(#own); #(#fields;)*)
        });
        let items = quote! {
            const __IS_POD: bool = false;

            /// The variants overlap, so it goes in words that no number of any lies across.
            #[inline(always)]
            fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize)) {
                let word = ::core::cmp::min(::core::mem::align_of::<Self>(), 8);
                for at in 0..::core::mem::size_of::<Self>() / word {
                    visit(offset + at * word, word);
                }
            }

            #[inline(always)]
            unsafe fn __is_valid(place: *const u8) -> bool {
                unsafe { let tag = place.cast::<#tag>().read(); #is_valid }
            }

            #[inline(always)]
            unsafe fn __read(place: *const u8) -> Self {
                unsafe { let tag = place.cast::<#tag>().read(); let _ = tag; #read }
            }

            #[inline(always)]
            unsafe fn __write(self, place: *mut u8) {
                unsafe { #write }
            }
        };
        let (tags, message) = (
            self.variants.iter().map(|it| &it.tag),
            format!(
                "`{name}` needs a variant whose discriminant is 0, since memory starts as zeros"
            ),
        );
        let (exact, too_large) = (
            self.variants.iter().map(|it| &it.exact),
            format!("a discriminant of `{name}` is too large for `{tag}`: give it a wider `repr`"),
        );
        let assertions = quote_spanned! {generated(name.span())=>
            ::core::assert!(#(#tags == 0)||*, #message);
            ::core::assert!(#(#exact as #tag as i128 == #exact)&&*, #too_large);
        };
        (items, assertions)
    }
}
