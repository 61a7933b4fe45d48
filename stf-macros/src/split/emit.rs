//! Writes a plan as Rust.
//!
//! `threads` holds those that are at the current place. Code that only some take is a *region*,
//! which is left as soon as none remain.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Expr, ExprForLoop, Ident, Lifetime, Local, Pat, Stmt};

use super::checks::Covering;
use super::classes::{Class, divides_by_a_constant};
use super::effects::{Walk, contains, jump_target, own_label, variable};
use super::flatten::{Header, operands};
use super::plan::{Action, Node, Plan, Test};
use super::rename::Names;
use super::tuning::Guard;
use super::{Flavour, plain_name, statement};
use crate::lower::{Lowering, Purpose, callee, turn_counter};
use crate::paths::private;
use crate::scope::{Scopes, Variable, bindings};
use crate::syntax::unparenthesised;
use crate::twin;

pub fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

pub fn runtime() -> TokenStream {
    let private = private(Span::mixed_site());
    quote!(#private::split)
}

/// The `PerThread` that holds a variable.
pub fn storage(name: &Ident) -> Ident {
    format_ident!("{name}_each", span = Span::mixed_site())
}

macro_rules! code {
    ($($tokens:tt)*) => { quote_spanned!(Span::mixed_site()=> $($tokens)*) };
}

/// For each function, so that its frame stays small.
const MAX_ROOMS: usize = 16;

pub struct Emitter<'a> {
    pub plan: &'a Plan,
    flavour: Flavour,
    /// For code that runs once, and for code in a loop over threads.
    pub for_all: Lowering,
    for_each: Lowering,
    /// How many enclose the current place.
    regions: usize,
    rooms: Vec<Ident>,
    /// Whether the current place is reached at most once by a block.
    runs_once: bool,
    /// How many accesses have got a number from `next_site`.
    sites: usize,
}

/// The variables in `given` have their storage already. Only a kernel has none.
pub fn emit(plan: &Plan, names: &Names, given: &[Ident], flavour: Flavour) -> TokenStream {
    let variables = |in_loop: bool| {
        let variable = |(name, &class): (&Ident, &Class)| {
            let (each, is_stored) =
                (storage(name), plan.stored.contains(name) || given.contains(name));
            let (read, store) = match class {
                Class::Group(_) => (Some(code!(turn.view(#name))), None),
                Class::Share => (Some(code!(#name.of(turn))), None),
                Class::Formula(_) => (Some(code!((#name.value)(turn))), None),
                Class::Varying if is_stored => (Some(code!((*#each.at(turn)))), Some(each)),
                _ => (None, None),
            };
            let mutable = match class {
                Class::Reference { is_mutable } => is_mutable,
                _ => class == Class::Varying && names.assignable.contains(name),
            };
            let is_steady = !mutable && !names.assignable.contains(name);
            Variable {
                name: name.clone(),
                mutable,
                is_steady,
                read: read.filter(|_| in_loop),
                store,
            }
        };
        let scopes = Scopes::new(plan.classes.0.iter().map(variable).collect());
        Lowering::new(Purpose::Split, scopes, !names.lent.is_empty())
    };
    let mut emitter = Emitter {
        plan,
        flavour,
        for_all: variables(false),
        for_each: variables(true),
        regions: 0,
        rooms: Vec::new(),
        runs_once: given.is_empty(),
        sites: 0,
    };
    let own = plan.stored.iter().filter(|name| !given.contains(name)).map(storage);
    let allocate = |each| match emitter.room() {
        Some(room) => code!(let #each = cohort.variable(::core::option::Option::Some(&mut #room));),
        None => code!(let #each = cohort.variable(::core::option::Option::None);),
    };
    let allocate: TokenStream = own.map(allocate).collect();
    let (body, runtime) = (emitter.region(&plan.nodes), runtime());
    let rooms = &emitter.rooms;
    code!(#(let mut #rooms = #runtime::Room::new();)* #allocate #body)
}

impl Emitter<'_> {
    fn nodes(&mut self, nodes: &[Node]) -> TokenStream {
        nodes.iter().map(|node| self.node(node)).collect()
    }

    fn room(&mut self) -> Option<Ident> {
        let room = local(&format!("room{}", self.rooms.len()));
        let is_available = self.flavour == Flavour::Split && self.rooms.len() < MAX_ROOMS;
        self.rooms.extend(is_available.then(|| room.clone()));
        is_available.then_some(room)
    }

    /// A number for an access at the current place, if a block makes it at most once.
    pub fn next_site(&mut self) -> Option<usize> {
        self.sites += usize::from(self.runs_once);
        self.runs_once.then_some(self.sites)
    }

    /// A scratch buffer can be on the stack if no later call has to find it again.
    fn scratch(&mut self, value: &Expr) -> Option<TokenStream> {
        let call = self.plan.classes.scratch_call(value).filter(|_| self.runs_once)?;
        let (room, group) = (self.room()?, self.for_all.expression(&call.receiver));
        let (method, generics) = (twin::name(&call.method), &call.turbofish);
        Some(
            quote_spanned!(call.method.span()=> #group.#method #generics().in_room(|| (), &mut #room)),
        )
    }

    fn label(&self) -> Lifetime {
        Lifetime::new(&format!("'region{}", self.regions), Span::mixed_site())
    }

    fn region(&mut self, nodes: &[Node]) -> TokenStream {
        self.regions += 1;
        let (label, body) = (self.label(), self.nodes(nodes));
        self.regions -= 1;
        code!(#label: { if !threads.is_empty() { #body } })
    }

    fn leave_if_none_remain(&self) -> TokenStream {
        let region = self.label();
        code!(if threads.is_empty() { break #region; })
    }

    fn node(&mut self, node: &Node) -> TokenStream {
        match node {
            Node::Once(Stmt::Local(Local { pat, init: Some(init), .. })) => {
                let value = self.scratch(&init.expr).unwrap_or_else(|| self.once(&init.expr));
                code!(let #pat = #value;)
            }
            Node::Once(Stmt::Expr(expr, _)) => {
                let value = self.once(expr);
                code!(#value;)
            }
            Node::Once(item) => quote!(#item),
            Node::Define(local, class) => self.definition(local, *class),
            Node::Each(actions) => self.each(actions),
            Node::EachPoint(the_loop) => self.each_point(the_loop),
            Node::Wait { call, arguments, result } => self.wait(call, arguments, result.as_ref()),
            Node::If { test, yes, no, loses } => self.branch(test, [yes, no], *loses),
            Node::Scope { label, header, body } => {
                let outside = self.runs_once;
                self.runs_once &= matches!(header, Header::Block);
                let code = self.scope(label, header, body);
                self.runs_once = outside;
                code
            }
            Node::Jump { label, continues } if self.plan.divergent.contains(label) => {
                let (set, region) = (jumped(label, *continues), self.label());
                code!(#set.take_in(&mut threads); break #region;)
            }
            Node::Jump { label, continues: true } => code!(continue #label;),
            Node::Jump { label, .. } => code!(break #label;),
        }
    }

    fn once(&mut self, expr: &Expr) -> TokenStream {
        let value = self.for_all.expression(expr);
        if self.plan.classes.is_timeless(expr) {
            return value;
        }
        code!(cohort.once(&threads, #[inline(always)] || #value))
    }

    fn definition(&mut self, local: &Local, class: Class) -> TokenStream {
        let (pattern, runtime) = (&local.pat, runtime());
        let value = &local.init.as_ref().expect("only a value has a class").expr;
        let name = &bindings(pattern, false)[0].ident;
        match class {
            Class::Share => {
                let share = self.share(value);
                code!(let #name = #share;)
            }
            Class::Formula(formula) => {
                let bounds = if formula.is_bounded {
                    self.bounds(value)
                } else {
                    code!(#runtime::Bounds::UNKNOWN)
                };
                let trial = divides_by_a_constant(value)
                    .then(|| code!(cohort.try_out(&threads, #name.value);));
                let value = self.for_each.expression(value);
                code! {
                    let #name = #runtime::formula(
                        #[inline(always)] move |turn| { let #pattern = #value; #name },
                        #[inline(always)] move |threads| #bounds,
                    );
                    #trial
                }
            }
            _ => {
                let value = self.for_all.expression(value);
                code!(let #pattern = #value;)
            }
        }
    }

    fn share(&mut self, expr: &Expr) -> TokenStream {
        let Expr::MethodCall(call) = unparenthesised(expr) else { return quote!(#expr) };
        let (group, generics) = (self.for_all.expression(&call.receiver), &call.turbofish);
        let shape: Vec<_> = call.args.iter().map(|shape| self.for_all.expression(shape)).collect();
        let share = quote_spanned!(call.method.span()=> #group.__share #generics (#(#shape),*));
        code!(cohort.once(&threads, #[inline(always)] || #share))
    }

    /// A suspended block keeps its variables in memory, so there a loop takes copies.
    fn capture(&self) -> TokenStream {
        if self.flavour == Flavour::Suspend {
            code!(#[inline(always)] move)
        } else {
            code!(#[inline(always)])
        }
    }

    /// Binds the reference parameters that `code` uses.
    fn borrows(&self, code: &[Stmt]) -> TokenStream {
        let mut names = Vec::new();
        code.iter().for_each(|it| Walk(|expr| names.extend(variable(expr))).visit_stmt(it));
        names.sort();
        names.dedup();
        let borrow = |name: &Ident| {
            let &Class::Reference { is_mutable } = self.plan.classes.0.get(name)? else {
                return None;
            };
            let (each, mutability) = (storage(name), is_mutable.then(|| quote!(mut)));
            Some(code!(let #name = &#mutability *#each.at(turn);))
        };
        names.into_iter().filter_map(borrow).collect()
    }

    fn keep(&self, pattern: &Pat) -> TokenStream {
        let names = bindings(pattern, false).into_iter().map(|binding| binding.ident);
        let put = |name: Ident| {
            let each = storage(&name);
            code!(#each.put(turn, #name);)
        };
        names.filter(|name| self.plan.stored.contains(name)).map(put).collect()
    }

    fn each(&mut self, actions: &[Action]) -> TokenStream {
        let (private, runtime) = (private(Span::mixed_site()), runtime());
        let (mut code, mut sources, mut checks) = (TokenStream::new(), Vec::new(), Vec::new());
        for action in actions {
            code.extend(match action {
                Action::Run(Stmt::Local(Local { pat, init: None, .. })) => {
                    let keep = self.keep(pat);
                    code!(if false { let #pat = #runtime::any(); #keep })
                }
                Action::Run(source) => {
                    let lowered = self.covered(source.clone(), None, &mut checks);
                    sources.push(source.clone());
                    let keep = if let Stmt::Local(local) = source {
                        self.keep(&local.pat)
                    } else {
                        quote!()
                    };
                    quote!(#lowered #keep)
                }
                Action::Start { items, range } => {
                    sources.push(statement(range.clone()));
                    let (items, range) = (storage(items), self.for_each.expression(range));
                    code!(#items.put(turn, #private::iterate(#range));)
                }
                Action::Advance { items, pattern, has_more } => {
                    let (items, has_more, keep) =
                        (storage(items), storage(has_more), self.keep(pattern));
                    code! {
                        let next = ::core::iter::Iterator::next(&mut *#items.at(turn));
                        #has_more.put(turn, next.is_some());
                        if let ::core::option::Option::Some(#pattern) = next { #keep }
                    }
                }
            });
        }
        let classes = &self.plan.classes;
        let mut by_rows = false;
        let mut walk = Walk(|expr| {
            by_rows |= classes.group_call(expr, "coords").is_some()
                || matches!(classes.of(expr), Some(Class::Formula(it)) if it.uses_coordinates);
        });
        sources.iter().for_each(|source| walk.visit_stmt(source));
        let (capture, borrows) = (self.capture(), self.borrows(&sources));
        code!(cohort.each::<#by_rows>(
            &threads,
            #capture |turn, covered| { #borrows #code },
            #[inline(always)] |threads| true #(& #checks)*,
        );)
    }

    fn covered(
        &mut self,
        mut code: Stmt,
        point: Option<&Ident>,
        checks: &mut Vec<TokenStream>,
    ) -> TokenStream {
        let mut covering = Covering { emitter: self, point, checks: Vec::new() };
        covering.visit_stmt_mut(&mut code);
        checks.append(&mut covering.checks);
        self.for_each.statement(code)
    }

    fn each_point(&mut self, the_loop: &ExprForLoop) -> TokenStream {
        let whole = Expr::from(the_loop.clone());
        let continues =
            contains(&whole, |it| jump_target(it).is_some_and(|to| Some(to) == own_label(&whole)));
        let (mut single, point) = (the_loop.clone(), local("point"));
        *single.expr = Expr::Verbatim(quote!([#point]));
        let mut body =
            syn::ExprBlock { attrs: Vec::new(), label: None, block: the_loop.body.clone() };
        body.block.stmts.insert(0, super::binding(&the_loop.pat, Expr::Verbatim(quote!(#point))));
        let source = statement(if continues { single.into() } else { body.into() });

        let (share, mut checks) = (self.share(&the_loop.expr), Vec::new());
        let (capture, borrows) = (self.capture(), self.borrows(std::slice::from_ref(&source)));
        let code = self.covered(source, plain_name(&the_loop.pat), &mut checks);
        code!(cohort.each_point(
            &threads,
            #share,
            #capture |turn, (point, covered)| { #borrows #code },
            #[inline(always)] |threads, shape| true #(& #checks)*,
        );)
    }

    fn wait(&mut self, call: &Expr, arguments: &[Ident], result: Option<&Ident>) -> TokenStream {
        let runtime = runtime();
        let plan = self.plan;
        let pass = |name: &Ident| match plan.classes.0.get(name) {
            Some(Class::Uniform) => code!(#runtime::PerThread::same(&#name)),
            Some(Class::Group(_)) => code!(#runtime::PerThread::group(&#name)),
            _ => quote::ToTokens::into_token_stream(storage(name)),
        };
        let mut given = call.clone();
        let pass_operand = |((operand, _), name): ((&mut Expr, _), _)| match operand {
            Expr::Closure(_) => {
                let closure = self.for_all.expression(operand);
                code!(#runtime::PerThread::same(&#closure))
            }
            _ => pass(name),
        };
        let arguments: Vec<_> =
            operands(&mut given).into_iter().zip(arguments).map(pass_operand).collect();
        let result = result.map_or(
            code!(#runtime::PerThread::unused(&mut ::core::mem::MaybeUninit::uninit())),
            pass,
        );
        let context = code!(cohort, &mut threads, #result);
        let call = match call {
            Expr::MethodCall(call) => {
                let (method, generics) = (self.flavour.method(&call.method), &call.turbofish);
                let (receiver, threads) = (&arguments[0], local("threads"));
                quote_spanned!(call.method.span()=>
                    #receiver.of_first(&#threads).#method #generics (#context, #(#arguments),*))
            }
            Expr::Call(call) => {
                let function = callee(call, &self.flavour.prefix().to_string(), |name| {
                    self.flavour.function(name)
                });
                quote_spanned!(call.paren_token.span.join()=> #function(#context, #(#arguments),*))
            }
            _ => unreachable!("the body has been validated"),
        };
        let (wait, leave) = (self.flavour.wait(), self.leave_if_none_remain());
        code!(#call #wait; #leave)
    }

    fn branch(&mut self, test: &Test, [yes, no]: [&[Node]; 2], loses: bool) -> TokenStream {
        let (runtime, has_else) = (runtime(), !no.is_empty());
        let chosen = match test {
            Test::Uniform(condition) => {
                let (condition, yes, no) = (self.once(condition), self.nodes(yes), self.nodes(no));
                return code!(if (#condition) { #yes } else { #no });
            }
            Test::Guard(guard) => {
                let Guard { condition, rising, comparison, limit } = &**guard;
                let (rising, limit) = (self.bounds(rising), self.once(limit));
                let (comparison, condition) =
                    (local(comparison), self.for_each.expression(condition));
                code!(threads.guarded(
                    (#rising, #runtime::Comparison::#comparison, #runtime::Bounds::of(#limit)),
                    #[inline(always)] |turn| #condition,
                ))
            }
            Test::Varying(condition) => {
                let condition = storage(condition);
                code!(threads.such_that(#condition))
            }
        };
        let (yes, no, leave) = (self.region(yes), self.region(no), self.leave_if_none_remain());
        let rest = if loses {
            code! {
                let mut done = threads;
                threads = before.without(chosen);
                #no
                threads.take_in(&mut done);
                #leave
            }
        } else {
            let no = has_else.then(|| code!(threads = before.without(chosen); #no));
            code!(#no threads = before;)
        };
        code!({ let (before, chosen) = (threads, #chosen); threads = chosen; #yes #rest })
    }

    fn scope(&mut self, label: &Lifetime, header: &Header, body: &[Node]) -> TokenStream {
        let head = match header {
            Header::Block => quote!(),
            Header::Loop => quote!(loop),
            Header::For(over) => {
                let (private, pattern, range) =
                    (private(Span::mixed_site()), &over.0, self.once(&over.1));
                code!(for #pattern in #private::iterate(#range))
            }
        };
        // Only a block that can suspend has others to give way to.
        let may_spin = matches!(header, Header::Loop) && self.flavour == Flavour::Suspend;
        let (turns, count) =
            if may_spin { turn_counter(Span::mixed_site(), false) } else { Default::default() };
        if !self.plan.divergent.contains(label) {
            let body = self.nodes(body);
            return code!({ #turns #label: #head { #count #body } };);
        }
        let (runtime, left, continued) = (runtime(), jumped(label, false), jumped(label, true));
        let (body, leave) = (self.region(body), self.leave_if_none_remain());
        code!({
            let [mut #left, mut #continued] = [#runtime::ThreadSet::EMPTY; 2];
            #turns
            #label: #head {
                #count
                #body
                threads.take_in(&mut #continued);
                if threads.is_empty() { break #label; }
            };
            threads.take_in(&mut #left);
            #leave
        })
    }
}

/// The threads that have jumped to `label`.
fn jumped(label: &Lifetime, continues: bool) -> Ident {
    format_ident!("{}_{}", label.ident, if continues { "continued" } else { "left" })
}
