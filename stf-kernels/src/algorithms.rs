//! What the algorithms that take several tasks, or choose their own widths, are methods of.

use stf_core::prelude::*;
use stf_core::{
    Accesses, Error, ErrorKind, Handle, Hierarchy, Kernel, Layout, Parallel, Result, Views, Work,
    Workers,
};

/// The bodies for the CPU keep hundreds of elements on a stack of a fixed size. A kernel's stack is
/// sized for its elements, so larger ones are left to the kernels.
const MAX_CPU_ELEMENT_BYTES: usize = 256;

/// Submits ready-made algorithms to a flow: sorts, scans, histograms, matrix products and others.
///
/// Each method submits one or more tasks, and returns the handle of the last without waiting.
/// Arrays whose sizes do not fit each other are refused at once.
///
/// An algorithm runs as kernels on a GPU, and as a [parallel task](Task::parallel) where the flow
/// [prefers that](Flow::prefers_cpu_body). Both give the same results.
///
/// ```
/// use stf_core::prelude::*;
/// use stf_kernels::Algorithms;
///
/// let flow = Flow::new()?;
/// let algorithms = Algorithms::new(&flow).on(flow.all_devices());
/// let (x, sums) = (flow.data(vec![3, -1, 2]), flow.unwritten([3]));
/// algorithms.sort(&x)?;
/// algorithms.inclusive_scan::<op::Add, _>(&x, &sums)?;
/// assert_eq!(flow.take(sums)?, [-1, 1, 4]);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Algorithms<'a> {
    pub(crate) flow: &'a Flow,
    place: Option<Place>,
    is_kernels_only: bool,
}

impl<'a> Algorithms<'a> {
    /// Returns the algorithms for `flow`. They run on device 0, or where the flow's policy says.
    pub fn new(flow: &'a Flow) -> Self {
        Self { flow, place: None, is_kernels_only: false }
    }

    /// Makes the algorithms run on `place`.
    #[must_use = "this changes nothing but the value that it returns"]
    pub fn on(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    /// Makes the algorithms run as kernels even on the CPU. That is slower, and serves to test what
    /// a GPU would run.
    #[must_use = "this changes nothing but the value that it returns"]
    pub fn kernels_only(self) -> Self {
        Self { is_kernels_only: true, ..self }
    }

    /// Whether an algorithm on elements of type `T` is to use its body for the CPU.
    pub(crate) fn has_cpu_body<T>(&self) -> bool {
        size_of::<T>() <= MAX_CPU_ELEMENT_BYTES
            && !self.is_kernels_only
            && self.flow.prefers_cpu_body(self.place)
    }

    #[track_caller]
    pub(crate) fn submit<A: Accesses, F>(&self, task: Task<A, Parallel<F>>) -> Result<Handle>
    where
        F: for<'v> Fn(&Workers<'_>, Views<'v, A>) + Send + 'static,
    {
        self.flow.submit_parallel(self.place.into_iter().fold(task, Task::on))
    }

    fn placed<K: Kernel>(&self, work: Work<K>) -> Work<K> {
        self.place.iter().cloned().fold(work, Work::on)
    }

    #[track_caller]
    pub(crate) fn parallel_for<K: Kernel<Thread = Point<N>>, const N: usize>(
        &self,
        shape: Shape<N>,
        work: Work<K>,
    ) -> Result<Handle> {
        self.flow.parallel_for(shape, self.placed(work))
    }

    #[track_caller]
    pub(crate) fn launch<K: Kernel<Thread: Hierarchy>, const N: usize>(
        &self,
        blocks: [usize; N],
        work: Work<K>,
    ) -> Result<Handle> {
        self.flow.launch(self.placed(work).widths(blocks))
    }
}

/// `data` as a kernel would see it.
pub(crate) fn row_major<T: Element, const N: usize>(data: &Data<T, N>) -> Result<Data<T, N>> {
    match data.layout() {
        Layout::RowMajor => Ok(data.clone()),
        _ => data.in_layout(Layout::RowMajor),
    }
}

pub(crate) fn require_extents<T: Element, const N: usize>(
    algorithm: &str,
    data: &Data<T, N>,
    expected: [usize; N],
) -> Result<()> {
    let found = data.shape().extents();
    if found == expected {
        return Ok(());
    }
    let message = format!(
        "`{algorithm}` needs `{}` to have the extents {expected:?}, not {found:?}",
        data.name()
    );
    Err(Error::new(ErrorKind::Shape, message))
}
