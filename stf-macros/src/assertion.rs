//! The macros that kernel code may use, which are those that assert, fail and print.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::ParseStream;
use syn::spanned::Spanned;
use syn::{
    Error, Expr, ExprBinary, ExprBlock, ExprIf, ExprMacro, Ident, Macro, Result, Stmt, Token,
    parse_quote_spanned,
};

use crate::format::{Format, value_name};
use crate::message::Message;
use crate::paths::generated;
use crate::syntax::unparenthesised;
use crate::witness::span_of;

/// A call of one of those macros. Its `arguments` can be checked and changed before it is built.
pub struct MacroCall {
    /// All of its expressions in the order of evaluation: the operands, the values that are formatted,
    /// and the variables that the format string captures.
    pub arguments: Vec<Expr>,
    kind: Kind,
    format: Option<Format>,
    /// The condition of an `assert!`, as it was written.
    condition: String,
    call: Macro,
}

#[derive(Clone, Copy)]
enum Kind {
    Assert,
    Compare { is_equal: bool },
    Fail { heading: &'static str },
    Print { ending: &'static str },
}

impl Kind {
    fn of(name: &str) -> Option<Self> {
        Some(match name {
            "assert" | "debug_assert" => Self::Assert,
            "assert_eq" | "debug_assert_eq" => Self::Compare { is_equal: true },
            "assert_ne" | "debug_assert_ne" => Self::Compare { is_equal: false },
            "panic" => Self::Fail { heading: "panicked" },
            "unreachable" => Self::Fail { heading: "reached unreachable code" },
            "todo" => Self::Fail { heading: "not yet implemented" },
            "unimplemented" => Self::Fail { heading: "not implemented" },
            "print" | "eprint" => Self::Print { ending: "" },
            "println" | "eprintln" => Self::Print { ending: "\n" },
            _ => return None,
        })
    }

    fn operands(self) -> usize {
        match self {
            Self::Assert => 1,
            Self::Compare { .. } => 2,
            Self::Fail { .. } | Self::Print { .. } => 0,
        }
    }
}

impl MacroCall {
    pub fn parse(call: &Macro) -> Result<Self> {
        let name = call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
        let Some(kind) = Kind::of(&name) else {
            let message = format!(
                "`{name}!` is not in the kernel language, whose macros are `assert!`, `assert_eq!`, \
                 `assert_ne!`, their `debug_` forms, `matches!`, `panic!`, `unreachable!`, `todo!`, `unimplemented!`, `print!`, \
                 `println!`, `eprint!` and `eprintln!`"
            );
            return Err(Error::new_spanned(&call.path, message));
        };
        let lacks = |what| Err(Error::new_spanned(call, format!("`{name}!` lacks {what}")));
        call.parse_body_with(|input: ParseStream<'_>| {
            let mut arguments = Vec::<Expr>::new();
            for _ in 0..kind.operands() {
                if input.is_empty() {
                    return lacks("an operand");
                }
                arguments.push(input.parse()?);
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            if input.is_empty() && matches!(kind, Kind::Print { ending: "" }) {
                return lacks("a format string");
            }
            let condition = as_written(&quote!(#(#arguments)*), call);
            let format =
                (!input.is_empty()).then(|| Format::parse(input, &mut arguments)).transpose()?;
            Ok(Self { arguments, kind, format, condition, call: call.clone() })
        })
    }

    /// Plain Rust around the `arguments`. In it, an `Expr::Macro` always fails with its tokens as the text,
    /// unless it is the callee of a `Message`.
    pub fn build(mut self) -> Expr {
        let span = generated(self.call.span());
        for &position in self.format.iter().flat_map(|format| &format.counts) {
            let count = &mut self.arguments[position];
            *count = as_count(count.clone(), span);
        }
        match self.kind {
            Kind::Assert => {
                let condition = self.arguments[0].clone();
                let text = format!("assertion failed: {}", self.condition);
                unless(condition, self.failure("assertion failed", quote!(#text)), span)
            }
            Kind::Compare { is_equal } => self.comparison(is_equal, span),
            Kind::Fail { heading } => self.failure(heading, quote!(#heading)),
            Kind::Print { ending } => self.message("", quote!(#ending), 0),
        }
    }

    /// `bare` is the text if there is no format string.
    fn failure(self, heading: &str, bare: TokenStream) -> Expr {
        let tokens = match &self.format {
            None => bare,
            Some(Format { plain_text: Some(text), .. }) => {
                let text = format!("{heading}: {text}");
                quote!(#text)
            }
            Some(_) => {
                let operands = self.kind.operands();
                return self.message(&format!("{heading}: "), quote!(""), operands);
            }
        };
        ExprMacro { attrs: Vec::new(), mac: Macro { tokens, ..self.call } }.into()
    }

    /// The operands go into variables, so that each is evaluated once.
    fn comparison(mut self, is_equal: bool, span: Span) -> Expr {
        let mut block: ExprBlock = parse_quote_spanned!(span=> {});
        for (operand, name) in self.arguments.iter_mut().zip(["__left", "__right"]) {
            let name = Ident::new(name, generated(span_of(operand)));
            let value = std::mem::replace(operand, parse_quote_spanned!(span=> #name));
            // In generic code, only the literal of a typed `let` can stand for a type parameter.
            let ty = is_literal(&value).then(|| quote_spanned!(span=> : _));
            block
                .block
                .stmts
                .push(with_value(parse_quote_spanned!(span=> let #name #ty = 0;), value));
        }
        let (left, right) = (&self.arguments[0], &self.arguments[1]);
        let (sign, condition): (_, ExprBinary) = match is_equal {
            true => ("==", parse_quote_spanned!(span=> #left == #right)),
            false => ("!=", parse_quote_spanned!(span=> #left != #right)),
        };
        let colon = if self.format.is_some() { ": " } else { "" };
        let [left, right] = [0, 1].map(|position| {
            let mut name = value_name(position);
            name.set_span(self.arguments[position].span());
            name
        });
        let sides = quote!(::core::format_args!("\n  left: {:?}\n right: {:?}", #left, #right));
        let failure =
            self.message(&format!("assertion `left {sign} right` failed{colon}"), sides, 0);
        block.block.stmts.push(Stmt::Expr(unless(condition.into(), failure, span), None));
        block.into()
    }

    /// The formatted text between `start` and `end`, of the arguments from `first` on.
    fn message(mut self, start: &str, end: TokenStream, first: usize) -> Expr {
        let middle = self.format.map_or_else(|| quote!(""), |format| format.tokens);
        let text = quote_spanned! {generated(self.call.path.span())=>
            ::std::format!("{}{}{}", #start, ::core::format_args!(#middle), #end)
        };
        let names = Vec::from_iter((first..self.arguments.len()).map(value_name));
        Message::build(self.call, &names, &text, self.arguments.split_off(first))
    }
}

/// Tokens have lost their spacing, as in `x [i]`, so this prefers the source of the `call` if that is all of it.
fn as_written(tokens: &TokenStream, call: &Macro) -> String {
    let (text, source) = (tokens.to_string(), call.delimiter.span().join().source_text());
    let inside = source.as_ref().and_then(|it| it.get(1..it.len().saturating_sub(1)));
    let words = Vec::from_iter(inside.unwrap_or_default().split_whitespace());
    let is_same = words.concat() == String::from_iter(text.split_whitespace());
    if is_same { words.join(" ") } else { text }
}

/// `if condition {} else { failure }`
fn unless(condition: Expr, failure: Expr, span: Span) -> Expr {
    let mut check: ExprIf = parse_quote_spanned!(span=> if true {});
    let mut otherwise: ExprBlock = parse_quote_spanned!(span=> {});
    otherwise.block.stmts.push(Stmt::Expr(failure, None));
    *check.cond = condition;
    check.else_branch = Some((Token![else](span), Box::new(otherwise.into())));
    check.into()
}

fn is_literal(value: &Expr) -> bool {
    match unparenthesised(value) {
        Expr::Unary(unary) => is_literal(&unary.expr),
        other => matches!(other, Expr::Lit(_)),
    }
}

/// Says that `value` is a `usize`, which a literal would otherwise not be.
fn as_count(value: Expr, span: Span) -> Expr {
    let mut block: ExprBlock = parse_quote_spanned!(span=> { __count });
    let declaration = parse_quote_spanned!(span=> let __count: usize = 0;);
    block.block.stmts.insert(0, with_value(declaration, value));
    block.into()
}

/// An expanded expression cannot go through tokens, which would undo that.
fn with_value(mut declaration: Stmt, value: Expr) -> Stmt {
    if let Stmt::Local(syn::Local { init: Some(init), .. }) = &mut declaration {
        *init.expr = value;
    }
    declaration
}
