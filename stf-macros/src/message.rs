//! A print or a formatted failure, once it is desugared, and its two translations.
//!
//! It is a call whose arguments are the values to format, so every pass sees those as it would any
//! others. The callee is the macro, and holds a closure that turns the values into text.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::token::Paren;
use syn::{Expr, ExprCall, ExprMacro, Macro, MacroDelimiter};

use crate::paths::{generated, nested_pairs, private};
use crate::witness::span_of;

pub struct Message {
    /// The variant of `Channel` that it is printed on, or `None` for a failure.
    channel: Option<Ident>,
    closure: TokenStream,
    /// Of the macro's name, which is where a failure is reported.
    span: Span,
    /// One for each value.
    value_spans: Vec<Span>,
}

impl Message {
    /// `text` gives a `String`, and calls the `values` by the `names`.
    pub fn build(call: Macro, names: &[Ident], text: &TokenStream, values: Vec<Expr>) -> Expr {
        let span = generated(call.path.span());
        let pattern = nested_pairs(names.iter());
        let (tokens, delimiter) =
            (quote_spanned!(span=> |#pattern| #text), MacroDelimiter::Paren(Paren(span)));
        let callee = ExprMacro { attrs: Vec::new(), mac: Macro { tokens, delimiter, ..call } };
        let (func, args) = (Box::new(callee.into()), values.into_iter().collect());
        ExprCall { attrs: Vec::new(), func, paren_token: Paren(span), args }.into()
    }

    pub fn of(call: &ExprCall) -> Option<Self> {
        let Expr::Macro(ExprMacro { mac, .. }) = &*call.func else { return None };
        let span = mac.path.span();
        let channel = match mac.path.segments.last()?.ident.to_string().as_str() {
            "print" | "println" => Some(Ident::new("Output", span)),
            "eprint" | "eprintln" => Some(Ident::new("Error", span)),
            _ => None,
        };
        let value_spans = call.args.iter().map(|value| generated(span_of(value))).collect();
        Some(Self { channel, closure: mac.tokens.clone(), span, value_spans })
    }

    /// For the CPU, from the lowered `values`. Their types are linked to the `witness`, if there is one.
    pub fn lowered(&self, values: &[TokenStream], witness: Option<&TokenStream>) -> TokenStream {
        let Self { closure, span, .. } = self;
        let copies = values.iter().zip(&self.value_spans).map(|(value, &span)| {
            let private = private(span);
            quote_spanned!(span=> #private::plain(&(#value)))
        });
        let (values, private) = (nested_pairs(copies), private(*span));
        let values = match witness {
            Some(witness) => quote!(#private::linked(#witness, #values)),
            None => values,
        };
        match &self.channel {
            Some(channel) => {
                quote_spanned!(*span=> #private::print(#private::Channel::#channel, #values, #closure))
            }
            None => quote_spanned!(*span=> #private::fail_with(#values, #closure)),
        }
    }

    /// For the tracer `t`, from code that gives each of the `values`.
    pub fn traced(&self, t: &Ident, values: &[TokenStream], witness: &Ident) -> TokenStream {
        let Self { closure, span, .. } = self;
        let (values, private) = (quote!(&[#(#t.read(#t.deref(#values))),*]), private(*span));
        match &self.channel {
            Some(channel) => {
                quote_spanned!(*span=> #t.print(#witness, #private::Channel::#channel, #values, #closure))
            }
            None => quote_spanned!(*span=> #t.fail_with(#witness, #values, #closure)),
        }
    }
}

/// Whether it is a formatted failure. Unlike other calls, that changes nothing which code could see.
pub fn is_failure(expr: &Expr) -> bool {
    matches!(expr, Expr::Call(call) if Message::of(call).is_some_and(|it| it.channel.is_none()))
}
