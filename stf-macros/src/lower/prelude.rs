//! What each copy of a body starts with: the traits that have the twins of methods.

use std::collections::BTreeMap;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Block, Expr, FnArg, Ident, PatIdent, Signature, Type};

use crate::paths::{core, private, requirements};
use crate::split::{Walk, is_pure};
use crate::syntax::{Place, borrows_mutably, field_base, name_of, plain_name};
use crate::twin;
use crate::witness::unmarked;

/// It also declares a last resort for each method, whose result gives a clear error. That takes `&mut self`, which
/// the compiler tries last. It would clash with a trait's method that does too, so a method has none if a
/// receiver of it may be mutable.
pub fn prelude(signature: &Signature, body: &Block) -> TokenStream {
    let mut mutable = MutableNames::default();
    mutable.visit_signature(signature);
    mutable.visit_block(body);
    let is_view = |name: &Ident| {
        signature.inputs.iter().any(|input| matches!(input, FnArg::Typed(it)
        if plain_name(&it.pat) == Some(name) && matches!(&*it.ty, Type::Path(ty) if ty.path.segments.last().is_some_and(|it| it.ident == "View"))))
    };
    let is_immutable = |receiver: &Expr| match (Place::of(receiver), unmarked(field_base(receiver)))
    {
        (Some(place), _) => {
            name_of(place.root).is_some_and(|name| is_view(name) && mutable.declared_once(name))
        }
        (
            _,
            Expr::Binary(_)
            | Expr::Cast(_)
            | Expr::Unary(syn::ExprUnary { op: syn::UnOp::Neg(_), .. }),
        ) => true,
        (_, Expr::MethodCall(call)) => is_pure(&call.method),
        (_, other) => {
            name_of(other).is_some_and(|name| !borrows_mutably(signature) && !mutable.has(name))
        }
    };
    // The number of arguments of each method that can have one.
    let mut methods = BTreeMap::new();
    Walk(|part: &Expr| {
        // It would also make a call by path ambiguous, such as `f32::max(a, b)`.
        if let Expr::Call(call) = part
            && let Expr::Path(callee) = unmarked(&call.func)
            && (callee.qself.is_some() || callee.path.segments.len() > 1)
        {
            methods
                .extend(callee.path.segments.last().map(|it| (it.ident.unraw().to_string(), None)));
        }
        let Expr::MethodCall(call) = part else { return };
        let fits = call.turbofish.is_none() && is_immutable(&call.receiver);
        let known = methods.entry(call.method.unraw().to_string()).or_insert(Some(call.args.len()));
        known.take_if(|_| !fits);
    })
    .visit_block(body);

    let span = Span::mixed_site();
    let (core, private, requirements) = (core(span), private(span), requirements(span));
    let resorts = Vec::from_iter(methods.into_iter().filter_map(|(name, arguments)| {
        let (name, parameters) = (twin::name(&Ident::new_raw(&name, span)), vec![quote!(_: impl Sized); arguments?]);
        Some(quote!(fn #name(&mut self, #(#parameters),*) -> #requirements::HostMethod<Self> { loop {} }))
    }));
    let quiet = twin::quiet();
    let resorts = (!resorts.is_empty()).then(|| {
        quote! {
            #quiet trait __LastResort: #core::Value { #(#resorts)* }
            #quiet impl<__T: #core::Value> __LastResort for __T {}
        }
    });
    quote!(#[allow(unused_imports)] use #private::methods::*; #resorts)
}

/// Each declaration of a name, with whether it may be mutable.
#[derive(Default)]
struct MutableNames {
    declared: Vec<(Ident, bool)>,
    /// A parameter of a closure may be a `&mut`, and so may any variable in its body.
    is_in_closure: bool,
}

impl MutableNames {
    fn has(&self, name: &Ident) -> bool {
        self.declared.iter().any(|it| it.0 == *name && it.1)
    }

    fn declared_once(&self, name: &Ident) -> bool {
        self.declared.iter().filter(|it| it.0 == *name).count() == 1
    }
}

impl Visit<'_> for MutableNames {
    fn visit_pat_ident(&mut self, name: &PatIdent) {
        self.declared.push((name.ident.clone(), name.mutability.is_some() || self.is_in_closure));
        visit::visit_pat_ident(self, name);
    }

    fn visit_receiver(&mut self, receiver: &syn::Receiver) {
        self.declared.push((receiver.self_token.into(), receiver.mutability.is_some()));
    }

    fn visit_expr_closure(&mut self, closure: &syn::ExprClosure) {
        let outer = std::mem::replace(&mut self.is_in_closure, true);
        visit::visit_expr_closure(self, closure);
        self.is_in_closure = outer;
    }
}
