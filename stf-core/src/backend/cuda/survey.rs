//! What has been found of CUDA on this machine, in words, and which GPUs have passed the self-check.
//! Nothing here may be called before `count_gpus` has succeeded.

use std::path::PathBuf;
use std::{fs, process};

use super::driver::cache::{self, Entry};
use super::driver::{Compiler, Gpu, GraphLoops, Vendor, driver_release, driver_version, link};
use crate::error::Result;

pub(crate) fn describe_driver() -> Result<String> {
    let release = driver_release().map(|it| format!(", release {it}")).unwrap_or_default();
    Ok(format!("CUDA {}{release}", driver_version()?))
}

pub(crate) fn describe_gpu(ordinal: usize) -> Result<String> {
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

pub(crate) fn describe_compiler(ordinal: usize) -> Result<String> {
    let compiler = compiler_of(Gpu::get(ordinal)?);
    Ok(format!("{compiler}, from {}", compiler.path().display()))
}

pub(crate) fn describe_link(one: usize, other: usize) -> Result<String> {
    Ok(link(Gpu::get(one)?, Gpu::get(other)?)?.to_string())
}

/// The name of each library that tasks may ask for, and where it is.
pub(crate) fn vendor_libraries() -> [(&'static str, Result<PathBuf>); 2] {
    [Vendor::Cublas, Vendor::Cusolver].map(|it| (it.product(), it.path().map(PathBuf::from)))
}

pub(crate) fn describe_cache() -> String {
    let advice = "so kernels are compiled on every run: set STF_CACHE_DIR";
    let Some(folder) = cache::folder() else { return format!("none, {advice}") };
    let probe = folder.join(format!("probe.{}", process::id()));
    let written = fs::create_dir_all(&folder).and_then(|()| fs::File::create_new(&probe).map(drop));
    match written.and_then(|()| fs::remove_file(&probe)) {
        Ok(()) => folder.display().to_string(),
        Err(error) => format!("{} cannot be written ({error}), {advice}", folder.display()),
    }
}

/// The record on the disk that a combination of GPU, driver, NVRTC and stf has passed the self-check.
pub(crate) struct PassRecord {
    key: String,
}

impl PassRecord {
    /// `code` tells this stf from others.
    pub fn of(ordinal: usize, code: &str) -> Result<Self> {
        let (gpu, driver) = (Gpu::get(ordinal)?, describe_driver()?);
        let Gpu { name, uuid, .. } = gpu;
        Ok(Self { key: format!("{}\n{driver}\n{name} {uuid:02x?}\n{code}", compiler_of(gpu)) })
    }

    /// Runs `check` unless there is a record. A failure leaves none, since its cause may pass.
    pub fn require(&self, check: impl FnOnce() -> Result<()>) -> Result<()> {
        cache::get_or_insert(Entry::SelfCheck, &self.key, || check().map(|()| Vec::new())).map(drop)
    }

    pub fn remove(&self) {
        cache::remove(Entry::SelfCheck, &self.key);
    }
}
