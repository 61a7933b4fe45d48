//! Small facts about expressions that several passes need.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{BinOp, Expr, Ident, Member, Pat};

pub const PRIMITIVES: [&str; 17] = [
    "u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize", "f16",
    "bf16", "f32", "f64", "bool",
];

/// Looks through what `macro_rules!` wraps around an expression.
pub fn ungrouped(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungrouped(&group.expr),
        _ => expr,
    }
}

pub fn unparenthesised(expr: &Expr) -> &Expr {
    match ungrouped(expr) {
        Expr::Paren(paren) => unparenthesised(&paren.expr),
        other => other,
    }
}

/// The name that `expr` is, if it is one.
pub fn name_of(expr: &Expr) -> Option<&Ident> {
    if let Expr::Path(path) = expr { path.path.get_ident() } else { None }
}

/// `a` of `a.b.c`.
pub fn field_base(expr: &Expr) -> &Expr {
    match unparenthesised(expr) {
        Expr::Field(field) => field_base(&field.base),
        other => other,
    }
}

/// The name, if the pattern is just that of an immutable variable.
pub fn plain_name(pattern: &Pat) -> Option<&Ident> {
    let Pat::Ident(binding) = pattern else { return None };
    (binding.mutability.is_none() && binding.subpat.is_none()).then_some(&binding.ident)
}

/// The macro sees no declarations, so it goes by Rust's naming convention.
pub fn is_capitalised(name: &Ident) -> bool {
    name.unraw().to_string().starts_with(char::is_uppercase)
}

pub fn member_name(member: &Member) -> String {
    match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(position) => position.index.to_string(),
    }
}

/// The name of an operator's function, and whether the operator assigns.
pub fn operator(operator: &BinOp) -> (&'static str, bool) {
    match operator {
        BinOp::Add(_) => ("add", false),
        BinOp::Sub(_) => ("sub", false),
        BinOp::Mul(_) => ("mul", false),
        BinOp::Div(_) => ("div", false),
        BinOp::Rem(_) => ("rem", false),
        BinOp::BitAnd(_) => ("bit_and", false),
        BinOp::BitOr(_) => ("bit_or", false),
        BinOp::BitXor(_) => ("bit_xor", false),
        BinOp::Shl(_) => ("shl", false),
        BinOp::Shr(_) => ("shr", false),
        BinOp::Eq(_) => ("eq", false),
        BinOp::Ne(_) => ("ne", false),
        BinOp::Lt(_) => ("lt", false),
        BinOp::Le(_) => ("le", false),
        BinOp::Gt(_) => ("gt", false),
        BinOp::Ge(_) => ("ge", false),
        BinOp::AddAssign(_) => ("add", true),
        BinOp::SubAssign(_) => ("sub", true),
        BinOp::MulAssign(_) => ("mul", true),
        BinOp::DivAssign(_) => ("div", true),
        BinOp::RemAssign(_) => ("rem", true),
        BinOp::BitAndAssign(_) => ("bit_and", true),
        BinOp::BitOrAssign(_) => ("bit_or", true),
        BinOp::BitXorAssign(_) => ("bit_xor", true),
        BinOp::ShlAssign(_) => ("shl", true),
        BinOp::ShrAssign(_) => ("shr", true),
        BinOp::And(_) => ("and", false),
        _ => ("or", false),
    }
}

/// Whether evaluating `expr` may change a variable or memory.
pub fn may_write(expr: &Expr) -> bool {
    struct Search(bool);

    impl Visit<'_> for Search {
        fn visit_expr(&mut self, expr: &Expr) {
            self.0 |= match expr {
                Expr::Assign(_) | Expr::MethodCall(_) => true,
                Expr::Call(call) => !matches!(*call.func, Expr::Verbatim(_)),
                Expr::Binary(binary) => operator(&binary.op).1,
                _ => false,
            };
            visit::visit_expr(self, expr);
        }
    }

    let mut search = Search(false);
    search.visit_expr(expr);
    search.0
}

/// One step from the root of a place, such as `[k]` in `matrix.values[k]`.
pub enum Step<I> {
    Index(I, Span),
    Field(Member),
}

/// A place with an index in it. `root` has none, and the first step is one.
pub struct Place<R, I> {
    pub root: R,
    pub steps: Vec<Step<I>>,
}

impl<'a> Place<&'a Expr, &'a Expr> {
    pub fn of(expr: &'a Expr) -> Option<Self> {
        match unparenthesised(expr) {
            Expr::Index(index) => {
                let root = &*index.expr;
                let mut place = Self::of(root).unwrap_or(Self { root, steps: Vec::new() });
                place.steps.push(Step::Index(&*index.index, index.bracket_token.span.join()));
                Some(place)
            }
            Expr::Field(field) => {
                let mut place = Self::of(&field.base)?;
                place.steps.push(Step::Field(field.member.clone()));
                Some(place)
            }
            _ => None,
        }
    }

    pub fn indices(&self) -> impl Iterator<Item = &'a Expr> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Index(index, _) = step { Some(*index) } else { None })
    }

    pub fn indices_may_write(&self) -> bool {
        self.indices().any(may_write)
    }
}

/// What the path of a call names.
#[derive(PartialEq)]
pub enum Callee {
    TupleStruct,
    Associated,
    Free,
}

impl Callee {
    pub fn of(callee: &syn::ExprPath) -> Self {
        let names_a_type =
            |name: &Ident| is_capitalised(name) || PRIMITIVES.iter().any(|known| name == known);
        let mut names = callee.path.segments.iter().rev().map(|segment| &segment.ident);
        if names.next().is_some_and(names_a_type) {
            Self::TupleStruct
        } else if callee.qself.is_some() || names.next().is_some_and(names_a_type) {
            Self::Associated
        } else {
            Self::Free
        }
    }
}

/// Whether it declares a constant or imports a name, at any depth.
pub fn has_items(block: &syn::Block) -> bool {
    struct Finder(bool);

    impl syn::visit::Visit<'_> for Finder {
        fn visit_item(&mut self, _: &syn::Item) {
            self.0 = true;
        }
    }

    let mut finder = Finder(false);
    syn::visit::Visit::visit_block(&mut finder, block);
    finder.0
}

/// Names from different macro expansions are different names, and only the compiler can tell
/// which of them a third one means. A span's text starts with its expansion.
pub fn have_one_origin(one: &Ident, other: &Ident) -> bool {
    let origin = |name: &Ident| format!("{:?}", name.span()).split(' ').next().map(str::to_owned);
    origin(one) == origin(other)
}

/// Whether it has a `&mut` parameter.
pub fn borrows_mutably(signature: &syn::Signature) -> bool {
    signature.inputs.iter().any(|input| {
        let ty = match input {
            syn::FnArg::Receiver(receiver) => &receiver.ty,
            syn::FnArg::Typed(parameter) => &parameter.ty,
        };
        matches!(&**ty, syn::Type::Reference(it) if it.mutability.is_some())
    })
}

pub fn result_type(signature: &syn::Signature) -> syn::Type {
    match &signature.output {
        syn::ReturnType::Default => syn::parse_quote!(()),
        syn::ReturnType::Type(_, ty) => syn::Type::clone(ty),
    }
}

/// Whether a parameter of this type is a closure, or a reference to one.
pub fn is_callable(signature: &syn::Signature, ty: &syn::Type) -> bool {
    let mut names = trait_bounds(signature, ty).into_iter().filter_map(|it| it.segments.last());
    names.any(|it| matches!(it.arguments, syn::PathArguments::Parenthesized(_)))
}

/// The traits that the signature demands of a parameter's type, or of what that refers to.
pub fn trait_bounds<'a>(signature: &'a syn::Signature, ty: &'a syn::Type) -> Vec<&'a syn::Path> {
    use syn::{Type, TypeParamBound, WherePredicate};

    let of_trait = |bound: &'a TypeParamBound| match bound {
        TypeParamBound::Trait(bound) => Some(&bound.path),
        _ => None,
    };
    match ty {
        Type::Reference(syn::TypeReference { elem, .. })
        | Type::Group(syn::TypeGroup { elem, .. })
        | Type::Paren(syn::TypeParen { elem, .. }) => trait_bounds(signature, elem),
        Type::ImplTrait(it) => it.bounds.iter().filter_map(of_trait).collect(),
        Type::Path(name) => {
            let is_named = |own: &syn::Type| matches!(own, Type::Path(own) if own.path.get_ident() == name.path.get_ident());
            let declared =
                signature.generics.type_params().filter(|it| name.path.is_ident(&it.ident));
            let clauses = signature.generics.where_clause.iter().flat_map(|it| &it.predicates);
            let later = clauses.filter_map(|it| match it {
                WherePredicate::Type(it) => is_named(&it.bounded_ty).then_some(&it.bounds),
                _ => None,
            });
            declared.map(|it| &it.bounds).chain(later).flatten().filter_map(of_trait).collect()
        }
        _ => Vec::new(),
    }
}

/// The methods of a hierarchy that give a buffer for each call in the source.
pub const SCRATCH_METHODS: [&str; 4] =
    ["scratch", "scratch_2d", "dynamic_scratch", "member_scratch"];
