//! What things are called in C++, and the definitions of structs and constant tables.
//!
//! Every name of the user's ends in a number, which keeps it apart from keywords, CUDA's own names
//! and each other.

use std::fmt::Write;
use std::sync::Arc;

use super::records;
use crate::hierarchy::MAX_LEVELS;
use crate::ir::{Class, NumberType, Record, Type};

/// A constant with more numbers than this is kept in memory, and not built by each thread.
const LARGEST_INLINE_CONSTANT: usize = 8;

/// `name` in lower-case ASCII, with no reserved use of underscores.
pub(super) fn identifier(name: &str) -> String {
    let spell = |c: char| match c {
        _ if c.is_ascii_alphanumeric() || c == '_' => c.to_ascii_lowercase().to_string(),
        _ => format!("u{:x}", u32::from(c)),
    };
    let spelled: String = name.chars().map(spell).collect();
    let words: Vec<_> = spelled.split('_').filter(|word| !word.is_empty()).collect();
    match words.first() {
        Some(first) if first.starts_with(char::is_alphabetic) => words.join("_"),
        _ => "item".to_owned(),
    }
}

pub(super) fn numbered(name: &str, number: usize) -> String {
    format!("{}_{number}", identifier(name))
}

pub(super) fn type_name(name: &str, number: usize) -> String {
    let name = numbered(name, number);
    name[..1].to_uppercase() + &name[1..]
}

#[derive(Default)]
pub(super) struct Names {
    records: Vec<Arc<Record>>,
    types: String,
    /// Each with its type and its contents.
    tables: Vec<(String, String)>,
}

impl Names {
    pub fn definitions(&self) -> String {
        let mut text = String::new();
        if !self.types.is_empty() {
            _ = write!(text, "namespace type {{\n\n{}}}  // namespace type\n\n", self.types);
        }
        for (at, (ty, contents)) in self.tables.iter().enumerate() {
            _ = write!(text, "__device__ const {ty} TABLE_{at} = {contents};\n\n");
        }
        text
    }

    pub fn of(&mut self, ty: &Type) -> String {
        match ty {
            Type::Never => "void".to_owned(),
            Type::Bool => "bool".to_owned(),
            Type::Number(number) => number.name.to_owned(),
            Type::Array(item, len) => format!("stf::Array<{}, {len}>", self.of(item)),
            Type::Record(_) if ty.is_unit() => "stf::Unit".to_owned(),
            Type::Record(record) => format!("type::{}", self.record(record)),
            Type::Reference(referent) => format!("{}*", self.of(referent)),
            Type::View { element, rank, .. } => format!("stf::View<{}, {rank}>", self.of(element)),
            Type::SubView { view, rank } => format!("stf::SubView<{}, {rank}>", self.of(view)),
            Type::Scratch(element, rank) => format!("stf::Scratch<{}, {rank}>", self.of(element)),
            Type::Remote(element) => format!("stf::remote::Remote<{}>", self.of(element)),
            Type::Reduce { items: Some(items), .. } => self.of(items),
            Type::Reduce { accumulator, .. } => format!("stf::Reduce<{}>", self.of(accumulator)),
            Type::Point(rank) => format!("stf::Point<{rank}>"),
            Type::Coord(rank) => format!("stf::Coord<{rank}>"),
            Type::Shape(rank) => format!("stf::Shape<{rank}>"),
            Type::Points(item) => format!("stf::Points<{}>", self.of(item)),
            Type::Span(item) => format!("stf::Span<{}>", self.of(item)),
            Type::Steps(item) => format!("stf::Steps<{}>", self.of(item)),
            Type::Threads(levels) => format!("stf::Threads<{}>", MAX_LEVELS - levels.len()),
            Type::Warp | Type::DeviceThread | Type::Child | Type::Mutex | Type::Condvar => {
                format!("stf::{ty:?}")
            }
            Type::Spawn(callee) => {
                format!("stf::Spawn<{}>", callee.arguments.iter().map(Type::words).sum::<usize>())
            }
        }
    }

    fn record(&mut self, record: &Arc<Record>) -> String {
        let name = |at| type_name(if record.name.is_empty() { "tuple" } else { record.name }, at);
        if let Some(at) = self.records.iter().position(|known| known == record) {
            return name(at);
        }
        let types = Vec::from_iter(record.fields.iter().map(|(_, ty)| self.of(ty)));
        let name = name(self.records.len());
        self.records.push(Arc::clone(record));
        self.types += &records::definition(&name, record, &types);
        name
    }

    /// The braces that make that variant of the enum `ty`, given its fields.
    pub fn variant(&mut self, ty: &Type, variant: usize, fields: Vec<String>) -> String {
        let (name, record) = (self.of(ty), ty.as_enum().expect("it has variants"));
        let tag = record.fields[0].1.number().expect("a tag is an integer");
        records::variant(&name, record, variant, literal(tag, record.variants[variant].tag), fields)
    }

    fn initialiser(&mut self, ty: &Type, numbers: &mut impl Iterator<Item = u64>) -> String {
        let mut next = || numbers.next().unwrap_or(0);
        match ty {
            Type::Bool => (next() == 1).to_string(),
            Type::Number(NumberType { name, bytes: 16, .. }) => {
                format!("{name}(u128({}ull) | u128({}ull) << 64)", next(), next())
            }
            Type::Number(number) => literal(*number, next()),
            Type::Record(record) if record.is_enum() => {
                let variant = record.variant_with(next());
                let fields =
                    record.payload(variant).map(|it| self.initialiser(it, numbers)).collect();
                self.variant(ty, variant, fields)
            }
            _ => {
                let parts = ty.parts().into_iter().map(|part| self.initialiser(part, numbers));
                braced(ty, &Vec::from_iter(parts))
            }
        }
    }

    pub fn constant(&mut self, ty: &Type, numbers: &[u64]) -> String {
        let contents = self.initialiser(ty, &mut numbers.iter().copied());
        if matches!(ty, Type::Bool | Type::Number(_)) {
            return contents;
        }
        let name = self.of(ty);
        // Bits that no literal spells are not constants to C++.
        if numbers.len() <= LARGEST_INLINE_CONSTANT || contents.contains("from_bits") {
            return format!("{name}{contents}");
        }
        let table = (name, contents);
        let at = self.tables.iter().position(|known| *known == table).unwrap_or_else(|| {
            self.tables.push(table);
            self.tables.len() - 1
        });
        format!("TABLE_{at}")
    }
}

/// The braces around the parts of a record or an array.
pub(super) fn braced(ty: &Type, parts: &[String]) -> String {
    let parts = parts.join(", ");
    if matches!(ty, Type::Array(..)) { format!("{{{{{parts}}}}}") } else { format!("{{{parts}}}") }
}

/// The literal has exactly the number's type, because templates deduce theirs from it.
fn literal(number: NumberType, bits: u64) -> String {
    let (single, double, name) = (f32::from_bits(bits as u32), f64::from_bits(bits), number.name);
    // A compiler may round a literal twice, and tiny ones to zero.
    let is_exact = |text: &str| text.parse().is_ok_and(|read: f64| read as f32 == single);
    match (number.class, number.bytes) {
        (Class::Real, 4)
            if (single.is_normal() || single == 0.0) && is_exact(&format!("{single:?}")) =>
        {
            format!("{single:?}f")
        }
        (Class::Real, 8) if double.is_normal() || double == 0.0 => format!("{double:?}"),
        (Class::Real, _) => format!("stf::from_bits<{name}>({bits:#x}u)"),
        (Class::Unsigned, 4) => format!("{bits}u"),
        (Class::Unsigned, 8) => format!("{bits}ull"),
        (Class::Signed, 4) if bits as i32 != i32::MIN => (bits as i32).to_string(),
        (Class::Signed, 8) if bits as i64 != i64::MIN => format!("{}ll", bits as i64),
        (Class::Signed, 8) => "i64(stf::least<i64>)".to_owned(),
        _ => format!("{name}({})", bits as i64),
    }
}
