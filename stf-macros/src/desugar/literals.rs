//! Each expression of literals becomes `Expr::Verbatim`, a constant that the compiler evaluates.

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, ExprCast, ExprLit, Lit, Pat, Stmt, Type, UnOp};

use crate::paths::{generated, private};
use crate::syntax::{PRIMITIVES, operator, unparenthesised};

/// In `generic` code a literal can stand for a type parameter.
pub fn settle_literals(body: &mut Block, generic: bool) {
    Literals { generic }.visit_block_mut(body);
}

struct Literals {
    generic: bool,
}

impl Literals {
    /// Arithmetic on literals alone is left to the compiler, which refuses one that overflows.
    fn constant(&self, expr: &Expr) -> Option<TokenStream> {
        let is_generic = |literal: &Lit| {
            self.generic && matches!(literal, Lit::Float(float) if float.suffix().is_empty())
        };
        match unparenthesised(expr) {
            inner if is_made_of(inner, &|literal| !is_generic(literal)) => {
                Some(inner.to_token_stream())
            }
            Expr::Lit(ExprLit { lit: Lit::Float(float), .. }) => {
                let single = float.base10_parse::<f32>().ok()?.to_bits();
                let double = float.base10_parse::<f64>().ok()?.to_bits();
                let span = generated(float.span());
                let private = private(span);
                Some(quote_spanned!(span=> #private::float(#single, #double)))
            }
            Expr::Cast(cast) if is_all_literals(&cast.expr) => Some(cast_literals(cast)),
            Expr::Array(array) if array.elems.is_empty() => Some(array.to_token_stream()),
            _ => None,
        }
    }

    /// Visits an expression whose type something else fixes. Only there can an integer literal be
    /// generic, for elsewhere it has to fall back to `i32`.
    fn typed_by_context(&mut self, expr: &mut Expr) {
        if let Some(integer) = plain_integer(expr).filter(|_| self.generic) {
            let span = generated(expr.span());
            let private = private(span);
            *expr = Expr::Verbatim(quote_spanned!(span=> #private::integer::<_, { #integer }>()));
        } else if let Expr::Repeat(repeat) = expr {
            self.typed_by_context(&mut repeat.expr);
        } else {
            self.visit_expr_mut(expr);
        }
    }
}

impl VisitMut for Literals {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if let Some(tokens) = self.constant(expr) {
            *expr = Expr::Verbatim(tokens);
            return;
        }
        match expr {
            Expr::Assign(assign) => {
                self.visit_expr_mut(&mut assign.left);
                self.typed_by_context(&mut assign.right);
            }
            // The two sides of a shift have unrelated types.
            Expr::Binary(binary) if !matches!(operator(&binary.op), ("shl" | "shr", _)) => {
                self.typed_by_context(&mut binary.left);
                self.typed_by_context(&mut binary.right);
            }
            Expr::Range(range)
                if !range.start.iter().chain(&range.end).all(|end| is_all_literals(end)) =>
            {
                range
                    .start
                    .iter_mut()
                    .chain(&mut range.end)
                    .for_each(|end| self.typed_by_context(end));
            }
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::Const(_) => {}
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        match statement {
            Stmt::Local(local) => match (&local.pat, &mut local.init) {
                (Pat::Type(_), Some(init)) => self.typed_by_context(&mut init.expr),
                (_, Some(init)) => self.visit_expr_mut(&mut init.expr),
                (_, None) => {}
            },
            Stmt::Expr(expr, _) => self.visit_expr_mut(expr),
            Stmt::Item(_) | Stmt::Macro(_) => {}
        }
    }

    // Expressions in these are the compiler's to evaluate.
    fn visit_type_mut(&mut self, _: &mut Type) {}

    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}

    fn visit_pat_mut(&mut self, _: &mut Pat) {}

    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}

/// Whether `expr` is made of literals that `accept` and of operators.
fn is_made_of(expr: &Expr, accept: &impl Fn(&Lit) -> bool) -> bool {
    match unparenthesised(expr) {
        Expr::Lit(literal) => accept(&literal.lit),
        Expr::Unary(unary) if !matches!(unary.op, UnOp::Deref(_)) => {
            is_made_of(&unary.expr, accept)
        }
        Expr::Binary(binary) => {
            is_made_of(&binary.left, accept) && is_made_of(&binary.right, accept)
        }
        _ => false,
    }
}

fn is_all_literals(expr: &Expr) -> bool {
    is_made_of(expr, &|_| true)
}

/// The value of an integer literal that has no suffix, and may have a sign.
fn plain_integer(expr: &Expr) -> Option<Literal> {
    fn value(expr: &Expr) -> Option<i128> {
        match unparenthesised(expr) {
            Expr::Lit(ExprLit { lit: Lit::Int(integer), .. }) if integer.suffix().is_empty() => {
                integer.base10_parse::<u64>().ok().map(i128::from)
            }
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
                value(&unary.expr).map(|n| -n)
            }
            _ => None,
        }
    }
    value(expr).map(Literal::i128_suffixed)
}

/// A literal takes its type from a cast, as in `5_000_000_000 as u64`, but not from a call.
fn cast_literals(cast: &ExprCast) -> TokenStream {
    let ExprCast { expr, ty, .. } = cast;
    let span = generated(cast.as_token.span);
    let private = private(span);
    if is_primitive(ty) {
        quote!(#cast)
    } else if let Some(integer) = plain_integer(expr) {
        quote_spanned!(span=> #private::cast_literal::<#ty>(#integer))
    } else {
        let operand = unparenthesised(expr);
        quote_spanned!(span=> #private::cast::<#ty>(#operand))
    }
}

fn is_primitive(ty: &Type) -> bool {
    match ty {
        Type::Group(group) => is_primitive(&group.elem),
        Type::Path(path) => {
            // `as` converts to the types of `half` only in kernel code.
            PRIMITIVES.iter().any(|name| path.path.is_ident(name) && !name.ends_with("f16"))
        }
        _ => false,
    }
}
