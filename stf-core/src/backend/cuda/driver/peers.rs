//! Direct access between two GPUs: turning it on, and testing that it works.

use std::ffi::c_int;
use std::fmt;

use std::sync::atomic::Ordering::Relaxed;

use super::{
    Event, Gpu, Memo, Pinned, Relay, ServiceKernels, Stream, call, check, driver, get, launch_lock,
    sys,
};
use crate::error::{Result, bail};

/// What kernels on each of two GPUs can do with the other's memory. With none, the driver passes
/// copies between them through the host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Link {
    None,
    /// The driver claims one, but it has lost data and is turned off.
    Broken,
    LoadsAndStores,
    Atomics,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "through the host",
            Self::Broken => "through the host, since direct transfers lose data: is an IOMMU on?",
            Self::LoadsAndStores => "direct, without atomics",
            Self::Atomics => "direct, with atomics",
        })
    }
}

/// The first call for a pair opens each one's pool to the other, as far as that works.
pub(crate) fn link(one: &'static Gpu, other: &'static Gpu) -> Result<Link> {
    static KNOWN: Memo<[usize; 2], Link> = Memo::new();
    if one.ordinal == other.ordinal {
        return Ok(Link::Atomics);
    }
    if let (Some(one), Some(other)) = (one.description, other.description) {
        let is_linked = one.peer_link > 0 && other.peer_link > 0;
        return Ok(if is_linked { Link::Atomics } else { Link::None });
    }
    let (one, other) = if one.ordinal < other.ordinal { (one, other) } else { (other, one) };
    let both_ways = [Access { user: one, owner: other }, Access { user: other, owner: one }];
    KNOWN.get([one.ordinal, other.ordinal], || connect(both_ways))
}

fn connect(both_ways: [Access; 2]) -> Result<Link> {
    let [there, back] = both_ways;
    let claimed = there.claimed()?.min(back.claimed()?);
    if claimed == Link::None {
        return Ok(claimed);
    }
    let grants = [there.enable()?, back.enable()?];
    let is_enabled = !grants.contains(&Grant::Refused);
    if is_enabled && there.carries_data(claimed)? && back.carries_data(claimed)? {
        return Ok(claimed);
    }
    both_ways.into_iter().zip(grants).try_for_each(|(access, grant)| access.disable(grant))?;
    if is_enabled {
        let (one, other) = (there.user.ordinal, there.owner.ordinal);
        let loss = format!("direct transfers between GPUs {one} and {other} lose data");
        let cause = "an IOMMU that is turned on is the usual cause";
        if !(there.carries_data(Link::None)? && back.carries_data(Link::None)?) {
            bail!(Device, "{loss}, and so do the driver's copies: {cause}; or use one GPU");
        }
        eprintln!("stf: {loss}, so they go through the host: {cause}");
    }
    Ok(if is_enabled { Link::Broken } else { Link::None })
}

/// The driver's answer to a request for peer access.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Grant {
    Refused,
    New,
    /// The program had enabled it itself.
    Old,
}

/// One direction of a link.
#[derive(Clone, Copy)]
struct Access {
    user: &'static Gpu,
    owner: &'static Gpu,
}

impl Access {
    fn claimed(self) -> Result<Link> {
        let (from, to) = (self.user.device, self.owner.device);
        let atomics = sys::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        // SAFETY: each call writes its answer.
        unsafe {
            if get!(cuDeviceCanAccessPeer(from, to))? == 0 {
                return Ok(Link::None);
            }
            let has_atomics = get!(cuDeviceGetP2PAttribute(atomics, from, to))?;
            Ok(if has_atomics != 0 { Link::Atomics } else { Link::LoadsAndStores })
        }
    }

    /// A pool ignores the setting of its context, so both are set.
    fn enable(self) -> Result<Grant> {
        let _launches = launch_lock();
        // SAFETY: contexts are never released.
        let enable = || Ok(unsafe { driver().cuCtxEnablePeerAccess(self.owner.context.0, 0) });
        let grant = match self.user.run(enable)? {
            sys::CUDA_ERROR_TOO_MANY_PEERS | sys::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED => {
                return Ok(Grant::Refused);
            }
            sys::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Grant::Old,
            status => check("cuCtxEnablePeerAccess", status).map(|()| Grant::New)?,
        };
        self.set_pool_access(sys::CU_MEM_ACCESS_FLAGS_PROT_READWRITE).map(|()| grant)
    }

    /// Undoes what `enable` has done.
    fn disable(self, grant: Grant) -> Result<()> {
        let _launches = launch_lock();
        if grant == Grant::New {
            // SAFETY: contexts are never released.
            self.user.run(|| unsafe { call!(cuCtxDisablePeerAccess(self.owner.context.0)) })?;
        }
        match grant {
            Grant::Refused => Ok(()),
            _ => self.set_pool_access(sys::CU_MEM_ACCESS_FLAGS_PROT_NONE),
        }
    }

    fn set_pool_access(self, flags: c_int) -> Result<()> {
        let access = sys::CUmemAccessDesc { location: self.user.location(), flags };
        // SAFETY: the pool is never destroyed.
        self.owner.run(|| unsafe { call!(cuMemPoolSetAccess(self.owner.pool.0, &access, 1)) })
    }

    /// Whether a pattern in the owner's memory comes back to it by way of the user: by copies, and by
    /// a kernel if there is a `link`. The driver also claims one where the host drops such transfers.
    fn carries_data(self, link: Link) -> Result<bool> {
        const PATTERN: u64 = 0x0123_4567_89ab_cdef;
        let service = (link > Link::None).then(|| ServiceKernels::of(self.user)).transpose()?;
        let (near, far) = (Probe::new(self.user)?, Probe::new(self.owner)?);
        far.write([PATTERN, 0, 0])?;
        near.write([0; 3])?;
        let relay =
            Relay { from: far.address, failed: PATTERN, to: far.address + 8, stamp: PATTERN };
        // SAFETY: both allocations are this function's alone, and each stream is waited for before
        // the other goes on, even after a failure.
        unsafe {
            let fetched = service
                .map_or(Ok(()), |service| service.relay(&near.stream, &[relay]))
                .and_then(|()| near.stream.copy(near.address, self.owner, far.address, 8));
            near.synchronize().and(fetched)?;
            let returned = far.stream.copy(far.address + 16, self.user, near.address, 8);
            far.synchronize().and(returned)?;
        }
        let [_, by_kernel, by_copies] = far.read()?;
        Ok(by_copies == PATTERN && (by_kernel == PATTERN || service.is_none()))
    }
}

/// A few words on a GPU, with a stream and pinned memory to reach them.
struct Probe {
    stream: Stream,
    event: Event,
    staged: Pinned,
    /// 0 until it is allocated.
    address: u64,
}

type Words = [u64; 3];

impl Probe {
    fn new(gpu: &'static Gpu) -> Result<Self> {
        let (stream, event) = (Stream::new(gpu)?, Event::new(gpu)?);
        let staged = Pinned::zeroed(gpu, size_of::<Words>())?;
        let mut probe = Self { stream, event, staged, address: 0 };
        probe.address = probe.stream.allocate(size_of::<Words>())?;
        Ok(probe)
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.synchronize(&self.event)
    }

    fn write(&self, words: Words) -> Result<()> {
        self.staged.words().iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        // SAFETY: both sides have room for the words, and no copy is under way.
        unsafe { self.stream.upload(self.address, self.staged.start(), size_of::<Words>()) }?;
        self.synchronize()
    }

    fn read(&self) -> Result<Words> {
        // SAFETY: both sides have room for the words, and no copy is under way.
        unsafe { self.stream.download(self.staged.start(), self.address, size_of::<Words>()) }?;
        self.synchronize().map(|()| std::array::from_fn(|at| self.staged.words()[at].load(Relaxed)))
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        if self.address != 0 {
            // SAFETY: no other stream uses the words any more.
            _ = unsafe { self.stream.free(self.address) };
        }
        if self.synchronize().is_ok() {
            // SAFETY: the stream is idle.
            unsafe { self.staged.free() };
        }
    }
}
