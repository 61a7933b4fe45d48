//! The steps on one tile, with faer but for large products.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::linalg::matmul::{matmul, triangular};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Accum, MatMut, MatRef, Par};
use stf_core::{HostView, HostViewMut};

use crate::product::{Part, subtract};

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
    if is_large(a) {
        let extents = c.extents();
        return subtract(a.as_slice(), a.as_slice(), c.as_mut_slice(), extents, Part::LowerHalf);
    }
    let (a, c, full) = (read(a), write(&mut c), Rectangular);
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

/// c -= a b'.
pub fn gemm((a, b, mut c): (Tile<'_>, Tile<'_>, TileMut<'_>)) {
    if is_large(a) {
        let extents = c.extents();
        return subtract(a.as_slice(), b.as_slice(), c.as_mut_slice(), extents, Part::All);
    }
    matmul(write(&mut c), Accum::Add, read(a), read(b).transpose(), -1.0, Par::Seq);
}

/// Whether a product with this factor pays for the copies that `subtract` makes.
fn is_large(tile: Tile<'_>) -> bool {
    tile.extents().into_iter().all(|side| side > 64)
}
