//! What all flows of the process share of each GPU.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::LazyLock;

use super::installation::Version;
use super::{
    Compiler, GpuModel, Memo, Raw, call, count_gpus, driver_version, get, launch_lock, output, sys,
};
use crate::comm::Uuid;
use crate::error::{Result, bail};
use crate::sync::Mutex;

/// From this architecture on, barriers allow for threads that have exited.
const OLDEST_ARCHITECTURE: usize = 70;

/// One for each GPU that this process sees, by ordinal. There are none if the driver cannot be used.
pub(crate) fn gpu_uuids() -> Vec<Uuid> {
    let uuids = (0..count_gpus().unwrap_or(0)).map(|ordinal| uuid_of(device(ordinal)?));
    uuids.collect::<Result<_>>().unwrap_or_default()
}

fn device(ordinal: usize) -> Result<sys::CUdevice> {
    // SAFETY: the call writes the device.
    unsafe { get!(cuDeviceGet(ordinal as c_int)) }
}

fn uuid_of(device: sys::CUdevice) -> Result<Uuid> {
    // SAFETY: the call writes the UUID.
    unsafe { get!(cuDeviceGetUuid_v2(device)) }
}

/// Which kernels can be in the body of a loop in a CUDA graph.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum GraphLoops {
    None,
    /// Under MPS, the server that shares a GPU among processes.
    ExceptCooperative,
    #[default]
    All,
}

/// An open GPU. It lives as long as the process, because a context takes a long time to make.
#[derive(Default)]
pub(crate) struct Gpu {
    pub ordinal: usize,
    pub(super) device: sys::CUdevice,
    pub name: String,
    pub uuid: Uuid,
    pub(super) context: Raw<sys::CUcontext>,
    pub(super) pool: Raw<sys::CUmemoryPool>,
    /// As in `sm_90`.
    pub architecture: usize,
    /// `None` for the null driver, which compiles nothing.
    pub compiler: Option<Compiler>,
    pub multiprocessors: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
    pub total_bytes: usize,
    pub graph_loops: GraphLoops,
    /// Set if the GPU is only described, in which case the null driver answers for it.
    pub(super) description: Option<GpuModel>,
}

impl Gpu {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        static OPENED: Memo<usize, &'static Gpu> = Memo::new();
        OPENED.get(ordinal, || Ok(Box::leak(Box::new(Self::open(ordinal)?))))
    }

    pub fn described(ordinal: usize, model: GpuModel) -> &'static Self {
        static KNOWN: LazyLock<Mutex<Vec<&'static Gpu>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock();
        let is_same = |it: &&&Gpu| it.ordinal == ordinal && it.description == Some(model);
        if let Some(gpu) = known.iter().find(is_same) {
            return gpu;
        }
        known.push_mut(Box::leak(Box::new(Self {
            ordinal,
            multiprocessors: model.multiprocessors,
            shared_bytes: model.shared_bytes,
            total_bytes: model.bytes,
            description: Some(model),
            ..Self::default()
        })))
    }

    /// Whether kernels and copies really run. If not, no data has memory and no task can fault.
    pub fn executes(&self) -> bool {
        self.description.is_none()
    }

    /// The speeds to plan with. A real GPU passes for an H100 with its number of multiprocessors.
    pub fn model(&self) -> GpuModel {
        self.description.unwrap_or_else(|| GpuModel::guess(self.multiprocessors))
    }

    /// A key that tells this GPU from all others, real or described.
    pub fn identity(&'static self) -> usize {
        ptr::from_ref(self).addr()
    }

    fn open(ordinal: usize) -> Result<Self> {
        let device = device(ordinal)?;
        let driver = driver_version()?;
        let attribute = |attribute| {
            // SAFETY: the call writes the value.
            unsafe { get!(cuDeviceGetAttribute(attribute, device)) }.map(|it| it as usize)
        };
        let architecture = 10 * attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if architecture < OLDEST_ARCHITECTURE {
            let oldest = format!("sm_{OLDEST_ARCHITECTURE} (Volta)");
            bail!(Device, "GPU {ordinal} is sm_{architecture}, and stf needs {oldest} or later");
        }
        let compiler = Compiler::find(architecture, driver)?;
        let graph_loops = if driver.min(compiler.version()) < Version::FIRST_WITH_GRAPH_LOOPS {
            GraphLoops::None
        } else if attribute(sys::CU_DEVICE_ATTRIBUTE_MPS_ENABLED)? != 0 {
            GraphLoops::ExceptCooperative
        } else {
            GraphLoops::All
        };
        let mut name = [0_u8; 256];
        // SAFETY: the call writes at most that many bytes.
        unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device)) }?;
        let mut gpu = Self {
            ordinal,
            device,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            uuid: uuid_of(device)?,
            // SAFETY: the call writes the context.
            context: Raw(unsafe { get!(cuDevicePrimaryCtxRetain(device)) }?),

            architecture,
            compiler: Some(compiler),
            multiprocessors: attribute(sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: attribute(sys::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            graph_loops,
            ..Self::default()
        };
        gpu.pool = Raw(gpu.run(|| gpu.new_pool())?);
        gpu.total_bytes = gpu.memory()?.1;
        Ok(gpu)
    }

    /// A pool that keeps freed memory until it is trimmed.
    fn new_pool(&self) -> Result<sys::CUmemoryPool> {
        let properties = sys::CUmemPoolProps {
            allocation_type: sys::CU_MEM_ALLOCATION_TYPE_PINNED,
            handle_types: 0,
            location: self.location(),
            defaults: [0; _],
        };
        // SAFETY: the first call writes the pool, and the attribute is a `u64`.
        unsafe {
            let pool = get!(cuMemPoolCreate(&properties))?;
            call!(cuMemPoolSetAttribute(pool, sys::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &u64::MAX))?;
            Ok(pool)
        }
    }

    pub(super) fn location(&self) -> sys::CUmemLocation {
        sys::CUmemLocation { kind: sys::CU_MEM_LOCATION_TYPE_DEVICE, id: self.device }
    }

    /// Runs `calls` with this GPU's context current. The null driver skips them and gives a default.
    #[inline]
    pub fn run<R: Default>(&self, calls: impl FnOnce() -> Result<R>) -> Result<R> {
        if self.description.is_some() {
            return Ok(R::default());
        }
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxPushCurrent_v2(self.context.0)) }?;
        let result = calls();
        let mut popped = ptr::null_mut();
        // SAFETY: it was just pushed. A failure is not passed on, for the calls have been made.
        _ = unsafe { call!(cuCtxPopCurrent_v2(&mut popped)) };
        result
    }

    /// Gives the pool's unused memory back to the system.
    pub fn trim(&self) -> Result<()> {
        let _launches = launch_lock();
        // SAFETY: the pool is never destroyed.
        self.run(|| unsafe { call!(cuMemPoolTrimTo(self.pool.0, 0)) })
    }

    /// The bytes that are free, and all bytes.
    pub fn memory(&self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call writes both.
        self.run(|| unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) })?;
        Ok((free, total))
    }

    /// What the default cap leaves to the driver, for code, stacks, graphs and libraries' handles.
    pub fn headroom(&self) -> usize {
        (self.total_bytes / 16).min(512 << 20)
    }

    /// The cap of a flow that has set none, and has `own` bytes of the GPU already.
    pub fn default_cap(&self, own: usize) -> Result<usize> {
        if self.description.is_some() {
            return Ok(self.total_bytes);
        }
        Ok((own + self.available_bytes()?).min(self.total_bytes).saturating_sub(self.headroom()))
    }

    /// The bytes that are neither available nor a flow's `own`, or 0 if that cannot be told.
    pub fn held_by_others(&self, own: usize) -> usize {
        let available = self.available_bytes().ok().filter(|_| self.description.is_none());
        available.map_or(0, |available| self.total_bytes.saturating_sub(available + own))
    }

    /// The bytes that the pool could still hand out: those that are free, and those that it keeps.
    fn available_bytes(&self) -> Result<usize> {
        let of_pool = |attribute| {
            // SAFETY: the pool is never destroyed, and the call writes a `u64`.
            self.run(|| unsafe {
                output(|value| call!(cuMemPoolGetAttribute(self.pool.0, attribute, value)))
            })
        };
        let kept = of_pool(sys::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?
            .saturating_sub(of_pool(sys::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?);
        Ok(self.memory()?.0 + kept as usize)
    }
}
