//! The steps on one tile, with faer.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::linalg::matmul::{matmul, triangular};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Accum, MatMut, MatRef, Par};
use stf_core::{HostView, HostViewMut};

type Tile<'a> = HostView<'a, f64, 2>;
type TileMut<'a> = HostViewMut<'a, f64, 2>;

fn read(tile: Tile<'_>) -> MatRef<'_, f64> {
    let [rows, columns] = tile.extents();
    MatRef::from_column_major_slice(tile.as_slice(), rows, columns)
}

fn write<'a>(tile: &'a mut TileMut<'_>) -> MatMut<'a, f64> {
    let [rows, columns] = tile.extents();
    MatMut::from_column_major_slice_mut(tile.as_mut_slice(), rows, columns)
}

/// a = l, where l l' = a.
pub fn potrf((mut a, failure): (TileMut<'_>, &mut [i32])) {
    let (a, usual) = (write(&mut a), Default::default);
    let mut scratch =
        MemBuffer::new(cholesky_in_place_scratch::<f64>(a.nrows(), Par::Seq, usual()));
    failure[0] = match cholesky_in_place(
        a,
        Default::default(),
        Par::Seq,
        MemStack::new(&mut scratch),
        usual(),
    ) {
        Ok(_) => 0,
        Err(LltError::NonPositivePivot { index }) => index as i32 + 1,
    };
}

/// b = x, where x l' = b.
pub fn trsm((l, mut b): (Tile<'_>, TileMut<'_>)) {
    solve_lower_triangular_in_place(read(l), write(&mut b).transpose_mut(), Par::Seq);
}

/// c -= a a', in the lower half.
pub fn syrk((a, mut c): (Tile<'_>, TileMut<'_>)) {
    for a in strips(a) {
        let (c, full) = (write(&mut c), Rectangular);
        triangular::matmul(
            c,
            TriangularLower,
            Accum::Add,
            a,
            full,
            a.transpose(),
            full,
            -1.0,
            Par::Seq,
        );
    }
}

/// c -= a b'.
pub fn gemm((a, b, mut c): (Tile<'_>, Tile<'_>, TileMut<'_>)) {
    for (a, b) in strips(a).zip(strips(b)) {
        matmul(write(&mut c), Accum::Add, a, b.transpose(), -1.0, Par::Seq);
    }
}

/// faer reads a transposed operand in place, across its columns. 64 of them at a time stay in the
/// cache, which makes a product of large tiles about a quarter faster.
fn strips(tile: Tile<'_>) -> impl Iterator<Item = MatRef<'_, f64>> {
    let (tile, width) = (read(tile), 64);
    (0..tile.ncols())
        .step_by(width)
        .map(move |first| tile.subcols(first, width.min(tile.ncols() - first)))
}
