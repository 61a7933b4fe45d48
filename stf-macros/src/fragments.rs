//! Parsing an item that a `macro_rules!` has put together.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::Result;
use syn::parse::Parse;

/// A `$body:block` comes in a group without delimiters, which `syn` takes for an expression that needs a `;`.
/// Opening those groups blurs the spans of others, so that is the second attempt.
pub fn parse_item<T: Parse>(item: TokenStream) -> Result<T> {
    syn::parse2(item.clone()).or_else(|_| syn::parse2(with_open_blocks(item)))
}

fn with_open_blocks(tokens: TokenStream) -> TokenStream {
    let open = |token| {
        let TokenTree::Group(group) = token else { return token };
        let inner = with_open_blocks(group.stream());
        match &Vec::from_iter(inner.clone())[..] {
            [TokenTree::Group(block)]
                if group.delimiter() == Delimiter::None
                    && block.delimiter() == Delimiter::Brace =>
            {
                block.clone().into()
            }
            _ => {
                let mut copy = Group::new(group.delimiter(), inner);
                copy.set_span(group.span());
                copy.into()
            }
        }
    };
    tokens.into_iter().map(open).collect()
}
