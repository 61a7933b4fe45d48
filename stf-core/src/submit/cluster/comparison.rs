//! What the audit compares of a task and of its data, besides the task's line and its accesses.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use super::Round;
use super::choice::RunsOn;
use super::shares::is_on_bands;
use crate::comm::{Entry, mix, mix_bytes, mix_text};
use crate::data::{Access, Datum, Mode};
use crate::error::Result;
use crate::graph::Contents;
use crate::kernel::Leaf;
use crate::submit::Runtime;
use crate::task::{Op, Origin, TaskDesc};

const ADVICE: &str = "give the data the same values on all ranks, have one rank supply them with \
                      `Flow::data_from`, or make it with `Flow::symmetric`";

impl Runtime {
    /// For data that the program has filled outside any task. Its next use compares the ranks' copies:
    /// by then it has its name, and is no longer frozen.
    pub(crate) fn note_filled_by_each_rank(&self, datum: &Datum) {
        let is_symmetric = datum.member().map_or(datum.is_symmetric, |it| it.whole.is_symmetric);
        if self.endpoint().is_some() && datum.bytes() > 0 && !is_symmetric {
            datum.directory().needs_comparing = true;
        }
    }
}

/// The audit's entry for a task, and a hash of the details that the entry does not hash itself. Those
/// are left out unless the rank `has_peers` to compare them with.
pub(super) fn describe(
    task: &TaskDesc<'_>,
    accesses: &[Access],
    runs_on: RunsOn,
    has_peers: bool,
) -> (Entry, u64) {
    let entry = Entry { rank: runs_on.rank(), ..Entry::new("submits", Some(&task.label)) };
    let Some(call) = task.kernel().filter(|_| has_peers && task.origin == Origin::User) else {
        return (entry, 0);
    };
    let mut hash = mix_text(0, call.def.type_name);
    let is_banded = runs_on == RunsOn::Each && is_on_bands(task, accesses);
    // Each rank runs such a kernel on its own symmetric data, over as much of that as it likes.
    if runs_on == RunsOn::Each && !is_banded {
        return (entry, hash);
    }
    // The geometry is left out, since it depends on the rank's devices.
    let mut remark = match &task.op {
        Op::ParallelFor(_, it) => {
            hash = mix_value(hash, (it.axes, it.start, it.extents, it.partitioner));
            format!("over {}", **it)
        }
        Op::Launch(_, launch) => {
            hash = mix_value(hash, (&launch.widths, &launch.scratch_extents));
            let scratch = match &launch.scratch_extents[..] {
                [] => String::new(),
                extents => format!(" and dynamic scratch memory of {extents:?}"),
            };
            format!("and widths of {:?}{scratch}", launch.widths)
        }
        _ => unreachable!("the task is a kernel"),
    };
    if is_banded {
        remark += " on bands";
    }
    let halos = call.halos();
    if halos.iter().any(Option::is_some) {
        // An argument without a halo shows as `_`.
        let show = |halo: &Option<u32>| halo.map_or("_".to_owned(), |width| width.to_string());
        remark +=
            &format!(" with halos of [{}]", Vec::from_iter(halos.iter().map(show)).join(", "));
    }
    // The bands make up one array, which would be a patchwork of the ranks' numbers.
    let mut numbers = None;
    call.values.leaves(&mut |leaf| {
        let given: &[&[u8]] = match leaf {
            Leaf::Given(bytes) => &[bytes],
            Leaf::Array(it) if !it.are_none() => &[&it.axes, &it.constant],
            _ => &[],
        };
        for bytes in given.iter().filter(|_| is_banded) {
            numbers = Some(mix_bytes(numbers.unwrap_or(0), bytes));
        }
    });
    remark.extend(numbers.map(|checksum| format!(", given numbers with checksum {checksum:016x}")));
    (Entry { remark: Some(remark), ..entry }, mix_value(hash, (is_banded, halos, numbers)))
}

/// The hasher has fixed keys, so that all ranks get the same.
pub(super) fn mix_value(hash: u64, value: impl Hash) -> u64 {
    mix(hash, BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
}

impl Round<'_> {
    /// Adds to the audit what each rank has filled for itself, so that no message of this round is
    /// delivered if they differ.
    pub fn compare_contents(&mut self, accesses: &[Access]) -> Result<()> {
        let Some(endpoint) = &self.ranks.endpoint else { return Ok(()) };
        for Access { datum, .. } in accesses {
            let is_being_filled =
                || self.runtime.with_tracker(|it| it.contents(datum.id)) == Contents::FrozenMut;
            let needs_comparing = datum.directory().needs_comparing;
            if !needs_comparing || is_being_filled() {
                continue;
            }
            datum.directory().needs_comparing = false;
            // SAFETY: every use of the datum starts with a round, under the `coherence` lock, and this is
            // the first since the program filled it. So it has no task and no loan, and unless a GPU
            // has poisoned it, it is allocated once it is on the host.
            let checksum = unsafe {
                datum.bring_home(Mode::Read)?;
                let mix = |bytes: &[u8]| mix_bytes(0, bytes);
                if datum.poison().is_none() { datum.with_comparable_bytes(mix) } else { mix(&[]) }
            };
            let remark = Some(format!("values with checksum {checksum:016x} in {datum}"));
            let entry = Entry { remark, advice: Some(ADVICE), ..Entry::new("holds", None) };
            self.key =
                endpoint.note(checksum, entry, || self.runtime.pool.begin_wait_for_ranks())?;
        }
        Ok(())
    }
}
