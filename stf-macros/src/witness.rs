//! Marks on the expressions whose type the trace needs; see `stf_core`'s `kernel/witness.rs`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Expr, ExprCall, Ident, parse_quote};

use crate::paths::{generated, private, requirements};
use crate::syntax::{Callee, unparenthesised};

#[derive(Default)]
pub struct Witnesses(Vec<Ident>);

impl Witnesses {
    pub fn fresh(&mut self) -> Ident {
        let witness = format_ident!("witness{}", self.0.len(), span = Span::mixed_site());
        self.0.push(witness.clone());
        witness
    }

    /// The mark is a call of something that no user can write.
    pub fn mark(&mut self, expr: &mut Expr) -> Ident {
        let witness = self.fresh();
        let marked = std::mem::replace(expr, Expr::PLACEHOLDER);
        *expr = Expr::Call(ExprCall {
            attrs: Vec::new(),
            func: Box::new(Expr::Verbatim(witness.to_token_stream())),
            paren_token: syn::token::Paren(generated(span_of(&marked))),
            args: [marked].into_iter().collect(),
        });
        witness
    }

    /// The mark of an operator is an attribute, so that later passes still see the operator.
    pub fn mark_operator(&mut self, attributes: &mut Vec<Attribute>) -> Ident {
        let witness = self.fresh();
        attributes.push(parse_quote!(#[__witness(#witness)]));
        witness
    }

    pub fn declarations(&self) -> TokenStream {
        let (witnesses, private) = (&self.0, private(Span::mixed_site()));
        quote!(#(let #witnesses = #private::Witness::new();)*)
    }
}

/// The witness and the expression, if `expr` is a mark.
pub fn marked(expr: &Expr) -> Option<(&TokenStream, &Expr)> {
    let Expr::Call(call) = expr else { return None };
    let Expr::Verbatim(witness) = &*call.func else { return None };
    Some((witness, &call.args[0]))
}

/// The witness of an operator with these attributes.
pub fn of_operator(attributes: &[Attribute]) -> Option<Ident> {
    attributes.iter().find(|it| it.path().is_ident("__witness"))?.parse_args().ok()
}

/// `expr` without its parentheses and its mark.
pub fn unmarked(expr: &Expr) -> &Expr {
    let expr = unparenthesised(expr);
    marked(expr).map_or(expr, |(_, inner)| inner)
}

/// Where the user's expression starts.
pub fn span_of(expr: &Expr) -> Span {
    match (marked(expr), expr) {
        (Some((_, inner)), _) => span_of(inner),
        (_, Expr::Await(it)) => span_of(&it.base),
        (_, Expr::Binary(it)) => span_of(&it.left),
        (_, Expr::Cast(it)) => span_of(&it.expr),
        (_, Expr::Field(it)) => span_of(&it.base),
        (_, Expr::Index(it)) => span_of(&it.expr),
        (_, Expr::MethodCall(it)) => span_of(&it.receiver),
        _ => expr.span(),
    }
}

/// Whether `expr` computes a value, and so is no place that a method could borrow.
pub fn is_new_value(expr: &Expr) -> bool {
    matches!(unmarked(expr), Expr::Binary(_) | Expr::Call(_) | Expr::Cast(_) | Expr::MethodCall(_))
}

/// Refuses results that kernel code may not hold, such as a future that was not awaited.
pub fn returned(tokens: impl ToTokens, origin: &Expr) -> TokenStream {
    let call = if let Expr::Await(wait) = origin { unparenthesised(&wait.base) } else { origin };
    let span =
        generated(if let Expr::MethodCall(it) = call { it.method.span() } else { span_of(origin) });
    let requirements = requirements(span);
    let is_call = matches!(origin, Expr::Call(_) | Expr::MethodCall(_) | Expr::Await(_));
    let is_literal = matches!(origin, Expr::Call(call) if matches!(&*call.func, Expr::Path(path) if Callee::of(path) == Callee::TupleStruct));
    let requirement =
        Ident::new(if is_call && !is_literal { "DeviceCall" } else { "Usable" }, span);
    // The tuple gives the argument this span, and errors that share a span are reported once.
    quote_spanned!(span=> #requirements::#requirement::returned((#tokens,).0))
}
