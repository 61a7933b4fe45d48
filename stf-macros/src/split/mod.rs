//! Splitting at waits: a second CPU form of a function, which runs for a whole block.
//!
//! `rename` and `flatten` bring the body into a simple form. `plan` decides, with `classes` and
//! `tuning`, what runs once and what in a loop over the threads, and `emit` writes that out.

mod checks;
mod classes;
mod effects;
mod emit;
mod flatten;
mod forms;
mod plan;
mod rename;
mod tuning;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Ident, Pat, Stmt, parse_quote};

pub use self::effects::{
    Walk, contains, is_constructor, is_pure, jump_target, own_label, passes_for_pure, spins,
    targets,
};
pub use self::flatten::operands;
pub use self::forms::{Helper, kernel};
use crate::syntax::plain_name;

/// Why a function is left as a future for each thread.
#[derive(Clone)]
pub struct Obstacle {
    pub span: Span,
    pub reason: &'static str,
}

impl Obstacle {
    fn new(at: &impl Spanned, reason: &'static str) -> Self {
        Self { span: at.span(), reason }
    }
}

pub type Splitting<T> = Result<T, Obstacle>;

#[derive(Clone, Copy, PartialEq)]
enum Flavour {
    /// For launches with no barrier wider than a block: a plain function, which is inlined whole.
    Split,
    /// For the others: an `async` one.
    Suspend,
}

impl Flavour {
    fn prefix(self) -> Ident {
        format_ident!("{}", if self == Self::Split { "__split" } else { "__suspend" })
    }

    /// The name for a call with a receiver.
    fn method(self, name: &Ident) -> Ident {
        format_ident!("{}_{}", self.prefix(), name.unraw(), span = name.span())
    }

    /// The name for a call by path.
    fn function(self, name: &Ident) -> Ident {
        format_ident!("{}_fn_{}", self.prefix(), name.unraw(), span = name.span())
    }

    fn wait(self) -> Option<TokenStream> {
        (self == Self::Suspend).then(|| quote!(.await))
    }
}

#[derive(Clone)]
struct Parameter {
    name: Ident,
    class: classes::Class,
    is_view: bool,
}

/// Like `plain_name`, with or without a type.
fn typed_name(pattern: &Pat) -> Option<&Ident> {
    plain_name(if let Pat::Type(typed) = pattern { &typed.pat } else { pattern })
}

/// `let pattern = value;`. Printing and parsing `value` would undo its desugaring.
pub fn binding(pattern: &impl ToTokens, value: Expr) -> Stmt {
    let mut binding: Stmt = parse_quote!(let #pattern = value;);
    if let Stmt::Local(syn::Local { init: Some(init), .. }) = &mut binding {
        *init.expr = value;
    }
    binding
}

fn statement(expr: Expr) -> Stmt {
    Stmt::Expr(expr, Some(Default::default()))
}
