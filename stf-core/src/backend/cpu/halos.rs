//! CPU devices share their memory, so a halo moves nothing. It is enforced all the same, so that a
//! kernel which is right here is right on GPUs.

use std::ops::Range;

use crate::hierarchy::{Band, Geometry, Shape, Split};
use crate::kernel::{Binding, Indexing};

pub(crate) struct Halos {
    /// For each `View`.
    widths: Vec<Option<usize>>,
    /// For a `parallel_for`.
    split: Option<Split>,
}

impl Halos {
    /// For a kernel on several devices. It is `None` if no argument has a halo, unless the kernel
    /// `is_on_bands` of a cluster, which need the checks with or without one.
    #[cold]
    pub fn new(
        indexing: &[Indexing],
        split: Option<Split>,
        is_on_bands: bool,
    ) -> Option<Box<Self>> {
        let widths = Vec::from_iter(indexing.iter().filter_map(|indexing| match *indexing {
            Indexing::Halo(width) => Some(Some(width as usize)),
            Indexing::View => Some(None),
            Indexing::OwnPoints | Indexing::Anywhere => None,
        }));
        (is_on_bands || widths.iter().any(Option::is_some))
            .then(|| Box::new(Self { widths, split }))
    }

    /// Takes the first `positions` that lie in one run, and returns them with what they may see.
    #[cold]
    pub(super) fn for_points<P: Binding, const N: usize>(
        &self,
        opened: P::Opened,
        shape: Shape<N>,
        positions: &mut Range<usize>,
    ) -> (P::Opened, Range<usize>) {
        let (split, first) = (self.split.expect("it is a parallel_for"), positions.start);
        let (axis, extents) = (split.axis(), shape.extents());
        let (along, inner) =
            (shape.point_at(first)[axis], extents[axis + 1..].iter().product::<usize>());
        let run = split.run_at(along);
        let left = (run.len - run.below(along)).min(extents[axis] - first / inner % extents[axis]);
        positions.start = positions.end.min(first + left * inner - first % inner);
        (self.confine::<P>(opened, &|_| Some(run)), first..positions.start)
    }

    /// The same for blocks of one device. A part that has several runs is not confined.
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
        (self.confine::<P>(opened, &part), first..blocks.start)
    }

    fn confine<P: Binding>(
        &self,
        opened: P::Opened,
        part: &dyn Fn(&[usize]) -> Option<Band>,
    ) -> P::Opened {
        let mut widths = self.widths.iter();
        P::confine(opened, &mut |extents| {
            let (width, part) = ((*widths.next()?)?, part(extents)?);
            Some(part.within(extents[part.axis], width)).filter(|band| band.period == 0)
        })
    }
}
