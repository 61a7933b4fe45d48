//! Prints and formatted failures, which send the host the numbers of their values and no text.

use super::expressions::Writer;
use super::records::field_name;
use crate::ir::{Class, Expr, NumberType, SiteKind, Type, lines_for};

impl Writer<'_> {
    /// The call of a function of `prelude/messages.cuh`, if that site has a message.
    pub fn message(&mut self, site: usize, values: &[Expr]) -> Option<String> {
        let callee = match self.program.sites[site].kind {
            SiteKind::Print(_, message) => format!("print<{}>", lines_for(message.numbers)),
            SiteKind::Failure(message) => format!("fail_with<{}>", message.numbers),
            _ => return None,
        };
        let (mut parameters, mut body, mut arguments) = <(String, String, String)>::default();
        for (at, value) in values.iter().enumerate() {
            parameters += &format!(", const {}& value_{at}", self.names.of(&value.ty));
            body += &flatten(&format!("value_{at}"), &value.ty, 0);
            arguments += &format!(", {}", self.expression(value));
        }
        let lambda = format!("[](stf::Numbers& numbers{parameters}) {{ {body}}}");
        Some(format!("stf::{callee}(thread, {}, {lambda}{arguments})", site + 1))
    }
}

/// Statements that put the numbers of the value at `place`, as `Plain::__from_numbers` takes them.
/// `depth` loops are around them.
fn flatten(place: &str, ty: &Type, depth: usize) -> String {
    match ty {
        Type::Bool => format!("numbers.put(stf::valid({place})); "),
        Type::Number(NumberType { class: Class::Real, bytes, .. }) => {
            format!("numbers.put(stf::bit_cast<stf::Word<{bytes}>>({place})); ")
        }
        Type::Number(NumberType { bytes: 16, .. }) => {
            format!("numbers.put({place}); numbers.put({place} >> 64); ")
        }
        Type::Number(_) => format!("numbers.put({place}); "),
        // In C++ it has one item.
        Type::Array(_, 0) => String::new(),
        Type::Array(item, _) => {
            let body = flatten(&format!("item_{depth}"), item, depth + 1);
            format!("for (const auto& item_{depth} : {place}.items) {{ {body}}} ")
        }
        Type::Point(rank) | Type::Coord(rank) => {
            (0..*rank).map(|axis| format!("numbers.put({place}.coords.items[{axis}]); ")).collect()
        }
        Type::Record(record) => {
            let field = |at: usize| {
                flatten(&format!("{place}.{}", field_name(record, at)), &record.fields[at].1, depth)
            };
            let Some((last, others)) = record.variants.split_last() else {
                return (0..record.fields.len()).map(field).collect();
            };
            let tag = format!("{place}.{}", field_name(record, 0));
            // As on the CPU, a tag that is none counts as that of the last variant.
            let tests =
                others.iter().map(|it| format!("if ({tag} == decltype({tag})({}ull)) ", it.tag));
            let arms = tests.chain([String::new()]).zip(others.iter().chain([last]));
            let arms = arms.map(|(test, variant)| {
                let fields = String::from_iter(variant.fields.clone().map(field));
                format!("{test}{{ numbers.put({}ull); {fields}}} ", variant.tag)
            });
            Vec::from_iter(arms).join("else ")
        }
        other => unreachable!("{other:?} is not plain"),
    }
}
