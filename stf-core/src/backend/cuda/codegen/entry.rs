//! What the driver launches: the arguments as the host lays them out, and the functions that take
//! them.

use super::Translation;
use super::expressions::function_name;
use super::names::{Names, braced};
use super::reductions::{self, Reduction};
use super::scratch::{Buffer, ScratchLayout};
use crate::hierarchy::{LevelSpec, MAX_LEVELS, Rule, Width};
use crate::ir::{Program, ScratchSize, Type, scratch_len};

pub(super) fn write(
    kernel: &Translation,
    program: &Program,
    parameters: &[Type],
    names: &mut Names,
) -> String {
    let Leaves { fields: arguments, values, reductions } =
        Leaves::new(program, &parameters[1..], names);
    let (mut fields, mut passed) = (String::new(), String::new());
    for (at, ty) in parameters[1..].iter().enumerate() {
        fields += &format!("    {} parameter_{at};\n", names.of(ty));
        passed += &format!(", parameter_{at}");
    }

    let (part, levels, driver) = match &parameters[0] {
        Type::Threads(levels) => {
            let outermost = MAX_LEVELS - levels.len();
            ("Grid", describe_levels(kernel, levels), format!("for_each_thread<{outermost}>"))
        }
        Type::Point(rank) => ("Domain", String::new(), format!("for_each_point<{rank}>")),
        other => unreachable!("a kernel for {other:?}"),
    };
    let (name, first, values) = (&kernel.name, names.of(&parameters[0]), values.join(", "));
    let body = function_name(program, program.kernel);
    let run = format!("stf::{driver}(thread, arguments.part, kernel)");
    let (partial, start, run) = if reductions.is_empty() {
        (String::new(), "", run)
    } else {
        let start = "    Accumulators accumulators = Accumulators::start(thread);\n";
        let deposit = format!("stf::deposit<Partial>(thread, accumulators, {run})");
        (reductions::finish(name, &reductions), start, deposit)
    };
    let clear = clear_scratch(kernel);
    format!(
        r#"struct Arguments {{
    stf::Task task;
    stf::{part} part;
{arguments}}};
static_assert(sizeof(Arguments) == stf::config::argument_bytes);

struct Kernel {{
{fields}    STF_INLINE void operator()(stf::Thread& thread, {first} first) const {{
        fn::{body}(thread, first{passed});
    }}
{clear}}};

{partial}extern "C" __global__ void __launch_bounds__(stf::config::max_threads)
run_{name}(const __grid_constant__ Arguments arguments) {{
    stf::skip_if_poisoned(arguments.task);
    stf::Thread thread = {{arguments.task}};
{start}    const Kernel kernel = {{{values}}};
{levels}    {run};
}}
"#
    )
}

/// The parameters after the first, as the host passes them.
pub(super) struct Leaves {
    /// The C++ fields of `Arguments`.
    pub fields: String,
    /// A C++ expression for each parameter.
    pub values: Vec<String>,
    reductions: Vec<Reduction>,
}

impl Leaves {
    pub fn new(program: &Program, parameters: &[Type], names: &mut Names) -> Self {
        let leaves: Vec<_> = parameters.iter().flat_map(Type::leaves).collect();
        let (mut fields, mut values, mut reductions) = (String::new(), Vec::new(), Vec::new());
        for (at, leaf) in leaves.into_iter().enumerate() {
            let (ty, value) = match leaf {
                Type::View { .. } => (names.of(leaf), format!("stf::open(arguments.leaf_{at})")),
                Type::Remote(element) => (
                    "stf::remote::Symmetric".to_owned(),
                    format!("stf::remote::open<{}>(arguments.leaf_{at})", names.of(element)),
                ),
                Type::Reduce { element, .. } => {
                    let reduction = Reduction::new(program, &reductions, at, leaf, names);
                    let value = reduction.value();
                    reductions.push(reduction);
                    (format!("stf::Result<{}>", names.of(element)), value)
                }
                _ => (
                    format!("stf::Source<{}>", names.of(leaf)),
                    format!("stf::open(arguments.leaf_{at})"),
                ),
            };
            fields += &format!("    {ty} leaf_{at};\n");
            values.push(value);
        }
        let mut values = values.into_iter();
        let values = parameters.iter().map(|ty| assemble(ty, &mut values)).collect();
        Self { fields, values, reductions }
    }
}

/// A parameter, from its leaves.
fn assemble(ty: &Type, leaves: &mut impl Iterator<Item = String>) -> String {
    if !ty.is_bundle() {
        return leaves.next().unwrap_or_default();
    }
    braced(ty, &Vec::from_iter(ty.parts().into_iter().map(|part| assemble(part, leaves))))
}

/// The method of `Kernel` that zeroes each scratch buffer, if there are any.
fn clear_scratch(kernel: &Translation) -> String {
    let ScratchLayout { buffers, fixed_bytes } = &kernel.scratch;
    if buffers.is_empty() {
        return String::new();
    }
    // The buffers that have constant offsets lie side by side, and are cleared as one.
    let first_fixed = buffers.iter().position(|it| it.offset.is_some());
    let clear = |(at, Buffer { scratch, offset, .. }): (usize, &Buffer)| {
        let slot = MAX_LEVELS - scratch.depth;
        let bytes = match (offset, scratch.size) {
            (Some(_), _) if first_fixed != Some(at) => return None,
            (Some(offset), _) => format!("{}ull", fixed_bytes - offset),
            (None, ScratchSize::Fixed(extents)) => {
                format!("{}ull", scratch.bytes(scratch_len(extents)))
            }
            (None, ScratchSize::PerMember) => {
                format!("{}ull * thread.levels[{slot}].width", scratch.element_bytes)
            }
            (None, ScratchSize::Dynamic(rank)) => {
                format!("{}ull * stf::dynamic_len<{rank}>(thread)", scratch.element_bytes)
            }
        };
        Some(format!("        stf::clear_scratch<{slot}>(thread, {at}, {bytes});\n"))
    };
    let lines: String = buffers.iter().enumerate().filter_map(clear).collect();
    format!("    STF_INLINE void clear_scratch(stf::Thread& thread) const {{\n{lines}    }}\n")
}

fn describe_levels(kernel: &Translation, levels: &[LevelSpec]) -> String {
    let outermost = MAX_LEVELS - levels.len();
    let describe = |(slot, level): (usize, &LevelSpec)| {
        let (rule, axis) = level.partitioner.map_or((None, None), |it| (Some(it.rule), it.axis));
        let (rule, tile) = match rule {
            None => ("automatic", 0),
            Some(Rule::Blocked) => ("blocked", 0),
            Some(Rule::Cyclic) => ("cyclic", 0),
            Some(Rule::Tiled(tile)) => ("tiled", tile),
        };
        let (rank, axis) = (level.widths.len().max(1), axis.map_or(-1, |axis| axis.min(99) as i32));
        let [a, b, c] = [0, 1, 2].map(|dim| match level.widths.get(dim) {
            Some(Width::Fixed(width)) => *width,
            _ => usize::from(dim >= rank),
        });
        let is_in_block = slot == MAX_LEVELS - 1 && kernel.has_block_level;
        format!(
            "    thread.levels[{slot}] = {{{rank}, stf::Rule::{rule}, {tile}u, {axis}, \
             {is_in_block}, {{{a}u, {b}u, {c}u}}}};  // {level}\n"
        )
    };
    (outermost..).zip(levels).map(describe).collect()
}
