//! Logical data: its elements, its storage, its regions, and the handles and accesses to it.

mod access;
mod coverage;
mod cut;
mod datum;
mod datum_ref;
mod directory;
mod element;
mod family;
mod gpu_view;
mod handle;
mod holding;
mod host;
mod host_view;
mod kin;
mod layout;
mod name;
mod object;
mod overlap;
mod poison;
mod region;
mod region_index;
mod route;

pub(crate) use access::{Access, Mode};
pub use access::{
    AccessList, Accumulate, Commute, Halo, Overwrite, ReadWrite, RemoteAccess, WriteOnly,
};
pub(crate) use coverage::{Written, unit_of};
pub use datum::Datum;
pub(crate) use datum::{Origin, Replicas};
pub(crate) use datum_ref::DatumBox;
pub use datum_ref::DatumRef;
pub(crate) use directory::{Bands, Copies, Directory, RowDeal};
pub use element::{Element, Value};
pub(crate) use family::{Chore, Family, Keeper};
pub use gpu_view::{GpuView, GpuViewMut};
pub(crate) use handle::Registry;
pub use handle::{Data, Logical, Owner, Token};
pub(crate) use holding::Holding;
pub use host::{Accesses, Dims, HostDims, Loan};
pub use host_view::{HostView, HostViewMut};
pub(crate) use kin::Private;
pub use layout::{ColumnMajor, Extents, Layout};
pub(crate) use name::Naming;
pub use object::Object;
pub(crate) use overlap::refuse_overlaps;
pub(crate) use poison::salvage;
pub use region::Tiles;
pub(crate) use region_index::RegionIndex;
pub(crate) use route::{Route, Stride};
