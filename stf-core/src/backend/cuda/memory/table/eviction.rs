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
use crate::backend::cuda::memory::Engine;
use crate::backend::cuda::memory::budget::Shortage;
use crate::backend::cuda::streams::Decision;
use crate::data::Access;
use crate::error::{ErrorKind, Result};
use crate::sync::Mutex;

/// The state of an instance, in the order of eviction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Invalid,
    Shared,
    Modified,
}

/// Device memory that holds no data, and can be made again. It is evicted last.
pub(crate) trait Cache: Send + Sync {
    /// Frees the memory if it is on `device`, and tells whether there was any.
    fn evict(&self, device: usize) -> bool;
}

/// All that can be evicted, by its address on the host.
#[derive(Default)]
pub(crate) struct Evictables {
    all: Mutex<HashMap<usize, Weak<InstanceTable>>>,
    caches: Mutex<HashMap<usize, Weak<dyn Cache>>>,
    /// Shared among the tasks that are being issued, and exclusive for one that evicts.
    issuing: RwLock<()>,
    tickets: AtomicU64,
}

/// While a task holds this, the instances that it has been given are not evicted.
pub(crate) struct EvictionGuard<'a> {
    ticket: u64,
    _shared: Option<RwLockReadGuard<'a, ()>>,
    _exclusive: Option<RwLockWriteGuard<'a, ()>>,
}

impl Evictables {
    pub(super) fn add(&self, table: &Arc<InstanceTable>) {
        self.all.lock().insert(Arc::as_ptr(table).addr(), Arc::downgrade(table));
    }

    pub(super) fn remove(&self, table: &InstanceTable) {
        self.all.lock().remove(&std::ptr::from_ref(table).addr());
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
    /// Calls `acquire` with a ticket, and evicts until that finds the memory for those accesses.
    pub fn with_memory<R>(
        &self,
        accesses: &[Access],
        mut acquire: impl FnMut(u64) -> Result<R>,
    ) -> Result<(EvictionGuard<'_>, R)> {
        let shared = self.evictables.issuing.read().unwrap_or_else(PoisonError::into_inner);
        let ticket = self.evictables.ticket();
        match acquire(ticket) {
            Err(error) if error.kind() == ErrorKind::Resources => drop(shared),
            acquired => {
                return Ok((
                    EvictionGuard { ticket, _shared: Some(shared), _exclusive: None },
                    acquired?,
                ));
            }
        }
        self.with_memory_alone(accesses, acquire)
    }

    /// Like `with_memory`, and no other task is issued meanwhile.
    pub fn with_memory_alone<R>(
        &self,
        accesses: &[Access],
        mut acquire: impl FnMut(u64) -> Result<R>,
    ) -> Result<(EvictionGuard<'_>, R)> {
        let exclusive = self.evictables.issuing.write().unwrap_or_else(PoisonError::into_inner);
        let guard = EvictionGuard {
            ticket: self.evictables.ticket(),
            _shared: None,
            _exclusive: Some(exclusive),
        };
        let acquired = self.evicting(&guard, accesses, || acquire(guard.ticket))?;
        Ok((guard, acquired))
    }

    /// Repeats `attempt` for as long as evicting makes room for it. `guard` is from `with_memory_alone`.
    pub fn evicting<R>(
        &self,
        guard: &EvictionGuard<'_>,
        accesses: &[Access],
        mut attempt: impl FnMut() -> Result<R>,
    ) -> Result<R> {
        loop {
            self.lock().map(|_| *self.shortage.lock() = None)?;
            let outcome = attempt();
            let shortage = self.shortage.lock().take();
            match shortage.filter(|_| outcome.is_err()) {
                Some(shortage) if self.evict(shortage, guard.ticket, accesses)? => {}
                _ => return outcome,
            }
        }
    }

    /// Frees about as many bytes as are lacking, and tells whether it has freed any. The instances with
    /// that `ticket` are spared, and the data of the `next` task goes last.
    fn evict(&self, shortage: Shortage, ticket: u64, next: &[Access]) -> Result<bool> {
        let Shortage { device, bytes } = shortage;
        let all: Vec<_> = self.evictables.all.lock().values().filter_map(Weak::upgrade).collect();
        let mut victims = Vec::new();
        for table in &all {
            let state = table.state.lock();
            let is_movable = |it: &&Instance| it.pins == 0 && !it.is_lent && it.ticket != ticket;
            for instance in
                state.instances.iter().filter(|it| it.device == device).filter(is_movable)
            {
                // The datum has an instance, so it is not retired.
                let datum = table.datum;
                let is_next = next.iter().any(|access| access.datum == datum);
                let order =
                    (is_next, priority(&state, instance), instance.ticket, datum.origin.serial);
                victims.extend((datum.bytes() > 0).then_some((order, instance.id, table)));
            }
        }
        victims.sort_unstable_by_key(|&(order, id, _)| (order, id));
        let mut freed = None;
        for (_, id, table) in victims {
            if *freed.insert(freed.unwrap_or(0) + table.evict(id)?) >= bytes {
                break;
            }
        }
        Ok(freed.is_some() || self.evictables.evict_caches(device))
    }
}

fn priority(state: &State, instance: &Instance) -> Priority {
    match instance.is_invalid() {
        true => Priority::Invalid,
        false if state.depends_on(instance) => Priority::Modified,
        false => Priority::Shared,
    }
}

impl InstanceTable {
    /// Writes the instance back if it is modified, and returns the bytes freed. No task is being issued.
    fn evict(&self, id: u64) -> Result<usize> {
        let alone = self.fetching.lock();
        let state = self.state.lock();
        let Some(instance) = state.instances.iter().find(|it| it.id == id) else { return Ok(0) };
        let priority = priority(&state, instance);
        let Instance { device, held, .. } = *instance;
        drop(state);
        if priority == Priority::Modified {
            // SAFETY: no task is being issued.
            unsafe { self.fetch(&alone) }?;
        }
        self.release(&mut self.state.lock(), |instance| instance.id == id);
        let datum = self.datum.origin.serial;
        let kind = ["stale", "shared", "modified"][priority as usize];
        self.engine.lock()?.streams.note(|| Decision::Evict { datum, device, kind });
        Ok(held.bytes(&self.datum))
    }
}
