//! One kernel that calls several others at the same point.
//!
//! Each array that any of them writes has a variable for the point's element, and the kernels are given views
//! of that. Once they are inlined, what one writes and the next reads never leaves a register.

use std::panic::Location;
use std::sync::Arc;

use super::code::Role;
use super::{
    Expr, Function, Op, Program, Site, SiteKind, Statement, Type, Variable, ViewKind, for_each_mut,
};

/// How the leaves of a fused kernel reach the kernels that it calls. With those, it is all that the code depends on.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Bindings {
    /// For each call, which leaf each of its own is.
    pub calls: Vec<Vec<usize>>,
    /// For each leaf, the element that it is a view of, if any.
    pub leaves: Vec<Option<usize>>,
    pub elements: Vec<HeldElement>,
}

/// The point's element of an array that is written.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct HeldElement {
    /// If not, it starts as zeros.
    pub is_loaded: bool,
    pub is_stored: bool,
}

impl Program {
    /// `kernels` are those of a `parallel_for`, each with its parameters. They use a held element only at their
    /// own point. Returns the parameters of the result too.
    pub fn fused(kernels: &[(&Self, &[Type])], bindings: &Bindings) -> (Self, Vec<Type>) {
        let mut parameters = vec![kernels[0].1[0].clone(); 1 + bindings.leaves.len()];
        for ((_, own), call) in kernels.iter().zip(&bindings.calls) {
            let leaves = own[1..].iter().flat_map(Type::leaves);
            leaves.zip(call).for_each(|(ty, &leaf)| parameters[1 + leaf] = ty.clone());
        }
        let mut program = Self {
            sites: vec![Site { kind: SiteKind::Check, location: Location::caller() }],
            ..Self::default()
        };
        let mut builder = Builder { bindings, variables: Vec::new(), body: Vec::new() };
        parameters.iter().for_each(|ty| builder.declare("leaf", ty.clone(), Role::Immutable));
        (0..bindings.elements.len()).for_each(|element| builder.load(element));
        let mut included = Vec::<(&Self, usize)>::new();
        for (&(kernel, own), call) in kernels.iter().zip(&bindings.calls) {
            let known = included.iter().find(|it| std::ptr::eq(it.0, kernel)).map(|it| it.1);
            let first = known.unwrap_or_else(|| program.include(kernel));
            included.push((kernel, first));
            program
                .reductions
                .extend(kernel.reductions.iter().map(|code| code.map(|it| first + it)));
            let of_items = kernel.item_reductions.iter();
            program
                .item_reductions
                .extend(of_items.map(|(add, code)| (first + add, code.map(|it| first + it))));
            builder.call(first + kernel.kernel, own, call);
        }
        (0..bindings.elements.len()).for_each(|element| builder.store(element));

        program.kernel = program.functions.len();
        program.functions.push(Function {
            is_operator: false,
            name: "fused",
            parameters: (0..parameters.len()).collect(),
            result: Type::tuple([]),
            variables: builder.variables,
            body: builder.body,
            loops: Default::default(),
            suspends: false,
        });
        (program, parameters)
    }

    /// Adds the functions and sites of `other`, and returns the number of its first function.
    fn include(&mut self, other: &Self) -> usize {
        let (functions, sites) = (self.functions.len(), self.sites.len());
        self.sites.extend(&other.sites);
        self.known_indices.extend(other.known_indices.iter().cloned());
        for mut function in other.functions.iter().cloned() {
            for_each_mut(&mut function.body, &mut |statement| {
                statement
                    .parts()
                    .0
                    .into_iter()
                    .for_each(|value| *value = renumbered(value, functions, sites));
            });
            self.functions.push(function);
        }
        functions
    }
}

fn renumbered(value: &Expr, functions: usize, sites: usize) -> Expr {
    let op = match value.op {
        Op::Call(function) => Op::Call(functions + function),
        Op::Intrinsic { name, site } => Op::Intrinsic { name, site: site.map(|it| sites + it) },
        ref op => op.clone(),
    };
    Expr::new(
        op,
        value.operands.iter().map(|it| renumbered(it, functions, sites)).collect(),
        value.ty.clone(),
    )
}

/// The fused kernel's own function. Its variables are the point, the leaves, and then the elements.
struct Builder<'a> {
    bindings: &'a Bindings,
    variables: Vec<Variable>,
    body: Vec<Statement>,
}

impl Builder<'_> {
    fn declare(&mut self, name: &'static str, ty: Type, role: Role) {
        self.variables.push(Variable { name, ty, role });
    }

    fn variable(&self, at: usize) -> Expr {
        Expr::new(Op::Variable(at), Vec::new(), self.variables[at].ty.clone())
    }

    fn held(&self, element: usize) -> Expr {
        self.variable(1 + self.bindings.leaves.len() + element)
    }

    /// The element's place in its array. The host has checked the point, so its site is never reported.
    fn in_memory(&self, element: usize) -> Expr {
        let leaf = self
            .bindings
            .leaves
            .iter()
            .position(|&it| it == Some(element))
            .expect("a kernel has a view of it");
        let Type::View { element, rank, .. } = self.variables[1 + leaf].ty.clone() else {
            unreachable!("it is a view")
        };
        let ty = Type::View { kind: ViewKind::ViewMut, element: Arc::clone(&element), rank };
        let view = Expr::new(Op::Variable(1 + leaf), Vec::new(), ty);
        let own_position = Op::Intrinsic { name: "own_position", site: Some(0) };
        let position = Expr::new(own_position, vec![view.clone(), self.variable(0)], Type::USIZE);
        Expr::new(Op::Item, vec![view, position], Type::clone(&element))
    }

    fn load(&mut self, element: usize) {
        let place = self.in_memory(element);
        self.declare("element", place.ty.clone(), Role::Mutable);
        let zeros = Expr::apply("zeros_like", vec![place.operands[0].clone()], place.ty.clone());
        let value = if self.bindings.elements[element].is_loaded { place } else { zeros };
        self.body.push(Statement::Let(self.variables.len() - 1, Some(value)));
    }

    fn store(&mut self, element: usize) {
        if self.bindings.elements[element].is_stored {
            self.body.push(Statement::Assign(self.in_memory(element), self.held(element)));
        }
    }

    fn call(&mut self, function: usize, parameters: &[Type], leaves: &[usize]) {
        let mut leaves = leaves.iter().copied();
        let arguments = parameters[1..].iter().map(|ty| self.argument(ty, &mut leaves));
        let arguments = [self.variable(0)].into_iter().chain(arguments).collect();
        self.body.push(Statement::Evaluate(Expr::new(
            Op::Call(function),
            arguments,
            Type::tuple([]),
        )));
    }

    fn argument(&self, ty: &Type, leaves: &mut dyn Iterator<Item = usize>) -> Expr {
        if ty.is_bundle() {
            let parts = ty.parts().into_iter().map(|part| self.argument(part, leaves)).collect();
            return Expr::new(Op::Aggregate, parts, ty.clone());
        }
        let leaf = leaves.next().expect("there is one for each");
        match (self.variable(1 + leaf), self.bindings.leaves[leaf]) {
            (view, Some(element)) => {
                let held = self.held(element);
                let address = Expr::new(
                    Op::Address,
                    vec![held.clone()],
                    Type::Reference(held.ty.clone().into()),
                );
                Expr::apply("in_variable", vec![view, address], ty.clone())
            }
            (view, None) if matches!(ty, Type::View { .. }) => {
                Expr::apply("in_memory", vec![view], ty.clone())
            }
            (value, None) => value,
        }
    }
}
