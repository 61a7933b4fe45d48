//! Calls, which must reach nothing but device code.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprCall, ExprMethodCall, ExprPath, Ident, Index, PathArguments};

use super::Lowering;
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

    fn arguments<'e>(&mut self, arguments: impl IntoIterator<Item = &'e Expr>) -> Vec<TokenStream> {
        arguments.into_iter().map(|argument| self.lowered(ungrouped(argument))).collect()
    }

    fn method_call(&mut self, call: &ExprMethodCall, finish: Finish<'_>) -> TokenStream {
        let ExprMethodCall { method, turbofish, receiver, .. } = call;
        let arguments = self.arguments(&call.args);
        let is_scratch = arguments.is_empty() && SCRATCH_METHODS.iter().any(|name| method == name);
        let site = is_scratch.then(|| quote_spanned!(method.span()=> .at(|| ())));
        let twin = twin::name(method);
        let apply = |receiver: TokenStream, arguments: &[TokenStream]| {
            finish(
                quote_spanned!(method.span()=> #receiver.#twin #turbofish (#(#arguments),*) #site),
            )
        };
        let arguments_write = call.args.iter().any(may_write);
        self.indexed_method_call(receiver, &arguments, arguments_write, apply)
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
        return free_twin(path, of_free);
    }
    if let Some(last) = path.path.segments.last_mut() {
        last.ident = of_associated(&last.ident);
    }
    quote!(#path)
}

/// A device function has a type of the same name, which the inner `use` imports too. For any other
/// function the name falls through to the outer one.
fn free_twin(mut callee: ExprPath, twin: &str) -> TokenStream {
    let span = generated(callee.span());
    let (private, twin) = (private(span), Ident::new(twin, span));
    let last = callee.path.segments.last_mut();
    let generics = last.map(|last| std::mem::replace(&mut last.arguments, PathArguments::None));
    quote_spanned! {span=> ({
        #[allow(unused_imports)]
        use #private::FunctionWithoutTheDeviceAttribute as __Callee;
        {
            use #callee as __Callee;
            __Callee::#twin #generics
        }
    })}
}
