//! Finding the GPUs, and what all flows of the process share of each.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::{LazyLock, OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::compiler;
use super::described::GpuModel;
use super::driver::{Event, Raw, Stream, call, output};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::sync::{Mutex, MutexGuard};

/// CUDA 12.1 brought kernel arguments of more than 4 KiB.
const OLDEST_DRIVER: (c_int, c_int) = (12, 1);

/// From CUDA 12.4 on, the driver and NVRTC have loops in graphs.
const FIRST_WITH_GRAPH_LOOPS: (c_int, c_int) = (12, 4);

/// From this one on, barriers allow for threads that have exited.
const OLDEST_ARCHITECTURE: usize = 70;

#[derive(Clone)]
pub(crate) struct Unavailable {
    pub error: Error,
    /// Whether the machine has a GPU that could be used once the cause is put right.
    pub is_fixable: bool,
}

/// The number of GPUs, which is not 0. Nothing else here may be called unless this has succeeded.
pub(crate) fn count_gpus() -> Result<usize, Unavailable> {
    static FOUND: OnceLock<Result<usize, Unavailable>> = OnceLock::new();
    FOUND.get_or_init(probe).clone()
}

fn probe() -> Result<usize, Unavailable> {
    let absent = |cause: &str| Unavailable {
        error: Error::new(ErrorKind::Device, cause),
        is_fixable: false,
    };
    let fixable = |error| Unavailable { error, is_fixable: true };
    // SAFETY: this runs the initialisers of the system's CUDA driver, if there is one.
    if !unsafe { sys::is_culib_present() } {
        return Err(absent("the NVIDIA driver (libcuda) was not found: install it"));
    }
    let driver = driver_version().map_err(fixable)?;
    // SAFETY: every driver has this function.
    match unsafe { sys::cuInit(0) } {
        sys::CUresult::CUDA_ERROR_NO_DEVICE | sys::CUresult::CUDA_ERROR_STUB_LIBRARY => {
            return Err(absent(
                "the NVIDIA driver finds no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
            ));
        }
        result => super::driver::check("cuInit", result).map_err(fixable)?,
    }
    check_versions(driver).map_err(fixable)?;
    // SAFETY: the call writes the count.
    match unsafe { output(|count| call!(cuDeviceGetCount(count))) }.map_err(fixable)? {
        0 => Err(absent("the NVIDIA driver finds no GPU")),
        count => Ok(count as usize),
    }
}

fn driver_version() -> Result<(c_int, c_int)> {
    // SAFETY: every driver has this function, which writes the version.
    let version = unsafe { output(|version| call!(cuDriverGetVersion(version))) }?;
    Ok((version / 1000, version % 1000 / 10))
}

fn check_versions(driver @ (major, minor): (c_int, c_int)) -> Result<()> {
    if driver < OLDEST_DRIVER {
        bail!(
            Device,
            "the NVIDIA driver supports CUDA {major}.{minor}, and stf needs 12.1: update the driver"
        );
    }
    let (compiler, _) = compiler::version()?;
    if compiler > major {
        bail!(
            Device,
            "NVRTC is of CUDA {compiler}, and the NVIDIA driver supports only {major}.{minor}: \
             update the driver, or use the NVRTC of CUDA {major}"
        );
    }
    Ok(())
}

/// What kernels on one GPU can do with another's memory.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Link {
    #[default]
    None,
    LoadsAndStores,
    Atomics,
}

/// It lives as long as the process, because a context takes a long time to make.
pub(super) struct Gpu {
    pub ordinal: usize,
    device: sys::CUdevice,
    pub context: Raw<sys::CUcontext>,
    pub pool: Raw<sys::CUmemoryPool>,
    /// As in `sm_90`.
    pub architecture: usize,
    pub multiprocessors: usize,
    /// The most that a block can have.
    pub shared_bytes: usize,
    pub total_bytes: usize,
    pub has_graph_loops: bool,
    /// For a dry run. No call for such a GPU reaches the driver.
    pub model: Option<GpuModel>,
    peers: Mutex<BTreeMap<usize, Link>>,
}

impl Gpu {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        static OPENED: LazyLock<Mutex<BTreeMap<usize, &'static Gpu>>> =
            LazyLock::new(Mutex::default);
        let mut opened = OPENED.lock();
        if let Some(gpu) = opened.get(&ordinal) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Self::open(ordinal)?));
        opened.insert(ordinal, gpu);
        Ok(gpu)
    }

    pub fn described(ordinal: usize, model: GpuModel) -> &'static Self {
        static KNOWN: LazyLock<Mutex<Vec<&'static Gpu>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock();
        if let Some(gpu) = known.iter().find(|it| (it.ordinal, it.model) == (ordinal, Some(model)))
        {
            return gpu;
        }
        known.push_mut(Box::leak(Box::new(Self {
            ordinal,
            device: 0,
            context: Raw(ptr::null_mut()),
            pool: Raw(ptr::null_mut()),
            architecture: 0,
            multiprocessors: model.multiprocessors,
            shared_bytes: model.shared_bytes,
            total_bytes: model.bytes,
            has_graph_loops: true,
            model: Some(model),
            peers: Mutex::default(),
        })))
    }

    /// Tells it from all others, real or described.
    pub fn identity(&'static self) -> usize {
        ptr::from_ref(self).addr()
    }

    fn open(ordinal: usize) -> Result<Self> {
        // SAFETY: the call writes the device.
        let device = unsafe { output(|device| call!(cuDeviceGet(device, ordinal as c_int))) }?;
        let attribute = |attribute| {
            // SAFETY: the call writes the value.
            unsafe { output(|value| call!(cuDeviceGetAttribute(value, attribute, device))) }
                .map(|it| it as usize)
        };
        let architecture = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if architecture < OLDEST_ARCHITECTURE {
            bail!(
                Device,
                "GPU {ordinal} is sm_{architecture}, and stf needs sm_{OLDEST_ARCHITECTURE} \
                 (Volta) or later"
            );
        }
        let mut gpu = Self {
            ordinal,
            device,
            // SAFETY: the call writes the context.
            context: Raw(unsafe {
                output(|context| call!(cuDevicePrimaryCtxRetain(context, device)))
            }?),
            pool: Raw(ptr::null_mut()),
            architecture,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: attribute(
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )?,
            total_bytes: 0,
            has_graph_loops: driver_version()?.min(compiler::version()?) >= FIRST_WITH_GRAPH_LOOPS,
            model: None,
            peers: Mutex::default(),
        };
        gpu.pool = Raw(gpu.run(|| gpu.new_pool())?);
        gpu.total_bytes = gpu.memory()?.1;
        Ok(gpu)
    }

    /// A pool that keeps freed memory until it is trimmed.
    fn new_pool(&self) -> Result<sys::CUmemoryPool> {
        let (threshold, mut unlimited) =
            (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: zeros are the properties' defaults, the first call writes the pool, and the
        // attribute is a `u64`.
        unsafe {
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location = self.location();
            let pool = output(|pool| call!(cuMemPoolCreate(pool, &properties)))?;
            call!(cuMemPoolSetAttribute(pool, threshold, (&raw mut unlimited).cast()))?;
            Ok(pool)
        }
    }

    fn location(&self) -> sys::CUmemLocation {
        sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: self.device,
        }
    }

    /// Runs `calls` with this GPU's context current. For a described GPU it does not run them.
    #[inline]
    pub fn run<R: Default>(&self, calls: impl FnOnce() -> Result<R>) -> Result<R> {
        if self.model.is_some() {
            return Ok(R::default());
        }
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxPushCurrent_v2(self.context.0)) }?;
        let result = calls();
        let mut popped = ptr::null_mut();
        // SAFETY: it was just pushed. A failure is not passed on, for the calls have been made.
        _ = unsafe { sys::cuCtxPopCurrent_v2(&mut popped) };
        result
    }

    /// Gives the pool's unused memory back to the system.
    pub fn trim(&self) -> Result<()> {
        let _quiet = between_launches();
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

    /// Lets kernels on `peer` use this GPU's memory, as far as the link between them allows.
    pub fn admit(&self, peer: &Self) -> Result<Link> {
        if let Some(model) = self.model {
            let is_linked = (model.peer_link > 0 && peer.model.is_some_and(|it| it.peer_link > 0))
                || peer.ordinal == self.ordinal;
            return Ok(if is_linked { Link::Atomics } else { Link::None });
        }
        let mut peers = self.peers.lock();
        if let Some(&link) = peers.get(&peer.ordinal) {
            return Ok(link);
        }
        let link = if peer.ordinal == self.ordinal { Link::Atomics } else { self.open_to(peer)? };
        peers.insert(peer.ordinal, link);
        Ok(link)
    }

    fn open_to(&self, peer: &Self) -> Result<Link> {
        let (from, to) = (peer.device, self.device);
        // SAFETY: the call writes the answer.
        if unsafe { output(|can| call!(cuDeviceCanAccessPeer(can, from, to))) }? == 0 {
            return Ok(Link::None);
        }
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: peer.location(), flags };
        let atomics = sys::CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        let _quiet = between_launches();
        // SAFETY: the pool is never destroyed, and the second call writes the answer.
        self.run(|| unsafe {
            call!(cuMemPoolSetAccess(self.pool.0, &access, 1))?;
            let has_atomics = output(|has| call!(cuDeviceGetP2PAttribute(has, atomics, from, to)))?;
            Ok(if has_atomics != 0 { Link::Atomics } else { Link::LoadsAndStores })
        })
    }
}

/// The last cooperative launch on each GPU. The next one follows it: if two shared a GPU, neither
/// might ever have all its blocks there.
#[derive(Default)]
pub(super) struct Cooperative(BTreeMap<usize, Vec<Event>>);

impl Cooperative {
    pub fn follow(&self, stream: &Stream) -> Result<()> {
        self.0.get(&stream.gpu.identity()).into_iter().flatten().try_for_each(|it| stream.wait(it))
    }

    /// Notes a launch that ends where those streams are now.
    pub fn end_on<'a>(&mut self, streams: impl IntoIterator<Item = &'a Stream>) -> Result<()> {
        let mut ends = BTreeMap::<_, Vec<_>>::new();
        for stream in streams {
            let end = Event::new(stream.gpu)?;
            stream.record(&end)?;
            ends.entry(stream.gpu.identity()).or_default().push(end);
        }
        self.0.append(&mut ends);
        Ok(())
    }
}

/// Held while the parts of a cooperative launch are enqueued, and by every call that may wait for
/// running kernels. Such a call would never return while one part waits for the next.
pub(super) fn between_launches() -> MutexGuard<'static, Cooperative> {
    static LAST: LazyLock<Mutex<Cooperative>> = LazyLock::new(Mutex::default);
    LAST.lock()
}
