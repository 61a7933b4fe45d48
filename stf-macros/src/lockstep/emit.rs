//! Writes a lockstep form. Loops, branches and calls take the whole batch, and what lies between them goes
//! into pieces.

use std::collections::BTreeSet;
use std::{mem, slice};

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{
    Block, Expr, ExprBlock, ExprForLoop, ExprIf, ExprLoop, ExprWhile, Ident, Item, Label, Local,
    Pat, Signature, Stmt, Type, parse_quote,
};

use super::cuts::{Cuts, Jumps, gang_variables, makes_long_runs};
use super::hoisting::{Hoisting, is_temporary, take_apart};
use super::pieces::Pieces;
use super::{Form, code};
use crate::loops::{Treatment, Variables};
use crate::lower::{Lowering, Purpose, callee, prelude};
use crate::paths::{nested_pairs, private};
use crate::split::binding;
use crate::syntax::{result_type, ungrouped};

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
    has_result: bool,
    pieces: Pieces,
    /// What has been written of the current sequence.
    code: TokenStream,
    temporaries: usize,
    /// The cells of the ranges of gangs, which suit lockstep whatever their size.
    ranges: BTreeSet<Ident>,
    /// How many interchanged loops enclose this place.
    depth: usize,
    /// As in `LockstepLoops`.
    loops: Vec<TokenStream>,
    gangs: Vec<TokenStream>,
    callees: Vec<TokenStream>,
}

impl Emitter {
    pub fn form(signature: &Signature, body: &Block, cuts: Cuts) -> Option<Form> {
        let mut emitter = Self {
            cuts,
            lowering: Lowering::of(signature, Purpose::Running),
            has_result: !matches!(result_type(signature), Type::Tuple(it) if it.elems.is_empty()),
            pieces: Pieces::new(signature),
            code: TokenStream::new(),
            temporaries: 0,
            ranges: BTreeSet::new(),
            depth: 0,
            loops: Vec::new(),
            gangs: Vec::new(),
            callees: Vec::new(),
        };
        let (constants, statements): (Vec<_>, _) =
            body.stmts.iter().cloned().partition(is_constant);
        emitter.sequence(statements, End::Function)?;

        let Self {
            code,
            pieces: Pieces { locals, read_cells, .. },
            ranges,
            loops,
            gangs,
            callees,
            ..
        } = emitter;
        let (private, read_cells) = (private(Span::mixed_site()), read_cells.difference(&ranges));
        let prelude = prelude(signature, body);
        [&loops, &gangs, &callees].iter().any(|it| !it.is_empty()).then(|| Form {
            loops: code!({
                use #private::methods::*;
                #private::LockstepLoops {
                    own: &[#(#loops),*],
                    gangs: &[#(#gangs),*],
                    callees: &[#(&#callees),*],
                }
            }),
            body: code! {
                #prelude
                #(#constants)*
                #(#locals)*
                if true #(&& #read_cells.suits_lockstep())* {
                    #code
                } else {
                    batch.finish(result, #[inline(always)] |lane| call(arguments(lane)));
                }
            },
        })
    }

    fn sequence(&mut self, mut statements: Vec<Stmt>, end: End<'_>) -> Option<()> {
        if let (End::Function, Some(last)) = (end, statements.last_mut())
            && let Stmt::Expr(Expr::Return(jump), _) = last
            && let Some(value) = jump.expr.take()
        {
            *last = Stmt::Expr(*value, None);
        }
        while self.has_cuts(&statements) {
            // It could hide a constant from the formulas that are declared again.
            if statements.iter().any(is_constant) {
                return None;
            }
            if let Some((condition, branches)) = self.as_last_branch(&statements) {
                return self.branch(&condition, branches, end);
            }
            if let Some(the_loop) = first_evaluated(&mut statements[0])
                && !self.can_repeat(the_loop)
                && let Some(variables) = gang_variables(the_loop)
            {
                self.gang(the_loop, &variables)?;
                continue;
            }
            if !Jumps::out_of(&statements[..1]).is_empty() {
                break;
            }
            if let Some(parts) = take_apart(&statements[0]) {
                statements.splice(..1, parts);
                continue;
            }
            if self.hoist_a_call(&mut statements[0])? {
                continue;
            }
            match &statements[..] {
                [Stmt::Expr(the_loop @ Expr::ForLoop(it), _), ..] if self.can_repeat(the_loop) => {
                    self.repeat(it)?;
                }
                [Stmt::Expr(_, None)] => break,
                [first @ Stmt::Expr(Expr::If(it), _), ..]
                    if self.can_branch(it) && self.has_cuts(slice::from_ref(first)) =>
                {
                    self.branch(&it.cond, branches(it), End::Block)?;
                }
                _ => self.statement(&statements[0])?,
            }
            statements.remove(0);
        }
        self.last_piece(statements, end)
    }

    /// Inside a loop a branch is a cut by itself, since the compiler seldom vectorises a read under a
    /// condition. A call is none there, which would cost too much where the callee has no lockstep form.
    fn has_cuts(&self, statements: &[Stmt]) -> bool {
        let is_branch =
            |it: &Stmt| matches!(it, Stmt::Expr(Expr::If(it), _) if makes_long_runs(&it.cond));
        self.cuts.are_in(statements, self.depth == 0)
            || (self.depth > 0 && statements.iter().any(is_branch))
    }

    fn can_repeat(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::ForLoop(it) if self.cuts.is_loop(it) && self.pieces.is_formula(&it.expr))
    }

    fn can_branch(&self, it: &ExprIf) -> bool {
        makes_long_runs(&it.cond) && self.pieces.is_formula(&it.cond)
    }

    /// The condition and the two sequences, if the statements are an `if` that gives their value, or start
    /// with one that jumps out of them.
    fn as_last_branch(&self, statements: &[Stmt]) -> Option<(Expr, [Vec<Stmt>; 2])> {
        let [Stmt::Expr(Expr::If(it), semicolon), rest @ ..] = statements else { return None };
        let last = it.then_branch.stmts.last();
        let jumps = matches!(last, Some(Stmt::Expr(Expr::Return(_) | Expr::Continue(_), _)));
        let branches = match (rest, semicolon) {
            ([], None) => branches(it),
            _ if jumps && it.else_branch.is_none() => [it.then_branch.stmts.clone(), rest.to_vec()],
            _ => return None,
        };
        self.can_branch(it).then(|| ((*it.cond).clone(), branches))
    }

    fn last_piece(&mut self, statements: Vec<Stmt>, end: End<'_>) -> Option<()> {
        let gives_result = matches!(
            statements.last(),
            Some(Stmt::Expr(_, None) | Stmt::Expr(Expr::Return(_) | Expr::Macro(_), _))
        );
        // Such a function counts on an earlier statement that never ends, which the closure would lack.
        if matches!(end, End::Function) && self.has_result && !gives_result {
            return None;
        }
        let (is_empty, jumps) = (statements.is_empty(), !Jumps::out_of(&statements).is_empty());
        let body = Block { brace_token: Default::default(), stmts: statements };
        let rest: Expr = match end {
            End::Turn(label) if jumps => {
                let private = private(Span::mixed_site());
                let (label, expr) =
                    (label.cloned(), Expr::Verbatim(quote!(#private::span(0, 1))).into());
                ExprForLoop { label, expr, body, ..parse_quote!(for _ in once {}) }.into()
            }
            _ => ExprBlock { attrs: Vec::new(), label: None, block: body }.into(),
        };
        if let End::Function = end {
            let (piece, rest) = (self.pieces.cut_before([&rest])?, self.lowering.expression(&rest));
            self.code
                .extend(code!(batch.finish(result, #[inline(always)] |lane| { #piece #rest });));
            return Some(());
        }
        if !is_empty {
            self.statement(&Stmt::Expr(rest, Some(Default::default())))?;
        }
        self.code.extend(self.pieces.cut());
        Some(())
    }

    fn statement(&mut self, statement: &Stmt) -> Option<()> {
        self.pieces.add(statement, self.lowering.next_statement(statement.clone()))
    }

    /// Ends the piece, and returns a closure that gives the `values` of one point, as `combine` joins them.
    fn for_a_lane(
        &mut self,
        values: &[&Expr],
        combine: impl FnOnce(Vec<TokenStream>) -> TokenStream,
    ) -> Option<TokenStream> {
        self.code.extend(self.pieces.cut());
        let variables = self.pieces.cut_before(values.iter().copied())?;
        let value = combine(values.iter().map(|value| self.lowering.expression(value)).collect());
        Some(code!(#[inline(always)] |lane| { #variables #value }))
    }

    /// Returns the code that `add` writes, whose variables end with it.
    fn nested(&mut self, add: impl FnOnce(&mut Self) -> Option<()>) -> Option<TokenStream> {
        let outer = mem::take(&mut self.code);
        let marks = (self.pieces.enter(), self.lowering.scopes().mark());
        add(self)?;
        self.pieces.leave(marks.0);
        self.lowering.scopes().leave(marks.1);
        Some(mem::replace(&mut self.code, outer))
    }

    fn branch(&mut self, condition: &Expr, [yes, no]: [Vec<Stmt>; 2], end: End<'_>) -> Option<()> {
        let condition = self.for_a_lane(&[condition], TokenStream::from_iter)?;
        let yes = self.nested(|this| this.sequence(yes, end))?;
        let no = self.nested(|this| this.sequence(no, end))?;
        self.code.extend(code! {
            batch.branch(#condition, #[inline(always)] |batch, is_true| if is_true { #yes } else { #no });
        });
        Some(())
    }

    fn repeat(&mut self, it: &ExprForLoop) -> Option<()> {
        let over = self.for_a_lane(&[&it.expr], TokenStream::from_iter)?;
        let (pattern, turn) =
            (&it.pat, format_ident!("turn{}", self.depth, span = Span::mixed_site()));
        self.depth += 1;
        let body = self.nested(|this| {
            this.lowering.scopes().declare(pattern);
            this.pieces.declare_formula(pattern, code!(let #pattern = #turn.item(lane);));
            this.sequence(it.body.stmts.clone(), End::Turn(it.label.as_ref()))
        })?;
        self.depth -= 1;
        self.code.extend(code!(batch.repeat(#over, #[inline(always)] |batch, #turn| { #body });));
        // The analysis knows the loop by the place of its keyword.
        self.loops.push(quote_spanned!(it.for_token.span=> ::core::panic::Location::caller()));
        Some(())
    }

    /// Lets gangs take most turns of the loop, which stays for the last ones and loses its mark.
    fn gang(&mut self, the_loop: &mut Expr, variables: &Variables) -> Option<()> {
        let (private, mut range) = (private(Span::mixed_site()), None);
        match the_loop {
            Expr::Loop(ExprLoop { attrs, .. }) | Expr::While(ExprWhile { attrs, .. }) => {
                Treatment::take(attrs);
            }
            Expr::ForLoop(it) => {
                Treatment::take(&mut it.attrs);
                let name = format_ident!("__range{}", self.gangs.len(), span = Span::mixed_site());
                let items = mem::replace(&mut *it.expr, parse_quote!(#name));
                self.statement(&binding(&quote!(mut #name), items))?;
                range = Some(name);
            }
            _ => unreachable!("only loops are marked"),
        }
        let carried = Vec::from_iter(variables.carried.iter().chain(&range));
        let names = carried.iter().copied().chain(&variables.fixed);
        let names: Vec<Expr> = names.map(|name| parse_quote!(#name)).collect();
        let of_a_lane = self.for_a_lane(&Vec::from_iter(&names), |all| {
            let [carried, fixed] =
                <[_; 2]>::from(all.split_at(carried.len())).map(|it| nested_pairs(it.iter()));
            code!((#carried, #fixed))
        })?;
        let is_long = match &range {
            Some(range) => {
                let cell = self.pieces.cell_of(range)?;
                self.ranges.insert(cell.clone());
                code!(#[inline(always)] |lane| #private::Counted::__is_long(#cell.get(lane)))
            }
            None => code!(|_| true),
        };
        let cells: Vec<_> =
            carried.iter().map(|name| self.pieces.cell_of(name)).collect::<Option<_>>()?;
        let pattern = nested_pairs(carried.iter());
        let (keyword, turn) = self.lowering.turn(the_loop, variables, range.as_ref());
        self.code.extend(code! {
            batch.take_turns(#is_long, #of_a_lane, #turn, #[inline(always)] |lane, #pattern| {
                #(#cells.set(lane, &#carried);)*
            });
        });
        self.gangs.push(quote_spanned!(keyword=> ::core::panic::Location::caller()));
        Some(())
    }

    /// Takes one call out of the statement and passes the batch to it, if there is one.
    fn hoist_a_call(&mut self, statement: &mut Stmt) -> Option<bool> {
        let value = match statement {
            Stmt::Local(local) if self.depth == 0 => &mut *local.init.as_mut()?.expr,
            Stmt::Expr(value, _) if self.depth == 0 => value,
            _ => return Some(false),
        };
        let is_formula = &|expr: &Expr| is_temporary(expr) || self.pieces.is_formula(expr);
        let (cuts, temporaries) = (&self.cuts, self.temporaries);
        let mut hoisting = Hoisting { cuts, is_formula, temporaries, statements: Vec::new() };
        if !hoisting.try_first_call(value) {
            return Some(false);
        }
        let Hoisting { temporaries, mut statements, .. } = hoisting;
        self.temporaries = temporaries;
        let Stmt::Local(Local { pat, init, .. }) = statements.pop()? else { return None };
        statements.iter().try_for_each(|operand| self.statement(operand))?;
        self.call(&pat, *init?.expr).map(|()| true)
    }

    fn call(&mut self, result: &Pat, mut whole: Expr) -> Option<()> {
        let call = self.cuts.as_call(&whole)?.clone();
        let arguments = Vec::from_iter(call.args.iter().map(ungrouped));
        let arguments = self.for_a_lane(&arguments, |all| nested_pairs(all.iter()))?;
        let name = |at| format_ident!("argument{at}", span = Span::mixed_site());
        let names = Vec::from_iter((0..call.args.len()).map(name));
        if let Expr::Call(mark) = &mut whole
            && let Expr::Call(call) = &mut mark.args[0]
        {
            call.args = parse_quote!(#(#names),*);
        }
        let (names, whole) = (nested_pairs(names.iter()), self.lowering.expression(&whole));
        self.lowering.scopes().declare(result);
        let cell = self.pieces.declare_result(result)?;
        let [function, loops] =
            ["__lockstep", "__LOCKSTEP"].map(|it| callee(&call, it, Ident::clone));
        self.code
            .extend(code!(#function(batch, #arguments, #[inline(always)] |#names| #whole, #cell);));
        self.callees.push(loops);
        Some(())
    }
}

fn branches(it: &ExprIf) -> [Vec<Stmt>; 2] {
    let no = it.else_branch.as_ref().map_or(Vec::new(), |(_, no)| match &**no {
        Expr::Block(no) => no.block.stmts.clone(),
        chained => vec![Stmt::Expr(chained.clone(), None)],
    });
    [it.then_branch.stmts.clone(), no]
}

/// The value of a `let` or an assignment, or else the whole expression.
fn first_evaluated(statement: &mut Stmt) -> Option<&mut Expr> {
    match statement {
        Stmt::Local(local) => Some(&mut local.init.as_mut()?.expr),
        Stmt::Expr(Expr::Assign(assignment), _) => Some(&mut assignment.right),
        Stmt::Expr(whole, _) => Some(whole),
        _ => None,
    }
}

fn is_constant(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Item(Item::Const(_)))
}
