//! Building syntax around the user's. Printing and parsing that again would undo its desugaring, so it goes
//! into holes.

use std::collections::HashSet;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, ExprBlock, Ident, Signature, Stmt, parse_quote};

use crate::paths::generated;
use crate::syntax::name_of;

/// The expression in braces, whose holes `_0`, `_1` and so on take the expressions after it. Errors point at
/// the span. A block that is only a hole takes the statements of a block.
macro_rules! expression {
    ($span:expr, { $($template:tt)* } $(, $part:expr)* $(,)?) => {
        $crate::desugar::template::fill(
            syn::parse_quote_spanned!($crate::paths::generated($span)=> $($template)*),
            vec![$($part),*],
        )
    };
}

/// The same for a statement.
macro_rules! statement {
    ($span:expr, { $($template:tt)* } $(, $part:expr)* $(,)?) => {
        $crate::desugar::template::only_statement(expression!($span, { { $($template)* } } $(, $part)*))
    };
}
pub(super) use {expression, statement};

pub fn fill(mut template: Expr, parts: Vec<Expr>) -> Expr {
    Holes(&parts).visit_expr_mut(&mut template);
    template
}

pub fn only_statement(block: Expr) -> Stmt {
    let Expr::Block(mut block) = block else { unreachable!("the template is a block") };
    block.block.stmts.remove(0)
}

struct Holes<'a>(&'a [Expr]);

impl Holes<'_> {
    fn part(&self, hole: &Expr) -> Option<&Expr> {
        self.0.get(name_of(hole)?.to_string().strip_prefix('_')?.parse::<usize>().ok()?)
    }
}

impl VisitMut for Holes<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match self.part(expr) {
            Some(part) => *expr = part.clone(),
            None => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        match &block.stmts[..] {
            [Stmt::Expr(hole, None)]
                if let Some(Expr::Block(part)) = self.part(hole)
                    && part.label.is_none()
                    && part.attrs.is_empty() =>
            {
                *block = part.block.clone()
            }
            _ => visit_mut::visit_block_mut(self, block),
        }
    }
}

pub fn variable(name: &Ident) -> Expr {
    parse_quote!(#name)
}

pub fn block_of(statements: Vec<Stmt>, span: Span) -> Expr {
    let block = Block { brace_token: syn::token::Brace(generated(span)), stmts: statements };
    ExprBlock { attrs: Vec::new(), label: None, block }.into()
}

/// Makes names that a function does not have. The later passes tell variables apart by name alone.
pub struct FreshNames {
    used: HashSet<String>,
    count: usize,
}

impl FreshNames {
    pub fn beside(signature: &Signature, body: &Block) -> Self {
        let mut names = Self { used: HashSet::new(), count: 0 };
        names.avoid(quote!(#signature #body));
        names
    }

    fn avoid(&mut self, tokens: TokenStream) {
        for token in tokens {
            match token {
                TokenTree::Ident(name) => _ = self.used.insert(name.unraw().to_string()),
                TokenTree::Group(group) => self.avoid(group.stream()),
                _ => {}
            }
        }
    }

    pub fn like(&mut self, name: &str, span: Span) -> Ident {
        loop {
            self.count += 1;
            let fresh = format_ident!("{name}_{}", self.count, span = generated(span));
            if !self.used.contains(&fresh.to_token_stream().to_string()) {
                return fresh;
            }
        }
    }
}
