//! Places, and assignments to them.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, UnOp};

use super::{Tracing, local, tracer};
use crate::array_name::array_name;
use crate::desugar::takes_any_operand;
use crate::syntax::{Place, member_name, unparenthesised};

impl Tracing {
    pub(super) fn read(&mut self, expr: &mut Expr) -> TokenStream {
        let indices_first = Place::of(expr).is_some_and(|place| place.indices_may_write());
        let (t, place) = (tracer(), self.place(expr, indices_first));
        quote!(#t.read(#place))
    }

    /// What a `match` looks at. A guard can change a local place, so that is not copied.
    pub(super) fn subject(&mut self, expr: &mut Expr) -> TokenStream {
        let is_place = match unparenthesised(expr) {
            Expr::Unary(unary) => matches!(unary.op, UnOp::Deref(_)),
            other => matches!(other, Expr::Path(_) | Expr::Field(_)),
        };
        if is_place && Place::of(expr).is_none() {
            return self.place(expr, false);
        }
        let (t, value) = (tracer(), self.value(expr));
        quote!(#t.subject(#value))
    }

    /// Code that gives the place without reading it. With `indices_first`, every index is evaluated
    /// before any is checked, as the lowering does.
    pub(super) fn place(&mut self, expr: &mut Expr, indices_first: bool) -> TokenStream {
        let mut evaluated = indices_first.then(Vec::new);
        let place = self.path_to(expr, &mut evaluated);
        let evaluated = evaluated.into_iter().flatten();
        quote!({ #(#evaluated)* #place })
    }

    fn path_to(
        &mut self,
        expr: &mut Expr,
        evaluated: &mut Option<Vec<TokenStream>>,
    ) -> TokenStream {
        let t = tracer();
        match expr {
            Expr::Paren(paren) => self.path_to(&mut paren.expr, evaluated),
            Expr::Group(group) => self.path_to(&mut group.expr, evaluated),
            Expr::Path(path) if path.path.is_ident("self") => local("this").into_token_stream(),
            Expr::Path(_) if self.scopes.find(expr).is_some() => expr.to_token_stream(),
            Expr::Unary(unary)
                if matches!(unary.op, UnOp::Deref(_)) && !takes_any_operand(unary) =>
            {
                let reference = self.path_to(&mut unary.expr, evaluated);
                quote!(#t.deref(#reference))
            }
            Expr::Field(field) => {
                let base = self.path_to(&mut field.base, evaluated);
                let name = member_name(&field.member);
                quote!(#t.field(#base, #name))
            }
            Expr::Index(index) => {
                let name = super::optional(array_name(&index.expr).map(|name| quote!(#name)));
                let base = self.path_to(&mut index.expr, evaluated);
                let position = early(self.value(&mut index.index), evaluated);
                let span = index.bracket_token.span.join();
                quote_spanned!(span=> #t.index(#t.named(#t.indexed(#base), #name), #position))
            }
            _ => {
                let value = self.value(expr);
                early(quote!(#t.temporary(#value)), evaluated)
            }
        }
    }

    pub(super) fn assignment(&mut self, target: &mut Expr, value: TokenStream) -> TokenStream {
        let (t, assigned) = (tracer(), local("assigned"));
        let parts = match target {
            Expr::Paren(paren) => return self.assignment(&mut paren.expr, value),
            Expr::Group(group) => return self.assignment(&mut group.expr, value),
            Expr::Infer(_) => return quote!({ #value; #t.unit() }),
            Expr::Tuple(tuple) => &mut tuple.elems,
            Expr::Array(array) => &mut array.elems,
            _ => {
                let place = self.place(target, true);
                return quote!({ let #assigned = #value; #t.assign(#place, #assigned) });
            }
        };
        let stores = (0_isize..).zip(parts);
        let stores =
            stores.map(|(at, part)| self.assignment(part, quote!(#t.item(#assigned, #at))));
        quote!({ let #assigned = #t.subject(#value); #(#stores;)* #t.unit() })
    }
}

/// Has `value` evaluated with the others that go first, if any do.
fn early(value: TokenStream, evaluated: &mut Option<Vec<TokenStream>>) -> TokenStream {
    let Some(evaluated) = evaluated else { return value };
    let name = local(&format!("early{}", evaluated.len()));
    evaluated.push(quote!(let #name = #value;));
    name.into_token_stream()
}
