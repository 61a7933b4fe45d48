//! An upper estimate of the bytes that a function's values take on the CPU's stack.
//!
//! Device functions are inlined, and a debug build gives each value a place of its own. So every
//! value counts, and a callee's count again at each call.

use super::{Expr, Op, Program, SiteKind, Statement, Type};

/// What even a number counts as, since each operation brings temporaries such as slots.
const LEAST_BYTES: usize = 32;

/// An upper bound for views, points, partitions and the like.
const HANDLE_BYTES: usize = 256;

/// What a variable of a function that waits counts as. A split one may be in a `Room` of 16 KiB.
const ROOM_SHARE_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, Default)]
struct Frame {
    bytes: usize,
    /// The size of its future, if it waits. Each caller copies that as a whole.
    future_bytes: Option<usize>,
}

impl Program {
    /// The estimate for its most demanding function, and for the code of its reductions.
    pub fn value_bytes(&self) -> usize {
        let mut known: Vec<Frame> = Vec::new();
        for function in &self.functions {
            let future_bytes = function.suspends.then_some(0);
            let own = Frame { bytes: 0, future_bytes };
            let mut counter = Counter { program: self, callees: &known, own };
            counter.block(&function.body);
            let Frame { bytes, future_bytes } = counter.own;
            let least = if future_bytes.is_some() { ROOM_SHARE_BYTES } else { 0 };
            let sizes = function.variables.iter().map(|variable| size(&variable.ty).max(least));
            let variables = sizes.fold(0, usize::saturating_add);
            known.push(Frame {
                bytes: bytes.saturating_add(variables),
                future_bytes: future_bytes.map(|callees| callees.saturating_add(variables)),
            });
        }
        let largest = known.iter().map(|function| function.bytes).max().unwrap_or(0);
        let reductions = self.reductions.iter().flat_map(|it| [it.start, it.add, it.total]);
        reductions.map(|function| known[function].bytes).fold(largest, usize::saturating_add)
    }
}

struct Counter<'a> {
    program: &'a Program,
    callees: &'a [Frame],
    own: Frame,
}

impl Counter<'_> {
    fn add(&mut self, bytes: usize) {
        self.own.bytes = self.own.bytes.saturating_add(bytes);
    }

    fn block(&mut self, block: &[Statement]) {
        for statement in block {
            let (values, blocks) = statement.contents();
            values.into_iter().for_each(|value| self.value(value));
            blocks.into_iter().for_each(|inner| self.block(inner));
        }
    }

    fn value(&mut self, value: &Expr) {
        self.add(size(&value.ty));
        self.operands(value);
    }

    fn operands(&mut self, value: &Expr) {
        match value.op {
            Op::Call(function) => {
                let Frame { bytes, future_bytes } = self.callees[function];
                self.add(bytes);
                if let Some(bytes) = future_bytes {
                    self.add(bytes);
                    let own = self.own.future_bytes.unwrap_or(0);
                    self.own.future_bytes = Some(own.saturating_add(bytes));
                }
            }
            Op::Intrinsic { site: Some(site), .. } => {
                let kind = self.program.sites[site].kind;
                if matches!(kind, SiteKind::Barrier(_) | SiteKind::Warp | SiteKind::Remote) {
                    self.own.future_bytes.get_or_insert(0);
                }
            }
            _ => {}
        }
        for (at, operand) in value.operands.iter().enumerate() {
            let is_place =
                matches!(operand.op, Op::Variable(_) | Op::Field(_) | Op::Item | Op::Deref);
            // Reaching into a place does not copy it. But the offset of a field in a view's element
            // is found from a sample element.
            let is_reached_into = match value.op {
                Op::Item | Op::Address => true,
                Op::Field(_) => value.memory().is_none(),
                _ => false,
            };
            if at == 0 && is_place && is_reached_into {
                self.operands(operand);
            } else {
                self.value(operand);
            }
        }
    }
}

fn size(ty: &Type) -> usize {
    unpadded_size(ty).max(LEAST_BYTES)
}

fn unpadded_size(ty: &Type) -> usize {
    match ty {
        Type::Never | Type::Bool | Type::Number(_) => ty.bytes(),
        Type::Reference(_) => size_of::<usize>(),
        Type::Array(item, len) => unpadded_size(item).saturating_mul(*len),
        Type::Record(record) if record.layout.is_some() => ty.bytes(),
        // Few fields need more than a word of padding.
        Type::Record(record) => {
            let unit = size_of::<usize>();
            let fields =
                record.fields.iter().map(|(_, ty)| unpadded_size(ty).next_multiple_of(unit));
            fields.fold(0, usize::saturating_add)
        }
        _ => HANDLE_BYTES,
    }
}
