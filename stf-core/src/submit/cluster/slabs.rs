//! Running the inside of a band while its halo travels.
//!
//! A halo arrives in parcels, and only the copies from those into the band have to wait for it. The inside
//! is submitted before those copies and the edges after them, so the usual rule orders all three.
//! The messages are the same either way, so each rank decides for itself.

use std::sync::Arc;

use super::bands::RowCopy;
use super::wrapping::WrappedHalo;
use super::{OwnTasks, Round};
use crate::data::{Access, AccessList, Mode};
use crate::error::Result;
use crate::hierarchy::Band;
use crate::task::{ArgShare, GPU_INSIDE_COST, Op, Origin, PointBox, Slabs, TaskDesc};
use crate::timeline::{Position, Role};

/// The operations of an inside that are taken to last longer on the CPU than two more tasks do.
const CPU_INSIDE_COST: usize = 1 << 17;

/// The halos of one task whose messages have been submitted, but not the copies that follow those.
#[derive(Default)]
pub(super) struct HalosInTransit {
    /// Into the bands.
    pub copies: Vec<RowCopy>,
    pub wrapped: Vec<WrappedHalo>,
}

impl Round<'_> {
    /// Submits a task that runs here, and the copies of its halos. `own` are its `accesses`, with this
    /// rank's bands in place of their arrays.
    pub(super) fn sink_with_halos(
        &self,
        task: &mut TaskDesc<'_>,
        [accesses, own]: [&[Access]; 2],
        shares: &[ArgShare],
        HalosInTransit { mut copies, wrapped }: HalosInTransit,
    ) -> Result<OwnTasks> {
        let mut submitted = OwnTasks::new();
        let is_waiting = !copies.is_empty() || !wrapped.is_empty();
        let (Op::ParallelFor(_, points), true) = (&task.op, is_waiting) else {
            submitted.push(self.sink(task, own)?);
            return Ok(submitted);
        };
        let (slabs, whole) = (self.slabs(task, points, shares), [points.own()]);
        let readers = slabs.as_ref().map_or(&whole[..], |it| &it.edges);
        let rooms = Vec::from_iter(wrapped.iter().map(|it| (it.access, Arc::clone(&it.room))));
        copies.extend(wrapped.into_iter().flat_map(|it| it.copies(readers, task.only_gpu())));
        let mut with_halos = AccessList::copy_of(own);
        rooms.iter().for_each(|(at, room)| with_halos.0[*at].datum = room.datum());

        if let Some(Slabs { inside, edges }) = slabs {
            // The recorded graph has the whole task, after the copies.
            let position = self.runtime.with_recorder(|it| (it.tasks() + copies.len()) as u32);
            let mut inside =
                self.slab(task, accesses, inside, Role::Task(position.map(Position)))?;
            submitted.push(self.sink(&mut inside, own)?);
            copies.into_iter().try_for_each(|copy| self.submit_copy(copy))?;
            let name = &task.label.name;
            self.runtime.with_recorder(|it| it.record(name.clone(), task.action(), &with_halos));

            // An edge keeps what the inside has written, and its poison too.
            let written = with_halos.0.iter_mut().filter(|it| it.mode.writes());
            written.for_each(|it| it.mode = Mode::ReadWrite);
            for edge in edges {
                let mut edge = self.slab(task, accesses, edge, Role::Share)?;
                submitted.push(self.sink(&mut edge, &with_halos)?);
            }
        } else {
            copies.into_iter().try_for_each(|copy| self.submit_copy(copy))?;
            submitted.push(self.sink(task, &with_halos)?);
        }
        drop(with_halos);
        rooms.into_iter().try_for_each(|(_, room)| self.discard(room))?;
        Ok(submitted)
    }

    /// A kernel that may fail stays whole, so that its first failing point is found. So does one in
    /// check mode, which follows what each task writes.
    fn slabs(&self, task: &TaskDesc<'_>, points: &PointBox, shares: &[ArgShare]) -> Option<Slabs> {
        let halos = task.halos().filter(|it| !it.may_fail && !self.runtime.pool.is_checking)?;
        let rows = Band::single(0, points.band?.deal.rows_of(self.ranks.own, 0));
        let with_halos =
            (0..shares.len()).filter(|&at| matches!(shares[at], ArgShare::Band { halo: 1.. }));
        let least_cost = if task.only_gpu().is_some() { GPU_INSIDE_COST } else { CPU_INSIDE_COST };
        halos.slabs(&points.own(), rows, with_halos, least_cost)
    }

    /// The task for those `points` of the `kernel`.
    fn slab(
        &self,
        kernel: &TaskDesc<'_>,
        accesses: &[Access],
        points: PointBox,
        role: Role,
    ) -> Result<TaskDesc<'static>> {
        let mut slab = TaskDesc { origin: Origin::Slab(role), ..kernel.to_owned() };
        // The time that a placement policy learns is the inside's.
        slab.details_mut().meter.take_if(|_| role == Role::Share);
        self.runtime.lower_again(&mut slab, accesses, |it| *it = points).map(|()| slab)
    }
}
