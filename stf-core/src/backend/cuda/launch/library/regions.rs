//! The flow's copies between a region and its whole, on a GPU if the data allows that.

use std::sync::Arc;

use super::{Cuda, Job, Library};
use crate::data::{Access, Mode, Route, copy_on_host};
use crate::error::Result;

/// A split or a merge that has been placed on `device`.
pub(crate) struct RegionCopy {
    pub device: usize,
    pub route: Arc<Route>,
}

impl Job<'_> {
    /// For a region that has memory of its own. The copy is made on the host if the whole has to stay there.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that reads its first datum and writes its second, which the route is for.
    pub unsafe fn copy_region(&self, RegionCopy { device, route }: &RegionCopy) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe {
            if self.copy_if(*device, route, || self.can_bring_data(*device))? {
                return Ok(());
            }
            copy_on_host(self.accesses, route, !self.data().engine.tasks_can_fault)
        }
    }

    /// See `Backend::merge`.
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn merge(&self, route: &Arc<Route>, placed: Option<usize>) -> Result<bool> {
        let (data, region) = (self.data(), self.accesses[0].datum);
        let Access { datum: whole, mode } = self.accesses[1];
        if region.replicas().is_none() && whole.replicas().is_none() {
            return Ok(false);
        }
        let (own, theirs) = (data.table(region), data.table(whole));
        let is_in_place = |device| own.is_in_place(theirs, device, mode);
        let found = (0..data.engine.gpus()).find(|&device| is_in_place(device));
        let Some(device) = found.or(placed) else { return Ok(false) };
        // SAFETY: the caller's contract.
        unsafe {
            let is_in_place_on_host = region.is_in_place_on_host();
            // Such a merge is free on the host. A copy here pays only if it keeps the whole valid here.
            let is_worthwhile = || !is_in_place_on_host || theirs.is_complete_on(device);
            let may_copy =
                || placed == Some(device) && is_worthwhile() && self.can_bring_data(device);
            if !self.copy_if(device, route, || is_in_place(device) || may_copy())? {
                return Ok(false);
            }
            if is_in_place_on_host && region.is_home(Mode::Read) {
                theirs.keep_on_host();
            }
        }
        own.end_invalid_host_alias();
        Ok(true)
    }

    /// # Safety
    ///
    /// It is the task's turn.
    unsafe fn can_bring_data(&self, device: usize) -> bool {
        let data = self.data();
        // SAFETY: the caller's contract.
        !self.accesses.iter().any(|it| unsafe { data.table(it.datum).is_held_on_host(*it, device) })
    }

    /// # Safety
    ///
    /// As for `copy_region`.
    unsafe fn copy_if(
        &self,
        device: usize,
        route: &Arc<Route>,
        goes_ahead: impl Fn() -> bool,
    ) -> Result<bool> {
        let route = Arc::clone(route);
        let body = Arc::new(move |cuda: &Cuda<'_>, _: &[Access], at: &[u64]| {
            let is_in_place = at[0] + route.starts[0] as u64 == at[1] + route.starts[1] as u64;
            // SAFETY: the route is for the task's two accesses.
            if is_in_place { Ok(()) } else { unsafe { cuda.copy(&route, at[0], at[1]) } }
        });
        // SAFETY: the caller's contract.
        Ok(goes_ahead()
            && unsafe { self.call_if(&Library { device, body, meter: None }, goes_ahead) }?)
    }
}
