//! What the algorithms that take several tasks, or choose their own widths, are methods of.

use stf_core::prelude::*;
use stf_core::{Error, ErrorKind, Handle, Hierarchy, Kernel, Place, Point, Result, Work};

/// Submits whole algorithms to a flow. Each returns the handle of its last task, and like any
/// other work waits for nothing. Arrays whose sizes do not fit each other are refused at once.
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
}

impl<'a> Algorithms<'a> {
    /// They run on device 0.
    pub fn new(flow: &'a Flow) -> Self {
        Self { flow, place: None }
    }

    /// They run on `place`.
    #[must_use = "this changes nothing but the value that it returns"]
    pub fn on(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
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
