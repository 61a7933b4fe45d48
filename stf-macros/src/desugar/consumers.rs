//! The methods that use an iterator up. Each is a variable, and what a turn of the loop does to it.

use quote::{ToTokens, quote_spanned};
use syn::{Expr, ExprMethodCall, Ident, RangeLimits, Stmt};

use super::closures::{Function, Item};
use super::iterators::{ADAPTERS, Preamble};
use super::lifting::inlined;
use super::names::Resolver;
use super::template::{block_of, expression, statement, variable};
use crate::paths::{generated, requirements};
use crate::syntax::unparenthesised;

/// Each with the number of its arguments.
const CONSUMERS: [(&str, usize); 20] = [
    ("sum", 0),
    ("product", 0),
    ("count", 0),
    ("min", 0),
    ("max", 0),
    ("last", 0),
    ("next", 0),
    ("nth", 1),
    ("for_each", 1),
    ("any", 1),
    ("all", 1),
    ("find", 1),
    ("find_map", 1),
    ("position", 1),
    ("reduce", 1),
    ("min_by", 1),
    ("max_by", 1),
    ("min_by_key", 1),
    ("max_by_key", 1),
    ("fold", 2),
];

impl Resolver {
    /// What `expr` becomes, if it is a call of a method on an iterator that gives no iterator.
    pub fn consumed(&mut self, expr: &Expr) -> Option<Expr> {
        let Expr::MethodCall(call) = expr else { return None };
        if !self.is_iterator(&call.receiver) || self.is_iterator(expr) {
            return None;
        }
        let name = call.method.to_string();
        Some(match CONSUMERS.iter().find(|it| it.0 == name) {
            Some(&(_, count)) if count == call.args.len() => self.consume(&name, call),
            Some(_) => self.refuse(&call.method, format!("`{name}` has the wrong number of arguments")),
            None if name == "contains" => return self.range_contains(call),
            None if name == "len" && self.is_range(&call.receiver) => {
                expression!(call.method.span(), { _0.__range_len() }, self.resolved(&call.receiver))
            }
            None if name == "collect" => self.refuse(&call.method, "kernel code has no heap to `collect` into: make an array with `std::array::from_fn`"),
            None => {
                let all = Vec::from_iter(ADAPTERS.into_iter().chain(CONSUMERS.map(|it| it.0))).join("`, `");
                self.refuse(&call.method, format!("iterators in kernel code have no `{name}`: write a loop, or use `{all}`"))
            }
        })
    }

    /// As comparisons, which serve for floats too.
    fn range_contains(&mut self, call: &ExprMethodCall) -> Option<Expr> {
        let (Expr::Range(range), Some(item)) = (unparenthesised(&call.receiver), call.args.first())
        else {
            return None;
        };
        let (span, mut statements) = (call.method.span(), Vec::new());
        let start = self.steady(range.start.as_ref()?, &mut statements);
        let end = range.end.as_ref().map(|end| self.steady(end, &mut statements));
        let item = match unparenthesised(item) {
            Expr::Reference(borrow) => self.steady(&borrow.expr, &mut statements),
            other => self.steady(&expression!(span, { *_0 }, other.clone()), &mut statements),
        };
        let test = match (end, range.limits) {
            (None, _) => expression!(span, { _0 <= _1 }, start, item),
            (Some(end), RangeLimits::Closed(_)) => {
                expression!(span, { (_0 <= _1) & (_1 <= _2) }, start, item, end)
            }
            (Some(end), _) => expression!(span, { (_0 <= _1) & (_1 < _2) }, start, item, end),
        };
        Some(inlined(statements, expression!(span, { (_0) }, test), span))
    }

    fn consume(&mut self, name: &str, call: &ExprMethodCall) -> Expr {
        let (span, mut preamble) = (call.method.span(), Preamble::default());
        let mut iterator = self.iterator(&call.receiver, &mut preamble.before);
        if name == "nth" {
            iterator = self.skipped(iterator, &call.args[0], &mut preamble.before);
        }
        let ty = call
            .turbofish
            .as_ref()
            .map_or(quote_spanned!(generated(span)=> _), |it| it.args.to_token_stream());
        let constant = |owner: &str, function: &str| {
            let span = generated(span);
            let (requirements, [owner, function]) =
                (requirements(span), [owner, function].map(|it| Ident::new(it, span)));
            Expr::Verbatim(quote_spanned!(span=> <#ty as #requirements::#owner>::#function()))
        };
        let start = match name {
            "sum" => constant("Summand", "of_none"),
            "product" => constant("Factor", "of_none"),
            "min" => constant("Limits", "greatest"),
            "max" => constant("Limits", "least"),
            "count" => expression!(span, { 0_usize }),
            "any" => expression!(span, { false }),
            "all" => expression!(span, { true }),
            "fold" => self.resolved(&call.args[0]),
            "for_each" => expression!(span, { () }),
            _ => expression!(span, { ::core::option::Option::None }),
        };
        let total = self.state("total", start, span, &mut preamble);
        let function = call
            .args
            .last()
            .filter(|_| name != "nth")
            .map(|it| self.function(it, &mut preamble.before));
        let count = matches!(name, "min" | "max" | "position").then(|| {
            let start = if name == "position" {
                expression!(span, { 0_usize })
            } else {
                expression!(span, { false })
            };
            self.state("seen", start, span, &mut preamble)
        });
        let consumer = Consumer {
            name,
            function,
            total: variable(&total),
            seen: count.as_ref().map(variable),
            span,
        };
        let the_loop = self.for_loop(&iterator, span, &mut preamble, &mut |this, item, out| {
            consumer.take(this, item, out)
        });
        preamble.before.push(Stmt::Expr(the_loop.into(), Some(Default::default())));
        let result = match name {
            "min" | "max" => {
                expression!(span, { if #count { ::core::option::Option::Some(#total) } else { ::core::option::Option::None } })
            }
            "min_by_key" | "max_by_key" => expression!(span, {
                match #total { ::core::option::Option::Some(best) => ::core::option::Option::Some(best.1), _ => ::core::option::Option::None }
            }),
            _ => variable(&total),
        };
        let result = if matches!(result, Expr::Path(_)) {
            result
        } else {
            self.bind("result", result, span, &mut preamble.before)
        };
        inlined(preamble.before, result, span)
    }
}

struct Consumer<'a> {
    name: &'a str,
    function: Option<Function>,
    total: Expr,
    /// For `position` the number of items so far, and for `min` and `max` whether there are any.
    seen: Option<Expr>,
    span: proc_macro2::Span,
}

impl Consumer<'_> {
    fn apply(&self, resolver: &mut Resolver, items: Vec<Item>, out: &mut Vec<Stmt>) -> Expr {
        resolver.apply(
            self.function.as_ref().expect("the method takes a function"),
            items,
            self.span,
            out,
        )
    }

    fn take(&self, resolver: &mut Resolver, item: Item, out: &mut Vec<Stmt>) {
        let gives_item = !matches!(
            self.name,
            "for_each" | "fold" | "count" | "any" | "all" | "position" | "find_map"
        );
        if gives_item && item.has_alias() {
            let message = format!(
                "`{}` cannot give a `&mut` in kernel code: find its index with `iter().position(..)` or `iter().enumerate()`",
                self.name
            );
            resolver.refuse(Ident::new(self.name, self.span), message);
        }
        let (span, total, value) = (self.span, || self.total.clone(), item.clone().value());
        let seen = || self.seen.clone().expect("the method has counted");
        let some = |value| expression!(span, { ::core::option::Option::Some(_0) }, value);
        let [yes, no] = [true, false].map(|it| expression!(span, { #it }));
        let set = |place, value| statement! { span, { _0 = _1; }, place, value };
        let count = |counter| statement! { span, { _0 += 1_usize; }, counter };
        let end_if = |test, result| statement! { span, { if _0 { _1 = _2; break; } }, test, total(), result };
        // The compiler has to know the type of the total before it meets an operator or a method.
        let tie = |value| statement! { span, { let _ = [_0, _1]; }, total(), value };
        let mut apply = |items| self.apply(resolver, items, out);
        let update = match self.name {
            "sum" => vec![tie(value.clone()), statement! { span, { _0 += _1; }, total(), value }],
            "product" => {
                vec![tie(value.clone()), statement! { span, { _0 *= _1; }, total(), value }]
            }
            "count" => vec![count(total())],
            "min" | "max" => {
                let method = Ident::new(self.name, generated(span));
                let extreme = expression!(span, { _0.#method(_1) }, total(), value.clone());
                vec![tie(value), set(total(), extreme), set(seen(), yes)]
            }
            "last" => vec![set(total(), some(value))],
            "next" | "nth" => vec![end_if(yes, some(value))],
            "for_each" => vec![set(total(), apply(vec![item]))],
            "fold" => vec![set(total(), apply(vec![Item::Value(total()), item]))],
            "any" => vec![end_if(apply(vec![item]), yes)],
            "all" => vec![end_if(expression!(span, { !_0 }, apply(vec![item])), no)],
            "find" => vec![end_if(apply(vec![item.shared()]), some(value))],
            "find_map" => {
                let found = apply(vec![item]);
                vec![end_if(expression!(span, { _0.is_some() }, found.clone()), found)]
            }
            "position" => vec![end_if(apply(vec![item]), some(seen())), count(seen())],
            _ => {
                let value = match self.name.ends_with("_by_key") {
                    true => {
                        expression!(span, { (_0, _1) }, apply(vec![item.clone().shared()]), value)
                    }
                    false => value,
                };
                let (best, mut choice) = (resolver.fresh.like("best", span), Vec::new());
                let chosen = resolver.scoped(|this| {
                    self.choose(this, variable(&best), &item, value.clone(), &mut choice)
                });
                choice.push(Stmt::Expr(chosen, None));
                let chosen = expression! {
                    span, { match _0 { ::core::option::Option::Some(#best) => _1, _ => _2 } },
                    total(), block_of(choice, span), value.clone()
                };
                vec![tie(some(value)), set(total(), some(chosen))]
            }
        };
        out.extend(update);
    }

    /// What is kept of the `best` so far and a new `value`. As in Rust, of equal items the first is the least
    /// and the last the greatest.
    fn choose(
        &self,
        resolver: &mut Resolver,
        best: Expr,
        item: &Item,
        value: Expr,
        out: &mut Vec<Stmt>,
    ) -> Expr {
        let (span, pair) = (self.span, vec![item.like(best.clone()), item.clone()]);
        let is_greater = match self.name {
            "reduce" => return self.apply(resolver, pair, out),
            "min_by" | "max_by" => expression!(
                span,
                { _0.is_gt() },
                self.apply(resolver, pair.into_iter().map(Item::shared).collect(), out)
            ),
            _ => expression!(span, { _0.0 > _1.0 }, best.clone(), value.clone()),
        };
        let (greater, other) =
            if self.name.starts_with("min") { (value, best) } else { (best, value) };
        expression!(span, { if _0 { _1 } else { _2 } }, is_greater, greater, other)
    }
}
