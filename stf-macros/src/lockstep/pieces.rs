//! The loops over the points, or *pieces*, and the variables that pass from one to another.
//!
//! A piece starts by declaring again the variables that it takes from earlier ones, under their own names
//! and in their own order. A *formula*, which is an index or the like that follows from the parameters, is
//! computed again, so that the compiler sees how it changes from point to point. Any other variable is
//! kept in a `PerLane`.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Expr, Ident, Local, Pat, PatIdent, Signature, Stmt, Type, parse_quote};

use super::{code, parameters};
use crate::paths::{nested_pairs, private};
use crate::scope::bindings;
use crate::split::{Walk, contains, is_pure, targets};
use crate::syntax::{
    PRIMITIVES, Place, field_base, have_one_origin, name_of, operator, plain_name,
};
use crate::witness::{marked, unmarked};

/// Positions in `Pieces::variables`.
type Positions = BTreeSet<usize>;

/// A variable that later pieces can see.
struct Variable {
    name: Ident,
    kind: Kind,
    /// The statement that declares it again. Of the variables of one formula, only the first has that.
    code: TokenStream,
    /// The variables that have to be declared before it.
    sources: Positions,
}

#[derive(Clone)]
enum Kind {
    Formula,
    /// A parameter that is an array, whose items are formulas too.
    Array,
    /// In the `PerLane` of that name.
    Kept {
        cell: Ident,
        is_mutable: bool,
    },
}

impl Kind {
    fn cell(&self) -> Option<&Ident> {
        if let Self::Kept { cell, .. } = self { Some(cell) } else { None }
    }
}

#[derive(Default)]
struct Piece {
    code: TokenStream,
    uses: Positions,
    /// How many variables it declares.
    own: usize,
    /// The cells of the variables that it changes under a condition. Their new values go to spare cells
    /// first. In place, the compiler would use masked stores, which are slow on some processors.
    spared: BTreeSet<Ident>,
}

#[derive(Default)]
pub struct Pieces {
    /// Those in scope, and how many of them are from outside the innermost scope.
    variables: Vec<Variable>,
    outer_variables: usize,
    /// The one that is being filled.
    piece: Piece,
    /// The declarations of all cells and witnesses, which stand before the first piece.
    pub locals: Vec<TokenStream>,
    /// The spare of each cell that has one.
    spares: BTreeMap<Ident, Ident>,
    /// The cells that some piece reads.
    pub read_cells: BTreeSet<Ident>,
}

impl Pieces {
    pub fn new(signature: &Signature) -> Self {
        let (mut pieces, all) =
            (Self::default(), Vec::from_iter(parameters(signature).map(|it| &it.pat)));
        let patterns = nested_pairs(all.iter());
        pieces.declare_formula(&parse_quote!((#(#all,)*)), code!(let #patterns = arguments(lane);));
        let arrays = parameters(signature).filter(|it| matches!(*it.ty, Type::Array(_)));
        for name in arrays.filter_map(|it| plain_name(&it.pat)) {
            let at = pieces.position(name).expect("each parameter has been declared");
            pieces.variables[at].kind = Kind::Array;
        }
        pieces
    }

    /// Starts a scope, between two pieces. The result goes to `leave`.
    pub fn enter(&mut self) -> usize {
        mem::replace(&mut self.outer_variables, self.variables.len())
    }

    pub fn leave(&mut self, mark: usize) {
        self.variables.truncate(mem::replace(&mut self.outer_variables, mark));
    }

    /// Adds a statement to the piece, given its `lowered` code.
    pub fn add(&mut self, statement: &Stmt, lowered: TokenStream) -> Option<()> {
        let uses = self.mentioned(statement)?;
        self.piece.uses.extend(&uses);
        match statement {
            Stmt::Local(Local { pat, init, .. }) => {
                let is_formula = self.is_formula(&init.as_ref()?.expr);
                self.declare(pat, lowered, is_formula.then(|| uses.clone()));
            }
            _ => self.piece.code.extend(code!(#lowered;)),
        }
        // The compiler drops the store of a value that has not changed.
        for at in uses {
            let Variable { name, kind, .. } = &self.variables[at];
            let (name, Kind::Kept { mut cell, is_mutable: true }) = (name.clone(), kind.clone())
            else {
                continue;
            };
            if self.position(&name) != Some(at) {
                // The statement has hidden it, which is harmless only for the rest of its own scope.
                (at >= self.outer_variables).then_some(())?;
                continue;
            }
            if may_change_under_a_condition(statement, &name) {
                self.piece.spared.insert(cell.clone());
            }
            if self.piece.spared.contains(&cell) {
                cell = self.spare_of(cell);
            }
            self.piece.code.extend(code!(#cell.set(lane, &#name);));
        }
        Some(())
    }

    /// Adds `code`, which declares the pattern's variables from the lane alone.
    pub fn declare_formula(&mut self, pattern: &Pat, code: TokenStream) {
        self.declare(pattern, code, Some(Positions::new()));
    }

    /// Declares a variable between two pieces, and returns the cell that the caller has to set.
    pub fn declare_result(&mut self, pattern: &Pat) -> Option<Ident> {
        self.declare(pattern, quote!(), None);
        self.piece = Piece::default();
        self.variables.last()?.kind.cell().cloned()
    }

    /// `code` is a formula if it has `sources`.
    fn declare(&mut self, pattern: &Pat, mut code: TokenStream, mut sources: Option<Positions>) {
        let private = private(Span::mixed_site());
        let mut declared = Vec::new();
        for PatIdent { ident: name, mutability, .. } in bindings(pattern, false) {
            let is_mutable = mutability.is_some();
            if sources.is_some() {
                // This gives the variable one type in all copies of the formula.
                let witness = self.new_local(quote!(#private::Witness::new()));
                code.extend(code!(#witness.link(&#name);));
            }
            declared.push(match sources.is_some() && !is_mutable {
                true => (name, Kind::Formula),
                false => (name, Kind::Kept { cell: self.new_cell(), is_mutable }),
            });
        }
        self.piece.code.extend(code.clone());
        self.piece.own += declared.len();
        // A formula's statement declares all of the pattern, so the kept variables have to follow it.
        declared.sort_by_key(|(_, kind)| kind.cell().is_some());
        let first = self.variables.len();
        for (name, kind) in declared {
            let (code, sources) = match kind.cell() {
                None => (mem::take(&mut code), sources.take().unwrap_or([first].into())),
                Some(cell) => {
                    self.piece.code.extend(code!(#cell.set(lane, &#name);));
                    (code!(let mut #name = #cell.get(lane);), Positions::new())
                }
            };
            self.variables.push(Variable { name, kind, code, sources });
        }
    }

    pub fn cell_of(&self, name: &Ident) -> Option<Ident> {
        self.variables[self.position(name)?].kind.cell().cloned()
    }

    fn new_cell(&mut self) -> Ident {
        let private = private(Span::mixed_site());
        self.new_local(quote!(&#private::PerLane::new()))
    }

    fn spare_of(&mut self, cell: Ident) -> Ident {
        let spare = self.spares.get(&cell).cloned().unwrap_or_else(|| self.new_cell());
        self.spares.insert(cell, spare.clone());
        spare
    }

    fn new_local(&mut self, value: TokenStream) -> Ident {
        let name = format_ident!("local{}", self.locals.len(), span = Span::mixed_site());
        self.locals.push(code!(let #name = #value;));
        name
    }

    /// Ends the piece, and returns the statements that run it.
    pub fn cut(&mut self) -> TokenStream {
        if self.piece.code.is_empty() {
            return quote!();
        }
        let cells = Vec::from_iter(mem::take(&mut self.piece.spared));
        let body = self.take_piece();
        let spares = cells.iter().map(|cell| &self.spares[cell]);
        code! {
            batch.each(#[inline(always)] |lane| { #body });
            #(batch.copy(#spares, #cells);)*
        }
    }

    /// Ends the piece, and returns its code for one lane with the variables that `later` code uses.
    pub fn cut_before<'e>(
        &mut self,
        later: impl IntoIterator<Item = &'e Expr>,
    ) -> Option<TokenStream> {
        for expr in later {
            let uses = self.mentioned(&Stmt::Expr(expr.clone(), None))?;
            self.piece.uses.extend(uses);
        }
        Some(self.take_piece())
    }

    fn take_piece(&mut self) -> TokenStream {
        let Piece { code, mut uses, own, .. } = mem::take(&mut self.piece);
        let earlier = self.variables.len() - own;
        for at in (0..earlier).rev() {
            if uses.contains(&at) {
                uses.extend(&self.variables[at].sources);
            }
        }
        let taken = uses.range(..earlier).map(|&at| &self.variables[at]);
        self.read_cells.extend(taken.clone().filter_map(|it| it.kind.cell().cloned()));
        taken.map(|it| it.code.clone()).chain([code]).collect()
    }

    fn position(&self, name: &Ident) -> Option<usize> {
        self.variables.iter().rposition(|variable| variable.name.unraw() == name.unraw())
    }

    /// The variables that some code may use, or `None` if only the compiler can tell.
    fn mentioned(&self, code: &Stmt) -> Option<Positions> {
        let mut names = Vec::new();
        Walk(|part| names.extend(name_of(part))).visit_stmt(code);
        let positions = names.into_iter().filter_map(|name| Some((name, self.position(name)?)));
        positions
            .map(|(name, at)| have_one_origin(&self.variables[at].name, name).then_some(at))
            .collect()
    }

    /// Whether it is cheap arithmetic on formulas and constants that makes no float of an integer. A method
    /// of the user's with one of these names may do more, which the analysis looks for.
    pub fn is_formula(&self, expr: &Expr) -> bool {
        let variable = |part: &Expr| Some(&self.variables[self.position(name_of(part)?)?]);
        let is_integer = |name: &&str| name.starts_with(['i', 'u']);
        !contains(expr, |part| !match part {
            Expr::Path(_) => variable(part).is_none_or(|it| it.kind.cell().is_none()),
            Expr::Call(_) => marked(part).is_some(),
            Expr::MethodCall(call) => {
                let is_sub_view = ["row", "column", "slice"].iter().any(|it| call.method == it);
                is_sub_view || (is_pure(&call.method) && call.method != "sqrt")
            }
            Expr::Index(it) => match unmarked(&it.expr) {
                Expr::MethodCall(call) => call.method == "coords" || call.method == "extents",
                other => variable(other).is_some_and(|it| matches!(it.kind, Kind::Array)),
            },
            Expr::Binary(it) => !operator(&it.op).1,
            Expr::Cast(it) => matches!(&*it.ty, Type::Path(ty)
                if PRIMITIVES.into_iter().filter(is_integer).any(|name| ty.path.is_ident(name))),
            _ => matches!(
                part,
                Expr::Verbatim(_)
                    | Expr::Array(_)
                    | Expr::Field(_)
                    | Expr::Group(_)
                    | Expr::Paren(_)
                    | Expr::Range(_)
                    | Expr::Struct(_)
                    | Expr::Tuple(_)
                    | Expr::Unary(_)
            ),
        })
    }
}

fn may_change_under_a_condition(statement: &Stmt, name: &Ident) -> bool {
    let (mut changes, mut branches) = (false, false);
    Walk(|part| {
        let mut roots = targets(part).into_iter().map(|it| Place::of(it).map_or(it, |it| it.root));
        changes |= roots.any(|root| name_of(field_base(root)) == Some(name));
        branches |= matches!(part, &Expr::If(_) | &Expr::Match(_));
    })
    .visit_stmt(statement);
    changes && branches
}
