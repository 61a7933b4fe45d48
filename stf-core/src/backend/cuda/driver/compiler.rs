//! Choosing an NVRTC for a GPU, and compiling with it.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fmt, ptr};

use libloading::Library;

use super::cache;
use super::cache::Entry;
use super::installation::{Version, library_paths, python_trouble};
use super::sys::{NVRTC_SUCCESS, Nvrtc, nvrtcProgram};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::sync::Mutex;

/// Rust fuses no multiplication with an addition. The other defaults are IEEE's already.
const OPTIONS: [&str; 3] = ["--std=c++17", "--fmad=false", "--disable-warnings"];

/// CUDA 13 has dropped the GPUs before this one.
const OLDEST_ARCHITECTURE_OF_CUDA_13: usize = 75;

fn check(function: &str, status: c_int) -> Result<()> {
    if status != NVRTC_SUCCESS {
        bail!(Device, "NVRTC failed in {function} with status {status}");
    }
    Ok(())
}

/// One NVRTC on this machine. It is never unloaded.
struct Installed {
    nvrtc: Nvrtc,
    path: PathBuf,
    version: Version,
    architectures: Vec<usize>,
    _builtins: Option<Library>,
}

impl Installed {
    /// `None` if there is no library at `path`.
    fn get(path: &Path) -> Result<Option<&'static Self>> {
        static LOADED: LazyLock<Mutex<HashMap<PathBuf, &'static Installed>>> =
            LazyLock::new(Mutex::default);
        let mut loaded = LOADED.lock();
        if !loaded.contains_key(path) {
            // SAFETY: this runs the initialisers of an NVRTC.
            let Ok(library) = (unsafe { Library::new(path) }) else { return Ok(None) };
            // SAFETY: it is an NVRTC.
            let installed = Self::new(unsafe { Nvrtc::new(library) }, path)?;
            loaded.insert(path.to_owned(), Box::leak(Box::new(installed)));
        }
        Ok(loaded.get(path).copied())
    }

    fn new(nvrtc: Nvrtc, path: &Path) -> Result<Self> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the call writes both.
        check("nvrtcVersion", unsafe { nvrtc.nvrtcVersion(&mut major, &mut minor) })?;
        let version = Version { major, minor };
        let mut architectures = Vec::new();
        if version >= Version::OLDEST {
            // SAFETY: the first call writes the count, and the second that many numbers.
            unsafe {
                check("nvrtcGetNumSupportedArchs", nvrtc.nvrtcGetNumSupportedArchs(&mut count))?;
                architectures.resize(count as usize, 0);
                let listed = nvrtc.nvrtcGetSupportedArchs(architectures.as_mut_ptr());
                check("nvrtcGetSupportedArchs", listed)?;
            }
        }
        // NVRTC opens its builtins by name, which finds those of a wheel only once they are loaded.
        let builtins = path.with_file_name(match cfg!(windows) {
            true => format!("nvrtc-builtins64_{major}{minor}.dll"),
            false => format!("libnvrtc-builtins.so.{version}"),
        });
        // SAFETY: this runs the initialisers of a part of NVRTC.
        let _builtins = unsafe { Library::new(builtins) }.ok();
        let architectures = architectures.into_iter().map(|it| it as usize).collect();
        Ok(Self { nvrtc, path: path.to_owned(), version, architectures, _builtins })
    }

    /// What it would make for a GPU, or why it cannot be used with that GPU and driver.
    fn target(&self, architecture: usize, driver: Version) -> Result<Target, String> {
        let version = self.version;
        if version < Version::OLDEST {
            return Err(format!("NVRTC is of CUDA {version}, and stf needs {}", Version::OLDEST));
        }
        let too_new =
            || format!("NVRTC is of CUDA {version}, and the NVIDIA driver supports only {driver}");
        // A cubin for the first of a generation runs on all of it. Some others are only for Tegra.
        let suits = |&it: &usize| it == architecture || (it < architecture && it % 10 == 0);
        match self.architectures.iter().copied().filter(suits).max() {
            _ if version.major > driver.major => Err(too_new()),
            Some(nearest) if nearest / 10 == architecture / 10 => Ok(Target::Cubin(nearest)),
            // The driver cannot read PTX that is newer than itself.
            Some(_) if version > driver => Err(too_new()),
            Some(nearest) => Ok(Target::Ptx(nearest)),
            None => Err(format!("NVRTC {version} cannot compile for sm_{architecture}")),
        }
    }
}

/// What NVRTC makes, and for which architecture, as in `sm_90`.
#[derive(Clone, Copy)]
enum Target {
    Cubin(usize),
    /// For a GPU that is newer than NVRTC. The driver compiles it further.
    Ptx(usize),
}

/// How kernels are compiled for one GPU.
#[derive(Clone, Copy)]
pub(crate) struct Compiler {
    installed: &'static Installed,
    target: Target,
}

impl Compiler {
    /// The first NVRTC that makes cubins for the GPU, or else the first that makes PTX.
    pub fn find(architecture: usize, driver: Version) -> Result<Self> {
        let file = |major| match cfg!(windows) {
            true => format!("nvrtc64_{major}0_0.dll"),
            false => format!("libnvrtc.so.{major}"),
        };
        // The last two are there so that an error can name a version that does not fit.
        let others = [file(driver.major + 1), "libnvrtc.so".to_owned()];
        let names = driver.usable_majors().map(file).chain(others).collect();
        let (mut for_ptx, mut refusal) = (None, None);
        for path in library_paths(names, "cuda_nvrtc") {
            let Some(installed) = Installed::get(&path)? else { continue };
            match installed.target(architecture, driver) {
                Ok(target @ Target::Cubin(_)) => return Ok(Self { installed, target }),
                Ok(target) => _ = for_ptx.get_or_insert(Self { installed, target }),
                Err(reason) => _ = refusal.get_or_insert(reason),
            }
        }
        for_ptx.ok_or_else(|| {
            let cause = refusal
                .as_deref()
                .unwrap_or("NVRTC (libnvrtc), which compiles kernels, was not found");
            let (major, package) = match driver.major {
                13.. if architecture >= OLDEST_ARCHITECTURE_OF_CUDA_13 => (13, "nvidia-cuda-nvrtc"),
                _ => (12, "nvidia-cuda-nvrtc-cu12"),
            };
            let message = format!(
                "{cause}: install the CUDA {major} toolkit, or run `pip install {package}`{}",
                python_trouble()
            );
            Error::new(ErrorKind::Device, message)
        })
    }

    pub fn version(self) -> Version {
        self.installed.version
    }

    pub fn path(self) -> &'static Path {
        &self.installed.path
    }

    /// What `Module::load` takes, from the disk if it is there.
    pub fn compile(self, name: &str, source: &str) -> Result<Vec<u8>> {
        self.compile_with(name, source, &OPTIONS)
    }

    /// The same for a kernel of the user's, with CUDA's own defaults.
    pub fn compile_users(self, source: &str) -> Result<Vec<u8>> {
        self.compile_with("user", source, &OPTIONS[..1])
    }

    fn compile_with(self, name: &str, source: &str, options: &[&str]) -> Result<Vec<u8>> {
        let architecture = match self.target {
            Target::Cubin(number) => format!("--gpu-architecture=sm_{number}"),
            Target::Ptx(number) => format!("--gpu-architecture=compute_{number}"),
        };
        let mut options = [options, &[&architecture]].concat();
        options.extend(source.contains("__int128").then_some("--device-int128"));
        let key = format!("{self} {options:?}\n{source}");
        cache::get_or_insert(Entry::Kernel, &key, || {
            Program::new(&self.installed.nvrtc, name, source)?.compile(&options, self.target)
        })
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (product, number) = match self.target {
            Target::Cubin(number) => ("cubins", number),
            Target::Ptx(number) => ("PTX", number),
        };
        write!(f, "NVRTC {}, making {product} for sm_{number}", self.version())
    }
}

struct Program {
    nvrtc: &'static Nvrtc,
    raw: nvrtcProgram,
}

/// Generated text holds no NUL.
fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

impl Program {
    fn new(nvrtc: &'static Nvrtc, name: &str, source: &str) -> Result<Self> {
        let (mut raw, none) = (ptr::null_mut(), ptr::null());
        let (name, source) = (c_string(&format!("{name}.cu")), c_string(source));
        // SAFETY: the call copies the strings, and there are no headers.
        let created = unsafe {
            nvrtc.nvrtcCreateProgram(&mut raw, source.as_ptr(), name.as_ptr(), 0, none, none)
        };
        check("nvrtcCreateProgram", created).map(|()| Self { nvrtc, raw })
    }

    fn compile(&self, options: &[&str], target: Target) -> Result<Vec<u8>> {
        let options: Vec<_> = options.iter().copied().map(c_string).collect();
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the program and the options are alive.
        let status = unsafe {
            self.nvrtc.nvrtcCompileProgram(self.raw, pointers.len() as c_int, pointers.as_ptr())
        };
        if status != NVRTC_SUCCESS {
            let (size, contents) = (Nvrtc::nvrtcGetProgramLogSize, Nvrtc::nvrtcGetProgramLog);
            let log = self.read("nvrtcGetProgramLog", size, contents)?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            let log = log.trim();
            bail!(Device, "NVRTC cannot compile the kernel for this GPU (status {status}): {log}");
        }
        match target {
            Target::Cubin(_) => {
                self.read("nvrtcGetCUBIN", Nvrtc::nvrtcGetCUBINSize, Nvrtc::nvrtcGetCUBIN)
            }
            Target::Ptx(_) => self.read("nvrtcGetPTX", Nvrtc::nvrtcGetPTXSize, Nvrtc::nvrtcGetPTX),
        }
    }

    fn read(
        &self,
        function: &str,
        size: unsafe fn(&Nvrtc, nvrtcProgram, *mut usize) -> c_int,
        contents: unsafe fn(&Nvrtc, nvrtcProgram, *mut c_char) -> c_int,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive.
        check(function, unsafe { size(self.nvrtc, self.raw, &mut len) })?;
        let mut bytes = vec![0; len];
        // SAFETY: there is room for as much as it said.
        check(function, unsafe { contents(self.nvrtc, self.raw, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is not used again.
        _ = unsafe { self.nvrtc.nvrtcDestroyProgram(&mut self.raw) };
    }
}
