//! The attributes that an item of device code may have.
//!
//! Another macro's attribute expands after these macros have checked the item, and could put host
//! code in its place. So only attributes that leave the item as it is are accepted.

use syn::punctuated::Punctuated;
use syn::{Attribute, Error, Meta, Result, Token};

const INERT: [&str; 12] = [
    "allow",
    "automatically_derived",
    "cold",
    "deny",
    "deprecated",
    "doc",
    "expect",
    "forbid",
    "inline",
    "must_use",
    "track_caller",
    "warn",
];

/// The compiler ignores the attributes under these names.
const TOOLS: [&str; 4] = ["clippy", "diagnostic", "rust_analyzer", "rustfmt"];

pub fn check(attributes: &[Attribute]) -> Result<()> {
    // A twin copies its function's `cfg`. It would miss one inside a `cfg_attr`, and then call
    // whatever else has the function's name.
    let is_accepted = |it: &&Attribute| it.path().is_ident("cfg") || is_inert(&it.meta);
    attributes.iter().find(|it| !is_accepted(it)).map_or(Ok(()), |attribute| {
        let message = "device code cannot have this attribute, which could replace what has been \
                       checked: put a macro's attribute above `#[device]`, and write `cfg` directly";
        Err(Error::new_spanned(attribute, message))
    })
}

fn is_inert(meta: &Meta) -> bool {
    let path = meta.path();
    match meta {
        Meta::List(list) if path.is_ident("cfg_attr") => list
            .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            .is_ok_and(|parts| parts.iter().skip(1).all(is_inert)),
        _ if path.segments.len() > 1 => TOOLS.iter().any(|tool| path.segments[0].ident == tool),
        _ => INERT.iter().any(|name| path.is_ident(name)),
    }
}
