//! Blocks, branches, loops and jumps.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{
    Block, Expr, ExprForLoop, ExprLoop, ExprMatch, ExprWhile, Ident, Item, Label, Lifetime, Local,
    Pat, Stmt,
};

use super::{Tracing, local, pattern, tracer};
use crate::loops::Treatment;
use crate::lower::is_idle;
use crate::paths::private;
use crate::scope::bindings;

impl Tracing {
    pub(super) fn block(&mut self, block: &mut Block) -> TokenStream {
        let (t, mark) = (tracer(), self.scopes.mark());
        let (mut code, mut value) = (Vec::new(), quote!(#t.unit()));
        let count = block.stmts.len();
        for (at, mut statement) in std::mem::take(&mut block.stmts).into_iter().enumerate() {
            let mut links = Vec::new();
            match &mut statement {
                Stmt::Local(local) => code.push(self.local(local, &mut links)),
                Stmt::Expr(last, None) if at + 1 == count => value = self.value(last),
                Stmt::Expr(expr, _) => {
                    let effect = self.value(expr);
                    code.push(quote!(#effect;));
                }
                item => code.push(item.to_token_stream()),
            }
            block.stmts.extend([statement].into_iter().chain(links));
        }
        self.scopes.leave(mark);
        quote!({ #(#code)* #value })
    }

    /// A variable with no value yet is linked to its witness by an `Item::Verbatim` in `links`.
    fn local(&mut self, local: &mut Local, links: &mut Vec<Stmt>) -> TokenStream {
        let code = match &mut local.init {
            Some(init) => pattern::bind(&local.pat, self.value(&mut init.expr)),
            None => {
                let declare = |binding: &syn::PatIdent| {
                    let (t, name, text) =
                        (tracer(), &binding.ident, binding.ident.unraw().to_string());
                    let witness = self.witnesses.fresh();
                    links.push(Stmt::Item(Item::Verbatim(quote!(#witness.link(&#name);))));
                    quote!(let #name = #t.declare(#witness, #text);)
                };
                bindings(&local.pat, false).iter().map(declare).collect()
            }
        };
        self.scopes.declare(&local.pat);
        code
    }

    pub(super) fn control(&mut self, expr: &mut Expr) -> TokenStream {
        let (t, innermost) = (tracer(), local("innermost"));
        let is_idle = matches!(expr, Expr::Loop(_) | Expr::While(_)) && is_idle(expr);
        let treatment = match expr {
            Expr::Loop(ExprLoop { attrs, .. })
            | Expr::While(ExprWhile { attrs, .. })
            | Expr::ForLoop(ExprForLoop { attrs, .. }) => Treatment::of(attrs),
            _ => None,
        };
        let private = private(Span::mixed_site());
        let treatment = match treatment {
            Some(Treatment::Gang(_)) => quote!(#private::LoopTreatment::Gang),
            Some(Treatment::Unrolled) => quote!(#private::LoopTreatment::Unrolled),
            None => quote!(#private::LoopTreatment::Plain),
        };
        match expr {
            Expr::Block(block) => {
                let body = self.block(&mut block.block);
                let Some(label) = &block.label else { return body };
                let label = label_variable(&label.name);
                quote!(#t.labelled(&|#label| #body))
            }
            Expr::If(branch) => {
                let condition = self.value(&mut branch.cond);
                let yes = self.block(&mut branch.then_branch);
                let no = self.or_unit(branch.else_branch.as_mut().map(|(_, no)| no));
                quote!(#t.branch(#condition, &|| #yes, &|| #no))
            }
            Expr::Match(choice) => self.choice(choice),
            Expr::Loop(it) => {
                let (named, body) = (name_loop(it.label.as_ref()), self.block(&mut it.body));
                let arguments = quote!(#is_idle, #treatment, &|#innermost| { #named #body });
                quote_spanned!(it.loop_token.span=> #t.repeat_forever(#arguments))
            }
            Expr::While(it) => {
                let (named, condition) = (name_loop(it.label.as_ref()), self.value(&mut it.cond));
                let body = self.block(&mut it.body);
                let arguments = quote!(#is_idle, #treatment, &|#innermost| {
                    #named
                    #t.branch(#condition, &|| #t.unit(), &|| #t.leave(#innermost, #t.unit()));
                    #body
                });
                quote_spanned!(it.while_token.span=> #t.repeat_forever(#arguments))
            }
            Expr::ForLoop(it) => {
                let (named, over) = (name_loop(it.label.as_ref()), self.value(&mut it.expr));
                let (item, mark) = (local("item"), self.scopes.mark());
                let (text, bind) = match &*it.pat {
                    Pat::Ident(binding)
                        if binding.mutability.is_none() && binding.subpat.is_none() =>
                    {
                        (binding.ident.unraw().to_string(), quote!(let #binding = #item;))
                    }
                    other => (item.to_string(), pattern::bind(other, quote!(#item))),
                };
                self.scopes.declare(&it.pat);
                let body = self.block(&mut it.body);
                self.scopes.leave(mark);
                let arguments =
                    quote!(#text, #treatment, #over, &|#innermost, #item| { #named #bind #body });
                quote_spanned!(it.for_token.span=> #t.for_each(#arguments))
            }
            Expr::Break(jump) => {
                let label = jump.label.as_ref().map_or(innermost, label_variable);
                let value = self.or_unit(jump.expr.as_mut());
                quote!(#t.leave(#label, #value))
            }
            Expr::Continue(jump) => {
                let label = jump.label.as_ref().map_or(innermost, label_variable);
                quote!(#t.go_on(#label))
            }
            Expr::Return(jump) => {
                let value = self.or_unit(jump.expr.as_mut());
                quote!(#t.give(#value))
            }
            // A `_` that is not assigned to, which the compiler reports in the body.
            _ => quote!(#t.unit()),
        }
    }

    fn or_unit(&mut self, expr: Option<&mut Box<Expr>>) -> TokenStream {
        let t = tracer();
        expr.map_or_else(|| quote!(#t.unit()), |expr| self.value(expr))
    }

    fn choice(&mut self, choice: &mut ExprMatch) -> TokenStream {
        let (t, subject, end) = (tracer(), local("subject"), local("end"));
        let (value, count) = (self.subject(&mut choice.expr), choice.arms.len());
        let arms = choice.arms.iter_mut().enumerate().map(|(at, arm)| {
            let mark = self.scopes.mark();
            self.scopes.declare_arm(&arm.pat);
            let (test, bind) = pattern::test_and_bind(&arm.pat, &quote!(#subject));
            let guard = arm.guard.as_mut().map(|(_, guard)| self.value(guard));
            let body = self.value(&mut arm.body);
            self.scopes.leave(mark);
            let when = |test, code| quote!(#t.branch(#test, &|| #code, &|| #t.unit()));
            let taken = guard
                .into_iter()
                .fold(quote!(#t.leave(#end, #body)), |code, test| when(test, code));
            // The arms are exhaustive, so the last applies if no other has.
            let test = test.filter(|_| at + 1 < count);
            test.into_iter().fold(quote!({ #bind #taken }), |code, test| when(test, code))
        });
        quote!({
            let #subject = #value;
            #t.labelled(&|#end| { #(#arms;)* #t.impossible() })
        })
    }
}

/// It keeps the label's span, and so its hygiene.
fn label_variable(label: &Lifetime) -> Ident {
    format_ident!("__label_{}", label.ident, span = label.ident.span())
}

fn name_loop(label: Option<&Label>) -> Option<TokenStream> {
    let (name, innermost) = (label_variable(&label?.name), local("innermost"));
    Some(quote!(let #name = #innermost;))
}
