//! The driver's graphs, with checked calls.

use std::marker::PhantomData;
use std::ptr;

use smallvec::SmallVec;

use super::{Dimensions, Function, Gpu, Raw, Stream, call, get, launch_lock, output, sys};
use crate::error::Result;

/// A node of a graph that is being built.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Node<'g>(sys::CUgraphNode, PhantomData<&'g ExecutableGraph>);

/// Where the next node goes in a graph that is being built, or in the body of a loop in one.
pub(crate) struct Cursor<'g> {
    gpu: &'g Gpu,
    graph: sys::CUgraph,
    /// The nodes that the next one follows, and then replaces here.
    pub after: Vec<Node<'g>>,
}

/// A kernel node whose arguments may be changed later.
pub(crate) struct KernelNode {
    raw: Raw<sys::CUgraphNode>,
    pub launch: Launch,
}

pub(crate) struct Launch {
    pub function: Function,
    pub dimensions: Dimensions,
    pub words: SmallVec<[u64; 4]>,
}

impl Launch {
    /// # Safety
    ///
    /// As for `Stream::launch`.
    pub unsafe fn enqueue(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { stream.launch(self.function, self.dimensions, &self.words) }
    }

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

/// The memory that a node names matters only once the graph is launched.
impl Cursor<'_> {
    /// `add` is given the graph, and the nodes to follow with their count.
    fn add(
        &mut self,
        add: impl FnOnce(sys::CUgraph, *const sys::CUgraphNode, usize) -> Result<sys::CUgraphNode>,
    ) -> Result<sys::CUgraphNode> {
        let Self { gpu, graph, ref after } = *self;
        let node = gpu.run(|| add(graph, after.as_ptr().cast(), after.len()))?;
        self.after = vec![Node(node, PhantomData)];
        Ok(node)
    }

    /// # Safety
    ///
    /// The words of `launch` are as many as its kernel takes.
    pub unsafe fn launch(&mut self, launch: Launch) -> Result<KernelNode> {
        // SAFETY: the caller's contract. The first call writes the node.
        let node = self.add(|graph, after, count| unsafe {
            let node =
                launch.describe(|it| get!(cuGraphAddKernelNode_v2(graph, after, count, it)))?;
            if launch.dimensions.is_cooperative {
                let attribute = sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
                let value = sys::CUkernelNodeAttrValue { cooperative: 1, padding: [0; _] };
                call!(cuGraphKernelNodeSetAttribute(node, attribute, &value))?;
            }
            Ok(node)
        })?;
        Ok(KernelNode { raw: Raw(node), launch })
    }

    pub fn zero(&mut self, address: u64, bytes: usize) -> Result<()> {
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
        let add = |graph, after, count| unsafe {
            get!(cuGraphAddMemsetNode(graph, after, count, &fill, context))
        };
        self.add(add).map(drop)
    }

    /// Makes the handle by which kernels decide whether one loop in this body goes on.
    pub fn condition(&self) -> Result<u64> {
        let (graph, context) = (self.graph, self.gpu.context.0);
        // SAFETY: the graph is alive, and the call writes the handle.
        self.gpu.run(|| unsafe { get!(cuGraphConditionalHandleCreate(graph, context, 0, 0)) })
    }

    /// Adds a loop, and returns a cursor in its body.
    pub fn repeat_while(&mut self, condition: u64) -> Result<Self> {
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
        let mut body = ptr::null_mut();
        // SAFETY: the graph and the nodes are alive, and the call writes the node and the body.
        self.add(|graph, after, count| unsafe {
            let node = get!(cuGraphAddNode_v2(graph, after, ptr::null(), count, &mut parameters))?;
            body = *parameters.bodies;
            Ok(node)
        })?;
        Ok(Self { gpu: self.gpu, graph: body, after: Vec::new() })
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
        let graph = gpu.run(|| unsafe { get!(cuGraphCreate(0)) })?;
        Ok(Self { gpu, graph: Raw(graph), executable: None })
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { gpu: self.gpu, graph: self.graph.0, after: Vec::new() }
    }

    fn executable(&self) -> sys::CUgraphExec {
        self.executable.expect("the graph is instantiated").0
    }

    pub fn instantiate(&mut self) -> Result<()> {
        let _launches = launch_lock();
        // SAFETY: the graph is alive, and the call writes the executable one.
        let instantiate = || unsafe { get!(cuGraphInstantiateWithFlags(self.graph.0, 0)) };
        self.executable = Some(Raw(self.gpu.run(instantiate)?));
        Ok(())
    }

    /// Gives later launches the node's new words. Inside a loop, that takes a call of `refresh` too.
    ///
    /// # Safety
    ///
    /// The node is this graph's, and only the values of its words have changed.
    pub unsafe fn update(&self, node: &KernelNode, is_in_loop: bool) -> Result<()> {
        let KernelNode { raw: Raw(node), ref launch } = *node;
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
