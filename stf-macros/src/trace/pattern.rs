//! Patterns, as a test and some bindings.

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Expr, Ident, Lit, Pat, Path, RangeLimits, Token};

use super::{last_name, local, tracer};
use crate::scope::is_constant;
use crate::syntax::{is_capitalised, member_name, ungrouped};

/// Statements that bind the names of an irrefutable pattern to the parts of `value`.
pub fn bind(pattern: &Pat, value: TokenStream) -> TokenStream {
    let (t, subject) = (tracer(), local("subject"));
    let mut parts = Parts { is_refutable: false, tests: Vec::new(), bindings: Vec::new() };
    parts.add(pattern, &quote!(#subject));
    let is_whole = matches!(pattern, Pat::Ident(binding) if binding.subpat.is_none());
    let value = if is_whole { value } else { quote!(#t.subject(#value)) };
    let bindings = parts.bindings;
    quote!(let #subject = #value; #(#bindings)*)
}

/// The condition, unless the pattern always applies, and the statements that bind its names.
pub fn test_and_bind(pattern: &Pat, subject: &TokenStream) -> (Option<TokenStream>, TokenStream) {
    let mut parts = Parts { is_refutable: true, tests: Vec::new(), bindings: Vec::new() };
    parts.add(pattern, subject);
    let (t, Parts { tests, bindings, .. }) = (tracer(), parts);
    ((!tests.is_empty()).then(|| quote!(#t.all_of(&[#(#tests),*]))), quote!(#(#bindings)*))
}

struct Parts {
    is_refutable: bool,
    tests: Vec<TokenStream>,
    bindings: Vec<TokenStream>,
}

impl Parts {
    fn add(&mut self, pattern: &Pat, subject: &TokenStream) {
        let t = tracer();
        match pattern {
            Pat::Ident(name) if name.ident == "None" => self.is_unit_variant(subject, &name.ident),
            Pat::Path(path) if let Some(name) = unit_variant(&path.path) => {
                self.is_unit_variant(subject, name)
            }
            Pat::Ident(name) if self.is_refutable && is_constant(name) => {
                self.compare("eq", subject, quote!(#t.pattern_constant(#name)));
            }
            Pat::Ident(binding) => {
                let (name, mutable) = (&binding.ident, binding.mutability.is_some());
                let text = name.unraw().to_string();
                self.bindings.push(quote!(let #name = #t.bind(#text, #mutable, #subject);));
                binding.subpat.iter().for_each(|(_, inner)| self.add(inner, subject));
            }
            Pat::Lit(literal) => self.compare_with("eq", subject, &literal.clone().into()),
            Pat::Path(path) => self.compare_with("eq", subject, &path.clone().into()),
            Pat::Range(range) => {
                let upper =
                    if matches!(range.limits, RangeLimits::Closed(_)) { "le" } else { "lt" };
                range.start.iter().for_each(|start| self.compare_with("ge", subject, start));
                range.end.iter().for_each(|end| self.compare_with(upper, subject, end));
            }
            Pat::Or(alternatives) => {
                let tests = alternatives.cases.iter().map(|case| test_and_bind(case, subject).0);
                if let Some(tests) = tests.collect::<Option<Vec<_>>>() {
                    self.tests.push(quote!(#t.any_of(&[#(#tests),*])));
                }
            }
            Pat::Struct(record) => {
                let names = Vec::from_iter(record.fields.iter().map(|it| member_name(&it.member)));
                let variant = self.is_variant(subject, &record.path, &names);
                for (field, name) in record.fields.iter().zip(names) {
                    self.add(&field.pat, &quote!(#t.member(#subject, #variant, #name)));
                }
            }
            Pat::TupleStruct(tuple) => {
                let given = tuple.elems.iter().filter(|it| !matches!(it, Pat::Rest(_))).count();
                let variant = self.is_variant(
                    subject,
                    &tuple.path,
                    &Vec::from_iter((0..given).map(|at| at.to_string())),
                );
                self.add_items(
                    &tuple.elems,
                    |at| quote!(#t.positional_member(#subject, #variant, #at)),
                );
            }
            Pat::Tuple(syn::PatTuple { elems, .. }) | Pat::Slice(syn::PatSlice { elems, .. }) => {
                self.add_items(elems, |at| quote!(#t.item(#subject, #at)));
            }
            Pat::Paren(paren) => self.add(&paren.pat, subject),
            Pat::Type(typed) => self.add(&typed.pat, subject),
            _ => {}
        }
    }

    fn add_items(
        &mut self,
        items: &Punctuated<Pat, Token![,]>,
        item_at: impl Fn(isize) -> TokenStream,
    ) {
        let rest = items.iter().position(|it| matches!(it, Pat::Rest(_))).unwrap_or(items.len());
        for (at, item) in items.iter().enumerate() {
            let after = items.len() - at - 1;
            let position = if at < rest { at as isize } else { -1 - after as isize };
            self.add(item, &item_at(position));
        }
    }

    /// Adds the test for a path that may be a variant's, and returns its last name.
    fn is_variant(&mut self, subject: &TokenStream, path: &Path, fields: &[String]) -> String {
        let (t, name) = (tracer(), last_name(path));
        let test = quote_spanned!(path.span()=> #t.is_variant(#subject, #name, &[#(#fields),*]));
        // The tracer has to accept the name before it gives a field, even where no test is needed.
        self.bindings.push(quote!(#test;));
        self.tests.push(test);
        name
    }

    fn is_unit_variant(&mut self, subject: &TokenStream, name: &Ident) {
        let (t, text) = (tracer(), name.unraw().to_string());
        self.tests.push(quote_spanned!(name.span()=> #t.is_unit_variant(#subject, #text)));
    }

    fn compare_with(&mut self, comparison: &str, subject: &TokenStream, constant: &Expr) {
        let t = tracer();
        let constant = match ungrouped(constant) {
            Expr::Lit(literal) => {
                let (integer, single, double) = number(&literal.lit);
                quote!(#t.literal_for(#subject, #integer, (#single, #double)))
            }
            path => quote!(#t.pattern_constant(#path)),
        };
        self.compare(comparison, subject, constant);
    }

    fn compare(&mut self, comparison: &str, subject: &TokenStream, constant: TokenStream) {
        let t = tracer();
        self.tests.push(quote!(#t.compare(#comparison, #subject, #constant)));
    }
}

/// The last name of a path such as `Maybe::Nothing`. Apart from the pattern, it would lack its generic arguments.
fn unit_variant(path: &Path) -> Option<&Ident> {
    let mut names = path.segments.iter().rev().map(|segment| &segment.ident);
    let (last, owner) = (names.next()?, names.next()?);
    (is_capitalised(owner) && last.to_string().contains(char::is_lowercase)).then_some(last)
}

/// A literal as an integer, and as the bits of both kinds of float.
fn number(literal: &Lit) -> (TokenStream, u32, u64) {
    let digits = match literal {
        Lit::Int(integer) => integer.base10_digits().to_owned(),
        Lit::Float(float) => float.base10_digits().to_owned(),
        Lit::Byte(byte) => byte.value().to_string(),
        Lit::Bool(truth) => u8::from(truth.value).to_string(),
        _ => String::new(),
    };
    let integer = Literal::i128_suffixed(
        digits.parse().or(digits.parse().map(u128::cast_signed)).unwrap_or(0),
    )
    .into_token_stream();
    let (single, double) =
        (digits.parse().map_or(0, f32::to_bits), digits.parse().map_or(0, f64::to_bits));
    (integer, single, double)
}
