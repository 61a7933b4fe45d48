//! `for` loops. In one over `start..end`, a read at the loop's variable is checked once, against
//! `end`. It keeps its own check for the case that this fails, so a fault comes at the same turn.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Expr, ExprForLoop, Ident, Pat, RangeLimits};

use super::continues::join_turns;
use super::{Lowering, Purpose};
use crate::loops::Treatment;
use crate::paths::{generated, private};
use crate::syntax::{Place, field_base, has_items, plain_name, unparenthesised};
use crate::witness::span_of;

pub struct RangeLoop {
    /// Of its variable, in the scopes.
    position: usize,
    /// What that indexes.
    indexed: Vec<TokenStream>,
}

impl RangeLoop {
    fn flag(&self) -> Ident {
        format_ident!("covered{}", self.position, span = Span::mixed_site())
    }
}

impl Lowering {
    pub(super) fn for_loop(&mut self, it: &mut ExprForLoop) {
        let span = generated(span_of(&it.expr));
        let (private, mut iterable, mark) =
            (private(span), self.lowered(&it.expr), self.scopes.mark());
        if let (Some(Treatment::Gang(variables)), Purpose::Running) =
            (Treatment::take(&mut it.attrs), self.purpose)
        {
            let range = Ident::new("__range", Span::mixed_site());
            let gang = self.join_gang(&it.clone().into(), variables, Some(&range));
            iterable = quote_spanned!(span=> { let mut #range = #iterable; #gang #range });
        }
        if self.purpose == Purpose::Running {
            join_turns(it);
        }
        let is_span = matches!(unparenthesised(&it.expr), Expr::Range(range) if matches!(range.limits, RangeLimits::HalfOpen(_)));
        let is_candidate = is_span && plain_name(&it.pat).is_some() && !has_items(&it.body);
        self.range_loops
            .extend(is_candidate.then(|| RangeLoop { position: mark, indexed: Vec::new() }));
        self.scopes.declare(&it.pat);
        self.visit_block_mut(&mut it.body);
        self.scopes.leave(mark);

        let own = self.range_loops.pop_if(|_| is_candidate).filter(|own| !own.indexed.is_empty());
        let Some(own) = own else {
            return *it.expr = Expr::Verbatim(quote_spanned!(span=> #private::iterate(#iterable)));
        };
        let (pattern, flag, indexed) = (&it.pat, own.flag(), own.indexed);
        *it.pat = Pat::Verbatim(quote!((#pattern, #flag)));
        *it.expr = Expr::Verbatim(quote_spanned! {span=>
            #private::iterate_covered(#iterable, #[inline(always)] |end| #(#indexed.__reaches(end))&*)
        });
    }

    /// What stands for the lowered `root` of a read, if an enclosing loop can check its index.
    pub(super) fn covered_root(&mut self, place: &Place<&Expr, &Expr>) -> Option<TokenStream> {
        let index = self.scopes.steady_position(unparenthesised(place.indices().next()?))?;
        let base = field_base(place.root);
        let is_steady = self.scopes.steady_position(base)? < index;
        let root = self.lowered(place.root);
        let own = self.range_loops.iter_mut().find(|it| it.position == index && is_steady)?;
        own.indexed.push(root.clone());
        let flag = own.flag();
        Some(quote_spanned!(generated(span_of(place.root))=> #root.__covered(#flag)))
    }
}
