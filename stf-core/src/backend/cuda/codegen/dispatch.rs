//! What the driver launches for a scope of threads: the scheduler, which resumes each function.

use super::entry::Leaves;
use super::expressions::{Writer, function_name};
use super::frames::frame_name;
use super::names::Names;
use crate::ir::{Program, Spawned, Type};

pub(super) fn write(name: &str, program: &Program, data: &Type, names: &mut Names) -> String {
    let Leaves { fields, values, .. } = Leaves::new(program, std::slice::from_ref(data), names);
    let (mut bodies, mut sizes, mut cases) = (String::new(), String::new(), String::new());
    for (at, &Spawned { function: index, .. }) in program.spawned.iter().enumerate() {
        let (function, mut words, mut unpacking) = (&program.functions[index], 0, String::new());
        for &parameter in &function.parameters[1..] {
            let own = Writer::own_name(function, parameter);
            unpacking += &format!("            stf::unpack(frame.{own}, body.words + {words});\n");
            words += function.variables[parameter].ty.words();
        }
        let (frame, words) =
            (frame_name(program, index), words.max(function.result.words()).max(1));
        bodies += &format!(
            "struct Body{at} {{\n    u64 words[{words}];\n    fn::{frame} frame;\n}};\n\n"
        );
        sizes += &format!("    char body{at}[sizeof(Body{at})];\n");
        let result = if function.has_result() { "frame.result" } else { "stf::Unit{}" };
        cases += &format!(
            r#"    if (lane.function == {at}) {{
        Body{at}& body = *(Body{at}*)stf::words_of(lane);
        auto& frame = body.frame;
        if (is_new) {{
            frame.resume = 0;
{unpacking}        }}
        if (!fn::{}(thread, frame)) return false;
        stf::put(body.words, {result});
        return true;
    }}
"#,
            function_name(program, index)
        );
    }
    let (data, value) = (names.of(data), &values[0]);
    format!(
        r#"struct Arguments {{
    stf::Task task;
    stf::Round part;
{fields}}};
static_assert(sizeof(Arguments) == stf::config::argument_bytes);

{bodies}union Bodies {{
{sizes}}};

STF_INLINE bool stf::resume(stf::Thread& thread, stf::Lane& lane, bool is_new) {{
{cases}    return true;
}}

extern "C" __global__ void __launch_bounds__(32)
run_{name}(const __grid_constant__ Arguments arguments) {{
    const {data} data = {value};
    stf::work(arguments.task, arguments.part, &data);
}}

extern "C" __global__ void __launch_bounds__(32)
inspect_{name}(const __grid_constant__ Arguments arguments) {{
    stf::inspect(arguments.part, sizeof(Bodies));
}}
"#
    )
}
