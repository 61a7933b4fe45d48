//! The traits of `core` in device code. Each has a counterpart in `stf_core::requirements`, which holds its twin.
//!
//! The macro sees no declarations, so it knows these traits by their names.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Error, FnArg, GenericArgument, GenericParam, Generics, ImplItem, Item, ItemImpl, Path,
    PathArguments, PathSegment, Result, Signature, Token, Type, TypeParam, TypeParamBound,
    parse_quote,
};

use crate::paths::{core, generated, private};
use crate::syntax::{PRIMITIVES, is_callable};

/// The binary operators, each of which also has an assigning form.
const BINARY: [&str; 10] =
    ["Add", "Sub", "Mul", "Div", "Rem", "BitAnd", "BitOr", "BitXor", "Shl", "Shr"];

/// The other traits, with their methods.
const OTHERS: [(&str, &str); 7] = [
    ("Neg", "neg"),
    ("Not", "not"),
    ("PartialEq", "eq"),
    ("PartialOrd", "partial_cmp"),
    ("Ord", "cmp"),
    ("From", "from"),
    ("Default", "default"),
];

/// Traits that kernel code does not call, with their methods and what to do instead.
const UNSUPPORTED: [(&str, &str, &str); 7] = [
    ("Index", "index", "give the type a method `get`, or index a field that is an array"),
    ("IndexMut", "index_mut", "give the type a method `set`, or index a field that is an array"),
    ("Sum", "sum", "leave `#[device]` out, and use `fold` in kernels"),
    ("Product", "product", "leave `#[device]` out, and use `fold` in kernels"),
    ("Iterator", "next", "make `next` an inherent method, and loop with `while let`"),
    ("Into", "into", "implement `From`"),
    ("Clone", "clone", "leave `#[device]` out, since kernel code copies its values"),
];

pub struct CoreTrait {
    name: PathSegment,
    pub method: String,
    is_binary: bool,
}

impl CoreTrait {
    /// `has_output` tells an operator's trait from a user's of the same name.
    fn named(path: &Path, has_output: bool) -> Option<Self> {
        let last = path.segments.last().filter(|_| may_be_of_core(path))?;
        let name = last.ident.to_string();
        let operator = name
            .strip_suffix("Assign")
            .or(has_output.then_some(&name))
            .filter(|it| BINARY.contains(it));
        let method = match operator {
            Some(operator) => {
                operator.to_lowercase() + if *operator == name { "" } else { "_assign" }
            }
            None => OTHERS
                .iter()
                .find(|it| it.0 == name && (has_output || !matches!(it.0, "Neg" | "Not")))?
                .1
                .to_owned(),
        };
        Some(Self { name: last.clone(), method, is_binary: operator.is_some() })
    }

    /// The one that `block` implements.
    pub fn of(block: &ItemImpl) -> Option<Result<Self>> {
        let path = &block.trait_.as_ref()?.1;
        let has_type = |name| {
            block.items.iter().any(|item| matches!(item, ImplItem::Type(it) if it.ident == name))
        };
        let has_method = |name: &str| {
            block.items.iter().any(|item| matches!(item, ImplItem::Fn(it) if it.sig.ident == name))
        };
        let last = &path.segments.last().filter(|_| may_be_of_core(path))?.ident;
        if let Some((name, _, advice)) =
            UNSUPPORTED.iter().find(|it| last == it.0 && has_method(it.1))
        {
            return Some(Err(Error::new_spanned(
                path,
                format!("kernel code cannot use `{name}`: {advice}"),
            )));
        }
        let own = Self::named(path, has_type("Output")).filter(|it| has_method(&it.method))?;
        let reference = [&*block.self_ty]
            .into_iter()
            .chain(own.operand())
            .find(|ty| matches!(ty, Type::Reference(_)));
        let message =
            "implement this for the type itself: kernel code applies it to references too";
        Some(reference.map(|ty| Error::new_spanned(ty, message)).map_or(Ok(own), Err))
    }

    /// The `R` of `Mul<R>`.
    fn operand(&self) -> Option<&Type> {
        let PathArguments::AngleBracketed(arguments) = &self.name.arguments else { return None };
        arguments
            .args
            .iter()
            .find_map(|it| if let GenericArgument::Type(ty) = it { Some(ty) } else { None })
    }

    fn counterpart(&self) -> TokenStream {
        let span = generated(self.name.span());
        let (core, name, operand) =
            (core(span), format_ident!("Device{}", self.name.ident, span = span), self.operand());
        quote!(#core::requirements::#name<#operand>)
    }

    /// The impl of the counterpart, which has the `twins`.
    pub fn device_impl(&self, block: &ItemImpl, twins: &[TokenStream]) -> TokenStream {
        // Any `default` is evaluated when a kernel is traced.
        if self.method == "default" {
            return quote!();
        }
        let (own, (declared, _, bounds), counterpart) =
            (&block.self_ty, block.generics.split_for_impl(), self.counterpart());
        let conditions = Vec::from_iter(block.attrs.iter().filter(|it| it.path().is_ident("cfg")));
        let is_number = |ty: &Type| {
            let Type::Path(path) = ty else { return false };
            PRIMITIVES.iter().any(|name| path.path.is_ident(name))
                || block.generics.type_params().any(|it| path.path.is_ident(&it.ident))
        };
        let with_number = self.operand().filter(|operand| self.is_binary && is_number(operand) != is_number(own)).map(|operand| {
            let (private, name) = (private(Span::mixed_site()), &self.name.ident);
            let mut generics = block.generics.clone();
            generics.where_clause.take_if(|it| it.to_token_stream().to_string().contains("Self"));
            let bounds = &generics.where_clause;
            quote!(#(#conditions)* impl #declared #private::WithNumber<#own, #operand> for #private::names::#name #bounds {})
        });
        quote! {
            #(#conditions)*
            #[diagnostic::do_not_recommend]
            impl #declared #counterpart for #own #bounds { #(#twins)* }
            #with_number
        }
    }
}

/// Whether the path has no module before its name, or one of `core`'s.
fn may_be_of_core(path: &Path) -> bool {
    let modules = ["ops", "cmp", "convert", "default", "iter", "clone"];
    path.segments
        .iter()
        .rev()
        .nth(1)
        .is_none_or(|module| modules.iter().any(|name| module.ident == name))
}

/// Adds to each bound that names such a trait what kernel code needs to use it.
pub fn add_device_bounds(item: &mut Item) {
    if matches!(item, Item::Fn(_) | Item::Impl(_) | Item::Trait(_)) {
        Bounds.visit_item_mut(item);
    }
}

pub fn with_device_bounds(mut function: syn::ItemFn) -> syn::ItemFn {
    Bounds.visit_item_fn_mut(&mut function);
    function
}

/// The type without its references and arrays.
fn innermost(ty: &Type) -> &Type {
    match ty {
        Type::Reference(it) => innermost(&it.elem),
        Type::Array(it) => innermost(&it.elem),
        other => other,
    }
}

struct Bounds;

impl Bounds {
    fn extend(bounds: &mut Punctuated<TypeParamBound, Token![+]>) {
        let mut added: Vec<TypeParamBound> = Vec::new();
        for bound in &*bounds {
            let TypeParamBound::Trait(bound) = bound else { continue };
            let has_output = bound.path.segments.last().is_some_and(|last| match &last.arguments {
                PathArguments::AngleBracketed(it) => it
                    .args
                    .iter()
                    .any(|it| matches!(it, GenericArgument::AssocType(it) if it.ident == "Output")),
                _ => false,
            });
            let Some(of_core) = CoreTrait::named(&bound.path, has_output) else { continue };
            let (core, counterpart) = (core(generated(bound.span())), of_core.counterpart());
            added.push(match &*of_core.method {
                "eq" | "partial_cmp" | "cmp" | "default" => parse_quote!(#core::Plain),
                _ => parse_quote!(#counterpart),
            });
        }
        bounds.extend(added);
    }
}

impl VisitMut for Bounds {
    fn visit_type_param_mut(&mut self, parameter: &mut syn::TypeParam) {
        Self::extend(&mut parameter.bounds);
    }

    /// Kernel code holds its parameters, so `T: Copy` is enough for the user to write.
    fn visit_signature_mut(&mut self, signature: &mut Signature) {
        visit_mut::visit_signature_mut(self, signature);
        let types = signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(it) if !is_callable(signature, &it.ty) => Some(innermost(&it.ty).clone()),
            _ => None,
        });
        let (types, core) = (Vec::from_iter(types), core(Span::mixed_site()));
        let Generics { params, where_clause, .. } = &mut signature.generics;
        for parameter in params {
            let GenericParam::Type(TypeParam { ident, bounds, .. }) = parameter else { continue };
            let is_named = |ty: &Type| matches!(ty, Type::Path(it) if it.qself.is_none() && it.path.is_ident(ident));
            // Clippy warns of a parameter that has bounds in both places.
            match where_clause {
                _ if !types.iter().any(is_named) => {}
                Some(clause) if bounds.is_empty() => {
                    clause.predicates.push(parse_quote!(#ident: #core::Value))
                }
                _ => bounds.push(parse_quote!(#core::Value)),
            }
        }
    }

    fn visit_predicate_type_mut(&mut self, predicate: &mut syn::PredicateType) {
        Self::extend(&mut predicate.bounds);
    }

    fn visit_type_impl_trait_mut(&mut self, ty: &mut syn::TypeImplTrait) {
        Self::extend(&mut ty.bounds);
    }

    fn visit_trait_item_type_mut(&mut self, ty: &mut syn::TraitItemType) {
        Self::extend(&mut ty.bounds);
    }

    fn visit_item_trait_mut(&mut self, definition: &mut syn::ItemTrait) {
        Self::extend(&mut definition.supertraits);
        visit_mut::visit_item_trait_mut(self, definition);
    }

    fn visit_block_mut(&mut self, _: &mut syn::Block) {}
}
