//! Expressions. An operator is written as such only where C++ gives it Rust's meaning.

use super::frames::Frame;
use super::names::{Names, braced, numbered};
use super::records::field_name;
use crate::ir::{Class, Expr, Function, Op, Program, Type, ViewKind};

/// The intrinsics that are told their result's type.
const TOLD_THEIR_TYPE: [&str; 17] = [
    "no_items",
    "cast",
    "from_bits",
    "from_le_bytes",
    "from_be_bytes",
    "from_ne_bytes",
    "repeat",
    "partition",
    "scratch",
    "widths",
    "bind",
    "data",
    "joined",
    "row",
    "column",
    "own_row",
    "own_column",
];

pub(super) struct Writer<'a> {
    pub program: &'a Program,
    pub function: &'a Function,
    pub frame: &'a Frame,
    pub names: &'a mut Names,
}

pub(super) fn function_name(program: &Program, function: usize) -> String {
    numbered(program.functions[function].name, function)
}

impl Writer<'_> {
    pub fn variable(&self, variable: usize) -> String {
        let frame = if self.frame.variables.contains(&variable) { "frame." } else { "" };
        format!("{frame}{}", Self::own_name(self.function, variable))
    }

    pub fn own_name(function: &Function, variable: usize) -> String {
        numbered(function.variables[variable].name, variable)
    }

    /// A `bool` inside an element may have come from memory, and so hold any byte.
    pub fn expression(&mut self, value: &Expr) -> String {
        let may_be_stored = match (&value.op, value.operands.first().map(|whole| &whole.ty)) {
            (Op::Field(_), Some(Type::Record(record))) => record.layout.is_some(),
            (op, _) => matches!(op, Op::Item | Op::Deref),
        };
        let text = self.place(value);
        if may_be_stored && value.ty == Type::Bool { format!("stf::valid({text})") } else { text }
    }

    /// The same, for what is assigned or borrowed.
    pub fn place(&mut self, value: &Expr) -> String {
        let operands = &value.operands[..];
        match &value.op {
            Op::Constant(numbers) => self.names.constant(&value.ty, numbers),
            Op::Variable(variable) => self.variable(*variable),
            Op::Field(at) => {
                let Type::Record(record) = &operands[0].ty else { unreachable!("it has fields") };
                let field = field_name(record, *at);
                match &operands[0].op {
                    Op::Deref => format!("{}->{field}", self.operand(&operands[0].operands[0])),
                    _ => format!("{}.{field}", self.operand(&operands[0])),
                }
            }
            Op::Item if matches!(operands[0].ty, Type::View { kind: ViewKind::View, .. }) => {
                format!("stf::item({})", self.all(operands).join(", "))
            }
            Op::Item => {
                format!("{}.items[{}]", self.operand(&operands[0]), self.expression(&operands[1]))
            }
            Op::Deref => format!("*{}", self.operand(&operands[0])),
            Op::Address => format!("&{}", self.place(&operands[0])),
            Op::Aggregate => self.names.of(&value.ty) + &braced(&value.ty, &self.all(operands)),
            Op::Variant(variant) => {
                let fields = self.all(operands);
                self.names.of(&value.ty) + &self.names.variant(&value.ty, *variant, fields)
            }
            Op::Call(add)
                if self.program.item_reductions.contains_key(add)
                    && matches!(operands[0].op, Op::Intrinsic { name: "partial", .. }) =>
            {
                let add = function_name(self.program, self.program.item_reductions[add].add);
                let operands = self.all(operands);
                format!("stf::add_items<fn::{add}>(thread, {})", operands.join(", "))
            }
            Op::Call(function) => {
                let arguments = [vec!["thread".to_owned()], self.all(operands)].concat();
                format!("fn::{}({})", function_name(self.program, *function), arguments.join(", "))
            }
            Op::Intrinsic { name, site } => match (native_operator(value), operands) {
                (Some(sign), [operand]) => format!("{sign}{}", self.operand(operand)),
                (Some(sign), [a, b]) => format!("{} {sign} {}", self.operand(a), self.operand(b)),
                _ => self.intrinsic(name, *site, value),
            },
        }
    }

    /// The expression, in parentheses if it has an operator of its own.
    pub fn operand(&mut self, value: &Expr) -> String {
        let text = self.expression(value);
        let has_operator = native_operator(value).is_some() || text.starts_with(['*', '&', '-']);
        if has_operator { format!("({text})") } else { text }
    }

    fn all(&mut self, values: &[Expr]) -> Vec<String> {
        values.iter().map(|value| self.expression(value)).collect()
    }

    fn site(&self, site: usize) -> String {
        match site + 1 {
            _ if self.program.proven_sites.contains(&site) => "stf::PROVEN".to_owned(),
            number if self.program.complete_sites.contains(&site) => {
                format!("{number} | stf::COMPLETE")
            }
            number => number.to_string(),
        }
    }

    fn intrinsic(&mut self, name: &str, site: Option<usize>, call: &Expr) -> String {
        if let Some(message) = site.and_then(|site| self.message(site, &call.operands)) {
            return message;
        }
        let first = call.operands.first().map(|first| &first.ty);
        // The compiler would work this out too late to unroll a loop over the levels of a tree.
        if let ("size", Some(Type::Threads(levels))) = (name, first)
            && let Some(size) =
                levels.iter().try_fold(1, |size, it| it.fixed_width()?.checked_mul(size))
        {
            return format!("{size}ull");
        }
        let is_group =
            |ty: &Type| matches!(ty, Type::Threads(_) | Type::Warp) || ty.is_of_a_scope();
        let is_of_group = first.is_some_and(is_group) && name != "repeat";
        let mut arguments = Vec::new();
        arguments.extend((is_of_group || site.is_some()).then(|| "thread".to_owned()));
        arguments.extend(site.map(|site| self.site(site)));
        let is_access = matches!(name, "load" | "load_constant" | "store");
        let place = call.operands.iter().position(|it| is_access && it.memory().is_some());
        for (at, operand) in call.operands.iter().enumerate() {
            arguments.push(if place == Some(at) {
                self.place(operand)
            } else {
                self.expression(operand)
            });
        }
        let is_told = TOLD_THEIR_TYPE.contains(&name) || (is_of_group && name == "coords");
        let told = if is_told { format!("<{}>", self.names.of(&call.ty)) } else { String::new() };
        let memory = call.operands.first().and_then(Expr::memory).map(|it| &it.ty);
        let name = match (name, memory) {
            ("new", _) => "new_shape",
            ("load", Some(Type::View { .. })) => "load_global",
            ("store", Some(Type::View { .. })) => "store_global",
            _ => name,
        };
        let is_remote = matches!(first, Some(Type::Remote(_))) && name != "repeat";
        let space = if is_remote { "remote::" } else { "" };
        format!("stf::{space}{name}{told}({})", arguments.join(", "))
    }
}

fn native_operator(value: &Expr) -> Option<&'static str> {
    let Op::Intrinsic { name, site: None } = value.op else { return None };
    let (class, is_wide) =
        value.ty.number().map_or((None, false), |it| (Some(it.class), it.bytes >= 4));
    let is_real = class == Some(Class::Real);
    let wraps = is_real || (is_wide && class == Some(Class::Unsigned));
    Some(match name {
        "eq" => "==",
        "ne" => "!=",
        "lt" => "<",
        "le" => "<=",
        "gt" => ">",
        "ge" => ">=",
        "and" => "&&",
        "or" => "||",
        "add" if wraps => "+",
        "sub" if wraps => "-",
        "mul" if wraps => "*",
        "div" if is_wide => "/",
        "rem" if is_wide && !is_real => "%",
        "neg" if is_real => "-",
        "bit_and" if is_wide => "&",
        "bit_or" if is_wide => "|",
        "bit_xor" if is_wide => "^",
        "invert" if value.ty == Type::Bool => "!",
        _ => return None,
    })
}
