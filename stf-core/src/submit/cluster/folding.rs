//! Reductions by a kernel that all ranks run. Rank 0 reduces into the scalar itself, the others into
//! partial results, and those are combined up a tree that depends on the number of ranks alone.

use std::sync::Arc;

use super::Round;
use super::choice::RunsOn;
use super::movement::tree_edges;
use crate::data::{Access, Datum, Mode, Owner};
use crate::error::Result;
use crate::kernel::Fold;
use crate::submit::copies::clearing;
use crate::task::{HostFn, Op, Origin};

impl Round<'_> {
    /// Returns what this rank reduces into.
    pub(super) fn begin_fold(&mut self, access: Access, fold: Fold) -> Result<Arc<Owner>> {
        self.bring(access, RunsOn::One(0))?;
        if self.ranks.own == 0 {
            return Ok(access.datum.owner());
        }
        let partial = self.partial(access.datum);
        if access.mode.reads() {
            self.add(
                "clear",
                clearing(fold.clear),
                &[Access { datum: partial.datum(), mode: Mode::Overwrite }],
            )?;
        }
        Ok(partial)
    }

    pub(super) fn fold(&mut self, total: &Datum, fold: Fold) -> Result<()> {
        let (key, own) = (self.next_exchange(), self.ranks.own);
        for [parent, child] in tree_edges(own, self.ranks.count).rev() {
            if child == own {
                return self.send(key, parent, Access { datum: total, mode: Mode::Read });
            }
            let later = self.partial(total);
            self.receive(key, child, later.datum())?;
            let body = HostFn::new(move |_, accesses| {
                // SAFETY: it is the turn of a task that writes the one and reads the other.
                unsafe {
                    (fold.combine)(accesses[0].datum.as_bytes_mut(), accesses[1].datum.as_bytes())
                };
                Ok(())
            });
            let accesses = [(total, Mode::ReadWrite), (later.datum(), Mode::Read)];
            self.add("combine", body, &accesses.map(|(datum, mode)| Access { datum, mode }))?;
        }
        Ok(())
    }

    fn partial(&self, scalar: &Datum) -> Arc<Owner> {
        self.local_rows(scalar, 0..1, ".partial")
    }

    fn add(&self, name: &'static str, body: HostFn, accesses: &[Access]) -> Result<()> {
        let task = self.local_task(name, Origin::Rank, Op::Host).priority(i32::MAX);
        self.submit(task.with_body(body), accesses)
    }
}
