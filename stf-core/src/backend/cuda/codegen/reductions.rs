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
    /// What its items and those of earlier ones take of the workspace, for each warp.
    end: usize,
}

/// What a warp takes of the workspace.
#[derive(Clone, Copy, Default)]
pub(crate) struct PartialBytes {
    /// For its `Partial`.
    pub whole: usize,
    /// For its threads' accumulators of the items of large arrays.
    pub items: usize,
}

impl PartialBytes {
    pub(super) fn of(leaves: &[&Type]) -> Self {
        let mut bytes = Self::default();
        for leaf in leaves {
            let Type::Reduce { element, items, .. } = leaf else { continue };
            match (&**element, items.as_deref()) {
                (Type::Array(_, len), Some(Type::Reduce { accumulator, .. })) => {
                    bytes.whole += 16;
                    bytes.items += accumulator.bytes().next_multiple_of(8) * WARP_LANES * len;
                }
                _ => bytes.whole += element.bytes().next_multiple_of(16),
            }
        }
        bytes
    }

    /// For that many warps, with room for the partial results of those that merge them.
    pub fn for_warps(self, warps: usize) -> usize {
        let items = warps.saturating_mul(self.items);
        (warps + WARP_LANES).saturating_mul(self.whole).saturating_add(items)
    }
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
        Self { leaf, ty, accumulator, code, items, end: start + PartialBytes::of(&[reduce]).items }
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
    let (mut alignment, mut of_items) = ("4".to_owned(), String::new());
    let (mut starts, mut totals) = (Vec::new(), Vec::new());
    for Reduction { leaf, ty, accumulator, code, items, .. } in reductions {
        let ReductionCode { combine, start, add, total } = code;
        let (own, result) = (format!("leaf_{leaf}"), format!("arguments.leaf_{leaf}"));
        if let Some(items) = items {
            of_items += &format!("    {items}::merge(thread, {result});\n");
            continue;
        }
        alignment = format!("stf::aligned_for<{ty}, {alignment}>");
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
        r#"struct alignas({alignment}) Partial {{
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
