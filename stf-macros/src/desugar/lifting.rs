//! Making the statements of inlined code those of the block around it, since the later passes look for loops
//! among statements. The order of evaluation stays.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Block, Expr, ExprBlock, Stmt, parse_quote};

use super::names::Resolver;
use super::template::{block_of, expression};
use crate::split::{contains, operands};
use crate::syntax::{field_base, name_of};
use crate::witness::is_new_value;

/// A block whose variables hide none that the code after it uses, so that its braces can go.
pub(super) fn inlined(mut statements: Vec<Stmt>, value: Expr, span: Span) -> Expr {
    statements.push(Stmt::Expr(value, None));
    let Expr::Block(block) = block_of(statements, span) else { unreachable!("it is a block") };
    ExprBlock { attrs: vec![parse_quote!(#[__inlined])], ..block }.into()
}

fn is_inlined(expr: &Expr) -> bool {
    matches!(expr, Expr::Block(it) if it.attrs.iter().any(|it| it.path().is_ident("__inlined")))
}

/// Makes plain blocks of those that are left.
pub(super) fn remove_marks(body: &mut Block) {
    struct Removal;

    impl VisitMut for Removal {
        fn visit_expr_mut(&mut self, expr: &mut Expr) {
            visit_mut::visit_expr_mut(self, expr);
            if is_inlined(expr)
                && let Expr::Block(block) = expr
            {
                block.attrs.clear();
                *expr = expression!(
                    block.block.brace_token.span.join(),
                    { (_0) },
                    block.clone().into()
                );
            }
        }
    }

    Removal.visit_block_mut(body);
}

impl Resolver {
    /// Moves to `out` the inlined statements that evaluating the resolved `expr` is sure to start with.
    pub fn lift(&mut self, expr: &mut Expr, out: &mut Vec<Stmt>) {
        while contains(expr, is_inlined) {
            let (mut changed, mut statements) = (expr.clone(), Vec::new());
            if !self.lift_first(&mut changed, &mut statements) {
                return;
            }
            *expr = changed;
            out.append(&mut statements);
        }
    }

    fn lift_first(&mut self, expr: &mut Expr, out: &mut Vec<Stmt>) -> bool {
        if is_inlined(expr)
            && let Expr::Block(block) = expr
        {
            let Some(Stmt::Expr(value, _)) = block.block.stmts.pop() else {
                unreachable!("it has a value")
            };
            out.append(&mut block.block.stmts);
            *expr = value;
            return true;
        }
        let has_receiver = matches!(expr, Expr::MethodCall(_));
        let mut operands = match expr {
            Expr::If(it) => vec![(&mut *it.cond, false)],
            Expr::Match(it) => vec![(&mut *it.expr, false)],
            Expr::ForLoop(it) => vec![(&mut *it.expr, false)],
            Expr::Assign(it) => vec![(&mut *it.right, false)],
            Expr::Return(syn::ExprReturn { expr: value, .. })
            | Expr::Break(syn::ExprBreak { expr: value, .. }) => {
                Vec::from_iter(value.as_deref_mut().map(|value| (value, false)))
            }
            Expr::Binary(syn::ExprBinary { left, op: BinOp::And(_) | BinOp::Or(_), .. }) => {
                vec![(&mut **left, false)]
            }
            Expr::Struct(literal) => {
                literal
                    .fields
                    .iter_mut()
                    .for_each(|field| _ = field.colon_token.get_or_insert_default());
                literal.fields.iter_mut().map(|field| (&mut field.expr, false)).collect()
            }
            other => operands(other),
        };
        let Some(at) = operands.iter().position(|it| contains(it.0, is_inlined)) else {
            return false;
        };
        for position in 0..at {
            let (earlier, later) = operands[..=at].split_at_mut(position + 1);
            let ((operand, is_place), others) =
                (&mut earlier[position], Vec::from_iter(later.iter().map(|it| &*it.0)));
            let is_used_later =
                |name| others.iter().any(|it| contains(it, |part| name_of(part) == Some(name)));
            let stays = match field_base(operand) {
                path @ Expr::Path(_) => !name_of(path).is_some_and(is_used_later),
                other => !contains(other, |part| {
                    !matches!(
                        part,
                        Expr::Lit(_) | Expr::Unary(_) | Expr::Binary(_) | Expr::Paren(_)
                    )
                }),
            };
            if stays {
                continue;
            }
            let may_be_borrowed =
                (*is_place || (has_receiver && position == 0)) && !is_new_value(operand);
            if may_be_borrowed || matches!(operand, Expr::Reference(_) | Expr::Closure(_)) {
                return false;
            }
            let span = operand.span();
            **operand = self.bind("operand", (**operand).clone(), span, out);
        }
        self.lift_first(operands[at].0, out)
    }
}
