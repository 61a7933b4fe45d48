//! Strided copies, as loops around a run of contiguous bytes.

use smallvec::SmallVec;

/// One loop. Pairs are for the source and the target, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stride {
    pub count: usize,
    pub steps: [usize; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    pub starts: [usize; 2],
    /// The bytes of a run; 0 if there is nothing to copy.
    pub width: usize,
    /// Outermost first.
    loops: SmallVec<[Stride; 3]>,
}

impl Route {
    /// Makes the runs as long, and the loops as few, as they can be.
    pub fn new(starts: [usize; 2], width: usize, loops: impl IntoIterator<Item = Stride>) -> Self {
        Self::merging(starts, width, loops.into_iter().collect())
    }

    /// The body of `new`, which is not generic so that it is compiled once.
    fn merging(starts: [usize; 2], width: usize, mut given: SmallVec<[Stride; 8]>) -> Self {
        given.retain(|it| it.count != 1);
        let mut route = Self { starts, width, loops: SmallVec::new() };
        if width == 0 || given.iter().any(|it| it.count == 0) {
            return Self { starts: [0; 2], width: 0, ..route };
        }
        given.sort_by_key(|it| it.steps[1]);
        for outer in given {
            match route.loops.first_mut() {
                None if outer.steps == [route.width; 2] => route.width *= outer.count,
                Some(inner) if outer.steps == inner.steps.map(|step| step * inner.count) => {
                    inner.count *= outer.count;
                }
                _ => route.loops.insert(0, outer),
            }
        }
        route
    }

    pub fn reversed(&self) -> Self {
        let swap = |[from, to]: [usize; 2]| [to, from];
        let loops = self.loops.iter().map(|it| Stride { steps: swap(it.steps), ..*it });
        Self::new(swap(self.starts), self.width, loops)
    }

    pub fn bytes(&self) -> usize {
        self.loops.iter().fold(self.width, |bytes, it| bytes * it.count)
    }

    pub fn is_contiguous(&self) -> bool {
        self.loops.is_empty()
    }

    /// Takes out the longest loop that `is_allowed`. Each run of the rest is where that one starts.
    pub fn peel(&self, is_allowed: impl Fn(&Stride) -> bool) -> (Self, Stride) {
        let mut rest = self.clone();
        let allowed = self.loops.iter().enumerate().filter(|it| is_allowed(it.1));
        let longest = allowed.max_by_key(|it| it.1.count).map(|it| rest.loops.remove(it.0));
        (rest, longest.unwrap_or(Stride { count: 1, steps: [self.width; 2] }))
    }

    /// Where each run starts.
    pub fn runs(&self) -> impl ExactSizeIterator<Item = [usize; 2]> + use<> {
        let Self { starts, width, loops } = self.clone();
        (0..self.bytes() / width.max(1)).map(move |mut run| {
            loops.iter().rev().fold(starts, |[from, to], &Stride { count, steps }| {
                let turn = run % count;
                run /= count;
                [from + turn * steps[0], to + turn * steps[1]]
            })
        })
    }

    /// Calls `visit` with each run, in an order that is kind to caches when the copy transposes.
    #[inline(always)]
    pub fn for_each_run(&self, mut visit: impl FnMut(usize, usize)) {
        const STRIP: usize = 64;
        let mut rest = self.clone();
        let inner = rest.loops.pop().unwrap_or(Stride { count: 1, steps: [0; 2] });
        let strip = if inner.steps[0] > STRIP * self.width { STRIP } else { inner.count };
        for first in (0..inner.count).step_by(strip) {
            for [from, to] in rest.runs() {
                for turn in first..inner.count.min(first + strip) {
                    visit(from + turn * inner.steps[0], to + turn * inner.steps[1]);
                }
            }
        }
    }

    /// Whether it stays inside a source and a target with those `sizes`.
    pub fn fits(&self, sizes: [usize; 2]) -> bool {
        let reach = |at: usize| self.loops.iter().map(move |it| (it.count - 1) * it.steps[at]);
        (0..2).all(|at| self.starts[at] + reach(at).sum::<usize>() + self.width <= sizes[at])
    }

    pub fn copy(&self, source: &[u8], target: &mut [u8]) {
        assert!(self.fits([source.len(), target.len()]), "a copy stays inside its data");
        // SAFETY: the runs lie inside the two slices, which cannot overlap.
        unsafe { self.copy_raw(source.as_ptr(), target.as_mut_ptr()) }
    }

    /// # Safety
    ///
    /// Its runs can be read from `source` and written to `target`, and those of the two do not overlap.
    pub unsafe fn copy_raw(&self, source: *const u8, target: *mut u8) {
        macro_rules! runs_of {
            ($width:expr) => {
                // SAFETY: the caller's contract.
                self.for_each_run(|from, to| unsafe {
                    source.add(from).copy_to_nonoverlapping(target.add(to), $width);
                })
            };
        }
        // A constant width is a move rather than a call.
        match self.width {
            4 => runs_of!(4),
            8 => runs_of!(8),
            width => runs_of!(width),
        }
    }
}
