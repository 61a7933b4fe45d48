//! Rewrites a desugared and marked body into the Rust that runs on the CPU.
//!
//! Operators become functions that mean the same in every build, indexing becomes copies in and
//! out of slots, and calls are made to reach only device code.

mod call;
mod continues;
mod gang;
mod open_loop;
mod operator;
mod place;
mod prelude;
mod range_loop;
mod unrolling;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Item, Signature, Stmt, Type, parse_quote};

pub use self::call::callee;
pub use self::open_loop::{is_counted, is_idle, turn_counter};
pub use self::prelude::prelude;
pub use self::unrolling::{gains_by_unrolling, integer_literal};
use crate::message::Message;
use crate::paths::{generated, private};
use crate::scope::Scopes;
use crate::syntax::{borrows_mutably, result_type, unparenthesised};
use crate::twin::body_label;
use crate::witness::{marked, returned, span_of};

/// The two copies of a body are as alike as can be, because the compiler reports an error that is
/// the same in both only once.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Running,
    /// It never runs, and links each mark to its witness.
    Inference,
    /// Parts of a split body. They have no marks, for the other copies check what those would.
    Split,
}

pub fn lower(signature: &Signature, body: &mut Block, purpose: Purpose) {
    let prelude = prelude(signature, body);
    Lowering::of(signature, purpose).visit_block_mut(body);
    body.stmts.insert(0, Stmt::Item(Item::Verbatim(prelude)));
}

pub struct Lowering {
    purpose: Purpose,
    scopes: Scopes,
    range_loops: Vec<range_loop::RangeLoop>,
    /// The type that the function returns.
    result: Type,
    /// Whether it has a `&mut` parameter, so that any variable may be such a reference.
    borrows_mutably: bool,
}

impl Lowering {
    pub fn new(purpose: Purpose, scopes: Scopes, borrows_mutably: bool) -> Self {
        Self { purpose, scopes, range_loops: Vec::new(), result: parse_quote!(()), borrows_mutably }
    }

    /// For the start of that function's body.
    pub fn of(signature: &Signature, purpose: Purpose) -> Self {
        let scopes = Scopes::of_parameters(signature);
        Self {
            result: result_type(signature),
            ..Self::new(purpose, scopes, borrows_mutably(signature))
        }
    }

    pub fn scopes(&mut self) -> &mut Scopes {
        &mut self.scopes
    }

    /// What it declares stays in the scopes.
    pub fn next_statement(&mut self, mut statement: Stmt) -> TokenStream {
        self.visit_stmt_mut(&mut statement);
        statement.into_token_stream()
    }

    pub fn expression(&mut self, expr: &Expr) -> TokenStream {
        self.lowered(expr)
    }

    /// What it declares is in the scopes already.
    pub fn statement(&mut self, mut statement: Stmt) -> TokenStream {
        self.scoped(|this| this.visit_stmt_mut(&mut statement));
        statement.into_token_stream()
    }

    fn lowered(&mut self, expr: &Expr) -> TokenStream {
        let mut expr = expr.clone();
        self.visit_expr_mut(&mut expr);
        expr.into_token_stream()
    }

    /// The replacement for `expr`, or `None` if only its parts change.
    fn replacement(&mut self, expr: &Expr) -> Option<TokenStream> {
        if let Some((witness, inner)) = marked(expr) {
            return Some(self.witnessed(witness, inner));
        }
        if let Some(tokens) = self.indexed_read(expr) {
            return Some(tokens);
        }
        let is_unmarked = self.purpose == Purpose::Split;
        Some(match expr {
            Expr::Path(_) => self.scopes.find(expr)?.read.clone()?,
            Expr::Call(_) | Expr::MethodCall(_) if is_unmarked => self.witnessed(&quote!(), expr),
            Expr::Verbatim(constant) if is_unmarked => quote!((#constant)),
            Expr::Assign(assign) => self.assignment(&assign.left, &assign.right),
            Expr::Binary(binary) => self.binary(binary)?,
            Expr::Unary(unary) => self.unary(unary)?,
            Expr::Cast(cast) => self.cast(cast),
            Expr::Range(range) => self.range(range),
            Expr::Closure(closure) => self.closure(closure),
            Expr::Reference(reference) => self.indexed_borrow(reference)?,
            Expr::Loop(_) | Expr::While(_) => self.open_loop(expr)?,
            Expr::ForLoop(it) if self.purpose == Purpose::Running => self.unrolled(it)?,
            Expr::Macro(failure) => {
                let (span, message) = (failure.mac.path.span(), &failure.mac.tokens);
                let private = private(span);
                quote_spanned!(span=> #private::assertion(#message))
            }
            Expr::Return(jump) if self.purpose == Purpose::Inference => {
                let (label, value) = (body_label(), jump.expr.as_ref().map(|it| self.lowered(it)));
                quote_spanned!(jump.return_token.span=> break #label #value)
            }
            // Lints would call the parentheses needless once operators have become calls.
            Expr::Paren(_) | Expr::Group(_) => {
                let inner = self.lowered(unparenthesised(expr));
                quote_spanned!(generated(span_of(expr))=> (#inner))
            }
            _ => return None,
        })
    }

    fn witnessed(&mut self, witness: &TokenStream, expr: &Expr) -> TokenStream {
        let (span, purpose) = (generated(span_of(expr)), self.purpose);
        let seen = |value: TokenStream, field: TokenStream| match purpose {
            // The type of a twin's result holds on to its borrows, so that goes first.
            Purpose::Running | Purpose::Split => {
                quote_spanned!(span=> ({ let seen = #value #field; seen }))
            }
            Purpose::Inference => {
                quote_spanned!(span=> ({ let seen = #value; #witness.link(&seen); seen #field }))
            }
        };
        let checked = |tokens| seen(returned(tokens, expr), quote_spanned!(span=> .value));
        match expr {
            Expr::Call(call) if let Some(message) = Message::of(call) => {
                let values = Vec::from_iter(call.args.iter().map(|it| self.lowered(it)));
                message.lowered(&values, (purpose == Purpose::Inference).then_some(witness))
            }
            Expr::Call(_) | Expr::MethodCall(_) => self.call(expr, &checked),
            Expr::Await(wait) => {
                let (dot, keyword) = (wait.dot_token, wait.await_token);
                self.call(unparenthesised(&wait.base), &|call| checked(quote!(#call #dot #keyword)))
            }
            Expr::Path(_) | Expr::Const(_) => checked(expr.to_token_stream()),
            Expr::Struct(literal) => {
                let mut literal = literal.clone();
                visit_mut::visit_expr_struct_mut(self, &mut literal);
                checked(literal.into_token_stream())
            }
            _ => seen(self.lowered(expr), quote!()),
        }
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let mark = self.scopes.mark();
        visit(self);
        self.scopes.leave(mark);
    }
}

impl VisitMut for Lowering {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match self.replacement(expr) {
            Some(tokens) => *expr = Expr::Verbatim(tokens),
            None => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        if self.purpose == Purpose::Running {
            block.stmts.retain(|statement| !matches!(statement, Stmt::Item(Item::Verbatim(_))));
        }
        self.scoped(|this| visit_mut::visit_block_mut(this, block));
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        match statement {
            Stmt::Local(local) => {
                if let Some(init) = &mut local.init {
                    self.visit_expr_mut(&mut init.expr);
                }
                self.scopes.declare(&local.pat);
            }
            Stmt::Expr(expr, _) => self.visit_expr_mut(expr),
            _ => {}
        }
    }

    fn visit_expr_for_loop_mut(&mut self, for_loop: &mut syn::ExprForLoop) {
        self.for_loop(for_loop);
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        self.scoped(|this| {
            this.scopes.declare_arm(&arm.pat);
            if let Some((_, guard)) = &mut arm.guard {
                this.visit_expr_mut(guard);
            }
            this.visit_expr_mut(&mut arm.body);
        });
    }

    fn visit_expr_repeat_mut(&mut self, repeat: &mut syn::ExprRepeat) {
        self.visit_expr_mut(&mut repeat.expr);
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        if field.colon_token.is_some() || self.scopes.find(&field.expr).is_none() {
            field.colon_token.get_or_insert_default();
            self.visit_expr_mut(&mut field.expr);
        }
    }

    // Expressions in constants, types and paths are the compiler's to evaluate.
    fn visit_expr_const_mut(&mut self, _: &mut syn::ExprConst) {}

    fn visit_type_mut(&mut self, _: &mut syn::Type) {}

    fn visit_path_mut(&mut self, _: &mut syn::Path) {}
}
