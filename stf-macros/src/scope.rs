//! Which names are local variables, and which of those can be changed.

use proc_macro2::TokenStream;
use syn::visit::{self, Visit};
use syn::{Expr, FnArg, Ident, Pat, PatIdent, Signature, Type};

use crate::syntax::{have_one_origin, is_capitalised};

pub struct Variable {
    pub name: Ident,
    /// Declared `mut`, or a `&mut` parameter.
    pub mutable: bool,
    /// Whether it keeps its first value. In split code, some that are not `mutable` do not.
    pub is_steady: bool,
    /// In split code: what stands for it, and the `PerThread` that holds it.
    pub read: Option<TokenStream>,
    pub store: Option<Ident>,
}

impl Variable {
    fn plain(name: Ident, mutable: bool) -> Self {
        Self { name, mutable, is_steady: !mutable, read: None, store: None }
    }
}

pub struct Scopes(Vec<Variable>);

impl Scopes {
    pub fn new(variables: Vec<Variable>) -> Self {
        Self(variables)
    }

    pub fn of_parameters(signature: &Signature) -> Self {
        let mut scopes = Self(Vec::new());
        for input in &signature.inputs {
            match input {
                FnArg::Receiver(receiver) => scopes.0.push(Variable::plain(
                    receiver.self_token.into(),
                    receiver.mutability.is_some()
                        || matches!(&*receiver.ty, Type::Reference(it) if it.mutability.is_some()),
                )),
                FnArg::Typed(parameter) => {
                    let mark = scopes.mark();
                    scopes.declare(&parameter.pat);
                    if let Type::Reference(reference) = &*parameter.ty {
                        for variable in &mut scopes.0[mark..] {
                            variable.mutable = reference.mutability.is_some();
                            variable.is_steady &= !variable.mutable;
                        }
                    }
                }
            }
        }
        scopes
    }

    pub fn declare(&mut self, pattern: &Pat) {
        self.add(bindings(pattern, false));
    }

    pub fn declare_arm(&mut self, pattern: &Pat) {
        self.add(bindings(pattern, true));
    }

    /// A parameter of a closure may be a `&mut` without saying so.
    pub fn declare_closure(&mut self, closure: &syn::ExprClosure) {
        let mark = self.mark();
        closure.inputs.iter().for_each(|pattern| self.declare(pattern));
        self.0[mark..].iter_mut().for_each(|variable| variable.is_steady = false);
    }

    fn add(&mut self, bindings: Vec<PatIdent>) {
        let variable = |it: PatIdent| Variable::plain(it.ident, it.mutability.is_some());
        self.0.extend(bindings.into_iter().map(variable));
    }

    pub fn mark(&self) -> usize {
        self.0.len()
    }

    pub fn leave(&mut self, mark: usize) {
        self.0.truncate(mark);
    }

    /// The variable that `expr` names.
    pub fn find(&self, expr: &Expr) -> Option<&Variable> {
        self.position(expr).map(|at| &self.0[at])
    }

    /// Whether a variable of that spelling is mutable. After a `macro_rules!`, a name need not mean the last.
    pub fn may_be_mutable(&self, name: &Ident) -> bool {
        self.0.iter().any(|variable| variable.mutable && variable.name == *name)
    }

    /// The position of a steady variable that `expr` is sure to name.
    pub fn steady_position(&self, expr: &Expr) -> Option<usize> {
        let Expr::Path(path) = expr else { return None };
        let (at, used) = (self.position(expr)?, path.path.get_ident()?);
        (self.0[at].is_steady && have_one_origin(&self.0[at].name, used)).then_some(at)
    }

    /// Later declarations have higher positions.
    fn position(&self, expr: &Expr) -> Option<usize> {
        let Expr::Path(path) = expr else { return None };
        let name = path.path.get_ident().filter(|_| path.qself.is_none())?;
        self.0.iter().rposition(|variable| variable.name == *name)
    }

    pub fn names(self) -> Vec<Ident> {
        self.0.into_iter().map(|variable| variable.name).collect()
    }
}

/// Whether a name in a refutable pattern is that of a constant.
pub fn is_constant(name: &PatIdent) -> bool {
    is_capitalised(&name.ident) && name.mutability.is_none() && name.subpat.is_none()
}

/// The variables that a pattern declares.
pub fn bindings(pattern: &Pat, is_refutable: bool) -> Vec<PatIdent> {
    struct Names(Vec<PatIdent>);

    impl Visit<'_> for Names {
        fn visit_pat_ident(&mut self, name: &PatIdent) {
            self.0.push(name.clone());
            visit::visit_pat_ident(self, name);
        }
    }

    let mut names = Names(Vec::new());
    names.visit_pat(pattern);
    names.0.retain(|name| !(is_refutable && is_constant(name)));
    names.0
}
