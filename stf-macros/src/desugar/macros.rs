//! Expanding the macros that kernel code may use.

use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Macro, Pat, Result, Stmt, Token};

use super::template::expression;
use crate::assertion::MacroCall;

pub fn expand_macros(body: &mut Block) {
    Expansion.visit_block_mut(body);
}

/// The arguments of `matches!`.
pub struct Matches {
    pub subject: Expr,
    pub pattern: Pat,
    pub guard: Option<Expr>,
}

impl Matches {
    pub fn of(call: &Macro) -> Option<Result<Self>> {
        (call.path.segments.last()?.ident == "matches").then(|| call.parse_body())
    }
}

impl Parse for Matches {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let (subject, _) = (input.parse()?, input.parse::<Token![,]>()?);
        let pattern = Pat::parse_multi_with_leading_vert(input)?;
        let guard = input.parse::<Option<Token![if]>>()?.map(|_| input.parse()).transpose()?;
        input.parse::<Option<Token![,]>>()?;
        Ok(Self { subject, pattern, guard })
    }
}

struct Expansion;

impl Expansion {
    fn expand(&mut self, call: &Macro) -> Expr {
        let span = call.path.span();
        if let Some(arguments) = Matches::of(call) {
            let Matches { subject, pattern, guard } =
                arguments.expect("the body has been validated");
            let mut choice = match guard {
                Some(guard) => {
                    expression!(span, { match _0 { #pattern if _1 => true, _ => false } }, subject, guard)
                }
                None => expression!(span, { match _0 { #pattern => true, _ => false } }, subject),
            };
            self.visit_expr_mut(&mut choice);
            return choice;
        }
        let is_for_debugging =
            call.path.segments.last().is_some_and(|it| it.ident.to_string().starts_with("debug_"));
        let mut call = MacroCall::parse(call).expect("the body has been validated");
        call.arguments.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
        match is_for_debugging {
            true => expression!(
                span,
                {
                    if const { ::core::cfg!(debug_assertions) } {
                        _0;
                    }
                },
                call.build()
            ),
            false => call.build(),
        }
    }
}

impl VisitMut for Expansion {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Macro(call) => *expr = self.expand(&call.mac),
            // Its message is the one text that is an argument.
            Expr::MethodCall(call)
                if call.method == "expect"
                    && let Some(Expr::Lit(text)) = call.args.first()
                    && let syn::Lit::Str(text) = &text.lit =>
            {
                let (span, text) =
                    (call.method.span(), text.value().replace('{', "{{").replace('}', "}}"));
                let fail = syn::parse_quote_spanned!(span=> panic!(#text));
                *expr = expression!(
                    span,
                    {
                        match _0 {
                            ::core::option::Option::Some(value) => value,
                            _ => _1,
                        }
                    },
                    (*call.receiver).clone(),
                    fail
                );
                self.visit_expr_mut(expr);
            }
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::Const(_) => {}
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        match statement {
            Stmt::Macro(call) => *statement = Stmt::Expr(self.expand(&call.mac), call.semi_token),
            Stmt::Item(_) => {}
            _ => visit_mut::visit_stmt_mut(self, statement),
        }
    }

    // Expressions in these are the compiler's to evaluate.
    fn visit_type_mut(&mut self, _: &mut syn::Type) {}

    fn visit_path_mut(&mut self, _: &mut syn::Path) {}

    fn visit_pat_mut(&mut self, _: &mut Pat) {}

    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}
