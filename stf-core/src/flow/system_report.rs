//! What stf finds on this machine, for bug reports.

use std::time::Instant;
use std::{env, fmt, fs, thread};

use super::self_check;
use crate::backend::{REGISTERED, Registration, Survey, Unavailable};
use crate::error::Result;
use crate::kernel::simd::Width;

/// A report on the CPU, the NVIDIA driver, NVRTC, the GPUs and their links, and MPI, as stf finds
/// them on this machine.
///
/// It prints as lines of `key: value`, which say what to install if something is missing. The
/// lines are for people, and may change.
///
/// ```no_run
/// let report = stf_core::SystemReport::gather();
/// print!("{report}");
/// assert!(report.is_healthy());
/// ```
#[derive(Clone, Debug)]
pub struct SystemReport {
    lines: Vec<(String, String)>,
    usable_gpus: Vec<usize>,
    is_healthy: bool,
}

impl SystemReport {
    /// Examines the machine. This runs each GPU's self-check, even if it has passed before, and
    /// tests each link.
    pub fn gather() -> Self {
        let mut report = Self { lines: Vec::new(), usable_gpus: Vec::new(), is_healthy: true };
        report.add_host();
        for backend in REGISTERED {
            match (backend.count)() {
                Ok(count) => (backend.survey)(count, &mut Section(&mut report, backend)),
                Err(Unavailable { error, is_fixable: true }) => {
                    _ = report.add_outcome("driver", Err(error))
                }
                Err(Unavailable { error, .. }) => report.add("driver", error),
            }
        }
        report
    }

    /// The numbers of the GPUs that have passed the self-check, as in `cuda:0,1`.
    pub fn usable_gpus(&self) -> &[usize] {
        &self.usable_gpus
    }

    /// Whether every GPU that the machine has can be used, which holds if it has none.
    pub fn is_healthy(&self) -> bool {
        self.is_healthy
    }

    fn add(&mut self, key: impl Into<String>, value: impl ToString) {
        self.lines.push((key.into(), value.to_string().replace('\n', " ")));
    }

    /// Tells whether it is a success.
    fn add_outcome(&mut self, key: impl Into<String>, outcome: Result<String>) -> bool {
        let is_ok = outcome.is_ok();
        self.add(key, outcome.unwrap_or_else(|error| format!("FAILED: {error}")));
        self.is_healthy &= is_ok;
        is_ok
    }

    fn add_host(&mut self) {
        let build = if cfg!(debug_assertions) {
            "debug build, whose kernels are slow"
        } else {
            "release build"
        };
        self.add("stf", format!("{}, {build}", env!("CARGO_PKG_VERSION")));
        self.add("system", format!("{} on {}", env::consts::OS, env::consts::ARCH));
        let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        self.add("cpu", model.map_or("unknown", |(_, name)| name.trim()));
        self.add("cores", thread::available_parallelism().map_or(1, usize::from));
        self.add("vector width", format!("{} bits", Width::detect() as usize));
        self.add("mpi", crate::comm::describe_mpi());
        // The variables of stf, and those of each back end's driver, change what a flow does.
        let owners = REGISTERED.iter().map(|backend| backend.kind.name).chain(["stf"]);
        let prefixes = Vec::from_iter(owners.map(|name| name.to_uppercase() + "_"));
        for (name, value) in env::vars_os() {
            if let Some(name) =
                name.to_str().filter(|it| prefixes.iter().any(|start| it.starts_with(start)))
            {
                self.add(name, value.display());
            }
        }
    }
}

/// A report, while one back end adds its lines.
struct Section<'a>(&'a mut SystemReport, &'static Registration);

impl Survey for Section<'_> {
    fn add_outcome(&mut self, key: String, outcome: Result<String>) -> bool {
        self.0.add_outcome(key, outcome)
    }

    fn check_gpu(&mut self, ordinal: usize) -> bool {
        let start = Instant::now();
        let passed = |()| format!("passed in {:.2} s", start.elapsed().as_secs_f64());
        let outcome = self_check::check_again(self.1, ordinal).map(passed);
        let has_passed = self.0.add_outcome(format!("gpu {ordinal} self-check"), outcome);
        self.0.usable_gpus.extend(has_passed.then_some(ordinal));
        has_passed
    }
}

impl fmt::Display for SystemReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|(key, value)| writeln!(f, "{key}: {value}"))
    }
}
