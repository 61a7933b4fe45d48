//! Messages between ranks. Nothing here knows of tasks.
//!
//! A rank has one [`Endpoint`]. It carries *parcels* for the task flow, *agreements* among all
//! ranks, the *audit* that compares their programs, and the commands of one-sided *epochs*. Before
//! all that, the ranks of a machine use it to share out the cores and the GPUs.

mod agreements;
mod audit;
mod endpoint;
mod errors;
mod frame;
mod one_sided;
mod parcels;
mod post;
mod progress;
mod sharing;
mod span;
mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use audit::{Entry, mix, mix_bytes, mix_text};
pub(crate) use endpoint::{Endpoint, Terms};
pub(crate) use one_sided::{
    COUNTERS, Commons, Epoch, EpochBuffers, FIRST_WINDOW, Network, Operation, Place, Signal,
    Transfer, Update, WORKSPACE,
};
pub(crate) use parcels::is_bulk;
pub(crate) use progress::Progress;
pub(crate) use sharing::{GpuRequest, Uuid};
pub(crate) use span::Span;
pub(crate) use transport::Mailboxes;
#[cfg(feature = "mpi")]
pub(crate) use transport::Mpi;

use crate::error::Result;

/// Is told how something has turned out. It runs under the endpoint's lock.
pub(crate) type Done = Box<dyn FnOnce(Result<()>) + Send>;

/// No user code runs under these locks.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The MPI library that this build uses, or how to get one.
pub(crate) fn describe_mpi() -> String {
    #[cfg(feature = "mpi")]
    if let Ok(version) = mpi::environment::library_version() {
        // MPICH goes on for many lines, and aligns their values with tabs.
        let first_line = version.split(['\n', '\0']).next().unwrap_or_default();
        return Vec::from_iter(first_line.split_whitespace()).join(" ");
    }
    "not in this build: for ranks as processes, install Open MPI or MPICH and libclang, and turn on \
     the feature `mpi`"
        .to_owned()
}
