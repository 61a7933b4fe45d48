//! Making room on a device that is full.
//!
//! Tasks are issued side by side while memory lasts. One that finds too little tries again alone,
//! so nothing is in use but what it has been given itself, and it fails only if that cannot fit.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use super::InstanceTable;
use super::instance::{Instance, State};
use crate::backend::cuda::driver::Decision;
use crate::backend::cuda::memory::engine::Engine;
use crate::data::Access;
use crate::error::{ErrorKind, Result};
use crate::sync::Mutex;

/// In the order of eviction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Stale,
    Shared,
    Modified,
}

/// Device memory that holds no data, and can be made again. It is evicted last.
pub(crate) trait Cache: Send + Sync {
    /// Tells whether it had any on that device.
    fn evict(&self, device: usize) -> bool;
}

#[derive(Default)]
pub(crate) struct Evictables {
    /// By address.
    all: Mutex<HashMap<usize, Weak<InstanceTable>>>,
    caches: Mutex<HashMap<usize, Weak<dyn Cache>>>,
    issuing: RwLock<()>,
    tickets: AtomicU64,
}

/// While a task holds it, what it has been given stays where it is.
pub(crate) struct EvictionGuard<'a> {
    ticket: u64,
    _shared: Option<RwLockReadGuard<'a, ()>>,
    _exclusive: Option<RwLockWriteGuard<'a, ()>>,
}

impl Evictables {
    pub(super) fn add(&self, residence: &Arc<InstanceTable>) {
        self.all.lock().insert(Arc::as_ptr(residence).addr(), Arc::downgrade(residence));
    }

    pub(super) fn remove(&self, residence: &InstanceTable) {
        self.all.lock().remove(&std::ptr::from_ref(residence).addr());
    }

    pub fn add_cache(&self, cache: Arc<dyn Cache>) {
        let mut caches = self.caches.lock();
        if caches.len() == caches.capacity() {
            caches.retain(|_, cache| cache.strong_count() > 0);
        }
        caches.insert(Arc::as_ptr(&cache).addr(), Arc::downgrade(&cache));
    }

    fn evict_caches(&self, device: usize) -> bool {
        let caches: Vec<_> = self.caches.lock().values().filter_map(Weak::upgrade).collect();
        caches.into_iter().filter(|cache| cache.evict(device)).count() > 0
    }

    fn ticket(&self) -> u64 {
        self.tickets.fetch_add(1, Relaxed) + 1
    }
}

impl Engine {
    /// Calls `place` with a ticket until it finds the memory for a task with those accesses.
    pub(crate) fn with_memory<R>(
        &self,
        accesses: &[Access],
        place: impl Fn(u64) -> Result<R>,
    ) -> Result<(EvictionGuard<'_>, R)> {
        let shared = self.evictables.issuing.read().unwrap_or_else(PoisonError::into_inner);
        let ticket = self.evictables.ticket();
        match place(ticket) {
            Err(error) if error.kind() == ErrorKind::Resources => drop(shared),
            acquired => {
                return Ok((
                    EvictionGuard { ticket, _shared: Some(shared), _exclusive: None },
                    acquired?,
                ));
            }
        }
        self.with_memory_alone(accesses, place)
    }

    /// Like `with_memory`, and no other task is issued meanwhile.
    pub(crate) fn with_memory_alone<R>(
        &self,
        accesses: &[Access],
        place: impl Fn(u64) -> Result<R>,
    ) -> Result<(EvictionGuard<'_>, R)> {
        let exclusive = self.evictables.issuing.write().unwrap_or_else(PoisonError::into_inner);
        let room = EvictionGuard {
            ticket: self.evictables.ticket(),
            _shared: None,
            _exclusive: Some(exclusive),
        };
        let acquired = self.evicting(&room, accesses, || place(room.ticket))?;
        Ok((room, acquired))
    }

    /// `room` is from `with_memory_alone`.
    pub(crate) fn evicting<R>(
        &self,
        room: &EvictionGuard<'_>,
        accesses: &[Access],
        attempt: impl Fn() -> Result<R>,
    ) -> Result<R> {
        loop {
            self.lock()?.shortage = None;
            let outcome = attempt();
            let shortage = self.lock().ok().and_then(|mut state| state.shortage.take());
            match shortage.filter(|_| outcome.is_err()) {
                Some(shortage) if self.evict(shortage, room.ticket, accesses)? => {}
                _ => return outcome,
            }
        }
    }

    /// Frees about that many bytes of a device, and tells whether it has freed any.
    fn evict(&self, (device, bytes): (usize, usize), ticket: u64, next: &[Access]) -> Result<bool> {
        let all: Vec<_> = self.evictables.all.lock().values().filter_map(Weak::upgrade).collect();
        let mut victims = Vec::new();
        for residence in &all {
            let state = residence.state.lock();
            let is_movable = |it: &&Instance| it.pins == 0 && !it.is_lent && it.ticket != ticket;
            for replica in state.replicas.iter().filter(|it| it.device == device).filter(is_movable)
            {
                // It has a replica, so it is not retired.
                let datum = residence.datum;
                let is_next = next.iter().any(|access| access.datum == datum);
                let order = (is_next, worth(&state, replica), replica.ticket, datum.origin.serial);
                victims.extend((datum.bytes() > 0).then_some((order, replica.id, residence)));
            }
        }
        victims.sort_unstable_by_key(|&(order, id, _)| (order, id));
        let mut freed = None;
        for (_, id, residence) in victims {
            if *freed.insert(freed.unwrap_or(0) + residence.evict(id)?) >= bytes {
                break;
            }
        }
        Ok(freed.is_some() || self.evictables.evict_caches(device))
    }
}

fn worth(state: &State, replica: &Instance) -> Priority {
    match replica.is_stale() {
        true => Priority::Stale,
        false if state.depends_on(replica) => Priority::Modified,
        false => Priority::Shared,
    }
}

impl InstanceTable {
    /// Returns the bytes freed. No task is being issued.
    fn evict(&self, id: u64) -> Result<usize> {
        let alone = self.fetching.lock();
        let state = self.state.lock();
        let Some(replica) = state.replicas.iter().find(|it| it.id == id) else { return Ok(0) };
        let (worth, device, bytes) =
            (worth(&state, replica), replica.device, replica.held.bytes(&self.datum));
        drop(state);
        if worth == Priority::Modified {
            // SAFETY: no task is being issued.
            unsafe { self.fetch(&alone) }?;
        }
        self.release(&mut self.state.lock(), |replica| replica.id == id);
        let (datum, kind) =
            (self.datum.origin.serial, ["stale", "shared", "modified"][worth as usize]);
        self.engine.lock()?.lanes.note(|| Decision::Evict { datum, device, kind });
        Ok(bytes)
    }
}
