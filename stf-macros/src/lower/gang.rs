//! What goes before a loop that can join a gang: a copy of one turn, as a closure.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{
    BinOp, Block, Expr, ExprBlock, Ident, Lifetime, Local, LocalInit, Stmt, Type, parse_quote,
};

use super::Lowering;
use crate::loops::Variables;
use crate::paths::{nested_pairs, private};
use crate::split::{contains, jump_target, own_label};
use crate::syntax::operator;
use crate::twin::quiet;
use crate::witness::marked;

impl Lowering {
    /// The statement that takes turns of a `while` or a `loop` in a gang. For a `for`, it also takes them
    /// from the variable `range`.
    pub(super) fn join_gang(
        &mut self,
        the_loop: &Expr,
        variables: Variables,
        range: Option<&Ident>,
    ) -> TokenStream {
        let (keyword, turn) = self.turn(the_loop, &variables, range);
        let (span, quiet) = (Span::mixed_site(), quiet());
        let carried = nested_pairs(variables.carried.iter().chain(range));
        let (fixed, private) = (nested_pairs(variables.fixed.iter()), private(span));
        let is_long =
            range.map_or(quote!(true), |range| quote!(#private::Counted::__is_long(#range)));
        // The analysis knows the loop by the place of its keyword.
        let private = crate::paths::private(keyword);
        let call = quote_spanned!(keyword=> #private::join_gang(#is_long, #carried, #fixed, #turn));
        quote_spanned!(span=> #quiet let () = { #carried = #call; };)
    }

    /// The loop's keyword, and the closure. The `range` of a `for` comes last in what it carries.
    pub fn turn(
        &mut self,
        the_loop: &Expr,
        variables: &Variables,
        range: Option<&Ident>,
    ) -> (Span, TokenStream) {
        let (span, mark) = (Span::mixed_site(), self.scopes.mark());
        let (private, stop) = (private(span), quote!(return false));
        let mut exits = Exits {
            own: own_label(the_loop).cloned(),
            inner: Vec::new(),
            depth: 0,
            result: self.result.clone(),
        };
        // The closure must capture nothing, not even the flag of a `for` loop around it.
        let outer_loops = std::mem::take(&mut self.range_loops);
        let (keyword, start, mut body) = match the_loop.clone() {
            Expr::Loop(it) => (it.loop_token.span, quote!(), it.body),
            Expr::While(mut it) => {
                exits.visit_expr_mut(&mut it.cond);
                let condition = self.lowered(&it.cond);
                (it.while_token.span, quote!(if !(#condition) { #stop; }), it.body)
            }
            Expr::ForLoop(it) => {
                self.scopes.declare(&it.pat);
                let pattern = it.pat;
                (
                    it.for_token.span,
                    quote!(let ::core::option::Option::Some(#pattern) = #private::Counted::__next(&mut #range) else { #stop };),
                    it.body,
                )
            }
            _ => unreachable!("only loops are marked"),
        };
        exits.visit_block_mut(&mut body);
        self.visit_block_mut(&mut body);
        self.scopes.leave(mark);
        self.range_loops = outer_loops;

        let carried: Vec<_> = variables.carried.iter().chain(range).collect();
        let pattern = nested_pairs(carried.iter().map(|name| quote!(mut #name)));
        let (carried, fixed) =
            (nested_pairs(carried.into_iter()), nested_pairs(variables.fixed.iter()));
        let (label, state) = (turn_label(), Ident::new("__state", span));
        let turn = quote! {
            #[inline(always)]
            |#state, #fixed| {
                let #pattern = *#state;
                #label: { #start #body }
                *#state = #carried;
                true
            }
        };
        (keyword, turn)
    }
}

fn turn_label() -> Lifetime {
    Lifetime::new("'turn", Span::mixed_site())
}

/// Makes each jump out of a loop give `false`, and each `continue` of it end the turn. It also makes
/// `&&` and `||` evaluate both sides where that is harmless, which leaves vectors with fewer masks.
struct Exits {
    own: Option<Lifetime>,
    /// The labels inside the loop that are in scope.
    inner: Vec<Lifetime>,
    /// How many loops inside it enclose this place.
    depth: usize,
    /// The type that the function returns.
    result: Type,
}

impl VisitMut for Exits {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if let Expr::Binary(binary) = expr
            && is_harmless(&binary.right)
        {
            match binary.op {
                BinOp::And(_) => binary.op = BinOp::BitAnd(Default::default()),
                BinOp::Or(_) => binary.op = BinOp::BitOr(Default::default()),
                _ => {}
            }
        }
        let (labels, is_loop) = (self.inner.len(), matches!(expr, Expr::ForLoop(_)));
        if let Expr::ForLoop(it) = expr {
            self.visit_expr_mut(&mut it.expr);
        }
        self.inner.extend(own_label(expr).cloned());
        self.depth += usize::from(is_loop);
        match expr {
            Expr::ForLoop(it) => self.visit_block_mut(&mut it.body),
            _ => visit_mut::visit_expr_mut(self, expr),
        }
        self.depth -= usize::from(is_loop);
        self.inner.truncate(labels);

        let target = jump_target(expr);
        let stays_inside = target.map_or(self.depth > 0, |label| self.inner.contains(label));
        let is_own = target.is_none() || target == self.own.as_ref();
        let stop = Expr::Verbatim(quote!(return false));
        *expr = match expr {
            Expr::Break(_) | Expr::Continue(_) if stays_inside => return,
            Expr::Continue(_) if is_own => {
                let label = turn_label();
                Expr::Verbatim(quote!(break #label))
            }
            Expr::Break(_) | Expr::Continue(_) => stop,
            // The value stays, since the types of the loop's variables may follow from it.
            Expr::Return(jump) => match jump.expr.take() {
                Some(value) => after(value, &self.result, stop),
                None => stop,
            },
            _ => return,
        };
    }

    fn visit_expr_const_mut(&mut self, _: &mut syn::ExprConst) {}
}

/// Whether it can neither fail nor change anything.
fn is_harmless(expr: &Expr) -> bool {
    !contains(expr, |part| match part {
        Expr::Binary(it) => matches!(operator(&it.op), ("div" | "rem", _) | (_, true)),
        Expr::Call(_) => marked(part).is_none(),
        _ => !matches!(
            part,
            Expr::Verbatim(_)
                | Expr::Path(_)
                | Expr::Field(_)
                | Expr::Paren(_)
                | Expr::Unary(_)
                | Expr::Cast(_)
        ),
    })
}

/// `{ let _: ty = value; last }`, built so that the marks in `value` stay as they are.
fn after(value: Box<Expr>, ty: &Type, last: Expr) -> Expr {
    let mut block: Block = parse_quote!({ let _: #ty = (); });
    if let Stmt::Local(Local { init: Some(LocalInit { expr, .. }), .. }) = &mut block.stmts[0] {
        *expr = value;
    }
    block.stmts.push(Stmt::Expr(last, None));
    ExprBlock { attrs: Vec::new(), label: None, block }.into()
}
