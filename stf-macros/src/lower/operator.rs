//! Operators, casts and ranges.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, ExprBinary, ExprCast, ExprRange, ExprUnary, Ident, RangeLimits, UnOp};

use super::{Lowering, Purpose};
use crate::desugar::takes_any_operand;
use crate::paths::{generated, private};
use crate::syntax::operator;
use crate::witness::of_operator;

/// An operator, as a method of its operands; see `stf_core`'s `kernel/operators.rs`.
struct Operator {
    method: Ident,
    /// In the copy that is for inference.
    witness: Option<Ident>,
}

impl Operator {
    fn apply(&self, operands: &[&dyn ToTokens]) -> TokenStream {
        let (span, method) = (generated(self.method.span()), &self.method);
        let (private, holder) = (
            private(span),
            Ident::new(if operands.len() == 1 { "Operand" } else { "Operands" }, span),
        );
        let call = quote_spanned!(method.span()=> .#method());
        let call = quote_spanned!(span=> #private::#holder(#(#operands),*) #call);
        match &self.witness {
            Some(witness) => quote_spanned!(span=> #witness.linked(#call).value),
            None => quote_spanned!(span=> #call.value),
        }
    }
}

impl Lowering {
    /// The method keeps the user's span, since it can fail.
    fn operator(&self, method: &str, at: Span, attributes: &[Attribute]) -> Operator {
        let witness = of_operator(attributes).filter(|_| self.purpose == Purpose::Inference);
        Operator { method: format_ident!("{method}", span = at), witness }
    }

    /// `None` for `&&` and `||`, which stay as they are.
    pub(super) fn binary(&mut self, binary: &ExprBinary) -> Option<TokenStream> {
        let (name, assigns) = operator(&binary.op);
        if matches!(name, "and" | "or") {
            return None;
        }
        let method = name.replace('_', "") + if assigns { "_assign" } else { "" };
        let (operator, right) =
            (self.operator(&method, binary.op.span(), &binary.attrs), self.lowered(&binary.right));
        if assigns {
            let combine = |old: &dyn ToTokens, new: &dyn ToTokens| operator.apply(&[old, new]);
            return Some(self.compound_assignment(&binary.left, &right, combine));
        }
        Some(operator.apply(&[&self.lowered(&binary.left), &right]))
    }

    /// `None` for the `*` of a reference, which stays as it is.
    pub(super) fn unary(&mut self, unary: &ExprUnary) -> Option<TokenStream> {
        let method = match unary.op {
            UnOp::Neg(_) => "neg",
            UnOp::Not(_) => "not",
            _ if takes_any_operand(unary) => {
                let (span, operand) = (generated(unary.op.span()), self.lowered(&unary.expr));
                let private = private(span);
                return Some(quote_spanned!(span=> #private::Dereference(&#operand).referent()));
            }
            _ => return None,
        };
        Some(
            self.operator(method, unary.op.span(), &unary.attrs)
                .apply(&[&self.lowered(&unary.expr)]),
        )
    }

    pub(super) fn cast(&mut self, cast: &ExprCast) -> TokenStream {
        let span = generated(cast.as_token.span);
        let (private, ty, operand) = (private(span), &cast.ty, self.lowered(&cast.expr));
        quote_spanned!(span=> #private::cast::<#ty>(#operand))
    }

    pub(super) fn range(&mut self, range: &ExprRange) -> TokenStream {
        let ends: Vec<_> =
            range.start.iter().chain(&range.end).map(|end| self.lowered(end)).collect();
        let span = generated(range.limits.span());
        let name =
            if matches!(range.limits, RangeLimits::Closed(_)) { "inclusive" } else { "span" };
        let (private, name) = (private(span), Ident::new(name, span));
        quote_spanned!(span=> #private::#name(#(#ends),*))
    }
}
