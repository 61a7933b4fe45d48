//! Each kernel is translated once, and compiled and loaded once for each variant and GPU.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use crate::backend::cuda::codegen::{Translation, Variant};
use crate::backend::cuda::driver::{Function, Gpu, Memo, Module};
use crate::backend::cuda::memory::Engine;
use crate::error::Result;
use crate::ir::{Bindings, Callee, Program, Tracer, Type};
use crate::kernel::KernelDef;
use crate::sync::Mutex;

/// A function that the host has spawned in a scope.
pub(super) type Root = (TypeId, fn() -> Callee);

/// One variant on one GPU. Its lock is held while it is compiled, and not needed afterwards.
#[derive(Default)]
struct Slot {
    loaded: OnceLock<LoadedKernel>,
    compiling: Mutex<()>,
}

/// A kernel's C++ and its loaded variants, which live as long as the process.
pub(crate) struct Translated {
    pub(super) translation: Translation,
    /// By variant and GPU. Compiling does not hold this lock, so others can be launched meanwhile.
    slots: Mutex<HashMap<(Variant, usize), &'static Slot>>,
}

pub(crate) struct LoadedKernel {
    pub run: Function,
    /// The kernel that merges the reductions if there are any, or that inspects a scope of threads.
    pub second: Option<Function>,
    /// The occupancy, by a block's threads and bytes of shared memory.
    occupancy: Memo<(usize, usize), usize>,
}

pub(super) fn translated(def: &KernelDef) -> &'static Translated {
    static KERNELS: LazyLock<Mutex<HashMap<TypeId, &'static Translated>>> =
        LazyLock::new(Mutex::default);
    if let Some(known) = KERNELS.lock().get(&def.id) {
        return known;
    }
    let translation = Translation::new(def.program.clone(), &def.parameters);
    let new = || &*Box::leak(Box::new(Translated { translation, slots: Mutex::default() }));
    KERNELS.lock().entry(def.id).or_insert_with(new)
}

/// One kernel that calls these. If one has reductions, it deals out its points as that one's translation does.
pub(super) fn translated_fusion(
    defs: Vec<&KernelDef>,
    bindings: &Bindings,
    reduction: Option<&Translation>,
) -> &'static Translated {
    type Key = (Vec<TypeId>, Bindings);
    static FUSIONS: LazyLock<Mutex<HashMap<Key, &'static Translated>>> =
        LazyLock::new(Mutex::default);
    let key = (defs.iter().map(|def| def.id).collect(), bindings.clone());
    FUSIONS.lock().entry(key).or_insert_with(|| {
        let kernels = Vec::from_iter(defs.iter().map(|def| (&def.program, &def.parameters[..])));
        let (program, parameters) = Program::fused(&kernels, bindings);
        let mut translation = Translation::new(program, &parameters);
        translation.is_fused = true;
        if let Some(alone) = reduction {
            (translation.points_per_thread, translation.is_stencil) =
                (alone.points_per_thread, alone.is_stencil);
        }
        Box::leak(Box::new(Translated { translation, slots: Mutex::default() }))
    })
}

/// For a scope with that data, to which the host has fed `roots`.
pub(super) fn translated_scope(
    (data, data_type): (TypeId, fn() -> Type),
    roots: &[Root],
) -> &'static Translated {
    static SCOPES: LazyLock<Mutex<HashMap<Vec<TypeId>, &'static Translated>>> =
        LazyLock::new(Mutex::default);
    let key = [data].into_iter().chain(roots.iter().map(|root| root.0)).collect();
    SCOPES.lock().entry(key).or_insert_with(|| {
        let program = Tracer::scope(roots.iter().map(|(_, callee)| callee()));
        let translation = Translation::new(program, &[Type::DeviceThread, data_type()]);
        Box::leak(Box::new(Translated { translation, slots: Mutex::default() }))
    })
}

/// The source for one device, with every check in it.
pub(crate) fn source(def: &KernelDef) -> String {
    let translation = &translated(def).translation;
    let max_threads = if translation.is_hierarchy { 1024 } else { super::plan::BLOCK_THREADS };
    translation.source(Variant { strides: true, max_threads, ..Variant::default() })
}

impl Translated {
    pub(super) fn load(
        &self,
        variant: Variant,
        engine: &Engine,
        device: usize,
    ) -> Result<&'static LoadedKernel> {
        let gpu = engine.devices[device].gpu;
        let key = (variant, gpu.identity());
        let slot: &Slot = self.slots.lock().entry(key).or_insert_with(|| Box::leak(Box::default()));
        engine.retry_evicting(device, || {
            let _compiling = slot.loaded.get().is_none().then(|| slot.compiling.lock());
            if let Some(loaded) = slot.loaded.get() {
                return Ok(loaded);
            }
            let new = LoadedKernel::new(&self.translation, variant, gpu)?;
            Ok(slot.loaded.get_or_init(|| new))
        })
    }
}

impl LoadedKernel {
    fn new(translation: &Translation, variant: Variant, gpu: &'static Gpu) -> Result<Self> {
        let name = &translation.name;
        let second = match translation.spawned.is_empty() {
            true => translation.reduces().then_some("finish"),
            false => Some("inspect"),
        };
        let source = || translation.source(variant);
        Module::compile(gpu, name, source, |module| {
            let function = |role| module.function(&format!("{role}_{name}"));
            let run = function("run")?;
            if translation.meets() {
                run.allow_shared_memory(gpu.shared_bytes)?;
            }
            let second = second.map(function).transpose()?;
            Ok(Self { run, second, occupancy: Memo::new() })
        })
    }

    pub fn resident_blocks(&self, threads: usize, shared_bytes: usize) -> Result<usize> {
        let ask = || self.run.resident_blocks(threads, shared_bytes);
        self.occupancy.get((threads, shared_bytes), ask)
    }
}
