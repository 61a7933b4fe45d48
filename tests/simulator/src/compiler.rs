//! The stand-in for NVRTC. A kernel must compile with the real one too, but the "cubin" is a shared
//! object from g++.

use std::ffi::{CString, c_char, c_int};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, ptr, slice};

use libloading::Library;

use crate::calls::{exports, text};
use crate::image::Image;
use crate::sass;

const INVALID_OPTION: c_int = 5;
const COMPILATION_FAILED: c_int = 6;

/// The version that this copy of the library has been given, if any.
static OWN_VERSION: LazyLock<Option<usize>> = LazyLock::new(|| {
    // SAFETY: zeros are valid, and the address is in this library, so the call writes its path.
    let path = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(version as *const _, &mut found);
        text(found.dli_fname)
    };
    fs::read_to_string(format!("{path}.version")).ok()?.parse().ok()
});

fn version() -> usize {
    OWN_VERSION.unwrap_or_else(|| crate::setting("SIM_COMPILER", 13_000))
}

fn architectures() -> &'static [c_int] {
    match version() {
        ..12_080 => &[50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
        12_080..13_000 => &[50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120],
        _ => &[75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
    }
}

/// Undefined behaviour in generated code traps.
const FLAGS: &str = "-std=c++17 -O1 -shared -fPIC -fno-exceptions -fno-strict-aliasing \
    -ffp-contract=off \
    -fsanitize=signed-integer-overflow,shift,integer-divide-by-zero,float-cast-overflow \
    -fsanitize=bounds,return,unreachable -fsanitize-undefined-trap-on-error -Werror=narrowing -Werror=overflow";

/// Kernels need nothing of libstdc++, and the linker would spend a third of the time on reading it.
const LIBRARIES: [&str; 5] = ["-nodefaultlibs", "-lm", "-lc", "-lgcc", "-Wl,--no-undefined"];

#[derive(Default)]
struct Program {
    name: String,
    source: String,
    log: String,
    image: Image,
}

impl Program {
    fn compile(&mut self, options: &[&str]) -> Result<(), String> {
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.source);
        let keep = |extension: &str, contents: &str| {
            if let Some(folder) = env::var_os("SIM_REPORTS") {
                let path = Path::new(&folder).join(format!("{id:016x}.{}.{extension}", self.name));
                fs::write(path, contents).expect("SIM_REPORTS can be written");
            }
        };
        keep("cu", &self.source);
        let sm_80_effort = crate::setting("SIM_SM_80", 1);
        for architecture in (sm_80_effort > 0).then_some("sm_80").into_iter().chain(["sm_90"]) {
            let target = format!("--gpu-architecture={architecture}");
            let others = options.iter().copied().filter(|it| !it.starts_with("--gpu-architecture"));
            let hurries = architecture == "sm_80" && sm_80_effort == 1;
            let haste = ["--Ofast-compile=max", "--minimal"].into_iter().filter(|_| hurries);
            // NVRTC keeps its cache through private functions of the driver, which this one lacks.
            let own = [&target, "--ptxas-options=-v", "--no-cache"];
            let options: Vec<_> = others.chain(own).chain(haste).collect();
            let (report, cubin) = with_real_nvrtc(&self.source, &options)?;
            keep(architecture, &report);
            let frames = report.lines().filter_map(|line| line.split_once(" bytes stack frame"));
            let frames = frames.filter_map(|(before, _)| before.rsplit(' ').next()?.parse().ok());
            self.image.stack_bytes = frames.max().unwrap_or(0);
            self.image.object = cubin;
        }
        self.image.object = match sass::is_on() {
            true => sass::disassemble(&self.image.object).into_bytes(),
            false => with_gcc(&self.source)?,
        };
        Ok(())
    }

    fn aim(&mut self, options: &[&str]) -> Option<()> {
        let target = options.iter().find_map(|it| it.strip_prefix("--gpu-architecture="))?;
        let (kind, number) = target.split_once('_')?;
        let number = number.parse().ok().filter(|it| architectures().contains(it))?;
        self.image.architecture = number as usize;
        self.image.ptx_version = if kind == "compute" { version() } else { 0 };
        Some(())
    }

    /// It is empty if the program was compiled for the other kind of target.
    fn output(&self, is_ptx: bool) -> Vec<u8> {
        if is_ptx == (self.image.ptx_version > 0) { self.image.to_bytes() } else { Vec::new() }
    }
}

/// The log and the cubin. The log is an error if compiling fails.
fn with_real_nvrtc(source: &str, options: &[&str]) -> Result<(String, Vec<u8>), String> {
    type Create = unsafe extern "C" fn(
        &mut usize,
        *const c_char,
        *const c_char,
        c_int,
        usize,
        usize,
    ) -> c_int;
    static REAL: LazyLock<Library> = LazyLock::new(|| {
        // SAFETY: it is NVRTC.
        unsafe { Library::new(env::var_os("SIM_NVRTC").expect("SIM_NVRTC is set")) }
            .expect("NVRTC loads")
    });
    fn real<F: Copy>(name: &str) -> F {
        // SAFETY: the callers name each function with its type.
        *unsafe { REAL.get(name) }.expect("NVRTC has the function")
    }
    let strings: Vec<_> =
        [source].iter().chain(options).map(|it| CString::new(*it).expect("no NUL")).collect();
    let pointers: Vec<_> = strings.iter().map(|it| it.as_ptr()).collect();
    let mut program = 0;
    // SAFETY: these follow NVRTC's manual.
    let (result, log, cubin) = unsafe {
        real::<Create>("nvrtcCreateProgram")(&mut program, pointers[0], ptr::null(), 0, 0, 0);
        let compile = real::<unsafe extern "C" fn(usize, c_int, *const *const c_char) -> c_int>(
            "nvrtcCompileProgram",
        );
        let result = compile(program, options.len() as c_int, pointers[1..].as_ptr());
        let [log, cubin] = ["nvrtcGetProgramLog", "nvrtcGetCUBIN"].map(|name| {
            let (size, mut len) = (format!("{name}Size"), 0);
            real::<unsafe extern "C" fn(usize, &mut usize) -> c_int>(&size)(program, &mut len);
            let mut bytes = vec![0_u8; len];
            real::<unsafe extern "C" fn(usize, *mut u8) -> c_int>(name)(
                program,
                bytes.as_mut_ptr(),
            );
            bytes
        });
        real::<unsafe extern "C" fn(&mut usize) -> c_int>("nvrtcDestroyProgram")(&mut program);
        (result, String::from_utf8_lossy(&log).replace('\0', ""), cubin)
    };
    if result == 0 { Ok((log, cubin)) } else { Err(log) }
}

/// PTX cannot be run here, so it has to bring the same in C++, in comments that start with `// sim:`.
pub fn from_ptx(ptx: &str) -> Result<Vec<u8>, String> {
    let lines: Vec<_> = ptx.lines().filter_map(|line| line.strip_prefix("// sim:")).collect();
    if lines.is_empty() { Err("it has no C++".to_owned()) } else { with_gcc(&lines.join("\n")) }
}

fn with_gcc(source: &str) -> Result<Vec<u8>, String> {
    let export = |declaration: &str| {
        let bounded =
            declaration.strip_prefix("__launch_bounds__(").and_then(|it| it.split_once(')'));
        let (bound, rest) = bounded.unwrap_or(("1024", declaration));
        let name = rest.split_once('(')?.0.trim();
        Some(format!(
            "extern \"C\" const sim::Export sim_{name} = sim::describe<{name}>({name}, {bound});\n"
        ))
    };
    let exports: String = source.split("__global__ void ").skip(1).filter_map(export).collect();
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let (input, output) = (folder.path().join("kernel.cpp"), folder.path().join("kernel.so"));
    let compiled = fs::write(&input, [include_str!("shim.h"), source, &exports].concat())
        .and_then(|()| {
            Command::new("g++")
                .args(FLAGS.split_whitespace())
                .arg(input)
                .args(LIBRARIES)
                .arg("-o")
                .arg(&output)
                .output()
        })
        .map_err(|error| format!("cannot run g++: {error}"))?;
    fs::read(output).map_err(|_| String::from_utf8_lossy(&compiled.stderr).into_owned())
}

fn copy_out(bytes: &[u8], to: *mut u8) {
    // SAFETY: the caller has asked for the size, and made room.
    unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) };
}

exports! {
    fn nvrtcVersion(major: &mut c_int, minor: &mut c_int) {
        let version = version() as c_int;
        (*major, *minor) = (version / 1000, version % 1000 / 10);
    }

    fn nvrtcGetNumSupportedArchs(count: &mut c_int) {
        *count = architectures().len() as c_int;
    }

    fn nvrtcGetSupportedArchs(all: *mut c_int) {
        // SAFETY: the caller has asked how many there are, and made room.
        unsafe { all.copy_from(architectures().as_ptr(), architectures().len()) };
    }

    fn nvrtcCreateProgram(
        program: &mut *mut Program, source: *const c_char, name: *const c_char,
        _headers: c_int, _contents: usize, _names: usize
    ) {
        let name = text(name).trim_end_matches(".cu").to_owned();
        let source = text(source).to_owned();
        *program = Box::into_raw(Box::new(Program { name, source, ..Program::default() }));
    }

    fn nvrtcDestroyProgram(program: &mut *mut Program) {
        // SAFETY: it came from `nvrtcCreateProgram`.
        drop(unsafe { Box::from_raw(*program) });
    }

    fn nvrtcCompileProgram(program: &mut Program, count: c_int, options: *const *const c_char) {
        // SAFETY: the caller passes that many.
        let options = unsafe { slice::from_raw_parts(options, count as usize) };
        let options = Vec::from_iter(options.iter().map(|&it| text(it)));
        program.aim(&options).ok_or(INVALID_OPTION)?;
        if let Err(log) = program.compile(&options) {
            program.log = log;
            return Err(COMPILATION_FAILED);
        }
    }

    fn nvrtcGetProgramLogSize(program: &Program, size: &mut usize) {
        *size = program.log.len() + 1;
    }

    fn nvrtcGetProgramLog(program: &Program, log: *mut u8) {
        copy_out(&[program.log.as_bytes(), b"\0"].concat(), log);
    }

    fn nvrtcGetCUBINSize(program: &Program, size: &mut usize) {
        *size = program.output(false).len();
    }

    fn nvrtcGetCUBIN(program: &Program, cubin: *mut u8) {
        copy_out(&program.output(false), cubin);
    }

    fn nvrtcGetPTXSize(program: &Program, size: &mut usize) {
        *size = program.output(true).len();
    }

    fn nvrtcGetPTX(program: &Program, ptx: *mut u8) {
        copy_out(&program.output(true), ptx);
    }
}
