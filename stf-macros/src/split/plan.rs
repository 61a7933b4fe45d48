//! Decides what runs once for a block and what in a loop over its threads.
//!
//! Each variable and each target of a jump counts as uniform until something shows otherwise. Then
//! planning starts over, until nothing changes.

use std::collections::{HashMap, HashSet};
use std::mem;

use syn::{Expr, Ident, Lifetime, Local, Pat, Stmt, parse_quote};

use super::classes::{Class, Classes};
use super::effects::{Walk, changes, contains, mentioned, root, targets, variable};
use super::flatten::{Header, Step, operands};
use super::rename::Names;
use super::tuning::Guard;
use super::{Obstacle, Parameter, Splitting, binding, plain_name, statement};
use crate::scope::bindings;
use crate::syntax::unparenthesised;

pub enum Node {
    /// An item, or a uniform statement.
    Once(Stmt),
    /// A view of the hierarchy, a share or a formula.
    Define(Box<Local>, Class),
    Each(Vec<Action>),
    /// A `for` loop over a share.
    EachPoint(syn::ExprForLoop),
    Wait {
        call: Expr,
        arguments: Vec<Ident>,
        result: Option<Ident>,
    },
    /// If it `loses` threads, not all that enter it come out.
    If {
        test: Test,
        yes: Vec<Node>,
        no: Vec<Node>,
        loses: bool,
    },
    Scope {
        label: Lifetime,
        header: Header,
        body: Vec<Node>,
    },
    Jump {
        label: Lifetime,
        continues: bool,
    },
}

pub enum Action {
    Run(Stmt),
    /// For a loop whose range varies.
    Start {
        items: Ident,
        range: Expr,
    },
    Advance {
        items: Ident,
        pattern: Pat,
        has_more: Ident,
    },
}

pub enum Test {
    Uniform(Expr),
    Guard(Box<Guard>),
    Varying(Ident),
}

#[derive(Default)]
pub struct Plan {
    pub nodes: Vec<Node>,
    pub classes: Classes,
    /// The varying variables that outlive a loop over threads, in a stable order.
    pub stored: Vec<Ident>,
    /// The labels that threads jump to at different times.
    pub divergent: HashSet<Lifetime>,
    /// The uniform variables that shape the plan, and those that they were computed from.
    pub relied_on: HashSet<Ident>,
}

pub fn plan(names: &mut Names, parameters: &[Parameter], steps: &[Step]) -> Splitting<Plan> {
    let (mut varying, mut divergent) = (HashSet::new(), HashSet::new());
    loop {
        let known = (varying.len(), divergent.len());
        let mut planner = Planner {
            names,
            varying,
            plan: Plan { divergent, ..Plan::default() },
            declarations: HashMap::new(),
            views: HashSet::new(),
            sources: Vec::new(),
            enclosing: Vec::new(),
            piece: Vec::new(),
            pieces: 0,
        };
        for Parameter { name, class, is_view } in parameters {
            planner.declare(name, *class);
            planner.views.extend(is_view.then(|| name.clone()));
        }
        planner.pieces += 1;
        planner.plan.nodes = planner.sequence(steps)?;
        if known == (planner.varying.len(), planner.plan.divergent.len()) {
            return Ok(planner.finish());
        }
        (varying, divergent) = (planner.varying, planner.plan.divergent);
    }
}

pub(super) struct Planner<'a> {
    pub names: &'a mut Names,
    varying: HashSet<Ident>,
    pub plan: Plan,
    /// For each variable, its piece and how many divergent constructs enclose it.
    declarations: HashMap<Ident, (usize, usize)>,
    /// Assigning through an index does not change these.
    views: HashSet<Ident>,
    /// Variables, with those that they were computed from.
    sources: Vec<(Ident, Vec<Ident>)>,
    /// Each with its label, and whether it is divergent.
    enclosing: Vec<(Option<Lifetime>, bool)>,
    /// The loop over threads that is being filled.
    piece: Vec<Action>,
    pieces: usize,
}

impl Planner<'_> {
    fn finish(mut self) -> Plan {
        let relied_on = &mut self.plan.relied_on;
        while let Some(at) = self.sources.iter().position(|(name, _)| relied_on.contains(name)) {
            relied_on.extend(self.sources.swap_remove(at).1);
        }
        self.plan
    }

    fn divergence(&self) -> usize {
        self.enclosing.iter().filter(|(_, is_divergent)| *is_divergent).count()
    }

    fn declare(&mut self, name: &Ident, class: Class) {
        self.plan.classes.0.insert(name.clone(), class);
        self.declarations.insert(name.clone(), (self.pieces, self.divergence()));
    }

    fn store(&mut self, name: &Ident) {
        if self.plan.classes.0.get(name) == Some(&Class::Varying)
            && !self.plan.stored.contains(name)
        {
            self.plan.stored.push(name.clone());
        }
    }

    fn declare_stored(&mut self, name: &Ident) {
        self.declare(name, Class::Varying);
        self.store(name);
    }

    pub fn rely_on(&mut self, expr: &Expr) {
        self.plan.relied_on.extend(mentioned(&statement(expr.clone())));
    }

    pub fn cut(&mut self) {
        let piece = mem::take(&mut self.piece);
        self.plan.nodes.extend((!piece.is_empty()).then_some(Node::Each(piece)));
        self.pieces += 1;
    }

    fn add(&mut self, node: Node) {
        self.cut();
        self.plan.nodes.push(node);
    }

    fn sequence(&mut self, steps: &[Step]) -> Splitting<Vec<Node>> {
        self.cut();
        let outer = mem::take(&mut self.plan.nodes);
        self.steps(steps)?;
        self.cut();
        Ok(mem::replace(&mut self.plan.nodes, outer))
    }

    pub fn steps(&mut self, steps: &[Step]) -> Splitting<()> {
        steps.iter().try_for_each(|step| match step {
            Step::Plain(statement) => self.statement(statement),
            Step::Wait { call, arguments, result } => self.wait(call, arguments, result),
            Step::If { condition, spare, yes, no } => self.branch(condition, spare, [yes, no]),
            Step::Scope { label, header, body } => self.scope(label, header, body),
            Step::Jump { label, continues } => {
                let mut inside =
                    self.enclosing.iter().rev().take_while(|it| it.0.as_ref() != Some(label));
                if inside.any(|(_, is_divergent)| *is_divergent) {
                    self.plan.divergent.insert(label.clone());
                }
                self.add(Node::Jump { label: label.clone(), continues: *continues });
                Ok(())
            }
        })
    }

    /// The uniform variables that `code` may change.
    fn changed(&self, code: &Stmt) -> Vec<Ident> {
        let mut names = Vec::new();
        Walk(|expr| names.extend(targets(expr).into_iter().filter_map(root))).visit_stmt(code);
        names.retain(|&(name, is_indexed)| {
            self.names.assignable.contains(name)
                && self.plan.classes.0.get(name) == Some(&Class::Uniform)
                && !(is_indexed && self.views.contains(name))
        });
        names.into_iter().map(|(name, _)| name.clone()).collect()
    }

    /// Notes what code in the current loop over threads does to variables.
    pub fn note_per_thread(&mut self, code: &Stmt) {
        self.varying.extend(self.changed(code));
        for name in mentioned(code) {
            if self.declarations.get(&name).is_some_and(|&(piece, _)| piece != self.pieces) {
                self.store(&name);
            }
        }
        let (classes, relied_on) = (&self.plan.classes, &mut self.plan.relied_on);
        Walk(|expr: &Expr| {
            if let Expr::Index(index) = expr
                && !classes.is_uniform(&index.index)
            {
                relied_on.extend(root(&index.expr).map(|(name, _)| name.clone()));
            }
        })
        .visit_stmt(code);
    }

    fn per_thread(&mut self, code: Stmt) {
        self.note_per_thread(&code);
        if let Stmt::Local(local) = &code {
            bindings(&local.pat, false)
                .iter()
                .for_each(|it| self.declare(&it.ident, Class::Varying));
        }
        self.piece.push(Action::Run(code));
    }

    /// Notes what code that runs once does to variables.
    fn note_once(&mut self, code: &Stmt) {
        for name in self.changed(code) {
            if self.declarations[&name].1 != self.divergence() {
                self.varying.insert(name.clone());
            }
            self.sources.push((name, mentioned(code)));
        }
    }

    pub fn statement(&mut self, code: &Stmt) -> Splitting<()> {
        match code {
            Stmt::Local(local) => return self.declaration(local),
            Stmt::Item(_) => self.plan.nodes.push(Node::Once(code.clone())),
            _ if self.plan.classes.is_uniform_statement(code) && self.changes_alike(code) => {
                self.note_once(code);
                self.add(Node::Once(code.clone()));
            }
            Stmt::Expr(expr, _) if self.tune(unparenthesised(expr))? => {}
            _ => self.per_thread(code.clone()),
        }
        Ok(())
    }

    fn changes_alike(&self, code: &Stmt) -> bool {
        self.changed(code).iter().all(|name| !self.varying.contains(name))
    }

    pub fn declaration(&mut self, local: &Local) -> Splitting<()> {
        let declared: Vec<_> = bindings(&local.pat, false).into_iter().map(|it| it.ident).collect();
        let Some(value) = local.init.as_ref().map(|init| &*init.expr) else {
            declared.iter().for_each(|name| self.declare_stored(name));
            if !matches!(local.pat, Pat::Ident(_)) {
                self.piece.push(Action::Run(Stmt::Local(local.clone())));
            }
            return Ok(());
        };
        if let Some(parts) = self.take_apart(local, value) {
            return parts.iter().try_for_each(|part| self.statement(part));
        }
        let (code, classes) = (Stmt::Local(local.clone()), &self.plan.classes);
        self.sources.extend(declared.iter().map(|name| (name.clone(), mentioned(&code))));
        if classes.scratch_call(value).is_some()
            || variable(value).is_some_and(|name| self.views.contains(name))
        {
            self.views.extend(declared.iter().cloned());
        }

        let is_constant = super::typed_name(&local.pat).is_some();
        let class = match classes.group(value) {
            _ if declared.iter().any(|name| self.varying.contains(name)) => Class::Varying,
            _ if classes.is_uniform(value) => Class::Uniform,
            _ if !is_constant => Class::Varying,
            Some(depth) => Class::Group(depth),
            None if plain_name(&local.pat).is_some() && classes.is_share(value) => Class::Share,
            None => classes.formula(value).map_or(Class::Varying, Class::Formula),
        };
        if class == Class::Varying {
            if !self.tune_declaration(local, value)? {
                self.per_thread(code);
            }
            return Ok(());
        }
        // What reads no memory can go ahead of the loop that is being filled.
        if class == Class::Share || (class == Class::Uniform && !classes.is_timeless(value)) {
            self.cut();
        }
        self.note_once(&code);
        declared.iter().for_each(|name| self.declare(name, class));
        self.plan.nodes.push(match class {
            Class::Uniform => Node::Once(code),
            _ => Node::Define(Box::new(local.clone()), class),
        });
        Ok(())
    }

    fn wait(&mut self, call: &Expr, spares: &[Ident], result: &Option<Ident>) -> Splitting<()> {
        let (mut arguments, mut copy) = (Vec::new(), call.clone());
        for ((operand, _), spare) in operands(&mut copy).into_iter().zip(spares) {
            if let Expr::Closure(_) = operand {
                self.require_shared(operand)?;
                arguments.push(spare.clone());
                continue;
            }
            let (value, is_lent) = match unparenthesised(operand) {
                Expr::Reference(borrow) => {
                    (unparenthesised(&borrow.expr), borrow.mutability.is_some())
                }
                value => (value, false),
            };
            let referent =
                if let Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), expr, .. }) = value {
                    Some(&**expr).filter(|_| is_lent)
                } else {
                    None
                };
            let name = variable(referent.unwrap_or(value));
            let is_steady = |name| {
                let mut others = call.clone();
                !operands(&mut others).iter().any(|other| changes(other.0, name))
            };
            arguments.push(match (name, name.and_then(|it| self.plan.classes.0.get(it))) {
                (Some(name), Some(Class::Reference { .. } | Class::Group(_))) => name.clone(),
                (Some(name), _) if is_lent => {
                    self.varying.insert(name.clone());
                    name.clone()
                }
                (Some(name), Some(Class::Uniform | Class::Varying)) if is_steady(name) => {
                    name.clone()
                }
                _ if is_lent => {
                    let reason = "it lends part of a variable to a function that waits";
                    return Err(Obstacle::new(value, reason));
                }
                _ => {
                    let (classes, code) = (&self.plan.classes, binding(spare, value.clone()));
                    if classes.is_uniform(value) || classes.group(value).is_some() {
                        self.statement(&code)?;
                    } else {
                        self.per_thread(code);
                    }
                    spare.clone()
                }
            });
        }
        arguments.iter().for_each(|name| self.store(name));
        self.add(Node::Wait { call: call.clone(), arguments, result: result.clone() });
        Ok(())
    }

    /// All threads pass one closure to a function that waits.
    fn require_shared(&mut self, closure: &Expr) -> Splitting<()> {
        let code = statement(closure.clone());
        let is_shared =
            |name: &Ident| self.plan.classes.0.get(name).is_none_or(|it| *it == Class::Uniform);
        if !mentioned(&code).iter().all(is_shared) || !self.changed(&code).is_empty() {
            let reason =
                "it passes a closure that uses a thread's own variables to a function that waits";
            return Err(Obstacle::new(closure, reason));
        }
        self.rely_on(closure);
        Ok(())
    }

    fn branch(
        &mut self,
        condition: &Expr,
        spare: &Ident,
        [yes, no]: [&[Step]; 2],
    ) -> Splitting<()> {
        let loses = may_lose_threads(yes) || may_lose_threads(no);
        let assigns = contains(condition, |part| {
            !targets(part).is_empty() && !matches!(part, Expr::MethodCall(_))
        });
        let test = if let Some(guard) = self.guard(condition).filter(|_| !assigns) {
            self.rely_on(condition);
            Test::Guard(Box::new(guard))
        } else if self.plan.classes.is_uniform(condition) {
            self.note_once(&statement(condition.clone()));
            if loses {
                self.rely_on(condition);
            }
            Test::Uniform(condition.clone())
        } else {
            self.per_thread(binding(spare, condition.clone()));
            self.store(spare);
            Test::Varying(spare.clone())
        };
        self.enclosing.push((None, !matches!(test, Test::Uniform(_))));
        let (yes, no) = (self.sequence(yes)?, self.sequence(no)?);
        self.enclosing.pop();
        self.add(Node::If { test, yes, no, loses });
        Ok(())
    }

    fn scope(&mut self, label: &Lifetime, header: &Header, body: &[Step]) -> Splitting<()> {
        let (mut header, mut advance) = (header.clone(), None);
        if let Header::For(over) = &header {
            let (pattern, range) = &**over;
            let is_assigned =
                bindings(pattern, false).iter().any(|it| self.varying.contains(&it.ident));
            if self.plan.classes.is_uniform(range) && !is_assigned {
                self.note_once(&statement(range.clone()));
                self.rely_on(range);
            } else {
                let items = quote::format_ident!("{}_items", label.ident);
                self.note_per_thread(&statement(range.clone()));
                self.declare_stored(&items);
                self.piece.push(Action::Start { items: items.clone(), range: range.clone() });
                advance = Some((items, pattern.clone()));
                header = Header::Loop;
            }
        }
        self.cut();
        let outer = mem::take(&mut self.plan.nodes);
        self.enclosing.push((Some(label.clone()), self.plan.divergent.contains(label)));
        if let Header::For(over) = &header {
            bindings(&over.0, false).iter().for_each(|it| self.declare(&it.ident, Class::Uniform));
        }
        if let Some((items, pattern)) = advance {
            let has_more = quote::format_ident!("{}_more", label.ident);
            bindings(&pattern, false).iter().for_each(|it| self.declare_stored(&it.ident));
            self.declare_stored(&has_more);
            self.piece.push(Action::Advance { items, pattern, has_more: has_more.clone() });
            let leave = [Step::Jump { label: label.clone(), continues: false }];
            let spare = quote::format_ident!("{has_more}_spare");
            self.branch(&parse_quote!(#has_more), &spare, [&[], &leave])?;
        }
        self.steps(body)?;
        self.cut();
        self.enclosing.pop();
        let body = mem::replace(&mut self.plan.nodes, outer);
        self.add(Node::Scope { label: label.clone(), header, body });
        Ok(())
    }
}

fn may_lose_threads(steps: &[Step]) -> bool {
    steps.iter().any(|step| match step {
        Step::Plain(_) => false,
        Step::Wait { .. } | Step::Jump { .. } => true,
        Step::If { yes, no, .. } => may_lose_threads(yes) || may_lose_threads(no),
        Step::Scope { body, .. } => may_lose_threads(body),
    })
}
