//! A closure that is an argument. Its trace is a function of its own, which takes what it has captured first.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Expr, ExprClosure, Ident};

use super::{Tracing, local, parameter_named, tracer};
use crate::paths::private;
use crate::scope::bindings;
use crate::split::{contains, targets};
use crate::syntax::{Place, field_base, have_one_origin, name_of};

impl Tracing {
    /// Nothing can change a variable while a closure borrows it, so the closure has a copy, unless it may
    /// change the variable itself.
    pub(super) fn closure(&mut self, closure: &mut ExprClosure) -> TokenStream {
        let (t, captures, private) = (tracer(), local("captures"), private(Span::mixed_site()));
        let (mut values, mut variables) = (Vec::new(), Vec::new());
        for (at, name) in self.free_variables(closure).iter().enumerate() {
            let text = name.unraw().to_string();
            let own = if name == "self" { local("this") } else { name.clone() }.into_token_stream();
            let is_changed = self.scopes.may_be_mutable(name) && may_change(&closure.body, name);
            let value = match (is_changed, closure.capture) {
                (false, _) => quote!(#t.read(#own)),
                (true, None) => quote!(#t.address(#own)),
                (true, Some(_)) => quote!(#t.address(#t.bind(#text, true, #t.read(#own)))),
            };
            values.push(quote!((#text, #value)));
            variables.push(quote!(let #own = #t.captured(#captures, #at, #is_changed);));
        }
        let (mark, parameters) =
            (self.scopes.mark(), Vec::from_iter(closure.inputs.iter().map(parameter_named)));
        self.scopes.declare_closure(closure);
        let body = self.value(&mut closure.body);
        self.scopes.leave(mark);
        quote!(#t.closure(&[#(#values),*], move |#t: &#private::Tracer| {
            #t.function("closure");
            let #captures = #t.parameter("captures", false);
            #(#variables)*
            #(#parameters)*
            #body
        }))
    }

    fn free_variables(&self, closure: &ExprClosure) -> Vec<Ident> {
        struct Uses<'a>(Vec<&'a Expr>);

        impl<'a> Visit<'a> for Uses<'a> {
            fn visit_expr(&mut self, expr: &'a Expr) {
                match expr {
                    Expr::Path(_) => self.0.push(expr),
                    Expr::Call(call) => {
                        call.args.iter().for_each(|argument| self.visit_expr(argument))
                    }
                    _ => visit::visit_expr(self, expr),
                }
            }
        }

        let mut uses = Uses(Vec::new());
        uses.visit_expr(&closure.body);
        let mut names = Vec::from_iter(
            closure.inputs.iter().flat_map(|it| bindings(it, false)).map(|it| it.ident),
        );
        let parameters = names.len();
        for used in
            uses.0.into_iter().filter(|it| self.scopes.find(it).is_some()).filter_map(name_of)
        {
            if !names.iter().any(|known| known == used && have_one_origin(known, used)) {
                names.push(used.clone());
            }
        }
        names.split_off(parameters)
    }
}

/// Whatever its name, a method may take `&mut self`.
fn may_change(code: &Expr, name: &Ident) -> bool {
    contains(code, |part| {
        let receiver = if let Expr::MethodCall(call) = part { Some(&*call.receiver) } else { None };
        let mut places = targets(part).into_iter().chain(receiver);
        places.any(|it| name_of(field_base(Place::of(it).map_or(it, |it| it.root))) == Some(name))
    })
}
