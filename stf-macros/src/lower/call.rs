//! Calls, which must reach nothing but device code.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Expr, ExprCall, ExprClosure, ExprMethodCall, ExprPath, Ident, Index, PathArguments};

use super::{Lowering, Purpose};
use crate::desugar::is_closure_call;
use crate::paths::{generated, private};
use crate::syntax::{Callee, SCRATCH_METHODS, may_write, ungrouped, unparenthesised};
use crate::twin;

/// Turns the call of a twin into its value.
type Finish<'a> = &'a dyn Fn(TokenStream) -> TokenStream;

impl Lowering {
    pub(super) fn call(&mut self, call: &Expr, finish: Finish<'_>) -> TokenStream {
        match call {
            Expr::MethodCall(call) => self.method_call(call, finish),
            Expr::Call(call) => finish(self.path_call(call)),
            other => self.lowered(other),
        }
    }

    pub(super) fn closure(&mut self, closure: &ExprClosure) -> TokenStream {
        let (mut closure, mark) = (closure.clone(), self.scopes.mark());
        self.scopes.declare_closure(&closure);
        self.visit_expr_mut(&mut closure.body);
        self.scopes.leave(mark);
        // The types in the closure are part of the trace's, so it borrows nothing from outside, and its body is
        // as unreachable as the rest of this copy.
        if self.purpose == Purpose::Inference {
            let body = &closure.body;
            *closure.body = Expr::Verbatim(quote!({ loop {} #body }));
            closure.capture.get_or_insert_default();
        }
        quote!(#closure)
    }

    fn arguments<'e>(&mut self, arguments: impl IntoIterator<Item = &'e Expr>) -> Vec<TokenStream> {
        let lower = |argument: &Expr| {
            let (lowered, span) = (self.lowered(argument), generated(argument.span()));
            let inline = matches!(argument, Expr::Closure(_))
                .then(|| quote_spanned!(span=> #[inline(always)]));
            quote!(#inline #lowered)
        };
        arguments.into_iter().map(ungrouped).map(lower).collect()
    }

    fn method_call(&mut self, call: &ExprMethodCall, finish: Finish<'_>) -> TokenStream {
        let ExprMethodCall { method, turbofish, receiver, .. } = call;
        let arguments = self.arguments(&call.args);
        if is_closure_call(call) {
            let closure = self.lowered(receiver);
            return finish(quote_spanned!(generated(method.span())=> (#closure)(#(#arguments),*)));
        }
        let is_scratch = arguments.is_empty() && SCRATCH_METHODS.iter().any(|name| method == name);
        let site = is_scratch.then(|| quote_spanned!(method.span()=> .at(|| ())));
        let twin = twin::name(method);
        let apply = |receiver: TokenStream, arguments: &[TokenStream]| {
            finish(
                quote_spanned!(method.span()=> #receiver.#twin #turbofish (#(#arguments),*) #site),
            )
        };
        // A closure does nothing until the call, and takes the types of its parameters from there.
        let is_evaluated = Vec::from_iter(call.args.iter().map(|it| !is_closure(it)));
        let arguments_write = call.args.iter().any(|it| !is_closure(it) && may_write(it));
        self.indexed_method_call(
            receiver,
            &arguments,
            arguments_write.then_some(&is_evaluated[..]),
            apply,
        )
        .unwrap_or_else(|| apply(self.lowered(receiver), &arguments))
    }

    fn path_call(&mut self, call: &ExprCall) -> TokenStream {
        let arguments = self.arguments(&call.args);
        match unparenthesised(&call.func) {
            // Braces make sure that it is a tuple struct and not a function.
            Expr::Path(path) if Callee::of(path) == Callee::TupleStruct => {
                let fields = (0..arguments.len()).map(Index::from);
                quote_spanned!(generated(call.span())=> #path { #(#fields: #arguments),* })
            }
            _ => {
                let callee = callee(call, "__device", twin::name);
                quote_spanned!(call.paren_token.span.join()=> #callee(#(#arguments),*))
            }
        }
    }
}

/// The twin of what is called by path, which is `of_free` for a free function.
pub fn callee(
    call: &ExprCall,
    of_free: &str,
    of_associated: impl Fn(&Ident) -> Ident,
) -> TokenStream {
    let Expr::Path(mut path) = unparenthesised(&call.func).clone() else {
        unreachable!("the body has been validated")
    };
    if Callee::of(&path) == Callee::Free {
        return free_twin(path, of_free, call.args.len());
    }
    let is_of_core = ends_with(&path, ["Default", "default"]) || ends_with(&path, ["From", "from"]);
    if let Some(last) = path.path.segments.last_mut() {
        last.ident = of_associated(&last.ident);
        // The twins of `core`'s traits are in other traits.
        if is_of_core {
            return quote!(<_>::#last);
        }
    }
    quote!(#path)
}

fn is_closure(argument: &Expr) -> bool {
    match argument {
        Expr::Reference(borrow) => is_closure(&borrow.expr),
        other => matches!(other, Expr::Closure(_)),
    }
}

fn ends_with(path: &ExprPath, names: [&str; 2]) -> bool {
    let last = Vec::from_iter(
        path.path.segments.iter().rev().take(2).rev().map(|it| it.ident.to_string()),
    );
    path.qself.is_none() && last == names
}

/// The functions of `core` that `stf_core` has as device code.
const CORE_FUNCTIONS: [[&str; 2]; 6] = [
    ["array", "from_fn"],
    ["cmp", "max"],
    ["cmp", "min"],
    ["mem", "replace"],
    ["mem", "swap"],
    ["mem", "take"],
];

/// A device function has a type of the same name, which the inner `use` imports too. For any other
/// function the name falls through to the outer one.
fn free_twin(mut callee: ExprPath, twin: &str, arguments: usize) -> TokenStream {
    let span = generated(callee.span());
    let (private, twin) = (private(span), Ident::new(twin, span));
    let otherwise = match CORE_FUNCTIONS.into_iter().find(|&names| ends_with(&callee, names)) {
        Some(names) => {
            let names = names.map(|name| Ident::new(name, span));
            quote_spanned!(span=> core_functions #(::#names)*)
        }
        None => quote_spanned!(span=> Undeclared<#arguments>),
    };
    let last = callee.path.segments.last_mut();
    let generics = last.map(|last| std::mem::replace(&mut last.arguments, PathArguments::None));
    quote_spanned! {span=> ({
        #[allow(dead_code)]
        type __Callee = #private::#otherwise;
        {
            use #callee as __Callee;
            __Callee::#twin #generics
        }
    })}
}
