//! Structs and enums in C++.
//!
//! An enum that is an element is a union with Rust's layout. Any other has its tag and the fields of all
//! its variants side by side, so that each can stay in a register of its own type.

use std::ops::Range;

use super::names::{numbered, type_name};
use crate::ir::{Record, RecordLayout};

/// The widest load. An element that is aligned to more has no padding, so more would change no size.
const MOST_ALIGNMENT: usize = 16;

/// What follows the dot.
pub(super) fn field_name(record: &Record, field: usize) -> String {
    let own = numbered(&record.fields[field].0, field);
    match record.variants.iter().position(|it| it.fields.contains(&field)) {
        Some(at) if record.layout.is_some() => {
            format!("{}.{own}", numbered(record.variants[at].name, at + 1))
        }
        _ => own,
    }
}

/// `types` are those of the fields.
pub(super) fn definition(name: &str, record: &Record, types: &[String]) -> String {
    let declare = |fields: Range<usize>| {
        Vec::from_iter(
            fields.map(|at| format!("{} {};", types[at], numbered(&record.fields[at].0, at))),
        )
    };
    let body = |lines: Vec<String>| String::from_iter(lines.iter().map(|it| format!("    {it}\n")));
    let Some(RecordLayout { bytes, alignment, offsets }) = &record.layout else {
        return format!("struct {name} {{\n{}}};\n\n", body(declare(0..types.len())));
    };
    let (keyword, lines) = if record.is_enum() {
        let mut lines = [declare(0..1), vec![format!("{name}() = default;")]].concat();
        for (at, variant) in record.variants.iter().enumerate() {
            let (ty, member) =
                (type_name(variant.name, at + 1) + "_t", numbered(variant.name, at + 1));
            // The first field starts at the size of the tag, rounded up to a power of two.
            let start =
                variant.fields.clone().next().map(|first| format!("alignas({}) ", offsets[first]));
            let fields = start.unwrap_or_default() + &declare(variant.fields.clone()).join(" ");
            lines.push(format!("struct {ty} {{ {} tag; {fields} }} {member};", types[0]));
            lines.push(format!("STF_INLINE constexpr {name}({ty} it) : {member}(it) {{}}"));
        }
        ("union", lines)
    } else {
        ("struct", declare(0..types.len()))
    };
    let alignment = MOST_ALIGNMENT.min(*alignment);
    format!(
        "{keyword} alignas({alignment}) {name} {{\n{}}};\nstatic_assert(sizeof({name}) == {bytes});\n\n",
        body(lines)
    )
}

/// The braces that make a variant of the enum `name`, given its `tag` and its fields.
pub(super) fn variant(
    name: &str,
    record: &Record,
    at: usize,
    tag: String,
    fields: Vec<String>,
) -> String {
    let variant = &record.variants[at];
    if record.layout.is_some() {
        let parts = [vec![tag], fields].concat().join(", ");
        return format!("{{{name}::{}_t{{{parts}}}}}", type_name(variant.name, at + 1));
    }
    let skipped = if fields.is_empty() { 0 } else { variant.fields.start - 1 };
    format!("{{{}}}", [vec![tag], vec!["{}".to_owned(); skipped], fields].concat().join(", "))
}
