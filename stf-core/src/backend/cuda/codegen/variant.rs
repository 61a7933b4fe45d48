//! What a kernel's code is specialised for, and the whole source for that.

use std::fmt::Write;

use super::{Code, Translation};
use crate::hierarchy::MAX_LEVELS;

macro_rules! prelude {
    ($($file:literal)*) => {
        concat!($(include_str!(concat!("../prelude/", $file, ".cuh")), "\n"),*)
    };
}

const COMMON: &str =
    prelude!("base" "task" "numbers" "shapes" "memory" "sub_views" "versioning" "reductions");
const FOR_POINTS: &str = prelude!("points");
const FOR_THREADS: &str = prelude!("threads" "barriers");
const FOR_REMOTE: &str = prelude!("ring" "remote");
const FOR_MESSAGES: &str = prelude!("messages");
const FOR_SCOPES: &str = prelude!("lanes" "spawning" "scheduler");
/// The numbers that few kernels have, by their names.
const FOR_NUMBERS: [([&str; 2], &str); 2] =
    [(["u128", "i128"], prelude!("int128")), (["f16", "bf16"], prelude!("halves"))];

/// In a narrow launch, all extents, lengths, coordinates and ranks are below this. So a position plus a
/// coordinate fits an `i32`.
pub(crate) const NARROW_LIMIT: usize = 1 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub several_devices: bool,
    pub known_indices_fit: bool,
    /// Whether the kernel has a `proof`, and that holds.
    pub is_proven: bool,
    /// Whether indices fit 32 bits.
    pub is_narrow: bool,
    pub has_boundaries: bool,
    /// Whether the grid is smaller than the work, so that each block goes on to further parts of it.
    /// A compiler takes whatever it can out of that loop, which costs many registers.
    pub strides: bool,
    pub max_threads: usize,
    /// The number of tokens, each of which has a stamp as an array does.
    pub tokens: usize,
}

/// A `Reciprocal` of `prelude/task.cuh`, which is exact for numbers below `NARROW_LIMIT`.
pub(crate) fn reciprocal(divisor: usize) -> usize {
    let divisor = divisor.clamp(1, NARROW_LIMIT);
    let shift = NARROW_LIMIT.ilog2() + divisor.next_power_of_two().ilog2();
    (1_usize << shift).div_ceil(divisor) | (shift as usize) << 32
}

impl Translation {
    fn code(&self, variant: Variant) -> &Code {
        &self.codes[usize::from(variant.is_proven)]
    }

    /// Whether it can fail for another reason than a poisoned input.
    pub fn may_fail(&self, variant: Variant) -> bool {
        self.code(variant).may_fail || !(variant.known_indices_fit || self.known_indices.is_empty())
    }

    pub fn source(&self, variant: Variant) -> String {
        let switches = [
            ("is_hierarchy", self.is_hierarchy),
            ("several_devices", variant.several_devices),
            ("known_indices_fit", variant.known_indices_fit),
            ("may_fail", self.may_fail(variant)),
            ("is_narrow", variant.is_narrow),
            ("has_boundaries", variant.has_boundaries),
            ("is_fused", self.is_fused),
            ("strides", variant.strides),
            ("meets", self.meets()),
            ("is_uniform", self.is_uniform),
            ("is_stencil", self.is_stencil),
            ("uses_warps", self.uses_warps),
            ("has_scratch", !self.scratch.buffers.is_empty()),
            ("has_global_scratch", self.scratch.buffers.iter().any(|it| !it.is_in_block)),
        ];
        // A `Scope` of `prelude/base.cuh`.
        let scope = match () {
            () if variant.several_devices || self.is_remote => 2,
            () if self.blocks_communicate || !self.spawned.is_empty() => 1,
            () => 0,
        };
        let counts = [
            ("max_threads", variant.max_threads),
            ("points_per_thread", self.points_per_thread),
            ("widest_slot", MAX_LEVELS - self.widest_barrier),
            ("scope", scope),
            ("partial_bytes", self.partial_bytes.whole),
            ("stamps", self.stamps(variant.tokens)),
            ("argument_bytes", self.argument_bytes(variant.tokens)),
            ("scratch_buffers", self.scratch.buffers.len().max(1)),
            ("log_addresses", self.log_addresses()),
        ];
        let mut source = format!(
            "// The kernel `{}` comes after stf's prelude.\n\nnamespace stf::config {{\n",
            self.name
        );
        for (name, value) in switches {
            _ = writeln!(source, "constexpr bool {name} = {value};");
        }
        for (name, value) in counts {
            _ = writeln!(source, "constexpr unsigned {name} = {value};");
        }
        let offsets = Vec::from_iter(self.scratch.buffers.iter().map(|it| it.offset.unwrap_or(0)));
        _ = writeln!(
            source,
            "constexpr struct {{ unsigned of[scratch_buffers]; }} scratch_offsets = {{{{{}}}}};",
            Vec::from_iter(offsets.iter().map(usize::to_string)).join(", ")
        );
        let specific = match self.is_hierarchy {
            true => FOR_THREADS,
            false if self.spawned.is_empty() => FOR_POINTS,
            false => FOR_SCOPES,
        };
        let remote = if self.is_remote { FOR_REMOTE } else { "" };
        let messages = if self.has_messages() { FOR_MESSAGES } else { "" };
        let text = &self.code(variant).text;
        let words = || text.split(|c: char| !c.is_alphanumeric() && c != '_');
        let used = FOR_NUMBERS.iter().filter(|(names, _)| words().any(|it| names.contains(&it)));
        let numbers = String::from_iter(used.map(|(_, prelude)| *prelude));
        format!(
            "{source}}}\n\n{COMMON}{numbers}{specific}{remote}{messages}// The kernel.\n\n{text}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reciprocal_gives_each_quotient_exactly() {
        let most = NARROW_LIMIT - 1;
        for divisor in (1..2000).chain([65_535, 65_537, (1 << 29) + 1, most - 1, most]) {
            let (factor, shift) = (reciprocal(divisor) as u32 as usize, reciprocal(divisor) >> 32);
            let last = most / divisor * divisor;
            for count in [0, divisor - 1, divisor, last - 1, last, most] {
                assert_eq!((count * factor) >> shift, count / divisor, "{count} / {divisor}");
            }
        }
    }
}
