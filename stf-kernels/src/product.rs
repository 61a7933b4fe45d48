//! Products of dense matrices, alone or in batches. The kernel goes through tiles in scratch memory.

use stf_core::prelude::*;
use stf_core::{Accumulator, Flat, Handle, Layout, Result};

use crate::Algorithms;
use crate::algorithms::{require_extents, row_major};
use crate::cpu::product::{Batch, Factors, Sizes};

const SIDE: usize = 16;

/// In a large product, a thread has this many rows and columns.
const REGISTER_SIDE: usize = 4;

/// A thread that has several elements adds their panels up plainly, as an `Accumulator` does its first terms.
const MOST_PLAIN_PANELS: usize = 16;

/// With fewer large tiles, most of a GPU would be idle.
const FEWEST_LARGE_TILES: usize = 32;

/// A product sums runs of terms, then panels of runs, and then the panels. That keeps long sums of
/// floats accurate, while all but the last step stay plain additions, which vectorise.
pub(crate) const RUN: usize = 4 * SIDE;
pub(crate) const PANEL: usize = 64 * RUN;

/// The options of a [`general_product`](Algorithms::general_product): which factors to transpose,
/// and how to scale and accumulate.
#[derive(Clone, Copy, Debug)]
#[must_use = "this only describes a product"]
pub struct Product<T> {
    transposes_a: bool,
    transposes_b: bool,
    scaling: Scaling<T>,
}

impl<T: Number> Product<T> {
    /// Describes the plain product `c = a * b`.
    pub fn new() -> Self {
        Self { transposes_a: false, transposes_b: false, scaling: Scaling::NONE }
    }

    /// Uses the transpose of `a`, without storing it.
    pub fn transpose_a(self) -> Self {
        Self { transposes_a: true, ..self }
    }

    /// Uses the transpose of `b`, without storing it.
    pub fn transpose_b(self) -> Self {
        Self { transposes_b: true, ..self }
    }

    /// Multiplies the product by `alpha`.
    pub fn scale(self, alpha: T) -> Self {
        Self { scaling: Scaling { alpha, ..self.scaling }, ..self }
    }

    /// Adds `beta` times the old `c`. As in a BLAS, `c` is not read if `beta` is zero.
    pub fn accumulate(self, beta: T) -> Self {
        Self { scaling: Scaling { beta, ..self.scaling }, ..self }
    }
}

impl<T: Number> Default for Product<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// `c = alpha * sum + beta * c`.
#[derive(Clone, Copy, Debug, Element)]
#[repr(C)]
pub(crate) struct Scaling<T> {
    alpha: T,
    beta: T,
}

impl<T: Number> Scaling<T> {
    pub const NONE: Self = Self { alpha: T::ONE, beta: T::ZERO };

    /// `apply`, for as many elements as both have.
    #[inline(always)]
    pub fn apply_to_all(self, sums: &[T], c: &mut [T]) {
        if self.reads_old() {
            c.iter_mut().zip(sums).for_each(|(c, &sum)| *c = self.apply(sum, *c));
        } else {
            c.iter_mut().zip(sums).for_each(|(c, &sum)| *c = self.apply(sum, T::ZERO));
        }
    }
}

#[device]
impl<T: Number> Scaling<T> {
    #[inline(always)]
    pub fn reads_old(self) -> bool {
        self.beta != T::ZERO
    }

    #[inline(always)]
    pub fn apply(self, sum: T, old: T) -> T {
        multiply_add(self.alpha, sum, if self.reads_old() { self.beta * old } else { T::ZERO })
    }
}

/// For host code, in which `+` on integers would not wrap around.
#[device]
#[inline(always)]
pub(crate) fn add<T: Number>(a: T, b: T) -> T {
    a + b
}

/// `a * b + c`, which floats round only once. That is one instruction, and the same on any place.
#[device]
#[inline(always)]
pub(crate) fn multiply_add<T: Number>(a: T, b: T, c: T) -> T {
    if 0.5_f32 as T == T::ZERO {
        a * b + c
    } else if const { size_of::<T>() <= 4 } {
        (a as f32).mul_add(b as f32, c as f32) as T
    } else {
        (a as f64).mul_add(b as f64, c as f64) as T
    }
}

/// The index of the first element of matrix number `matrix` of a batch, or of its only one.
#[device]
fn corner_of<const N: usize>(extents: [usize; N], mut matrix: usize) -> [usize; N] {
    let mut index = [0_usize; N];
    for axis in (0..N - 2).rev() {
        (index[axis], matrix) = (matrix % extents[axis], matrix / extents[axis]);
    }
    index
}

#[device]
fn element_of<const N: usize>(mut corner: [usize; N], row: usize, column: usize) -> [usize; N] {
    (corner[N - 2], corner[N - 1]) = (row, column);
    corner
}

/// A factor's matrix in a batch, as one side of a product.
#[device]
#[derive(Clone, Copy)]
struct Factor<T, const N: usize> {
    batch: View<T, N>,
    corner: [usize; N],
    /// Whether the terms of one sum lie along its rows.
    has_terms_in_rows: bool,
    /// The first of the block's rows or columns of the product.
    first: usize,
}

#[device]
impl<T: Number, const N: usize> Factor<T, N> {
    /// Where in the factor's tile the thread at `[y, x]` loads: the term, and the line of the product.
    /// Neighbouring threads so read along a row.
    fn place(self, [y, x]: [usize; 2]) -> (usize, usize) {
        if self.has_terms_in_rows { (x, y) } else { (y, x) }
    }

    /// One term's factors for `R` lines that lie `SIDE` apart, with zeros outside the matrix.
    fn load<const R: usize>(self, term: usize, line: usize) -> [T; R] {
        let (extents, mut values) = (self.batch.extents(), [T::ZERO; R]);
        for own in 0..R {
            let line = self.first + own * SIDE + line;
            let (row, column) = if self.has_terms_in_rows { (line, term) } else { (term, line) };
            let (index, mut is_inside) = (element_of(self.corner, row, column), true);
            // The compiler drops the bounds check of each axis that is tested here.
            for axis in 0..N {
                is_inside &= index[axis] < extents[axis];
            }
            if is_inside {
                values[own] = self.batch[index];
            }
        }
        values
    }
}

/// The rows of blocks go through the batch's matrices one after another. A thread keeps `R` x `R`
/// elements of the product in registers, which lie `SIDE` apart.
#[kernel(split)]
async fn multiply_tiles<T: Number, const N: usize, const R: usize>(
    th: thread_hierarchy![par(_, _), con(SIDE, SIDE)],
    transposes_a: bool,
    transposes_b: bool,
    scaling: Scaling<T>,
    a: View<T, N>,
    b: View<T, N>,
    c: Shared<T, N>,
) {
    let (a_extents, c_extents) = (a.extents(), c.extents());
    let (rows, columns) = (c_extents[N - 2], c_extents[N - 1]);
    let inner = if transposes_a { a_extents[N - 2] } else { a_extents[N - 1] };
    let block = th.inner();
    // Each is by term and line. The extra line puts a term's neighbours in other banks of shared memory.
    let of_a = block.scratch::<[[T; R]; SIDE + 1], SIDE>();
    let of_b = block.scratch::<[[T; R]; SIDE + 1], SIDE>();
    let ([band, strip], [y, x]) = (th.coords(), block.coords());
    let bands = rows.div_ceil(R * SIDE);
    let (matrix, top, left) = (band / bands, band % bands * R * SIDE, strip * R * SIDE);
    let (in_a, in_b) = (corner_of(a_extents, matrix), corner_of(b.extents(), matrix));
    let a = Factor { batch: a, corner: in_a, has_terms_in_rows: !transposes_a, first: top };
    let b = Factor { batch: b, corner: in_b, has_terms_in_rows: transposes_b, first: left };
    let ((a_term, a_line), (b_term, b_line)) = (a.place([y, x]), b.place([y, x]));

    let (mut next_a, mut next_b) = (a.load::<R>(a_term, a_line), b.load::<R>(b_term, b_line));
    let (mut sums, mut long_sum) = ([[T::ZERO; R]; R], Accumulator::<op::Add, T>::new());
    for panel in (0..inner).step_by(PANEL) {
        let mut of_panel = [[T::ZERO; R]; R];
        for run in (panel..inner.min(panel + PANEL)).step_by(RUN) {
            let mut of_run = [[T::ZERO; R]; R];
            for base in (run..inner.min(run + RUN)).step_by(SIDE) {
                of_a[a_term][a_line] = next_a;
                of_b[b_term][b_line] = next_b;
                block.sync().await;
                // The next tile is on its way while this one is multiplied.
                next_a = a.load::<R>(base + SIDE + a_term, a_line);
                next_b = b.load::<R>(base + SIDE + b_term, b_line);
                for term in 0..SIDE {
                    of_run = add_outer_product(of_a[term][y], of_b[term][x], of_run);
                }
                block.sync().await;
            }
            of_panel = add_each(of_panel, of_run);
        }
        sums = add_each(sums, of_panel);
        if const { R == 1 } {
            long_sum.combine(of_panel[0][0]);
            sums[0][0] = long_sum.total();
        }
    }

    let in_c = corner_of(c_extents, matrix);
    for down in 0..R {
        for along in 0..R {
            let (row, column) = (top + down * SIDE + y, left + along * SIDE + x);
            if row < rows && column < columns {
                let own = element_of(in_c, row, column);
                let old = if scaling.reads_old() { c[own] } else { T::ZERO };
                c[own] = scaling.apply(sums[down][along], old);
            }
        }
    }
}

#[device]
fn add_outer_product<T: Number, const R: usize>(
    column: [T; R],
    row: [T; R],
    mut sums: [[T; R]; R],
) -> [[T; R]; R] {
    for down in 0..R {
        for along in 0..R {
            sums[down][along] = multiply_add(column[down], row[along], sums[down][along]);
        }
    }
    sums
}

#[device]
fn add_each<T: Number, const R: usize>(mut sums: [[T; R]; R], terms: [[T; R]; R]) -> [[T; R]; R] {
    for down in 0..R {
        for along in 0..R {
            sums[down][along] += terms[down][along];
        }
    }
    sums
}

impl Algorithms<'_> {
    /// Sets `product` to the matrix product of `a` and `b`. Floats give the same bits on any place.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # use stf_kernels::Algorithms;
    /// # let flow = Flow::new()?;
    /// let (a, b) = (flow.array([2, 2], vec![1, 2, 3, 4])?, flow.array([2, 1], vec![10, 1])?);
    /// let product = flow.unwritten([2, 1]);
    /// Algorithms::new(&flow).matrix_product(&a, &b, &product)?;
    /// assert_eq!(flow.take(product)?, [12, 34]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn matrix_product<T: Number>(
        &self,
        a: &Data<T, 2>,
        b: &Data<T, 2>,
        product: &Data<T, 2>,
    ) -> Result<Handle> {
        self.multiply("matrix_product", Product::new(), a, b, product)
    }

    /// Computes `c = alpha * a * b + beta * c`, with either factor transposed, as `form` says.
    /// Floats give the same bits on any place.
    ///
    /// The matrices are the last two axes. Any axes before those make a batch, and are the same for
    /// all three, except that a factor whose extents there are all 1 serves every product.
    ///
    /// ```
    /// use stf_core::prelude::*;
    /// use stf_kernels::{Algorithms, Product};
    ///
    /// let flow = Flow::new()?;
    /// let (a, c) = (flow.array([1, 2], vec![1, 2])?, flow.array([2, 2], vec![10; 4])?);
    /// let subtract_outer_product = Product::new().transpose_a().scale(-1).accumulate(1);
    /// Algorithms::new(&flow).general_product(subtract_outer_product, &a, &a, &c)?;
    /// assert_eq!(flow.take(c)?, [9, 8, 8, 6]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn general_product<T: Number, const N: usize>(
        &self,
        form: Product<T>,
        a: &Data<T, N>,
        b: &Data<T, N>,
        c: &Data<T, N>,
    ) -> Result<Handle> {
        const { assert!(N >= 2, "`general_product` needs arrays with at least two axes") };
        self.multiply("general_product", form, a, b, c)
    }

    #[track_caller]
    fn multiply<T: Number, const N: usize>(
        &self,
        name: &'static str,
        form: Product<T>,
        a: &Data<T, N>,
        b: &Data<T, N>,
        c: &Data<T, N>,
    ) -> Result<Handle> {
        let sizes @ Sizes { rows, inner, columns } = check_sizes(name, form, a, b, c)?;
        let matrices = c.extents()[..N - 2].iter().copied().fold(1, usize::saturating_mul);
        let factors = [matrices, rows, inner, columns];
        let flops = factors.into_iter().fold(2, usize::saturating_mul) as u64;
        if self.has_cpu_body::<T>() {
            return self.multiply_on_cpu(name, form, sizes, flops, [a, b, c]);
        }
        let large = REGISTER_SIDE * SIDE;
        let large_tiles = matrices.saturating_mul(rows / large).saturating_mul(columns / large);
        if large_tiles >= FEWEST_LARGE_TILES && inner <= MOST_PLAIN_PANELS * PANEL {
            self.multiply_in_tiles::<T, N, REGISTER_SIDE>(form, matrices, flops, [a, b, c])
        } else {
            self.multiply_in_tiles::<T, N, 1>(form, matrices, flops, [a, b, c])
        }
    }

    #[track_caller]
    fn multiply_in_tiles<T: Number, const N: usize, const R: usize>(
        &self,
        Product { transposes_a, transposes_b, scaling }: Product<T>,
        matrices: usize,
        flops: u64,
        [a, b, c]: [&Data<T, N>; 3],
    ) -> Result<Handle> {
        let [bands, strips] = [N - 2, N - 1].map(|axis| c.extents()[axis].div_ceil(R * SIDE));
        let work = if scaling.reads_old() {
            multiply_tiles::<T, N, R>(transposes_a, transposes_b, scaling, a, b, c.rw())
        } else {
            multiply_tiles::<T, N, R>(transposes_a, transposes_b, scaling, a, b, c.overwrite())
        };
        self.launch([matrices.saturating_mul(bands), strips], work.flops(flops))
    }

    #[track_caller]
    fn multiply_on_cpu<T: Number, const N: usize>(
        &self,
        name: &'static str,
        form: Product<T>,
        sizes: Sizes,
        flops: u64,
        [a, b, c]: [&Data<T, N>; 3],
    ) -> Result<Handle> {
        // A column-major matrix is the transpose of a row-major one, so it needs no copy.
        let as_stored = |data: &Data<T, N>| if N == 2 { Ok(data.clone()) } else { row_major(data) };
        let (a, b, c) = (as_stored(a)?, as_stored(b)?, as_stored(c)?);
        let [a_is_turned, b_is_turned, c_is_turned] =
            [&a, &b, &c].map(|data| data.layout() == Layout::ColumnMajor);
        let body = move |workers: &stf_core::Workers<'_>, (a, b, c): (&[T], &[T], &mut [T])| {
            let a = Factors { values: a, has_adjacent_terms: form.transposes_a == a_is_turned };
            let b = Factors { values: b, has_adjacent_terms: form.transposes_b != b_is_turned };
            let batch = Batch { sizes, a, b };
            let batch = if c_is_turned { batch.transposed() } else { batch };
            batch.multiply(workers, form.scaling, c);
        };
        if form.scaling.reads_old() {
            let task = Task::parallel((Flat(&a), Flat(&b), Flat(c.rw())), body);
            self.submit(task.named(name).flops(flops))
        } else {
            let task = Task::parallel((Flat(&a), Flat(&b), Flat(c.overwrite())), body);
            self.submit(task.named(name).flops(flops))
        }
    }
}

fn check_sizes<T: Number, const N: usize>(
    name: &str,
    form: Product<T>,
    a: &Data<T, N>,
    b: &Data<T, N>,
    c: &Data<T, N>,
) -> Result<Sizes> {
    let turned = |[rows, columns]: [usize; 2], is_turned| {
        if is_turned { [columns, rows] } else { [rows, columns] }
    };
    let matrix = |data: &Data<T, N>| [data.extents()[N - 2], data.extents()[N - 1]];
    let is_single = |data: &Data<T, N>| data.extents()[..N - 2].iter().all(|&extent| extent == 1);
    let like =
        |data: &Data<T, N>, [rows, columns]: [usize; 2]| element_of(data.extents(), rows, columns);

    let [rows, inner] = turned(matrix(a), form.transposes_a);
    let [_, columns] = turned(matrix(b), form.transposes_b);
    let batch = if is_single(a) { b } else { a };
    let b_batch = if is_single(b) { b } else { batch };
    require_extents(name, b, like(b_batch, turned([inner, columns], form.transposes_b)))?;
    let c_batch = if is_single(batch) { c } else { batch };
    require_extents(name, c, like(c_batch, [rows, columns]))?;
    Ok(Sizes { rows, inner, columns })
}
