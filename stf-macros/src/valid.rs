//! The syntax of the kernel language. What depends on types is left to trait bounds.

use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{
    Attribute, Block, Error, Expr, FnArg, Item, Lit, Macro, Pat, Result, Signature, Stmt, Type,
};

use crate::assertion::MacroCall;
use crate::attributes;
use crate::desugar::Matches;
use crate::syntax::{is_callable, trait_bounds, unparenthesised};

/// Returns the first thing in a function that is outside the language.
pub fn check(signature: &Signature, body: &Block, is_free: bool) -> Result<()> {
    let mut checker =
        Checker { signature, is_free, is_in_body: false, is_in_closure: false, first_error: None };
    checker.signature();
    checker.visit_block(body);
    checker.first_error.map_or(Ok(()), Err)
}

struct Checker<'a> {
    signature: &'a Signature,
    is_free: bool,
    is_in_body: bool,
    is_in_closure: bool,
    first_error: Option<Error>,
}

impl Checker<'_> {
    fn error(&mut self, at: impl ToTokens, message: impl std::fmt::Display) {
        self.first_error.get_or_insert_with(|| Error::new_spanned(at, message));
    }

    fn refuse(&mut self, at: impl ToTokens, what: &str) {
        self.error(at, format_args!("{what} not in the kernel language"));
    }

    fn signature(&mut self) {
        let Signature { constness, unsafety, abi, inputs, output, .. } = self.signature;
        let qualifiers = quote::quote!(#constness #unsafety #abi);
        if !qualifiers.is_empty() {
            self.refuse(qualifiers, "`unsafe` and `extern` functions, and `const` kernels, are");
        }
        for input in inputs {
            let parameter = match input {
                FnArg::Receiver(receiver) => {
                    self.attributes(&receiver.attrs);
                    continue;
                }
                FnArg::Typed(parameter) => parameter,
            };
            self.attributes(&parameter.attrs);
            self.visit_pat(&parameter.pat);
            match (&*parameter.pat, &*parameter.ty) {
                (Pat::Reference(pattern), _) => self.error(
                    pattern,
                    "a parameter cannot have `&` in its pattern: name it, and read it with `*`",
                ),
                (_, ty) if is_callable(self.signature, ty) => self.closure_parameter(ty),
                (_, Type::Reference(reference))
                    if matches!(*reference.elem, Type::ImplTrait(_)) => {}
                (_, Type::Reference(reference)) => self.visit_type(&reference.elem),
                (_, Type::ImplTrait(_)) => {}
                (_, other) => self.visit_type(other),
            }
        }
        self.visit_return_type(output);
        self.is_in_body = true;
    }

    /// A trace keeps a closure's state behind a pointer, which copies of the closure would share.
    fn closure_parameter(&mut self, ty: &Type) {
        let names =
            trait_bounds(self.signature, ty).into_iter().filter_map(|it| it.segments.last());
        let names = Vec::from_iter(names.map(|it| &it.ident));
        let is_harmless = |name: &syn::Ident| {
            ["FnMut", "FnOnce", "Send", "Sync", "Sized"].iter().any(|it| name == it)
        };
        if !names.iter().any(|name| *name == "Fn")
            && let Some(other) = names.iter().find(|name| !is_harmless(name))
        {
            self.error(other, "kernel code cannot copy a closure that has state: remove this bound, or take an `impl Fn`");
        }
    }

    fn attributes(&mut self, attributes: &[Attribute]) {
        attributes.iter().for_each(|attribute| self.visit_attribute(attribute));
    }

    /// Finds the plain cases. In the others, the types of the traces would contain themselves.
    fn is_recursive(&self, call: &Expr) -> bool {
        let own_name = &self.signature.ident;
        let path = |expr: &Expr| match unparenthesised(expr) {
            Expr::Path(path) => path.path.segments.iter().map(|at| at.ident.clone()).collect(),
            _ => Vec::new(),
        };
        match call {
            Expr::Call(call) => match &path(&call.func)[..] {
                [name] => self.is_free && name == own_name,
                [outer, name] => outer == "Self" && name == own_name,
                _ => false,
            },
            Expr::MethodCall(call) => {
                call.method == *own_name
                    && matches!(&path(&call.receiver)[..], [it] if it == "self")
            }
            _ => false,
        }
    }
}

impl<'ast> Visit<'ast> for Checker<'_> {
    fn visit_expr(&mut self, expr: &'ast Expr) {
        if self.is_recursive(expr) {
            return self.refuse(expr, "recursion is");
        }
        // `syn` visits the attributes of the other expressions.
        if let Expr::Await(syn::ExprAwait { attrs, .. })
        | Expr::Call(syn::ExprCall { attrs, .. })
        | Expr::Const(syn::ExprConst { attrs, .. })
        | Expr::MethodCall(syn::ExprMethodCall { attrs, .. })
        | Expr::Path(syn::ExprPath { attrs, .. })
        | Expr::Repeat(syn::ExprRepeat { attrs, .. }) = expr
        {
            self.attributes(attrs);
        }
        match expr {
            Expr::Call(call) if matches!(unparenthesised(&call.func), Expr::Path(_)) => {
                call.args.iter().for_each(|argument| self.visit_expr(argument));
            }
            Expr::Call(call) => self.refuse(&call.func, "calling anything but a name is"),
            Expr::MethodCall(call) => {
                self.visit_expr(&call.receiver);
                let is_message = |it: &Expr| call.method == "expect" && matches!(it, Expr::Lit(_));
                call.args
                    .iter()
                    .filter(|it| !is_message(it))
                    .for_each(|argument| self.visit_expr(argument));
            }
            Expr::Closure(closure) => {
                let syn::ExprClosure { lifetimes, constness, movability, asyncness, .. } = closure;
                let qualifiers = quote::quote!(#lifetimes #constness #movability #asyncness);
                if !qualifiers.is_empty() {
                    self.refuse(qualifiers, "this kind of closure is");
                }
                let outer = std::mem::replace(&mut self.is_in_closure, true);
                visit::visit_expr_closure(self, closure);
                self.is_in_closure = outer;
            }
            Expr::Try(it)
                if !self.is_in_closure
                    && matches!(self.signature.output, syn::ReturnType::Default) =>
            {
                let message = "`?` needs a function that returns an `Option`: write `let Some(value) = .. else { return };`";
                self.error(it.question_token, message);
            }
            Expr::Await(wait) if self.is_in_closure => {
                self.error(
                    wait.await_token,
                    "a closure cannot wait: write a `for` loop, or an `async` function",
                );
            }
            Expr::Await(wait) if self.signature.asyncness.is_none() => {
                self.error(wait.await_token, "a function that waits must be declared `async fn`");
            }
            Expr::Await(wait) => match unparenthesised(&wait.base) {
                Expr::Call(_) | Expr::MethodCall(_) => self.visit_expr(&wait.base),
                _ => {
                    self.error(wait.await_token, "`.await` goes directly after the call that waits")
                }
            },
            Expr::Range(range) if range.start.is_none() => {
                self.error(range, "a range in kernel code has a start: write `0..end`");
            }
            Expr::Repeat(repeat) => self.visit_expr(&repeat.expr),
            // The compiler evaluates it, so it can be any Rust.
            Expr::Const(_) => {}
            Expr::Path(_) => {}
            Expr::Array(_)
            | Expr::Assign(_)
            | Expr::Binary(_)
            | Expr::Block(_)
            | Expr::Break(_)
            | Expr::Cast(_)
            | Expr::Continue(_)
            | Expr::Field(_)
            | Expr::ForLoop(_)
            | Expr::Group(_)
            | Expr::If(_)
            | Expr::Index(_)
            | Expr::Infer(_)
            | Expr::Let(_)
            | Expr::Lit(_)
            | Expr::Loop(_)
            | Expr::Macro(_)
            | Expr::Match(_)
            | Expr::Paren(_)
            | Expr::Range(_)
            | Expr::Reference(_)
            | Expr::Return(_)
            | Expr::Try(_)
            | Expr::Struct(_)
            | Expr::Tuple(_)
            | Expr::Unary(_)
            | Expr::While(_) => visit::visit_expr(self, expr),
            Expr::Unsafe(block) => self.refuse(block.unsafe_token, "`unsafe` is"),
            Expr::Async(block) => self.refuse(block.async_token, "an `async` block is"),
            _ => self.refuse(expr, "this expression is"),
        }
    }

    fn visit_stmt(&mut self, statement: &'ast Stmt) {
        match statement {
            // In lower case it could pass for a device function of the same name.
            Stmt::Item(Item::Const(constant))
                if !constant.ident.to_string().starts_with(char::is_uppercase) =>
            {
                self.error(&constant.ident, "a constant's name starts with a capital letter");
            }
            Stmt::Item(Item::Const(constant)) => {
                if let Err(error) = attributes::check(&constant.attrs) {
                    self.first_error.get_or_insert(error);
                }
            }
            Stmt::Item(item) => self.error(item, "the only items inside a body of kernel code are constants: move this out of the function"),
            _ => visit::visit_stmt(self, statement),
        }
    }

    fn visit_macro(&mut self, call: &'ast Macro) {
        match Matches::of(call) {
            Some(Ok(Matches { subject, pattern, guard })) => {
                self.visit_pat(&pattern);
                return [subject].iter().chain(&guard).for_each(|it| self.visit_expr(it));
            }
            Some(Err(error)) => {
                self.first_error.get_or_insert(error);
                return;
            }
            None => {}
        }
        match MacroCall::parse(call) {
            Ok(call) => call.arguments.iter().for_each(|it| self.visit_expr(it)),
            Err(error) => drop(self.first_error.get_or_insert(error)),
        }
    }

    fn visit_pat(&mut self, pattern: &'ast Pat) {
        match pattern {
            Pat::Ident(binding) if binding.by_ref.is_some() => self.refuse(pattern, "`ref` is"),
            Pat::Ident(binding)
                if binding.subpat.iter().any(|it| matches!(*it.1, Pat::Rest(_))) =>
            {
                self.refuse(pattern, "naming the rest of an array is");
            }
            Pat::Macro(_) | Pat::Verbatim(_) => self.refuse(pattern, "this pattern is"),
            Pat::Range(_) => {}
            _ => visit::visit_pat(self, pattern),
        }
    }

    fn visit_type(&mut self, ty: &'ast Type) {
        const FOREIGN: [&str; 5] = ["char", "str", "String", "Vec", "Box"];
        match ty {
            Type::Path(path) if FOREIGN.iter().any(|name| path.path.segments[0].ident == name) => {
                self.refuse(ty, &format!("`{}` is", path.path.segments[0].ident));
            }
            Type::Array(array) => self.visit_type(&array.elem),
            Type::Path(_) | Type::Infer(_) | Type::Macro(_) => {}
            Type::Group(_) | Type::Paren(_) | Type::Tuple(_) => visit::visit_type(self, ty),
            Type::Reference(reference) if self.is_in_body => self.visit_type(&reference.elem),
            Type::Reference(_) => self.error(ty, "a function of kernel code takes a reference only as a whole parameter, and returns none: use the value"),
            Type::ImplTrait(_) => self.error(ty, "a function of kernel code cannot return a closure or an iterator: return a value, or take a closure"),
            Type::Slice(_) => {
                self.error(ty, "kernel code has no slices: take a `View` or an array")
            }
            _ => self.refuse(ty, "this type is"),
        }
    }

    fn visit_lit(&mut self, literal: &'ast Lit) {
        match literal {
            Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_) => {}
            _ => self.refuse(literal, "text is"),
        }
    }

    fn visit_attribute(&mut self, attribute: &'ast Attribute) {
        if !["allow", "expect", "doc"].iter().any(|name| attribute.path().is_ident(name)) {
            self.refuse(attribute, "this attribute is");
        }
    }
}
