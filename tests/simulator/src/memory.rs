//! Device memory and pinned memory. Each allocation has pages of its own, which can be touched only
//! between the times at which streams allocate and free it, and starts out as garbage.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use crate::calls::{OUT_OF_MEMORY, count, exports};
use crate::devices::{are_linked, current};
use crate::streams::{Operation, enqueue, finish_running_kernels};
use crate::{demand, machine, setting};

const PAGE: usize = 4096;

/// Of pinned memory, only this much is garbage. Flows use little of theirs, and pages take time.
const PINNED_GARBAGE: usize = 256 << 10;

struct Allocation {
    bytes: usize,
    /// `None` for pinned memory.
    gpu: Option<usize>,
    is_live: bool,
}

#[derive(Default)]
pub struct Memory {
    /// Addresses are never reused.
    allocations: BTreeMap<usize, Allocation>,
    used: BTreeMap<usize, usize>,
    /// A GPU, and one whose pool it may use.
    peers: BTreeSet<(usize, usize)>,
}

fn capacity() -> usize {
    setting("SIM_MEMORY", 1 << 30)
}

fn protect(address: usize, bytes: usize, access: c_int) {
    let (start, bytes) = (address / PAGE * PAGE, bytes + address % PAGE);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the pages are those that `reserve` mapped for this allocation.
    let mapped = unsafe { libc::mmap(start as *mut c_void, bytes, access, flags, -1, 0) };
    demand!(mapped != libc::MAP_FAILED, "the host is out of memory");
}

impl Memory {
    /// It ends close to a page that can never be touched.
    fn reserve(&mut self, bytes: usize, gpu: Option<usize>) -> usize {
        demand!(bytes > 0, "an allocation of 0 bytes");
        let (span, flags) = (bytes.next_multiple_of(PAGE), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: this maps new pages.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), span + PAGE, libc::PROT_NONE, flags, -1, 0) };
        demand!(start != libc::MAP_FAILED, "the host is out of address space");
        let address = start as usize + span - bytes.next_multiple_of(256);
        self.allocations.insert(address, Allocation { bytes, gpu, is_live: false });
        address
    }

    pub fn allocate(&mut self, address: usize) {
        let allocation = self.allocations.get_mut(&address).expect("it was reserved");
        protect(address, allocation.bytes, libc::PROT_READ | libc::PROT_WRITE);
        let most = if allocation.gpu.is_some() { usize::MAX } else { PINNED_GARBAGE };
        // SAFETY: the pages have just been made writable.
        unsafe { (address as *mut u8).write_bytes(0xa5, allocation.bytes.min(most)) };
        allocation.is_live = true;
        count("allocated", 1);
    }

    pub fn free(&mut self, address: usize) {
        let allocation = self.allocations.get_mut(&address).filter(|it| it.is_live);
        demand!(allocation.is_some(), "{address:#x} is freed, and is not allocated");
        let Some(allocation) = allocation else { return };
        protect(address, allocation.bytes, libc::PROT_NONE);
        allocation.is_live = false;
        allocation.gpu.inspect(|gpu| *self.used.entry(*gpu).or_default() -= allocation.bytes);
        count("freed", 1);
    }

    fn find(&self, address: usize, bytes: usize) -> Option<&Allocation> {
        let (start, allocation) = self.allocations.range(..=address).next_back()?;
        (address.saturating_add(bytes) <= start + allocation.bytes).then_some(allocation)
    }

    /// Demands that the bytes are in memory of `gpu`, or with none in pinned memory.
    pub fn check(&self, address: usize, bytes: usize, gpu: Option<usize>) {
        let allocation = self.find(address, bytes).filter(|it| it.gpu == gpu);
        demand!(allocation.is_some(), "{bytes} bytes at {address:#x} are not in memory of {gpu:?}");
        demand!(
            allocation.is_some_and(|it| it.is_live),
            "{address:#x} is used while not allocated"
        );
    }

    /// Demands that a kernel on `gpu` can use what `word` points to, if it is a pointer.
    pub fn check_argument(&self, word: usize, gpu: usize) {
        let Some(allocation) = self.find(word, 0) else { return };
        let owner = allocation.gpu.unwrap_or(gpu);
        demand!(allocation.is_live, "a kernel is given {word:#x} while that is not allocated");
        demand!(
            owner == gpu || self.peers.contains(&(gpu, owner)),
            "GPU {gpu} cannot reach GPU {owner}"
        );
    }
}

/// One side of a `CUDA_MEMCPY3D_PEER`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Side {
    origin: [usize; 4],
    kind: c_int,
    host: usize,
    address: usize,
    array: usize,
    context: usize,
    pitch: usize,
    height: usize,
}

#[repr(C)]
struct BoxCopy {
    sides: [Side; 2],
    extents: [usize; 3],
}

fn copy(stream: usize, to: (usize, Option<usize>), from: (usize, Option<usize>), bytes: usize) {
    enqueue(stream, Operation::Copy { to, from, bytes });
}

// A pool's handle is one more than its GPU's number.
exports! {
    fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) {
        *total = capacity();
        *free = *total - *machine().memory.used.entry(current()).or_default();
    }

    fn cuMemPoolCreate(pool: &mut usize, properties: &[c_int; 4]) {
        demand!(matches!(properties, [1, 0, 1, _]), "a pool is of pinned device memory");
        *pool = properties[3] as usize + 1;
    }

    fn cuMemPoolSetAttribute(_pool: usize, _attribute: c_int, _value: usize) {}

    fn cuMemPoolTrimTo(_pool: usize, _bytes: usize) {
        finish_running_kernels();
    }

    fn cuMemPoolSetAccess(pool: usize, access: &[c_int; 3], entries: usize) {
        demand!(entries == 1 && matches!(access, [1, _, 3]), "only full access is simulated");
        demand!(are_linked(access[1], pool as c_int - 1), "the GPUs have no link");
        machine().memory.peers.insert((access[1] as usize, pool - 1));
    }

    fn cuMemAllocFromPoolAsync(address: &mut usize, bytes: usize, pool: usize, stream: usize) {
        let mut machine = machine();
        let used = machine.memory.used.entry(pool - 1).or_default();
        *used = used.checked_add(bytes).filter(|&used| used <= capacity()).ok_or(OUT_OF_MEMORY)?;
        *address = machine.memory.reserve(bytes, Some(pool - 1));
        drop(machine);
        enqueue(stream, Operation::Allocate(*address));
    }

    fn cuMemAllocAsync(address: &mut usize, bytes: usize, stream: usize) {
        let status = cuMemAllocFromPoolAsync(address, bytes, current() + 1, stream);
        (status == 0).then_some(()).ok_or(status)?;
    }

    fn cuMemFreeAsync(address: usize, stream: usize) {
        enqueue(stream, Operation::Free(address));
    }

    fn cuMemHostAlloc(address: &mut usize, bytes: usize, flags: c_uint) {
        demand!(flags == 3, "pinned memory that all GPUs use is portable and mapped");
        finish_running_kernels();
        let memory = &mut machine().memory;
        *address = memory.reserve(bytes, None);
        memory.allocate(*address);
    }

    fn cuMemFreeHost(address: usize) {
        finish_running_kernels();
        machine().memory.free(address);
    }

    fn cuMemsetD8Async(address: usize, value: u8, bytes: usize, stream: usize) {
        enqueue(stream, Operation::Fill { address, value, bytes });
    }

    fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        count("uploaded", bytes as u64);
        copy(stream, (to, Some(current())), (from, None), bytes);
    }

    fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        count("downloaded", bytes as u64);
        copy(stream, (to, None), (from, Some(current())), bytes);
    }

    fn cuMemcpy3DPeerAsync(request: &BoxCopy, stream: usize) {
        let BoxCopy { sides: [from, to], extents: [width, rows, depth] } = *request;
        for Side { origin, kind, pitch, height, .. } in [from, to] {
            demand!(origin == [0; 4] && kind == 2 && depth == 1, "only rows on devices are simulated");
            demand!((width..1 << 31).contains(&pitch) && height >= rows, "a pitch of {pitch} for {width}");
        }
        count("copied", (width * rows) as u64);
        enqueue(stream, Operation::Routine(Box::new(move |memory| {
            for row in 0..rows {
                let [from, to] = [from, to].map(|Side { address, pitch, context, .. }| {
                    memory.check(address + row * pitch, width, Some(context - 1));
                    (address + row * pitch) as *mut u8
                });
                // SAFETY: the memory was just checked.
                unsafe { to.copy_from(from, width) };
            }
        })));
    }

    fn cuMemcpyPeerAsync(
        to: usize, here: usize, from: usize, there: usize, bytes: usize, stream: usize
    ) {
        count("copied", bytes as u64);
        copy(stream, (to, Some(here - 1)), (from, Some(there - 1)), bytes);
    }
}
