//! Takes waits and jumps out of expressions, which leaves a few kinds of step.

use std::collections::{HashMap, HashSet};
use std::mem;

use proc_macro2::{Literal, Span};
use quote::quote;
use syn::{
    BinOp, Block, Expr, ExprAssign, ExprMatch, Ident, Lifetime, Pat, PatIdent, Stmt, parse_quote,
};

use super::effects::{changes, contains, is_cut, is_pure, own_label, root, variable};
use super::rename::Names;
use super::{Obstacle, Splitting, binding, plain_name};
use crate::scope::bindings;
use crate::syntax::{Place, operator, unparenthesised};

#[derive(Clone)]
pub enum Step {
    /// It neither waits nor jumps out of itself.
    Plain(Stmt),
    /// `arguments` has a spare variable for each, the receiver included.
    Wait {
        call: Expr,
        arguments: Vec<Ident>,
        result: Option<Ident>,
    },
    If {
        condition: Expr,
        spare: Ident,
        yes: Vec<Step>,
        no: Vec<Step>,
    },
    Scope {
        label: Lifetime,
        header: Header,
        body: Vec<Step>,
    },
    Jump {
        label: Lifetime,
        continues: bool,
    },
}

#[derive(Clone)]
pub enum Header {
    Block,
    Loop,
    For(Box<(Pat, Expr)>),
}

pub struct Flattening<'a> {
    names: &'a mut Names,
    /// Where `break` puts its value.
    results: HashMap<Lifetime, Ident>,
    assigned: HashSet<Ident>,
    steps: Vec<Step>,
}

/// The steps of a block, a loop or a conditional, whose value goes to `result`.
pub fn flatten(names: &mut Names, expr: Expr, result: Option<&Ident>) -> Splitting<Vec<Step>> {
    let mut flattening =
        Flattening { names, results: HashMap::new(), assigned: HashSet::new(), steps: Vec::new() };
    flattening.nested(|this| this.structure(expr, result))
}

impl Flattening<'_> {
    fn nested(&mut self, add: impl FnOnce(&mut Self) -> Splitting<()>) -> Splitting<Vec<Step>> {
        let outer = mem::take(&mut self.steps);
        add(self)?;
        Ok(mem::replace(&mut self.steps, outer))
    }

    fn fresh(&mut self) -> Ident {
        self.names.fresh("value", Span::mixed_site())
    }

    fn block(&mut self, block: Block, result: Option<&Ident>) -> Splitting<()> {
        let has_items = block.stmts.iter().any(|statement| matches!(statement, Stmt::Item(_)));
        let body = self.nested(|this| {
            let last = block.stmts.len().saturating_sub(1);
            block.stmts.into_iter().enumerate().try_for_each(|(at, statement)| match statement {
                Stmt::Expr(expr, semicolon) => {
                    this.evaluate(expr, result.filter(|_| at == last && semicolon.is_none()))
                }
                other => this.declaration(other),
            })
        })?;
        if has_items {
            self.steps.push(Step::Scope { label: self.names.label(), header: Header::Block, body });
        } else {
            self.steps.extend(body);
        }
        Ok(())
    }

    fn declaration(&mut self, mut statement: Stmt) -> Splitting<()> {
        if let Stmt::Local(local) = &mut statement
            && let Some(init) = local.init.as_mut().filter(|init| is_cut(&init.expr))
        {
            if let Some(name) = plain_name(&local.pat) {
                return self.define(name, mem::replace(&mut *init.expr, Expr::PLACEHOLDER));
            }
            self.simplify(&mut init.expr)?;
        }
        self.steps.push(Step::Plain(statement));
        Ok(())
    }

    fn define(&mut self, name: &Ident, value: Expr) -> Splitting<()> {
        let obstacle = Obstacle::new(&value, "it binds something that waits and has no value");
        self.steps.push(Step::Plain(parse_quote!(let #name;)));
        self.structure(value, Some(name))?;
        if self.assigned.contains(name) { Ok(()) } else { Err(obstacle) }
    }

    fn evaluate(&mut self, expr: Expr, result: Option<&Ident>) -> Splitting<()> {
        if is_cut(&expr) {
            return self.structure(expr, result);
        }
        self.assigned.extend(result.cloned());
        let expr = match result {
            Some(name) => {
                let (left, right) = (Box::new(parse_quote!(#name)), Box::new(expr));
                ExprAssign { attrs: Vec::new(), left, eq_token: Default::default(), right }.into()
            }
            None => expr,
        };
        self.steps.push(Step::Plain(Stmt::Expr(expr, Some(Default::default()))));
        Ok(())
    }

    fn structure(&mut self, expr: Expr, result: Option<&Ident>) -> Splitting<()> {
        let label = own_label(&expr).cloned();
        self.results.extend(label.clone().zip(result.cloned()));
        let (header, body) = match expr {
            Expr::Paren(paren) => return self.structure(*paren.expr, result),
            Expr::Group(group) => return self.structure(*group.expr, result),
            Expr::Block(it) if label.is_none() => return self.block(it.block, result),
            Expr::Block(it) => (Header::Block, self.nested(|this| this.block(it.block, result))?),
            Expr::Loop(it) => (Header::Loop, self.nested(|this| this.block(it.body, None))?),
            Expr::While(it) => {
                let leave = label.clone().map(|label| Step::Jump { label, continues: false });
                let body = self.nested(|this| {
                    this.branch(*it.cond, Vec::new(), leave.into_iter().collect())?;
                    this.block(it.body, None)
                });
                (Header::Loop, body?)
            }
            Expr::ForLoop(mut it) => {
                self.simplify(&mut it.expr)?;
                let body = self.nested(|this| this.block(it.body, None))?;
                (Header::For(Box::new((*it.pat, *it.expr))), body)
            }
            Expr::If(it) => {
                let yes = self.nested(|this| this.block(it.then_branch, result))?;
                let no =
                    it.else_branch.map(|(_, no)| self.nested(|this| this.evaluate(*no, result)));
                return self.branch(*it.cond, yes, no.transpose()?.unwrap_or_default());
            }
            Expr::Binary(it) if is_lazy(&it.op) && is_cut(&it.right) => {
                let is_or = matches!(it.op, BinOp::Or(_));
                let right = self.nested(|this| this.evaluate(*it.right, result))?;
                let known =
                    self.nested(|this| this.evaluate(Expr::Verbatim(quote!(#is_or)), result))?;
                let (yes, no) = if is_or { (known, right) } else { (right, known) };
                return self.branch(*it.left, yes, no);
            }
            Expr::Match(it) => return self.choice(it, result),
            Expr::Await(it) => return self.wait(unparenthesised(&it.base).clone(), result),
            Expr::Break(jump) => {
                let label = jump.label.expect("renaming has labelled it");
                if let Some(value) = jump.expr {
                    self.evaluate(*value, self.results.get(&label).cloned().as_ref())?;
                }
                self.steps.push(Step::Jump { label, continues: false });
                return Ok(());
            }
            Expr::Continue(jump) => {
                self.steps.extend(jump.label.map(|label| Step::Jump { label, continues: true }));
                return Ok(());
            }
            mut other => {
                self.simplify_operands(&mut other)?;
                return self.evaluate(other, result);
            }
        };
        self.steps.extend(label.map(|label| Step::Scope { label, header, body }));
        Ok(())
    }

    fn branch(&mut self, mut condition: Expr, yes: Vec<Step>, no: Vec<Step>) -> Splitting<()> {
        self.simplify(&mut condition)?;
        let spare = self.fresh();
        self.steps.push(Step::If { condition, spare, yes, no });
        Ok(())
    }

    /// The `match` only picks a number, and a chain of conditionals runs that arm, which binds its names again.
    fn choice(&mut self, mut choice: ExprMatch, result: Option<&Ident>) -> Splitting<()> {
        self.simplify(&mut choice.expr)?;
        if !is_cut(&choice.clone().into()) {
            return self.evaluate(choice.into(), result);
        }
        if choice.arms.iter().any(|arm| !bindings(&arm.pat, true).is_empty()) {
            if contains(&choice.expr, |part| {
                variable(part).is_some_and(|it| self.names.lent.contains(it))
            }) {
                let reason = "a `match` that waits or jumps binds a part of a `&mut` parameter";
                return Err(Obstacle::new(&choice.expr, reason));
            }
            let subject = self.fresh();
            let value = mem::replace(&mut *choice.expr, parse_quote!(#subject));
            self.steps.push(Step::Plain(binding(&subject, value)));
        }
        let (chosen, mut arms) = (self.fresh(), Vec::new());
        for (at, arm) in choice.arms.iter_mut().enumerate() {
            if arm.guard.iter().any(|it| is_cut(&it.1)) {
                return Err(Obstacle::new(&arm.pat, "a `match` waits or jumps in a guard"));
            }
            let number = Literal::usize_suffixed(at);
            let body = mem::replace(&mut *arm.body, Expr::Verbatim(quote!(#number)));
            arm.comma.get_or_insert_default();
            let steps = self.nested(|this| {
                this.steps.extend(bind_again(&arm.pat, &choice.expr).map(Step::Plain));
                this.evaluate(body, result)
            });
            arms.push((parse_quote!(#chosen == #number), steps?));
        }
        self.steps.push(Step::Plain(binding(&chosen, choice.into())));
        let mut rest = arms.pop().map(|(_, last)| last).unwrap_or_default();
        for (condition, yes) in arms.into_iter().rev() {
            rest = self.nested(|this| this.branch(condition, yes, rest))?;
        }
        self.steps.extend(rest);
        Ok(())
    }

    fn wait(&mut self, mut call: Expr, result: Option<&Ident>) -> Splitting<()> {
        self.simplify_operands(&mut call)?;
        let arguments = operands(&mut call).iter().map(|_| self.fresh()).collect();
        self.assigned.extend(result.cloned());
        self.steps.push(Step::Wait { call, arguments, result: result.cloned() });
        Ok(())
    }

    /// Adds steps for the waits and jumps in `expr`, and leaves the rest of it.
    fn simplify(&mut self, expr: &mut Expr) -> Splitting<()> {
        if !is_cut(expr) {
            return Ok(());
        }
        let is_lazy = matches!(expr, Expr::Binary(it) if is_lazy(&it.op) && is_cut(&it.right));
        if !is_lazy && !operands(expr).is_empty() {
            return self.simplify_operands(expr);
        }
        let name = self.fresh();
        self.define(&name, mem::replace(expr, parse_quote!(#name)))
    }

    fn may_change(&self, expr: &Expr, name: &Ident) -> bool {
        if self.names.lent.contains(name) {
            return contains(expr, |part| variable(part) == Some(name));
        }
        self.names.assignable.contains(name) && changes(expr, name)
    }

    /// Operands that come before a wait are evaluated before it, unless that makes no difference.
    fn simplify_operands(&mut self, expr: &mut Expr) -> Splitting<()> {
        let whole = expr.clone();
        let is_steady = |expr: &Expr| match (variable(expr), unparenthesised(expr)) {
            (Some(name), _) => !changes(&whole, name),
            (_, other) => matches!(other, Expr::Verbatim(_) | Expr::Path(_) | Expr::Closure(_)),
        };
        let mut operands = operands(expr);
        let Some(last) = operands.iter().rposition(|it| is_cut(it.0)) else { return Ok(()) };
        for (at, (operand, is_place)) in operands.drain(..=last).enumerate() {
            self.simplify(operand)?;
            if at == last || is_steady(operand) {
                continue;
            }
            if is_place || matches!(operand, Expr::Reference(_)) {
                let place =
                    if let Expr::Reference(borrow) = &*operand { &*borrow.expr } else { &*operand };
                let is_atomic = matches!(&whole, Expr::MethodCall(it) if is_atomic(&it.method));
                let may_be_indexed =
                    is_atomic || !matches!(whole, Expr::MethodCall(_) | Expr::Call(_));
                let has_steady_indices = Place::of(place)
                    .is_none_or(|place| may_be_indexed && place.indices().all(&is_steady));
                if let (Expr::MethodCall(call), Some((name, false))) = (&whole, root(place))
                    && call.args.iter().any(|argument| self.may_change(argument, name))
                {
                    let reason = "an argument that waits changes the receiver of its method";
                    return Err(Obstacle::new(place, reason));
                }
                if root(place).is_some() && has_steady_indices {
                    continue;
                }
                if root(place).is_some() || matches!(operand, Expr::Reference(_)) {
                    return Err(Obstacle::new(place, "it holds on to an element across a wait"));
                }
            }
            let name = self.fresh();
            let value = mem::replace(operand, parse_quote!(#name));
            self.steps.push(Step::Plain(binding(&name, value)));
        }
        Ok(())
    }
}

/// A `let` of the names in a `pattern` that `subject` is known to match, if it has any.
fn bind_again(pattern: &Pat, subject: &Expr) -> Option<Stmt> {
    let names = Vec::from_iter(
        bindings(pattern, true).into_iter().map(|it| PatIdent { subpat: None, ..it }),
    );
    let values = names.first().and(Some(&names))?.iter().map(|it| &it.ident);
    let choice = parse_quote!(match #subject { #pattern => (#(#values,)*), _ => unreachable!("the arm has been chosen") });
    Some(binding(&quote!((#(#names,)*)), choice))
}

fn is_lazy(operator: &BinOp) -> bool {
    matches!(operator, BinOp::And(_) | BinOp::Or(_))
}

fn is_atomic(method: &Ident) -> bool {
    ["fetch_", "store", "swap", "compare_and_swap"]
        .iter()
        .any(|it| method.to_string().starts_with(it))
}

/// In the order of evaluation, each with whether it is used as a place. Control flow has none.
pub fn operands(expr: &mut Expr) -> Vec<(&mut Expr, bool)> {
    fn values<'a>(all: impl IntoIterator<Item = &'a mut Expr>) -> Vec<(&'a mut Expr, bool)> {
        all.into_iter().map(|value| (value, false)).collect()
    }
    match expr {
        Expr::Assign(it) => vec![(&mut it.right, false), (&mut it.left, true)],
        Expr::Binary(syn::ExprBinary { left, op, right, .. }) => {
            if operator(op).1 {
                vec![(right, false), (left, true)]
            } else {
                values([&mut **left, right])
            }
        }
        Expr::Index(it) => vec![(&mut it.expr, true), (&mut it.index, false)],
        Expr::MethodCall(it) => {
            let receiver = (&mut *it.receiver, !is_pure(&it.method));
            [receiver].into_iter().chain(values(&mut it.args)).collect()
        }
        Expr::Call(it) => values(&mut it.args),
        Expr::Array(it) => values(&mut it.elems),
        Expr::Tuple(it) => values(&mut it.elems),
        Expr::Range(it) => values(it.start.iter_mut().chain(&mut it.end).map(|end| &mut **end)),
        Expr::Struct(it) => {
            values(it.fields.iter_mut().map(|field| &mut field.expr).chain(it.rest.as_deref_mut()))
        }
        Expr::Cast(syn::ExprCast { expr, .. })
        | Expr::Field(syn::ExprField { base: expr, .. })
        | Expr::Group(syn::ExprGroup { expr, .. })
        | Expr::Paren(syn::ExprParen { expr, .. })
        | Expr::Reference(syn::ExprReference { expr, .. })
        | Expr::Repeat(syn::ExprRepeat { expr, .. })
        | Expr::Unary(syn::ExprUnary { expr, .. }) => values([&mut **expr]),
        _ => Vec::new(),
    }
}
