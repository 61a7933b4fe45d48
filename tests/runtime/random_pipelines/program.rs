//! Random pipelines, as values.

use std::array;
use std::ops::Range;

use fastrand::Rng;
use stf_core::Boundary;

/// The arrays that have handles come first among those in view, and then the temporaries of each block around a task.
pub const NAMED: usize = 4;
pub const TOTALS: usize = 2;

#[derive(Debug)]
pub struct Program<const N: usize> {
    pub named: [[usize; N]; NAMED],
    pub body: Block<N>,
    pub has_loop: bool,
}

/// What one `record` records.
#[derive(Debug)]
pub struct Block<const N: usize> {
    /// The extents of each, and whether it is made with contents.
    pub temporaries: Vec<([usize; N], bool)>,
    pub statements: Vec<Statement<N>>,
}

#[derive(Debug)]
pub enum Statement<const N: usize> {
    Kernel {
        kind: Kind,
        shape: [Range<i64>; N],
        inputs: [Input<N>; 2],
        out: usize,
        is_rw: bool,
    },
    Swap(usize, usize),
    /// A host task that reads the one, and changes an element of the other.
    Host(usize, usize),
    Repeat(u64, Block<N>),
    While(u32, Block<N>),
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    CombineTwo { salt: u32 },
    ShiftTwo,
    UpdateSome { mask: u32 },
    BlurRows { radius: i64 },
    LookUp { modulus: u32 },
    CopyAndTotal { total: usize, keeps_old: bool },
    TotalOf { total: usize, keeps_old: bool },
    AddTotal { total: usize },
}

#[derive(Clone, Copy, Debug)]
pub struct Input<const N: usize> {
    pub array: usize,
    pub offset: [i64; N],
    pub boundaries: [Boundary; N],
    pub has_constant: bool,
}

/// An array in view.
#[derive(Clone, Copy)]
struct Known<const N: usize> {
    extents: [usize; N],
    is_written: bool,
}

struct Dice<const N: usize> {
    rng: Rng,
    /// Arrays have these, or are a little larger.
    extents: [usize; N],
    is_ragged: bool,
    may_fail: bool,
    /// In sixteenths, how many kernels are point-wise over all elements. GPUs join only those.
    plainness: u8,
    arrays: Vec<Known<N>>,
    /// The last array that was written, which the next kernel most likely reads.
    last: usize,
    has_loop: bool,
}

impl<const N: usize> Program<N> {
    pub fn new(mut rng: Rng, is_for_gpus: bool) -> Self {
        let most = [[1500, 0], [90, 12], [60, 4], [40, 3]][N - 1];
        let extents = array::from_fn(|axis| rng.usize(1..=most[axis.min(1)]));
        let (is_ragged, may_fail) = (rng.u8(..3) == 0, rng.u8(..3) == 0);
        let plainness = if is_for_gpus { 12 } else { rng.u8(..10) };
        let mut dice = Dice {
            rng,
            extents,
            is_ragged,
            may_fail,
            plainness,
            arrays: Vec::new(),
            last: 0,
            has_loop: false,
        };
        let named = array::from_fn(|_| dice.extents());
        dice.arrays.extend(named.map(|extents| Known { extents, is_written: true }));
        Self { named, body: dice.block(0), has_loop: dice.has_loop }
    }
}

impl<const N: usize> Dice<N> {
    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn extents(&mut self) -> [usize; N] {
        self.extents.map(|extent| extent + usize::from(self.is_ragged && self.one_in(3)))
    }

    fn block(&mut self, depth: usize) -> Block<N> {
        let outer = self.arrays.len();
        let temporaries =
            Vec::from_iter((0..self.rng.usize(..5)).map(|_| (self.extents(), self.one_in(10))));
        self.arrays
            .extend(temporaries.iter().map(|&(extents, _)| Known { extents, is_written: false }));
        let statements = (0..self.rng.usize(1..if depth == 0 { 10 } else { 6 }))
            .map(|_| self.statement(depth))
            .collect();
        self.arrays.truncate(outer);
        self.last = self.last.min(NAMED - 1);
        Block { temporaries, statements }
    }

    /// An array that has been written, if there is one besides `other` that `is_fit`.
    fn written(&mut self, other: usize, is_fit: impl Fn(&Known<N>) -> bool) -> Option<usize> {
        let is_candidate =
            |at: &usize| *at != other && self.arrays[*at].is_written && is_fit(&self.arrays[*at]);
        let candidates = Vec::from_iter((0..self.arrays.len()).filter(is_candidate));
        let last = Some(self.last).filter(|it| candidates.contains(it) && self.rng.bool());
        last.or_else(|| self.rng.choice(candidates))
    }

    fn statement(&mut self, depth: usize) -> Statement<N> {
        let one = self.written(usize::MAX, |_| true).unwrap();
        let extents = self.arrays[one].extents;
        match (self.rng.u8(..32), self.written(one, |it| it.extents == extents)) {
            (0..3, Some(other)) => Statement::Swap(one, other),
            (3, Some(other)) => Statement::Host(one, other),
            (4..9, _) if depth < 2 => {
                self.has_loop = true;
                Statement::Repeat(
                    self.rng.u64(1..if depth == 0 { 8 } else { 3 }),
                    self.block(depth + 1),
                )
            }
            (9, _) if depth < 2 => {
                self.has_loop = true;
                Statement::While(self.rng.u32(1..3), self.block(depth + 1))
            }
            _ => self.kernel(),
        }
    }

    fn kernel(&mut self) -> Statement<N> {
        let unwritten =
            self.arrays.iter().position(|it| !it.is_written).filter(|_| !self.one_in(3));
        let out = unwritten.unwrap_or_else(|| self.rng.usize(..self.arrays.len()));
        let (is_plain, is_written) =
            (self.rng.u8(..16) < self.plainness, self.arrays[out].is_written);
        let (total, keeps_old) = (self.rng.usize(..TOTALS), self.rng.bool());
        let kind = match self.rng.u8(..16) {
            0 => Kind::TotalOf { total, keeps_old },
            1 if is_written => Kind::AddTotal { total },
            2 | 3 => Kind::UpdateSome { mask: if self.rng.bool() { !0 } else { 3 } },
            4 | 5 if self.may_fail => Kind::LookUp { modulus: [5, 300, 5000][self.rng.usize(..3)] },
            _ if is_plain => Kind::CombineTwo { salt: self.rng.u32(..) },
            4..8 => Kind::CopyAndTotal { total, keeps_old },
            8 => Kind::BlurRows { radius: self.rng.i64(0..4) },
            _ => Kind::ShiftTwo,
        };
        let moves = matches!(kind, Kind::ShiftTwo | Kind::UpdateSome { .. }) && !is_plain;
        let inputs = [(); 2].map(|()| self.input(out, moves));
        let is_one_point = !is_plain && self.one_in(30);
        let shape = array::from_fn(|axis| {
            let mut along = 0..self.arrays[out].extents[axis] as i64;
            // A point whose index is outside an array fails, unless there is a boundary.
            for Input { array, offset, boundaries, has_constant } in inputs {
                if boundaries[axis] == Boundary::None
                    && !has_constant
                    && !(self.may_fail && self.one_in(40))
                {
                    let end = self.arrays[array].extents[axis] as i64 - offset[axis];
                    along = along.start.max(-offset[axis])..along.end.min(end);
                }
            }
            if !is_plain && along.end - along.start > 1 && self.one_in(4 * N as u8) {
                let cut = self.rng.i64(along.start + 1..along.end);
                along = if self.rng.bool() { along.start..cut } else { cut..along.end };
            }
            if is_one_point && !along.is_empty() {
                along.start = self.rng.i64(along.clone());
                along.end = along.start + 1;
            }
            if along.is_empty() { 0..0 } else { along }
        });
        if !matches!(kind, Kind::TotalOf { .. }) {
            (self.arrays[out].is_written, self.last) = (true, out);
        }
        Statement::Kernel { kind, shape, inputs, out, is_rw: is_written && self.rng.bool() }
    }

    fn input(&mut self, out: usize, moves: bool) -> Input<N> {
        let array = self.written(out, |_| true).unwrap();
        let reach = if !moves {
            0
        } else if self.one_in(8) {
            7
        } else {
            2
        };
        let offset = array::from_fn(|axis| {
            if axis == 0 || self.rng.bool() { self.rng.i64(-reach..=reach) } else { 0 }
        });
        let kinds = [Boundary::None, Boundary::Periodic, Boundary::Clamped, Boundary::Mirrored];
        let boundaries = match self.rng.u8(..4) {
            2 if moves => [kinds[self.rng.usize(..4)]; N],
            3 if moves => array::from_fn(|_| kinds[self.rng.usize(..4)]),
            _ => [Boundary::None; N],
        };
        Input { array, offset, boundaries, has_constant: moves && self.one_in(8) }
    }
}
