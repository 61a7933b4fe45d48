//! The driver's graphs, with checked calls.

use std::ptr;

use super::cooperation::launch_lock;
use super::gpu::Gpu;
use super::module::Function;
use super::stream::{Dimensions, Raw, Stream, call, output};
use super::sys;
use crate::error::Result;

pub(crate) type Node = sys::CUgraphNode;

/// A graph, or the body of a loop in one.
#[derive(Clone, Copy)]
pub(crate) struct Body {
    gpu: &'static Gpu,
    raw: Raw<sys::CUgraph>,
}

pub(crate) struct Launch {
    pub function: Function,
    pub dimensions: Dimensions,
    pub words: Vec<u64>,
}

impl Launch {
    /// The driver copies the words during `call`.
    fn describe<R>(&self, call: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> R) -> R {
        let Dimensions { grid, block, shared_bytes, .. } = self.dimensions;
        let mut parameters = [self.words.as_ptr().cast_mut().cast()];
        call(&sys::CUDA_KERNEL_NODE_PARAMS {
            function: self.function.raw.0,
            grid,
            block: [block[0], block[1], 1],
            shared_bytes,
            parameters: parameters.as_mut_ptr(),
            defaults: [0; _],
        })
    }
}

/// In each of these, the graph is alive, and `after` are distinct nodes of this body. The memory
/// that a node names matters only once the graph is launched.
impl Body {
    pub unsafe fn launch(self, after: &[Node], launch: &Launch) -> Result<Node> {
        let (graph, count, after) = (self.raw.0, after.len(), after.as_ptr());
        // SAFETY: the caller's contract. The first call writes the node.
        self.gpu.run(|| unsafe {
            let node = launch.describe(|it| {
                output(|node| call!(cuGraphAddKernelNode_v2(node, graph, after, count, it)))
            })?;
            if launch.dimensions.is_cooperative {
                let attribute = sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
                let value = sys::CUkernelNodeAttrValue { cooperative: 1, padding: [0; _] };
                call!(cuGraphKernelNodeSetAttribute(node, attribute, &value))?;
            }
            Ok(node)
        })
    }

    pub unsafe fn zero(self, after: &[Node], address: u64, bytes: usize) -> Result<Node> {
        let (graph, count, after, context) =
            (self.raw.0, after.len(), after.as_ptr(), self.gpu.context.0);
        let fill = sys::CUDA_MEMSET_NODE_PARAMS {
            address,
            pitch: bytes,
            value: 0,
            element_bytes: 1,
            width: bytes,
            height: 1,
        };
        // SAFETY: the caller's contract, and the call writes the node.
        self.gpu.run(|| unsafe {
            output(|node| call!(cuGraphAddMemsetNode(node, graph, after, count, &fill, context)))
        })
    }

    /// For one loop in this body.
    pub unsafe fn condition(self) -> Result<u64> {
        let (graph, context) = (self.raw.0, self.gpu.context.0);
        // SAFETY: the caller's contract, and the call writes the handle.
        self.gpu.run(|| unsafe {
            output(|it| call!(cuGraphConditionalHandleCreate(it, graph, context, 0, 0)))
        })
    }

    pub unsafe fn repeat_while(self, after: &[Node], condition: u64) -> Result<(Node, Self)> {
        let (graph, count, after) = (self.raw.0, after.len(), after.as_ptr());
        let mut parameters = sys::CUgraphNodeParams {
            node_type: sys::CU_GRAPH_NODE_TYPE_CONDITIONAL,
            reserved: [0; _],
            condition,
            condition_type: sys::CU_GRAPH_COND_TYPE_WHILE,
            body_count: 1,
            bodies: ptr::null_mut(),
            context: self.gpu.context.0,
            padding: [0; _],
        };
        // SAFETY: the caller's contract, and the call writes the node and the body.
        let (node, body) = self.gpu.run(|| unsafe {
            let node = output(|node| {
                call!(cuGraphAddNode_v2(node, graph, after, ptr::null(), count, &mut parameters))
            })?;
            Ok((node, *parameters.bodies))
        })?;
        Ok((node, Self { raw: Raw(body), ..self }))
    }
}

/// A graph, and once it is complete its executable form.
pub(crate) struct ExecutableGraph {
    pub body: Body,
    executable: Option<Raw<sys::CUgraphExec>>,
}

impl ExecutableGraph {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        // SAFETY: the call writes the graph.
        let graph = gpu.run(|| unsafe { output(|graph| call!(cuGraphCreate(graph, 0))) })?;
        Ok(Self { body: Body { gpu, raw: Raw(graph) }, executable: None })
    }

    fn executable(&self) -> sys::CUgraphExec {
        self.executable.expect("the graph is complete").0
    }

    pub fn complete(&mut self) -> Result<()> {
        let (_launches, graph) = (launch_lock(), self.body.raw.0);
        // SAFETY: the graph is alive, and the call writes the executable one.
        let executable = self
            .body
            .gpu
            .run(|| unsafe { output(|it| call!(cuGraphInstantiateWithFlags(it, graph, 0))) })?;
        self.executable = Some(Raw(executable));
        Ok(())
    }

    /// Changes later launches. For a node inside a loop, that takes a call of `refresh` too.
    ///
    /// # Safety
    ///
    /// The node is this graph's, and was made with the same but for its words.
    pub unsafe fn change(&self, node: Node, launch: &Launch, is_in_loop: bool) -> Result<()> {
        let executable = self.executable();
        // SAFETY: the caller's contract.
        self.body.gpu.run(|| unsafe {
            launch.describe(|it| {
                call!(cuGraphKernelNodeSetParams_v2(node, it))?;
                if is_in_loop {
                    return Ok(());
                }
                call!(cuGraphExecKernelNodeSetParams_v2(executable, node, it))
            })
        })
    }

    pub fn refresh(&self) -> Result<()> {
        let (executable, graph) = (self.executable(), self.body.raw.0);
        // SAFETY: both are alive, and the call writes its findings.
        self.body.gpu.run(|| unsafe {
            output(|findings| call!(cuGraphExecUpdate_v2(executable, graph, findings))).map(drop)
        })
    }

    /// # Safety
    ///
    /// The memory that the nodes name is theirs when the stream gets there.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's contract.
        self.body.gpu.run(|| unsafe { call!(cuGraphLaunch(self.executable(), stream.raw.0)) })
    }
}

impl Drop for ExecutableGraph {
    fn drop(&mut self) {
        let _launches = launch_lock();
        // SAFETY: neither is used again, and the driver lets launches finish.
        _ = self.body.gpu.run(|| unsafe {
            let executable = self.executable.map_or(Ok(()), |it| call!(cuGraphExecDestroy(it.0)));
            call!(cuGraphDestroy(self.body.raw.0)).and(executable)
        });
    }
}
