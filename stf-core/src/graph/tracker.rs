//! What a flow knows of each datum at the point of submission: whether a task may use it, and
//! which tasks that one has to follow.

use super::users::Users;
use crate::data::{Access, Datum, DatumId, Mode};
use crate::error::{Result, bail};

/// What a datum will hold once the tasks submitted so far have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contents {
    Unwritten,
    Written,
    /// Borrowed through a shared reference.
    ReadOnly,
    /// Lent to that many readers outside the flow.
    Frozen(u32),
    /// Lent to a writer outside the flow.
    FrozenMut,
    /// Moved out by `Flow::take`.
    Taken,
    /// Given up by `Queue::release`.
    Released,
    /// Borrowed in a scope that has ended.
    Returned,
}

/// Each has serial numbers of its own, so that what the flow makes never renames the program's data.
#[derive(Clone, Copy)]
pub(crate) enum Series {
    Program,
    /// Regions, private copies and the tokens of plans.
    Derived,
    /// What only this rank makes.
    Local,
}

struct Row<Id> {
    users: Users<Id>,
    contents: Contents,
    /// The last check that met this datum, and whether that access writes.
    met: (u64, bool),
    /// Where its last task runs, if that is one GPU.
    gpu: Option<u32>,
}

pub(crate) struct Tracker<Id> {
    flow: usize,
    rows: Vec<Row<Id>>,
    vacant_rows: Vec<usize>,
    /// The last serial number of each `Series`.
    created: [u64; 3],
    checks: u64,
}

impl<Id: Copy + PartialEq> Tracker<Id> {
    pub fn new(flow: usize) -> Self {
        Self {
            flow,
            rows: Vec::new(),
            vacant_rows: Vec::new(),
            created: [0, 1 << 62, 1 << 63],
            checks: 0,
        }
    }

    pub fn open(&mut self, series: Series, contents: Contents) -> DatumId {
        self.created[series as usize] += 1;
        let fresh = Row { users: Users::default(), contents, met: (0, false), gpu: None };
        let row = self.vacant_rows.pop().unwrap_or(self.rows.len());
        match self.rows.get_mut(row) {
            Some(vacant) => *vacant = fresh,
            None => self.rows.push(fresh),
        }
        DatumId { flow: self.flow, row, serial: self.created[series as usize] }
    }

    pub fn close(&mut self, id: DatumId) {
        self.vacant_rows.push(id.row);
    }

    pub fn set_contents(&mut self, id: DatumId, contents: Contents) {
        self.rows[id.row].contents = contents;
    }

    pub fn contents(&self, id: DatumId) -> Contents {
        self.rows[id.row].contents
    }

    /// For the data of tasks that have passed [`Self::check`], each with the GPU of its last one.
    pub fn note_gpus<'a>(&mut self, data: impl IntoIterator<Item = (&'a Datum, Option<usize>)>) {
        for (datum, gpu) in data {
            self.rows[datum.id.row].gpu = gpu.map(|gpu| gpu as u32);
        }
    }

    pub fn swap_gpus(&mut self, one: &Datum, other: &Datum) {
        self.note_gpus([(one, self.last_gpu(other.id)), (other, self.last_gpu(one.id))]);
    }

    pub fn last_gpu(&self, id: DatumId) -> Option<usize> {
        self.rows[id.row].gpu.map(|gpu| gpu as usize)
    }

    /// For an access that has passed [`Self::check`].
    pub fn freeze(&mut self, Access { datum, mode }: Access) {
        let contents = &mut self.rows[datum.id.row].contents;
        *contents = match *contents {
            _ if mode.writes() => Contents::FrozenMut,
            Contents::Frozen(readers) => Contents::Frozen(readers.saturating_add(1)),
            _ => Contents::Frozen(1),
        };
    }

    pub fn thaw(&mut self, id: DatumId) {
        let contents = &mut self.rows[id.row].contents;
        *contents = match *contents {
            Contents::Frozen(u32::MAX) => return,
            Contents::Frozen(readers @ 2..) => Contents::Frozen(readers - 1),
            _ => Contents::Written,
        };
    }

    /// The tasks after which nothing submitted so far uses the datum.
    pub fn last_users(&self, id: DatumId) -> &[Id] {
        self.rows[id.row].users.predecessors(Mode::Overwrite)
    }

    /// Refuses a task that may not run, without a trace. Otherwise tells whether it is the first
    /// to write some datum.
    #[inline]
    pub fn check(&mut self, accesses: &[Access]) -> Result<bool> {
        self.check_if::<true>(accesses)
    }

    /// For a task that runs at another time, when the data may hold something else.
    pub fn check_handles(&mut self, accesses: &[Access]) -> Result<()> {
        self.check_if::<false>(accesses).map(drop)
    }

    /// For a task that has passed [`Self::check`], and is certain to be entered as part of a plan.
    pub fn promise(&mut self, accesses: &[Access]) {
        for Access { datum, .. } in accesses.iter().filter(|access| access.mode.fills()) {
            self.set_contents(datum.id, Contents::Written);
        }
    }

    #[inline]
    fn check_if<const RUNS_NOW: bool>(&mut self, accesses: &[Access]) -> Result<bool> {
        self.checks += 1;
        let mut first_write = false;
        for access @ Access { datum, mode } in accesses {
            if datum.id.flow != self.flow {
                bail!(Unavailable, "{datum} belongs to another flow");
            }
            let row = &mut self.rows[datum.id.row];
            let (check, written) = std::mem::replace(&mut row.met, (self.checks, mode.writes()));
            if check == self.checks && (written || mode.writes()) {
                bail!(Overlap, "arguments overlap: {datum} is passed twice, and written");
            }
            if RUNS_NOW && row.contents != Contents::Written && *mode != Mode::Order {
                check_contents(access, row.contents)?;
                first_write |= row.contents == Contents::Unwritten;
            }
        }
        Ok(first_write)
    }

    /// Enters a task that passed [`Self::check`], and calls `follow` with each task it depends on.
    #[inline]
    pub fn enter(
        &mut self,
        task: Id,
        accesses: &[Access],
        is_finished: impl Fn(Id) -> bool,
        mut follow: impl FnMut(Id),
    ) {
        for Access { datum, mode } in accesses {
            let row = &mut self.rows[datum.id.row];
            for &earlier in row.users.predecessors(*mode) {
                follow(earlier);
            }
            row.users.forget_finished(*mode, &is_finished);
            if row.contents == Contents::Unwritten && mode.fills() {
                row.contents = Contents::Written;
            }
            row.users.add(task, *mode);
        }
    }
}

pub(crate) fn check_contents(Access { datum, mode }: &Access, contents: Contents) -> Result<()> {
    match contents {
        Contents::Unwritten if mode.reads() => {
            bail!(
                Unwritten,
                "nothing has written {datum}: make it with values, or `.write()` it in an earlier task"
            )
        }
        Contents::Unwritten => datum.allocation().map(drop),
        Contents::ReadOnly if mode.writes() => {
            bail!(Unavailable, "{datum} is borrowed through a shared reference, so it is read-only")
        }
        Contents::Frozen(_) if mode.writes() => {
            bail!(Unavailable, "{datum} is frozen, so it is read-only until that is dropped")
        }
        Contents::FrozenMut => bail!(Unavailable, "{datum} is frozen for writing outside the flow"),
        Contents::Written | Contents::ReadOnly | Contents::Frozen(_) => Ok(()),
        Contents::Taken => bail!(Unavailable, "{datum} was moved out by `take`"),
        Contents::Released => bail!(Unavailable, "{datum} was released"),
        Contents::Returned => bail!(Unavailable, "{datum} was borrowed in a scope that has ended"),
    }
}
