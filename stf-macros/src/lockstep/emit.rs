//! Writes a lockstep form: the body's statements in *pieces*, each a loop over the points.
//!
//! A piece starts by declaring again the variables that it takes from earlier ones, under their own names
//! and in their own order. A *formula*, which is an index or the like that follows from the parameters, is
//! computed again, so that the compiler sees how it changes from point to point. Any other variable is
//! kept in a `PerLane`.

use std::collections::BTreeSet;
use std::slice;

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::visit::Visit;
use syn::{
    Block, Expr, ExprBlock, ExprForLoop, ExprIf, Ident, Item, Label, Local, Pat, Signature, Stmt,
    Type, parse_quote,
};

use super::cuts::{Cuts, Jumps};
use super::hoisting::{Hoisting, is_temporary};
use super::{Form, imports, parameters};
use crate::lower::{Lowering, Purpose, callee};
use crate::paths::{nested_pairs, private};
use crate::scope::bindings;
use crate::split::{Walk, contains, is_pure};
use crate::syntax::{PRIMITIVES, have_one_origin, name_of, operator, result_type, ungrouped};
use crate::witness::{marked, unmarked};

macro_rules! code {
    ($($tokens:tt)*) => { quote_spanned!(Span::mixed_site()=> $($tokens)*) };
}

/// A variable that later pieces can see.
struct Variable {
    name: Ident,
    is_mutable: bool,
    is_formula: bool,
    /// Its `PerLane`, or for a formula the `Witness` that gives all its copies one type.
    cell: Ident,
    /// The statement that declares it again. Those of one formula have it only once, in the first.
    code: TokenStream,
    /// The positions of the variables that have to be declared before it.
    sources: BTreeSet<usize>,
}

/// The loop over the points that is being filled.
#[derive(Default)]
struct Piece {
    code: TokenStream,
    /// The positions of the variables that it mentions.
    uses: BTreeSet<usize>,
    /// How many variables it declares.
    own: usize,
}

/// What a sequence of statements is the rest of.
#[derive(Clone, Copy)]
enum End<'a> {
    Function,
    /// The body of a loop with this label.
    Turn(Option<&'a Label>),
    /// A block whose value nobody uses, and that no jump leaves.
    Block,
}

/// Its methods give `None` if the function can have no such form.
pub struct Emitter {
    cuts: Cuts,
    lowering: Lowering,
    result: Type,
    /// Those in scope.
    variables: Vec<Variable>,
    /// How many of those are from outside the current sequence.
    outer_variables: usize,
    piece: Piece,
    /// What has been written of the current sequence.
    code: TokenStream,
    /// The declarations of all cells.
    cells: Vec<TokenStream>,
    temporaries: usize,
    /// How many interchanged loops enclose this place.
    depth: usize,
    loops: Vec<TokenStream>,
    callees: Vec<TokenStream>,
}

impl Emitter {
    pub fn form(signature: &Signature, body: &Block, cuts: Cuts) -> Option<Form> {
        let mut emitter = Self {
            cuts,
            lowering: Lowering::of(signature, Purpose::Running),
            result: result_type(signature),
            variables: Vec::new(),
            outer_variables: 0,
            piece: Piece::default(),
            code: TokenStream::new(),
            cells: Vec::new(),
            temporaries: 0,
            depth: 0,
            loops: Vec::new(),
            callees: Vec::new(),
        };
        let patterns = nested_pairs(parameters(signature).map(|parameter| &parameter.pat));
        let all = parameters(signature).map(|parameter| &parameter.pat);
        emitter.declare(
            &parse_quote!((#(#all,)*)),
            code!(let #patterns = arguments(lane);),
            Some([].into()),
        );
        let (constants, statements): (Vec<_>, _) =
            body.stmts.iter().cloned().partition(is_constant);
        emitter.sequence(statements, End::Function)?;

        let Self { code, cells, loops, callees, .. } = emitter;
        let (private, imports) = (private(Span::mixed_site()), imports());
        (!loops.is_empty() || !callees.is_empty()).then(|| Form {
            loops: code!({
                #imports
                #private::LockstepLoops { own: &[#(#loops),*], callees: &[#(&#callees),*] }
            }),
            body: code!(#imports #(#constants)* #(#cells)* #code),
        })
    }

    fn sequence(&mut self, mut statements: Vec<Stmt>, end: End<'_>) -> Option<()> {
        if let (End::Function, Some(last)) = (end, statements.last_mut())
            && let Stmt::Expr(Expr::Return(jump), _) = last
            && let Some(value) = jump.expr.take()
        {
            *last = Stmt::Expr(*value, None);
        }
        while self.cuts.are_in(&statements, self.depth == 0) {
            // It could hide a constant from the formulas that are declared again.
            if statements.iter().any(is_constant) {
                return None;
            }
            if let Some((condition, branches)) = self.as_last_branch(&statements) {
                return self.branch(&condition, branches, end);
            }
            if !Jumps::out_of(&statements[..1]).is_empty() {
                break;
            }
            if self.hoist_a_call(&mut statements[0])? {
                continue;
            }
            match &statements[..] {
                [Stmt::Expr(Expr::ForLoop(it), _), ..]
                    if self.cuts.is_loop(it) && self.is_formula(&it.expr) =>
                {
                    self.repeat(it)?;
                }
                [Stmt::Expr(_, None)] => break,
                [first @ Stmt::Expr(Expr::If(it), _), ..]
                    if self.is_formula(&it.cond)
                        && self.cuts.are_in(slice::from_ref(first), self.depth == 0) =>
                {
                    self.branch(&it.cond, branches(it), End::Block)?;
                }
                _ => self.statement(statements[0].clone())?,
            }
            statements.remove(0);
        }
        self.last_piece(statements, end)
    }

    /// The condition and the two sequences, if the statements are an `if` that gives their value, or start
    /// with one that jumps out of them.
    fn as_last_branch(&self, statements: &[Stmt]) -> Option<(Expr, [Vec<Stmt>; 2])> {
        let [Stmt::Expr(Expr::If(it), semicolon), rest @ ..] = statements else { return None };
        let jumps = matches!(
            it.then_branch.stmts.last(),
            Some(Stmt::Expr(Expr::Return(_) | Expr::Continue(_), _))
        );
        let branches = match (rest, semicolon) {
            ([], None) => branches(it),
            _ if jumps && it.else_branch.is_none() => [it.then_branch.stmts.clone(), rest.to_vec()],
            _ => return None,
        };
        self.is_formula(&it.cond).then(|| ((*it.cond).clone(), branches))
    }

    fn last_piece(&mut self, statements: Vec<Stmt>, end: End<'_>) -> Option<()> {
        let (is_empty, jumps) = (statements.is_empty(), !Jumps::out_of(&statements).is_empty());
        let block = Block { brace_token: Default::default(), stmts: statements };
        let rest = match end {
            End::Function
                if is_empty && !matches!(&self.result, Type::Tuple(it) if it.elems.is_empty()) =>
            {
                return None;
            }
            End::Turn(label) if jumps => {
                let (private, mut once) = (private(Span::mixed_site()), single_turn(block));
                (once.label, *once.expr) =
                    (label.cloned(), Expr::Verbatim(quote!(#private::span(0, 1))));
                once.into()
            }
            _ => ExprBlock { attrs: Vec::new(), label: None, block }.into(),
        };
        if let End::Function = end {
            let uses = self.mentioned(&Stmt::Expr(Expr::clone(&rest), None))?;
            let (result, rest) = (self.result.clone(), self.lowering.expression(&rest));
            self.piece.uses.extend(uses);
            let piece = self.take_piece();
            self.code.extend(
                code!(batch.finish(result, #[inline(always)] |lane| -> #result { #piece #rest });),
            );
            return Some(());
        }
        if !is_empty {
            self.statement(Stmt::Expr(rest, Some(Default::default())))?;
        }
        self.cut();
        Some(())
    }

    /// Adds a statement to the piece.
    fn statement(&mut self, statement: Stmt) -> Option<()> {
        let uses = self.mentioned(&statement)?;
        let changed =
            Vec::from_iter(uses.iter().copied().filter(|&at| self.variables[at].is_mutable));
        self.piece.uses.extend(&uses);
        let lowered = self.lowering.next_statement(statement.clone());
        match &statement {
            Stmt::Local(Local { pat, init, .. }) => {
                let is_formula = self.is_formula(&init.as_ref()?.expr);
                self.declare(pat, lowered, is_formula.then_some(uses));
            }
            _ => self.piece.code.extend(code!(#lowered;)),
        }
        for at in changed {
            let Variable { name, cell, .. } = &self.variables[at];
            match self.position(name) {
                Some(visible) if visible == at => {
                    self.piece.code.extend(code!(#cell.set(lane, &#name);))
                }
                // The statement has hidden it for the rest of its scope.
                _ if at >= self.outer_variables => {}
                _ => return None,
            }
        }
        Some(())
    }

    /// Adds `code`, which declares the pattern's variables. If it is a formula, it has `sources`.
    fn declare(
        &mut self,
        pattern: &Pat,
        mut code: TokenStream,
        mut sources: Option<BTreeSet<usize>>,
    ) {
        let (private, is_formula) = (private(Span::mixed_site()), sources.is_some());
        let (mut formulas, mut kept) = (Vec::new(), Vec::new());
        for binding in bindings(pattern, false) {
            let cell = format_ident!("cell{}", self.cells.len(), span = Span::mixed_site());
            let (name, is_mutable) = (binding.ident, binding.mutability.is_some());
            if is_formula && !is_mutable {
                self.cells.push(code!(let #cell = #private::Witness::new();));
                code.extend(code!(#cell.link(&#name);));
                formulas.push((name, cell));
            } else {
                self.cells.push(code!(let #cell = &#private::PerLane::new();));
                kept.push((name, cell, is_mutable));
            }
        }
        self.piece.own += formulas.len() + kept.len();
        self.piece.code.extend(code.clone());
        let first = self.variables.len();
        for (name, cell) in formulas {
            let (code, sources) =
                (std::mem::take(&mut code), sources.take().unwrap_or([first].into()));
            self.variables.push(Variable {
                name,
                is_mutable: false,
                is_formula,
                cell,
                code,
                sources,
            });
        }
        for (name, cell, is_mutable) in kept {
            self.piece.code.extend(code!(#cell.set(lane, &#name);));
            let (code, sources) = (code!(let mut #name = #cell.get(lane);), BTreeSet::new());
            self.variables.push(Variable {
                name,
                is_mutable,
                is_formula: false,
                cell,
                code,
                sources,
            });
        }
    }

    /// Ends the piece, and returns the code for one point.
    fn take_piece(&mut self) -> TokenStream {
        let Piece { code, uses, own } = std::mem::take(&mut self.piece);
        let declarations = self.declarations(uses, self.variables.len() - own);
        quote!(#declarations #code)
    }

    fn cut(&mut self) {
        if !self.piece.code.is_empty() {
            let piece = self.take_piece();
            self.code.extend(code!(batch.each(#[inline(always)] |lane| { #piece });));
        }
    }

    /// Declares again those of the first `count` variables that are `needed`, with their sources.
    fn declarations(&self, mut needed: BTreeSet<usize>, count: usize) -> TokenStream {
        for at in (0..count).rev() {
            if needed.contains(&at) {
                needed.extend(&self.variables[at].sources);
            }
        }
        needed.range(..count).map(|&at| self.variables[at].code.clone()).collect()
    }

    /// A closure that evaluates expressions for one point, and gives what `combine` makes of them.
    fn for_a_lane<'e>(
        &mut self,
        values: impl IntoIterator<Item = &'e Expr>,
        combine: impl FnOnce(Vec<TokenStream>) -> TokenStream,
    ) -> Option<TokenStream> {
        let (mut uses, mut lowered) = (BTreeSet::new(), Vec::new());
        for value in values {
            uses.extend(self.mentioned(&Stmt::Expr(value.clone(), None))?);
            lowered.push(self.lowering.expression(value));
        }
        let (declarations, value) =
            (self.declarations(uses, self.variables.len()), combine(lowered));
        Some(code!(#[inline(always)] |lane| { #declarations #value }))
    }

    /// Returns the code that `add` writes, whose variables end with it.
    fn nested(&mut self, add: impl FnOnce(&mut Self) -> Option<()>) -> Option<TokenStream> {
        let (outer, mark) = (std::mem::take(&mut self.code), self.lowering.scopes().mark());
        let outer_variables = std::mem::replace(&mut self.outer_variables, self.variables.len());
        add(self)?;
        self.variables.truncate(std::mem::replace(&mut self.outer_variables, outer_variables));
        self.lowering.scopes().leave(mark);
        Some(std::mem::replace(&mut self.code, outer))
    }

    fn branch(&mut self, condition: &Expr, [yes, no]: [Vec<Stmt>; 2], end: End<'_>) -> Option<()> {
        self.cut();
        let condition = self.for_a_lane([condition], TokenStream::from_iter)?;
        let yes = self.nested(|this| this.sequence(yes, end))?;
        let no = self.nested(|this| this.sequence(no, end))?;
        self.code.extend(code! {
            batch.branch(#condition, #[inline(always)] |batch, is_true| if is_true { #yes } else { #no });
        });
        Some(())
    }

    fn repeat(&mut self, it: &ExprForLoop) -> Option<()> {
        self.cut();
        let over = self.for_a_lane([&*it.expr], TokenStream::from_iter)?;
        let (pattern, turn) =
            (&it.pat, format_ident!("turn{}", self.depth, span = Span::mixed_site()));
        self.depth += 1;
        let body = self.nested(|this| {
            this.lowering.scopes().declare(pattern);
            this.declare(pattern, code!(let #pattern = #turn.item(lane);), Some([].into()));
            this.sequence(it.body.stmts.clone(), End::Turn(it.label.as_ref()))
        })?;
        self.depth -= 1;
        self.code.extend(code!(batch.repeat(#over, #[inline(always)] |batch, #turn| { #body });));
        // The analysis knows the loop by the place of its keyword.
        self.loops.push(quote_spanned!(it.for_token.span=> ::core::panic::Location::caller()));
        Some(())
    }

    /// Takes one call out of the statement and passes the batch to it, if there is one. Inside a loop, a
    /// cut would cost too much where the callee has no lockstep form.
    fn hoist_a_call(&mut self, statement: &mut Stmt) -> Option<bool> {
        let mut changed = statement.clone();
        let value = match &mut changed {
            Stmt::Local(local) if self.depth == 0 => &mut *local.init.as_mut()?.expr,
            Stmt::Expr(value, _) if self.depth == 0 => value,
            _ => return Some(false),
        };
        let is_formula = &|expr: &Expr| is_temporary(expr) || self.is_formula(expr);
        let (cuts, temporaries) = (&self.cuts, self.temporaries);
        let mut hoisting = Hoisting { cuts, is_formula, temporaries, statements: Vec::new() };
        if !hoisting.first_call(value) {
            return Some(false);
        }
        let Hoisting { temporaries, mut statements, .. } = hoisting;
        (*statement, self.temporaries) = (changed, temporaries);
        let Stmt::Local(Local { pat, init, .. }) = statements.pop()? else { return None };
        statements.into_iter().try_for_each(|operand| self.statement(operand))?;
        self.call(&pat, *init?.expr).map(|()| true)
    }

    fn call(&mut self, result: &Pat, mut whole: Expr) -> Option<()> {
        self.cut();
        let call = self.cuts.as_call(&whole)?.clone();
        let arguments =
            self.for_a_lane(call.args.iter().map(ungrouped), |all| nested_pairs(all.iter()))?;
        let name = |at| format_ident!("argument{at}", span = Span::mixed_site());
        let names = Vec::from_iter((0..call.args.len()).map(name));
        if let Expr::Call(mark) = &mut whole
            && let Expr::Call(call) = &mut mark.args[0]
        {
            call.args = parse_quote!(#(#names),*);
        }
        let (names, whole) = (nested_pairs(names.iter()), self.lowering.expression(&whole));
        // The callee sets the result, so the piece that would is dropped.
        self.lowering.scopes().declare(result);
        self.declare(result, quote!(), None);
        self.piece = Piece::default();
        let [function, loops] =
            ["__lockstep", "__LOCKSTEP"].map(|it| callee(&call, it, Ident::clone));
        let cell = &self.variables.last()?.cell;
        self.code
            .extend(code!(#function(batch, #arguments, #[inline(always)] |#names| #whole, #cell);));
        self.callees.push(loops);
        Some(())
    }

    fn position(&self, name: &Ident) -> Option<usize> {
        self.variables.iter().rposition(|variable| variable.name == *name)
    }

    /// The positions of the variables that some code may use.
    fn mentioned(&self, code: &Stmt) -> Option<BTreeSet<usize>> {
        let mut names = Vec::new();
        Walk(|part| names.extend(name_of(part))).visit_stmt(code);
        let positions = names.into_iter().filter_map(|name| Some((name, self.position(name)?)));
        positions
            .map(|(name, at)| have_one_origin(&self.variables[at].name, name).then_some(at))
            .collect()
    }

    /// Whether it is cheap arithmetic on formulas and constants that makes no float of an integer. A method
    /// of the user's with one of these names may have effects, which the analysis looks for.
    fn is_formula(&self, expr: &Expr) -> bool {
        let is_integer = |ty: &Type| {
            let names = PRIMITIVES.iter().filter(|name| name.starts_with(['i', 'u']));
            matches!(ty, Type::Path(it) if names.clone().any(|name| it.path.is_ident(name)))
        };
        !contains(expr, |part| !match part {
            Expr::Path(_) => {
                let position = name_of(part).and_then(|name| self.position(name));
                position.is_none_or(|at| self.variables[at].is_formula)
            }
            Expr::Call(_) => marked(part).is_some(),
            Expr::MethodCall(call) => {
                let is_sub_view = ["row", "column", "slice"].iter().any(|it| call.method == it);
                is_sub_view || (is_pure(&call.method) && call.method != "sqrt")
            }
            Expr::Index(it) => {
                matches!(unmarked(&it.expr), Expr::MethodCall(it) if it.method == "coords" || it.method == "extents")
            }
            Expr::Binary(it) => !operator(&it.op).1,
            Expr::Cast(it) => is_integer(&it.ty),
            _ => matches!(
                part,
                Expr::Verbatim(_)
                    | Expr::Array(_)
                    | Expr::Field(_)
                    | Expr::Group(_)
                    | Expr::Paren(_)
                    | Expr::Range(_)
                    | Expr::Tuple(_)
                    | Expr::Unary(_)
            ),
        })
    }
}

fn branches(it: &ExprIf) -> [Vec<Stmt>; 2] {
    let no = it.else_branch.as_ref().map_or(Vec::new(), |(_, no)| match &**no {
        Expr::Block(no) => no.block.stmts.clone(),
        chained => vec![Stmt::Expr(chained.clone(), None)],
    });
    [it.then_branch.stmts.clone(), no]
}

fn single_turn(body: Block) -> ExprForLoop {
    ExprForLoop { body, ..parse_quote!(for _ in once {}) }
}

fn is_constant(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Item(Item::Const(_)))
}
