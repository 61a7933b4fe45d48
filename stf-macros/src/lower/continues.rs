//! `continue` in a `for` loop, as a `break` out of the body.
//!
//! With a second way back to its start, the compiler takes a loop for two nested ones, and unrolls neither.

use proc_macro2::Span;
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, ExprBlock, ExprForLoop, Label, Lifetime, Stmt, parse_quote};

use crate::split::Walk;

/// Leaves the loop as it is if it has a `break` without a label, which a labelled block cannot hold.
pub fn join_turns(it: &mut ExprForLoop) {
    // A label that hides another gets a warning, and an outer loop holds more loops than an inner one.
    let mut inner_loops = 0;
    Walk(|part| inner_loops += usize::from(matches!(part, &Expr::ForLoop(_))))
        .visit_block(&it.body);
    let name = Lifetime::new(&format!("'rest_of_turn{inner_loops}"), Span::mixed_site());
    let mut body = it.body.clone();
    let mut jumps = Jumps { label: name.clone(), has_continue: false, has_break: false };
    jumps.visit_block_mut(&mut body);
    if jumps.has_continue && !jumps.has_break {
        let label = Some(Label { name, colon_token: Default::default() });
        let block = Expr::Block(ExprBlock { attrs: Vec::new(), label, block: body });
        let mut joined: Block = parse_quote!({});
        joined.stmts.push(Stmt::Expr(block, Some(Default::default())));
        it.body = joined;
    }
}

struct Jumps {
    label: Lifetime,
    has_continue: bool,
    has_break: bool,
}

impl VisitMut for Jumps {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Continue(jump) if jump.label.is_none() => {
                let label = &self.label;
                (*expr, self.has_continue) = (Expr::Verbatim(quote!(break #label)), true);
            }
            Expr::Break(jump) if jump.label.is_none() => self.has_break = true,
            Expr::ForLoop(inner) => self.visit_expr_mut(&mut inner.expr),
            Expr::Loop(_) | Expr::While(_) | Expr::Const(_) => {}
            // A jump without a label is an error in a labelled block, and stays one.
            Expr::Block(ExprBlock { label: Some(_), .. }) => {}
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }
}
