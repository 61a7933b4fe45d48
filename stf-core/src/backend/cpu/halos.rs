//! CPU devices share their memory, so a halo moves nothing. It is enforced all the same, so that a
//! kernel which is right here is right on GPUs.

use std::ops::Range;

use crate::hierarchy::{Band, Geometry, Split};
use crate::kernel::{Binding, Indexing};
use crate::task::PointBox;

pub(crate) struct Halos {
    /// For each `View`.
    widths: Vec<Option<usize>>,
    /// For a `parallel_for`.
    split: Option<Split>,
}

impl Halos {
    /// For a kernel on several devices. It is `None` if no argument has a halo.
    #[cold]
    pub fn new(indexing: &[Indexing], split: Option<Split>) -> Option<Box<Self>> {
        let widths = Vec::from_iter(indexing.iter().filter_map(|indexing| match *indexing {
            Indexing::Halo(width) => Some(Some(width as usize)),
            Indexing::View => Some(None),
            _ => None,
        }));
        widths.iter().any(Option::is_some).then(|| Box::new(Self { widths, split }))
    }

    /// Takes the first `positions` that lie in one run of one device, and returns that run and them.
    pub(super) fn take_run(
        &self,
        points: &PointBox,
        positions: &mut Range<usize>,
    ) -> (Band, Range<usize>) {
        let (split, first) = (self.split.expect("it is a parallel_for"), positions.start);
        let (axis, extents) = (split.axis(), points.extents);
        let (along, inner) =
            (points.point_at(first)[axis], extents[axis + 1..].iter().product::<usize>());
        let run = split.run_at(along);
        let left = (run.len - run.below(along)).min(extents[axis] - first / inner % extents[axis]);
        positions.start = positions.end.min(first + left * inner - first % inner);
        (run, first..positions.start)
    }

    /// Takes the first `blocks` of one device, and returns them with what they may see. A device whose part
    /// has several runs sees the whole array.
    #[cold]
    pub(super) fn for_blocks<P: Binding>(
        &self,
        opened: P::Opened,
        geometry: &Geometry,
        blocks: &mut Range<usize>,
    ) -> (P::Opened, Range<usize>) {
        let (first, share) = (blocks.start, geometry.blocks_per_device());
        blocks.start = blocks.end.min((first + 1).next_multiple_of(share));
        let part =
            |extents: &[usize]| Some(Split::of_launch(geometry, extents)?.part(first / share));
        (P::confine(opened, &mut self.confiner(&part)), first..blocks.start)
    }

    /// Confines each `View` that has a halo to the surroundings of the `part` of its extents.
    pub(super) fn confiner<'a>(
        &'a self,
        part: &'a dyn Fn(&[usize]) -> Option<Band>,
    ) -> impl FnMut(&[usize]) -> Option<Band> + 'a {
        let mut widths = self.widths.iter();
        move |extents| {
            let (width, part) = ((*widths.next()?)?, part(extents)?);
            Some(part.within(extents[part.axis], width)).filter(|band| band.period == 0)
        }
    }
}
