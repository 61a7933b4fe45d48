//! What has been found of CUDA on this machine, in words, and which GPUs have passed the self-check.
//! Nothing here may be called before `count_gpus` has succeeded.

use std::{fs, process};

use super::driver::cache::{self, Entry};
use super::driver::{Compiler, Gpu, GraphLoops, Vendor, driver_release, driver_version, link};
use crate::backend::{PassRecord, Survey};
use crate::error::Result;

fn describe_driver() -> Result<String> {
    let release = driver_release().map(|it| format!(", release {it}")).unwrap_or_default();
    Ok(format!("CUDA {}{release}", driver_version()?))
}

fn describe_gpu(ordinal: usize) -> Result<String> {
    let gpu @ Gpu { name, architecture, multiprocessors, .. } = Gpu::get(ordinal)?;
    let [free, total] = <[usize; 2]>::from(gpu.memory()?).map(|bytes| bytes >> 20);
    let limit = match gpu.graph_loops {
        GraphLoops::None => ", no loops in graphs",
        GraphLoops::ExceptCooperative => ", shared through MPS",
        GraphLoops::All => "",
    };
    Ok(format!(
        "{name}, sm_{architecture}, {multiprocessors} multiprocessors, {free} of {total} MiB free{limit}"
    ))
}

fn compiler_of(gpu: &Gpu) -> Compiler {
    gpu.compiler.expect("only a described GPU has none")
}

fn describe_compiler(ordinal: usize) -> Result<String> {
    let compiler = compiler_of(Gpu::get(ordinal)?);
    Ok(format!("{compiler}, from {}", compiler.path().display()))
}

fn describe_link(one: usize, other: usize) -> Result<String> {
    Ok(link(Gpu::get(one)?, Gpu::get(other)?)?.to_string())
}

fn describe_cache() -> String {
    let advice = "so kernels are compiled on every run: set STF_CACHE_DIR";
    let Some(folder) = cache::folder() else { return format!("none, {advice}") };
    let probe = folder.join(format!("probe.{}", process::id()));
    let written = fs::create_dir_all(&folder).and_then(|()| fs::File::create_new(&probe).map(drop));
    match written.and_then(|()| fs::remove_file(&probe)) {
        Ok(()) => folder.display().to_string(),
        Err(error) => format!("{} cannot be written ({error}), {advice}", folder.display()),
    }
}

/// See `Registration::survey`.
pub(super) fn survey(gpus: usize, report: &mut dyn Survey) {
    report.add_outcome("driver".to_owned(), describe_driver());
    let is_usable = |&gpu: &usize| {
        report.add_outcome(format!("gpu {gpu}"), describe_gpu(gpu))
            && report.add_outcome(format!("gpu {gpu} compiler"), describe_compiler(gpu))
            && report.check_gpu(gpu)
    };
    let usable = Vec::from_iter((0..gpus).filter(is_usable));
    for (at, &one) in usable.iter().enumerate() {
        for &other in &usable[at + 1..] {
            report.add_outcome(format!("link {one}-{other}"), describe_link(one, other));
        }
    }
    for vendor in [Vendor::Cublas, Vendor::Cusolver] {
        let missing = |error| format!("{error}, if your tasks call it");
        let path = vendor.path().map_or_else(missing, |path| path.display().to_string());
        report.add_outcome(vendor.product().to_lowercase(), Ok(path));
    }
    report.add_outcome("kernel cache".to_owned(), Ok(describe_cache()));
}

/// The key of a passed self-check in the kernel cache.
struct CacheKey(String);

/// `code` tells this stf from others.
pub(super) fn pass_record(ordinal: usize, code: &str) -> Result<Box<dyn PassRecord>> {
    let (gpu, driver) = (Gpu::get(ordinal)?, describe_driver()?);
    let Gpu { name, uuid, .. } = gpu;
    Ok(Box::new(CacheKey(format!("{}\n{driver}\n{name} {uuid:02x?}\n{code}", compiler_of(gpu)))))
}

impl PassRecord for CacheKey {
    fn require(&self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        cache::get_or_insert(Entry::SelfCheck, &self.0, || check().map(|()| Vec::new())).map(drop)
    }

    fn remove(&self) {
        cache::remove(Entry::SelfCheck, &self.0);
    }
}
