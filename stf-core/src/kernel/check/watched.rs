//! What is remembered of each number in an array or a scratch buffer.

use std::cell::{Cell, OnceCell};
use std::ptr::NonNull;

use std::sync::Arc;

use super::history::History;
use super::stamp::{Stamp, Touch};
use super::{Checker, Distance, Site};
use crate::data::{Datum, Element, Written, unit_of};
use crate::error::{Error, ErrorKind};
use crate::unwind;

pub(super) enum Subject {
    Array { datum: Arc<Datum>, is_written: bool },
    Scratch { site: Site, extents: Box<[usize]> },
}

pub(crate) struct Watched {
    pub(super) checker: NonNull<Checker>,
    pub(super) subject: Subject,
    start: usize,
    pub(super) element_bytes: usize,
    /// The logarithm of the size of the element's smallest number.
    pub(super) unit: u32,
    /// The size of that number in a block's own scratch memory, and elsewhere no size at all.
    short_cut_bytes: Cell<usize>,
    /// Each has an entry for each such number, or is null. Scratch memory has no `written`.
    written: *mut bool,
    histories: *mut History,
    /// From the first atomic load on, the histories of those loads and of plain writes. In the others
    /// they would push out accesses that they need no order with.
    loads: OnceCell<Datum>,
    numbers: usize,
    /// Older stamps are those of an earlier block, which had the same memory.
    born: Cell<u64>,
    /// It holds the histories.
    _memory: Option<Datum>,
}

/// An element's share of the checking.
#[derive(Clone, Copy)]
pub(crate) struct Watch {
    pub watched: NonNull<Watched>,
    pub site: Site,
}

impl Watch {
    #[inline(always)]
    pub fn note(self, address: usize, bytes: usize, touch: Touch) {
        let site = self.site;
        // SAFETY: it outlives the threads, and slots lie inside what it watches.
        unsafe {
            let watched = self.watched.as_ref();
            match touch {
                Touch::Read => watched.note_kind::<0>(address, bytes, site),
                Touch::Write => watched.note_kind::<1>(address, bytes, site),
                Touch::Rewrite => watched.note_kind::<2>(address, bytes, site),
                Touch::AtomicUpdate => watched.note_kind::<5>(address, bytes, site),
                _ => watched.note(address, bytes, site, touch),
            }
        }
    }
}

fn zeroed<T: Element>(count: usize) -> Datum {
    let datum = Datum::unallocated::<T, 1>([count]);
    datum.set_name("check mode's records".into());
    // SAFETY: nobody else has the datum.
    unsafe { datum.allocate() }.unwrap_or_else(|error| unwind::raise(error));
    datum
}

impl Watched {
    pub fn unit<T: Element>() -> (usize, u32) {
        (size_of::<T>(), unit_of::<T>())
    }

    fn new(
        checker: &Checker,
        subject: Subject,
        (start, bytes): (usize, usize),
        (element_bytes, unit): (usize, u32),
        may_race: bool,
    ) -> Box<Self> {
        let memory = may_race.then(|| zeroed::<[u64; 3]>(bytes >> unit));
        Box::new(Self {
            checker: checker.into(),
            subject,
            start,
            element_bytes,
            unit,
            short_cut_bytes: Cell::new(usize::MAX),
            loads: OnceCell::new(),
            numbers: bytes >> unit,
            written: std::ptr::null_mut(),
            // SAFETY: the datum is this one's alone.
            histories: memory.as_ref().map_or(std::ptr::null_mut(), |it| unsafe { it.start() }),
            born: Cell::new(1),
            _memory: memory,
        })
    }

    pub fn of_scratch<T: Element>(
        checker: &Checker,
        start: *mut u8,
        extents: &[usize],
        spans_blocks: bool,
        site: Site,
    ) -> Box<Self> {
        let memory = (start.addr(), crate::ir::scratch_len(extents) * size_of::<T>());
        let subject = Subject::Scratch { site, extents: extents.into() };
        let watched = Self::new(checker, subject, memory, Self::unit::<T>(), true);
        if !spans_blocks {
            watched.short_cut_bytes.set(1 << watched.unit);
        }
        watched
    }

    pub(super) fn of_array(
        checker: &Checker,
        datum: &Datum,
        unit: (usize, u32),
        is_written: bool,
        may_race: bool,
    ) -> Option<Box<Self>> {
        let (mut coverage, count) = (datum.coverage.0.lock(), datum.bytes() >> unit.1);
        let stages = coverage.get_or_insert_default();
        if is_written {
            stages.now = std::mem::take(&mut stages.before);
        }
        if matches!(stages.now, Written::Nothing) {
            // SAFETY: the new datum is this one's alone.
            let marks = unsafe { zeroed::<u8>(count).take() };
            stages.now = Written::Some(marks.unwrap_or_else(|error| unwind::raise(error)));
        }
        let written = match &mut stages.now {
            Written::Some(marks) => marks.as_mut_ptr().cast(),
            _ if may_race => std::ptr::null_mut(),
            _ => return None,
        };
        // SAFETY: the running task has declared the datum.
        let memory = (unsafe { datum.start::<u8>() }.addr(), datum.bytes());
        let mut watched = Self::new(
            checker,
            Subject::Array { datum: datum.share(), is_written },
            memory,
            unit,
            may_race,
        );
        watched.written = written;
        Some(watched)
    }

    /// Once all has been written, readers need no watching.
    pub(super) fn finish(self) {
        if let Subject::Array { datum, is_written: true } = &self.subject
            && let Some(stages) = &mut *datum.coverage.0.lock()
            && matches!(&stages.now, Written::Some(marks) if !marks.contains(&0))
        {
            stages.now = Written::All;
        }
    }

    /// For scratch memory that the next block takes over.
    pub fn forget(&self) {
        self.born.set(self.checker().now.get() + 1);
    }

    #[inline(always)]
    pub(super) fn checker(&self) -> &Checker {
        // SAFETY: it outlives the kernel's run, and so all that it watches.
        unsafe { self.checker.as_ref() }
    }

    /// Each kind of access gets its own copy of the short cuts.
    #[inline(never)]
    unsafe fn note_kind<const KIND: usize>(&self, address: usize, bytes: usize, site: Site) {
        let touch = const { Touch::ALL[KIND] };
        // SAFETY: the caller's contract, which is that of `note`.
        unsafe {
            if bytes == self.short_cut_bytes.get() {
                let history = &mut *self.histories.add((address - self.start) >> self.unit);
                if history.enter_quickly(self.checker(), self.born.get(), site, touch) {
                    return;
                }
            }
            self.note(address, bytes, site, touch);
        }
    }

    /// # Safety
    ///
    /// The bytes are inside the memory that is watched.
    #[inline(never)]
    unsafe fn note(&self, address: usize, bytes: usize, site: Site, touch: Touch) {
        let (checker, first) = (self.checker(), (address - self.start) >> self.unit);
        let (thread, last_thread) = checker.threads.get();
        for at in first..first + (bytes >> self.unit) {
            // SAFETY: there is an entry for each number, and only the one worker uses them.
            let (written, history) = unsafe {
                let written = NonNull::new(self.written).map(|all| all.add(at).as_mut());
                (written, NonNull::new(self.histories).map(|all| all.add(at).as_mut()))
            };
            let has_value = match (written, &history, &self.subject) {
                (Some(written), ..) => std::mem::replace(written, *written || touch.writes()),
                (_, Some(history), Subject::Scratch { .. }) => {
                    history.is_used_since(self.born.get())
                }
                _ => true,
            };
            if !has_value && touch.reads() {
                self.note_unwritten(at, site, touch);
            }
            if let Some(history) = history {
                for thread in [thread, last_thread].into_iter().skip((thread == last_thread).into())
                {
                    let new = Stamp::new(checker.now.get(), checker.number(site), thread, touch);
                    if let Err((earlier, distance)) = self.enter(history, at, new, touch) {
                        self.raise_race(at, earlier, new, distance);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn enter(
        &self,
        history: &mut History,
        at: usize,
        new: Stamp,
        touch: Touch,
    ) -> Result<(), (Stamp, Distance)> {
        let enter =
            |history: &mut History| history.enter(self.checker(), self.born.get(), new, touch);
        let loads = if touch == Touch::AtomicLoad {
            enter(&mut { *history })?;
            self.short_cut_bytes.set(usize::MAX);
            Some(self.loads.get_or_init(|| zeroed::<[u64; 3]>(self.numbers)))
        } else {
            enter(history)?;
            self.loads.get().filter(|_| matches!(touch, Touch::Write | Touch::Rewrite))
        };
        // SAFETY: there is a history for each number, and only the one worker uses them.
        loads.map_or(Ok(()), |loads| enter(unsafe { &mut *loads.start::<History>().add(at) }))
    }

    #[cold]
    fn note_unwritten(&self, at: usize, site: Site, touch: Touch) {
        let checker = self.checker();
        let stamp =
            Stamp::new(checker.now.get(), checker.number(site), checker.threads.get().0, touch);
        let error = || Error::new(ErrorKind::Unwritten, self.describe_unwritten(at, stamp));
        checker.unwritten.borrow_mut().get_or_insert_with(error);
    }

    #[cold]
    fn raise_race(&self, at: usize, earlier: Stamp, later: Stamp, distance: Distance) -> ! {
        let error = Error::new(ErrorKind::Race, self.describe_race(at, [earlier, later], distance));
        unwind::raise(self.checker().race.borrow_mut().get_or_insert(error).clone())
    }
}
