//! The same steps with cuBLAS and cuSOLVER.

use std::error::Error;

use cudarc::cublas::sys::cublasDiagType_t::CUBLAS_DIAG_NON_UNIT as NON_UNIT;
use cudarc::cublas::sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER;
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N as PLAIN, CUBLAS_OP_T as TRANSPOSED};
use cudarc::cublas::sys::cublasSideMode_t::CUBLAS_SIDE_RIGHT as RIGHT;
use cudarc::cublas::sys::{cublasDgemm_v2, cublasDsyrk_v2, cublasDtrsm_v2};
use cudarc::cusolver::sys::{cublasFillMode_t, cusolverDnDpotrf, cusolverDnDpotrf_bufferSize};
use stf_core::{Cuda, GpuView, GpuViewMut};

type Tile<'a> = GpuView<'a, f64, 2>;
type TileMut<'a> = GpuViewMut<'a, f64, 2>;
type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

/// No tile that fits in memory has a side of 2^31.
fn sides(extents: [usize; 2]) -> [i32; 2] {
    extents.map(|extent| extent as i32)
}

pub fn potrf(cuda: &Cuda<'_>, (a, failure): (TileMut<'_>, GpuViewMut<'_, i32>)) -> Outcome {
    let ([n, _], a, handle) = (sides(a.extents()), a.as_mut_ptr(), cuda.cusolver()?.cast());
    let (lower, mut len) = (cublasFillMode_t::CUBLAS_FILL_MODE_LOWER, 0);
    // SAFETY: the tile is n x n, and the workspace has the size that is asked for.
    unsafe {
        cusolverDnDpotrf_bufferSize(handle, lower, n, a, n, &mut len).result()?;
        let workspace = cuda.workspace(size_of::<f64>() * len as usize)?.cast();
        Ok(cusolverDnDpotrf(handle, lower, n, a, n, workspace, len, failure.as_mut_ptr())
            .result()?)
    }
}

pub fn trsm(cuda: &Cuda<'_>, (l, b): (Tile<'_>, TileMut<'_>)) -> Outcome {
    let ([m, n], handle) = (sides(b.extents()), cuda.cublas()?.cast());
    let (l, b) = (l.as_ptr(), b.as_mut_ptr());
    // SAFETY: the tiles are n x n and m x n.
    Ok(unsafe {
        cublasDtrsm_v2(handle, RIGHT, LOWER, TRANSPOSED, NON_UNIT, m, n, &1.0, l, n, b, m)
    }
    .result()?)
}

pub fn syrk(cuda: &Cuda<'_>, (a, c): (Tile<'_>, TileMut<'_>)) -> Outcome {
    let ([n, k], handle) = (sides(a.extents()), cuda.cublas()?.cast());
    let (a, c) = (a.as_ptr(), c.as_mut_ptr());
    // SAFETY: the tiles are n x k and n x n.
    Ok(unsafe { cublasDsyrk_v2(handle, LOWER, PLAIN, n, k, &-1.0, a, n, &1.0, c, n) }.result()?)
}

pub fn gemm(cuda: &Cuda<'_>, (a, b, c): (Tile<'_>, Tile<'_>, TileMut<'_>)) -> Outcome {
    let ([m, k], [n, _], handle) = (sides(a.extents()), sides(b.extents()), cuda.cublas()?.cast());
    let (a, b, c) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
    // SAFETY: the tiles are m x k, n x k and m x n.
    Ok(unsafe { cublasDgemm_v2(handle, PLAIN, TRANSPOSED, m, n, k, &-1.0, a, m, b, n, &1.0, c, m) }
        .result()?)
}
