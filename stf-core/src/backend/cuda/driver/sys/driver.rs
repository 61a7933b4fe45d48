//! What is used of `cuda.h`.

use std::ffi::{c_char, c_int, c_uint, c_void};

#[cfg(test)]
mod reference {
    // Drivers before CUDA 12.8 lack the second version, which is the only one that cudarc has.
    pub use cudarc::driver::sys::{cuEventElapsedTime_v2 as cuEventElapsedTime, *};
}

pub type CUdevice = c_int;
pub type CUcontext = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUfunction = *mut c_void;
pub type CUgraph = *mut c_void;
pub type CUgraphExec = *mut c_void;
pub type CUgraphNode = *mut c_void;
pub type CUmemoryPool = *mut c_void;
pub type CUmodule = *mut c_void;
pub type CUstream = *mut c_void;

constants! {
    CUDA_SUCCESS: c_int = 0, in CUresult;
    CUDA_ERROR_OUT_OF_MEMORY: c_int = 2, in CUresult;
    CUDA_ERROR_STUB_LIBRARY: c_int = 34, in CUresult;
    CUDA_ERROR_NO_DEVICE: c_int = 100, in CUresult;
    CUDA_ERROR_PEER_ACCESS_UNSUPPORTED: c_int = 217, in CUresult;
    CUDA_ERROR_NOT_READY: c_int = 600, in CUresult;
    CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED: c_int = 704, in CUresult;
    CUDA_ERROR_TOO_MANY_PEERS: c_int = 711, in CUresult;
    CUDA_ERROR_NOT_SUPPORTED: c_int = 801, in CUresult;

    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 16, in CUdevice_attribute;
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_int = 75, in CUdevice_attribute;
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_int = 76, in CUdevice_attribute;
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: c_int = 97, in CUdevice_attribute;
    CU_DEVICE_ATTRIBUTE_MPS_ENABLED: c_int = 133, in CUdevice_attribute;
    CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED: c_int = 3, in CUdevice_P2PAttribute;
    CU_LIMIT_STACK_SIZE: c_int = 0, in CUlimit;
    CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: c_int = 3, in CUfunction_attribute;
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8, in CUfunction_attribute;

    CU_STREAM_NON_BLOCKING: c_uint = 1, in CUstream_flags;
    CU_EVENT_BLOCKING_SYNC: c_uint = 1, in CUevent_flags;
    CU_EVENT_DISABLE_TIMING: c_uint = 2, in CUevent_flags;

    CU_MEMHOSTALLOC_PORTABLE: c_uint = 1, in;
    CU_MEMHOSTALLOC_DEVICEMAP: c_uint = 2, in;
    CU_MEMORYTYPE_DEVICE: c_int = 2, in CUmemorytype;
    CU_MEM_ALLOCATION_TYPE_PINNED: c_int = 1, in CUmemAllocationType;
    CU_MEM_LOCATION_TYPE_DEVICE: c_int = 1, in CUmemLocationType;
    CU_MEM_ACCESS_FLAGS_PROT_NONE: c_int = 0, in CUmemAccess_flags;
    CU_MEM_ACCESS_FLAGS_PROT_READWRITE: c_int = 3, in CUmemAccess_flags;
    CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: c_int = 4, in CUmemPool_attribute;
    CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: c_int = 5, in CUmemPool_attribute;
    CU_MEMPOOL_ATTR_USED_MEM_CURRENT: c_int = 7, in CUmemPool_attribute;

    CU_LAUNCH_ATTRIBUTE_COOPERATIVE: c_int = 2, in CUlaunchAttributeID;
    CU_GRAPH_NODE_TYPE_CONDITIONAL: c_int = 13, in CUgraphNodeType;
    CU_GRAPH_COND_TYPE_WHILE: c_int = 1, in CUgraphConditionalNodeType;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUmemLocation {
    pub kind: c_int,
    pub id: c_int,
}

#[repr(C)]
pub struct CUmemAccessDesc {
    pub location: CUmemLocation,
    pub flags: c_int,
}

#[repr(C)]
pub struct CUmemPoolProps {
    pub allocation_type: c_int,
    pub handle_types: c_int,
    pub location: CUmemLocation,
    pub defaults: [u64; 9],
}

/// The fields that `CUDA_MEMCPY3D_PEER` has once for the source and once for the destination.
#[repr(C)]
pub struct CopySide {
    pub origin: [usize; 4],
    pub memory_type: c_int,
    pub host: usize,
    pub device: u64,
    pub array: usize,
    pub context: CUcontext,
    pub pitch: usize,
    pub height: usize,
}

#[repr(C)]
pub struct CUDA_MEMCPY3D_PEER {
    pub source: CopySide,
    pub destination: CopySide,
    /// The width in bytes, the height and the depth.
    pub extents: [usize; 3],
}

#[repr(C)]
pub struct CUDA_KERNEL_NODE_PARAMS {
    pub function: CUfunction,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub parameters: *mut *mut c_void,
    pub defaults: [usize; 3],
}

#[repr(C)]
pub struct CUDA_MEMSET_NODE_PARAMS {
    pub address: u64,
    pub pitch: usize,
    pub value: c_uint,
    pub element_bytes: c_uint,
    pub width: usize,
    pub height: usize,
}

/// The union, as it is for `CU_LAUNCH_ATTRIBUTE_COOPERATIVE`.
#[repr(C, align(8))]
pub struct CUkernelNodeAttrValue {
    pub cooperative: c_int,
    pub padding: [c_int; 15],
}

/// The struct, as it is for a conditional node.
#[repr(C)]
pub struct CUgraphNodeParams {
    pub node_type: c_int,
    pub reserved: [c_int; 3],
    pub condition: u64,
    pub condition_type: c_int,
    pub body_count: c_uint,
    /// The driver sets it.
    pub bodies: *mut CUgraph,
    pub context: CUcontext,
    pub padding: [u64; 26],
}

pub type CUgraphExecUpdateResultInfo = [usize; 3];

functions! {
    Driver, CUDA_ERROR_NOT_SUPPORTED;

    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuGetErrorName(error: c_int, name: *mut *const c_char);
    fn cuGetErrorString(error: c_int, text: *mut *const c_char);

    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, bytes: c_int, device: CUdevice);
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: CUdevice);
    fn cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice);
    fn cuDeviceGetP2PAttribute(value: *mut c_int, attribute: c_int, from: CUdevice, to: CUdevice);

    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuCtxPushCurrent_v2(context: CUcontext);
    fn cuCtxPopCurrent_v2(context: *mut CUcontext);
    fn cuCtxGetLimit(value: *mut usize, limit: c_int);
    fn cuCtxSetLimit(limit: c_int, value: usize);
    fn cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    fn cuCtxDisablePeerAccess(peer: CUcontext);

    fn cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    fn cuStreamDestroy_v2(stream: CUstream);
    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    fn cuEventDestroy_v2(event: CUevent);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuEventQuery(event: CUevent);
    fn cuEventSynchronize(event: CUevent);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemFreeHost(address: *mut c_void);
    fn cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    fn cuMemPoolGetAttribute(pool: CUmemoryPool, attribute: c_int, value: *mut u64);
    fn cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: c_int, value: *const u64);
    fn cuMemPoolSetAccess(pool: CUmemoryPool, accesses: *const CUmemAccessDesc, count: usize);
    fn cuMemPoolTrimTo(pool: CUmemoryPool, bytes: usize);
    fn cuMemAllocFromPoolAsync(
        address: *mut u64, bytes: usize, pool: CUmemoryPool, stream: CUstream
    );
    fn cuMemFreeAsync(address: u64, stream: CUstream);
    fn cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: CUstream);
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: CUstream);
    fn cuMemcpyPeerAsync(
        to: u64, to_context: CUcontext, from: u64, from_context: CUcontext, bytes: usize,
        stream: CUstream
    );
    fn cuMemcpy3DPeerAsync(copy: *const CUDA_MEMCPY3D_PEER, stream: CUstream);

    fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    fn cuModuleUnload(module: CUmodule);
    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuFuncGetAttribute(value: *mut c_int, attribute: c_int, function: CUfunction);
    fn cuFuncSetAttribute(function: CUfunction, attribute: c_int, value: c_int);
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: CUfunction, threads: c_int, shared_bytes: usize
    );
    fn cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
        block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream,
        parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    fn cuLaunchCooperativeKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
        block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream,
        parameters: *mut *mut c_void
    );

    fn cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    fn cuGraphDestroy(graph: CUgraph);
    fn cuGraphAddKernelNode_v2(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        kernel: *const CUDA_KERNEL_NODE_PARAMS
    );
    fn cuGraphAddMemsetNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        fill: *const CUDA_MEMSET_NODE_PARAMS, context: CUcontext
    );
    fn cuGraphAddNode_v2(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, edges: *const c_void,
        count: usize, parameters: *mut CUgraphNodeParams
    );
    fn cuGraphConditionalHandleCreate(
        handle: *mut u64, graph: CUgraph, context: CUcontext, default: c_uint, flags: c_uint
    );
    fn cuGraphKernelNodeSetAttribute(
        node: CUgraphNode, attribute: c_int, value: *const CUkernelNodeAttrValue
    );
    fn cuGraphKernelNodeSetParams_v2(node: CUgraphNode, kernel: *const CUDA_KERNEL_NODE_PARAMS);
    fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    fn cuGraphExecDestroy(executable: CUgraphExec);
    fn cuGraphExecKernelNodeSetParams_v2(
        executable: CUgraphExec, node: CUgraphNode, kernel: *const CUDA_KERNEL_NODE_PARAMS
    );
    fn cuGraphExecUpdate_v2(
        executable: CUgraphExec, graph: CUgraph, result: *mut CUgraphExecUpdateResultInfo
    );
    fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
}

#[test]
fn structs_have_cudarcs_layouts() {
    use std::alloc::Layout;
    use std::mem::offset_of;

    macro_rules! compare {
        ($($name:ident { $($($own:ident).+ = $($theirs:ident).+),* })*) => {$(
            assert_eq!(Layout::new::<$name>(), Layout::new::<reference::$name>(), stringify!($name));
            $(assert_eq!(
                offset_of!($name, $($own).+),
                offset_of!(reference::$name, $($theirs).+),
                stringify!($($own).+)
            );)*
        )*};
    }
    compare! {
        CUmemAccessDesc { location.kind = location.type_, location.id = location.id, flags = flags }
        CUmemPoolProps { allocation_type = allocType, handle_types = handleTypes, location = location }
        CUDA_MEMCPY3D_PEER {
            source.memory_type = srcMemoryType, source.device = srcDevice,
            source.context = srcContext, source.pitch = srcPitch, source.height = srcHeight,
            destination = dstXInBytes, destination.height = dstHeight, extents = WidthInBytes
        }
        CUDA_KERNEL_NODE_PARAMS {
            function = func, grid = gridDimX, block = blockDimX, shared_bytes = sharedMemBytes,
            parameters = kernelParams
        }
        CUDA_MEMSET_NODE_PARAMS {
            address = dst, pitch = pitch, value = value, element_bytes = elementSize, width = width,
            height = height
        }
        CUkernelNodeAttrValue { cooperative = cooperative }
        CUgraphNodeParams {
            node_type = type_, condition = __bindgen_anon_1.conditional.handle,
            condition_type = __bindgen_anon_1.conditional.type_,
            body_count = __bindgen_anon_1.conditional.size,
            bodies = __bindgen_anon_1.conditional.phGraph_out,
            context = __bindgen_anon_1.conditional.ctx
        }
        CUgraphExecUpdateResultInfo {}
    }
}
