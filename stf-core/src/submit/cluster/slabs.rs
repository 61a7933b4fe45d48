//! Running the inside of a band while its halo travels.
//!
//! A halo arrives in parcels, and only the copies from those into the band have to wait for it. The inside
//! is submitted before those copies and the edges after them, so the usual rule orders all three.
//! The messages are the same either way, so each rank decides for itself.

use smallvec::smallvec;

use super::bands::Arrival;
use super::{OwnTasks, Round};
use crate::data::{Access, AccessList, Mode};
use crate::error::Result;
use crate::hierarchy::Band;
use crate::task::{ArgShare, GPU_INSIDE_COST, Op, Origin, Slabs, TaskDesc};
use crate::timeline::{Position, Role};

/// The operations of an inside that take longer on the CPU than two more tasks do.
const CPU_INSIDE_COST: usize = 1 << 17;

impl Round<'_> {
    /// Submits a task that runs here, and the copies of the rows that are arriving for it. `own` are its
    /// `accesses`, with this rank's bands in place of their arrays.
    pub(super) fn sink_with_halos(
        &self,
        task: &mut TaskDesc<'_>,
        [accesses, own]: [&[Access]; 2],
        shares: &[ArgShare],
        arrivals: Vec<Arrival>,
    ) -> Result<OwnTasks> {
        let slabs = (!arrivals.is_empty()).then(|| self.slabs(task, shares)).flatten();
        let Some(Slabs { inside, edges }) = slabs else {
            arrivals.into_iter().try_for_each(|it| self.unpack(it))?;
            return Ok(smallvec![self.sink(task, own)?]);
        };
        let lowered = |points, role| {
            let mut slab = TaskDesc { origin: Origin::Slab(role), ..task.to_owned() };
            // The time that a placement policy learns is the inside's.
            slab.details_mut().meter.take_if(|_| role == Role::Share);
            self.runtime.lower_again(&mut slab, accesses, |it| *it = points).map(|()| slab)
        };
        // The recorded graph has the whole task, after one copy for each arrival.
        let position = self.runtime.with_recorder(|it| (it.tasks() + arrivals.len()) as u32);
        let mut inside = lowered(inside, Role::Task(position.map(Position)))?;
        let mut submitted: OwnTasks = smallvec![self.sink(&mut inside, own)?];
        arrivals.into_iter().try_for_each(|it| self.unpack(it))?;
        self.runtime.with_recorder(|it| it.record(task.label.name.clone(), task.action(), own));

        // An edge keeps what the inside has written, and its poison too.
        let mut updates = AccessList::copy_of(own);
        updates.0.iter_mut().filter(|it| it.mode.writes()).for_each(|it| it.mode = Mode::ReadWrite);
        for edge in edges {
            submitted.push(self.sink(&mut lowered(edge, Role::Share)?, &updates)?);
        }
        Ok(submitted)
    }

    /// A kernel that may fail stays whole, so that its first failing point is found. So does one in
    /// check mode, which follows what each task writes.
    fn slabs(&self, task: &TaskDesc<'_>, shares: &[ArgShare]) -> Option<Slabs> {
        let Op::ParallelFor(_, points) = &task.op else { return None };
        let halos = task.details.as_ref()?.halos.as_ref();
        let halos = halos.filter(|it| !it.may_fail && !self.runtime.pool.is_checking)?;
        let rows = Band::single(0, points.band?.deal.rows_of(self.ranks.own, 0));
        let with_halos =
            (0..shares.len()).filter(|&at| matches!(shares[at], ArgShare::Band { halo: 1.. }));
        let least_cost = if task.only_gpu().is_some() { GPU_INSIDE_COST } else { CPU_INSIDE_COST };
        halos.slabs(&points.own(), rows, with_halos, least_cost)
    }
}
