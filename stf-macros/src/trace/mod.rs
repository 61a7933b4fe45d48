//! Writes a body's trace: code that tells a `Tracer` what the body does, in the same order.
//!
//! The trace has the body's own scopes and names, so the compiler resolves variables, labels and
//! local constants in both alike. Each variable is then an `Operand`.

mod closure;
mod control;
mod pattern;
mod place;

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Block, Expr, ExprCall, FnArg, Ident, Pat, RangeLimits, Signature, UnOp};

use crate::desugar::takes_any_operand;
use crate::message::Message;
use crate::paths::private;
use crate::scope::Scopes;
use crate::syntax::{Callee, Place, member_name, operator, unparenthesised};
use crate::witness::{Witnesses, returned};

/// Marks in `body` what the compiler must resolve. Returns the declarations of those witnesses,
/// and the trace. An `obstacle` to splitting reaches the kernel through the trace.
pub fn function(
    name: &str,
    signature: &Signature,
    body: &mut Block,
    obstacle: Option<String>,
    tracks_caller: bool,
) -> (TokenStream, TokenStream) {
    let scopes = Scopes::of_parameters(signature);
    let mut tracing = Tracing { scopes, witnesses: Witnesses::default() };
    let parameters: Vec<_> = signature.inputs.iter().map(parameter).collect();
    let (t, private, body) = (tracer(), private(Span::mixed_site()), tracing.block(body));
    let obstacle = obstacle.map(|reason| quote!(#t.cannot_split(#reason);));
    let tracking = tracks_caller.then(|| quote!(#t.track_caller();));
    let trace = quote!(move |#t: &#private::Tracer| {
        #t.function(#name);
        #tracking
        #obstacle
        #(#parameters)*
        #body
    });
    (tracing.witnesses.declarations(), trace)
}

struct Tracing {
    scopes: Scopes,
    witnesses: Witnesses,
}

/// A variable of the trace's own.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

fn tracer() -> Ident {
    local("t")
}

fn parameter(input: &FnArg) -> TokenStream {
    let (t, private) = (tracer(), private(Span::mixed_site()));
    match input {
        FnArg::Receiver(receiver) => {
            let value = match &*receiver.ty {
                syn::Type::Reference(reference) if reference.mutability.is_some() => {
                    quote!(#t.borrowed_self(#private::Borrow::Mutable))
                }
                syn::Type::Reference(_) => quote!(#t.borrowed_self(#private::Borrow::Shared)),
                _ => {
                    let mutable = receiver.mutability.is_some();
                    quote!(#t.parameter("self", #mutable))
                }
            };
            let this = local("this");
            quote!(let #this = #value;)
        }
        FnArg::Typed(parameter) => parameter_named(&parameter.pat),
    }
}

fn parameter_named(pattern: &Pat) -> TokenStream {
    let t = tracer();
    match pattern {
        Pat::Ident(binding) if binding.subpat.is_none() => {
            let (name, mutable) = (&binding.ident, binding.mutability.is_some());
            let text = name.unraw().to_string();
            quote!(let #name = #t.parameter(#text, #mutable);)
        }
        Pat::Type(typed) => parameter_named(&typed.pat),
        pattern => pattern::bind(pattern, quote!(#t.parameter("argument", false))),
    }
}

impl Tracing {
    /// Code that evaluates `expr` and gives an `Operand`.
    fn value(&mut self, expr: &mut Expr) -> TokenStream {
        let t = tracer();
        match expr {
            Expr::Paren(paren) => self.value(&mut paren.expr),
            Expr::Group(group) => self.value(&mut group.expr),
            Expr::Verbatim(constant) => {
                let constant = constant.clone();
                let witness = self.witnesses.mark(expr);
                quote!(#t.constant(#witness, #constant))
            }
            Expr::Path(_) | Expr::Const(_) if self.scopes.find(expr).is_none() => {
                let constant = returned(&*expr, expr);
                let witness = self.witnesses.mark(expr);
                quote!(#t.named_constant(#witness, || #constant))
            }
            Expr::Unary(unary) if !matches!(unary.op, UnOp::Deref(_)) => {
                let name = if matches!(unary.op, UnOp::Neg(_)) { "neg" } else { "invert" };
                let operand = self.value(&mut unary.expr);
                let witness = self.witnesses.mark_operator(&mut unary.attrs);
                quote_spanned!(unary.op.span()=> #t.operate(#witness, #name, &[#operand]))
            }
            Expr::Unary(unary) if takes_any_operand(unary) => {
                let operand = self.value(&mut unary.expr);
                quote!(#t.dereferenced(#operand))
            }
            Expr::Closure(closure) => self.closure(closure),
            Expr::Path(_) | Expr::Field(_) | Expr::Index(_) | Expr::Unary(_) => self.read(expr),
            Expr::Reference(reference) => {
                // The lowering reads an element to borrow it, unless the borrow is mutable.
                let indices_first = reference.mutability.is_none()
                    && Place::of(&reference.expr).is_some_and(|place| place.indices_may_write());
                let place = self.place(&mut reference.expr, indices_first);
                quote!(#t.borrow(#place))
            }
            Expr::Assign(assign) => {
                let value = self.value(&mut assign.right);
                self.assignment(&mut assign.left, value)
            }
            Expr::Binary(binary) => self.binary(binary),
            Expr::Range(range) => {
                let is_closed = matches!(range.limits, RangeLimits::Closed(_));
                let name = if is_closed { "inclusive" } else { "span" };
                let ends =
                    self.values(range.start.iter_mut().chain(&mut range.end).map(|end| &mut **end));
                quote!(#t.operator(#name, #ends))
            }
            Expr::Tuple(tuple) => {
                let items = self.values(&mut tuple.elems);
                quote!(#t.tuple(#items))
            }
            Expr::Array(array) => {
                let items = self.values(&mut array.elems);
                quote!(#t.array(#items))
            }
            Expr::Repeat(repeat) => {
                let (item, witness) = (self.value(&mut repeat.expr), self.witnesses.mark(expr));
                quote!(#t.repeat(#witness, #item))
            }
            Expr::Cast(cast) => {
                let (operand, witness) = (self.value(&mut cast.expr), self.witnesses.mark(expr));
                quote!(#t.cast(#witness, #operand))
            }
            Expr::Struct(literal) => {
                let names: Vec<_> =
                    literal.fields.iter().map(|it| member_name(&it.member)).collect();
                let values: Vec<_> =
                    literal.fields.iter_mut().map(|it| self.value(&mut it.expr)).collect();
                let rest = optional(literal.rest.as_mut().map(|rest| self.value(rest)));
                let (name, span) = (last_name(&literal.path), literal.path.span());
                let witness = self.witnesses.mark(expr);
                quote_spanned!(span=> #t.record(#witness, #name, &[#((#names, #values)),*], #rest))
            }
            Expr::Call(call) if let Some(message) = Message::of(call) => {
                let values = Vec::from_iter(call.args.iter_mut().map(|it| self.value(it)));
                message.traced(&t, &values, &self.witnesses.mark(expr))
            }
            Expr::Call(_) | Expr::MethodCall(_) | Expr::Await(_) => {
                let (span, method, arguments) = self.call(expr);
                let (method, witness) = (Ident::new(method, span), self.witnesses.mark(expr));
                quote_spanned!(span=> #t.#method(#witness, #arguments))
            }
            Expr::Macro(failure) => {
                let message = &failure.mac.tokens;
                quote_spanned!(failure.mac.path.span()=> #t.fail(#message))
            }
            _ => self.control(expr),
        }
    }

    /// A slice of operands.
    fn values<'e>(&mut self, all: impl IntoIterator<Item = &'e mut Expr>) -> TokenStream {
        let values = all.into_iter().map(|expr| self.value(expr));
        quote!(&[#(#values),*])
    }

    fn binary(&mut self, binary: &mut syn::ExprBinary) -> TokenStream {
        let (t, (name, assigns)) = (tracer(), operator(&binary.op));
        let span = binary.op.span();
        let witness = (!matches!(name, "and" | "or"))
            .then(|| self.witnesses.mark_operator(&mut binary.attrs));
        let apply = |operands| quote_spanned!(span=> #t.operate(#witness, #name, #operands));
        if assigns {
            let (right, left) = (self.value(&mut binary.right), self.place(&mut binary.left, true));
            let (operand, place) = (local("operand"), local("place"));
            let new = apply(quote!(&[#t.read(#place), #operand]));
            quote!({ let #operand = #right; let #place = #left; #t.assign(#place, #new) })
        } else if matches!(name, "and" | "or") {
            let (left, right) = (self.value(&mut binary.left), self.value(&mut binary.right));
            quote!(#t.short_circuit(#name, #left, &|| #right))
        } else {
            apply(self.values([&mut *binary.left, &mut binary.right]))
        }
    }

    /// Where a call would report a fault, the tracer's method for it, and that method's arguments
    /// after the witness.
    fn call(&mut self, call: &mut Expr) -> (Span, &'static str, TokenStream) {
        let t = tracer();
        match call {
            Expr::MethodCall(call) => {
                let place = self.place(&mut call.receiver, true);
                let receiver = optional(Some(quote!(#t.receiver(#place))));
                let (name, arguments) =
                    (call.method.unraw().to_string(), self.values(&mut call.args));
                (call.method.span(), "call", quote!(#name, #receiver, #arguments))
            }
            Expr::Call(call) => self.path_call(call),
            Expr::Await(wait) => self.call(&mut wait.base),
            Expr::Paren(paren) => self.call(&mut paren.expr),
            Expr::Group(group) => self.call(&mut group.expr),
            _ => unreachable!("the body has been validated"),
        }
    }

    fn path_call(&mut self, call: &mut ExprCall) -> (Span, &'static str, TokenStream) {
        let Expr::Path(callee) = unparenthesised(&call.func).clone() else {
            unreachable!("the body has been validated")
        };
        let none = optional(None);
        if Callee::of(&callee) == Callee::TupleStruct {
            let fields = call.args.iter_mut().enumerate().map(|(at, argument)| {
                let (name, value) = (at.to_string(), self.value(argument));
                quote!((#name, #value))
            });
            let name = last_name(&callee.path);
            return (callee.span(), "record", quote!(#name, &[#(#fields),*], #none));
        }
        let name = last_name(&callee.path);
        let arguments = self.values(&mut call.args);
        (callee.span(), "call", quote!(#name, #none, #arguments))
    }
}

fn last_name(path: &syn::Path) -> String {
    path.segments.last().map(|last| last.ident.unraw().to_string()).unwrap_or_default()
}

fn optional(value: Option<TokenStream>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}
