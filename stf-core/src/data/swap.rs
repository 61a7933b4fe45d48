//! Exchanging the contents of two arrays.

use std::mem;

use super::{Datum, Memory, Mode};
use crate::error::Result;

impl Datum {
    /// Whether its memory is its own, to give to another datum.
    fn can_move(&self) -> bool {
        !self.is_borrowed && self.member().is_none()
    }

    /// Each gets the other's contents, poisoned or not. A dry run touches no element.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that writes both. They have the same extents, layout and elements.
    pub(crate) unsafe fn swap(&self, other: &Self, is_dry: bool) -> Result<()> {
        let swap_marks = || {
            let own = self.poison.lock().take();
            let theirs = mem::replace(&mut *other.poison.lock(), own);
            *self.poison.lock() = theirs;
            let own = self.coverage.0.lock().take();
            let theirs = mem::replace(&mut *other.coverage.0.lock(), own);
            *self.coverage.0.lock() = theirs;
        };
        // SAFETY: the caller's contract, and memory moves only between data that own theirs.
        unsafe {
            let swap_memory = || {
                self.replace_memory(other.replace_memory(self.replace_memory(Memory::NONE)));
                swap_marks();
            };
            let has_moved = self.can_move()
                && other.can_move()
                && match (self.replicas(), other.replicas()) {
                    (Some(replicas), _) => replicas.swap(other, &swap_memory),
                    (_, Some(replicas)) => replicas.swap(self, &swap_memory),
                    (None, None) => {
                        swap_memory();
                        true
                    }
                };
            if has_moved {
                return Ok(());
            }
            [self, other].iter().try_for_each(|it| it.bring_home(Mode::ReadWrite))?;
            if !is_dry {
                // Poisoned data may never have been allocated.
                [self, other].iter().try_for_each(|it| it.allocate())?;
                self.as_bytes_mut().swap_with_slice(other.as_bytes_mut());
            }
        }
        swap_marks();
        Ok(())
    }
}
