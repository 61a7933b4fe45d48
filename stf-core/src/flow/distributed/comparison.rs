//! What the audit compares of a task and of its data, besides the task's line and its accesses.

use std::any::type_name;
use std::sync::Arc;

use super::Round;
use super::choice::Site;
use crate::comm::{Entry, mix_bytes, mix_text};
use crate::data::{Access, Datum, Mode};
use crate::error::Result;
use crate::flow::Runtime;
use crate::flow::work::Setup;
use crate::graph::{Action, Contents};
use crate::kernel::{Leaf, Leaves};
use crate::replay::{KernelCall, Share, Step};

const ADVICE: &str = "give the data the same values on all ranks, have one rank supply them with \
                      `Flow::data_from`, or make it with `Flow::symmetric`";

impl Runtime {
    /// For data that the program has filled outside any task. Its next use compares the ranks' copies:
    /// by then it has its name, and is no longer frozen.
    pub(in crate::flow) fn note_filled_by_each_rank(&self, datum: &Datum) {
        let is_symmetric = datum.member().map_or(datum.is_symmetric, |it| it.whole.is_symmetric);
        if self.endpoint().is_some() && datum.bytes() > 0 && !is_symmetric {
            datum.directory().needs_comparing = true;
        }
    }

    /// `None` if there is no other rank to compare it with.
    pub(in crate::flow) fn kernel_call<K>(
        &self,
        leaves: &Leaves<'_>,
        setup: &Setup,
        is_banded: bool,
    ) -> Option<Arc<KernelCall>> {
        self.endpoint()?;
        let mut numbers = None;
        // The bands make up one array, which would be a patchwork of the ranks' numbers.
        if is_banded {
            leaves(&mut |leaf| {
                if let Leaf::Given(bytes) = leaf {
                    numbers = Some(mix_bytes(numbers.unwrap_or(0), bytes));
                }
            });
        }
        let widths = setup.widths.clone();
        Some(Arc::new(KernelCall { type_name: type_name::<K>(), widths, numbers }))
    }
}

/// The audit's entry for a task, and a hash of the details that the entry does not hash itself.
pub(super) fn describe(step: &Step, accesses: &[Access], site: Site) -> (Entry, u64) {
    let entry = Entry { rank: site.rank(), ..Entry::new("submits", Some(&step.label)) };
    let Some(kernel) = &step.venue.kernel else { return (entry, 0) };
    let is_band = |at| matches!(step.venue.share(at), Share::Band { .. });
    let is_banded = site == Site::Each && (0..accesses.len()).any(is_band);
    // Each rank runs such a kernel on its own symmetric data, over as much of that as it likes.
    let is_independent = site == Site::Each && !is_banded;
    let remark = describe_kernel(&step.action, kernel, is_banded).filter(|_| !is_independent);
    let details = mix_text(mix_text(0, kernel.type_name), remark.as_deref().unwrap_or_default());
    (Entry { remark, ..entry }, details)
}

fn describe_kernel(action: &Action, kernel: &KernelCall, is_banded: bool) -> Option<String> {
    let (mut text, halos) = match action {
        Action::ParallelFor { shape, halos, .. } => (format!("over {shape}"), halos),
        Action::Launch { halos, .. } => (format!("and widths of {:?}", kernel.widths), halos),
        _ => return None,
    };
    if is_banded {
        text += " on bands";
    }
    if halos.iter().any(Option::is_some) {
        // An argument without a halo shows as `_`.
        let show = |halo: &Option<u32>| halo.map_or("_".to_owned(), |width| width.to_string());
        text += &format!(" with halos of [{}]", Vec::from_iter(halos.iter().map(show)).join(", "));
    }
    if let Some(checksum) = kernel.numbers {
        text += &format!(", given numbers with checksum {checksum:016x}");
    }
    Some(text)
}

impl Round<'_> {
    /// Adds to the audit what each rank has filled for itself, so that no message of this round is
    /// delivered if they differ.
    pub(super) fn compare_contents(&mut self, accesses: &[Access]) -> Result<()> {
        let Some(endpoint) = &self.ranks.endpoint else { return Ok(()) };
        for Access { datum, .. } in accesses {
            let is_being_filled =
                || self.runtime.with_tracker(|it| it.contents(datum.origin)) == Contents::FrozenMut;
            let needs_comparing = datum.directory().needs_comparing;
            if !needs_comparing || is_being_filled() {
                continue;
            }
            datum.directory().needs_comparing = false;
            // SAFETY: every use of the datum starts with a round, under the `upkeep` lock, and this is
            // the first since the program filled it. So it has no task and no loan, and unless a GPU
            // has poisoned it, it is allocated once it is on the host.
            let bytes = unsafe {
                datum.bring_home(Mode::Read)?;
                if datum.poison().is_none() { datum.as_bytes() } else { &[] }
            };
            let checksum = mix_bytes(0, bytes);
            let remark = Some(format!("values with checksum {checksum:016x} in {}", **datum));
            let entry = Entry { remark, advice: Some(ADVICE), ..Entry::new("holds", None) };
            self.key =
                endpoint.note(checksum, entry, || self.runtime.pool.begin_wait_for_ranks())?;
        }
        Ok(())
    }
}
