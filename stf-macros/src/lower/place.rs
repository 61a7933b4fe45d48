//! Places with an index in them, such as `matrix.values[k]` or `bodies[i].velocity[axis]`.
//!
//! From the first index on, a place becomes a chain of methods that local arrays and views both
//! have. It ends in a copy in or out, so no reference to shared memory ever exists.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprReference, Ident, UnOp};

use super::{Lowering, Purpose};
use crate::paths::{generated, private};
use crate::syntax::{Place, Step, unparenthesised};
use crate::witness::{marked, span_of};

impl Place<TokenStream, TokenStream> {
    fn chain(&self, mutable: bool) -> TokenStream {
        self.chain_from(mutable, false)
    }

    /// The same, given whether the root `is_immutable`.
    fn chain_from(&self, mutable: bool, is_immutable: bool) -> TokenStream {
        let (suffix, borrow) = if mutable { ("_mut", quote!(&mut)) } else { ("", quote!(&)) };
        let mut chain = self.root.clone();
        // An array of views need not be `mut` for their elements to be written.
        let only_reads_root = is_immutable && matches!(self.steps[..], [_, Step::Index(..), ..]);
        chain.extend(self.steps.iter().enumerate().map(|(depth, step)| match step {
            Step::Index(index, span) => {
                let suffix = if depth == 0 && only_reads_root { "" } else { suffix };
                let at = format_ident!("__at{suffix}", span = *span);
                quote_spanned!(*span=> .#at(#index))
            }
            Step::Field(member) => {
                let span = generated(member.span());
                let field = format_ident!("field{suffix}", span = span);
                quote_spanned!(span=> .#field(|element| #borrow element.#member))
            }
        }));
        chain
    }

    /// Returns statements that evaluate the indices, after which `chain` borrows the root only
    /// briefly and has no side effects.
    fn evaluate_indices(&mut self, root_is_variable: bool) -> TokenStream {
        let mut statements = TokenStream::new();
        let mut bind = |value: &mut TokenStream, name: Ident, mutability: TokenStream| {
            let span = generated(name.span());
            statements.extend(quote_spanned!(span=> let #mutability #name = #value;));
            *value = name.into_token_stream();
        };
        if !root_is_variable {
            let name = Ident::new("root", generated(self.root.span()));
            bind(&mut self.root, name, quote!(mut));
        }
        for (depth, step) in self.steps.iter_mut().enumerate() {
            if let Step::Index(index, span) = step {
                // With a generated span, an index of the wrong type is reported at the attribute.
                bind(index, format_ident!("__index{depth}", span = *span), quote!());
            }
        }
        statements
    }
}

impl Lowering {
    fn lowered_place(&mut self, place: Place<&Expr, &Expr>) -> Place<TokenStream, TokenStream> {
        // A constant table is indexed where it is, not copied.
        let root = match marked(place.root) {
            Some((_, Expr::Path(path))) if self.purpose == Purpose::Running => {
                path.to_token_stream()
            }
            _ => self.lowered(place.root),
        };
        let step = |step| match step {
            Step::Index(index, span) => {
                let at = span_of(index);
                let (private, index) = (private(at), self.lowered(index));
                Step::Index(quote_spanned!(at=> #private::Index(#index).__index()), span)
            }
            Step::Field(member) => Step::Field(member),
        };
        Place { root, steps: place.steps.into_iter().map(step).collect() }
    }

    /// Whether the variable that `root` is part of is mutable, if it is part of one.
    fn root_variable(&self, root: &Expr) -> Option<bool> {
        match unparenthesised(root) {
            Expr::Field(field) => self.root_variable(&field.base),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
                self.root_variable(&unary.expr)
            }
            other => self.scopes.find(other).map(|variable| variable.mutable),
        }
    }

    fn has_immutable_root(&self, place: &Expr) -> bool {
        !self.borrows_mutably
            && Place::of(place).is_some_and(|place| self.root_variable(place.root) == Some(false))
    }

    /// The statements that evaluate an indexed place, and the place after them.
    fn evaluated(&mut self, expr: &Expr) -> Option<(TokenStream, Place<TokenStream, TokenStream>)> {
        let place = Place::of(expr)?;
        let root_is_variable = self.root_variable(place.root).is_some();
        let mut place = self.lowered_place(place);
        Some((place.evaluate_indices(root_is_variable), place))
    }

    pub(super) fn indexed_read(&mut self, expr: &Expr) -> Option<TokenStream> {
        let (place, span) = (Place::of(expr)?, generated(span_of(expr)));
        if !place.indices_may_write() {
            let covered = self.covered_root(&place);
            let mut place = self.lowered_place(place);
            place.root = covered.unwrap_or(place.root);
            let chain = place.chain(false);
            return Some(quote_spanned!(span=> #chain.get()));
        }
        let root_stays = matches!(marked(place.root).map_or(place.root, |it| it.1), Expr::Path(_))
            || self.root_variable(place.root).is_some();
        let mut place = self.lowered_place(place);
        let (indices, chain) = (place.evaluate_indices(root_stays), place.chain(false));
        Some(quote_spanned!(span=> ({ #indices let element = #chain.get(); element })))
    }

    /// `&mut` of an indexed place. A shared borrow is of the copy that a read makes.
    pub(super) fn indexed_borrow(&mut self, borrow: &ExprReference) -> Option<TokenStream> {
        borrow.mutability?;
        let chain = self.lowered_place(Place::of(&borrow.expr)?).chain(true);
        Some(quote_spanned!(generated(borrow.span())=> #chain.borrow_mut()))
    }

    /// As in Rust, the right side is evaluated before the left.
    pub(super) fn assignment(&mut self, left: &Expr, right: &Expr) -> TokenStream {
        let right = self.lowered(right);
        self.store(left, &right)
    }

    fn store(&mut self, target: &Expr, value: &dyn ToTokens) -> TokenStream {
        let span = generated(span_of(target));
        if let Some((indices, place)) = self.evaluated(target) {
            let chain = place.chain_from(true, self.has_immutable_root(target));
            return quote_spanned!(span=> { let value = #value; #indices #chain.set(value); });
        }
        if let Some(each) =
            self.scopes.find(unparenthesised(target)).and_then(|it| it.store.as_ref())
        {
            return quote_spanned!(span=> #each.put(turn, #value));
        }
        let (parts, is_tuple) = match unparenthesised(target) {
            Expr::Tuple(tuple) => (&tuple.elems, true),
            Expr::Array(array) => (&array.elems, false),
            // Lowering would turn a struct pattern or a constant into a call, which is an error.
            _ => {
                let target = self.lowered(target);
                return quote_spanned!(span=> #target = #value);
            }
        };
        let names: Vec<_> =
            (0..parts.len()).map(|at| format_ident!("part{at}", span = span)).collect();
        let stores = parts.iter().zip(&names).map(|(part, name)| self.store(part, name));
        let pattern = if is_tuple { quote!((#(#names,)*)) } else { quote!([#(#names),*]) };
        quote_spanned!(span=> { let #pattern = #value; #(#stores;)* })
    }

    pub(super) fn compound_assignment(
        &mut self,
        left: &Expr,
        right: &TokenStream,
        combine: impl Fn(&dyn ToTokens, &dyn ToTokens) -> TokenStream,
    ) -> TokenStream {
        let span = generated(span_of(left));
        let (old, operand) = (Ident::new("old", span), Ident::new("operand", span));
        let update = if let Some((indices, place)) = self.evaluated(left) {
            let (chain, new) =
                (place.chain_from(true, self.has_immutable_root(left)), combine(&old, &operand));
            quote_spanned!(span=> #indices #chain.update(|#old| #new))
        } else {
            let left = self.lowered(left);
            let new = combine(&left, &operand);
            quote_spanned!(span=> #left = #new)
        };
        quote_spanned!(span=> { let #operand = #right; #update; })
    }

    /// The method gets a copy, which is put back if it changed. If the arguments may write the
    /// element, those that are `evaluated_first` go before the call, and a method that changes the element
    /// starts from what they leave.
    pub(super) fn indexed_method_call(
        &mut self,
        receiver: &Expr,
        arguments: &[TokenStream],
        evaluated_first: Option<&[bool]>,
        call: impl Fn(TokenStream, &[TokenStream]) -> TokenStream,
    ) -> Option<TokenStream> {
        let span = generated(span_of(receiver));
        let mutable = self.root_variable(Place::of(receiver)?.root) == Some(true);
        let (mut evaluated, place) = self.evaluated(receiver)?;
        let (chain, element) = (place.chain(false), Ident::new("__element", span_of(receiver)));
        let (mut take, put_back) = if mutable {
            let target = place.chain(true);
            (
                quote_spanned!(span=> #chain.receiver_mut()),
                quote_spanned!(span=> #target.put_back(#element)),
            )
        } else {
            (quote_spanned!(span=> #chain.receiver()), quote_spanned!(span=> #element.finish()))
        };
        let mut arguments = arguments.to_vec();
        if let Some(is_evaluated) = evaluated_first {
            evaluated.extend(quote_spanned!(span=> let earlier = #take.now();));
            for (at, argument) in arguments.iter_mut().enumerate().filter(|it| is_evaluated[it.0]) {
                let name = format_ident!("argument{at}", span = generated(argument.span()));
                evaluated.extend(quote_spanned!(span=> let #name = #argument;));
                *argument = name.into_token_stream();
            }
            take.extend(quote_spanned!(span=> .after(earlier)));
        }
        let call = call(element.to_token_stream(), &arguments);
        Some(quote_spanned! {span=> ({
            #evaluated
            let mut #element = #take;
            let result = #call;
            #put_back;
            result
        })})
    }
}
