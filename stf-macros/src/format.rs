//! A format string with its arguments, taken apart into values of kernel code and what formats them.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Error, Expr, ExprLit, ExprPath, Ident, Lit, LitStr, Result, Token};

use crate::format_string::{Argument, mentions};
use crate::paths::generated;
use crate::syntax::ungrouped;
use crate::witness::span_of;

/// The macros of `core` that give a literal.
const LITERAL_MACROS: [&str; 6] = ["concat", "stringify", "file", "line", "column", "module_path"];

/// What stands for `{self}`, since no argument can have that name.
const SELF: &str = "__self";

pub struct Format {
    /// The arguments of `format_args!`, in which `value_name` stands for each of the values.
    pub tokens: TokenStream,
    /// The whole text, if there is nothing to format.
    pub plain_text: Option<String>,
    /// The positions of the values that are widths or precisions.
    pub counts: Vec<usize>,
}

/// The variable that holds the value at that position, while it is formatted.
pub fn value_name(position: usize) -> Ident {
    format_ident!("value{position}", span = Span::mixed_site())
}

struct Given {
    name: Option<Ident>,
    value: Expr,
    is_count: bool,
}

impl Format {
    /// Adds to `values` what has to be evaluated, in Rust's order: captured variables come last.
    pub fn parse(input: ParseStream<'_>, values: &mut Vec<Expr>) -> Result<Self> {
        let first: Expr = input.parse()?;
        let mut given = parse_arguments(input)?;
        let mut plain_text = None;
        let string = match ungrouped(&first) {
            Expr::Lit(ExprLit { lit: Lit::Str(string), .. }) => {
                plain_text = unescaped(&string.value()).filter(|_| given.is_empty());
                capture(string, &mut given)?.into_token_stream()
            }
            other => literal_macro(other).ok_or_else(|| {
                let message =
                    "a format string has to be a literal; to show a value, write \"{}\" first";
                Error::new_spanned(other, message)
            })?,
        };
        let (mut tokens, mut counts) = (string, Vec::new());
        for Given { name, value, is_count } in given {
            let value = text_constant(&value).unwrap_or_else(|| {
                counts.extend(is_count.then_some(values.len()));
                let mut variable = value_name(values.len());
                variable.set_span(generated(span_of(&value)));
                values.push(value);
                variable.into_token_stream()
            });
            let name = name.iter();
            tokens.extend(quote!(, #(#name =)* #value));
        }
        Ok(Self { tokens, plain_text, counts })
    }
}

fn parse_arguments(input: ParseStream<'_>) -> Result<Vec<Given>> {
    let mut all = Vec::new();
    while !input.is_empty() {
        input.parse::<Token![,]>()?;
        if input.is_empty() {
            break;
        }
        let is_named = input.peek(Ident) && input.peek2(Token![=]) && !input.peek2(Token![==]);
        let name = is_named.then(|| input.parse()).transpose()?;
        if is_named {
            input.parse::<Token![=]>()?;
        }
        let mut value: Expr = input.parse()?;
        // A reference is formatted as what it refers to.
        while let Expr::Reference(reference) = ungrouped(&value) {
            value = Expr::clone(&reference.expr);
        }
        all.push(Given { name, value, is_count: false });
    }
    Ok(all)
}

/// Adds an argument for each variable that `string` captures, and marks the counts. Returns the
/// string to format with.
fn capture(string: &LitStr, given: &mut Vec<Given>) -> Result<LitStr> {
    let (text, mut of_self) = (string.value(), Vec::new());
    let written = given.len();
    for mention in mentions(&text) {
        let position = match mention.argument {
            // The compiler would not see that it is missing, since a captured variable is in its place.
            Argument::Position(position) if position >= written => {
                let (needed, plural) = (position + 1, if position == 0 { "" } else { "s" });
                let message = format!(
                    "the format string needs {needed} argument{plural}, and is given {written}"
                );
                return Err(Error::new(string.span(), message));
            }
            Argument::Position(position) => position,
            Argument::Name(range) => {
                let is_self = &text[range.clone()] == "self";
                of_self.extend(is_self.then(|| range.clone()));
                let variable = variable(&text[range], string.span())?;
                let name = if is_self { Ident::new(SELF, string.span()) } else { variable.clone() };
                let is_meant = |it: &Given| it.name.iter().any(|it| it.unraw() == name.unraw());
                given.iter().position(is_meant).unwrap_or_else(|| {
                    let path = ExprPath { attrs: Vec::new(), qself: None, path: variable.into() };
                    given.push(Given { name: Some(name), value: path.into(), is_count: false });
                    given.len() - 1
                })
            }
        };
        given[position].is_count |= mention.is_count;
    }
    if of_self.is_empty() {
        return Ok(string.clone());
    }
    let mut text = text;
    of_self.sort_by_key(|range| range.start);
    of_self.into_iter().rev().for_each(|range| text.replace_range(range, SELF));
    Ok(LitStr::new(&text, string.span()))
}

/// It has the string's `span`, so it means what a name written beside the string would.
fn variable(name: &str, span: Span) -> Result<Ident> {
    let raw = || syn::parse_str::<Ident>(&format!("r#{name}"));
    let found = match name {
        "self" => Ok(Ident::new(name, span)),
        "_" | "Self" | "super" | "crate" => syn::parse_str(name),
        _ => syn::parse_str(name).or_else(|_| raw()),
    };
    let mut variable: Ident = found
        .map_err(|_| Error::new(span, format!("`{name}` cannot be the name of an argument")))?;
    variable.set_span(span);
    Ok(variable)
}

/// The text of a format string that has no placeholder.
fn unescaped(string: &str) -> Option<String> {
    let has_placeholder = string.replace("{{", "").replace("}}", "").contains(['{', '}']);
    (!has_placeholder).then(|| string.replace("{{", "{").replace("}}", "}"))
}

/// Kernel code has no text, so such an argument stays with the code that formats.
fn text_constant(value: &Expr) -> Option<TokenStream> {
    match ungrouped(value) {
        Expr::Lit(ExprLit { lit: literal @ (Lit::Str(_) | Lit::Char(_)), .. }) => {
            Some(literal.to_token_stream())
        }
        other => literal_macro(other),
    }
}

/// The call by its full path, so that no macro of the user's can put code in its place.
fn literal_macro(value: &Expr) -> Option<TokenStream> {
    let Expr::Macro(call) = value else { return None };
    let (name, tokens) = (&call.mac.path.segments.last()?.ident, &call.mac.tokens);
    LITERAL_MACROS.iter().any(|it| name == it).then(|| quote!(::core::#name!(#tokens)))
}
