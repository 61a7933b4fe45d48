//! The driver's graphs, with checked calls.

use std::marker::PhantomData;
use std::ptr;

use super::{Dimensions, Function, Gpu, Raw, Stream, call, launch_lock, output, sys};
use crate::error::Result;

/// A node of a graph that is being built.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Node<'g>(sys::CUgraphNode, PhantomData<Body<'g>>);

/// A graph that is being built, or the body of a loop in one.
#[derive(Clone, Copy)]
pub(crate) struct Body<'g> {
    gpu: &'g Gpu,
    raw: sys::CUgraph,
}

/// A kernel node whose arguments may be changed later.
pub(crate) struct KernelNode {
    raw: Raw<sys::CUgraphNode>,
    pub launch: Launch,
    pub is_in_loop: bool,
}

impl KernelNode {
    pub fn new(node: Node<'_>, launch: Launch, is_in_loop: bool) -> Self {
        Self { raw: Raw(node.0), launch, is_in_loop }
    }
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
            block,
            shared_bytes,
            parameters: parameters.as_mut_ptr(),
            defaults: [0; _],
        })
    }
}

/// Each new node follows the nodes `after`, which the driver refuses unless they are of this body.
/// The memory that a node names matters only once the graph is launched.
impl<'g> Body<'g> {
    /// # Safety
    ///
    /// The words of `launch` are as many as its kernel takes.
    pub unsafe fn launch(self, after: &[Node<'g>], launch: &Launch) -> Result<Node<'g>> {
        let (graph, count, after) = (self.raw, after.len(), after.as_ptr().cast());
        // SAFETY: the caller's contract. The first call writes the node.
        let node = self.gpu.run(|| unsafe {
            let node = launch.describe(|it| {
                output(|node| call!(cuGraphAddKernelNode_v2(node, graph, after, count, it)))
            })?;
            if launch.dimensions.is_cooperative {
                let attribute = sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
                let value = sys::CUkernelNodeAttrValue { cooperative: 1, padding: [0; _] };
                call!(cuGraphKernelNodeSetAttribute(node, attribute, &value))?;
            }
            Ok(node)
        })?;
        Ok(Node(node, PhantomData))
    }

    pub fn zero(self, after: &[Node<'g>], address: u64, bytes: usize) -> Result<Node<'g>> {
        let (graph, count, after) = (self.raw, after.len(), after.as_ptr().cast());
        let context = self.gpu.context.0;
        let fill = sys::CUDA_MEMSET_NODE_PARAMS {
            address,
            pitch: bytes,
            value: 0,
            element_bytes: 1,
            width: bytes,
            height: 1,
        };
        // SAFETY: the graph and the nodes are alive, and the call writes the node.
        let node = self.gpu.run(|| unsafe {
            output(|node| call!(cuGraphAddMemsetNode(node, graph, after, count, &fill, context)))
        })?;
        Ok(Node(node, PhantomData))
    }

    /// Makes the handle by which kernels decide whether one loop in this body goes on.
    pub fn condition(self) -> Result<u64> {
        let (graph, context) = (self.raw, self.gpu.context.0);
        // SAFETY: the graph is alive, and the call writes the handle.
        self.gpu.run(|| unsafe {
            output(|it| call!(cuGraphConditionalHandleCreate(it, graph, context, 0, 0)))
        })
    }

    pub fn repeat_while(self, after: &[Node<'g>], condition: u64) -> Result<(Node<'g>, Self)> {
        let (graph, count, after) = (self.raw, after.len(), after.as_ptr().cast());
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
        // SAFETY: the graph and the nodes are alive, and the call writes the node and the body.
        let (node, body) = self.gpu.run(|| unsafe {
            let node = output(|node| {
                call!(cuGraphAddNode_v2(node, graph, after, ptr::null(), count, &mut parameters))
            })?;
            Ok((node, *parameters.bodies))
        })?;
        Ok((Node(node, PhantomData), Self { raw: body, ..self }))
    }
}

/// A graph, and once it is instantiated its executable form.
pub(crate) struct ExecutableGraph {
    gpu: &'static Gpu,
    graph: Raw<sys::CUgraph>,
    executable: Option<Raw<sys::CUgraphExec>>,
}

impl ExecutableGraph {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        // SAFETY: the call writes the graph.
        let graph = gpu.run(|| unsafe { output(|graph| call!(cuGraphCreate(graph, 0))) })?;
        Ok(Self { gpu, graph: Raw(graph), executable: None })
    }

    pub fn body(&self) -> Body<'_> {
        Body { gpu: self.gpu, raw: self.graph.0 }
    }

    fn executable(&self) -> sys::CUgraphExec {
        self.executable.expect("the graph is instantiated").0
    }

    pub fn instantiate(&mut self) -> Result<()> {
        let _launches = launch_lock();
        let graph = self.graph.0;
        // SAFETY: the graph is alive, and the call writes the executable one.
        let executable = self
            .gpu
            .run(|| unsafe { output(|it| call!(cuGraphInstantiateWithFlags(it, graph, 0))) })?;
        self.executable = Some(Raw(executable));
        Ok(())
    }

    /// Gives later launches the node's new words. Inside a loop, that takes a call of `refresh` too.
    ///
    /// # Safety
    ///
    /// The node is this graph's, and only the values of its words have changed.
    pub unsafe fn update(&self, node: &KernelNode) -> Result<()> {
        let KernelNode { raw: Raw(node), ref launch, is_in_loop } = *node;
        let executable = self.executable();
        // SAFETY: the caller's contract.
        self.gpu.run(|| unsafe {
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
        let (executable, graph) = (self.executable(), self.graph.0);
        // SAFETY: both are alive, and the call writes its findings.
        self.gpu.run(|| unsafe {
            output(|findings| call!(cuGraphExecUpdate_v2(executable, graph, findings))).map(drop)
        })
    }

    /// # Safety
    ///
    /// The memory that the nodes name is theirs when the stream gets there.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's contract.
        self.gpu.run(|| unsafe { call!(cuGraphLaunch(self.executable(), stream.raw.0)) })
    }
}

impl Drop for ExecutableGraph {
    fn drop(&mut self) {
        let _launches = launch_lock();
        // SAFETY: neither is used again, and the driver lets launches finish.
        _ = self.gpu.run(|| unsafe {
            let executable = self.executable.map_or(Ok(()), |it| call!(cuGraphExecDestroy(it.0)));
            call!(cuGraphDestroy(self.graph.0)).and(executable)
        });
    }
}
