//! Brings a valid body into the few forms that the later passes know.
//!
//! | Step | Removes |
//! |---|---|
//! | `macros` | macros: an assertion becomes an `if` around an `Expr::Macro` that always fails, and what has values to format a `Message` |
//! | `conditions` | `if let`, `while let`, `let`-`else` and `?`, which become `match` |
//! | `names`, with `closures`, `iterators`, `consumers`, `references` and `lifting` | iterators, which become `for` loops; closures, unless they are arguments; and references, unless they are arguments |
//! | `literals` | literals, which become constants |
//!
//! So each of those forms runs as its spelled-out form does, in lockstep, split and on a GPU.

mod closures;
mod conditions;
mod consumers;
mod iterators;
mod lifting;
mod literals;
mod macros;
mod names;
mod references;
mod template;

use syn::{Block, Result, Signature};

pub use self::closures::is_closure_call;
pub use self::macros::Matches;
pub use self::references::takes_any_operand;
use self::template::FreshNames;

/// In `generic` code a literal can stand for a type parameter.
pub fn desugar(signature: &Signature, body: &mut Block, generic: bool) -> Result<()> {
    let mut fresh = FreshNames::beside(signature, body);
    macros::expand_macros(body);
    conditions::make_matches(body, &mut fresh);
    names::resolve_names(signature, body, fresh)?;
    literals::settle_literals(body, generic);
    Ok(())
}
