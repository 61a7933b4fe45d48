//! What a plan asks a back end to make one task of.

use std::sync::Arc;

use crate::data::{AccessList, Datum};
use crate::graph::{Item, Name, Use};
use crate::task::{DeviceTask, TaskDesc};

/// Tasks and loops on one device, which name their data by slot.
pub(crate) struct Joining<'a> {
    pub name: Name,
    pub device: usize,
    pub items: Vec<Item<Arc<dyn DeviceTask>>>,
    /// They sum up those of the items, but for the overlaid ones, and are the accesses of the result.
    pub uses: &'a [Use],
    pub fused: &'a [Fused],
    pub overlaid: Vec<Overlaid>,
}

/// A temporary that has no memory of its own.
pub(crate) struct Overlaid {
    pub slot: u32,
    pub datum: Arc<Datum>,
    /// The slot whose memory it has, or `None` if it is only ever in registers. Those that share one memory
    /// are not in use at the same time, in the order of the items.
    pub owner: Option<u32>,
}

/// `parallel_for`s over the same points, of which none can fail and at most one has reductions. They use
/// an array that any of them writes only at a point's own element.
pub(crate) struct Fusion<'a> {
    pub tasks: Vec<(&'a TaskDesc<'static>, AccessList<'a>)>,
    /// The arrays that no other task needs the contents of.
    pub temporaries: Vec<&'a Datum>,
}

/// The kernel for a `Fusion` of consecutive items.
pub(crate) struct Fused {
    pub tasks: Vec<usize>,
    pub body: Arc<dyn DeviceTask>,
    /// Each of its accesses, by its position among those of all the tasks.
    pub accesses: Vec<usize>,
}
