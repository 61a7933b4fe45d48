//! The dependency rule, for one datum.

use smallvec::SmallVec;

use crate::data::Mode;

type List<Id> = SmallVec<[Id; 3]>;

/// A datum's last writer, and its readers since.
pub(crate) struct Users<Id> {
    writer: Option<Id>,
    readers: List<Id>,
    /// In place of the writer.
    commuters: Option<Box<Commuters<Id>>>,
}

/// Writers in a row that need no order among themselves.
struct Commuters<Id> {
    tasks: List<Id>,
    /// What each of them follows.
    earlier: List<Id>,
}

impl<Id> Default for Users<Id> {
    fn default() -> Self {
        Self { writer: None, readers: List::new(), commuters: None }
    }
}

impl<Id: Copy + PartialEq> Users<Id> {
    /// The tasks that a new user must follow. A reader follows the last writer. A writer follows
    /// the readers since, or the last writer if there are none.
    #[inline]
    pub fn predecessors(&self, mode: Mode) -> &[Id] {
        match &self.commuters {
            _ if mode.writes() && !self.readers.is_empty() => &self.readers,
            None => self.writer.as_slice(),
            Some(commuters) if mode == Mode::Commute => &commuters.earlier,
            Some(commuters) => &commuters.tasks,
        }
    }

    #[inline]
    pub fn add(&mut self, task: Id, mode: Mode) {
        if mode == Mode::Commute {
            self.add_commuter(task);
        } else if mode.writes() {
            (self.writer, self.commuters) = (Some(task), None);
            self.readers.clear();
        } else if self.readers.last() != Some(&task) {
            self.readers.push(task);
        }
    }

    #[cold]
    fn add_commuter(&mut self, task: Id) {
        if self.commuters.is_none() || !self.readers.is_empty() {
            let earlier = self.predecessors(Mode::Overwrite).into();
            self.commuters = Some(Box::new(Commuters { tasks: List::new(), earlier }));
            self.readers.clear();
        }
        self.commuters.iter_mut().for_each(|commuters| commuters.tasks.push(task));
    }

    /// Drops finished tasks before the list that `mode` adds to would grow, so that it takes
    /// bounded memory. Growing while half are left keeps the cost for each task constant.
    #[inline]
    pub fn forget_finished(&mut self, mode: Mode, mut is_finished: impl FnMut(Id) -> bool) {
        let list = match (mode, &mut self.commuters) {
            (Mode::Read, _) => &mut self.readers,
            (Mode::Commute, Some(commuters)) => {
                commuters.earlier.retain(|task| !is_finished(*task));
                &mut commuters.tasks
            }
            _ => return,
        };
        if list.len() == list.capacity() {
            list.retain(|task| !is_finished(*task));
            list.reserve(list.len());
        }
    }
}
