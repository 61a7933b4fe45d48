//! Closures. One that is an argument stays a closure, and any other is inlined at each call.

use std::mem;
use std::rc::Rc;

use proc_macro2::Span;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprClosure, ExprMethodCall, Ident, Member, Pat, ReturnType, Stmt, Token};

use super::lifting::inlined;
use super::names::{Binding, Meaning, Resolver};
use super::references::{ALIAS_AS_VALUE, Kind, erase_references, referent};
use super::template::{block_of, expression, statement, variable};
use crate::split::{Walk, contains};
use crate::syntax::{has_items, is_capitalised, name_of, ungrouped, unparenthesised};

/// Closures that call each other can double the code at each step.
const MAX_INLININGS: usize = 2000;

/// What a call of a parameter that is a closure becomes: `f.__call(x)`.
const CALL: &str = "__call";

/// The functions of `core` that take a function of one argument last.
const TAKE_A_FUNCTION: [&str; 7] =
    ["map", "map_or", "and_then", "filter", "is_some_and", "is_none_or", "from_fn"];

pub fn is_closure_call(call: &ExprMethodCall) -> bool {
    call.method == CALL
}

pub(super) struct Closure {
    syntax: ExprClosure,
    /// What its body sees.
    scope: Vec<Binding>,
    /// For each parameter without a type, a variable of no size that gives it one type in all calls.
    ties: Vec<Option<Ident>>,
}

/// What an iterator's method is given.
#[derive(Clone)]
pub(super) enum Function {
    Closure(Rc<Closure>),
    /// A function's path, or a parameter that is a closure.
    Named {
        callee: Rc<Expr>,
        is_parameter: bool,
    },
}

impl Function {
    /// Whether it matters how often it is called.
    pub fn may_have_state(&self) -> bool {
        match self {
            Self::Closure(closure) => captured(&closure.syntax, &closure.scope)
                .any(|it| !matches!(it, Meaning::Variable { is_mutable: false, .. })),
            Self::Named { is_parameter, .. } => *is_parameter,
        }
    }
}

/// What the names in a closure may mean outside it.
fn captured<'a>(closure: &ExprClosure, scope: &'a [Binding]) -> impl Iterator<Item = &'a Meaning> {
    scope.iter().filter(|it| mentions(closure, &it.name)).map(|it| &it.meaning)
}

fn mentions(closure: &ExprClosure, name: &Ident) -> bool {
    contains(&closure.body, |part| name_of(part) == Some(name))
}

/// An argument of inlined code, as a resolved expression without effects.
#[derive(Clone)]
pub(super) enum Item {
    Value(Expr),
    /// An erased reference.
    Shared(Box<Item>),
    /// A `&mut`.
    Place(Expr),
    /// A value that may be a reference.
    Unsure(Expr),
    Tuple(Vec<Item>),
}

impl Item {
    pub fn shared(self) -> Self {
        Self::Shared(self.into())
    }

    pub fn value(self) -> Expr {
        match self {
            Self::Value(value) | Self::Place(value) => value,
            Self::Shared(item) => item.value(),
            Self::Unsure(value) => referent(value),
            Self::Tuple(items) => {
                let mut tuple: syn::ExprTuple = syn::parse_quote!(());
                tuple.elems.extend(items.into_iter().map(Self::value));
                tuple.into()
            }
        }
    }

    /// Whether it has a `&mut` in it, for which a copy would not do.
    pub fn has_alias(&self) -> bool {
        match self {
            Self::Place(_) => true,
            Self::Tuple(items) => items.iter().any(Self::has_alias),
            _ => false,
        }
    }

    /// The same kind of reference, to another value.
    pub fn like(&self, value: Expr) -> Self {
        if let Self::Shared(_) = self { Self::Value(value).shared() } else { Self::Value(value) }
    }

    fn argument(self, span: Span) -> Expr {
        match self {
            Self::Shared(item) => expression!(span, { &_0 }, item.value()),
            Self::Place(place) => expression!(span, { &mut _0 }, place),
            Self::Unsure(value) => value,
            other => other.value(),
        }
    }
}

impl Resolver {
    /// The closure that a `let` binds.
    pub fn closure(&mut self, syntax: &ExprClosure, out: &mut Vec<Stmt>) -> Rc<Closure> {
        let span = syntax.or1_token.span;
        let mut tie = || {
            let name = self.fresh.like("tie", span);
            out.push(statement!(span, { let #name = []; }));
            self.ties.insert(name.clone(), 0);
            name
        };
        let ties =
            syntax.inputs.iter().map(|it| (!matches!(it, Pat::Type(_))).then(&mut tie)).collect();
        Rc::new(Closure { ties, ..self.capture(syntax, out) })
    }

    /// Removes the ties that fewer than two calls use.
    pub fn remove_idle_ties(&self, body: &mut syn::Block) {
        struct Removal<'a>(&'a Resolver);

        impl VisitMut for Removal<'_> {
            fn visit_block_mut(&mut self, block: &mut syn::Block) {
                block.stmts.retain(|statement| {
                    let Stmt::Local(local) = statement else { return true };
                    let tie = match (&local.pat, local.init.as_ref().map(|it| &*it.expr)) {
                        (Pat::Ident(declared), _) => Some(&declared.ident),
                        (_, Some(Expr::Array(pair))) => pair.elems.first().and_then(name_of),
                        _ => None,
                    };
                    tie.and_then(|it| self.0.ties.get(it)).is_none_or(|&uses| uses > 1)
                });
                visit_mut::visit_block_mut(self, block);
            }
        }

        Removal(self).visit_block_mut(body);
    }

    /// A `move` closure gets copies of the variables that can change.
    fn capture(&mut self, syntax: &ExprClosure, out: &mut Vec<Stmt>) -> Closure {
        let (mut scope, mut used) = (self.scope.clone(), Vec::new());
        if syntax.capture.is_some() {
            Walk(|part| used.extend(name_of(part))).visit_expr(&syntax.body);
        }
        for binding in &mut scope {
            let is_visible = |it: &Ident| {
                matches!((self.meaning(&variable(it)), &binding.meaning),
                (Some(Meaning::Variable { name: found, .. }), Meaning::Variable { name, .. }) if found == name)
            };
            if used.iter().any(|it| **it == binding.name && is_visible(it))
                && let Meaning::Variable {
                    name,
                    is_mutable: true,
                    kind: Kind::Value | Kind::View | Kind::Unsure,
                } = &mut binding.meaning
            {
                let copy = self.fresh.like("moved", name.span());
                out.push(statement!(name.span(), { let mut #copy = #name; }));
                *name = copy;
            }
        }
        Closure { syntax: syntax.clone(), scope, ties: Vec::new() }
    }

    /// What a use of `closure` by value gets. A `move` closure's state goes with it, and the original keeps its own.
    pub fn copied(&mut self, closure: Rc<Closure>, out: &mut Vec<Stmt>) -> Rc<Closure> {
        let outer = mem::replace(&mut self.scope, closure.scope.clone());
        let copy = Closure { ties: closure.ties.clone(), ..self.capture(&closure.syntax, out) };
        self.scope = outer;
        copy.into()
    }

    pub fn is_used_by_closure(&self, name: &Ident) -> bool {
        self.scope
            .iter()
            .any(|it| matches!(&it.meaning, Meaning::Closure(it) if mentions(&it.syntax, name)))
    }

    pub fn function(&mut self, argument: &Expr, out: &mut Vec<Stmt>) -> Function {
        let (argument, is_borrowed) = match unparenthesised(argument) {
            Expr::Reference(borrow) => (unparenthesised(&borrow.expr), true),
            other => (other, false),
        };
        match (argument, self.meaning(argument).cloned()) {
            (Expr::Closure(syntax), _) => Function::Closure(self.capture(syntax, out).into()),
            (_, Some(Meaning::Closure(closure))) if is_borrowed => Function::Closure(closure),
            (_, Some(Meaning::Closure(closure))) => Function::Closure(self.copied(closure, out)),
            (Expr::Path(_), meaning) => Function::Named {
                callee: self.resolved(argument).into(),
                is_parameter: meaning.is_some(),
            },
            _ => {
                let callee =
                    self.refuse(argument, "expected a closure, or the name of a function").into();
                Function::Named { callee, is_parameter: false }
            }
        }
    }

    /// Adds the statements of a call, and returns the variable that has its result.
    pub fn apply(
        &mut self,
        function: &Function,
        items: Vec<Item>,
        span: Span,
        out: &mut Vec<Stmt>,
    ) -> Expr {
        let result = match function {
            Function::Closure(closure) => return self.inline(closure, items, span, out),
            Function::Named { callee, is_parameter } => {
                let arguments = items.into_iter().map(|item| item.argument(span)).collect();
                if *is_parameter {
                    closure_call((**callee).clone(), arguments, span)
                } else {
                    let func = Box::new((**callee).clone());
                    syn::ExprCall {
                        attrs: Vec::new(),
                        func,
                        paren_token: syn::token::Paren(span),
                        args: arguments,
                    }
                    .into()
                }
            }
        };
        self.bind("result", result, span, out)
    }

    fn inline(
        &mut self,
        closure: &Closure,
        items: Vec<Item>,
        span: Span,
        out: &mut Vec<Stmt>,
    ) -> Expr {
        let ExprClosure { inputs, output, body, or1_token, or2_token, .. } = &closure.syntax;
        self.inlinings += 1;
        if self.inlinings > MAX_INLININGS {
            let message = format!(
                "this function calls its closures at over {MAX_INLININGS} places: make one a `#[device]` function"
            );
            return self.refuse(or1_token, message);
        }
        if inputs.len() != items.len() {
            let message = format!(
                "this closure has {} parameters, but is given {}",
                inputs.len(),
                items.len()
            );
            return self.refuse(quote::quote!(#or1_token #inputs #or2_token), message);
        }
        for (tie, item) in
            closure.ties.iter().zip(&items).filter_map(|(tie, item)| Some((tie.as_ref()?, item)))
        {
            *self.ties.entry(tie.clone()).or_default() += 1;
            out.push(statement!(span, { let _ = [#tie, [_0; 0]]; }, item.clone().value()));
        }
        let outer = (
            mem::replace(&mut self.scope, closure.scope.clone()),
            mem::replace(&mut self.renames, true),
        );
        inputs.iter().zip(items).for_each(|(pattern, item)| self.bind_item(pattern, item, out));
        let mut statements = match ungrouped(body) {
            Expr::Block(it) if it.label.is_none() && !has_items(&it.block) => {
                it.block.stmts.clone()
            }
            other => vec![Stmt::Expr(other.clone(), None)],
        };
        let last = statements.pop_if(|last| matches!(last, Stmt::Expr(_, None)));
        self.statements(statements, out);
        let mut value = match last {
            Some(Stmt::Expr(value, _)) => match self.item(&value, out) {
                Item::Place(_) => self.refuse(value, ALIAS_AS_VALUE),
                item => item.value(),
            },
            _ => expression!(span, { () }),
        };
        self.lift(&mut value, out);
        let result = self.fresh.like("result", span);
        out.push(match output {
            ReturnType::Type(_, ty) => statement!(span, { let #result: #ty = _0; }, value),
            ReturnType::Default => statement!(span, { let #result = _0; }, value),
        });
        (self.scope, self.renames) = outer;
        variable(&result)
    }

    /// Binds the names of a parameter's pattern, or a loop's.
    pub fn bind_item(&mut self, pattern: &Pat, item: Item, out: &mut Vec<Stmt>) {
        let is_whole = |it: &syn::PatTuple, len| {
            it.elems.len() == len && !it.elems.iter().any(|part| matches!(part, Pat::Rest(_)))
        };
        match (pattern, item) {
            (Pat::Paren(inner), item) => self.bind_item(&inner.pat, item, out),
            (Pat::Reference(inner), Item::Shared(item)) => self.bind_item(&inner.pat, *item, out),
            (Pat::Tuple(parts), Item::Tuple(items)) if is_whole(parts, items.len()) => {
                parts
                    .elems
                    .iter()
                    .zip(items)
                    .for_each(|(part, item)| self.bind_item(part, item, out));
            }
            (Pat::Tuple(_), Item::Shared(item)) if let Item::Tuple(items) = *item.clone() => {
                self.bind_item(
                    pattern,
                    Item::Tuple(items.into_iter().map(Item::shared).collect()),
                    out,
                );
            }
            (Pat::Type(typed), item @ Item::Place(_)) => self.bind_item(&typed.pat, item, out),
            (Pat::Ident(name), Item::Place(place)) => {
                self.declare_inlined(&name.ident, Meaning::Place(place.into()))
            }
            (Pat::Wild(_), Item::Place(_)) => {}
            (Pat::Reference(inner), Item::Place(place)) => {
                self.bind_item(&inner.pat, Item::Value(place), out)
            }
            (pattern, Item::Place(place)) if let Some(fields) = fields_of(pattern) => {
                for (member, part) in fields {
                    self.bind_item(
                        part,
                        Item::Place(expression!(part.span(), { _0.#member }, place.clone())),
                        out,
                    );
                }
            }
            (_, item) if item.has_alias() => drop(self.refuse(pattern, ALIAS_AS_VALUE)),
            // It may be a `&mut` from a parameter, which looks the same.
            (Pat::Ident(name), Item::Shared(_)) if name.mutability.is_some() => {
                self.refuse(name, "this is a copy of the item: remove `mut`, and use `iter_mut()` to change the items");
            }
            (_, item) => {
                let (mut pattern, span) = (pattern.clone(), pattern.span());
                let (kind, value) = match item {
                    Item::Shared(_) => (Kind::Erased, item.value()),
                    Item::Unsure(value) => (Kind::Unsure, value),
                    _ => (Kind::Value, item.value()),
                };
                if let (Pat::Type(typed), false) = (&mut pattern, kind == Kind::Unsure) {
                    erase_references(&mut typed.ty);
                }
                self.declare(&mut pattern, kind, false);
                out.push(statement!(span, { let #pattern = _0; }, value));
            }
        }
    }

    /// Resolves an argument of inlined code. Its expression has yet to be evaluated.
    fn item(&mut self, argument: &Expr, out: &mut Vec<Stmt>) -> Item {
        match (unparenthesised(argument), self.meaning(argument), self.kind(argument)) {
            (Expr::Reference(borrow), ..) if borrow.mutability.is_some() => {
                Item::Place(self.steady_place(&borrow.expr, out))
            }
            (_, Some(Meaning::Place(place)), _) => Item::Place((**place).clone()),
            // A later argument could change the variable.
            (_, Some(Meaning::Variable { is_mutable: true, .. }), Kind::Unsure) => {
                let value = self.resolved(argument);
                Item::Unsure(self.bind("argument", value, argument.span(), out))
            }
            (Expr::Path(_), _, Kind::Reference | Kind::Unsure) => {
                Item::Unsure(self.resolved(argument))
            }
            (.., Kind::Erased) => Item::Value(self.resolved(argument)).shared(),
            _ => Item::Value(self.resolved(argument)),
        }
    }

    /// What a call of a variable becomes, if `expr` is one.
    pub fn called_closure(&mut self, expr: &Expr) -> Option<Expr> {
        let Expr::Call(call) = expr else { return None };
        let (span, mut statements) = (call.func.span(), Vec::new());
        let Meaning::Closure(closure) = self.meaning(&call.func)?.clone() else {
            let mut arguments = call.args.clone();
            arguments.iter_mut().for_each(|argument| self.argument(argument));
            return Some(closure_call(self.resolved(&call.func), arguments, span));
        };
        let mut evaluate = |argument| match self.item(argument, &mut statements) {
            Item::Shared(item) => {
                Item::Value(self.bind("argument", item.value(), span, &mut statements)).shared()
            }
            Item::Value(value) => Item::Value(self.bind("argument", value, span, &mut statements)),
            other => other,
        };
        let items = call.args.iter().map(&mut evaluate).collect();
        let result = self.inline(&closure, items, span, &mut statements);
        Some(inlined(statements, result, span))
    }

    pub fn passed_closure(&mut self, mut closure: ExprClosure) -> Expr {
        // `move` would copy the variables behind an alias or an inlined closure, which it only refers to.
        let has = |test: fn(&Meaning) -> bool| captured(&closure, &self.scope).any(test);
        let has_state = has(|it| matches!(it, Meaning::Variable { is_mutable: true, .. }));
        if has(|it| !matches!(it, Meaning::Variable { .. }))
            && let Some(keyword) = closure.capture.take()
            && has_state
        {
            let message = "this closure cannot both move a mutable variable, and use a `&mut` or another closure: remove `move`";
            return self.refuse(keyword, message);
        }
        self.scoped(|this| {
            for pattern in &mut closure.inputs {
                let is_value = matches!(pattern, Pat::Type(it) if matches!(*it.ty, syn::Type::Path(_) | syn::Type::Array(_)));
                this.declare(pattern, if is_value { Kind::Value } else { Kind::Unsure }, false);
            }
            let mut body = Vec::new();
            this.statements(vec![Stmt::Expr((*closure.body).clone(), None)], &mut body);
            *closure.body = block_of(body, closure.or1_token.span);
        });
        closure.into()
    }

    /// The closure itself, for an argument that names one.
    pub fn passed_by_name(&mut self, closure: &Closure, is_borrowed: bool) -> Expr {
        self.inlinings += 1;
        if self.inlinings > MAX_INLININGS {
            return self.refuse(
                closure.syntax.or1_token,
                "this closure is passed too often: make it a `#[device]` function",
            );
        }
        let outer = mem::replace(&mut self.scope, closure.scope.clone());
        let capture = closure.syntax.capture.filter(|_| !is_borrowed);
        let passed = self.passed_closure(ExprClosure { capture, ..closure.syntax.clone() });
        self.scope = outer;
        passed
    }

    /// Makes `map(f32::sqrt)` `map(|x| f32::sqrt(x))`, since a function is no value.
    pub fn wrap_function(&mut self, callee: &Ident, arguments: &mut Punctuated<Expr, Token![,]>) {
        let Some(last) =
            arguments.last_mut().filter(|_| TAKE_A_FUNCTION.iter().any(|name| callee == name))
        else {
            return;
        };
        let Expr::Path(path) = ungrouped(last) else { return };
        let is_function = |name: &Ident| !is_capitalised(name) || name == "Some";
        if self.meaning(last).is_none()
            && path.path.segments.last().is_some_and(|it| is_function(&it.ident))
        {
            let item = self.fresh.like("item", last.span());
            *last = expression!(last.span(), { |#item| #path(#item) });
        }
    }
}

/// The parts of a pattern for a tuple or a struct, if each has a known field.
fn fields_of(pattern: &Pat) -> Option<Vec<(Member, &Pat)>> {
    let parts = match pattern {
        Pat::Struct(it) => {
            return Some(it.fields.iter().map(|it| (it.member.clone(), &*it.pat)).collect());
        }
        Pat::Tuple(it) => &it.elems,
        Pat::TupleStruct(it) => &it.elems,
        _ => return None,
    };
    let fields = parts.iter().enumerate().map(|(at, part)| (at.into(), part));
    (!parts.iter().any(|it| matches!(it, Pat::Rest(_)))).then(|| fields.collect())
}

fn closure_call(closure: Expr, args: Punctuated<Expr, Token![,]>, span: Span) -> Expr {
    let (method, paren_token) = (Ident::new(CALL, span), syn::token::Paren(span));
    let (receiver, dot_token) = (closure.into(), Token![.](span));
    ExprMethodCall {
        attrs: Vec::new(),
        receiver,
        dot_token,
        method,
        turbofish: None,
        paren_token,
        args,
    }
    .into()
}
