//! What an error calls the array of an index expression.

use syn::ext::IdentExt;
use syn::{Expr, UnOp};

use crate::syntax::{member_name, unparenthesised};

/// Such as `x`, `matrix.values`, `rows[..]` or `x.row(..)`. An expression that starts from no name has none.
pub fn array_name(array: &Expr) -> Option<String> {
    Some(match unparenthesised(array) {
        Expr::Path(path) => {
            let names = path.path.segments.iter().map(|segment| segment.ident.unraw().to_string());
            Vec::from_iter(names).join("::")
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
