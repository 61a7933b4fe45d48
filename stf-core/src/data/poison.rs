//! What a failure leaves on data.
//!
//! A failed task poisons all of each datum that it writes. When the flow copies that into an array of
//! which it is only a part, the array cannot be read either, but its other elements must not be lost.
//! Its poison is then *partial*: the contents are valid, with zeros in place of the failed elements,
//! and they move between devices and ranks as good contents do. A `write()` starts from them.

use super::{Access, Datum, Mode, Route};
use crate::error::{Error, Result};

pub(super) struct Poison {
    root: Error,
    is_partial: bool,
}

impl Datum {
    /// The failure that keeps the datum from being read.
    pub(crate) fn poison(&self) -> Option<Error> {
        self.poison.lock().as_ref().map(|poison| poison.root.clone())
    }

    pub(crate) fn is_partly_poisoned(&self) -> bool {
        self.poison.lock().as_ref().is_some_and(|poison| poison.is_partial)
    }

    /// Whether the memory holds only what a failure has left.
    pub(crate) fn is_wholly_poisoned(&self) -> bool {
        self.poison.lock().as_ref().is_some_and(|poison| !poison.is_partial)
    }

    pub(crate) fn set_poison(&self, root: Option<Error>) {
        self.replace_poison(root.map(|root| Poison { root, is_partial: false }));
    }

    pub(crate) fn set_partial_poison(&self, root: Error) {
        self.replace_poison(Some(Poison { root, is_partial: true }));
    }

    fn replace_poison(&self, poison: Option<Poison>) {
        // The old error may own user values, so it is dropped after the lock is released.
        let _old = std::mem::replace(&mut *self.poison.lock(), poison);
    }

    /// Makes the host's copy fit for a task that writes it and needs no good contents: allocated,
    /// and zero in place of what a failure has left.
    ///
    /// # Safety
    ///
    /// As for [`Self::allocate`], and the datum has been brought home.
    pub(crate) unsafe fn prepare_to_write(&self) -> Result<()> {
        let poison = self.poison.lock().take();
        if let Some(Poison { is_partial, .. }) = poison {
            // SAFETY: a writer runs alone, and the datum is allocated below.
            unsafe {
                if !is_partial {
                    self.leave_memory_to_aliases();
                }
                if !is_partial && self.is_allocated() {
                    self.as_bytes_mut().fill(0);
                }
            }
            self.coverage.set_whole();
        }
        // SAFETY: the caller's contract.
        unsafe { self.allocate() }
    }

    /// Whether no task has written the datum yet, anywhere.
    ///
    /// # Safety
    ///
    /// No task that writes the datum is running, other than the caller.
    pub(crate) unsafe fn is_unwritten(&self) -> bool {
        // SAFETY: the caller's contract.
        !self.is_token()
            && self.is_home(Mode::Read)
            && !unsafe { self.is_allocated() }
            && self.poison().is_none()
    }
}

/// Makes the data fit for a body on the host, or fails if an input is poisoned.
///
/// # Safety
///
/// It is the turn of a task with those accesses.
#[inline]
pub(crate) unsafe fn prepare_on_host(accesses: &[Access]) -> Result<()> {
    // SAFETY: the caller's contract.
    accesses.iter().try_for_each(|it| unsafe { it.datum.bring_home(it.mode) })?;
    for Access { datum, mode } in accesses.iter().filter(|access| access.mode.depends_on_contents())
    {
        if let Some(root) = datum.poison().filter(|root| mode.fails_for(root)) {
            return Err(Error::poisoned(datum, root));
        }
    }
    for access in accesses.iter().filter(|access| !access.mode.reads()) {
        // SAFETY: the task writes the datum.
        unsafe { access.datum.prepare_to_write()? };
    }
    Ok(())
}

/// For one of the flow's own copies that poison has kept from running: makes it on the host all the
/// same, so that good elements survive. Tells whether there are any, in which case the target's poison
/// is partial.
///
/// # Safety
///
/// It is the turn of a task with those accesses.
pub(crate) unsafe fn salvage(accesses: &[Access]) -> Result<bool> {
    let (source, Access { datum: target, mode }) = match *accesses {
        [source, target] => (source.datum, target),
        // A freeze that fails has lent nothing, so the datum stays as it is.
        [Access { datum, .. }] => {
            datum.replicas().inspect(|replicas| replicas.await_writer());
            return Ok(datum.is_partly_poisoned());
        }
        _ => return Ok(false),
    };
    // SAFETY: the caller's contract.
    unsafe {
        source.bring_home(Mode::Read)?;
        target.bring_home(mode)?;
    }
    let private = source.member().and_then(|member| member.private.as_ref());
    let is_source_lost = source.is_wholly_poisoned();
    let is_target_lost = mode.fetches() && target.is_wholly_poisoned();
    // Only a merge tells good elements from failed ones. A task on bands fails as a whole.
    let is_merge = mode.fetches() && source.whole() == target;
    if (is_source_lost || is_target_lost) && !is_merge {
        return Ok(false);
    }
    let route = route_between(source, target);
    // SAFETY: the task writes the target and reads the source, which has contents unless it is lost.
    unsafe {
        target.prepare_to_write()?;
        assert!(route.fits([source.bytes(), target.bytes()]), "a copy stays inside its data");
        match private {
            _ if is_source_lost || (private.is_some() && is_target_lost) => {
                route
                    .for_each_run(|_, at| target.start::<u8>().add(at).write_bytes(0, route.width));
            }
            Some(private) => (private.combine)(&route, source, target),
            None => target.copy_from(source, &route),
        }
    }
    Ok(true)
}

/// One of the two is a member of the other, or each holds some or all rows of one array.
fn route_between(source: &Datum, target: &Datum) -> Route {
    match (source.member(), target.member()) {
        (Some(member), _) if *member.whole == *target => member.route().reversed(),
        (_, Some(member)) if *member.whole == *source => member.route(),
        _ => {
            let [from, to] = [source, target].map(|it| it.band().unwrap_or(0..it.axes()[0]));
            let (first, bytes) =
                (from.start.max(to.start), source.row_len() * source.element_bytes());
            let rows = from.end.min(to.end).saturating_sub(first);
            let starts = [from.start, to.start]
                .map(|start| if rows > 0 { (first - start) * bytes } else { 0 });
            Route::new(starts, rows * bytes, [])
        }
    }
}
