//! What the analysis of a kernel finds for one task's arguments.

use std::array;
use std::ops::Range;

use smallvec::SmallVec;

use super::{KernelCall, PointBox};
use crate::data::Access;
use crate::hierarchy::MAX_RANK;
use crate::ir::{Argument, Beyond, Footprints, Offsets, Proof};
use crate::kernel::{Indexing, Leaf};

/// What the analysis needs of one leaf, kept beyond the visit of it.
enum Kept {
    /// Its place among the bytes of all values.
    Value(Range<usize>),
    View {
        access: usize,
        beyond: [Beyond; MAX_RANK],
    },
    Other,
}

impl KernelCall<'_> {
    /// Gives `solve` an argument for each leaf. A scalar that is data counts as having any value.
    fn with_arguments<R>(
        &self,
        accesses: &[Access],
        solve: impl FnOnce(&[Argument<'_>], &[Kept]) -> R,
    ) -> R {
        let (mut kept, mut bytes) = (SmallVec::<[_; 8]>::new(), SmallVec::<[u8; 64]>::new());
        let mut next_access = 0;
        self.values.leaves(&mut |leaf| {
            let access = next_access;
            next_access += usize::from(leaf.is_data());
            kept.push(match leaf {
                Leaf::Given(value) => {
                    bytes.extend_from_slice(value);
                    Kept::Value(bytes.len() - value.len()..bytes.len())
                }
                Leaf::Array(it) => {
                    Kept::View { access, beyond: array::from_fn(|axis| it.beyond(axis)) }
                }
                _ => Kept::Other,
            });
        });
        let arguments = SmallVec::<[_; 8]>::from_iter(kept.iter().map(|leaf| match *leaf {
            Kept::Value(ref place) => Argument::Value(&bytes[place.clone()]),
            Kept::View { access, .. } => {
                let datum = accesses[access].datum;
                Argument::View { extents: datum.axes(), low: [0; _], len: datum.extents() }
            }
            Kept::Other => Argument::Other,
        }));
        solve(&arguments, &kept)
    }

    /// Whether `proof` holds for a shape that is not empty, or for a launch with those `widths`.
    pub fn proves(
        &self,
        proof: &Proof,
        shape: ([i64; MAX_RANK], [usize; MAX_RANK]),
        widths: &[usize],
        accesses: &[Access],
    ) -> bool {
        self.with_arguments(accesses, |arguments, _| proof.holds(shape, widths, arguments))
    }

    /// One for each access, for a shape that is not empty.
    pub fn footprints(&self, points: &PointBox, accesses: &[Access]) -> Footprints {
        let PointBox { axes, start, extents, .. } = *points;
        let mut leaves_of_accesses = SmallVec::<[_; 8]>::new();
        self.for_each_data_leaf(|_, leaf, _| leaves_of_accesses.push(leaf));
        let Footprints { each, may_fail } = self.with_arguments(accesses, |arguments, kept| {
            let beyond = |leaf: usize, axis: usize| match kept[leaf] {
                Kept::View { beyond, .. } => beyond[axis],
                _ => Beyond::Fails,
            };
            self.def.analysis.footprints((start, extents), arguments, beyond)
        });
        let footprint = |(at, (access, indexing)): (usize, (Access, _))| {
            let own: [usize; MAX_RANK] = access.datum.extents();
            array::from_fn(|axis| match indexing {
                Indexing::View | Indexing::Halo(_) => each[leaves_of_accesses[at]][axis],
                Indexing::OwnPoints | Indexing::OwnRows if axis < axes => Offsets::default(),
                _ => Offsets::anywhere(start[axis], extents[axis], own[axis]),
            })
        };
        Footprints { each: self.indexed(accesses).enumerate().map(footprint).collect(), may_fail }
    }
}
