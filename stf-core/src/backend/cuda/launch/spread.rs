//! What each device of a kernel needs of each argument, and where.

use super::plan::{LaunchPlan, Target};

use crate::backend::cuda::driver::Link;
use crate::backend::cuda::memory::{Engine, Request, Storage};
use crate::data::{Access, Holding};
use crate::error::{Result, bail};
use crate::hierarchy::Split;
use crate::kernel::Indexing;
use crate::task::InferredHalos;

impl LaunchPlan {
    /// `split` tells how an array with those extents is dealt out, if that is known.
    pub(super) fn spread(
        &mut self,
        target: &Target<'_>,
        split: impl Fn(&[usize]) -> Option<Split>,
        halos: Option<&InferredHalos>,
    ) -> Result<()> {
        let home = self.parts[0].device;
        let is_spread = self.parts.len() > 1;
        if target.epoch_sharers.is_some() && !target.data_places.is_empty() {
            bail!(Usage, "a kernel with a remote access cannot have `data_on`");
        }
        if !is_spread && target.data_places.is_empty() {
            return Ok(());
        }
        let needed =
            if self.reporter.kernel.uses_atomics { Link::Atomics } else { Link::LoadsAndStores };
        for (at, part) in self.parts.iter_mut().enumerate() {
            for (access, (Access { datum, mode }, indexing)) in target.indexed().enumerate() {
                let split = split(datum.axes()).filter(|_| is_spread);
                let extent = |split: Split| datum.axes()[split.axis()];
                let band = match indexing {
                    // A launch deals out an array's own axes, and not those of its rows' points.
                    Indexing::OwnRows if self.reporter.kernel.is_hierarchy => None,
                    Indexing::OwnPoints | Indexing::OwnRows => {
                        split.map(|it| it.owned(at, extent(it)))
                    }
                    Indexing::Halo(halo) => {
                        split.map(|it| it.part(at).within(extent(it), halo as usize))
                    }
                    Indexing::View => {
                        let halo = halos.and_then(|it| it.of(access));
                        split.zip(halo).map(|(split, halo)| halo.around(split.part(at)))
                    }
                    Indexing::OwnColumns | Indexing::Anywhere => None,
                };
                let (device, holding) = match (target.data_place(datum), band) {
                    (Some(device), _) => (device, Holding::WHOLE),
                    (None, Some(band)) => (part.device, Holding::of(band, datum)),
                    (None, None) if mode.writes() => (home, Holding::WHOLE),
                    (None, None) => (part.device, Holding::WHOLE),
                };
                if device != part.device && target.engine.link(part.device, device)? < needed {
                    let (name, own) = (datum, part.device);
                    bail!(
                        Mapping,
                        "cuda{own} cannot use {name} in the memory of cuda{device} as this kernel must, since their link is missing or lacks atomics: leave out `data_on`"
                    );
                }
                part.requests.push(Request { device, holding, storage: Storage::Any });
            }
        }
        self.keep_shared_data_in_pools(target.engine);
        Ok(())
    }

    /// All parts that use a datum on one device have to get the same instance there.
    fn keep_shared_data_in_pools(&mut self, engine: &Engine) {
        let gpu = |device: usize| engine.devices[device].gpu.ordinal;
        for access in 0..self.parts[0].requests.len() {
            if self.parts.iter().any(|part| gpu(part.device) != gpu(part.requests[access].device)) {
                self.parts.iter_mut().for_each(|it| it.requests[access].storage = Storage::Pool);
            }
        }
    }
}
