//! The code around a kernel's `Reduce`s; see `prelude/reductions.cuh`.

use super::expressions::function_name;
use super::names::Names;
use crate::hierarchy::WARP_LANES;
use crate::ir::{Program, ReductionCode, Type};

pub(super) struct Reduction {
    leaf: usize,
    ty: String,
    accumulator: String,
    code: ReductionCode<String>,
    /// For a large array, its `Items` in C++.
    items: Option<String>,
    /// What it and those before it take of the workspace, for each warp.
    end: usize,
}

/// The room that a warp has for its `Partial`, and for the accumulators of items.
fn bytes_of(reduce: &Type) -> (usize, usize) {
    let Type::Reduce { element, items, .. } = reduce else { return (0, 0) };
    match (&**element, items.as_deref()) {
        (Type::Array(_, len), Some(Type::Reduce { accumulator, .. })) => {
            (16, accumulator.bytes().next_multiple_of(8) * WARP_LANES * len)
        }
        _ => (element.bytes().next_multiple_of(16), 0),
    }
}

/// For a kernel with those `leaves`: what a warp takes of the workspace, and whether some is for items.
pub(super) fn partial_bytes(leaves: &[&Type]) -> (usize, bool) {
    let all = leaves.iter().map(|leaf| bytes_of(leaf));
    (all.clone().map(|(whole, items)| whole + items).sum(), all.map(|it| it.1).any(|it| it > 0))
}

impl Reduction {
    /// `reduce` is the type of that `leaf`, and follows the `earlier` ones.
    pub fn new(
        program: &Program,
        earlier: &[Self],
        leaf: usize,
        reduce: &Type,
        names: &mut Names,
    ) -> Self {
        let Type::Reduce { element, accumulator, items, .. } = reduce else {
            unreachable!("{reduce:?} is no `Reduce`")
        };
        let (whole, start) =
            (program.reductions[earlier.len()], earlier.last().map_or(0, |it| it.end));
        let code = program.item_reductions.get(&whole.add).filter(|_| items.is_some());
        let code = code.unwrap_or(&whole).map(|it| function_name(program, it));
        let items = match (&**element, items.as_deref()) {
            (Type::Array(_, len), Some(Type::Reduce { accumulator, .. })) => {
                let ReductionCode { combine, start: new, add, total } = &code;
                Some(format!(
                    "stf::Items<{}, {len}, {start}, fn::{combine}, fn::{new}, fn::{add}, fn::{total}>",
                    names.of(accumulator)
                ))
            }
            _ => None,
        };
        let (ty, accumulator) = (names.of(element), names.of(accumulator));
        Self { leaf, ty, accumulator, code, items, end: start + bytes_of(reduce).1 }
    }

    /// The kernel's parameter.
    pub fn value(&self) -> String {
        match &self.items {
            Some(items) => format!("{{{items}::start(thread)}}"),
            None => format!("{{&accumulators.leaf_{}}}", self.leaf),
        }
    }
}

/// The partial results, a thread's accumulators, and the kernel that merges the results.
pub(super) fn finish(name: &str, reductions: &[Reduction]) -> String {
    let [mut fields, mut merges, mut commits, mut accumulators, mut adds] =
        <[String; 5]>::default();
    let (mut alignments, mut of_items) = (String::new(), String::new());
    let (mut starts, mut totals) = (Vec::new(), Vec::new());
    for Reduction { leaf, ty, accumulator, code, items, .. } in reductions {
        let ReductionCode { combine, start, add, total } = code;
        let (own, result) = (format!("leaf_{leaf}"), format!("arguments.leaf_{leaf}"));
        if let Some(items) = items {
            of_items += &format!("    {items}::merge(thread, {result});\n");
            continue;
        }
        alignments += &format!("alignas({ty}) ");
        fields += &format!("    {ty} {own};\n");
        accumulators += &format!("    {accumulator} {own};\n");
        starts.push(format!("fn::{start}(thread)"));
        adds += &format!("        fn::{add}(thread, &{own}, other.{own});\n");
        totals.push(format!("fn::{total}(thread, &{own})"));
        merges += &format!("        {own} = fn::{combine}(thread, {own}, other.{own});\n");
        commits += &format!(
            "    if ({result}.keeps_old) {{\n        \
             total.{own} = fn::{combine}(thread, *{result}.scalar, total.{own});\n    }}\n    \
             *{result}.scalar = total.{own};\n"
        );
    }
    let (starts, totals) = (starts.join(", "), totals.join(", "));
    format!(
        r#"struct alignas(4) {alignments}Partial {{
{fields}    STF_INLINE void merge(stf::Thread& thread, const Partial& other) {{
{merges}    }}
}};

struct Accumulators {{
{accumulators}    STF_INLINE static Accumulators start(stf::Thread& thread) {{ return {{{starts}}}; }}
    STF_INLINE void add(stf::Thread& thread, const Partial& other) {{
{adds}    }}
    STF_INLINE Partial total(stf::Thread& thread) {{ return {{{totals}}}; }}
}};

extern "C" __global__ void __launch_bounds__(1024)
finish_{name}(const __grid_constant__ Arguments arguments) {{
    stf::skip_if_poisoned(arguments.task);
    if (stf::has_failed(arguments.task)) return;
    stf::Thread thread = {{arguments.task}};
{of_items}    Partial total;
    if (!stf::merge_deposits<Accumulators>(thread, total)) return;
{commits}}}

"#
    )
}
