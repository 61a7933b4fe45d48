//! Unrolling the loops over a constant table or an array of views, as over the velocities of a lattice.
//!
//! The points around such a loop run in vectors only once it is gone. The compiler judges it by its size
//! before the table's entries and the views are known, and so often keeps it.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{BinOp, Expr, ExprForLoop, Ident, LitInt, RangeLimits, UnOp};

use super::Lowering;
use crate::desugar::is_closure_call;
use crate::loops::Treatment;
use crate::paths::{generated, private};
use crate::split::{Walk, contains};
use crate::syntax::{Place, Step, has_items, is_capitalised, name_of, plain_name, unparenthesised};
use crate::witness::unmarked;

/// The powers of two that `Unrolled` has a method for. A longer loop stays a loop.
const BATCHES: [u32; 5] = [16, 8, 4, 2, 1];

/// Whether it is an innermost loop with constant bounds and no jumps, whose item picks an entry of a
/// constant or a view. `view_arrays` are variables that hold several views.
pub fn gains_by_unrolling(it: &ExprForLoop, view_arrays: &[Ident]) -> bool {
    let Some(item) = plain_name(&it.pat) else { return false };
    let (mut picks, mut is_plain) = (false, true);
    Walk(|part| {
        is_plain &= !matches!(
            part,
            &(Expr::Break(_)
                | Expr::Continue(_)
                | Expr::Return(_)
                | Expr::ForLoop(_)
                | Expr::Loop(_)
                | Expr::While(_))
        );
        let is_item = |part: &Expr| matches!(part, Expr::Path(it) if it.path.is_ident(item));
        // A closure may pick one, as that of `from_fn` often does.
        picks |= matches!(part, Expr::MethodCall(call) if is_closure_call(call) && call.args.iter().any(is_item));
        let Some(Place { root, steps }) = Place::of(part) else { return };
        let is_picked = matches!(steps[0], Step::Index(index, _) if contains(index, is_item));
        picks |= is_picked
            && match root {
                Expr::Path(path) => path.path.segments.last().is_some_and(|last| {
                    is_capitalised(&last.ident) || view_arrays.contains(&last.ident)
                }),
                // A bundle's array of views is known by its second index.
                Expr::Field(_) => matches!(steps[..], [_, Step::Index(..), ..]),
                _ => false,
            };
    })
    .visit_block(&it.body);
    picks && is_plain && !has_items(&it.body) && turns(it).is_some()
}

/// The number of turns as a constant `i128`, if the bounds are made of literals and constants.
fn turns(it: &ExprForLoop) -> Option<TokenStream> {
    fn constant(expr: &Expr) -> Option<TokenStream> {
        match unmarked(expr) {
            Expr::Verbatim(_) => Some(integer_literal(expr)?.into_token_stream()),
            Expr::Path(path) => path
                .path
                .get_ident()
                .filter(|name| is_capitalised(name))
                .map(|name| quote!((#name as i128))),
            Expr::MethodCall(call) if call.method == "len" => {
                let table =
                    name_of(unmarked(&call.receiver)).filter(|name| is_capitalised(name))?;
                Some(quote!((#table.len() as i128)))
            }
            // The length of a `zip`.
            Expr::MethodCall(call) if call.method == "min" => {
                constant(&call.receiver).or_else(|| constant(call.args.first()?))
            }
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
                constant(&unary.expr).map(|it| quote!((-#it)))
            }
            Expr::Binary(binary) => {
                let (left, right) = (constant(&binary.left)?, constant(&binary.right)?);
                match binary.op {
                    BinOp::Add(_) => Some(quote!((#left + #right))),
                    BinOp::Sub(_) => Some(quote!((#left - #right))),
                    BinOp::Mul(_) => Some(quote!(i128::wrapping_mul(#left, #right))),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    let Expr::Range(range) = unparenthesised(&it.expr) else { return None };
    let (start, end) = (constant(range.start.as_ref()?)?, constant(range.end.as_ref()?)?);
    let last = i128::from(matches!(range.limits, RangeLimits::Closed(_)));
    Some(quote!(#end - #start + #last))
}

/// The value of a desugared integer literal, which may have a sign.
pub fn integer_literal(expr: &Expr) -> Option<i128> {
    let Expr::Verbatim(literal) = unmarked(expr) else { return None };
    let value = syn::parse2::<LitInt>(literal.clone()).ok().or_else(|| generic_literal(literal))?;
    value.base10_parse().ok()
}

/// The literal in what `desugar` makes of one in generic code: `integer::<_, { 0 }>()`.
fn generic_literal(tokens: &TokenStream) -> Option<LitInt> {
    tokens.clone().into_iter().find_map(|token| match token {
        proc_macro2::TokenTree::Group(group)
            if group.delimiter() == proc_macro2::Delimiter::Brace =>
        {
            syn::parse2(group.stream()).ok()
        }
        _ => None,
    })
}

impl Lowering {
    /// `None` for a loop that is not marked so. The constant only says how many copies of a turn there
    /// are; the range itself decides which run.
    pub(super) fn unrolled(&mut self, it: &ExprForLoop) -> Option<TokenStream> {
        let (Treatment::Unrolled, turns) = (Treatment::of(&it.attrs)?, turns(it)?) else {
            return None;
        };
        let (range, mut body, mark) = (self.lowered(&it.expr), it.body.clone(), self.scopes.mark());
        self.scopes.declare(&it.pat);
        self.visit_block_mut(&mut body);
        self.scopes.leave(mark);
        let span = generated(it.for_token.span);
        let (private, pattern, the_loop) =
            (private(span), &it.pat, Ident::new("__unrolled", Span::mixed_site()));
        let batches = BATCHES.map(|batch| {
            let (take, batch) = (format_ident!("take_{batch}", span = span), i128::from(batch));
            quote_spanned!(span=> if const { #private::has_batch(#turns, #batch) } { #the_loop.#take(); })
        });
        let mut attributes = it.attrs.clone();
        Treatment::take(&mut attributes);
        Some(quote_spanned! {span=> {
            #(#attributes)*
            let mut #the_loop = #private::Unrolled::new(#range, #[inline(always)] |#pattern| #body);
            #(#batches)*
            #the_loop.finish();
        }})
    }
}
