//! What an error calls the array of an index expression.

use syn::ext::IdentExt;
use syn::{Expr, Ident, UnOp};

use crate::syntax::{member_name, unparenthesised};

/// Such as `x`, `matrix.values`, `rows[..]` or `x.row(..)`. An expression that starts from no name has none.
pub fn array_name(array: &Expr) -> Option<String> {
    Some(match unparenthesised(array) {
        Expr::Path(path) => {
            let names = path.path.segments.iter().map(|segment| as_written(&segment.ident));
            names.collect::<Option<Vec<_>>>()?.join("::")
        }
        Expr::Field(field) => {
            format!("{}.{}", array_name(&field.base)?, member_name(&field.member))
        }
        Expr::Index(index) => format!("{}[..]", array_name(&index.expr)?),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => array_name(&unary.expr)?,
        Expr::MethodCall(call) => {
            let arguments = if call.args.is_empty() { "" } else { ".." };
            format!("{}.{}({arguments})", array_name(&call.receiver)?, call.method.unraw())
        }
        _ => return None,
    })
}

/// Desugaring numbers the variables that it renames or makes. One that it has renamed still points at the
/// user's name.
fn as_written(name: &Ident) -> Option<String> {
    let own = name.unraw().to_string();
    let stem = own.rsplit_once('_').filter(|(_, number)| number.parse::<usize>().is_ok());
    let (Some((stem, _)), Some(source)) = (stem, name.span().source_text()) else {
        return Some(own);
    };
    let source = source.trim_start_matches("r#");
    (source == own || source == stem).then(|| source.to_owned())
}
