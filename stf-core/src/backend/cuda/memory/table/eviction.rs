//! Making room on a device that is full.
//!
//! Tasks are issued side by side while memory lasts. One that finds too little tries again alone,
//! so nothing is in use but what it has been given itself, and it fails only if that cannot fit.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use super::InstanceTable;
use super::instance::{Instance, Priority};
use crate::backend::cuda::memory::{Engine, Shortage};
use crate::backend::cuda::streams::Decision;
use crate::data::Access;
use crate::error::{ErrorKind, Result};
use crate::sync::Mutex;

/// Device memory that holds no data, and can be made again. It is evicted last.
pub(crate) trait Cache: Send + Sync {
    /// Frees the memory if it is on `device`, and tells whether there was any.
    fn evict(&self, device: usize) -> bool;
}

/// All that can be evicted, by its address on the host.
#[derive(Default)]
pub(crate) struct Evictables {
    pub(super) tables: Mutex<HashMap<usize, Weak<InstanceTable>>>,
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
    pub fn add_cache(&self, cache: Arc<dyn Cache>) {
        let mut caches = self.caches.lock();
        if caches.len() == caches.capacity() {
            caches.retain(|_, cache| cache.strong_count() > 0);
        }
        caches.insert(Arc::as_ptr(&cache).addr(), Arc::downgrade(&cache));
    }

    /// Nothing is evicted until the result is dropped.
    pub(super) fn hold_off(&self) -> RwLockReadGuard<'_, ()> {
        self.issuing.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn ticket(&self) -> u64 {
        self.tickets.fetch_add(1, Ordering::Relaxed) + 1
    }
}

impl Engine {
    /// Calls `acquire` with a ticket, and evicts until that finds the memory for those accesses.
    pub fn with_memory<R>(
        &self,
        accesses: &[Access],
        mut acquire: impl FnMut(u64) -> Result<R>,
    ) -> Result<(EvictionGuard<'_>, R)> {
        let shared = self.evictables.hold_off();
        let ticket = self.evictables.ticket();
        let guard = EvictionGuard { ticket, _shared: Some(shared), _exclusive: None };
        match acquire(ticket) {
            Err(error) if error.kind() == ErrorKind::Resources => drop(guard),
            acquired => return Ok((guard, acquired?)),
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
        let ticket = self.evictables.ticket();
        let guard = EvictionGuard { ticket, _shared: None, _exclusive: Some(exclusive) };
        let mut acquired = self.evicting(&guard, accesses, || acquire(ticket));
        if acquired.as_ref().is_err_and(|error| error.kind() == ErrorKind::Resources)
            && self.evict_aliases(accesses)?
        {
            acquired = self.evicting(&guard, accesses, || acquire(ticket));
        }
        acquired.map(|acquired| (guard, acquired))
    }

    /// An alias keeps all of its whole on the device, which a task may have no room for. Tells whether
    /// those data had any. No task is being issued.
    fn evict_aliases(&self, accesses: &[Access]) -> Result<bool> {
        let mut has_evicted = false;
        for table in accesses.iter().filter_map(|it| InstanceTable::existing(it.datum)) {
            let is_movable = |it: &&Instance| it.is_alias() && it.is_evictable();
            let state = table.state.lock();
            let aliases = Vec::from_iter(state.instances.iter().filter(is_movable).map(|it| it.id));
            drop(state);
            has_evicted |= !aliases.is_empty();
            aliases.into_iter().try_for_each(|id| table.evict(id).map(drop))?;
        }
        Ok(has_evicted)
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
        let Evictables { tables, caches, .. } = &self.evictables;
        let all: Vec<_> = tables.lock().values().filter_map(Weak::upgrade).collect();
        let mut victims = Vec::new();
        for table in &all {
            let state = table.state.lock();
            let is_movable = |it: &&Instance| it.is_evictable() && it.ticket != ticket;
            for it in state.instances.iter().filter(|it| it.device == device).filter(is_movable) {
                // The datum has an instance, so it is not retired.
                let datum = table.datum();
                let is_next = next.iter().any(|access| access.datum == datum);
                let order = (is_next, state.priority(it), it.ticket, datum.id.serial);
                victims.extend((datum.bytes() > 0).then_some((order, it.id, table)));
            }
        }
        if victims.is_empty() {
            let caches: Vec<_> = caches.lock().values().filter_map(Weak::upgrade).collect();
            return Ok(caches.into_iter().filter(|cache| cache.evict(device)).count() > 0);
        }
        victims.sort_unstable_by_key(|&(order, id, _)| (order, id));
        let mut freed = 0;
        for (_, id, table) in victims {
            freed += table.evict(id)?;
            if freed >= bytes {
                break;
            }
        }
        Ok(true)
    }
}

impl Instance {
    /// A whole goes after its aliases, since until then that would free nothing.
    fn is_evictable(&self) -> bool {
        self.pins == 0 && !self.is_foreign && !self.has_aliases()
    }
}

impl InstanceTable {
    /// Writes the instance back if it is modified, and returns the bytes that are free, or can be freed
    /// now. No task is being issued.
    fn evict(&self, id: u64) -> Result<usize> {
        let alone = self.fetching.lock();
        let state = self.state.lock();
        let Some(instance) = state.instances.iter().find(|it| it.id == id) else { return Ok(0) };
        let priority = state.priority(instance);
        let device = instance.device;
        let bytes = match &instance.block {
            Some(part) if part.others() > 1 => 0,
            Some(part) => part.block_bytes(),
            None => instance.held.bytes(self.datum()),
        };
        drop(state);
        if priority == Priority::Modified {
            // SAFETY: no task is being issued.
            unsafe { self.fetch(&alone) }?;
        }
        self.release(&mut self.state.lock(), |instance| instance.id == id);
        let datum = self.datum().id.serial;
        let kind = ["stale", "shared", "modified"][priority as usize];
        self.engine.lock()?.streams.note(|| Decision::Evict { datum, device, kind });
        Ok(bytes)
    }
}
