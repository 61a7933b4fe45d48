//! The machine's NUMA domains, from hwloc 2. It is loaded when first needed, so no build needs it.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;

use crate::error::{Error, ErrorKind, Result, bail};

/// Their numbers stand for the layout of `Object`.
const FILES: [&str; 3] = ["libhwloc.so.15", "libhwloc.15.dylib", "libhwloc-15.dll"];

const DEPTH_OF_NUMA_NODES: c_int = -3;
const OF_PROCESS: c_int = 1;
const OF_THREAD: c_int = 2;

type Raw = *mut c_void;

/// The start of a `hwloc_obj`.
#[repr(C)]
struct Object {
    _other_fields: [usize; 23],
    cpuset: Raw,
}

pub(crate) struct Topology {
    library: Library,
    raw: Raw,
    /// For each domain, those that the process may use. None is empty, and no two share a core.
    pub cores: Vec<Vec<u32>>,
}

// SAFETY: a loaded topology may be read from any number of threads.
unsafe impl Send for Topology {}
// SAFETY: as above.
unsafe impl Sync for Topology {}

macro_rules! call {
    ($topology:expr, $function:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let function = $topology.library.get::<unsafe extern "C" fn($($type),*) -> $result>(
            stringify!($function),
        );
        function.map_err(|error| Error::new(ErrorKind::Config, error.to_string()))?($($argument),*)
    }};
}

impl Topology {
    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Topology>> = OnceLock::new();
        LOADED.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        // SAFETY: this runs the initialisers of the system's hwloc, if there is one.
        let Some(library) = FILES.iter().find_map(|&file| unsafe { Library::new(file) }.ok())
        else {
            bail!(Config, "NUMA domains need hwloc 2 ({}), which was not found", FILES[0]);
        };
        let mut this = Self { library, raw: ptr::null_mut(), cores: Vec::new() };
        // SAFETY: the calls and their types follow hwloc's manual.
        unsafe {
            if call!(this, hwloc_topology_init(&raw mut this.raw => *mut Raw) -> c_int) != 0
                || call!(this, hwloc_topology_load(this.raw => Raw) -> c_int) != 0
            {
                bail!(Config, "hwloc cannot read this machine's topology");
            }
            let set = call!(this, hwloc_bitmap_alloc() -> Raw);
            let is_known = !set.is_null()
                && call!(this, hwloc_get_cpubind(this.raw => Raw, set => Raw, OF_PROCESS => c_int) -> c_int)
                    == 0;
            let allowed = is_known.then(|| this.members(set)).transpose()?;
            call!(this, hwloc_bitmap_free(set => Raw) -> ());
            for index in 0.. {
                let node = call!(this, hwloc_get_obj_by_depth(
                    this.raw => Raw, DEPTH_OF_NUMA_NODES => c_int, index => c_uint
                ) -> *const Object);
                let Some(node) = node.as_ref() else { break };
                let mut cores = this.members(node.cpuset)?;
                cores.retain(|core| allowed.as_ref().is_none_or(|all| all.contains(core)));
                // A second kind of memory beside the same cores is a node too.
                cores.retain(|core| !this.cores.iter().any(|known| known.contains(core)));
                this.cores.extend((!cores.is_empty()).then_some(cores));
            }
        }
        if this.cores.is_empty() {
            bail!(Config, "hwloc finds no NUMA domain with a core that this process may use");
        }
        Ok(this)
    }

    /// # Safety
    ///
    /// `set` is a bitmap of hwloc's, and finite.
    unsafe fn members(&self, set: Raw) -> Result<Vec<u32>> {
        let (mut all, mut last) = (Vec::new(), -1);
        loop {
            // SAFETY: the caller's contract.
            last = unsafe { call!(self, hwloc_bitmap_next(set => Raw, last => c_int) -> c_int) };
            let Ok(core) = u32::try_from(last) else { return Ok(all) };
            all.push(core);
        }
    }

    /// Keeps the calling thread on those cores.
    pub fn pin(&self, cores: &[Vec<u32>]) -> Result<()> {
        // SAFETY: the calls and their types follow hwloc's manual.
        unsafe {
            let set = call!(self, hwloc_bitmap_alloc() -> Raw);
            let mut is_pinned = !set.is_null();
            for &core in cores.iter().flatten() {
                is_pinned = is_pinned
                    && call!(self, hwloc_bitmap_set(set => Raw, core => c_uint) -> c_int) == 0;
            }
            is_pinned = is_pinned
                && call!(self, hwloc_set_cpubind(self.raw => Raw, set => Raw, OF_THREAD => c_int) -> c_int)
                    == 0;
            call!(self, hwloc_bitmap_free(set => Raw) -> ());
            if !is_pinned {
                bail!(Resources, "the system refuses to pin a thread to the cores {cores:?}");
            }
        }
        Ok(())
    }
}
