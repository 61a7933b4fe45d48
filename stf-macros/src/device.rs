//! `#[device]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{
    Attribute, Block, DeriveInput, Error, Generics, Ident, ImplItem, Item, ItemFn, ItemImpl,
    ItemTrait, Path, Result, Signature, Token, TraitItem, Visibility, parse_quote,
};

use crate::body::{self, Setting, Traced};
use crate::overload::{self, CoreTrait};
use crate::split::{Helper, Obstacle, passes_for_pure, spins};
use crate::twin::{self, Twin};
use crate::{attributes, value};

pub fn expand(mut item: Item) -> TokenStream {
    let refusal = require_readable(&item).err().map(Error::into_compile_error);
    let mut extra = TokenStream::new();
    overload::add_device_bounds(&mut item);
    match &mut item {
        Item::Fn(function) => extra = free_function(function),
        Item::Impl(block) => extra = implementation(block),
        Item::Trait(definition) => trait_definition(definition),
        Item::Struct(it) => extra = local_value(&it.clone().into()),
        Item::Enum(it) => extra = local_value(&it.clone().into()),
        _ => {
            let message =
                "`#[device]` goes on a function, an `impl` block, a trait, a struct or an enum";
            extra = Error::new(Span::call_site(), message).into_compile_error();
        }
    }
    quote!(#refusal #item #extra)
}

/// A type that derives `Element` or `Bundle` is a value already.
fn local_value(input: &DeriveInput) -> TokenStream {
    let derives = input.attrs.iter().filter(|it| it.path().is_ident("derive"));
    let mut derived = derives
        .flat_map(|it| it.parse_args_with(Punctuated::<Path, Token![,]>::parse_terminated))
        .flatten();
    if derived.any(|path| {
        path.segments.last().is_some_and(|it| it.ident == "Element" || it.ident == "Bundle")
    }) {
        return quote!();
    }
    value::implement(input, "Value", None).unwrap_or_else(Error::into_compile_error)
}

/// Refuses what would expand after this macro has run, since that would be host code with the name
/// of device code. A struct has no code, and `valid` checks the bodies of functions.
fn require_readable(item: &Item) -> Result<()> {
    let unread = |item: &dyn ToTokens| {
        let message = "`#[device]` accepts only functions, constants and types here, and cannot \
                       see what a macro expands to: let the macro write the whole `#[device]` item";
        Err(Error::new_spanned(item, message))
    };
    match item {
        Item::Fn(function) => attributes::check(&function.attrs),
        Item::Impl(block) => {
            attributes::check(&block.attrs)?;
            block.items.iter().try_for_each(|item| match item {
                ImplItem::Const(it) => attributes::check(&it.attrs),
                ImplItem::Fn(it) => attributes::check(&it.attrs),
                ImplItem::Type(it) => attributes::check(&it.attrs),
                other => unread(other),
            })
        }
        Item::Trait(definition) => {
            attributes::check(&definition.attrs)?;
            definition.items.iter().try_for_each(|item| match item {
                TraitItem::Const(it) => attributes::check(&it.attrs),
                TraitItem::Fn(it) => attributes::check(&it.attrs),
                TraitItem::Type(it) => attributes::check(&it.attrs),
                other => unread(other),
            })
        }
        _ => Ok(()),
    }
}

/// Returns a type of the same name, which holds the twin. An import of the function brings both.
fn free_function(function: &mut ItemFn) -> TokenStream {
    let mut copy = copy_of_const(&mut function.attrs, &function.sig, &function.block);
    let ItemFn { attrs, sig, block, .. } = copy.as_mut().unwrap_or(&mut *function);
    let (traced, bodies) = translate(attrs, sig, block, Setting::Free);
    copy.iter_mut().for_each(rename_copy);
    let (ItemFn { attrs, sig, .. }, vis) = (copy.as_ref().unwrap_or(function), &function.vis);
    let split = split_twins((attrs, vis, sig), bodies, None);
    let lockstep = traced.lockstep.as_ref().map(|form| form.for_helper(vis, sig));
    let mut twin = Twin::new(attrs, vis, sig);
    twin.signature.ident = Ident::new("__device", sig.ident.span());
    let twin = twin.definition(quote!(), traced);
    let name = &function.sig.ident;
    quote! {
        #copy

        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code)]
        #vis enum #name {}

        impl #name {
            #twin
            #split
            #lockstep
        }
    }
}

/// The body of a `const fn` has to stay as it is written, so kernels run a copy of the function.
fn copy_of_const(
    attributes: &mut Vec<Attribute>,
    signature: &Signature,
    body: &Block,
) -> Option<ItemFn> {
    signature.constness?;
    let head = twin::head(attributes, Visibility::Inherited);
    let signature = Signature { constness: None, ..signature.clone() };
    attributes.push(parse_quote!(#[allow(dead_code)]));
    Some(parse_quote!(#head #signature #body))
}

fn rename_copy(copy: &mut ItemFn) {
    copy.sig.ident = format_ident!("__run_{}", copy.sig.ident.unraw());
}

/// For a trait of `core`, which has no room for twins, this returns the impl that has them.
fn implementation(block: &mut ItemImpl) -> TokenStream {
    // An inherent method of the same name would win over the trait's.
    let owner =
        block.trait_.as_ref().map_or(quote!(Self::), |(_, path, _)| quote!(<Self as #path>::));
    let setting = setting_in(&block.generics);
    let (mut added, of_core) = (Vec::new(), CoreTrait::of(block));
    if let Some(Err(error)) = &of_core {
        return error.to_compile_error();
    }
    let of_core = of_core.and_then(Result::ok);
    for item in &mut block.items {
        // Kernel code calls only the one method of such a trait that has no default.
        if let ImplItem::Fn(it) = item
            && of_core.as_ref().is_none_or(|of_core| it.sig.ident == of_core.method)
        {
            if let Some(mut copy) = copy_of_const(&mut it.attrs, &it.sig, &it.block) {
                let (traced, _) = translate(&mut copy.attrs, &copy.sig, &mut copy.block, setting);
                rename_copy(&mut copy);
                let mut twin = Twin::new(&it.attrs, &it.vis, &copy.sig);
                twin.signature.ident = twin::name(&it.sig.ident);
                added.extend([twin.definition(owner.clone(), traced), quote!(#copy)]);
                continue;
            }
            let (traced, bodies) = translate(&mut it.attrs, &it.sig, &mut it.block, setting);
            added.push(split_twins((&it.attrs, &it.vis, &it.sig), bodies, Some(&owner)));
            added.push(Twin::new(&it.attrs, &it.vis, &it.sig).definition(owner.clone(), traced));
        }
    }
    if let Some(of_core) = of_core {
        return of_core.device_impl(block, &added);
    }
    let marker = marker();
    added.extend(block.trait_.is_some().then(|| quote!(#marker = ();)));
    block.items.extend(added.into_iter().map(ImplItem::Verbatim));
    quote!()
}

fn trait_definition(definition: &mut ItemTrait) {
    let (setting, marker) = (setting_in(&definition.generics), marker());
    let mut added = vec![quote!(#marker;)];
    for item in &mut definition.items {
        if let TraitItem::Fn(it) = item {
            let body = it.default.as_mut();
            let (traced, bodies) =
                body.map(|body| translate(&mut it.attrs, &it.sig, body, setting)).unzip();
            let item = (&it.attrs[..], &Visibility::Inherited, &it.sig);
            added.push(split_twins(item, bodies.flatten(), Some(&quote!(Self::))));
            let twin = Twin::new(&it.attrs, quote!(), &it.sig);
            added.push(match traced {
                Some(traced) => twin.definition(quote!(Self::), traced),
                None => twin.declaration(),
            });
        }
    }
    definition.items.extend(added.into_iter().map(TraitItem::Verbatim));
    if !definition.supertraits.iter().any(|bound| bound.to_token_stream().to_string() == "Sized") {
        definition.supertraits.push(parse_quote!(::core::marker::Sized));
    }
}

/// A device trait demands this of its implementations, so that none can lack the attribute.
fn marker() -> TokenStream {
    quote!(#[doc(hidden)] const __TRAIT_AND_IMPL_BOTH_NEED_THE_DEVICE_ATTRIBUTE: ())
}

fn setting_in(generics: &Generics) -> Setting {
    Setting::Method { in_generic_item: generics.type_params().next().is_some() }
}

/// A free function has no `owner`.
fn split_twins(
    (attributes, visibility, signature): (&[Attribute], &Visibility, &Signature),
    bodies: Option<[TokenStream; 2]>,
    owner: Option<&TokenStream>,
) -> TokenStream {
    let helper =
        Helper { signature, head: twin::head(attributes, visibility), is_free: owner.is_none() };
    signature.asyncness.map_or(quote!(), |_| helper.twins(bodies, owner.unwrap_or(&quote!())))
}

/// Also returns the bodies of the split twins, if the function waits.
fn translate(
    attributes: &mut Vec<Attribute>,
    signature: &Signature,
    body: &mut Block,
    setting: Setting,
) -> (Traced, Option<[TokenStream; 2]>) {
    // Vector instructions reach only what is inlined into the kernel's loop.
    if !attributes.iter().any(|attribute| attribute.path().is_ident("inline")) {
        attributes.push(parse_quote!(#[inline(always)]));
    }
    let name = signature.ident.unraw().to_string();
    let mut bodies = signature.asyncness.map(|_| Helper::declined(signature.ident.span()));
    let split = |body: &Block| match signature.asyncness.map(|_| Helper::bodies(signature, body)) {
        Some(Ok(split)) => bodies.replace(split).and(None),
        Some(Err(Obstacle { span, reason })) => {
            bodies = Some(Helper::declined(span));
            Some(format!("in `{name}` {reason}"))
        }
        None if spins(body) => Some(format!("in `{name}` it spins for a lock")),
        None => passes_for_pure(signature, body).then(|| {
            format!("a method `{name}` may have effects, unlike the built-in one of that name")
        }),
    };
    let tracks_caller =
        attributes.iter().any(|attribute| attribute.path().is_ident("track_caller"));
    (body::translate(&name, (signature, body), setting, tracks_caller, split), bodies)
}
