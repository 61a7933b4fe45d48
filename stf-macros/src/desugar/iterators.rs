//! A chain of iterator methods becomes one `for` loop.
//!
//! The macro sees no types, so a chain is known by its start: a range, or a call of `iter`, `iter_mut` or
//! `into_iter`. As long as its items have indices, the loop runs over those, which keeps `zip` and `enumerate`
//! plain to the analysis. After a `filter` or the like, counters take their place.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{Expr, ExprForLoop, ExprMethodCall, Ident, Stmt};

use super::closures::{Function, Item};
use super::lifting::inlined;
use super::names::{Meaning, Resolver};
use super::references::Kind;
use super::template::{block_of, expression, statement, variable};
use crate::syntax::unparenthesised;

const SOURCES: [&str; 3] = ["iter", "iter_mut", "into_iter"];

pub(super) const ADAPTERS: [&str; 13] = [
    "map",
    "filter",
    "filter_map",
    "zip",
    "enumerate",
    "rev",
    "skip",
    "take",
    "step_by",
    "take_while",
    "skip_while",
    "copied",
    "cloned",
];

/// Its expressions are resolved, and have the same value whenever they are evaluated.
#[derive(Clone)]
pub(super) struct Iter {
    form: Box<Form>,
    /// That of the method, where the loop and its checks are said to be.
    span: Span,
}

#[derive(Clone)]
enum Form {
    Range(Expr),
    /// `start..`.
    From(Expr),
    /// The elements of an array or a view.
    Items(Expr, Access),
    Map(Iter, Function),
    Copied(Iter),
    Enumerate(Iter),
    Zip(Iter, Iter),
    /// The expression is the length of the iterator.
    Rev(Iter, Expr),
    Skip(Iter, Expr),
    Take(Iter, Expr),
    StepBy(Iter, Expr),
    Filter(Iter, Function),
    FilterMap(Iter, Function),
    TakeWhile(Iter, Function),
    SkipWhile(Iter, Function),
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// Of anything that `for` takes, unless it has to be indexed.
    Any,
    Value,
    Shared,
    Mutable,
}

enum Length {
    Of(Expr),
    Endless,
}

/// Adds the code for one item.
pub(super) type Turn<'a> = &'a mut dyn FnMut(&mut Resolver, Item, &mut Vec<Stmt>);

/// What goes before a loop, and at the start of each of its turns.
#[derive(Default)]
pub(super) struct Preamble {
    pub before: Vec<Stmt>,
    each_turn: Vec<Stmt>,
}

impl Iter {
    fn new(form: Form, span: Span) -> Self {
        Self { form: form.into(), span }
    }

    /// `None` if its items have no indices.
    fn len(&self) -> Option<Length> {
        let span = self.span;
        let of = |inner: &Self, change: &dyn Fn(Expr) -> Expr| match inner.len()? {
            Length::Of(len) => Some(Length::Of(change(len))),
            Length::Endless => Some(Length::Endless),
        };
        let least = |one: Length, other: Length| match (one, other) {
            (Length::Of(one), Length::Of(other)) => {
                Length::Of(expression!(span, { _0.min(_1) }, one, other))
            }
            (Length::Endless, only) | (only, Length::Endless) => only,
        };
        match &*self.form {
            Form::Range(range) => {
                Some(Length::Of(expression!(span, { (_0).__range_len() }, range.clone())))
            }
            Form::From(_) => Some(Length::Endless),
            Form::Items(items, _) => {
                Some(Length::Of(expression!(span, { _0.len() }, items.clone())))
            }
            Form::Map(inner, _) | Form::Copied(inner) | Form::Enumerate(inner) => inner.len(),
            Form::Zip(first, second) => Some(least(first.len()?, second.len()?)),
            Form::Rev(_, len) => Some(Length::Of(len.clone())),
            Form::Take(inner, count) => Some(least(inner.len()?, Length::Of(count.clone()))),
            // A closure is called for the items that these pass over too.
            Form::Skip(inner, _) | Form::StepBy(inner, _) if inner.calls(&|_| true) => None,
            Form::Skip(inner, count) => {
                of(inner, &|len| expression!(span, { _0.saturating_sub(_1) }, len, count.clone()))
            }
            Form::StepBy(inner, step) => of(inner, &|len| steps_in(len, step, span)),
            Form::Filter(..) | Form::FilterMap(..) | Form::TakeWhile(..) | Form::SkipWhile(..) => {
                None
            }
        }
    }

    /// Whether it calls a function that passes the test.
    fn calls(&self, test: &dyn Fn(&Function) -> bool) -> bool {
        match &*self.form {
            Form::Range(_) | Form::From(_) | Form::Items(..) => false,
            Form::Zip(first, second) => first.calls(test) || second.calls(test),
            Form::Copied(inner)
            | Form::Enumerate(inner)
            | Form::Rev(inner, _)
            | Form::Skip(inner, _)
            | Form::Take(inner, _)
            | Form::StepBy(inner, _) => inner.calls(test),
            Form::Map(inner, function)
            | Form::Filter(inner, function)
            | Form::FilterMap(inner, function)
            | Form::TakeWhile(inner, function)
            | Form::SkipWhile(inner, function) => test(function) || inner.calls(test),
        }
    }
}

/// The length of `(0..len).step_by(step)`, which fails as that does if the step is 0.
fn steps_in(len: Expr, step: &Expr, span: Span) -> Expr {
    let step_by = Ident::new("step_by", span);
    expression!(span, { (0_usize.._0).#step_by(_1).__range_len() }, len, step.clone())
}

impl Resolver {
    /// Whether it is one of the iterators that are values: a range with both ends, and `rev` and `step_by` of one.
    pub fn is_range(&self, expr: &Expr) -> bool {
        match unparenthesised(expr) {
            Expr::Range(range) => range.end.is_some(),
            Expr::MethodCall(call) => {
                (call.method == "rev" || call.method == "step_by") && self.is_range(&call.receiver)
            }
            other => {
                matches!(self.meaning(other), Some(Meaning::Variable { kind: Kind::Range, .. }))
            }
        }
    }

    pub fn is_iterator(&self, expr: &Expr) -> bool {
        match unparenthesised(expr) {
            Expr::MethodCall(call) if SOURCES.iter().any(|name| call.method == name) => {
                call.args.is_empty()
            }
            Expr::MethodCall(call) => {
                ADAPTERS.iter().any(|name| call.method == name) && self.is_iterator(&call.receiver)
            }
            Expr::Range(_) => true,
            other => {
                self.is_range(other) || matches!(self.meaning(other), Some(Meaning::Iterator(_)))
            }
        }
    }

    /// The iterator that `expr` is or turns into. What that evaluates at once is added to `out`.
    pub fn iterator(&mut self, expr: &Expr, out: &mut Vec<Stmt>) -> Iter {
        let (expr, span) = (unparenthesised(expr), expr.span());
        let form = match (expr, self.meaning(expr).cloned()) {
            (Expr::MethodCall(call), _) if self.is_iterator(expr) => {
                return self.adapted(call, out);
            }
            (Expr::Range(range), _) => {
                let mut range = range.clone();
                range
                    .start
                    .iter_mut()
                    .chain(&mut range.end)
                    .for_each(|end| **end = self.steady(end, out));
                match &range.start {
                    Some(start) if range.end.is_none() => Form::From((**start).clone()),
                    _ => Form::Range(range.into()),
                }
            }
            (_, Some(Meaning::Iterator(only))) => match only.take() {
                Some(iterator) => return iterator,
                None => {
                    Form::Range(self.refuse(expr, "this iterator has been used up: write it again"))
                }
            },
            (_, Some(Meaning::Place(place))) => Form::Items((*place).clone(), Access::Mutable),
            _ if self.is_range(expr) => Form::Range(self.resolved(expr)),
            (Expr::Reference(borrow), _) if borrow.mutability.is_some() => {
                Form::Items(self.steady_place(expr, out), Access::Mutable)
            }
            _ if matches!(self.kind(expr), Kind::Erased | Kind::Reference) => {
                Form::Items(self.steady_place(expr, out), Access::Shared)
            }
            _ => {
                let access =
                    if self.kind(expr) == Kind::View { Access::Value } else { Access::Any };
                Form::Items(self.steady(expr, out), access)
            }
        };
        Iter::new(form, span)
    }

    fn adapted(&mut self, call: &ExprMethodCall, out: &mut Vec<Stmt>) -> Iter {
        let (name, span) = (call.method.to_string(), call.method.span());
        match &*name {
            "iter" => {
                return Iter::new(
                    Form::Items(self.steady_place(&call.receiver, out), Access::Shared),
                    span,
                );
            }
            "iter_mut" => {
                return Iter::new(
                    Form::Items(self.steady_place(&call.receiver, out), Access::Mutable),
                    span,
                );
            }
            _ => {}
        }
        let inner = self.iterator(&call.receiver, out);
        let form = match (&*name, &Vec::from_iter(&call.args)[..]) {
            ("into_iter", []) => return inner,
            ("rev", []) => return self.reversed(inner, &call.method, out),
            ("copied" | "cloned", []) => Form::Copied(inner),
            ("enumerate", []) => Form::Enumerate(inner),
            ("zip", [other]) => {
                let other = self.iterator(other, out);
                if inner.len().is_none() && other.len().is_none() {
                    self.refuse(&call.method, "kernel code cannot `zip` two iterators that both leave items out: filter the pairs instead");
                }
                Form::Zip(inner, other)
            }
            ("skip", [count]) => Form::Skip(inner, self.count(count, out)),
            ("take", [count]) => Form::Take(inner, self.count(count, out)),
            ("step_by", [step]) => match (*inner.form.clone(), self.count(step, out)) {
                (Form::Range(range), step) => {
                    let method = &call.method;
                    Form::Range(expression!(span, { (_0).#method(_1) }, range, step))
                }
                (_, step) => {
                    // Without indices nothing else would find a step of 0.
                    out.push(statement!(
                        span,
                        {
                            let _ = _0;
                        },
                        steps_in(expression!(span, { 0_usize }), &step, span)
                    ));
                    Form::StepBy(inner, step)
                }
            },
            ("map", [change]) => Form::Map(inner, self.function(change, out)),
            ("filter", [test]) => Form::Filter(inner, self.function(test, out)),
            ("filter_map", [change]) => Form::FilterMap(inner, self.function(change, out)),
            ("take_while", [test]) => Form::TakeWhile(inner, self.function(test, out)),
            ("skip_while", [test]) => Form::SkipWhile(inner, self.function(test, out)),
            _ => Form::Range(
                self.refuse(&call.method, format!("`{name}` has the wrong number of arguments")),
            ),
        };
        Iter::new(form, span)
    }

    pub fn count(&mut self, count: &Expr, out: &mut Vec<Stmt>) -> Expr {
        let (name, value) = (self.fresh.like("count", count.span()), self.resolved(count));
        out.push(statement!(count.span(), { let #name: usize = _0; }, value));
        variable(&name)
    }

    pub fn skipped(&mut self, inner: Iter, count: &Expr, out: &mut Vec<Stmt>) -> Iter {
        Iter::new(Form::Skip(inner, self.count(count, out)), count.span())
    }

    fn reversed(&mut self, inner: Iter, method: &Ident, out: &mut Vec<Stmt>) -> Iter {
        let form = match (*inner.form.clone(), inner.len()) {
            (Form::Range(range), _) => {
                Form::Range(expression!(inner.span, { (_0).#method() }, range))
            }
            (Form::Map(inner, change), _) => Form::Map(self.reversed(inner, method, out), change),
            (Form::Copied(inner), _) => Form::Copied(self.reversed(inner, method, out)),
            (Form::Filter(inner, test), _) => Form::Filter(self.reversed(inner, method, out), test),
            (Form::FilterMap(inner, change), _) => {
                Form::FilterMap(self.reversed(inner, method, out), change)
            }
            // Rust would call it for the items that `take` or `zip` cuts off, too.
            _ if inner.calls(&Function::may_have_state) => Form::Range(self.refuse(
                method,
                "a closure before this may have state: put `rev` before that closure",
            )),
            (_, Some(Length::Of(len))) => {
                Form::Rev(inner.clone(), self.bind("len", len, method.span(), out))
            }
            _ => {
                Form::Range(self.refuse(
                    method,
                    "this iterator has no known end to start from: put `rev` earlier",
                ))
            }
        };
        Iter::new(form, inner.span)
    }

    /// The item at an index below the length, which is a variable.
    fn item_at(&mut self, iterator: &Iter, at: Expr, out: &mut Vec<Stmt>) -> Item {
        let span = iterator.span;
        let (inner, at) = match &*iterator.form {
            Form::Range(range) => {
                let item = expression!(span, { (_0).__range_item(_1) }, range.clone(), at);
                return Item::Value(self.bind("item", item, span, out));
            }
            Form::From(start) => {
                let item = expression!(span, { (_0.._0).__range_item(_1) }, start.clone(), at);
                return Item::Value(self.bind("item", item, span, out));
            }
            Form::Items(items, access) => {
                let (expr, index) = (items.clone().into(), at.into());
                let place = syn::ExprIndex {
                    attrs: Vec::new(),
                    expr,
                    bracket_token: syn::token::Bracket(span),
                    index,
                }
                .into();
                return match access {
                    Access::Mutable => Item::Place(place),
                    Access::Shared => Item::Value(self.bind("item", place, span, out)).shared(),
                    Access::Any | Access::Value => Item::Value(self.bind("item", place, span, out)),
                };
            }
            Form::Map(inner, change) => {
                let item = self.item_at(inner, at, out);
                return Item::Value(self.apply(change, vec![item], span, out));
            }
            Form::Copied(inner) => return Item::Value(self.item_at(inner, at, out).value()),
            Form::Enumerate(inner) => {
                return Item::Tuple(vec![Item::Value(at.clone()), self.item_at(inner, at, out)]);
            }
            Form::Zip(first, second) => {
                return Item::Tuple(vec![
                    self.item_at(first, at.clone(), out),
                    self.item_at(second, at, out),
                ]);
            }
            Form::Take(inner, _) => return self.item_at(inner, at, out),
            Form::Rev(inner, len) => {
                (inner, expression!(span, { _0 - 1_usize - _1 }, len.clone(), at))
            }
            Form::Skip(inner, count) => (inner, expression!(span, { _0 + _1 }, at, count.clone())),
            Form::StepBy(inner, step) => (inner, expression!(span, { _0 * _1 }, at, step.clone())),
            _ => unreachable!("the others have no indices"),
        };
        let at = self.bind("at", at, span, out);
        self.item_at(inner, at, out)
    }

    /// A mutable variable that is declared before the loop.
    pub fn state(&mut self, like: &str, value: Expr, span: Span, preamble: &mut Preamble) -> Ident {
        let name = self.fresh.like(like, span);
        preamble.before.push(statement!(span, { let mut #name = _0; }, value));
        name
    }

    /// The code for one item, as a block.
    fn nested(&mut self, item: Item, turn: Turn<'_>, span: Span) -> Expr {
        let mut statements = Vec::new();
        self.scoped(|this| turn(this, item, &mut statements));
        block_of(statements, span)
    }

    /// The loop, whose keyword has the span `keyword`.
    pub fn for_loop(
        &mut self,
        iterator: &Iter,
        keyword: Span,
        preamble: &mut Preamble,
        turn: Turn<'_>,
    ) -> ExprForLoop {
        let mut the_loop = self.loop_over(iterator, preamble, turn);
        the_loop.body.stmts.splice(..0, preamble.each_turn.drain(..));
        ExprForLoop { for_token: syn::Token![for](keyword), ..the_loop }
    }

    fn loop_over(
        &mut self,
        iterator: &Iter,
        preamble: &mut Preamble,
        turn: Turn<'_>,
    ) -> ExprForLoop {
        let (span, item) = (iterator.span, self.fresh.like("item", iterator.span));
        let (over, body) = match (&*iterator.form, iterator.len()) {
            (Form::Range(over) | Form::Items(over, Access::Any), _) => {
                (over.clone(), self.nested(Item::Value(variable(&item)), turn, span))
            }
            (Form::Map(inner, change), _) => {
                return self.loop_over(inner, preamble, &mut |this, item, out| {
                    let changed = this.apply(change, vec![item], span, out);
                    turn(this, Item::Value(changed), out);
                });
            }
            (_, Some(len)) => {
                let end =
                    if let Length::Of(len) = len { len } else { expression!(span, { usize::MAX }) };
                let body = self.nested(
                    Item::Value(variable(&item)),
                    &mut |this, at, out| {
                        let item = this.item_at(iterator, at.value(), out);
                        turn(this, item, out);
                    },
                    span,
                );
                (expression!(span, { 0_usize.._0 }, end), body)
            }
            (_, None) => return self.loop_without_indices(iterator, preamble, turn),
        };
        let Expr::ForLoop(the_loop) = expression!(span, { for #item in _0 { _1 } }, over, body)
        else {
            unreachable!("it is a loop")
        };
        the_loop
    }

    fn loop_without_indices(
        &mut self,
        iterator: &Iter,
        preamble: &mut Preamble,
        turn: Turn<'_>,
    ) -> ExprForLoop {
        let (span, form) = (iterator.span, &*iterator.form);
        let counts = matches!(
            form,
            Form::Enumerate(_) | Form::Zip(..) | Form::Skip(..) | Form::Take(..) | Form::StepBy(..)
        );
        let state = match form {
            _ if counts => self.state("count", expression!(span, { 0_usize }), span, preamble),
            Form::SkipWhile(..) => self.state("skips", expression!(span, { true }), span, preamble),
            _ => self.fresh.like("found", span),
        };
        let inner = match form {
            Form::Zip(first, second) => match first.len() {
                None => first,
                Some(Length::Endless) => second,
                // Once the first has ended, the second is not asked for an item.
                Some(Length::Of(len)) => {
                    preamble.each_turn.push(statement!(span, { if #state == _0 { break; } }, len));
                    second
                }
            },
            Form::Take(inner, count) => {
                // As in Rust, no item is made after the last that is taken.
                preamble
                    .each_turn
                    .push(statement!(span, { if #state == _0 { break; } }, count.clone()));
                inner
            }
            Form::Copied(inner)
            | Form::Enumerate(inner)
            | Form::Skip(inner, _)
            | Form::StepBy(inner, _)
            | Form::Filter(inner, _)
            | Form::FilterMap(inner, _)
            | Form::TakeWhile(inner, _)
            | Form::SkipWhile(inner, _) => inner,
            _ => unreachable!("the others have indices"),
        };
        self.loop_over(inner, preamble, &mut |this, item, out| {
            let at = counts.then(|| this.bind("at", variable(&state), span, out));
            out.extend(counts.then(|| statement!(span, { #state += 1_usize; })));
            let (at, shared) = (at.unwrap_or_else(|| variable(&state)), vec![item.clone().shared()]);
            let passes = match form {
                Form::Copied(_) => return turn(this, Item::Value(item.value()), out),
                Form::Take(..) => return turn(this, item, out),
                Form::Enumerate(_) => return turn(this, Item::Tuple(vec![Item::Value(at), item]), out),
                Form::Zip(first, second) => {
                    let other = if first.len().is_none() { second } else { first };
                    if let Some(Length::Of(len)) = other.len() {
                        out.push(statement!(span, { if _0 >= _1 { break; } }, at.clone(), len));
                    }
                    let mut pair = vec![item, this.item_at(other, at, out)];
                    pair.rotate_left(usize::from(first.len().is_some()));
                    return turn(this, Item::Tuple(pair), out);
                }
                Form::FilterMap(_, change) => {
                    let found = this.apply(change, vec![item], span, out);
                    let rest = this.nested(Item::Value(variable(&state)), turn, span);
                    return out.push(statement!(span, { match _0 { ::core::option::Option::Some(#state) => _1, _ => {} } }, found, rest));
                }
                Form::TakeWhile(_, test) => {
                    let passes = this.apply(test, shared, span, out);
                    out.push(statement!(span, { if !_0 { break; } }, passes));
                    return turn(this, item, out);
                }
                Form::SkipWhile(_, test) => {
                    let update = this.nested(item.clone(), &mut |this, _, out| {
                        let skips = this.apply(test, shared.clone(), span, out);
                        out.push(statement!(span, { #state = _0; }, skips));
                    }, span);
                    out.push(statement!(span, { if #state { _0 } }, update));
                    expression!(span, { !#state })
                }
                Form::Skip(_, count) => expression!(span, { _0 >= _1 }, at, count.clone()),
                Form::StepBy(_, step) => expression!(span, { _0 % _1 == 0_usize }, at, step.clone()),
                Form::Filter(_, test) => this.apply(test, shared, span, out),
                _ => unreachable!("the others have indices"),
            };
            let rest = this.nested(item, turn, span);
            out.push(statement!(span, { if _0 { _1 } }, passes, rest));
        })
    }

    /// What a `for` loop becomes, if it runs over an iterator or a view.
    pub fn loop_over_iterator(&mut self, it: &ExprForLoop) -> Option<Expr> {
        let is_indexed = matches!(self.kind(&it.expr), Kind::View | Kind::Erased | Kind::Reference);
        if self.is_range(&it.expr)
            || !(is_indexed || self.is_alias(&it.expr) || self.is_iterator(&it.expr))
        {
            return None;
        }
        let mut preamble = Preamble::default();
        let iterator = self.iterator(&it.expr, &mut preamble.before);
        let the_loop =
            self.for_loop(&iterator, it.for_token.span, &mut preamble, &mut |this, item, out| {
                // The pattern's names must not hide those that a later part of the item is made of.
                this.renames |= matches!(item, Item::Tuple(_));
                this.bind_item(&it.pat, item, out);
                this.statements(it.body.stmts.clone(), out);
            });
        let the_loop = ExprForLoop { attrs: it.attrs.clone(), label: it.label.clone(), ..the_loop };
        Some(inlined(preamble.before, the_loop.into(), it.for_token.span))
    }
}
